//! What a repair changed and what it skipped, collected from several threads in bounded memory.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use boxhome_fs::{AbsPath, FileKind, lock, text};

use super::scope::Exclusion;
use super::special_file::SpecialFile;

const MAX_CHANGES: usize = 100;
const MAX_EXAMPLES: usize = 10;
/// Bounds the map of skips, because a mount may hold the files of any number of owners.
const MAX_SKIP_REASONS: usize = 200;

/// Why entries were left alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SkipReason {
    /// A whole path is out of scope. The second field is its physical path.
    OutOfScope(Exclusion, AbsPath),
    Missing,
    Mount,
    ReadOnlyMount,
    /// The entry is in a mount, and belongs to this uid.
    OtherOwner(u32),
    HardLink,
    /// The file is setuid or setgid, or has capabilities.
    Privileged,
    Special(SpecialFile),
    Subordinate,
    /// The entry was replaced or changed between two looks at it.
    Swapped,
    Unreadable(String),
}

/// A count of entries, and the paths of the first few.
#[derive(Debug, Default)]
pub struct PathSample {
    pub count: u64,
    pub paths: Vec<AbsPath>,
}

impl PathSample {
    fn add(&mut self, path: impl FnOnce() -> AbsPath) {
        self.count += 1;
        if self.paths.len() < MAX_EXAMPLES {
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
pub struct ChownFailures {
    pub count: u64,
    /// The failures on files and directories. The owner of a symlink or a socket keeps no one from writing.
    pub blocking: PathSample,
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
pub struct ChownOutcome {
    pub scanned: u64,
    pub changed: u64,
    pub changes: Vec<ChownedTree>,
    /// The skipped entries, by tree and reason.
    pub skips: BTreeMap<(AbsPath, SkipReason), PathSample>,
    pub skipped: u64,
    /// The refused changes, by tree and error message.
    pub failures: BTreeMap<(AbsPath, String), ChownFailures>,
    /// The entries that lost permission bits.
    pub tightened: PathSample,
}

/// A changed entry, and the count of changes at and below it.
pub(super) struct ChangeGroup {
    path: AbsPath,
    description: String,
    entries: AtomicU64,
}

/// Collects a [`ChownOutcome`] from the threads of a walk.
#[derive(Default)]
pub(super) struct ChownLog {
    outcome: Mutex<ChownOutcome>,
    groups: Mutex<Vec<Arc<ChangeGroup>>>,
    has_enough_groups: AtomicBool,
    ungrouped: AtomicU64,
}

impl ChownLog {
    /// Starts a group of changes. Returns `None` once there are as many groups as a report lists.
    pub fn open_group(&self, describe: impl FnOnce() -> (AbsPath, String)) -> Option<Arc<ChangeGroup>> {
        if self.has_enough_groups.load(Relaxed) {
            return None;
        }
        let (path, description) = describe();
        let group = Arc::new(ChangeGroup { path, description, entries: AtomicU64::new(0) });
        let mut groups = lock(&self.groups);
        groups.push(Arc::clone(&group));
        self.has_enough_groups.store(groups.len() >= MAX_CHANGES, Relaxed);
        Some(group)
    }

    pub fn changed(&self, group: Option<&ChangeGroup>, entries: u64) {
        group.map_or(&self.ungrouped, |group| &group.entries).fetch_add(entries, Relaxed);
    }

    pub fn tightened(&self, path: AbsPath) {
        lock(&self.outcome).tightened.add(|| path);
    }

    pub fn skip(&self, reason: SkipReason, tree: &AbsPath, path: impl FnOnce() -> AbsPath) {
        let mut outcome = lock(&self.outcome);
        outcome.skipped += 1;
        let key = (tree.clone(), reason);
        if outcome.skips.len() < MAX_SKIP_REASONS || outcome.skips.contains_key(&key) {
            outcome.skips.entry(key).or_default().add(path);
        }
    }

    pub fn skip_whole(&self, reason: SkipReason, path: &AbsPath) {
        self.skip(reason, path, || path.clone());
    }

    pub fn fail(&self, tree: &AbsPath, kind: FileKind, error: &io::Error, path: impl FnOnce() -> AbsPath) {
        let mut outcome = lock(&self.outcome);
        let failures = outcome.failures.entry((tree.clone(), text::error_reason(error))).or_default();
        failures.count += 1;
        if matches!(kind, FileKind::File | FileKind::Dir) {
            failures.blocking.add(path);
        }
    }

    pub fn finish(&self, scanned: u64) -> ChownOutcome {
        let change = |group: &Arc<ChangeGroup>| ChownedTree {
            path: group.path.clone(),
            entries: group.entries.load(Relaxed),
            description: group.description.clone(),
        };
        let mut changes: Vec<_> = lock(&self.groups).iter().map(change).filter(|change| change.entries > 0).collect();
        let changed = self.ungrouped.load(Relaxed) + changes.iter().map(|change| change.entries).sum::<u64>();
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        changes.truncate(MAX_CHANGES);
        ChownOutcome { scanned, changed, changes, ..std::mem::take(&mut *lock(&self.outcome)) }
    }
}
