//! Checks a contract against a [`View`] of a file tree.
//!
//! With a [`Prober`], the kernel decides whether an operation works, and the access model only explains a failure.
//! Without a prober, the model decides too.

mod advice;
mod databases;
mod drawing;
mod explain;
mod exposure;
mod findings;
mod git;
pub mod git_config;
mod needs;
mod npm;
#[cfg(target_os = "linux")]
pub mod observed;
pub mod request;
mod scan;
mod surroundings;
mod suspects;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::Subject;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, FileId, Globs, MountId, Severity, View, text};
use boxhome_privileged::contract::{Contract, Need};
use boxhome_privileged::handover::territory::{Barrier, Reach, Territory};

pub use self::drawing::draw;
use self::findings::Findings;
use crate::checks::request::{Depth, Diagnosis, Examination};
use crate::trial::{Confinement, Prober, Refusal};

/// Runs the checks that `request` asks for, and returns the faults.
pub fn examine<V: View>(
    view: &V,
    prober: Option<&dyn Prober>,
    accounts: &Accounts,
    job: &Examination,
) -> Result<Diagnosis, Error> {
    let contract = &job.contract;
    let root = Reached::resolve(view, &AbsPath::root());
    let mut checker = Checker {
        view,
        prober,
        accounts,
        contract,
        confinement: &job.confinement,
        depth: job.depth,
        user: Subject { ids: &contract.user.ids, map: view.id_map() },
        territory: Territory::survey(view, contract, accounts),
        excludes: Globs::new(&contract.excludes)?,
        root: root.map_err(|error| ErrorCode::Io.because(format!("cannot open /: {}", text::reason(&error))))?,
        demands: Vec::new(),
        tried: RefCell::default(),
        failure: OnceCell::new(),
        findings: RefCell::new(Findings::new(&contract.ignores)),
    };
    checker.demands = contract.needs.iter().map(|need| checker.demand(need.clone(), Severity::Error)).collect();
    // Only a full check honours `--exclude` here: after a repair, an excluded need must still be writable.
    if job.depth == Depth::Full {
        let is_excluded =
            |demand: &Demand| checker.is_excluded(&demand.physical, demand.trail.last().inode.is_folder());
        let mut excluded = checker.demands.iter().map(is_excluded).collect::<Vec<_>>().into_iter();
        checker.demands.retain(|_| excluded.next() == Some(false));
    }

    let open_trees: Vec<_> = checker.demands.iter().filter(|demand| checker.check_need(demand)).collect();
    let scanned = if job.depth == Depth::Paths { 0 } else { checker.check_trees(&open_trees) };
    if contract.is_whole {
        checker.check_protected();
    }
    if contract.is_whole && job.depth == Depth::Full {
        checker.check_search_path();
        checker.check_namespaces();
    }
    if let Some(error) = checker.failure.take() {
        return Err(error);
    }
    let mut paths: Vec<_> = checker.demands.iter().map(|demand| &demand.need.path).collect();
    paths.sort();
    paths.dedup();
    let (faults, ignored) = checker.findings.borrow_mut().finish(|fault, paths| checker.for_all_paths(fault, paths));
    Ok(Diagnosis { faults, checked: paths.len() as u64, scanned, ignored })
}

/// The state of one run of the checks. The sibling modules add the checks as methods.
struct Checker<'a, V: View> {
    view: &'a V,
    prober: Option<&'a dyn Prober>,
    accounts: &'a Accounts,
    contract: &'a Contract,
    confinement: &'a Confinement,
    depth: Depth,
    user: Subject<'a>,
    territory: Territory<'a, V>,
    excludes: Globs,
    root: Reached<V::Node>,
    demands: Vec<Demand>,
    /// The results of probes. Many needs resolve to the same directory, which is probed only once.
    tried: RefCell<HashMap<Attempt, Option<Vec<Refusal>>>>,
    findings: RefCell<Findings<'a>>,
    /// Set if a check could not be made. The run then fails instead of returning an incomplete result.
    failure: OnceCell<Error>,
}

type Attempt = (FileId, MountId, Operation);

/// A need whose path has been resolved.
struct Demand {
    need: Need,
    trail: Trail,
    physical: AbsPath,
    severity: Severity,
    /// How much `fix` may re-own under this need, or why it may not.
    admission: Result<Reach, Barrier>,
}

/// One path that is being checked: the path of a need, or one below it.
struct Case<'a> {
    demand: &'a Demand,
    path: &'a AbsPath,
    trail: &'a Trail,
    severity: Severity,
}

impl Demand {
    fn case(&self) -> Case<'_> {
        Case { demand: self, path: &self.need.path, trail: &self.trail, severity: self.severity }
    }
}

impl<V: View> Checker<'_, V> {
    fn resolve(&self, path: &AbsPath) -> Reached<V::Node> {
        self.root.join(self.view, path)
    }

    fn demand(&self, need: Need, severity: Severity) -> Demand {
        let trail = self.resolve(&need.path);
        Demand {
            admission: self.territory.admit(&need, &trail),
            physical: trail.physical(),
            need,
            trail: trail.trail,
            severity,
        }
    }

    /// The directory that `--exclude` globs are relative to: the outermost tree that contains `physical`.
    fn glob_base<'d>(&'d self, physical: &'d AbsPath) -> &'d AbsPath {
        let trees = self.demands.iter().filter(|demand| demand.need.role.is_tree()).map(|demand| &demand.physical);
        trees.filter(|top| physical.starts_with(top)).min().unwrap_or(physical)
    }

    fn is_excluded(&self, physical: &AbsPath, is_folder: bool) -> bool {
        self.excludes.covers(self.glob_base(physical), physical, is_folder)
    }

    fn report(&self, fault: Fault) {
        self.findings.borrow_mut().add(fault);
    }
}
