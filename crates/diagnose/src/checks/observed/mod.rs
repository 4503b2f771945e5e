//! Refusals that a running program met, explained as those of a probe are.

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

/// More blockers of one kind than this are offered for folding into the folder that holds them.
pub const MOST_APART: usize = 10;

/// One refusal, with its path as that was at the time.
pub struct Observation {
    pub program: String,
    pub action: Action,
    /// 0 for a refusal that is the program's own.
    pub errno: i32,
    pub cause: Cause,
    /// The path that the cause lies on.
    pub path: AbsPath,
    pub trail: Trail,
    /// The source and the target of a rename or a link.
    pub pair: Option<(AbsPath, AbsPath)>,
}

/// The refusals that have one cause.
pub struct Group<'a> {
    pub example: &'a Observation,
    pub severity: Severity,
    /// Some of the folders that they were in, physical.
    pub folders: &'a [AbsPath],
}

/// Where refusals were met, and by whom.
pub struct Circumstances<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub ids: &'a Credentials,
    pub confinement: &'a Confinement,
    /// The caller's command and working folder. Unlike the paths that a program chooses, they are the caller's word.
    pub command: &'a [OsString],
    pub folder: Option<&'a AbsPath>,
}

/// One fault for each group, in order. Groups that fold into one have the same.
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
    /// Replaces the faults of many entries in one folder with one about that folder.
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
                // Only so many of them were kept, so they are not counted.
                let what = format!("{} is shut out of many entries in {}", groups[first].example.program, folded.path);
                crowd.into_iter().for_each(|index| faults[index] = Fault { what: what.clone(), ..folded.clone() });
            }
        }
    }

    fn take_reported(&self) -> Vec<Fault> {
        self.findings.borrow_mut().finish(|fault, _| fault).0
    }
}
