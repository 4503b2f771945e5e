//! Explains the denials that a traced program got, with the same model and wording as `doctor` uses for its probes.

pub mod action;
pub mod cause;
mod claim;
mod words;

use std::cell::{OnceCell, RefCell};
use std::ffi::OsString;
use std::io;

use boxhome_fs::access::rights::Subject;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Code, Credentials, Fault, Globs, Severity, View};
use boxhome_privileged::contract::Contract;
use boxhome_privileged::handover::territory::Territory;

use self::action::Action;
use self::cause::Cause;
use super::findings::Findings;
use super::request::Depth;
use super::{Case, Checker};
use crate::trial::Confinement;

/// If one directory holds more blockers of one kind than this, they may be folded into one fault about the directory.
pub const MOST_APART: usize = 10;

/// One denied call, with its path resolved at the time of the call.
pub struct Observation {
    pub program: String,
    pub action: Action,
    /// The error of the call, or 0 if the program refused by a rule of its own.
    pub errno: i32,
    pub cause: Cause,
    /// The path on which the cause lies.
    pub path: AbsPath,
    pub trail: Trail,
    /// The source and the target of a rename or a hard link.
    pub pair: Option<(AbsPath, AbsPath)>,
}

/// The denials that share one cause.
pub struct Group<'a> {
    pub example: &'a Observation,
    pub severity: Severity,
    /// The physical paths of some of the directories in which they happened.
    pub folders: &'a [AbsPath],
}

/// The file tree, user and sandbox in which denials happened.
pub struct Circumstances<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub ids: &'a Credentials,
    pub confinement: &'a Confinement,
    /// The command line and working directory of `why`. The caller chose these, so they are trusted, unlike the paths
    /// that the program chooses.
    pub command: &'a [OsString],
    pub folder: Option<&'a AbsPath>,
}

/// Returns one fault for each group, in order. Groups that are folded together get equal faults.
pub fn explain<V: View>(around: &Circumstances<'_, V>, groups: &[Group<'_>]) -> io::Result<Vec<Fault>> {
    let (view, accounts) = (around.view, around.accounts);
    let contract = &Contract { is_whole: false, ..around.contract.clone() };
    let mut checker = Checker {
        view,
        prober: None,
        accounts,
        contract,
        confinement: around.confinement,
        depth: Depth::Paths,
        user: Subject { ids: around.ids, map: view.id_map() },
        territory: Territory::survey(view, contract, accounts),
        excludes: Globs::new(&[]).map_err(io::Error::other)?,
        root: Reached::resolve(view, &AbsPath::root())?,
        demands: Vec::new(),
        tried: RefCell::default(),
        failure: OnceCell::new(),
        findings: RefCell::new(Findings::new(&[])),
    };
    checker.demands = contract.needs.iter().map(|need| checker.demand(need.clone(), Severity::Error)).collect();
    let needs: Vec<_> = groups.iter().map(|group| checker.need_behind(group.example, around)).collect();
    let mut faults = Vec::new();
    for (group, need) in groups.iter().zip(needs) {
        let (seen, demand) = (group.example, checker.demand(need, group.severity));
        let case = Case { demand: &demand, path: &seen.path, trail: &seen.trail, severity: group.severity };
        faults.push(checker.for_all_paths(checker.word(&case, seen, around.folder), group.folders));
        if claim::is_callers(&demand) && checker.demands.iter().all(|known| known.need != demand.need) {
            checker.demands.push(demand);
        }
    }
    for code in [Code::WrongOwner, Code::ModeDenies, Code::AclDenies] {
        checker.fold_crowds(code, &mut faults, groups);
    }
    Ok(faults)
}

impl<V: View> Checker<'_, V> {
    /// Replaces the faults of many entries in one directory with one fault about that directory.
    fn fold_crowds(&self, code: Code, faults: &mut [Fault], groups: &[Group<'_>]) {
        let folder =
            |fault: &Fault| fault.blocker.parent().filter(|_| fault.code == code).map(|at| (at, fault.severity));
        let folders: Vec<_> = faults.iter().map(folder).collect();
        for (first, wanted) in folders.iter().enumerate().filter(|(_, folder)| folder.is_some()) {
            let crowd: Vec<_> = (0..faults.len()).filter(|&index| folders[index] == *wanted).collect();
            if crowd.len() <= MOST_APART || crowd[0] != first {
                continue;
            }
            let as_its_blocker =
                |&index: &usize| Fault { physical: faults[index].blocker.clone(), ..faults[index].clone() };
            self.report_folded(crowd.iter().map(as_its_blocker).collect(), None);
            if let [folded] = &self.take_reported()[..]
                && folded.physical != folded.blocker
            {
                // The message gives no count, because only the first few entries were kept.
                let what = format!("{} is shut out of many entries in {}", groups[first].example.program, folded.path);
                crowd.into_iter().for_each(|index| faults[index] = Fault { what: what.clone(), ..folded.clone() });
            }
        }
    }

    fn take_reported(&self) -> Vec<Fault> {
        self.findings.borrow_mut().finish(|fault, _| fault).0
    }
}
