//! Explains the denials that a traced program got, with the same model and wording as `doctor` uses for its probes.

pub mod action;
pub mod cause;
mod messages;
mod trust;

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::io;

use boxhome_fs::access::permission::Subject;
use boxhome_fs::access::resolve::{Resolution, Resolved};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Code, Credentials, Fault, Globs, Severity, View};
use boxhome_privileged::chown::scope::RepairScope;
use boxhome_privileged::contract::Contract;

use self::action::FileAction;
use self::cause::DenialCause;
use super::fault_set::FaultSet;
use super::request::CheckDepth;
use super::{CheckCase, Checker};
use crate::prober::Confinement;

/// If one directory holds more blockers of one kind than this, they may be folded into one fault about the directory.
pub const MAX_UNFOLDED: usize = 10;

/// One denied call, with its path resolved at the time of the call.
pub struct Observation {
    pub program: String,
    pub action: FileAction,
    /// The error of the call, or 0 if the program refused by a rule of its own.
    pub errno: i32,
    pub cause: DenialCause,
    /// The path on which the cause lies.
    pub path: AbsPath,
    pub resolution: Resolution,
    /// The source and the target of a rename or a hard link.
    pub pair: Option<(AbsPath, AbsPath)>,
}

/// The denials that share one cause.
pub struct DenialGroup<'a> {
    pub example: &'a Observation,
    pub severity: Severity,
    /// The physical paths of some of the directories in which they happened.
    pub dirs: &'a [AbsPath],
}

/// The file tree, user and sandbox in which denials happened.
pub struct DenialContext<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub ids: &'a Credentials,
    pub confinement: &'a Confinement,
    /// The command line and working directory of `why`. The caller chose these, so they are trusted, unlike the paths
    /// that the program chooses.
    pub command: &'a [OsString],
    pub working_dir: Option<&'a AbsPath>,
}

/// Returns one fault for each group, in order. Groups that are folded together get equal faults.
pub fn explain<V: View>(context: &DenialContext<'_, V>, groups: &[DenialGroup<'_>]) -> io::Result<Vec<Fault>> {
    let (view, accounts) = (context.view, context.accounts);
    let contract = &Contract { is_whole: false, ..context.contract.clone() };
    let mut checker = Checker {
        view,
        prober: None,
        accounts,
        contract,
        confinement: context.confinement,
        depth: CheckDepth::Paths,
        user: Subject { ids: context.ids, map: view.id_map() },
        scope: RepairScope::new(view, contract, accounts),
        excludes: Globs::new(&[]).map_err(io::Error::other)?,
        root: Resolved::resolve(view, &AbsPath::root())?,
        needs: Vec::new(),
        probe_cache: RefCell::default(),
        failure: OnceCell::new(),
        faults: RefCell::new(FaultSet::new(&[])),
    };
    checker.needs = contract.needs.iter().map(|need| checker.resolve_need(need.clone(), Severity::Error)).collect();
    let needs: Vec<_> = groups.iter().map(|group| checker.need_for(group.example, context)).collect();
    let mut faults = Vec::new();
    for (group, need) in groups.iter().zip(needs) {
        let (observed, demand) = (group.example, checker.resolve_need(need, group.severity));
        let case =
            CheckCase { need: &demand, path: &observed.path, resolved: &observed.resolution, severity: group.severity };
        faults.push(
            checker.add_blocked_paths(checker.describe_observed(&case, observed, context.working_dir), group.dirs),
        );
        if trust::is_from_caller(&demand) && checker.needs.iter().all(|known| known.need != demand.need) {
            checker.needs.push(demand);
        }
    }
    for code in [Code::WrongOwner, Code::ModeDenies, Code::AclDenies] {
        checker.fold_siblings(code, &mut faults, groups);
    }
    Ok(faults)
}

impl<V: View> Checker<'_, V> {
    /// Replaces the faults of many entries in one directory with one fault about that directory.
    fn fold_siblings(&self, code: Code, faults: &mut [Fault], groups: &[DenialGroup<'_>]) {
        let dir = |fault: &Fault| fault.blocker.parent().filter(|_| fault.code == code).map(|at| (at, fault.severity));
        let dirs: Vec<_> = faults.iter().map(dir).collect();
        for (first, wanted) in dirs.iter().enumerate().filter(|(_, dir)| dir.is_some()) {
            let siblings: Vec<_> = (0..faults.len()).filter(|&index| dirs[index] == *wanted).collect();
            if siblings.len() <= MAX_UNFOLDED || siblings[0] != first {
                continue;
            }
            let as_its_blocker =
                |&index: &usize| Fault { physical_path: faults[index].blocker.clone(), ..faults[index].clone() };
            self.report_grouped(siblings.iter().map(as_its_blocker).collect(), None);
            if let [folded] = &self.take_reported()[..]
                && folded.physical_path != folded.blocker
            {
                // The message gives no count, because only the first few entries were kept.
                let what = format!("{} is shut out of many entries in {}", groups[first].example.program, folded.path);
                siblings.into_iter().for_each(|index| faults[index] = Fault { what: what.clone(), ..folded.clone() });
            }
        }
    }

    fn take_reported(&self) -> Vec<Fault> {
        self.faults.borrow_mut().finish(|fault, _| fault).0
    }
}
