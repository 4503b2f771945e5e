//! Plans an undo: the reverse of each change of a pull, wherever that change's result is still in place.

use std::collections::BTreeMap;

use boxhome_fs::RelPath;

use super::merge::{self, Merge, ThreeWay};
use crate::apply::repos::RepoChange;
use crate::git::index::EntryChange;
use crate::git::refs::RefMove;
use crate::listing::SyncSide;
use crate::messages::{ChangeRole, Head, Oid, PathChange, PathState, RepoHistory};

#[derive(Debug, Default)]
pub struct UndoPlan {
    pub changes: Vec<PathChange>,
    /// The paths that have changed since the pull, and are left as they are.
    pub conflicts: Vec<RelPath>,
}

/// Plans the reverse of the changes in `done`. `host` must have each of their paths, the ancestors of those, and the
/// entries of each directory that the pull created.
pub fn plan(done: &[PathChange], host: &SyncSide) -> UndoPlan {
    let mut merge = Merge::default();
    let mut conflicts = Vec::new();
    for change in done {
        let now = host.get(&change.path);
        let reverse = PathChange {
            role: ChangeRole::Local,
            ..PathChange::new(change.path.clone(), now.cloned(), change.from.clone())
        };
        if now == change.from.as_ref() {
            continue;
        }
        if change.has_result(now) {
            merge.changes.push(reverse);
        } else if change.touches_content() && !reverse.has_result(now) {
            conflicts.push(change.path.clone());
        }
    }
    let sides = ThreeWay { source: &SyncSide::default(), target: host, base: &[], force: false };
    sides.check_obstacles(&mut merge, |_| false);
    conflicts.extend(merge.conflicts.into_iter().map(|(conflict, _)| conflict.path));
    conflicts.sort();
    // A directory in which the user has put something is kept, and is not a conflict.
    let stays_empty = |directory: &RelPath| !host.has_unlisted_below(directory);
    merge.changes.retain(|change| change.from != Some(PathState::Directory) || stays_empty(&change.path));
    merge::add_directories(&mut merge.changes, host);
    UndoPlan { changes: merge.changes, conflicts }
}

/// The current state of a repository that a pull changed.
pub struct CurrentRepo<'a> {
    pub history: &'a RepoHistory,
    /// The current value of each ref that the pull moved.
    pub refs: &'a BTreeMap<String, Oid>,
    /// The branches that another worktree, a merge or a rebase is using.
    pub busy: &'a [String],
    pub is_mid_merge: bool,
}

/// Returns the reverse of what a pull did to a repository, and the refs that have to be left as they are.
pub fn plan_repo(done: &RepoChange, now: &CurrentRepo<'_>) -> (RepoChange, Vec<String>) {
    let mut undo = RepoChange { path: done.path.clone(), ..RepoChange::default() };
    let Some((before, after)) = &done.head else { return plan_refs(done, now, undo, &now.history.head) };
    let is_unmoved = |name: &str| {
        done.refs
            .iter()
            .filter(|step| step.name == name)
            .all(|step| [&step.old, &step.new].contains(&&now.refs.get(name).cloned()))
    };
    // `HEAD`, its branch and the index go back together, or not at all.
    let head = &now.history.head;
    let is_untouched = [before, after].contains(&head)
        && is_unmoved(after.as_str())
        && is_unmoved(before.as_str())
        && !now.is_mid_merge;
    let is_free = head == before || !now.busy.iter().any(|name| name == before.as_str());
    if !is_untouched || !is_free {
        let others = done.refs.iter().filter(|step| ![before.as_str(), after.as_str()].contains(&&step.name[..]));
        let (undo, mut left) =
            plan_refs(&RepoChange { refs: others.cloned().collect(), ..RepoChange::default() }, now, undo, head);
        let own = done.refs.iter().filter(|step| [before.as_str(), after.as_str()].contains(&&step.name[..]));
        let own: Vec<_> = own.map(|step| step.name.clone()).collect();
        left.extend(
            if own.is_empty() || before != after { vec!["HEAD".into()] } else { Vec::new() }.into_iter().chain(own),
        );
        return (undo, left);
    }
    let reverse = |edit: &EntryChange| EntryChange {
        path: edit.path.clone(),
        old: edit.new.clone(),
        new: edit.old.clone(),
        was_skipped: edit.is_skipped,
        is_skipped: edit.was_skipped,
    };
    undo.index = done.index.iter().map(reverse).collect();
    undo.head = Some((head.clone(), before.clone()));
    plan_refs(done, now, undo, head)
}

fn plan_refs(done: &RepoChange, now: &CurrentRepo<'_>, mut undo: RepoChange, head: &Head) -> (RepoChange, Vec<String>) {
    let mut left = Vec::new();
    for RefMove { name, old, new } in &done.refs {
        let found = now.refs.get(name);
        let is_in_use = now.busy.contains(name) || (undo.head.is_none() && head.as_str() == name);
        if found == old.as_ref() {
            continue;
        }
        if found == new.as_ref() && !is_in_use {
            undo.refs.push(RefMove { name: name.clone(), old: new.clone(), new: old.clone() });
        } else {
            left.push(name.clone());
        }
    }
    (undo, left)
}
