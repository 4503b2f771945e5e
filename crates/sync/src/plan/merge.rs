//! The three-way merge of two listings, by whole files. It is the same in both directions.
//!
//! Unless it is forced, a merge keeps these invariants:
//!
//! 1. A file or symlink of the target is replaced or deleted only if it is as the baseline has it.
//! 2. Nothing changes that the source has not changed. What it cannot read, ignores or leaves out is not deleted.
//! 3. After its changes the target is a tree: each entry lies in a directory, and no two names are one to its filesystem.

use std::collections::{BTreeSet, HashMap, HashSet};

use boxhome_fs::{RelPath, casefold};

use crate::baseline::ConflictReason;
use crate::database;
use crate::listing::{self, AncestorSearch, SyncSide, non_directory};
use crate::messages::{ChangeRole, PathChange, PathState, SyncItem};

#[derive(Debug, Default)]
pub struct Merge {
    /// The changes to the target. They are sorted by path, as the conflicts are.
    pub changes: Vec<PathChange>,
    pub conflicts: Vec<(PathChange, ConflictReason)>,
    /// The paths at which both sides have reached the same state independently.
    pub agreed: Vec<(RelPath, Option<PathState>)>,
}

/// The inputs of a merge: the side that sends, the side that is written to, and their baseline.
pub struct ThreeWay<'a> {
    pub source: &'a SyncSide,
    pub target: &'a SyncSide,
    pub base: &'a [SyncItem],
    /// Whether the source wins at every path that it has or had.
    pub force: bool,
}

/// Looks up states, taking into account that an `Unknown` or `Sparse` entry covers everything below it.
#[derive(Default)]
pub struct OpaqueLookup(AncestorSearch<PathState>);

impl OpaqueLookup {
    /// Returns the state of a path, or that of its opaque ancestor. Paths should come in sorted order.
    pub fn state<'s>(&'s mut self, side: &'s SyncSide, path: &RelPath) -> Option<&'s PathState> {
        let is_opaque = |state: &&PathState| matches!(state, PathState::Unknown | PathState::Sparse);
        let above = |directory: &RelPath| listing::find(&side.items, directory).filter(is_opaque).cloned();
        side.get(path).or_else(|| self.0.find(path, above).map(|(_, state)| state))
    }
}

