//! The paths that root runs or reads settings from. Whoever owns such a path can act as root, so root never chowns or
//! creates one for the user, and no remedy does.

mod places;
mod search;

use std::sync::OnceLock;

use boxhome_fs::access::rights::Subject;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::{AbsPath, Inode, Kind, View};

pub use self::places::Places;
use self::search::Found;

/// Decides whether giving a path to the user would let the user change what root runs or obeys.
pub struct RunByRoot<'a, V: View> {
    view: &'a V,
    user: Subject<'a>,
    search_path: &'a [AbsPath],
    pub(super) places: Places,
    /// The user's physical home. No path in it is withheld from the user.
    pub(super) home: Option<AbsPath>,
    /// The result of the search, which reads every directory on `PATH`. It runs only when a path outside the home is
    /// checked.
    found: OnceLock<Found>,
}

impl<'a, V: View> RunByRoot<'a, V> {
    pub fn new(view: &'a V, user: Subject<'a>, search_path: &'a [AbsPath], places: Places) -> Self {
        Self { view, user, search_path, places, home: None, found: OnceLock::new() }
    }

    fn is_in_home(&self, physical: &AbsPath) -> bool {
        self.home.as_ref().is_some_and(|home| physical.starts_with(home))
    }

    /// Returns a path that root runs or obeys, and that the user could change as the owner of `path`.
    ///
    /// `path` is physical, `step` is at or above it, and `existing` is the entry that is there now.
    fn decide(&self, trail: &Trail, step: usize, path: &AbsPath, existing: Option<&Inode>) -> Option<AbsPath> {
        if self.is_in_home(path) {
            return None;
        }
        // The owner of a symlink cannot change it, so only another kind of entry counts as the user's.
        let is_users = existing.is_some_and(|inode| inode.uid == self.user.ids.uid && inode.kind != Kind::Link);
        let is_listed = |name: &AbsPath| {
            self.places.overlap(name) || (existing.is_some() && !is_users && places::is_directly_in_settings(name))
        };
        if is_listed(path) {
            return Some(path.clone());
        }
        if is_users {
            return None;
        }
        let found = self.found.get_or_init(|| search::search(self));
        let listed = found.tops.iter().filter_map(|top| top.name_for(trail, step, path)).find(is_listed);
        listed.or_else(|| {
            let target = found.targets.iter().find(|target| target.name_for(trail, step, path).is_some())?;
            Some(target.reached_as.clone())
        })
    }

    /// Returns a path that root runs or obeys, and that the user could change as the owner of the entry at a step.
    pub fn through_entry(&self, trail: &Trail, step: usize) -> Option<AbsPath> {
        self.decide(trail, step, &trail.path_of(step), Some(&trail.steps[step].inode))
    }

    /// Whether a remedy must not create a directory for the user at this physical path. An incomplete search forbids it
    /// too.
    pub fn forbids_directory(&self, path: &AbsPath) -> bool {
        let Ok(trail) = Reached::resolve(self.view, path) else { return true };
        self.decide(&trail, trail.at, path, None).is_some() || self.gap().is_some()
    }

    /// Whether root may not write `path` for a copy. `base` ends at or above it, and `old` is what would be replaced.
    pub fn forbids_copy(&self, base: &Trail, path: &AbsPath, old: Option<&Inode>) -> bool {
        // An entrypoint or a service may run a program of root's from anywhere.
        let is_program = old.is_some_and(|old| old.uid.is_root() && !old.is_folder() && old.mode & 0o111 != 0);
        (is_program && !self.is_in_home(path)) || self.decide(base, base.at, path, old).is_some()
    }

    /// Whether a resolution followed a symlink in one of the listed paths, so that root reads what the symlink leads
    /// to.
    pub fn follows_roots_symlink(&self, trail: &Trail) -> bool {
        search::symlinks_of(trail).any(|symlink| self.places.contain(&symlink))
    }

    /// Returns a path that the search could not read, and the reason. No decision to allow something can be trusted
    /// then.
    pub fn gap(&self) -> Option<&(AbsPath, String)> {
        self.found.get()?.gap.as_ref()
    }
}
