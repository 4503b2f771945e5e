//! Proves that every hard link to a file lies inside the trees, even while the user renames and unlinks.
//!
//! Links are counted by directory and name. Any link, unlink or rename updates the file's ctime. So if the ctime stays
//! the same throughout, and was already in the past when the count began, then all the counted names existed at once.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

use boxhome_fs::{FileId, Inode, clock_step, could_hide_a_change, now};

/// The number of files in one round. More files take several rounds, which keeps memory bounded.
const MOST_FILES: usize = 60_000;

/// The names found so far for each file that has several hard links.
pub struct Ledger {
    files: BTreeMap<FileId, Names>,
    /// The current round covers the file ids from `first` up to, but not including, `end`.
    first: Option<FileId>,
    beyond: Option<FileId>,
    began: i64,
    ended: i64,
    hasher: RandomState,
}

struct Names {
    changed: i64,
    links: u32,
    /// The sorted hashes of each directory and name. A collision can only make the count too low.
    seen: Vec<u64>,
    is_unsteady: bool,
    is_counted: bool,
}

pub enum Verdict {
    /// All names are inside the trees. `names` is their number at the first claim, and zero after that. On overlayfs a
    /// chown breaks the links, so each name needs its own chown.
    Take {
        names: u64,
    },
    Leave,
    AnotherRound,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            files: BTreeMap::new(),
            first: None,
            beyond: None,
            began: now(),
            ended: now(),
            hasher: RandomState::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    fn is_in_round(&self, id: FileId) -> bool {
        Some(id) >= self.first && self.beyond.is_none_or(|beyond| id < beyond)
    }

    /// Records that `name` in a directory is a hard link to `inode`.
    pub fn count(&mut self, inode: &Inode, folder: FileId, name: &OsStr) {
        if !self.is_in_round(inode.id) {
            return;
        }
        let fresh = || Names {
            changed: inode.changed,
            links: inode.links,
            seen: Vec::new(),
            is_unsteady: false,
            is_counted: false,
        };
        let names = self.files.entry(inode.id).or_insert_with(fresh);
        names.is_unsteady |= (names.changed, names.links) != (inode.changed, inode.links);
        let name = self.hasher.hash_one((folder, name));
        if let Err(at) = names.seen.binary_search(&name) {
            names.seen.insert(at, name);
        }
        if self.files.len() > MOST_FILES {
            self.beyond = self.files.pop_last().map(|(id, _)| id);
        }
    }

    /// If a file changed just before the count, waits until its ctime is in the past and returns true. The caller must
    /// then count again.
    pub fn restart_if_too_fresh(&mut self) -> bool {
        self.close();
        let too_fresh = self.files.values().filter(|names| names.is_complete() && self.is_fresh(names));
        let Some(wait) = too_fresh.map(|names| clock_step(names.changed)).max() else {
            return false;
        };
        thread::sleep(Duration::from_nanos(wait.unsigned_abs()));
        self.begin();
        true
    }

    pub fn close(&mut self) {
        self.ended = now();
    }

    /// Decides whether a file may be chowned, once the count has ended.
    pub fn claim(&mut self, inode: &Inode) -> Verdict {
        if !self.is_in_round(inode.id) {
            return Verdict::AnotherRound;
        }
        let is_proven = |names: &Names| {
            names.is_complete() && !self.is_fresh(names) && (names.changed, names.links) == (inode.changed, inode.links)
        };
        let is_proven = self.files.get(&inode.id).is_some_and(is_proven);
        match self.files.get_mut(&inode.id).filter(|_| is_proven) {
            Some(names) => Verdict::Take {
                names: if std::mem::replace(&mut names.is_counted, true) { 0 } else { names.links.into() },
            },
            None => Verdict::Leave,
        }
    }

    /// Clears the counts. Returns whether any files were put off to a later round.
    pub fn advance(&mut self) -> bool {
        self.first = self.beyond.take();
        self.begin();
        self.first.is_some()
    }

    fn begin(&mut self) {
        self.files.clear();
        self.began = now();
    }

    fn is_fresh(&self, names: &Names) -> bool {
        could_hide_a_change(names.changed, self.began..=self.ended)
    }
}

impl Names {
    fn is_complete(&self) -> bool {
        !self.is_unsteady && self.seen.len() == self.links as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use boxhome_fs::{Gid, Kind, MountId, Uid};

    const FOLDER: FileId = FileId { device: 1, inode: 1 };

    fn file(changed: i64) -> Inode {
        Inode {
            id: FileId { device: 1, inode: 2 },
            mount: MountId(1),
            kind: Kind::File,
            mode: 0o644,
            uid: Uid::ROOT,
            gid: Gid(0),
            links: 2,
            changed,
            modified: 0,
            size: 0,
            immutable: false,
            append_only: false,
        }
    }

    /// Counts each pair of a name and a ctime, then claims the file at the ctime `last`.
    fn is_taken(sightings: &[(&str, i64)], last: i64) -> bool {
        let mut ledger = Ledger::new();
        for (name, changed) in sightings {
            ledger.count(&file(*changed), FOLDER, name.as_ref());
        }
        ledger.close();
        matches!(ledger.claim(&file(last)), Verdict::Take { names: 2 })
    }

    #[test]
    fn only_distinct_names_of_an_unchanged_file_count() {
        assert!(is_taken(&[("a", 5), ("b", 5)], 5));
        assert!(!is_taken(&[("a", 5)], 5), "one name is outside");
        assert!(!is_taken(&[("a", 5), ("a", 5)], 5), "one folder was seen twice");
        assert!(!is_taken(&[("a", 5), ("b", 6)], 6), "one name was renamed");
        assert!(!is_taken(&[("a", 5), ("b", 5)], 6), "it changed after the count");
    }

    #[test]
    fn a_rename_within_one_clock_tick_does_not_count_twice() {
        let mut ledger = Ledger::new();
        let just_now = file(ledger.began | 1);
        ledger.count(&just_now, FOLDER, "a".as_ref());
        ledger.count(&just_now, FOLDER, "b".as_ref());
        ledger.close();
        assert!(matches!(ledger.claim(&just_now), Verdict::Leave));
    }
}
