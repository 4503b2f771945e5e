//! Trees in memory, for the tests of the steps that touch no disk.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::RelPath;

use crate::baseline::{Baseline, Direction};
use crate::check::{self, CheckedPull, ReviewRules, UnsafeRules};
use crate::listing::{self, SyncSide};
use crate::messages::{PathChange, PathState, SyncItem};
use crate::plan::{self, LineMerge, PullInput, Uncommitted, WorktreeDirs};
use crate::{Filter, conflict_copy};

/// Every entry of a directory tree, ignored or not.
pub type Disk = BTreeMap<RelPath, PathState>;

pub fn path(name: &str) -> RelPath {
    RelPath::new(name.as_bytes()).unwrap()
}

pub fn file(content: &str) -> PathState {
    PathState::File { size: content.len() as u64, hash: listing::hash_of(content.as_bytes()), is_executable: false }
}

/// Each entry is `NAME=CONTENT`, `NAME*CONTENT` for an executable, `NAME>TARGET` or `NAME/`. Directories are implied.
pub fn disk(entries: &[&str]) -> Disk {
    let mut disk = Disk::new();
    for entry in entries {
        let (name, state) =
            match entry.find(['=', '*', '>']).map(|at| (&entry[..at], &entry[at..=at], &entry[at + 1..])) {
                Some((name, "=", content)) => (name, file(content)),
                Some((name, "*", content)) => {
                    (name, PathState::File { size: 1, hash: listing::hash_of(content.as_bytes()), is_executable: true })
                }
                Some((name, _, target)) => (name, PathState::Symlink(target.into())),
                None => (*entry, PathState::Dir),
            };
        put(&mut disk, path(name), state);
    }
    disk
}

pub fn items(entries: &[&str]) -> Vec<SyncItem> {
    disk(entries).into_iter().map(|(path, state)| SyncItem { path, state }).collect()
}

/// Writes an entry, replacing whatever blocks it.
pub fn put(disk: &mut Disk, path: RelPath, state: PathState) {
    disk.retain(|other, _| state.is_dir() || !listing::is_below(other, &path));
    disk.extend(listing::ancestors(&path).map(|dir| (dir, PathState::Dir)));
    disk.insert(path, state);
}

/// Names that end in `.log` are ignored.
pub fn is_ignored(path: &RelPath) -> bool {
    path.as_bytes().ends_with(b".log")
}

pub fn side(disk: &Disk) -> SyncSide {
    let is_unlisted = |path: &RelPath| is_ignored(path) || conflict_copy::is_copy(path.as_bytes());
    let (unlisted, listed): (Disk, Disk) = disk.clone().into_iter().partition(|(path, _)| is_unlisted(path));
    SyncSide {
        items: listed.into_iter().map(|(path, state)| SyncItem { path, state }).collect(),
        unlisted,
        ..SyncSide::default()
    }
}

/// Applies changes in the order of a real run, and panics at one that a real filesystem would reject.
#[track_caller]
pub fn apply(disk: &mut Disk, changes: &[PathChange]) {
    assert!(changes.is_sorted_by(|a, b| a.path < b.path), "{changes:#?}");
    for change in changes {
        assert_eq!(disk.get(&change.path), change.from.as_ref(), "{change:?}");
    }
    for change in changes.iter().rev().filter(|change| change.from.is_some()) {
        let is_empty = !disk.keys().any(|other| listing::is_below(other, &change.path));
        assert!(is_empty || change.to.is_none(), "{change:?} is for a directory that stays");
        if is_empty {
            disk.remove(&change.path);
        }
    }
    for (change, to) in changes.iter().filter_map(|change| Some((change, change.to.clone()?))) {
        let parent = change.path.split().0;
        assert!(parent.is_empty() || disk.get(&parent) == Some(&PathState::Dir), "{change:?} has no directory");
        disk.insert(change.path.clone(), to);
    }
}

/// One pull of a directory without git.
#[derive(Default)]
pub struct TestPull {
    pub accept: Vec<String>,
    pub work: BTreeMap<RelPath, Uncommitted>,
    pub merges: BTreeMap<RelPath, LineMerge>,
    pub ignores_case: bool,
    pub unsafe_rules: UnsafeRules,
    pub review: ReviewRules,
}

impl TestPull {
    pub fn check(&self, host: &Disk, remote: &Disk, baseline: &Baseline) -> CheckedPull {
        let host = &SyncSide { ignores_case: self.ignores_case, ..side(host) };
        let remote = &SyncSide { unlisted: Disk::new(), ..side(remote) };
        let (filter, none, work) = (&Filter::new(&[], &[], &self.accept).unwrap(), &BTreeSet::new(), &self.work);
        let input = PullInput {
            host,
            remote,
            baseline,
            repos: &[],
            changed: &[],
            work,
            outdated: &BTreeMap::new(),
            unpopulated: &[],
            worktrees: &WorktreeDirs::default(),
            merges: &self.merges,
            lost: none,
            orphans: none,
            filter,
            label: "x",
            is_live: true,
        };
        check::pull(plan::pull::plan(&input), [host, remote], &self.unsafe_rules, &self.review)
    }

    /// Checks, applies and records.
    pub fn run(&self, host: &mut Disk, remote: &Disk, baseline: &mut Baseline) -> CheckedPull {
        let pull = self.check(host, remote, baseline);
        let changes = pull.checked.changes();
        apply(host, changes);
        baseline.record(Direction::Pull, &pull.update, &Vec::from_iter(changes));
        pull
    }
}

pub fn baseline_of(disk: &Disk) -> Baseline {
    Baseline { items: side(disk).items, ..Baseline::default() }
}

/// Makes random edits, each with unique content.
pub struct RandomEditor {
    pub random: fastrand::Rng,
    pub names: &'static [&'static str],
    count: u32,
}

impl RandomEditor {
    pub fn new(seed: u64, names: &'static [&'static str]) -> Self {
        Self { random: fastrand::Rng::with_seed(seed), names, count: 0 }
    }

    pub fn edit(&mut self, disk: &mut Disk, times: usize) {
        for _ in 0..self.random.usize(..=times) {
            let name = path(self.names[self.random.usize(..self.names.len())]);
            self.count += 1;
            match self.random.u8(..8) {
                0 | 1 => disk.retain(|other, _| !other.starts_with(&name)),
                2 if !is_ignored(&name) => put(disk, name, PathState::Dir),
                3 => put(disk, name, PathState::Symlink(format!("t{}", self.count).into())),
                _ => put(disk, name, file(&self.count.to_string())),
            }
        }
    }

    /// Returns a base tree, the host's edit of it and the box's edit of it.
    pub fn three_trees(&mut self) -> [Disk; 3] {
        let mut base = Disk::new();
        self.edit(&mut base, 10);
        base.retain(|path, _| !is_ignored(path));
        let (mut host, mut remote) = (base.clone(), base.clone());
        self.edit(&mut host, 4);
        self.edit(&mut remote, 4);
        [base, host, remote]
    }
}
