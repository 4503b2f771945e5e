//! The state that all checks share, and the paths that they work on.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::ops::Deref;

use boxhome_fs::access::{Operation, Resolution, Resolved, Subject};
use boxhome_fs::{AbsPath, Accounts, Error, Fault, FileId, Globs, MountId, Severity, View};
use boxhome_privileged::chown::scope::{Exclusion, Extent, RepairScope};
use boxhome_privileged::contract::{Contract, Need};

use super::fault_set::FaultSet;
use super::request::CheckDepth;
use crate::prober::{Confinement, ProbeFailure, Prober};

/// The state of one run of the checks. The sibling modules add the checks as methods.
pub struct Checker<'a, V: View> {
    pub view: &'a V,
    pub prober: Option<&'a dyn Prober>,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub confinement: &'a Confinement,
    pub depth: CheckDepth,
    pub user: Subject<'a>,
    pub scope: RepairScope<'a, V>,
    pub excludes: Globs,
    pub root: Resolved<V::Node>,
    pub needs: Vec<ResolvedNeed>,
    /// The results of probes. Many needs resolve to the same directory, which is probed only once.
    pub probe_cache: RefCell<HashMap<ProbeKey, Option<Vec<ProbeFailure>>>>,
    pub faults: RefCell<FaultSet<'a>>,
    /// Set if a check could not be made. The run then fails instead of returning an incomplete result.
    pub failure: OnceCell<Error>,
}

type ProbeKey = (FileId, MountId, Operation);

/// A need whose path has been resolved. It dereferences to the [`Need`].
#[derive(Clone)]
pub struct ResolvedNeed {
    pub need: Need,
    pub resolved: Resolution,
    pub physical: AbsPath,
    pub severity: Severity,
    /// How much `fix` may re-own under this need, or why it may not.
    pub repairable: Result<Extent, Exclusion>,
}

/// One path that is being checked: the path of a need, or one below it.
pub struct CheckCase<'a> {
    pub need: &'a ResolvedNeed,
    pub path: &'a AbsPath,
    pub resolved: &'a Resolution,
    pub severity: Severity,
}

impl Deref for ResolvedNeed {
    type Target = Need;

    fn deref(&self) -> &Need {
        &self.need
    }
}

impl ResolvedNeed {
    pub fn case<'a>(&'a self, path: &'a AbsPath, resolved: &'a Resolution, severity: Severity) -> CheckCase<'a> {
        CheckCase { need: self, path, resolved, severity }
    }
}

impl<'a, V: View> Checker<'a, V> {
    /// A checker that only asks the model, at the depth of `Paths`, and excludes nothing. Fails if `/` cannot be opened.
    pub fn new(
        view: &'a V,
        accounts: &'a Accounts,
        contract: &'a Contract,
        confinement: &'a Confinement,
    ) -> io::Result<Self> {
        let mut checker = Self {
            view,
            prober: None,
            accounts,
            contract,
            confinement,
            depth: CheckDepth::Paths,
            user: Subject { ids: &contract.user.ids, map: view.id_map() },
            scope: RepairScope::new(view, contract, accounts),
            excludes: Globs::new(&[]).map_err(io::Error::other)?,
            root: Resolved::resolve(view, &AbsPath::root())?,
            needs: Vec::new(),
            probe_cache: RefCell::default(),
            faults: RefCell::new(FaultSet::new(&contract.ignores)),
            failure: OnceCell::new(),
        };
        checker.needs = contract.needs.iter().map(|need| checker.resolve_need(need.clone(), Severity::Error)).collect();
        Ok(checker)
    }

    pub fn resolve(&self, path: &AbsPath) -> Resolved<V::Node> {
        self.root.join(self.view, path)
    }

    pub fn resolve_need(&self, need: Need, severity: Severity) -> ResolvedNeed {
        let resolved = self.resolve(&need.path);
        let (repairable, physical) = (self.scope.admit(&need, &resolved), resolved.physical_path());
        ResolvedNeed { need, resolved: resolved.resolution, physical, severity, repairable }
    }

    /// The directory that `--exclude` globs are relative to: the outermost tree that contains `physical`.
    pub fn glob_base<'d>(&'d self, physical: &'d AbsPath) -> &'d AbsPath {
        let trees = self.needs.iter().filter(|need| need.role.is_tree()).map(|need| &need.physical);
        trees.filter(|top| physical.starts_with(top)).min().unwrap_or(physical)
    }

    pub fn is_excluded(&self, physical: &AbsPath, is_dir: bool) -> bool {
        self.excludes.covers(self.glob_base(physical), physical, is_dir)
    }

    pub fn report(&self, fault: Fault) {
        self.faults.borrow_mut().add(fault);
    }
}
