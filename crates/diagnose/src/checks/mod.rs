//! Checks a contract against a [`View`] of a file tree.
//!
//! With a [`Prober`], the kernel decides whether an operation works, and the access model only explains a failure.
//! Without a prober, the model decides too.

mod advice;
mod checker;
mod databases;
mod drawing;
mod explain;
mod exposure;
mod external_causes;
mod fault_set;
mod git;
pub mod git_config;
mod needs;
mod npm;
#[cfg(target_os = "linux")]
pub mod observed;
mod operation;
pub mod request;
mod scan;
mod suspects;

use boxhome_fs::{Accounts, Error, ErrorCode, Globs, View, text};

pub(crate) use self::checker::{CheckCase, Checker, ResolvedNeed};
pub use self::drawing::draw;
use self::request::{CheckDepth, CheckRequest, Diagnosis};
use crate::prober::Prober;

/// Runs the checks that `request` asks for, and returns the faults.
pub fn check_contract<V: View>(
    view: &V,
    prober: Option<&dyn Prober>,
    accounts: &Accounts,
    request: &CheckRequest,
) -> Result<Diagnosis, Error> {
    let (contract, depth) = (&request.contract, request.depth);
    let excludes = Globs::new(&contract.excludes)?;
    let root_error = |error| ErrorCode::Io.error(format!("cannot open /: {}", text::error_reason(&error)));
    let checker = Checker::new(view, accounts, contract, &request.confinement).map_err(root_error)?;
    let mut checker = Checker { prober, depth, excludes, ..checker };
    // Only a full check honours `--exclude` here: after a repair, an excluded need must still be writable.
    if depth == CheckDepth::Full {
        let is_wanted =
            |need: &&ResolvedNeed| !checker.is_excluded(&need.physical, need.resolved.last().inode.is_dir());
        checker.needs = checker.needs.iter().filter(is_wanted).cloned().collect();
    }

    let trees: Vec<_> = checker.needs.iter().filter(|need| checker.check_need(need)).collect();
    let scanned = if depth == CheckDepth::Paths { 0 } else { checker.check_trees(&trees) };
    if contract.is_whole {
        checker.check_protected();
    }
    if contract.is_whole && depth == CheckDepth::Full {
        checker.check_search_path();
        checker.check_namespaces();
    }
    if let Some(error) = checker.failure.take() {
        return Err(error);
    }
    let mut paths: Vec<_> = checker.needs.iter().map(|need| &need.path).collect();
    paths.sort();
    paths.dedup();
    let (faults, ignored) = checker.faults.borrow_mut().finish(|fault, paths| checker.add_blocked_paths(fault, paths));
    Ok(Diagnosis { faults, checked: paths.len() as u64, scanned, ignored })
}
