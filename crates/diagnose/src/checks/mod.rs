//! Checks a contract against a [`View`] of a file tree.
//!
//! With a [`Prober`], the kernel decides whether an operation works, and the access model only explains a failure.
//! Without a prober, the model decides too.

mod advice;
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
pub mod request;
mod scan;
mod suspects;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::Subject;
use boxhome_fs::access::resolve::{Resolution, Resolved};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, FileId, Globs, MountId, Severity, View, text};
use boxhome_privileged::chown::scope::{Exclusion, Extent, RepairScope};
use boxhome_privileged::contract::{Contract, Need};

pub use self::drawing::draw;
use self::fault_set::FaultSet;
use crate::checks::request::{CheckDepth, CheckRequest, Diagnosis};
use crate::prober::{Confinement, ProbeFailure, Prober};

/// Runs the checks that `request` asks for, and returns the faults.
pub fn check_contract<V: View>(
    view: &V,
    prober: Option<&dyn Prober>,
    accounts: &Accounts,
    request: &CheckRequest,
) -> Result<Diagnosis, Error> {
    let contract = &request.contract;
    let root = Resolved::resolve(view, &AbsPath::root());
    let mut checker = Checker {
        view,
        prober,
        accounts,
        contract,
        confinement: &request.confinement,
        depth: request.depth,
        user: Subject { ids: &contract.user.ids, map: view.id_map() },
        scope: RepairScope::new(view, contract, accounts),
        excludes: Globs::new(&contract.excludes)?,
        root: root.map_err(|error| ErrorCode::Io.error(format!("cannot open /: {}", text::error_reason(&error))))?,
        needs: Vec::new(),
        probe_cache: RefCell::default(),
        failure: OnceCell::new(),
        faults: RefCell::new(FaultSet::new(&contract.ignores)),
    };
    checker.needs = contract.needs.iter().map(|need| checker.resolve_need(need.clone(), Severity::Error)).collect();
    // Only a full check honours `--exclude` here: after a repair, an excluded need must still be writable.
    if request.depth == CheckDepth::Full {
        let is_excluded =
            |demand: &ResolvedNeed| checker.is_excluded(&demand.physical, demand.resolved.last().inode.is_dir());
        let mut excluded = checker.needs.iter().map(is_excluded).collect::<Vec<_>>().into_iter();
        checker.needs.retain(|_| excluded.next() == Some(false));
    }

    let trees: Vec<_> = checker.needs.iter().filter(|demand| checker.check_need(demand)).collect();
    let scanned = if request.depth == CheckDepth::Paths { 0 } else { checker.check_trees(&trees) };
    if contract.is_whole {
        checker.check_protected();
    }
    if contract.is_whole && request.depth == CheckDepth::Full {
        checker.check_search_path();
        checker.check_namespaces();
    }
    if let Some(error) = checker.failure.take() {
        return Err(error);
    }
    let mut paths: Vec<_> = checker.needs.iter().map(|demand| &demand.need.path).collect();
    paths.sort();
    paths.dedup();
    let (all_faults, ignored) =
        checker.faults.borrow_mut().finish(|fault, paths| checker.add_blocked_paths(fault, paths));
    Ok(Diagnosis { faults: all_faults, checked: paths.len() as u64, scanned, ignored })
}

/// The state of one run of the checks. The sibling modules add the checks as methods.
struct Checker<'a, V: View> {
    view: &'a V,
    prober: Option<&'a dyn Prober>,
    accounts: &'a Accounts,
    contract: &'a Contract,
    confinement: &'a Confinement,
    depth: CheckDepth,
    user: Subject<'a>,
    scope: RepairScope<'a, V>,
    excludes: Globs,
    root: Resolved<V::Node>,
    needs: Vec<ResolvedNeed>,
    /// The results of probes. Many needs resolve to the same directory, which is probed only once.
    probe_cache: RefCell<HashMap<ProbeKey, Option<Vec<ProbeFailure>>>>,
    faults: RefCell<FaultSet<'a>>,
    /// Set if a check could not be made. The run then fails instead of returning an incomplete result.
    failure: OnceCell<Error>,
}

type ProbeKey = (FileId, MountId, Operation);

/// A need whose path has been resolved.
struct ResolvedNeed {
    need: Need,
    resolved: Resolution,
    physical: AbsPath,
    severity: Severity,
    /// How much `fix` may re-own under this need, or why it may not.
    repairable: Result<Extent, Exclusion>,
}

/// One path that is being checked: the path of a need, or one below it.
struct CheckCase<'a> {
    demand: &'a ResolvedNeed,
    path: &'a AbsPath,
    resolved: &'a Resolution,
    severity: Severity,
}

impl ResolvedNeed {
    fn case(&self) -> CheckCase<'_> {
        CheckCase { demand: self, path: &self.need.path, resolved: &self.resolved, severity: self.severity }
    }
}

impl<V: View> Checker<'_, V> {
    fn resolve(&self, path: &AbsPath) -> Resolved<V::Node> {
        self.root.join(self.view, path)
    }

    fn resolve_need(&self, need: Need, severity: Severity) -> ResolvedNeed {
        let resolved = self.resolve(&need.path);
        ResolvedNeed {
            repairable: self.scope.admit(&need, &resolved),
            physical: resolved.physical_path(),
            need,
            resolved: resolved.resolution,
            severity,
        }
    }

    /// The directory that `--exclude` globs are relative to: the outermost tree that contains `physical`.
    fn glob_base<'d>(&'d self, physical: &'d AbsPath) -> &'d AbsPath {
        let trees = self.needs.iter().filter(|demand| demand.need.role.is_tree()).map(|demand| &demand.physical);
        trees.filter(|top| physical.starts_with(top)).min().unwrap_or(physical)
    }

    fn is_excluded(&self, physical: &AbsPath, is_dir: bool) -> bool {
        self.excludes.covers(self.glob_base(physical), physical, is_dir)
    }

    fn report(&self, fault: Fault) {
        self.faults.borrow_mut().add(fault);
    }
}
