//! Detects two names in one copy that the destination treats as the same, such as `README` and `readme` on macOS.
//!
//! Names that are equal after case folding are called variants. Whether variants collide depends on the directory that
//! holds them, so that directory is checked: they collide if a lookup finds the later name, but the listing has only
//! one name for the two. The earlier entry is kept. The later one is rejected, with everything below it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{RelPath, case};

use super::Writer;
use super::seen::Mark;

/// What one listing of a directory says about case variants.
pub struct Twins {
    directory: RelPath,
    /// The collision keys for which the directory lists more than one name.
    distinct: HashSet<String>,
    /// Whether a collision has been found in the directory.
    folds: bool,
}

impl Writer {
    /// Returns the prefixes of `path`, shortest first, that are variants and may still turn out to collide.
    fn open_twins(&self, path: &RelPath) -> Vec<RelPath> {
        let seen = &self.folders.seen;
        if !seen.has_twins {
            return Vec::new();
        }
        let steps = path.steps().map(|(_, end)| path.up_to(end));
        steps.filter(|step| seen.has(Mark::Twin, step) && !seen.has(Mark::Distinct, step)).collect()
    }

    /// A conservative check for an offer, when the earlier variant may not have been written yet.
    pub(super) fn may_collide(&mut self, path: &RelPath) -> bool {
        self.open_twins(path).iter().any(|twin| !self.is_listed_apart(twin))
    }

    /// Returns the prefix of `path` that collides with an earlier name, if there is one.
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
        // The cached listing may predate the earlier variant, so list again, unless the directory is known to fold
        // case.
        if self.twins.take_if(|twins| !twins.folds).is_some() && self.is_listed_apart(twin) {
            return false;
        }
        self.twins.iter_mut().for_each(|twins| twins.folds = true);
        true
    }

    /// Whether the variant's directory lists several names with the same collision key.
    fn is_listed_apart(&mut self, twin: &RelPath) -> bool {
        let (directory, name) = twin.split();
        if self.twins.as_ref().is_none_or(|twins| twins.directory != directory) {
            let (mut keys, mut distinct) = (HashSet::new(), HashSet::new());
            if let Some(handle) = self.scout.as_mut().and_then(|scout| scout.go(&directory).ok()) {
                // If the directory cannot be listed, a variant that a lookup finds counts as a collision.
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
