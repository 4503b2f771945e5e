//! Plans what a pull does to the host's files.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use boxhome_fs::{RelPath, case};

use super::conflict_copy;
use super::merge::{self, Merge, Sides};
use super::pull_refs::{Files, RepoPlan};
use crate::Filter;
use crate::baseline::{Baseline, BaselineUpdate, ConflictReason, Pending, PendingKind};
use crate::listing::{self, AncestorSearch, Side, non_directory};
use crate::messages::{Change, Item, Role, State};

/// Uncommitted work of the host's at one path.
#[derive(Clone, Debug, PartialEq)]
pub struct Uncommitted {
    /// Whether the index has exactly this version.
    pub is_staged: bool,
    pub in_box: InBox,
}

/// What the box did with the host's uncommitted work at one path.
#[derive(Clone, Debug, PartialEq)]
pub enum InBox {
    /// The box's version builds on the work, or the box has committed the work.
    Kept,
    /// The box has restored a committed or staged version, or deleted the file.
    Discarded,
    /// The box's version lacks all of the work but has other changes. The field is the merge of the two.
    Replaced(State),
    /// The box has reset its tree, and has since written something else where the work was.
    Overwritten,
}

pub struct Input<'a> {
    pub host: &'a Side,
    pub remote: &'a Side,
    pub baseline: &'a Baseline,
    pub repos: &'a [RepoPlan],
    /// The paths whose version in the box is available, and was compared with the host's commit.
    pub changed: &'a [RelPath],
    /// Of the paths that the box has changed or that are pending, those where the host has uncommitted work.
    pub work: &'a BTreeMap<RelPath, Uncommitted>,
    /// The paths that the box has reset to its own commit, and whose pushed state the host has committed since.
    pub outdated: &'a BTreeSet<RelPath>,
    /// The repositories whose directory the box has emptied, as `git submodule deinit` does. No file is deleted here.
    pub unpopulated: &'a [RelPath],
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
pub struct Plan {
    pub changes: Vec<Change>,
    /// The removal of the copies of accepted conflicts, each with the path of its conflict.
    pub cleanups: Vec<(RelPath, Change)>,
    pub update: BaselineUpdate,
    /// The paths whose new version the user has accepted, and so need not review.
    pub accepted: BTreeSet<RelPath>,
}

/// The plan of the innermost repository that a path lies in, or is the top of.
pub fn repo_at<'r>(repos: &'r [RepoPlan], path: &RelPath) -> Option<&'r RepoPlan> {
    repos.iter().rfind(|repo| path.is_in(&repo.path))
}

pub fn plan(input: &Input<'_>) -> Plan {
    let Input { host, remote, baseline, .. } = *input;
    let taken = input.taken();
    let rebased = input.rebased(&taken);
    let sides =
        Sides { source: remote, target: host, base: rebased.as_deref().unwrap_or(&baseline.items), force: false };
    let mut is_excluded = input.filter.excluded();
    let mut merge = sides.compare(|path, is_directory| is_excluded(path, is_directory) || input.stays(path));

    let mut pending = input.still_pending();
    input.keep_discarded_work(&mut merge, &taken, &mut pending);
    sides.find_obstacles(&mut merge, |path| taken.contains(path));
    input.write_conflicts_beside(&mut merge, &mut pending);

    let Merge { mut changes, mut agreed, .. } = merge;
    for change in changes.iter_mut().filter(|change| input.orphans.contains(&change.path)) {
        change.role = Role::Local;
    }
    agreed.retain(|(path, _)| !input.orphans.contains(path));
    merge::add_directories(&mut changes, host);

    // An accept covers only the version that the user was shown. A newer one from the box needs a new review.
    let mut shown: HashMap<_, bool> = HashMap::new();
    for one in baseline.pending.iter().filter(|one| taken.contains(&one.path)) {
        *shown.entry(&one.path).or_default() |= one.theirs.as_ref() == remote.get(&one.path);
    }
    let accepted = taken.iter().filter(|path| shown.get(path).is_none_or(|is_same| *is_same)).cloned().collect();
    let cleanups = input.cleanups(&pending, &taken);
    pending
        .retain(|one| one.copy().is_some() || !taken.contains(&one.path) || host.get(&one.path) != one.theirs.as_ref());
    let repos = input.repos.iter().map(|repo| repo.base.clone()).collect();
    Plan { changes, cleanups, update: BaselineUpdate { agreed, repos, pending, left_behind: Vec::new() }, accepted }
}

