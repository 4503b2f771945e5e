//! What a repair changed and what it skipped, collected from several threads in bounded memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use boxhome_fs::lock;
use boxhome_fs::{AbsPath, Kind, text};

use super::special_file::SpecialFile;
use super::territory::Barrier;

const MOST_CHANGES: usize = 100;
const MOST_EXAMPLES: usize = 10;
/// Bounds the map of skips, because a mount may hold the files of any number of owners.
const MOST_KINDS_OF_SKIP: usize = 200;

/// Why entries were left alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// A whole path is out of scope. The second field is its physical path.
    Barred(Barrier, AbsPath),
    Missing,
    Mount,
    ReadOnlyMount,
    /// The entry is in a mount, and belongs to this uid.
    OtherOwner(u32),
    HardLink,
    Privileged,
    Special(SpecialFile),
    Subordinate,
    Swapped,
    Unreadable(String),
}

/// A count of entries, and the paths of the first few.
#[derive(Debug, Default)]
pub struct Examples {
    pub count: u64,
    pub paths: Vec<AbsPath>,
}

impl Examples {
    fn add(&mut self, path: impl FnOnce() -> AbsPath) {
        self.count += 1;
        if self.paths.len() < MOST_EXAMPLES {
            self.paths.push(path());
            self.paths.sort();
        }
    }

    /// Whether `paths` lists every entry that was counted.
    pub fn is_complete(&self) -> bool {
        self.count == self.paths.len() as u64
    }
}

/// Changes that the system refused in one tree, for one reason.
#[derive(Debug, Default)]
pub struct Failures {
    pub count: u64,
    /// The failures on files and directories. The owner of a symlink or a socket keeps no one from writing.
    pub blocking: Examples,
}

/// The changes at and below one path, counted together.
#[derive(Debug)]
pub struct ChownedTree {
    pub path: AbsPath,
    pub entries: u64,
    pub description: String,
}

/// The result of a repair.
#[derive(Debug, Default)]
pub struct Outcome {
    pub scanned: u64,
    pub changed: u64,
    pub changes: Vec<ChownedTree>,
    /// The skipped entries, by tree and reason.
    pub skips: BTreeMap<(AbsPath, Skip), Examples>,
    pub skipped: u64,
    /// The refused changes, by tree and error message.
    pub failures: BTreeMap<(AbsPath, String), Failures>,
    /// The entries that lost permission bits.
    pub tightened: Examples,
}

/// A changed entry, and the count of changes at and below it.
pub struct Group {
    path: AbsPath,
    description: String,
    entries: AtomicU64,
}

/// Collects a [`ChownOutcome`] from the threads of a walk.
#[derive(Default)]
pub struct Tally {
    outcome: Mutex<Outcome>,
    groups: Mutex<Vec<Arc<Group>>>,
    has_enough_groups: AtomicBool,
    ungrouped: AtomicU64,
}

impl Tally {
    /// Starts a group of changes. Returns `None` once there are as many groups as a report lists.
    pub fn open_group(&self, describe: impl FnOnce() -> (AbsPath, String)) -> Option<Arc<Group>> {
        if self.has_enough_groups.load(Relaxed) {
            return None;
        }
        let (path, description) = describe();
        let group = Arc::new(Group { path, description, entries: AtomicU64::new(0) });
        let mut groups = lock(&self.groups);
        groups.push(Arc::clone(&group));
        self.has_enough_groups.store(groups.len() >= MOST_CHANGES, Relaxed);
        Some(group)
    }

    pub fn changed(&self, group: Option<&Group>, entries: u64) {
        group.map_or(&self.ungrouped, |group| &group.entries).fetch_add(entries, Relaxed);
    }

    pub fn tightened(&self, path: AbsPath) {
        lock(&self.outcome).tightened.add(|| path);
    }

    pub fn skip(&self, why: Skip, tree: &AbsPath, path: impl FnOnce() -> AbsPath) {
        let mut outcome = lock(&self.outcome);
        outcome.skipped += 1;
        let key = (tree.clone(), why);
        if outcome.skips.len() < MOST_KINDS_OF_SKIP || outcome.skips.contains_key(&key) {
            outcome.skips.entry(key).or_default().add(path);
        }
    }

    pub fn skip_whole(&self, why: Skip, path: &AbsPath) {
        self.skip(why, path, || path.clone());
    }

    pub fn fail(&self, tree: &AbsPath, kind: Kind, error: &io::Error, path: impl FnOnce() -> AbsPath) {
        let mut outcome = lock(&self.outcome);
        let failures = outcome.failures.entry((tree.clone(), text::reason(error))).or_default();
        failures.count += 1;
        if matches!(kind, Kind::File | Kind::Folder) {
            failures.blocking.add(path);
        }
    }

    pub fn finish(&self, scanned: u64) -> Outcome {
        let change = |group: &Arc<Group>| ChownedTree {
            path: group.path.clone(),
            entries: group.entries.load(Relaxed),
            description: group.description.clone(),
        };
        let mut changes: Vec<_> = lock(&self.groups).iter().map(change).filter(|change| change.entries > 0).collect();
        let changed = self.ungrouped.load(Relaxed) + changes.iter().map(|change| change.entries).sum::<u64>();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.truncate(MOST_CHANGES);
        Outcome { scanned, changed, changes, ..std::mem::take(&mut *lock(&self.outcome)) }
    }
}
