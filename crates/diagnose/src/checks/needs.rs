//! Checks the path of each need, with the operations that its role requires.

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::{Blocked, Denial};
use boxhome_fs::access::resolve::ResolveEnd;
use boxhome_fs::{Advice, Code, ErrorCode, Fault, FileKind, Severity, View, escape, quote, text};
use boxhome_privileged::contract::Role;

use super::request::CheckDepth;
use super::{CheckCase, Checker, ResolvedNeed};
use crate::prober::ProbeFailure;

impl<V: View> Checker<'_, V> {
    /// Checks the need's own path. Returns whether it is a tree whose contents should be scanned.
    pub(super) fn check_need(&self, demand: &ResolvedNeed) -> bool {
        let (case, resolved, role) = (&demand.case(), &demand.resolved, demand.need.role);
        let is_full = self.depth == CheckDepth::Full;
        if is_full && matches!(role, Role::Expected | Role::Temporary) {
            self.check_presence(case);
        }
        match role {
            Role::Expected => return false,
            Role::ReadOnly | Role::Credential | Role::Private(_) => {
                if is_full && resolved.is_found() && self.require(case, Operation::Read) {
                    self.check_privacy(case);
                }
                return false;
            }
            Role::RenamedInto | Role::Executable if !is_full => return false,
            // The agent does this rename outside its sandbox, where the mounts are different.
            Role::RenamedInto if self.confinement.agent().is_some() => return false,
            Role::RenamedInto => {
                self.check_same_mount(case);
                return false;
            }
            // An agent's sandbox masks these on purpose.
            Role::PrivateTemporary if !resolved.names_an_entry() || self.confinement.agent().is_some() => return false,
            _ => {}
        }
        if let Some(fault) = self.check_type(case) {
            self.report(fault);
            return false;
        }
        if resolved.is_found() && !resolved.is(FileKind::Dir) {
            self.check_file(case);
            return false;
        }
        let is_owned = !resolved.is_found()
            || !matches!(role, Role::Owned | Role::PrivateTemporary)
            || self.require(case, Operation::Chmod);
        let needs_dirs = match resolved.is_found() {
            true => role != Role::Databases,
            false => role != Role::File || resolved.unresolved.len() > 1,
        };
        let can_create = is_owned && self.require(case, Operation::Create);
        let is_writable = can_create && (!needs_dirs || self.require(case, Operation::MakeDir));
        if is_full && matches!(role, Role::Home | Role::Writable | Role::Temporary | Role::Executable) {
            // This is an error only where a tool is known to run programs.
            let severity = if role == Role::Executable { case.severity } else { Severity::Warning };
            self.check_executable(&CheckCase { severity, ..*case }, is_writable);
        }
        if role == Role::Databases {
            self.check_databases(case, is_writable);
        }
        let is_open = can_create || self.user.check(resolved, Operation::Create).is_ok();
        role.is_tree() && resolved.is_found() && is_open && (role == Role::Home || self.require(case, Operation::Read))
    }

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
        let Some(failures) = self.probe(case, operation, predicted) else {
            return (
                predicted.err().map(|blocked| self.explain_denial(case, operation, blocked)).into_iter().collect(),
                predicted.is_ok(),
            );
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
    fn probe(
        &self,
        case: &CheckCase<'_>,
        operation: Operation,
        predicted: Result<(), Blocked>,
    ) -> Option<Vec<ProbeFailure>> {
        let resolved = case.resolved;
        if let ResolveEnd::Unreadable(error) = &resolved.end {
            return Some(vec![ProbeFailure {
                operation,
                errno: error.raw_os_error(),
                reason: text::error_reason(error),
            }]);
        }
        // In an append-only directory, a probe could create its file but never remove it.
        if predicted.is_err_and(|blocked| blocked.denial == Denial::AppendOnly) {
            return None;
        }
        let (prober, inode) = (self.prober?, &resolved.last().inode);
        let mut tried = self.probe_cache.borrow_mut();
        tried
            .entry((inode.id, inode.mount, operation))
            .or_insert_with(|| prober.probe(operation, &resolved.path_of(resolved.last_index)))
            .clone()
    }

    /// Returns a fault if the path has the wrong file type, or leads through a dangling or looping symlink.
    pub(super) fn check_type(&self, case: &CheckCase<'_>) -> Option<Fault> {
        let (resolved, role) = (case.resolved, case.demand.need.role);
        let is_file = role == Role::File || case.path != &case.demand.need.path;
        let what = format!("{} cannot use {}", self.contract.user, self.describe_path(case));
        let symlink_target = |step: usize| escape(resolved.steps[step].symlink_target.clone().unwrap_or_default());
        let (code, step, why, advice): (_, _, _, String) = match resolved.end {
            ResolveEnd::Loop(symlink) => {
                let why = format!(
                    "the link {} leads round in a circle, or through too many links and directories",
                    resolved.path_of(symlink)
                );
                (Code::SymlinkLoop, symlink, why, "remove the link, or point it at the real place".into())
            }
            // A file can be created through a dangling symlink, but a directory cannot.
            ResolveEnd::Missing { dangling: Some(_) }
                if is_file
                    && resolved.unresolved.len() == 1
                    && self.user.check(resolved, Operation::Create).is_ok() =>
            {
                return None;
            }
            ResolveEnd::Missing { dangling: Some(symlink) } => {
                let why = format!(
                    "{} is a link to {}, which does not exist",
                    resolved.path_of(symlink),
                    symlink_target(symlink)
                );
                (
                    Code::DanglingSymlink,
                    symlink,
                    why,
                    "create or mount what the link points to, or remove the link".into(),
                )
            }
            ResolveEnd::NotDir => return Some(self.wrong_type(case, what, FileKind::Dir)),
            ResolveEnd::Found if role == Role::Writable => return None,
            ResolveEnd::Found => {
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
        let advice: String = match (wanted, case.demand.need.role) {
            (FileKind::File, _) => {
                "move it aside; a runtime makes a directory like this when it is told to mount a file that the host lacks"
                    .into()
            }
            (_, Role::Databases) if resolved.is_found() => {
                "name the directory that holds the database, or move this file aside".into()
            }
            _ => format!("move it aside, as with `mv {0} {0}.old`", quote(blocker.as_os_str())),
        };
        self.fault(case, Code::WrongType, resolved.last_index, what, why, Advice::for_user(advice))
    }

    /// Warns of a missing directory that tools do not create. If the user cannot create it, that is reported instead.
    fn check_presence(&self, case: &CheckCase<'_>) {
        let resolved = case.resolved;
        if resolved.is_missing() && !resolved.names_an_entry() && self.user.check(resolved, Operation::Create).is_ok() {
            let what = format!("{} cannot find {}", self.contract.user, self.describe_path(case));
            let why = "programs expect to find this directory, and fail instead of creating it".into();
            let advice =
                Advice::for_user(format!("as {}, run `mkdir -p {}`", self.contract.user, quote(case.path.as_os_str())));
            let fault = self.fault(case, Code::MissingFolder, resolved.last_index, what, why, advice);
            self.report(Fault {
                blocker: resolved.physical_path(),
                severity: Severity::Warning,
                diagram: Vec::new(),
                ..fault
            });
        }
    }

    fn check_file(&self, case: &CheckCase<'_>) {
        let resolved = case.resolved;
        let is_writable = self.require(case, Operation::Write);
        if self.depth != CheckDepth::Full || !resolved.is(FileKind::File) || resolved.last().mount.read_only {
            return;
        }
        // Tools save by renaming a new file over the old one, if they can create files in the directory.
        let predicted = match resolved.is_mount_point(resolved.last_index) {
            true => Err(Blocked { step: resolved.last_index, denial: Denial::MountPoint }),
            false => self.user.check(resolved, Operation::Replace),
        };
        match predicted {
            Err(blocked @ Blocked { denial: Denial::Sticky, .. }) if is_writable => {
                self.report(self.explain_denial(case, Operation::Replace, blocked))
            }
            Err(blocked @ Blocked { denial: Denial::MountPoint, .. }) => {
                self.report(self.explain_denial(case, Operation::Replace, blocked).with_severity(Severity::Warning));
            }
            _ => {}
        }
    }

    fn check_executable(&self, case: &CheckCase<'_>, is_writable: bool) {
        if is_writable {
            self.require(case, Operation::Execute);
        } else if let Err(blocked) = self.user.check_step(case.resolved, case.resolved.last_index, Operation::Execute)
            && !case.resolved.last().mount.read_only
        {
            self.report(self.explain_denial(case, Operation::Execute, blocked));
        }
    }

    /// Reports a file that its tool refuses because the mode gives others access.
    fn check_privacy(&self, case: &CheckCase<'_>) {
        let (Role::Private(refused), Some(tool)) = (case.demand.need.role, case.demand.need.tool()) else { return };
        let inode = &case.resolved.last().inode;
        // ssh checks who can read a key only if the user owns the key.
        let applies = inode.uid == self.user.ids.uid || refused & 0o044 == 0;
        if inode.mode & refused == 0 || !applies || !matches!(inode.kind, FileKind::File | FileKind::Dir) {
            return;
        }
        let what = format!("{} refuses {}", tool.title, case.path);
        let access = if inode.mode & 0o022 != 0 { "write" } else { "read" };
        let why = format!("its mode, {:04o}, lets others {access} it", inode.mode);
        let advice = self.repair_advice(
            case,
            case.resolved.last_index,
            "take that access away. If a Kubernetes fsGroup gave it, it returns at each mount",
        );
        self.report(self.fault(case, Code::TooOpen, case.resolved.last_index, what, why, advice));
    }

    /// Warns if files cannot be renamed into this directory from the temporary directory.
    fn check_same_mount(&self, case: &CheckCase<'_>) {
        let (resolved, temporary) = (case.resolved, self.resolve(&self.contract.temporary));
        if !resolved.is(FileKind::Dir)
            || !temporary.is(FileKind::Dir)
            || resolved.last().inode.mount == temporary.last().inode.mount
        {
            return;
        }
        let what = format!(
            "{} cannot rename files from {} into {}",
            self.contract.user,
            self.contract.temporary,
            self.describe_path(case)
        );
        let why = "they are on different mounts, so installing a plugin fails with EXDEV".into();
        let new_temporary = quote(case.path.join("tmp").as_os_str());
        let advice = Advice::for_user(format!(
            "make a temporary directory on the same mount, and set TMPDIR to it: `mkdir -p {new_temporary} && export \
             TMPDIR={new_temporary}`"
        ));
        // The blocker is the mount that separates the two directories, which is the deeper one.
        let (own_mount, temporary_mount) =
            (resolved.mount_point(resolved.last_index), temporary.mount_point(temporary.last_index));
        let mut fault = self.fault(case, Code::CrossDevice, own_mount, what, why, advice);
        if own_mount == 0 {
            fault.blocker = temporary.path_of(temporary_mount);
            fault.diagram = self.draw(&temporary, temporary_mount);
        }
        self.report(fault.with_severity(Severity::Warning));
    }
}
