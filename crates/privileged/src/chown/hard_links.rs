//! Proves that every hard link to a file lies inside the trees, even while the user renames and unlinks.
//!
//! Links are counted by directory and name. Any link, unlink or rename updates the file's ctime. So if the ctime stays
//! the same throughout, and was already in the past when the count began, then all the counted names existed at once.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

use boxhome_fs::{FileId, Inode, could_hide_a_change, ctime_margin, now_nanos};

/// The number of files in one round. More files take several rounds, which keeps memory bounded.
const MAX_FILES: usize = 60_000;

/// The names found so far for each file that has several hard links.
#[derive(Default)]
pub struct HardLinkCounts {
    files: BTreeMap<FileId, NameCount>,
    /// The current round covers the file ids from `first` up to, but not including, `end`.
    first: Option<FileId>,
    end: Option<FileId>,
    began: i64,
    ended: i64,
    hasher: RandomState,
}

#[derive(Default)]
struct NameCount {
    ctime: i64,
    nlink: u32,
    /// The sorted hashes of each directory and name. A collision can only make the count too low.
    seen: Vec<u64>,
    has_changed: bool,
    is_claimed: bool,
}

pub enum HardLinkDecision {
    /// All names are inside the trees. `names` is their number at the first claim, and zero after that. On overlayfs a
    /// chown breaks the links, so each name needs its own chown.
    Chown {
        names: u64,
    },
    Skip,
    LaterRound,
}

impl HardLinkCounts {
    pub fn new() -> Self {
        Self { began: now_nanos(), ended: now_nanos(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn is_in_round(&self, id: FileId) -> bool {
        Some(id) >= self.first && self.end.is_none_or(|end| id < end)
    }

    /// Records that `name` in a directory is a hard link to `inode`.
    pub fn count(&mut self, inode: &Inode, dir: FileId, name: &OsStr) {
        if !self.is_in_round(inode.id) {
            return;
        }
        let (ctime, nlink) = (inode.ctime, inode.nlink);
        let names = self.files.entry(inode.id).or_insert_with(|| NameCount { ctime, nlink, ..NameCount::default() });
        names.has_changed |= (names.ctime, names.nlink) != (ctime, nlink);
        let name = self.hasher.hash_one((dir, name));
        if let Err(at) = names.seen.binary_search(&name) {
            names.seen.insert(at, name);
        }
        if self.files.len() > MAX_FILES {
            self.end = self.files.pop_last().map(|(id, _)| id);
        }
    }

    /// If a file changed just before the count, waits until its ctime is in the past and returns true. The caller must
    /// then count again.
    pub fn restart_if_too_recent(&mut self) -> bool {
        self.end_count();
        let too_recent = self.files.values().filter(|names| names.is_complete() && self.is_recent(names));
        let Some(wait) = too_recent.map(|names| ctime_margin(names.ctime)).max() else { return false };
        thread::sleep(Duration::from_nanos(wait.unsigned_abs()));
        self.begin();
        true
    }

    pub fn end_count(&mut self) {
        self.ended = now_nanos();
    }

    /// Decides whether a file may be chowned, once the count has ended.
    pub fn claim(&mut self, inode: &Inode) -> HardLinkDecision {
        if !self.is_in_round(inode.id) {
            return HardLinkDecision::LaterRound;
        }
        let is_proven = |names: &NameCount| {
            names.is_complete() && !self.is_recent(names) && (names.ctime, names.nlink) == (inode.ctime, inode.nlink)
        };
        let is_proven = self.files.get(&inode.id).is_some_and(is_proven);
        match self.files.get_mut(&inode.id).filter(|_| is_proven) {
            Some(names) => HardLinkDecision::Chown {
                names: if std::mem::replace(&mut names.is_claimed, true) { 0 } else { names.nlink.into() },
            },
            None => HardLinkDecision::Skip,
        }
    }

    /// Clears the counts. Returns whether any files were put off to a later round.
    pub fn next_round(&mut self) -> bool {
        self.first = self.end.take();
        self.begin();
        self.first.is_some()
    }

    fn begin(&mut self) {
        self.files.clear();
        self.began = now_nanos();
    }

    fn is_recent(&self, names: &NameCount) -> bool {
        could_hide_a_change(names.ctime, self.began..=self.ended)
    }
}

impl NameCount {
    fn is_complete(&self) -> bool {
        !self.has_changed && self.seen.len() == self.nlink as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use boxhome_fs::{FileKind, Gid, MountId, Uid};

    const DIR: FileId = FileId { device: 1, inode: 1 };

    fn file(changed: i64) -> Inode {
        Inode {
            id: FileId { device: 1, inode: 2 },
            mount: MountId(1),
            kind: FileKind::File,
            mode: 0o644,
            uid: Uid::ROOT,
            gid: Gid(0),
            nlink: 2,
            ctime: changed,
            mtime: 0,
            size: 0,
            immutable: false,
            append_only: false,
        }
    }

    /// Counts each pair of a name and a ctime, then claims the file at the ctime `last`.
    fn is_chowned(names: &[(&str, i64)], last: i64) -> bool {
        let mut counts = HardLinkCounts::new();
        for (name, changed) in names {
            counts.count(&file(*changed), DIR, name.as_ref());
        }
        counts.end_count();
        matches!(counts.claim(&file(last)), HardLinkDecision::Chown { names: 2 })
    }

    #[test]
    fn only_distinct_names_of_an_unchanged_file_count() {
        assert!(is_chowned(&[("a", 5), ("b", 5)], 5));
        assert!(!is_chowned(&[("a", 5)], 5), "one name is outside");
        assert!(!is_chowned(&[("a", 5), ("a", 5)], 5), "one directory was seen twice");
        assert!(!is_chowned(&[("a", 5), ("b", 6)], 6), "one name was renamed");
        assert!(!is_chowned(&[("a", 5), ("b", 5)], 6), "it changed after the count");
    }

    #[test]
    fn a_rename_within_one_clock_tick_does_not_count_twice() {
        let mut counts = HardLinkCounts::new();
        let just_now = file(counts.began | 1);
        counts.count(&just_now, DIR, "a".as_ref());
        counts.count(&just_now, DIR, "b".as_ref());
        counts.end_count();
        assert!(matches!(counts.claim(&just_now), HardLinkDecision::Skip));
    }
}
