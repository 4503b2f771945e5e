//! The basic checks of one path: whether the user can perform an operation on it, and whether it has the right type.

use boxhome_fs::access::{Denial, Operation, ResolveEnd};
use boxhome_fs::{Advice, Code, ErrorCode, Fault, FileKind, View, escape, quote, text};
use boxhome_privileged::contract::Role;

use super::{CheckCase, Checker};
use crate::prober::ProbeFailure;

impl<V: View> Checker<'_, V> {
    /// Checks an operation and reports its faults. Returns whether further probes at this path make sense.
    pub(super) fn require(&self, case: &CheckCase<'_>, operation: Operation) -> bool {
        let (faults, is_usable) = self.check_operation(case, operation);
        faults.into_iter().for_each(|fault| self.report(fault));
        is_usable
    }

    /// Like [`Self::require`], but returns the faults instead of reporting them.
    pub(super) fn check_operation(&self, case: &CheckCase<'_>, operation: Operation) -> (Vec<Fault>, bool) {
        let predicted = match case.resolved.end {
            ResolveEnd::Unreadable(_) => self.user.check_search(case.resolved),
            _ => self.user.check(case.resolved, operation),
        };
        let Some(failures) = self.probe(case, operation, predicted.err().map(|blocked| blocked.denial)) else {
            let fault = predicted.err().map(|blocked| self.explain_denial(case, operation, blocked));
            return (Vec::from_iter(fault), predicted.is_ok());
        };
        if let Some(failure) = failures.iter().find(|failure| failure.is_resource_exhaustion()) {
            let message = format!("cannot check {}: {}; raise this process's limits", case.path, failure.reason);
            self.failure.get_or_init(|| ErrorCode::Io.error(message));
            return (Vec::new(), false);
        }
        let is_final = |failure: &ProbeFailure| {
            failure.operation == operation || matches!(failure.operation, Operation::WriteNew | Operation::Remove)
        };
        let explain = |failure: &ProbeFailure| match predicted {
            Err(blocked) if failure.operation == operation => self.explain_denial(case, operation, blocked),
            _ => self.explain_failure(case, failure),
        };
        (failures.iter().map(explain).collect(), !failures.iter().any(is_final))
    }

    /// Returns the failures of a real attempt, or `None` if the model's prediction must be used.
    fn probe(&self, case: &CheckCase<'_>, operation: Operation, denial: Option<Denial>) -> Option<Vec<ProbeFailure>> {
        let resolved = case.resolved;
        if let ResolveEnd::Unreadable(error) = &resolved.end {
            let (errno, reason) = (error.raw_os_error(), text::error_reason(error));
            return Some(vec![ProbeFailure { operation, errno, reason }]);
        }
        // In an append-only directory, a probe could create its file but never remove it.
        if denial == Some(Denial::AppendOnly) {
            return None;
        }
        let (prober, inode) = (self.prober?, &resolved.last().inode);
        let probe = || prober.probe(operation, &resolved.path_of(resolved.last_index));
        self.probe_cache.borrow_mut().entry((inode.id, inode.mount, operation)).or_insert_with(probe).clone()
    }

    /// Returns a fault if the path has the wrong file type, or leads through a dangling or looping symlink.
    pub(super) fn check_type(&self, case: &CheckCase<'_>) -> Option<Fault> {
        let (resolved, role) = (case.resolved, case.need.role);
        let is_file = role == Role::File || case.path != &case.need.path;
        let what = format!("{} cannot use {}", self.contract.user, self.describe_path(case));
        let (code, step, why, advice) = match resolved.end {
            ResolveEnd::Loop(step) => {
                let symlink = resolved.path_of(step);
                let why =
                    format!("the symlink {symlink} leads into a loop, or through too many symlinks and directories");
                (Code::SymlinkLoop, step, why, "remove the symlink, or point it at the real place")
            }
            ResolveEnd::Missing { dangling: Some(step) } => {
                // A file can be created through a dangling symlink, but a directory cannot.
                if is_file && resolved.unresolved.len() == 1 && self.user.check(resolved, Operation::Create).is_ok() {
                    return None;
                }
                let target = escape(resolved.steps[step].symlink_target.clone().unwrap_or_default());
                let why = format!("{} is a symlink to {target}, which does not exist", resolved.path_of(step));
                (Code::DanglingSymlink, step, why, "create or mount what the symlink points to, or remove the symlink")
            }
            ResolveEnd::NotDir => return Some(self.wrong_type(case, what, FileKind::Dir)),
            ResolveEnd::Found if role != Role::Writable => {
                let wanted = if is_file { FileKind::File } else { FileKind::Dir };
                // People disable a file by making it a symlink to /dev/null.
                let is_fine = resolved.is(wanted) || (is_file && resolved.is(FileKind::Device));
                return (!is_fine).then(|| self.wrong_type(case, what, wanted));
            }
            _ => return None,
        };
        Some(self.fault(case, code, step, what, why, Advice::for_user(advice)))
    }

    fn wrong_type(&self, case: &CheckCase<'_>, what: String, wanted: FileKind) -> Fault {
        let (resolved, blocker) = (case.resolved, case.resolved.path_of(case.resolved.last_index));
        let why = format!("{blocker} is a {}, where a {} is needed", resolved.last().inode.kind.noun(), wanted.noun());
        let advice = match wanted {
            FileKind::File => {
                "move it aside; a runtime makes a directory like this when it is told to mount a file that the host \
                 lacks"
            }
            _ if case.need.role == Role::Databases && resolved.is_found() => {
                "name the directory that holds the database, or move this file aside"
            }
            _ => &format!("move it aside, as with `mv {0} {0}.old`", quote(blocker.as_os_str())),
        };
        self.fault(case, Code::WrongType, resolved.last_index, what, why, Advice::for_user(advice))
    }
}
