//! Detects two names in one copy that the destination treats as the same, such as `README` and `readme` on macOS.
//!
//! Names that are equal after case folding are called variants. Whether variants collide depends on the directory that
//! holds them, so that directory is checked: they collide if a lookup finds the later name, but the listing has only
//! one name for the two. The earlier entry is kept. The later one is rejected, with everything below it.

use boxhome_fs::{RelPath, casefold};

use super::seen::{CaseListing, NameMark};
use super::state::TreeWriter;

impl TreeWriter {
    /// Returns the prefixes of `path`, shortest first, that are variants and may still turn out to collide.
    fn unresolved_variants(&self, path: &RelPath) -> Vec<RelPath> {
        let seen = &self.dirs.seen;
        if !seen.has_variants {
            return Vec::new();
        }
        let is_unresolved = |at: &RelPath| seen.has(NameMark::CaseVariant, at) && !seen.has(NameMark::Distinct, at);
        path.components().map(|(_, end)| path.prefix(end)).filter(is_unresolved).collect()
    }

    /// A conservative check for an offer, when the earlier variant may not have been written yet.
    pub fn may_collide(&mut self, path: &RelPath) -> bool {
        self.unresolved_variants(path).iter().any(|variant| !self.has_distinct_variants(variant))
    }

    /// Returns the prefix of `path` that collides with an earlier name, if there is one.
    pub fn find_collision(&mut self, path: &RelPath) -> Option<RelPath> {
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
        if self.rules.dry_run {
            let parent = self.placement.base.join(variant.split().0);
            return !self.has_distinct_variants(variant) && casefold::ignores_case_at(&parent);
        }
        self.collect_writes(true);
        if self.lookup.open(variant).is_none() || self.has_distinct_variants(variant) {
            return false;
        }
        // The cached listing may predate the earlier variant, so list again unless the directory is known to fold case.
        let was_stale = self.case_listing.take_if(|listing| !listing.has_collision).is_some();
        if was_stale && self.has_distinct_variants(variant) {
            return false;
        }
        self.case_listing.iter_mut().for_each(|listing| listing.has_collision = true);
        true
    }

    /// Whether the variant's directory lists several names with the same collision key.
    fn has_distinct_variants(&mut self, variant: &RelPath) -> bool {
        let (dir, name) = variant.split();
        self.case_listing.take_if(|listing| listing.dir != dir);
        let listing = self.case_listing.get_or_insert_with(|| CaseListing::read(self.lookup.dir(&dir), dir));
        listing.distinct.contains(&*casefold::collision_key(name))
    }
}
