//! Two names of one copy that the destination takes for one, as `README` and `readme` are on a Mac.
//!
//! Names that fold alike are twins. Whether twins collide is up to the directory that holds them, so that directory is
//! asked: they collide if the later name is found there, and the listing has only one name for the two. The earlier
//! entry stays. The later one is refused, with all that lies below it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{RelPath, case};

use super::Writer;
use super::seen::Mark;

/// What one listing of a directory showed.
pub struct Twins {
    directory: RelPath,
    /// The collision keys that it lists more than one name for.
    distinct: HashSet<String>,
    /// Whether a collision was found in it.
    folds: bool,
}

impl Writer {
    /// The twins on a path that the destination is not known to tell apart, from the top down.
    fn open_twins(&self, path: &RelPath) -> Vec<RelPath> {
        let seen = &self.folders.seen;
        if !seen.has_twins {
            return Vec::new();
        }
        let steps = path.steps().map(|(_, end)| path.up_to(end));
        steps.filter(|step| seen.has(Mark::Twin, step) && !seen.has(Mark::Distinct, step)).collect()
    }

    /// For an offer, when the earlier twin may not have been written yet.
    pub(super) fn may_collide(&mut self, path: &RelPath) -> bool {
        self.open_twins(path).iter().any(|twin| !self.is_listed_apart(twin))
    }

    /// Returns the name on a path that collides with an earlier one.
    pub(super) fn collision_on_the_way(&mut self, path: &RelPath) -> Option<RelPath> {
        for twin in self.open_twins(path) {
            if self.folders.seen.has(Mark::Left, &twin) || self.collides(&twin) {
                self.folders.seen.mark(Mark::Left, &twin);
                return Some(twin);
            }
            self.folders.seen.mark(Mark::Distinct, &twin);
        }
        None
    }

    fn collides(&mut self, twin: &RelPath) -> bool {
        let parent = twin.split().0;
        if self.rules.dry_run {
            return !self.is_listed_apart(twin) && case::is_ignored_in(&self.landing.base.join(&parent));
        }
        self.collect(true);
        let is_found = self.scout.as_mut().is_some_and(|scout| scout.open(twin).is_ok());
        if !is_found || self.is_listed_apart(twin) {
            return false;
        }
        // The listing may be older than the earlier twin. A directory that folds names is not listed for each of them.
        if self.twins.take_if(|twins| !twins.folds).is_some() && self.is_listed_apart(twin) {
            return false;
        }
        self.twins.iter_mut().for_each(|twins| twins.folds = true);
        true
    }

    /// Whether the twin's directory lists several names that fold to the same as it does.
    fn is_listed_apart(&mut self, twin: &RelPath) -> bool {
        let (directory, name) = twin.split();
        if self.twins.as_ref().is_none_or(|twins| twins.directory != directory) {
            let (mut keys, mut distinct) = (HashSet::new(), HashSet::new());
            if let Some(handle) = self.scout.as_mut().and_then(|scout| scout.go(&directory).ok()) {
                // In a directory that cannot be listed, a twin that is found counts as a collision.
                let _ = handle.list(|entry| {
                    let key = case::collision_key(OsStr::from_bytes(entry.name.to_bytes())).into_owned();
                    distinct.extend(keys.replace(key));
                });
            }
            self.twins = Some(Twins { directory, distinct, folds: false });
        }
        self.twins.as_ref().is_some_and(|twins| twins.distinct.contains(&*case::collision_key(name)))
    }
}
