//! Turns groups of denials into faults.

use std::io;

use boxhome_fs::{Code, Fault, View};
use boxhome_privileged::contract::{Contract, Origin};

use super::{DenialContext, DenialGroup};
use crate::checks::Checker;

/// If one directory holds more blockers of one kind than this, they may be folded into one fault about the directory.
pub const MAX_UNFOLDED: usize = 10;

/// Returns one fault for each group, in order. Groups that are folded together get equal faults.
pub fn explain<V: View>(context: &DenialContext<'_, V>, groups: &[DenialGroup<'_>]) -> io::Result<Vec<Fault>> {
    // The caller applies the `ignore` rules, because every group must get a fault.
    let contract = &Contract { is_whole: false, ignores: Vec::new(), ..context.contract.clone() };
    let mut checker = Checker::new(context.view, context.accounts, contract, context.confinement)?;
    checker.user.ids = context.ids;
    let needs: Vec<_> = groups.iter().map(|group| checker.need_for(group.example, context)).collect();
    let mut faults = Vec::new();
    for (group, need) in groups.iter().zip(needs) {
        let (observed, need) = (group.example, checker.resolve_need(need, group.severity));
        let case = need.case(&observed.path, &observed.resolution, group.severity);
        let mut fault = checker.describe(&case, observed, context.working_dir);
        checker.widen_remedy(&mut fault, &need);
        faults.push(checker.add_blocked_paths(fault, group.dirs));
        if need.origin == Origin::Operand && checker.needs.iter().all(|known| known.need != need.need) {
            checker.needs.push(need);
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
                let what = format!("{} cannot access many entries in {}", groups[first].example.program, folded.path);
                siblings.into_iter().for_each(|index| faults[index] = Fault { what: what.clone(), ..folded.clone() });
            }
        }
    }

    pub(super) fn take_reported(&self) -> Vec<Fault> {
        self.faults.borrow_mut().finish(|fault, _| fault).0
    }
}
