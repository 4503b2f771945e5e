//! Builds a baseline for a box that has its own clone, from the commit that it has checked out.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::RelPath;

use super::{EXECUTABLE_MODE, FILE_MODE, Index, Repo, SYMLINK_MODE, unless_refused};
use crate::Result;
use crate::listing::{self, SyncSide};
use crate::messages::{PathState, RepoHistory, SyncItem};

/// A larger file is not compared with the commit.
const MAX_BYTES: u64 = 8 << 20;

/// What both sides are known to have had, going by the commit of the box's clone.
pub struct ClonedBase {
    pub history: RepoHistory,
    /// The box's files that match the commit but not the host's, with their directories. They are safe to replace.
    pub items: Vec<(RelPath, Option<PathState>)>,
    /// The paths that the commit has.
    pub tracked: BTreeSet<RelPath>,
}

impl Repo<'_> {
    /// Returns the baseline for the box's clone, or `None` unless this side's history contains the box's commit. Where
    /// git cannot compare, as in a partial clone, it also returns `None`, and each difference is a conflict.
    pub fn cloned_base(&self, history: &RepoHistory, ours: &SyncSide, theirs: &SyncSide) -> Result<Option<ClonedBase>> {
        Ok(unless_refused(self.compare(history, &ours.items, &theirs.items))?.flatten())
    }

    fn compare(&self, history: &RepoHistory, ours: &[SyncItem], theirs: &[SyncItem]) -> Result<Option<ClonedBase>> {
        let Some(commit) = history.commit() else { return Ok(None) };
        let branch = history.head.branch().and_then(|name| self.history.refs.get_key_value(name));
        let tips = || branch.map(|(_, tip)| tip).into_iter().chain(self.history.commit());
        let ancestry = self.ancestry(tips().map(|tip| (commit, tip)))?;
        if !tips().any(|tip| ancestry.contains(tip, commit)) {
            return Ok(None);
        }
        let (mut index, mut candidates, mut tracked) = (Vec::new(), Vec::new(), BTreeSet::new());
        for change in self.diff(None, commit)? {
            let Some(entry) = change.new else { continue };
            let fields = format!("H {:o} {} 0\t", entry.mode, entry.oid);
            index.extend([fields.as_bytes(), change.path.as_bytes(), b"\0"].concat());
            let path = self.history.path.join(&change.path);
            let at = listing::position(theirs, &path);
            tracked.insert(path);
            let Some(at) = at else { continue };
            let SyncItem { path, state } = &theirs[at];
            let mode = match state {
                PathState::File { is_executable: true, .. } => EXECUTABLE_MODE,
                PathState::File { .. } => FILE_MODE,
                PathState::Symlink(_) => SYMLINK_MODE,
                _ => continue,
            };
            if mode == entry.mode && listing::find(ours, path) != Some(state) {
                candidates.push((&theirs[at], entry.oid));
            }
        }
        let mut items = BTreeMap::new();
        self.read_blobs(&candidates.iter().map(|(_, oid)| oid).collect::<Vec<_>>(), MAX_BYTES, |at, content| {
            let SyncItem { path, state } = candidates[at].0;
            let is_as_committed = match state {
                PathState::File { hash, .. } => *hash == listing::hash_of(content),
                other => *other == PathState::Symlink(content.into()),
            };
            if is_as_committed {
                items.insert(path.clone(), Some(state.clone()));
                let mut dir = path.split().0;
                while !dir.is_empty() && items.insert(dir.clone(), Some(PathState::Dir)).is_none() {
                    dir = dir.split().0;
                }
            }
            Ok(())
        })?;
        let branch = branch.filter(|(_, tip)| ancestry.contains(tip, commit));
        let refs = branch.map(|(name, _)| (name.clone(), commit.clone())).into_iter().collect();
        let history = RepoHistory { refs, index: Some(Index::new(index).hash()), ..history.clone() };
        Ok(Some(ClonedBase { history, items: items.into_iter().collect(), tracked }))
    }
}
