//! Plans what a pull does to the host's files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use boxhome_fs::{RelPath, casefold};

use super::line_merges::{ChosenMerges, LineMerge};
use super::merge::{self, Merge, ThreeWay, WorktreeDirs};
use super::{FileSource, RepoPullPlan};
use crate::baseline::{Baseline, BaselineUpdate, ConflictReason, PendingChange, PendingKind};
use crate::listing::{self, AncestorSearch, SyncSide, non_dir};
use crate::messages::{ChangeRole, Hash, PathChange, PathState, SyncItem};
use crate::{Filter, conflict_copy};

/// Uncommitted work of the host's at one path.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncommitted {
    /// Whether the index has exactly this version.
    pub is_staged: bool,
    pub in_box: WorkInBox,
}

/// What the box did with the host's uncommitted work at one path.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkInBox {
    /// The box's version builds on the work, or the box has committed the work.
    Kept,
    /// The box has restored a committed or staged version, or deleted the file.
    Discarded,
    /// The box's version lacks all of the work but has other changes. The field is the merge of the two.
    Replaced(PathState),
    /// The box has reset its tree, and has since written something else where the work was.
    Overwritten,
}

pub struct PullInput<'a> {
    pub host: &'a SyncSide,
    pub remote: &'a SyncSide,
    pub baseline: &'a Baseline,
    pub repos: &'a [RepoPullPlan],
    /// The paths whose version in the box is available, and was compared with the host's commit.
    pub changed: &'a [RelPath],
    /// Of the paths that the box has changed or that are pending, those where the host has uncommitted work.
    pub work: &'a BTreeMap<RelPath, Uncommitted>,
    /// The paths at which the box has thrown away pushed work that the host has committed since.
    pub outdated: &'a BTreeMap<RelPath, WorkInBox>,
    /// The repositories whose directory the box has emptied, as `git submodule deinit` does. No file is deleted here.
    pub unpopulated: &'a [RelPath],
    pub worktrees: &'a WorktreeDirs,
    /// The files that both sides have changed, and that can be merged.
    pub merges: &'a BTreeMap<RelPath, LineMerge>,
    /// The files that the host had pushed, and that the box lost when it replaced its workspace with a new clone.
    pub lost: &'a BTreeSet<RelPath>,
    /// The paths at which `remote` has a stored version that the box's present workspace never had.
    pub orphans: &'a BTreeSet<RelPath>,
    pub filter: &'a Filter,
    /// The box's name as it appears in the names of conflict copies.
    pub label: &'a str,
    /// False if the box was not reached, and `remote` has only what `--accept` takes from the stored versions.
    pub is_live: bool,
}

#[derive(Debug, Default)]
pub struct PullPlan {
    pub changes: Vec<PathChange>,
    /// The removal of the copies of accepted conflicts, each with the path of its conflict.
    pub cleanups: Vec<(RelPath, PathChange)>,
    pub update: BaselineUpdate,
    /// The paths whose new version the user has accepted, and so need not review.
    pub accepted: BTreeSet<RelPath>,
}

/// The plan of the innermost repository that a path lies in, or is the top of.
pub fn repo_at<'r>(repos: &'r [RepoPullPlan], path: &RelPath) -> Option<&'r RepoPullPlan> {
    repos.iter().rfind(|repo| path.starts_with(&repo.path))
}

pub fn plan(input: &PullInput<'_>) -> PullPlan {
    let PullInput { host, remote, baseline, .. } = *input;
    let taken = input.accepted_paths();
    let merges = ChosenMerges::new(input.merges, &baseline.pending, host, &taken);
    let rebased = input.rebased(&taken.iter().filter(|path| !merges.contains(path)).cloned().collect());
    let sides =
        ThreeWay { source: remote, target: host, base: rebased.as_deref().unwrap_or(&baseline.items), force: false };
    let mut is_excluded = input.filter.excluded();
    let mut merge = sides.compare(|path, is_dir| {
        is_excluded(path, is_dir) || input.is_frozen(path) || input.worktrees.covers(path, is_dir)
    });

    let mut pending = input.still_pending();
    input.keep_discarded_work(&mut merge, &taken, &mut pending);
    let from_box = merges.resolve(&mut merge, &mut pending);
    sides.check_obstacles(&mut merge, |path| taken.contains(path));
    input.add_conflict_copies(&mut merge, &mut pending);

    let Merge { mut changes, mut agreed, .. } = merge;
    for change in changes.iter_mut().filter(|change| input.is_outside_baseline(&change.path)) {
        change.role = ChangeRole::Local;
    }
    agreed.retain(|(path, _)| !input.is_outside_baseline(path));
    merge::add_dirs(&mut changes, host);

    // An accept covers only the version that the user was shown. A newer one from the box needs a new review.
    let mut shown: HashMap<_, bool> = HashMap::new();
    for entry in baseline.pending.iter().filter(|entry| taken.contains(&entry.path)) {
        *shown.entry(&entry.path).or_default() |= entry.theirs.as_ref() == remote.get(&entry.path);
    }
    let accepted = taken.iter().filter(|path| shown.get(path).is_none_or(|is_same| *is_same)).cloned().collect();
    let cleanups = input.cleanups(&pending, &taken);
    let is_in_place = |entry: &PendingChange| host.get(&entry.path) == entry.theirs.as_ref();
    pending.retain(|entry| entry.copy().is_some() || !taken.contains(&entry.path) || !is_in_place(entry));
    let repos = input.repos.iter().map(|repo| repo.base.clone()).collect();
    PullPlan { changes, cleanups, update: BaselineUpdate { agreed, repos, pending, from_box }, accepted }
}

