//! Builds the git directory files that a push sends. A box without git can store them as they are.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::num::NonZeroU32;

use boxhome_fs::{AbsPath, Error, RelPath};

use super::pipes::{join_nul, parse_oids, split_nul};
use super::{GitFileSource, GitFiles, Repo, oid_lines};
use crate::messages::{BoxRepo, Oid, RepoHistory, RepoUpdate};
use crate::{IoContext, Result};

/// The file name under which the index is sent.
pub const INDEX: &str = "boxhome-index";
/// The settings with which git writes a self-contained index that any configuration can read.
const PLAIN_INDEX: [&str; 5] = [
    "core.splitIndex=false",
    "index.sparse=false",
    "core.sparseCheckout=false",
    "core.untrackedCache=false",
    "index.skipHash=false",
];

pub struct RepoExport<'e> {
    pub repo: &'e Repo<'e>,
    /// The box's repository at the same path, if it has one.
    pub theirs: Option<&'e BoxRepo>,
    /// The box's history at the last sync, if the box can be assumed to still have those commits.
    pub last_synced: Option<&'e RepoHistory>,
    pub depth: Option<NonZeroU32>,
    pub box_has_lfs: bool,
    /// The tracked paths that the box will have no file for, although they are not deleted.
    pub omitted: BTreeSet<RelPath>,
}

