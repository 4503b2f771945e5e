//! Changes a repository: the index, then the refs, then `HEAD`, all under git's lock on the index.

use std::collections::BTreeSet;

use boxhome_fs::{AbsPath, ErrorCode, RelPath};
use serde::{Deserialize, Serialize};

use super::pipes::join_nul;
use super::{
    EXECUTABLE_MODE, EntryChange, FILE_MODE, GitEntry, GitLock, INDEX, Index, RefMove, Repo, refs, unless_refused,
};
use crate::listing::AncestorSearch;
use crate::messages::Head;
use crate::{Result, text};

/// Everything that a run changes in one repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RepoChange {
    pub path: RelPath,
    pub index: Vec<EntryChange>,
    pub refs: Vec<RefMove>,
    /// The old `HEAD` and the new. They are the same if it does not switch.
    pub head: Option<(Head, Head)>,
}

impl RepoChange {
    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.switch().is_none()
    }

    /// The new `HEAD`, if it differs from the old.
    pub fn switch(&self) -> Option<&Head> {
        self.head.as_ref().filter(|(old, new)| old != new).map(|(_, new)| new)
    }
}

/// A repository whose index is locked against other git processes until this is dropped.
pub struct LockedRepo<'r, 'a> {
    /// The repository as the scan read it, before the lock was taken.
    pub listed: &'r Repo<'a>,
    /// The repository read again, if git has changed it since it was listed.
    changed: Option<Repo<'a>>,
    lock: Option<GitLock>,
    new_index: Option<AbsPath>,
}

impl<'r, 'a> LockedRepo<'r, 'a> {
    pub fn take(listed: &'r Repo<'a>) -> Result<Self> {
        let lock = GitLock::take(&listed.git_dir.join("index"))?;
        Ok(Self { listed, changed: listed.reread_if_changed()?, lock, new_index: None })
    }

    /// Wraps a repository without locking it, for a dry run.
    pub fn unlocked(listed: &'r Repo<'a>) -> Self {
        Self { listed, changed: None, lock: None, new_index: None }
    }

    pub fn current(&self) -> &Repo<'a> {
        self.changed.as_ref().unwrap_or(self.listed)
    }

    /// Whether another branch or commit has been checked out since the repository was listed.
    pub fn has_moved(&self) -> bool {
        self.listed.history.checkout() != self.current().history.checkout()
    }

    /// Does everything that can fail before the first change: verifies the refs, and writes the new index to a file.
    pub fn prepare(&mut self, change: &RepoChange) -> Result<()> {
        refs::verify_moves(self.current(), &change.refs)?;
        if !change.index.is_empty() {
            self.index_lock()?;
            let file = self.new_index.insert(self.listed.git_dir.join(INDEX)).clone();
            write_edited_index(self.current(), &file, &change.index)?;
        }
        Ok(())
    }

    /// Notes that a whole new index has been put in the git directory, under the name [`INDEX`].
    pub fn expect_index(&mut self) -> Result<()> {
        self.new_index = Some(self.listed.git_dir.join(INDEX));
        self.index_lock().map(drop)
    }

    /// Puts the new index, if there is one, in place.
    pub fn commit_index(&self) -> Result<()> {
        self.new_index.as_ref().map_or(Ok(()), |file| self.index_lock()?.replace_with(file))
    }

    fn index_lock(&self) -> Result<&GitLock> {
        let (dir, advice) = (&self.listed.git_dir, "`boxhome doctor` on that path tells what is in the way");
        self.lock.as_ref().ok_or_else(|| ErrorCode::Io.error(format!("cannot write in {dir}; {advice}")))
    }

    /// Applies the change, index first: a rerun can detect entries that have moved, but not a ref that has.
    pub fn commit(&self, change: &RepoChange, message: &str) -> Result<()> {
        self.commit_index()?;
        refs::update(self.current(), &change.refs, message)?;
        change.switch().map_or(Ok(()), |head| refs::set_head(self.current(), head, message))
    }
}

impl Drop for LockedRepo<'_, '_> {
    fn drop(&mut self) {
        // The file is gone if it was used.
        self.new_index.iter().for_each(|file| drop(std::fs::remove_file(file)));
    }
}

/// Writes to `file` what the index would be with these changes. No file of the worktree is read or written.
fn write_edited_index(repo: &Repo<'_>, file: &AbsPath, changes: &[EntryChange]) -> Result<()> {
    repo.copy_index(file)?;
    let line = |change: &EntryChange| {
        let (mode, entry) = change.new.as_ref().map_or((0, change.old.as_ref()), |new| (new.mode, Some(new)));
        Some([format!("{mode:o} {}\t", entry?.oid).as_bytes(), change.path.as_bytes()].concat())
    };
    let update = |arguments: &[&str], input: Vec<u8>| {
        let git = repo.git_with_settings(&["index.sparse=false"], arguments)?;
        git.env("GIT_INDEX_FILE", file.as_os_str()).output(&input).map(drop)
    };
    update(&["update-index", "-z", "--index-info"], join_nul(changes.iter().filter_map(line)))?;
    let skipped = changes.iter().filter(|change| change.is_skipped && change.new.is_some());
    let paths = join_nul(skipped.map(|change| change.path.as_bytes()));
    if paths.is_empty() { Ok(()) } else { update(&["update-index", "--skip-worktree", "-z", "--stdin"], paths) }
}

/// Merges what is `staged` at a path with a new commit's change to it, and returns the entry for the result. Returns
/// `None` if the two overlap, or are not text.
pub fn merge_staged(repo: &Repo<'_>, change: &EntryChange, staged: &GitEntry) -> Result<Option<GitEntry>> {
    let (Some(old), Some(new)) = (&change.old, &change.new) else { return Ok(None) };
    let (entries, mut texts) = ([old, staged, new], Vec::new());
    if staged == old || staged == new || !entries.iter().all(|entry| [FILE_MODE, EXECUTABLE_MODE].contains(&entry.mode))
    {
        return Ok(None);
    }
    unless_refused(repo.read_blobs(&entries.map(|entry| &entry.oid), text::MAX_TEXT_BYTES, |_, blob| {
        texts.push(blob.to_vec());
        Ok(())
    }))?;
    let [base, ours, theirs] = &texts[..] else { return Ok(None) };
    let Some(merged) = text::merge(base, ours, theirs) else { return Ok(None) };
    let oid = repo.git(&["hash-object", "-w", "--no-filters", "--stdin"])?.oid(&merged)?;
    Ok(Some(GitEntry { mode: if staged.mode == old.mode { new.mode } else { staged.mode }, oid }))
}

/// Returns those of `changes` that lose nothing that is staged: each old entry must be the expected one, and no other
/// entry may block the new one as a file or a directory.
pub fn applicable_edits(index: &Index, mut changes: Vec<EntryChange>) -> Vec<EntryChange> {
    changes.retain(|change| index.matches(&change.path, change.old.as_ref()));
    let deletions = changes.iter().filter(|edit| edit.new.is_none());
    let removed: BTreeSet<_> = deletions.map(|edit| edit.path.as_bytes().to_vec()).collect();
    let stays = |path: &[u8]| index.has(path) && !removed.contains(path);
    let mut search = AncestorSearch::default();
    let mut is_blocked =
        |path: &RelPath| search.any(path, |dir| stays(dir.as_bytes())) || index.paths_below(path).any(stays);
    changes.retain(|change| change.new.is_none() || !is_blocked(&change.path));
    changes
}