impl PullInput<'_> {
    /// Whether the pull leaves `path` alone because the files of its repository are not merged.
    fn is_frozen(&self, path: &RelPath) -> bool {
        let is_unmerged = repo_at(self.repos, path).is_some_and(|repo| match repo.files {
            FileSource::Merge | FileSource::FromCommit => false,
            FileSource::FromOtherBranch => !repo.clean.contains(path),
            FileSource::Unchanged => true,
        });
        (is_unmerged && !self.orphans.contains(path))
            || self.unpopulated.iter().any(|repo| listing::is_below(path, repo))
    }

    /// Whether the incoming version of `path` is not the one in the box's workspace, and so is no base for later runs.
    fn is_outside_baseline(&self, path: &RelPath) -> bool {
        self.orphans.contains(path)
            || self.repos.iter().any(|repo| repo.files == FileSource::FromOtherBranch && repo.clean.contains(path))
    }

    /// Returns the changed or pending paths for which `--accept` takes the box's side.
    fn accepted_paths(&self) -> BTreeSet<RelPath> {
        if self.filter.accepts.is_empty() {
            return BTreeSet::new();
        }
        let changed = listing::zip_by_path(&self.remote.items, &self.baseline.items).filter(|(_, to, was)| to != was);
        let pending =
            self.baseline.pending.iter().filter(|entry| !entry.is_orphan || self.orphans.contains(&entry.path));
        let paths = changed.map(|(path, ..)| path).chain(pending.map(|entry| &entry.path));
        let (mut is_accepted, mut is_excluded) = (self.filter.accepted(), self.filter.excluded());
        let is_taken = |path: &&RelPath| {
            let is_dir = self.remote.get(path).is_some_and(PathState::is_dir);
            is_accepted(path, is_dir) && !is_excluded(path, is_dir) && !self.is_frozen(path)
        };
        paths.filter(is_taken).cloned().collect()
    }

    /// Returns the baseline with the host's own state wherever the box's side should win. `None` means nowhere.
    ///
    /// The box wins at accepted paths, and at each committed file of a repository that has caught up: such a file
    /// differs from the baseline only because of commits that the box has too. The same holds for the clean files of a
    /// repository whose files come from a commit.
    fn rebased(&self, taken: &BTreeSet<RelPath>) -> Option<Vec<SyncItem>> {
        let clean = self.repos.iter().flat_map(|repo| &repo.clean).filter(|path| !taken.contains(path));
        let mut paths: Vec<_> = taken.iter().chain(clean).collect();
        if self.repos.iter().any(|repo| repo.has_caught_up) {
            let is_committed = |path: &RelPath| {
                repo_at(self.repos, path).is_some_and(|repo| repo.has_caught_up)
                    && !self.work.contains_key(path)
                    && !self.host.unlisted.contains_key(path)
            };
            paths.extend(self.changed.iter().filter(|path| is_committed(path) && !taken.contains(path)));
        }
        // Where the host already has the box's state, the baseline stays, so that the merge records that both agree.
        paths.retain(|path| !self.host.get(path).is_some_and(PathState::is_opaque));
        paths.retain(|path| self.host.get(path) != self.remote.get(path));
        (!paths.is_empty()).then(|| {
            let mut base = self.baseline.items.clone();
            listing::amend_items(&mut base, paths.into_iter().map(|path| (path.clone(), self.host.get(path).cloned())));
            base
        })
    }

    /// Returns the pending changes that neither the user nor the box has resolved. Held changes are dropped wherever
    /// the box's listing is compared, since the check decides those again.
    fn still_pending(&self) -> Vec<PendingChange> {
        let mut is_excluded = self.filter.excluded();
        let mut is_pending = |entry: &PendingChange| {
            let is_compared = self.is_live
                && !entry.is_orphan
                && repo_at(self.repos, &entry.path).is_none_or(|repo| repo.files == FileSource::Merge)
                && !is_excluded(&entry.path, false);
            let now = self.remote.get(&entry.path);
            match &entry.kind {
                _ if entry.is_settled(self.host) => false,
                _ if !is_compared || entry.copy().is_some() || now == Some(&PathState::Unknown) => true,
                PendingKind::Held(_) => false,
                PendingKind::Discarded => now == entry.theirs.as_ref() && self.work.contains_key(&entry.path),
                PendingKind::Conflict { .. } => now == entry.theirs.as_ref(),
            }
        };
        self.baseline.pending.iter().filter(|entry| is_pending(entry)).cloned().collect()
    }

    /// Removes the changes that would undo uncommitted work which the host pushed, and makes them pending.
    fn keep_discarded_work(&self, merge: &mut Merge, taken: &BTreeSet<RelPath>, pending: &mut Vec<PendingChange>) {
        let in_box = |path: &RelPath| match self.work.get(path) {
            _ if taken.contains(path) => None,
            _ if self.outdated.contains_key(path) => self.outdated.get(path),
            work => work.filter(|_| !self.baseline.from_box.contains(path)).map(|work| &work.in_box),
        };
        let is_discarded = |path: &RelPath| in_box(path) == Some(&WorkInBox::Discarded);
        // A file that arrives under another name was renamed, and is not lost.
        let deletes_work = |change: &PathChange| is_discarded(&change.path) && non_dir(change.to.as_ref()).is_none();
        let mut renamed = HashSet::new();
        if merge.changes.iter().any(deletes_work) {
            let arriving = merge.changes.iter().filter(|change| !is_discarded(&change.path));
            renamed.extend(arriving.filter_map(|change| content_hash(change.to.as_ref()?)));
        }
        let mut discarded = BTreeMap::new();
        let mut discard = |path: &RelPath, ours: Option<&PathState>, agreed: &mut Vec<_>, is_recorded: bool| {
            let theirs = self.remote.get(path).cloned();
            agreed.extend((!is_recorded).then(|| (path.clone(), theirs.clone())));
            let (path, ours, kind) = (path.clone(), ours.cloned(), PendingKind::Discarded);
            discarded.insert(path.clone(), PendingChange { path, ours, theirs, kind, is_orphan: false });
        };
        merge.changes.retain_mut(|change| {
            let is_renamed = || change.from.as_ref().and_then(content_hash).is_some_and(|hash| renamed.contains(&hash));
            match in_box(&change.path) {
                None => {}
                Some(WorkInBox::Discarded) if !(deletes_work(change) && is_renamed()) => {
                    discard(&change.path, change.from.as_ref(), &mut merge.agreed, false);
                    return false;
                }
                Some(WorkInBox::Replaced(merged)) => {
                    discard(&change.path, Some(merged), &mut merge.agreed, true);
                    change.role =
                        change.to.replace(merged.clone()).map_or(ChangeRole::Local, |to| ChangeRole::Merged(to.into()));
                }
                Some(WorkInBox::Overwritten) => {
                    merge.conflicts.push((change.clone(), ConflictReason::BothChanged));
                    return false;
                }
                Some(_) => change.role = ChangeRole::UpdateOverWork,
            }
            true
        });
        let lost: BTreeSet<_> = self.lost.iter().filter(|path| is_discarded(path) && !self.is_frozen(path)).collect();
        merge.changes.retain(|change| !lost.contains(&change.path));
        merge.conflicts.retain(|(conflict, _)| !lost.contains(&conflict.path));
        let recorded: HashSet<_> = merge.agreed.iter().filter_map(|(path, _)| lost.get(path).copied()).collect();
        lost.iter().for_each(|path| discard(path, self.host.get(path), &mut merge.agreed, recorded.contains(path)));
        pending.retain(|entry| entry.copy().is_some() || !discarded.contains_key(&entry.path));
        pending.extend(discarded.into_values());
    }

    /// Makes each conflict pending, and plans a copy of the box's side under an unused name.
    fn add_conflict_copies(&self, merge: &mut Merge, pending: &mut Vec<PendingChange>) {
        let copied: HashSet<_> = pending.iter().filter(|entry| entry.copy().is_some()).map(version_key).collect();
        let in_conflict: HashSet<_> = merge.conflicts.iter().map(|(conflict, _)| conflict.path.clone()).collect();
        pending.retain(|entry| entry.copy().is_some() || !in_conflict.contains(&entry.path));
        let (mut copies, mut above) = (Vec::new(), AncestorSearch::default());
        let mut names = CopyNames::new(self.host, self.label);
        for (PathChange { path, from, to, .. }, reason) in std::mem::take(&mut merge.conflicts) {
            let is_alias = matches!(reason, ConflictReason::Alias(_));
            let mut copy = None;
            let conflict =
                PendingChange { path, ours: from, theirs: to, kind: PendingKind::Discarded, is_orphan: false };
            let has_copy = copied.contains(&version_key(&conflict));
            if conflict.theirs.as_ref().is_some_and(PathState::is_content) && !has_copy {
                // If a host file blocks one of the box's directories, that directory gets the copy's name.
                let file_at = |dir: &RelPath| non_dir(self.host.present(dir)).map(drop);
                let stem = above.find(&conflict.path, file_at).map_or(&conflict.path, |(dir, ())| dir);
                let Some(name) = names.for_stem(stem).zip(conflict.path.strip_prefix(stem)) else { continue };
                let (name, of) = (name.0.join(&name.1), Box::new(conflict.path.clone()));
                let role = if is_alias { ChangeRole::AliasCopy(of) } else { ChangeRole::ConflictCopy(of) };
                copies.push(PathChange { role, ..PathChange::new(name.clone(), None, conflict.theirs.clone()) });
                copy = Some(name);
            } else if !is_alias {
                merge.agreed.push((conflict.path.clone(), conflict.theirs.clone()));
            }
            if !has_copy {
                pending.push(PendingChange { kind: PendingKind::Conflict { reason, copy }, ..conflict });
            }
        }
        merge::insert(&mut merge.changes, copies);
    }

    /// Plans the removal of the copies of accepted conflicts, and of the directories that hold only copies.
    fn cleanups(&self, pending: &[PendingChange], taken: &BTreeSet<RelPath>) -> Vec<(RelPath, PathChange)> {
        let mut cleanups = Vec::new();
        for conflict in pending.iter().filter(|entry| taken.contains(&entry.path)) {
            let Some((copy, state)) = conflict.copy().and_then(|copy| Some((copy, self.host.get(copy)?))) else {
                continue;
            };
            // A copy that the user has edited is kept.
            if !conflict.theirs.as_ref().is_some_and(|theirs| theirs.has_same_content(state)) {
                continue;
            }
            let dirs = listing::ancestors(copy).filter(|dir| conflict_copy::is_copy(dir.as_bytes()));
            let entries = dirs.map(|path| (path, PathState::Dir)).chain([(copy.clone(), state.clone())]);
            let remove =
                |(path, state)| PathChange { role: ChangeRole::Cleanup, ..PathChange::new(path, Some(state), None) };
            cleanups.extend(entries.map(|entry| (conflict.path.clone(), remove(entry))));
        }
        cleanups
    }
}

