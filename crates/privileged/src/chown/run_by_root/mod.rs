//! The paths that root runs or reads settings from. Whoever owns such a path can act as root, so root never chowns or
//! creates one for the user, and no remedy does.

mod listed;
mod search;

use std::sync::OnceLock;

use boxhome_fs::access::{Resolution, Resolved, Subject};
use boxhome_fs::{AbsPath, FileKind, Inode, View};

pub use self::listed::ListedPaths;
use self::search::{RootTargets, TargetSearch};

/// Decides whether giving a path to the user would let the user change what root runs or obeys.
pub struct RunByRoot<'a, V: View> {
    view: &'a V,
    user: Subject<'a>,
    search_path: &'a [AbsPath],
    pub(super) listed: ListedPaths,
    /// The user's physical home. No path in it is withheld from the user.
    pub(super) home: Option<AbsPath>,
    /// The search reads every directory on `PATH`, so it runs only when a path outside the home is checked.
    search_result: OnceLock<RootTargets>,
}

impl<'a, V: View> RunByRoot<'a, V> {
    pub fn new(view: &'a V, user: Subject<'a>, search_path: &'a [AbsPath], listed: ListedPaths) -> Self {
        Self { view, user, search_path, listed, home: None, search_result: OnceLock::new() }
    }

    fn is_in_home(&self, physical: &AbsPath) -> bool {
        self.home.as_ref().is_some_and(|home| physical.starts_with(home))
    }

    /// Returns a path that root runs or obeys, and that the user could change as the owner of `path`.
    ///
    /// `path` is physical, `step` is at or above it, and `existing` is the entry that is there now.
    fn decide(&self, resolved: &Resolution, step: usize, path: &AbsPath, existing: Option<&Inode>) -> Option<AbsPath> {
        if self.is_in_home(path) {
            return None;
        }
        // The owner of a symlink cannot change it, so only another kind of entry counts as the user's.
        let is_users = existing.is_some_and(|inode| inode.uid == self.user.ids.uid && inode.kind != FileKind::Symlink);
        let is_listed = |name: &AbsPath| {
            self.listed.overlaps(name) || (existing.is_some() && !is_users && listed::is_directly_in_settings(name))
        };
        if is_listed(path) {
            return Some(path.clone());
        }
        if is_users {
            return None;
        }
        let search = || TargetSearch::new(self.view, self.user, &self.listed, self.home.as_ref()).run(self.search_path);
        let found = self.search_result.get_or_init(search);
        let listed_name = found.tops.iter().filter_map(|top| top.name_for(resolved, step, path)).find(is_listed);
        listed_name.or_else(|| {
            let target = found.targets.iter().find(|target| target.name_for(resolved, step, path).is_some())?;
            Some(target.reached_as.clone())
        })
    }

    /// Returns a path that root runs or obeys, and that the user could change as the owner of the entry at a step.
    pub fn reached_through(&self, resolved: &Resolution, step: usize) -> Option<AbsPath> {
        self.decide(resolved, step, &resolved.path_of(step), Some(&resolved.steps[step].inode))
    }

    /// Whether no remedy may create a directory for the user at this physical path, or the search is incomplete.
    pub fn forbids_dir(&self, path: &AbsPath) -> bool {
        let Ok(resolved) = Resolved::resolve(self.view, path) else { return true };
        self.decide(&resolved, resolved.last_index, path, None).is_some() || self.unreadable().is_some()
    }

    /// Whether root may not write `path` for a copy. `base` ends at or above it, and `old` is what would be replaced.
    pub fn forbids_copy(&self, base: &Resolution, path: &AbsPath, old: Option<&Inode>) -> bool {
        // An entrypoint or a service may run a program of root's from anywhere.
        let is_program = old.is_some_and(|old| old.uid.is_root() && !old.is_dir() && old.mode & 0o111 != 0);
        (is_program && !self.is_in_home(path)) || self.decide(base, base.last_index, path, old).is_some()
    }

    /// Whether a resolution followed a symlink in a listed path, so that root reads the symlink's target.
    pub fn follows_roots_symlink(&self, resolved: &Resolution) -> bool {
        search::symlinks_of(resolved).any(|symlink| self.listed.contains(&symlink))
    }

    /// Returns a path that the search could not read, and why. Nothing that was allowed can be trusted then.
    pub fn unreadable(&self) -> Option<&(AbsPath, String)> {
        self.search_result.get()?.unreadable.as_ref()
    }
}
