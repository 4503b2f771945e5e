//! Entries that the model suspects: keeping a bounded number, confirming them, and folding many into one finding.

use std::collections::BTreeMap;

use super::{Case, Checker, Demand};
use crate::model::code::{Code, Severity};
use crate::model::fault::{Cure, Fault, Target};
use crate::model::name::AbsPath;
use crate::model::text;
use crate::model::trial::Operation;
use crate::model::view::View;

const MOST_KEPT: usize = 500;
const MOST_BYTES_KEPT: usize = 1 << 20;
const MOST_PER_FOLDER: usize = 10;
const MOST_PER_TREE: usize = 20;

#[derive(Default)]
pub struct Suspects {
    kept: Vec<(AbsPath, Operation, Severity)>,
    bytes: usize,
    unkept: u64,
}

impl Suspects {
    pub fn add(&mut self, path: impl FnOnce() -> AbsPath, operation: Operation, severity: Severity) {
        // Warnings have half the room, so that they never crowd out an error.
        let share = if severity == Severity::Error { 1 } else { 2 };
        if self.kept.len() >= MOST_KEPT / share || self.bytes >= MOST_BYTES_KEPT / share {
            self.unkept += 1;
            return;
        }
        let path = path();
        self.bytes += path.as_os_str().len();
        self.kept.push((path, operation, severity));
    }
}

impl<V: View> Checker<'_, V> {
    pub(super) fn confirm(&self, demand: &Demand<V>, mut suspects: Suspects) {
        suspects.kept.sort_by(|a, b| a.0.cmp(&b.0));
        let mut faults = Vec::new();
        for (path, operation, severity) in &suspects.kept {
            let trail = self.resolve(path);
            // It may have gone since the scan.
            if !trail.is_missing() {
                faults.extend(self.judge(&Case { demand, path, trail: &trail, severity: *severity }, *operation).0);
            }
        }
        self.report_folded(faults, (suspects.unkept > 0).then_some((demand, suspects.unkept)));
    }

    /// `unkept` is how many more suspects there were, somewhere in that demand's tree.
    pub(super) fn report_folded(&self, mut faults: Vec<Fault>, mut unkept: Option<(&Demand<V>, u64)>) {
        faults.retain(|fault| !self.findings.borrow_mut().is_ignored(fault));
        let mut kinds: BTreeMap<(Code, Severity, Option<u64>), Vec<Fault>> = BTreeMap::new();
        for fault in faults {
            // One `fix` covers one mount.
            let is_fixed_by_path = matches!(fault.advice.cure, Some(Cure::Fix { .. }));
            let mount = is_fixed_by_path.then(|| self.resolve(&fault.blocker).last().inode.mount.0);
            kinds.entry((fault.code, fault.severity, mount)).or_default().push(fault);
        }
        let mut kinds: Vec<_> = kinds.into_values().collect();
        kinds.sort_by_key(|alike| std::cmp::Reverse(alike.len()));
        for alike in kinds {
            let has_one_blocker = alike.iter().all(|fault| fault.blocker == alike[0].blocker);
            let folders: Vec<_> = alike.chunk_by(|a, b| a.physical.parent() == b.physical.parent()).collect();
            let findings: usize =
                folders.iter().map(|folder| if folder.len() > MOST_PER_FOLDER { 1 } else { folder.len() }).sum();
            if has_one_blocker {
                self.report(alike[0].clone());
            } else if findings > MOST_PER_TREE || unkept.is_some() {
                self.report(self.fold(&alike, unkept.take()));
            } else {
                for folder in folders {
                    match folder.len() > MOST_PER_FOLDER {
                        true => self.report(self.fold(folder, None)),
                        false => folder.iter().for_each(|fault| self.report(fault.clone())),
                    }
                }
            }
        }
    }

    /// One finding about the folder that holds them all, with the first as its example.
    fn fold(&self, alike: &[Fault], unkept: Option<(&Demand<V>, u64)>) -> Fault {
        let mut fault = alike[0].clone();
        let mount = self.resolve(&fault.blocker).last().inode.mount;
        let whole = unkept
            .map(|(demand, _)| demand)
            .filter(|demand| demand.trail.last().inode.mount == mount && fault.physical.starts_with(&demand.physical));
        for other in alike {
            (fault.path, fault.physical) =
                (fault.path.shared_with(&other.path), fault.physical.shared_with(&other.physical));
        }
        if let Some(demand) = whole {
            (fault.path, fault.physical) = (demand.need.path.clone(), demand.physical.clone());
        }
        let count = alike.len() as u64 + unkept.map_or(0, |(_, count)| count);
        fault.what = format!("{} is shut out of {} in {}", self.contract.user, text::entries(count), fault.path);
        fault.why = format!("for example, {}", fault.why);
        if let Some(Cure::Fix { target: target @ Target::Path(_), .. }) = &mut fault.advice.cure {
            let holds = |is_tree: bool| {
                let is_fit = |demand: &&Demand<V>| demand.admission.is_ok() && demand.need.role.is_tree() == is_tree;
                self.demands.iter().filter(is_fit).any(|demand| fault.physical.starts_with(&demand.physical))
            };
            let is_tree = holds(true) || !holds(false);
            *target = if is_tree { Target::Path } else { Target::Databases }(fault.physical.clone());
            fault.advice.text = fault.advice.text.replace(" it ", " them ");
        }
        fault
    }
}
