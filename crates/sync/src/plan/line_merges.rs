//! Decides which conflicts of a pull give way to a merge of their lines.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::RelPath;

use super::merge::{self, Merge};
use crate::baseline::{ConflictReason, PendingChange, PendingKind};
use crate::listing::SyncSide;
use crate::messages::{ChangeRole, PathChange, PathState};

/// The clean merge of a file that both sides have changed.
#[derive(Clone, Debug, PartialEq)]
pub struct LineMerge {
    pub state: PathState,
    pub pushed_work: PushedWork,
}

/// What became of the host's uncommitted work in the baseline's version of a merged file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PushedWork {
    /// That version was a committed one, or the box's own.
    Absent,
    Kept,
    /// The box has thrown the work away. The merge still has it.
    Discarded,
}

/// The merges that a pull uses.
pub struct ChosenMerges<'m>(BTreeMap<&'m RelPath, LineMerge>);

impl<'m> ChosenMerges<'m> {
    /// Chooses among `merges`, given what was `pending` before the pull and the paths that `--accept` has `taken`.
    ///
    /// A file with an open conflict is not merged, since the host's version lacks the box's earlier change. An accepted
    /// file becomes the box's, unless its merge was held back: the user then accepts the change that was shown.
    pub fn new(
        merges: &'m BTreeMap<RelPath, LineMerge>,
        pending: &[PendingChange],
        host: &SyncSide,
        taken: &BTreeSet<RelPath>,
    ) -> Self {
        let mut chosen: BTreeMap<_, _> = merges.iter().map(|(path, merged)| (path, merged.clone())).collect();
        let mut held = BTreeSet::new();
        for entry in pending {
            match (&entry.kind, chosen.get_mut(&entry.path)) {
                (PendingKind::Held(_), Some(_)) => _ = held.insert(&entry.path),
                (_, Some(_)) if entry.is_settled(host) => {}
                (PendingKind::Conflict { .. }, Some(_)) => _ = chosen.remove(&entry.path),
                (PendingKind::Discarded, Some(merged)) => merged.pushed_work = PushedWork::Discarded,
                (_, None) => {}
            }
        }
        chosen.retain(|path, merged| {
            !taken.contains(*path) || (held.contains(path) && merged.pushed_work != PushedWork::Discarded)
        });
        Self(chosen)
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.0.contains_key(path)
    }

    /// Replaces each conflict that has a merge by that merge. Returns the paths whose new baseline differs from the
    /// host's commit only by what the box has done.
    pub fn resolve(&self, merge: &mut Merge, pending: &mut Vec<PendingChange>) -> Vec<RelPath> {
        let is_resolved = |(change, reason): &mut (PathChange, ConflictReason)| {
            *reason == ConflictReason::BothChanged && self.contains(&change.path)
        };
        let resolved: BTreeMap<_, _> =
            merge.conflicts.extract_if(.., is_resolved).map(|(change, _)| (change.path.clone(), change)).collect();
        pending.retain(|entry| entry.copy().is_some() || !resolved.contains_key(&entry.path));
        let (mut changes, mut from_box) = (Vec::new(), Vec::new());
        for PathChange { path, from, to: theirs, .. } in resolved.into_values() {
            let (Some(LineMerge { state, pushed_work }), Some(theirs)) = (self.0.get(&path), theirs) else { continue };
            let merged = Some(state.clone());
            match pushed_work {
                PushedWork::Absent => from_box.push(path.clone()),
                PushedWork::Kept => {}
                PushedWork::Discarded => pending.push(PendingChange {
                    path: path.clone(),
                    ours: merged.clone(),
                    theirs: Some(theirs.clone()),
                    kind: PendingKind::Discarded,
                    is_orphan: false,
                }),
            }
            if merged == from {
                merge.agreed.push((path, Some(theirs)));
            } else {
                changes.push(PathChange { path, from, to: merged, role: ChangeRole::Merged(theirs.into()) });
            }
        }
        merge::insert(&mut merge.changes, changes);
        from_box
    }
}
