//! Collects faults, drops those that the contract ignores, and merges those that have the same cause.

use boxhome_fs::{AbsPath, Code, Fault, RemedyAction};
use boxhome_privileged::contract::IgnoreRule;

pub struct FaultSet<'a> {
    ignores: &'a [IgnoreRule],
    /// One fault for each cause, with the topmost physical paths that the cause blocks.
    causes: Vec<(Fault, Vec<AbsPath>)>,
    /// Faults that are reported for each path, even if they share a cause.
    unmerged: Vec<Fault>,
    ignored: u64,
}

impl<'a> FaultSet<'a> {
    pub fn new(ignores: &'a [IgnoreRule]) -> Self {
        Self { ignores, causes: Vec::new(), unmerged: Vec::new(), ignored: 0 }
    }

    /// Returns whether the contract ignores `fault`, and counts it if so.
    pub fn check_ignored(&mut self, fault: &Fault) -> bool {
        let is_ignored = self.ignores.iter().any(|rule| rule.hides(fault));
        self.ignored += u64::from(is_ignored);
        is_ignored
    }

    pub fn add(&mut self, fault: Fault) {
        if self.check_ignored(&fault) {
            return;
        }
        if matches!(
            fault.code,
            Code::ReplaceableTool | Code::WritablePathDir | Code::ProtectedWritable | Code::UnreachableTool
        ) {
            return self.unmerged.push(fault);
        }
        let Some((known, paths)) = self.causes.iter_mut().find(|(known, _)| has_same_cause(known, &fault)) else {
            let paths = vec![fault.physical_path.clone()];
            return self.causes.push((fault, paths));
        };
        if !paths.iter().any(|path| fault.physical_path.starts_with(path)) {
            paths.retain(|path| !path.starts_with(&fault.physical_path));
            paths.push(fault.physical_path.clone());
        }
        if fault.severity > known.severity {
            *known = fault;
        }
    }

    /// Whether a fault has been reported that blocks this physical path.
    pub fn blocks(&self, physical: &AbsPath) -> bool {
        self.causes.iter().any(|(fault, paths)| fault.is_error() && paths.iter().any(|path| physical.starts_with(path)))
    }

    /// Returns the faults and the number ignored. `complete` may reword a fault, given all the paths that it blocks.
    pub fn finish(&mut self, complete: impl Fn(Fault, &[AbsPath]) -> Fault) -> (Vec<Fault>, u64) {
        let causes = self.causes.drain(..).map(|(fault, paths)| complete(fault, &paths));
        (causes.chain(self.unmerged.drain(..)).collect(), self.ignored)
    }
}

fn has_same_cause(known: &Fault, new: &Fault) -> bool {
    let creates = |fault: &Fault| {
        matches!(fault.advice.action, Some(RemedyAction::CreateDir(_) | RemedyAction::MakeSharedTemp(_)))
    };
    if new.code == Code::SkippedPath && known.blocker == new.blocker {
        return true;
    }
    known.code == new.code
        && match known.code {
            // A policy has no blocking entry, so the topmost directory that it denies stands for the cause.
            Code::SandboxDenies | Code::SecurityModule => new.blocker.starts_with(&known.blocker),
            // One filesystem may lack several operations.
            Code::UnsupportedOperation => known.blocker == new.blocker && known.why == new.why,
            // Two directories that are missing from the same system directory must each be created.
            _ if creates(known) && creates(new) => new.physical_path.starts_with(&known.physical_path),
            _ => known.blocker == new.blocker,
        }
}
