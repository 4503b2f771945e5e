//! A box's linked worktrees. Their files are not listed: their branches travel as refs, and the rest as one git tree.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, ErrorCode, RelPath};

use super::Repo;
use super::state::REBASES;
use crate::messages::{BoxWorktree, MAX_WORKTREES, Oid, RefName};
use crate::scratch::GitScratch;
use crate::{Result, store};

impl<'a> Repo<'a> {
    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Finds the repository's linked worktrees, among those that git has a record of and the directories in `seen`. The
    /// siblings of a repository that is itself a linked worktree are other people's workspaces, and are left out.
    pub fn linked_worktrees(&self, seen: &[AbsPath]) -> Vec<Repo<'a>> {
        let records = self.common_dir.join("worktrees");
        let recorded = store::names_in(&records).filter_map(|name| {
            let text = self.read_file(&records.join(&name).join("gitdir"), 8192);
            let git_file = records.join(&name).join(OsStr::from_bytes(text.trim_ascii_end()));
            AbsPath::new(fs::canonicalize(git_file.parent()?).ok()?)
        });
        let tops: BTreeSet<_> = recorded.chain(seen.iter().cloned()).filter(|top| *top != self.top).collect();
        let tops = tops.iter().filter(|top| !self.is_linked_worktree() || top.starts_with(&self.top));
        let found = tops.filter_map(|top| Repo::locate(self.git, top, RelPath::default()));
        found.filter(|other| other.common_dir == self.common_dir && other.is_linked_worktree()).collect()
    }

    /// Describes the linked worktrees for the host. With `scratch`, a directory for this repository alone, each gets a
    /// snapshot. Its objects go there and not into the repository, and [`Self::pack_objects`] finds them.
    pub fn describe_worktrees(&mut self, seen: &[AbsPath], scratch: Option<&GitScratch>) -> Result<Vec<BoxWorktree>> {
        let mut described = Vec::new();
        for worktree in self.linked_worktrees(seen) {
            let worktree = worktree.read()?;
            let snapshot = match (scratch, &worktree.git_error) {
                (_, Some(why)) => Err(ErrorCode::Io.error(why)),
                (None, _) => Ok(None),
                _ if described.len() >= MAX_WORKTREES => {
                    Err(ErrorCode::Refused.error(format!("there are more than {MAX_WORKTREES} worktrees")))
                }
                (Some(scratch), _) => self.snapshot_of(&worktree, scratch),
            };
            let (snapshot, error) = match snapshot {
                Ok(snapshot) => (snapshot, None),
                Err(error) if error.retryable => return Err(error),
                Err(error) => (None, Some(error.message)),
            };
            let (branch, commit) = (worktree.branch_in_use(), worktree.history.commit().cloned());
            described.push(BoxWorktree { dir: worktree.top, branch, commit, snapshot, error });
        }
        Ok(described)
    }

    /// Returns a tree of a worktree's files, or `None` if they are those of its commit.
    fn snapshot_of(&mut self, worktree: &Repo<'_>, scratch: &GitScratch) -> Result<Option<Oid>> {
        let (objects, index) = (scratch.dir()?.join("objects"), scratch.dir()?.join("index"));
        self.quarantine_in(objects.clone())?;
        let gone = || ErrorCode::Io.error("it has just been removed");
        let located = Repo::locate(self.git, &worktree.top, RelPath::default()).ok_or_else(gone)?;
        let tree = Repo { quarantine: Some(objects), ..located }.snapshot_through(&index)?;
        let committed = match worktree.history.commit() {
            Some(commit) => self.git(&["rev-parse", "--verify", &format!("{commit}^{{tree}}")])?.oid(b"")?,
            None => self.empty_tree()?,
        };
        Ok((tree != committed).then_some(tree))
    }

    /// The branch that is checked out, or that is being rebased.
    fn branch_in_use(&self) -> Option<RefName> {
        let rebased = |state: &&str| RefName::parse(&self.read_file(&self.git_dir.join(state).join("head-name"), 4096));
        self.history.head.branch().cloned().or_else(|| REBASES.iter().find_map(rebased))
    }

    /// Commits a snapshot of uncommitted work on top of `parents`. `origin` is a trailer that says where it is from.
    pub fn commit_snapshot(&self, tree: &Oid, parents: &[&Oid], origin: &str) -> Result<Oid> {
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        let run = self.git(&["commit-tree", tree.as_str()])?.args(parents);
        run.with_identity().oid(format!("Add the box's uncommitted work\n\n{origin}\n").as_bytes())
    }
}