impl RepoExport<'_> {
    /// Returns the box's repository, if it has any commit.
    fn with_commits(&self) -> Option<&BoxRepo> {
        self.theirs.filter(|theirs| theirs.history.tips().next().is_some())
    }

    /// Returns the files that `update` needs. They are built in `scratch`, a directory that must not exist yet.
    pub fn files(&self, update: &RepoUpdate, scratch: &AbsPath) -> Result<GitFiles> {
        let (repo, mut files) = (self.repo, GitFiles::new());
        if update.refs.is_empty() && update.head.is_none() {
            return Ok(files);
        }
        // With an object directory of its own, git leaves nothing in the repository, which may be read-only.
        let (objects, shallow_file, shallow) = (scratch.join("objects"), scratch.join("shallow"), self.shallow()?);
        repo.create_alternate(&objects)?;
        fs::write(&shallow_file, oid_lines("", &shallow)).context("write", &shallow_file)?;

        let mut revisions = oid_lines("", update.refs.iter().flat_map(|(_, oid)| oid));
        if update.head.is_some() {
            revisions.extend(oid_lines("", repo.history.commit().into_iter().chain(&self.staged()?)));
        }
        // The box nearly always still has the commits of the last sync, and it checks that before anything changes.
        let had =
            self.theirs.map(|theirs| &theirs.history).into_iter().chain(self.last_synced).flat_map(RepoHistory::tips);
        revisions.extend(oid_lines("^", &repo.existing_objects(had)?));
        let run = repo.git(&["pack-objects", "--revs", "--non-empty", "--quiet", "--delta-base-offset"])?;
        let run = run.args([objects.join("pack/pack").as_os_str()]).env("GIT_OBJECT_DIRECTORY", objects.as_os_str());
        let packs = run.env("GIT_SHALLOW_FILE", shallow_file.as_os_str()).output(&revisions);
        for pack in parse_oids(&packs.map_err(|error| self.with_advice(error))?) {
            let names = ["pack", "idx"].map(|extension| format!("objects/pack/pack-{pack}.{extension}"));
            files.extend(names.map(|name| (name.clone(), GitFileSource::Path(scratch.join(name)))));
        }
        files.extend(repo.lfs_files(&revisions, Some(&shallow_file))?);
        let boundary = self.boundary(shallow, &revisions, &shallow_file)?;
        if !boundary.is_empty() {
            files.push(("shallow".into(), GitFileSource::Bytes(oid_lines("", &boundary))));
        }
        if self.theirs.is_none() {
            files.push(("config".into(), GitFileSource::Bytes(repo.portable_config(self.box_has_lfs).into())));
        }
        if update.head.is_some() {
            files.push((INDEX.into(), GitFileSource::Path(self.portable_index(scratch.join("index"))?)));
        }
        Ok(files)
    }

    /// Returns the commits whose parents the box will not have.
    fn shallow(&self) -> Result<BTreeSet<Oid>> {
        let mut shallow: BTreeSet<_> = self.repo.shallow().into_iter().collect();
        match (self.with_commits(), self.depth.zip(self.repo.history.commit())) {
            (Some(theirs), _) => shallow.extend(self.repo.existing_objects(&theirs.shallow)?),
            (None, Some((depth, tip))) => {
                let limit = format!("--max-count={depth}");
                let text = self.repo.git(&["rev-list", "--parents", &limit, tip.as_str()])?.output(b"")?;
                // Each line has a commit, and then its parents.
                let parse_line = |line: &[u8]| line.split(|&byte| byte == b' ').filter_map(Oid::parse).collect();
                let lines: Vec<Vec<_>> = text.split(|&byte| byte == b'\n').map(parse_line).collect();
                let sent: BTreeSet<_> = lines.iter().filter_map(|line| line.first()).collect();
                let is_cut = |line: &&Vec<Oid>| line.iter().any(|commit| !sent.contains(commit));
                shallow.extend(lines.iter().filter(is_cut).map(|line| line[0].clone()));
            }
            (None, None) => {}
        }
        Ok(shallow)
    }

    /// Returns the box's new `shallow` list, or an empty one if it needs none. Each shallow fetch adds entries.
    fn boundary(&self, mut shallow: BTreeSet<Oid>, revisions: &[u8], file: &AbsPath) -> Result<BTreeSet<Oid>> {
        let Some(theirs) = self.with_commits() else { return Ok(shallow) };
        // A box that has the whole history keeps it.
        shallow.retain(|oid| !theirs.shallow.is_empty() && !theirs.shallow.contains(oid));
        if !shallow.is_empty() {
            let run = self.repo.git(&["rev-list", "--stdin"])?.env("GIT_SHALLOW_FILE", file.as_os_str());
            shallow = parse_oids(&run.output(revisions)?).into_iter().filter(|sent| shallow.contains(sent)).collect();
        }
        let old = if shallow.is_empty() { &[][..] } else { &theirs.shallow };
        Ok(shallow.into_iter().chain(old.iter().cloned()).collect())
    }

    fn with_advice(&self, mut error: Error) -> Error {
        if self.repo.settings.iter().any(|setting| setting.key.ends_with(".promisor")) {
            error.message += "; this is a partial clone, so push with --depth 1, or fetch all of it first";
        }
        error
    }

    /// Returns the blobs that are in the index but not in the checked-out commit.
    fn staged(&self) -> Result<BTreeSet<Oid>> {
        let repo = self.repo;
        let list = |commit: &Oid| repo.git(&["ls-tree", "-r", "-z", commit.as_str()])?.output(b"");
        let tree = repo.history.commit().map(list).transpose()?.unwrap_or_default();
        let oids = split_nul(&tree).filter_map(|line| line.split(|byte| b" \t".contains(byte)).nth(2));
        let committed: HashSet<_> = oids.collect();
        let staged: Vec<_> = repo.index.blobs().filter(|oid| !committed.contains(oid)).filter_map(Oid::parse).collect();
        repo.existing_objects(&staged)
    }

    /// Writes a copy of the index for the box. Exactly the omitted paths get the skip-worktree bit: without it git
    /// would take them for deleted, and on any other path it would hide changes.
    fn portable_index(&self, copy: AbsPath) -> Result<AbsPath> {
        let git = |arguments: &[&str], input: &[u8]| {
            let run = self.repo.git_with_settings(&PLAIN_INDEX, arguments)?;
            run.env("GIT_INDEX_FILE", copy.as_os_str()).output(input)
        };
        let rewrite =
            ["update-index", "--no-split-index", "--no-untracked-cache", "--no-fsmonitor", "--force-write-index"];
        git(if self.repo.copy_index(&copy)? { &rewrite } else { &["read-tree", "--empty"] }, b"")?;
        let present: Vec<_> = self.repo.index.skipped().filter(|path| !self.omitted.contains(path)).collect();
        let absent: Vec<_> = self.omitted.iter().filter(|path| !self.repo.index.is_skipped(path)).cloned().collect();
        for (option, paths) in [("--no-skip-worktree", present), ("--skip-worktree", absent)] {
            if !paths.is_empty() {
                git(&["update-index", option, "-z", "--stdin"], &join_nul(paths.iter().map(RelPath::as_bytes)))?;
            }
        }
        Ok(copy)
    }
}