impl Input<'_> {
    /// Whether the pull leaves `path` alone because the files of its repository are not merged.
    fn stays(&self, path: &RelPath) -> bool {
        repo_at(self.repos, path).is_some_and(|repo| repo.files == Files::Stay) && !self.orphans.contains(path)
            || self.unpopulated.iter().any(|repo| listing::is_below(path, repo))
    }

    /// Returns the changed or pending paths for which `--accept` takes the box's side.
    fn taken(&self) -> BTreeSet<RelPath> {
        if self.filter.accepts.is_empty() {
            return BTreeSet::new();
        }
        let changed = listing::pairs(&self.remote.items, &self.baseline.items).filter(|(_, to, was)| to != was);
        let pending = self.baseline.pending.iter().filter(|one| !one.is_orphan || self.orphans.contains(&one.path));
        let paths = changed.map(|(path, ..)| path).chain(pending.map(|one| &one.path));
        let (mut is_accepted, mut is_excluded) = (self.filter.accepted(), self.filter.excluded());
        let is_taken = |path: &&RelPath| {
            let is_directory = self.remote.get(path).is_some_and(State::is_directory);
            is_accepted(path, is_directory) && !is_excluded(path, is_directory) && !self.stays(path)
        };
        paths.filter(is_taken).cloned().collect()
    }

    /// Returns the baseline with the host's own state wherever the box's side should win, or `None` if there is no such
    /// path.
    ///
    /// The box wins at accepted paths, and at each committed file of a repository that has caught up: such a file
    /// differs from the baseline only because of commits that the box has too.
    fn rebased(&self, taken: &BTreeSet<RelPath>) -> Option<Vec<Item>> {
        let mut paths: Vec<_> = taken.iter().collect();
        if self.repos.iter().any(|repo| repo.has_caught_up) {
            let is_committed = |path: &RelPath| {
                repo_at(self.repos, path).is_some_and(|repo| repo.has_caught_up)
                    && !self.work.contains_key(path)
                    && !self.host.unlisted.contains_key(path)
            };
            paths.extend(self.changed.iter().filter(|path| is_committed(path) && !taken.contains(path)));
        }
        // Where the host already has the box's state, the baseline stays, so that the merge records that both agree.
        paths.retain(|path| self.host.get(path).is_none_or(|state| !matches!(state, State::Unknown | State::Sparse)));
        paths.retain(|path| self.host.get(path) != self.remote.get(path));
        (!paths.is_empty()).then(|| {
            let mut base = self.baseline.items.clone();
            listing::amend_items(&mut base, paths.into_iter().map(|path| (path.clone(), self.host.get(path).cloned())));
            base
        })
    }

    /// Returns the pending changes that neither the user nor the box has resolved. Held changes are dropped wherever
    /// the box's listing is compared, since the check decides those again.
    fn still_pending(&self) -> Vec<Pending> {
        let mut is_excluded = self.filter.excluded();
        let mut stands = |one: &Pending| {
            let is_looked_at = self.is_live
                && !one.is_orphan
                && repo_at(self.repos, &one.path).is_none_or(|repo| repo.files == Files::Merge)
                && !is_excluded(&one.path, false);
            let now = self.remote.get(&one.path);
            match &one.kind {
                _ if one.is_settled(self.host) => false,
                _ if !is_looked_at || one.copy().is_some() || now == Some(&State::Unknown) => true,
                PendingKind::Held(_) => false,
                PendingKind::Discarded => now == one.theirs.as_ref() && self.work.contains_key(&one.path),
                PendingKind::Conflict { .. } => now == one.theirs.as_ref(),
            }
        };
        self.baseline.pending.iter().filter(|one| stands(one)).cloned().collect()
    }

    /// Removes the changes that would undo uncommitted work which the host pushed, and makes them pending.
    fn keep_discarded_work(&self, merge: &mut Merge, taken: &BTreeSet<RelPath>, pending: &mut Vec<Pending>) {
        let own_work = |path: &RelPath| {
            self.work.get(path).filter(|_| !self.baseline.from_box.contains(path) && !taken.contains(path))
        };
        let in_box = |path: &RelPath| {
            let is_outdated = self.outdated.contains(path) && !taken.contains(path);
            if is_outdated { Some(&InBox::Discarded) } else { own_work(path).map(|work| &work.in_box) }
        };
        let is_discarded = |path: &RelPath| in_box(path) == Some(&InBox::Discarded);
        // A file that arrives under another name was renamed, and is not lost.
        let deletes_work = |change: &Change| is_discarded(&change.path) && non_directory(change.to.as_ref()).is_none();
        let mut renamed = HashSet::new();
        if merge.changes.iter().any(deletes_work) {
            let arriving = merge.changes.iter().filter(|change| !is_discarded(&change.path));
            renamed.extend(arriving.filter_map(|change| content_hash(change.to.as_ref()?)));
        }
        let mut discarded = BTreeMap::new();
        let mut discard = |path: &RelPath, ours: Option<&State>, agreed: &mut Vec<_>, is_recorded: bool| {
            let theirs = self.remote.get(path).cloned();
            agreed.extend((!is_recorded).then(|| (path.clone(), theirs.clone())));
            let (path, ours, kind) = (path.clone(), ours.cloned(), PendingKind::Discarded);
            discarded.insert(path.clone(), Pending { path, ours, theirs, kind, is_orphan: false });
        };
        merge.changes.retain_mut(|change| {
            let is_renamed = || change.from.as_ref().and_then(content_hash).is_some_and(|hash| renamed.contains(&hash));
            match in_box(&change.path) {
                None => {}
                Some(InBox::Discarded) if !(deletes_work(change) && is_renamed()) => {
                    discard(&change.path, change.from.as_ref(), &mut merge.agreed, false);
                    return false;
                }
                Some(InBox::Replaced(merged)) => {
                    discard(&change.path, Some(merged), &mut merge.agreed, true);
                    change.role = change.to.replace(merged.clone()).map_or(Role::Local, |to| Role::Merged(to.into()));
                }
                Some(InBox::Overwritten) => {
                    merge.conflicts.push((change.clone(), ConflictReason::BothChanged));
                    return false;
                }
                Some(_) => change.role = Role::UpdateOverWork,
            }
            true
        });
        let lost: BTreeSet<_> = self.lost.iter().filter(|path| is_discarded(path) && !self.stays(path)).collect();
        merge.changes.retain(|change| !lost.contains(&change.path));
        merge.conflicts.retain(|(conflict, _)| !lost.contains(&conflict.path));
        let recorded: HashSet<_> = merge.agreed.iter().filter_map(|(path, _)| lost.get(path).copied()).collect();
        lost.iter().for_each(|path| discard(path, self.host.get(path), &mut merge.agreed, recorded.contains(path)));
        pending.retain(|one| one.copy().is_some() || !discarded.contains_key(&one.path));
        pending.extend(discarded.into_values());
    }

    /// Makes each conflict pending, and plans a copy of the box's side under an unused name.
    fn write_conflicts_beside(&self, merge: &mut Merge, pending: &mut Vec<Pending>) {
        let copied: HashSet<_> = pending.iter().filter(|one| one.copy().is_some()).map(version_key).collect();
        let in_conflict: HashSet<_> = merge.conflicts.iter().map(|(conflict, _)| conflict.path.clone()).collect();
        pending.retain(|one| one.copy().is_some() || !in_conflict.contains(&one.path));
        let (mut copies, mut above) = (Vec::new(), AncestorSearch::default());
        let mut names = CopyNames::new(self.host, self.label);
        for (Change { path, from, to, .. }, reason) in std::mem::take(&mut merge.conflicts) {
            let is_alias = matches!(reason, ConflictReason::Alias(_));
            let mut copy = None;
            let conflict = Pending { path, ours: from, theirs: to, kind: PendingKind::Discarded, is_orphan: false };
            let has_copy = copied.contains(&version_key(&conflict));
            if conflict.theirs.as_ref().is_some_and(State::is_content) && !has_copy {
                // If a host file blocks one of the box's directories, that directory gets the copy's name.
                let file_at = |directory: &RelPath| non_directory(self.host.present(directory)).map(drop);
                let stem = above.find(&conflict.path, file_at).map_or(&conflict.path, |(directory, ())| directory);
                let Some(name) = names.for_stem(stem).zip(conflict.path.below(stem)) else { continue };
                let (name, of) = (name.0.join(&name.1), Box::new(conflict.path.clone()));
                let role = if is_alias { Role::AliasCopy(of) } else { Role::ConflictCopy(of) };
                copies.push(Change { role, ..Change::new(name.clone(), None, conflict.theirs.clone()) });
                copy = Some(name);
            } else if !is_alias {
                merge.agreed.push((conflict.path.clone(), conflict.theirs.clone()));
            }
            if !has_copy {
                pending.push(Pending { kind: PendingKind::Conflict { reason, copy }, ..conflict });
            }
        }
        merge::insert(&mut merge.changes, copies);
    }

    /// Plans the removal of the copies of accepted conflicts, and of the directories that hold only copies.
    fn cleanups(&self, pending: &[Pending], taken: &BTreeSet<RelPath>) -> Vec<(RelPath, Change)> {
        let mut cleanups = Vec::new();
        for one in pending.iter().filter(|one| taken.contains(&one.path)) {
            let Some((copy, state)) = one.copy().and_then(|copy| Some((copy, self.host.get(copy)?))) else { continue };
            // A copy that the user has edited is kept.
            if !one.theirs.as_ref().is_some_and(|theirs| theirs.has_same_content(state)) {
                continue;
            }
            let directories = listing::ancestors(copy).filter(|directory| conflict_copy::is_copy(directory.as_bytes()));
            let entries = directories.map(|path| (path, State::Directory)).chain([(copy.clone(), state.clone())]);
            let remove = |(path, state)| Change { role: Role::Cleanup, ..Change::new(path, Some(state), None) };
            cleanups.extend(entries.map(|entry| (one.path.clone(), remove(entry))));
        }
        cleanups
    }
}