impl ThreeWay<'_> {
    /// Decides each path on its own. `is_skipped` gets the paths in order, each with whether it is a directory.
    pub fn compare(&self, mut is_skipped: impl FnMut(&RelPath, bool) -> bool) -> Merge {
        let (mut merge, mut in_source, mut in_target) =
            (Merge::default(), OpaqueLookup::default(), OpaqueLookup::default());
        for (path, to, was) in listing::zip_by_path(&self.source.items, self.base) {
            if to == was && !(self.force && to != self.target.get(path)) {
                continue;
            }
            let is_hidden = match to {
                Some(state) => matches!(state, PathState::Unknown | PathState::Sparse),
                None => in_source.state(self.source, path).is_some(),
            };
            let is_skipped = [to, was].into_iter().flatten().any(|state| is_skipped(path, state.is_directory()));
            if is_hidden || is_skipped || self.is_database_log(path) {
                continue;
            }
            let found = in_target.state(self.target, path);
            let (from, is_sparse) =
                (found.filter(|state| **state != PathState::Sparse), found == Some(&PathState::Sparse));
            let (old, new) = (non_directory(was), non_directory(to));
            // What a sparse checkout leaves out has not changed.
            let ours = if is_sparse { old } else { non_directory(from) };
            let is_about_a_directory = old.is_none() && new.is_none();
            let change = || PathChange::new(path.clone(), from.cloned(), to.cloned());
            if from == to || (to.is_none() && (from.is_none() || ours.is_some() == is_about_a_directory)) {
                merge.agreed.push((path.clone(), to.cloned()));
            } else if is_sparse && to == was {
                // Even a forced push leaves a sparse checkout sparse.
            } else if self.target.databases.iter().any(|db| db.path == *path && db.is_in_use) {
                merge.conflicts.push((change(), ConflictReason::DatabaseInUse));
            } else if self.force {
                merge.changes.push(change());
            } else if is_about_a_directory && ours.is_some() {
                // Each file that was to go into the directory is a conflict of its own.
            } else if ours != old && ours != new {
                merge.conflicts.push((change(), ConflictReason::BothChanged));
            } else {
                merge.changes.push(change());
            }
        }
        merge
    }

    /// Whether `path` is a SQLite log. A log belongs to its own side's database, and is neither sent nor deleted.
    fn is_database_log(&self, path: &RelPath) -> bool {
        let mut databases = self.source.databases.iter().chain(&self.target.databases);
        databases.any(|db| database::is_companion_of(path.as_bytes(), db.path.as_bytes()))
    }

    /// Turns each change that another entry blocks into a conflict. If `may_clear` allows the change and the state of
    /// every blocking entry is known, those entries are removed instead.
    pub fn check_obstacles(&self, merge: &mut Merge, may_clear: impl Fn(&RelPath) -> bool) {
        let is_leaving = |change: &&PathChange| change.from.is_some() && non_directory(change.to.as_ref()).is_none();
        let mut leaving: HashSet<_> =
            merge.changes.iter().filter(is_leaving).map(|change| change.path.clone()).collect();
        let mut aliases = self.target.ignores_case.then(|| self.folded_names(&merge.changes));
        let (mut above, mut added) = (AncestorSearch::default(), Vec::new());
        merge.changes.retain(|change| {
            let Some(to) = &change.to else { return true };
            let file_at = |directory: &RelPath| non_directory(self.target.present(directory)).cloned();
            let file_above = above.find(&change.path, file_at).filter(|(path, _)| !leaving.contains(path)).cloned();
            let mut obstacles: Vec<_> = file_above.into_iter().collect();
            if change.from == Some(PathState::Directory) {
                let inside = listing::below(&self.target.items, &change.path, |item| item.path.as_bytes());
                let staying =
                    inside.iter().filter(|item| !leaving.contains(&item.path) && item.state != PathState::Sparse);
                obstacles.extend(staying.map(|item| (item.path.clone(), item.state.clone())));
                let is_unlisted = listing::find(&self.target.items, &change.path).is_none();
                if is_unlisted || self.target.has_unlisted_below(&change.path) {
                    obstacles.push((change.path.clone(), PathState::Unknown));
                }
            }
            let is_known = obstacles.iter().all(|(_, state)| self.force || *state != PathState::Unknown);
            // Empty directories hold no work, so they can always be removed.
            let are_empty = obstacles.iter().all(|(_, state)| state.is_directory());
            if !obstacles.is_empty() && (are_empty || (is_known && may_clear(&change.path))) {
                leaving.extend(obstacles.iter().map(|(path, _)| path.clone()));
                added.extend(obstacles.drain(..).map(|(path, state)| PathChange::new(path, Some(state), None)));
            }
            let reason = match (obstacles.first(), &mut aliases) {
                (Some((path, _)), _) if path.starts_with(&change.path) => ConflictReason::Blocked(change.path.clone()),
                (Some((path, _)), _) => ConflictReason::Blocked(path.clone()),
                (None, Some(names)) if change.from.is_none() => {
                    let other = names.entry(casefold::fold_path(&change.path)).or_insert_with(|| change.path.clone());
                    if *other == change.path {
                        return true;
                    }
                    ConflictReason::Alias(other.clone())
                }
                (None, _) => return true,
            };
            merge.conflicts.extend((!to.is_directory()).then(|| (change.clone(), reason)));
            false
        });
        // A removed entry that blocked a directory is replaced by that directory, whose own change may have been
        // skipped.
        for change in &mut added {
            let is_above = |other: &PathChange| other.to.is_some();
            if listing::below(&merge.changes, &change.path, |other| other.path.as_bytes()).iter().any(is_above) {
                change.to = Some(PathState::Directory);
            }
        }
        merge.conflicts.retain(|(conflict, _)| !added.iter().any(|change| change.path == conflict.path));
        merge.conflicts.sort_by(|(a, _), (b, _)| a.path.cmp(&b.path));
        insert(&mut merge.changes, added);
    }

    /// Returns each name that the target keeps, keyed by its case-folded form.
    fn folded_names(&self, changes: &[PathChange]) -> HashMap<String, RelPath> {
        let deleted: HashSet<_> =
            changes.iter().filter(|change| change.to.is_none()).map(|change| &change.path).collect();
        let listed = self.target.items.iter().filter(|item| item.state != PathState::Sparse).map(|item| &item.path);
        let names = listed.chain(self.target.unlisted.keys()).filter(|path| !deleted.contains(path));
        names.map(|path| (casefold::fold_path(path), path.clone())).collect()
    }
}

/// Adds changes to a sorted list. Each replaces any change with the same path.
pub fn insert(changes: &mut Vec<PathChange>, added: Vec<PathChange>) {
    if !added.is_empty() {
        listing::amend(changes, added.into_iter().map(Ok), |change| &change.path);
    }
}

/// Adds the parent directories that new entries need, and that the target neither has nor gets.
pub fn add_directories(changes: &mut Vec<PathChange>, target: &SyncSide) {
    let (mut missing, mut last) = (BTreeSet::new(), RelPath::default());
    for change in changes.iter().filter(|change| change.to.is_some()) {
        let mut directory = change.path.split().0;
        if directory == last {
            continue;
        }
        last = directory.clone();
        let is_planned = |path: &RelPath| {
            changes.binary_search_by(|other| other.path.cmp(path)).is_ok_and(|at| changes[at].to.is_some())
        };
        while !directory.is_empty() && target.present(&directory).is_none() && !is_planned(&directory) {
            if !missing.insert(directory.clone()) {
                break;
            }
            directory = directory.split().0;
        }
    }
    let create =
        |path| PathChange { role: ChangeRole::Local, ..PathChange::new(path, None, Some(PathState::Directory)) };
    insert(changes, missing.into_iter().map(create).collect());
}