/// The hash of a file that is not empty.
fn content_hash(state: &PathState) -> Option<Hash> {
    if let PathState::File { hash, size: 1.., .. } = state { Some(*hash) } else { None }
}

/// Returns a key for a pending path together with the box's version of it.
fn version_key(pending: &PendingChange) -> Vec<u8> {
    postcard::to_stdvec(&(&pending.path, &pending.theirs)).unwrap_or_default()
}

/// Chooses names for conflict copies that the host does not have in any letter case.
struct CopyNames<'n> {
    label: &'n str,
    taken: HashSet<String>,
    chosen: HashMap<RelPath, RelPath>,
}

impl<'n> CopyNames<'n> {
    fn new(host: &SyncSide, label: &'n str) -> Self {
        let copies = host.unlisted.keys().filter(|path| conflict_copy::is_copy(path.as_bytes()));
        Self { label, taken: copies.map(casefold::fold_path).collect(), chosen: HashMap::new() }
    }

    /// Returns the copy's name for `stem`. All conflicts below one directory share that directory's name.
    fn for_stem(&mut self, stem: &RelPath) -> Option<RelPath> {
        if !self.chosen.contains_key(stem) {
            let name =
                conflict_copy::names(stem, self.label).find(|name| self.taken.insert(casefold::fold_path(name)))?;
            self.chosen.insert(stem.clone(), name);
        }
        self.chosen.get(stem).cloned()
    }
}