/// The hash of a file that is not empty.
fn content_hash(state: &State) -> Option<crate::messages::Hash> {
    if let State::File { hash, size: 1.., .. } = state { Some(*hash) } else { None }
}

/// Returns a key for a pending path together with the box's version of it.
fn version_key(pending: &Pending) -> Vec<u8> {
    postcard::to_stdvec(&(&pending.path, &pending.theirs)).unwrap_or_default()
}

/// Chooses names for conflict copies that the host does not have in any letter case.
struct CopyNames<'n> {
    label: &'n str,
    taken: HashSet<String>,
    chosen: HashMap<RelPath, RelPath>,
}

impl<'n> CopyNames<'n> {
    fn new(host: &Side, label: &'n str) -> Self {
        let copies = host.unlisted.keys().filter(|path| conflict_copy::is_copy(path.as_bytes()));
        Self { label, taken: copies.map(case::folded).collect(), chosen: HashMap::new() }
    }

    /// Returns the copy's name for `stem`. All conflicts below one directory share that directory's name.
    fn for_stem(&mut self, stem: &RelPath) -> Option<RelPath> {
        if !self.chosen.contains_key(stem) {
            let name = conflict_copy::names(stem, self.label).find(|name| self.taken.insert(case::folded(name)))?;
            self.chosen.insert(stem.clone(), name);
        }
        self.chosen.get(stem).cloned()
    }
}
