//! The globs of `--include`, `--exclude` and `--accept`.

use boxhome_fs::{Globs, RelPath};

use crate::Result;
use crate::listing::AncestorSearch;

pub struct Filter {
    pub includes: Globs,
    pub excludes: Globs,
    pub accepts: Globs,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String], accepts: &[String]) -> Result<Self> {
        Ok(Self { includes: Globs::new(includes)?, excludes: Globs::new(excludes)?, accepts: Globs::new(accepts)? })
    }

    pub fn included(&self) -> impl FnMut(&RelPath, bool) -> bool {
        covered_by(&self.includes)
    }

    pub fn excluded(&self) -> impl FnMut(&RelPath, bool) -> bool {
        covered_by(&self.excludes)
    }

    pub fn accepted(&self) -> impl FnMut(&RelPath, bool) -> bool {
        covered_by(&self.accepts)
    }
}

/// Returns a predicate for whether the globs match a path or one of its ancestors. The predicate takes the path and
/// whether it is a directory, and is fastest for paths in sorted order.
fn covered_by(globs: &Globs) -> impl FnMut(&RelPath, bool) -> bool {
    let mut search = AncestorSearch::default();
    move |path, is_dir| {
        !globs.is_empty()
            && (search.any(path, |dir| globs.matches_relative(dir, true)) || globs.matches_relative(path, is_dir))
    }
}
