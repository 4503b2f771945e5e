//! Plans what a push does to the box's files.

use std::collections::BTreeSet;

use boxhome_fs::RelPath;

use super::RepoPushPlan;
use super::merge::{self, ThreeWay, WorktreeDirs};
use crate::Filter;
use crate::baseline::{Baseline, BaselineUpdate, ConflictReason, PendingChange};
use crate::listing::{self, SyncSide};
use crate::messages::{PathChange, PathState};

pub struct PushInput<'a> {
    pub host: &'a SyncSide,
    pub remote: &'a SyncSide,
    pub baseline: &'a Baseline,
    pub repos: &'a [RepoPushPlan],
    /// The listed entries that stay on the host, although git no longer ignores them.
    pub kept_back: &'a BTreeSet<RelPath>,
    /// The repositories that one side has emptied, as `git submodule deinit` does. The push skips their files.
    pub unpopulated: &'a [RelPath],
    pub worktrees: &'a WorktreeDirs,
    pub filter: &'a Filter,
    pub force: bool,
}

#[derive(Debug, Default)]
pub struct PushPlan {
    pub changes: Vec<PathChange>,
    pub conflicts: Vec<(PathChange, ConflictReason)>,
    /// Unresolved conflicts of earlier pulls, where this push would overwrite the box's version of the file.
    pub unsettled: Vec<PendingChange>,
    /// The files that would have been sent, had they not been kept back.
    pub kept_back: Vec<RelPath>,
    pub update: BaselineUpdate,
}

pub fn plan(input: &PushInput<'_>) -> PushPlan {
    let PushInput { host, remote, baseline, force, .. } = *input;
    let sides = ThreeWay { source: host, target: remote, base: &baseline.items, force };
    let (mut is_excluded, mut kept_back) = (input.filter.excluded(), Vec::new());
    let mut merge = sides.compare(|path, is_dir| {
        let is_unpopulated = input.unpopulated.iter().any(|repo| listing::is_below(path, repo));
        if is_excluded(path, is_dir) || is_unpopulated || input.worktrees.covers(path, is_dir) {
            return true;
        }
        let is_kept = input.kept_back.contains(path);
        if is_kept && host.get(path).is_some_and(PathState::is_content) && host.get(path) != remote.get(path) {
            kept_back.push(path.clone());
        }
        is_kept
    });
    sides.check_obstacles(&mut merge, |_| force);
    merge::add_dirs(&mut merge.changes, remote);

    // A conflict is unresolved while its copy exists. Overwriting the box's file, or a directory above it, would lose
    // the box's version before the user has chosen one.
    let is_changed = |path: &RelPath| listing::contains(&merge.changes, path);
    let is_replaced = |dir: RelPath| is_changed(&dir) && !host.get(&dir).is_some_and(PathState::is_dir);
    let is_touched = |path: &RelPath| is_changed(path) || listing::ancestors(path).any(is_replaced);
    let pending: Vec<_> = baseline.pending.iter().filter(|entry| !entry.is_settled(host)).cloned().collect();
    let with_copy = pending.iter().filter(|entry| !force && entry.copy().is_some());
    let at_risk = with_copy.filter(|entry| remote.get(&entry.path).is_some() && is_touched(&entry.path));
    let mut unsettled: Vec<_> = at_risk.cloned().collect();
    unsettled.dedup_by(|a, b| a.path == b.path);
    let repos = input.repos.iter().map(|repo| repo.base.clone()).collect();
    let update = BaselineUpdate { agreed: merge.agreed, repos, pending, from_box: Vec::new() };
    PushPlan { changes: merge.changes, conflicts: merge.conflicts, unsettled, kept_back, update }
}
