//! Detects two names in one copy that the destination treats as the same, such as `README` and `readme` on macOS.
//!
//! Names that are equal after case folding are called variants. Whether variants collide depends on the directory that
//! holds them, so that directory is checked: they collide if a lookup finds the later name, but the listing has only
//! one name for the two. The earlier entry is kept. The later one is rejected, with everything below it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{RelPath, casefold};

use super::TreeWriter;
use super::seen::NameMark;

/// What one listing of a directory says about case variants.
pub struct CaseListing {
    directory: RelPath,
    /// The collision keys for which the directory lists more than one name.
    distinct: HashSet<String>,
    /// Whether a collision has been found in the directory.
    has_collision: bool,
}

impl TreeWriter {
    /// Returns the prefixes of `path`, shortest first, that are variants and may still turn out to collide.
    fn unresolved_variants(&self, path: &RelPath) -> Vec<RelPath> {
        let seen = &self.dirs.seen;
        if !seen.has_variants {
            return Vec::new();
        }
        let prefixes = path.components().map(|(_, end)| path.prefix(end));
        prefixes
            .filter(|prefix| seen.has(NameMark::CaseVariant, prefix) && !seen.has(NameMark::Distinct, prefix))
            .collect()
    }

    /// A conservative check for an offer, when the earlier variant may not have been written yet.
    pub(super) fn may_collide(&mut self, path: &RelPath) -> bool {
        self.unresolved_variants(path).iter().any(|variant| !self.has_distinct_variants(variant))
    }

    /// Returns the prefix of `path` that collides with an earlier name, if there is one.
    pub(super) fn find_collision(&mut self, path: &RelPath) -> Option<RelPath> {
        for variant in self.unresolved_variants(path) {
            if self.dirs.seen.has(NameMark::Skipped, &variant) || self.collides(&variant) {
                self.dirs.seen.mark(NameMark::Skipped, &variant);
                return Some(variant);
            }
            self.dirs.seen.mark(NameMark::Distinct, &variant);
        }
        None
    }

    fn collides(&mut self, variant: &RelPath) -> bool {
        let parent = variant.split().0;
        if self.rules.dry_run {
            return !self.has_distinct_variants(variant)
                && casefold::ignores_case_at(&self.placement.base.join(&parent));
        }
        self.collect_writes(true);
        let is_found = self.lookup.as_mut().is_some_and(|lookup| lookup.open(variant).is_ok());
        if !is_found || self.has_distinct_variants(variant) {
            return false;
        }
        // The cached listing may predate the earlier variant, so list again, unless the directory is known to fold
        // case.
        if self.case_listing.take_if(|listing| !listing.has_collision).is_some() && self.has_distinct_variants(variant)
        {
            return false;
        }
        self.case_listing.iter_mut().for_each(|listing| listing.has_collision = true);
        true
    }

    /// Whether the variant's directory lists several names with the same collision key.
    fn has_distinct_variants(&mut self, variant: &RelPath) -> bool {
        let (directory, name) = variant.split();
        if self.case_listing.as_ref().is_none_or(|listing| listing.directory != directory) {
            let (mut keys, mut distinct) = (HashSet::new(), HashSet::new());
            if let Some(handle) = self.lookup.as_mut().and_then(|lookup| lookup.move_to(&directory).ok()) {
                // If the directory cannot be listed, a variant that a lookup finds counts as a collision.
                let _ = handle.list(|entry| {
                    let key = casefold::collision_key(OsStr::from_bytes(entry.name.to_bytes())).into_owned();
                    distinct.extend(keys.replace(key));
                });
            }
            self.case_listing = Some(CaseListing { directory, distinct, has_collision: false });
        }
        self.case_listing.as_ref().is_some_and(|listing| listing.distinct.contains(&*casefold::collision_key(name)))
    }
}
