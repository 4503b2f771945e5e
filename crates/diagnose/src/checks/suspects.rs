//! Confirms the entries that a scan suspects, and merges large groups of similar faults into one.

use std::collections::BTreeMap;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::{AbsPath, Cure, Fault, Fix, Severity, Target, View, text};
use boxhome_privileged::contract::Role;

use super::advice::pasteable;
use super::{Case, Checker, Demand};

const MOST_KEPT: usize = 500;
const MOST_BYTES_KEPT: usize = 1 << 20;
const MOST_PER_FOLDER: usize = 10;
const MOST_PER_TREE: usize = 20;

/// A bounded list of the entries at which the model predicts a failure.
#[derive(Default)]
pub struct Suspects {
    kept: Vec<(AbsPath, Operation, Severity)>,
    bytes: usize,
    /// How many suspects did not fit in the list.
    unkept: u64,
}

impl Suspects {
    pub fn add(&mut self, path: impl FnOnce() -> AbsPath, operation: Operation, severity: Severity) {
        // Warnings may fill only half of the list, so that they never crowd out an error.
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
    /// Probes each suspect, and reports those that really fail.
    pub(super) fn confirm(&self, demand: &Demand, mut suspects: Suspects) {
        suspects.kept.sort_by(|a, b| a.0.cmp(&b.0));
        let mut faults = Vec::new();
        for (path, operation, severity) in &suspects.kept {
            let trail = self.resolve(path);
            // The entry may have been removed since the scan.
            if !trail.is_missing() {
                faults.extend(self.judge(&Case { demand, path, trail: &trail, severity: *severity }, *operation).0);
            }
        }
        self.report_folded(faults, (suspects.unkept > 0).then_some((demand, suspects.unkept)));
    }

    /// Reports faults, merging large groups. `overflow` counts the suspects in that need's tree that were not kept.
    pub(super) fn report_folded(&self, mut faults: Vec<Fault>, mut unkept: Option<(&Demand, u64)>) {
        faults.retain(|fault| !self.findings.borrow_mut().is_ignored(fault));
        let mut kinds: BTreeMap<_, Vec<Fault>> = BTreeMap::new();
        for fault in faults {
            // One `fix` command covers one mount of one tree.
            let is_fixed = matches!(fault.advice.cure, Some(Cure::Fix(_)));
            let place =
                is_fixed.then(|| (self.resolve(&fault.blocker).last().inode.mount.0, self.holder(&fault.blocker)));
            kinds.entry((fault.code, fault.severity, place)).or_default().push(fault);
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

    /// The outermost directory around `physical` that may be an operand of `fix`, and whether it is repaired as a tree.
    fn holder(&self, physical: &AbsPath) -> Option<(&AbsPath, bool)> {
        let admitted =
            self.demands.iter().filter(|demand| demand.admission.is_ok() && physical.starts_with(&demand.physical));
        let admitted = admitted.filter(|demand| demand.need.role.is_tree() || demand.need.role == Role::Databases);
        let holders = admitted.map(|demand| (&demand.physical, demand.need.role.is_tree()));
        holders
            .chain(self.territory.top_of(physical).map(|top| (top, true)))
            .min_by_key(|&(path, is_tree)| (!is_tree, path))
    }

    /// Merges faults into one about their common directory, with the first as an example.
    fn fold(&self, alike: &[Fault], unkept: Option<(&Demand, u64)>) -> Fault {
        let mut fault = alike[0].clone();
        for other in alike {
            (fault.path, fault.physical) =
                (fault.path.shared_with(&other.path), fault.physical.shared_with(&other.physical));
        }
        let first = self.resolve(&fault.blocker);
        let point = first.path_of(first.mount_point(first.at));
        if let Some((demand, _)) = unkept
            .filter(|(demand, _)| fault.physical.starts_with(&demand.physical) && demand.physical.starts_with(&point))
        {
            (fault.path, fault.physical) = (demand.need.path.clone(), demand.physical.clone());
        }
        let count = alike.len() as u64 + unkept.map_or(0, |(_, count)| count);
        fault.what = format!("{} is shut out of {} in {}", self.contract.user, text::entries(count), fault.path);
        fault.why = format!("for example, {}", fault.why);
        fault.advice.cure = match (fault.advice.cure.take(), self.holder(&fault.blocker)) {
            (Some(Cure::Fix(fix)), Some((top, is_tree))) => {
                // Symlinks may have put the faults far apart, but the operand must stay inside the tree and the mount.
                let operand = pasteable(&fault.physical.shared_with(&fault.blocker), top.max(&point));
                fault.advice.text = fault.advice.text.replace("give it ", "give them ");
                Some(Cure::Fix(Fix {
                    target: if is_tree { Target::Path(operand) } else { Target::Databases(operand) },
                    ..fix
                }))
            }
            // Any other command would repair only the example.
            _ => None,
        };
        fault
    }
}
