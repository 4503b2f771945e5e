//! Reads a repository's state from its git directory: operations in progress, stashes, shallow commits and resets.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use boxhome_fs::Error;
use boxhome_fs::access::resolve;

use super::{Repo, parse_oids, unless_refused};
use crate::ignores;
use crate::messages::{MAX_STASHES, Oid, RefName};

const REBASES: [&str; 2] = ["rebase-merge", "rebase-apply"];

/// The inodes and times of the files that git replaces when it moves `HEAD` or writes the index.
#[derive(Default, PartialEq)]
pub(super) struct Fingerprint([Option<(u64, u64, i64, i64)>; 3], Option<Vec<u8>>);

impl Repo<'_> {
    pub(super) fn take_fingerprint(&self) -> Fingerprint {
        let stamp = |name| {
            let found = fs::metadata(self.git_dir.join(name)).ok()?;
            Some((found.ino(), found.size(), found.mtime(), found.mtime_nsec()))
        };
        let head = resolve::read_file(self.site().view, &self.git_dir.join("HEAD"), 4096);
        Fingerprint(["index", "logs/HEAD", "reftable/tables.list"].map(stamp), head)
    }

    /// Whether a merge, rebase, cherry-pick or revert is in progress.
    pub fn is_mid_merge(&self) -> bool {
        let markers = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
        markers.iter().chain(&REBASES).any(|marker| self.git_dir.join(marker).exists())
    }

    /// Returns the branches that must not move: those of other worktrees, of a merge in progress, or of a rebase.
    pub fn busy_branches(&self) -> Result<BTreeSet<RefName>, Error> {
        let text = self.git(&["worktree", "list", "--porcelain"])?.output(b"")?;
        let named = text.split(|&byte| byte == b'\n').filter_map(|line| RefName::parse(line.strip_prefix(b"branch ")?));
        let linked = fs::read_dir(self.common_dir.join("worktrees")).into_iter().flatten().flatten();
        let rebased = linked
            .map(|entry| entry.path())
            .chain([self.common_dir.to_path_buf()])
            .flat_map(|own| REBASES.map(|state| RefName::parse(&fs::read(own.join(state).join("head-name")).ok()?)));
        let is_mid_merge = self.is_mid_merge();
        let named = named.filter(|name| is_mid_merge || self.history.head.branch() != Some(name));
        Ok(named.chain(rebased.flatten()).collect())
    }

    /// The commits whose parents the repository lacks.
    pub fn shallow(&self) -> Vec<Oid> {
        parse_oids(&resolve::read_file(self.site().view, &self.common_dir.join("shallow"), 4 << 20).unwrap_or_default())
    }

    /// The content of `info/exclude`.
    pub fn exclude(&self) -> Vec<u8> {
        resolve::read_file(self.site().view, &self.common_dir.join("info/exclude"), ignores::MAX_BYTES)
            .unwrap_or_default()
    }

    /// How many resets the reflog of `HEAD` has.
    pub fn resets(&self) -> u32 {
        let log = resolve::read_file(self.site().view, &self.git_dir.join("logs/HEAD"), 16 << 20).unwrap_or_default();
        log.windows(7).filter(|part| part == b"\treset:").count() as u32
    }

    /// The newest stashes, newest first.
    pub fn stashes(&self) -> Result<Vec<Oid>, Error> {
        // git is started only where there may be a stash.
        if !["logs/refs/stash", "reftable"].iter().any(|name| self.common_dir.join(name).exists()) {
            return Ok(Vec::new());
        }
        let limit = format!("--max-count={MAX_STASHES}");
        let list = || self.git(&["rev-list", "--walk-reflogs", &limit, "refs/stash", "--"])?.output(b"");
        Ok(parse_oids(&unless_refused(list())?.unwrap_or_default()))
    }
}
