//! Checks the path of each need, with the operations that its role requires.

use boxhome_fs::access::{Blocked, Denial, Operation};
use boxhome_fs::{Advice, Code, Fault, FileKind, Severity, View, quote};
use boxhome_privileged::contract::{Origin, Role};

use super::request::CheckDepth;
use super::{CheckCase, Checker, ResolvedNeed, draw};

impl<V: View> Checker<'_, V> {
    /// Checks the need's own path. Returns whether it is a tree whose contents should be scanned.
    pub(super) fn check_need(&self, need: &ResolvedNeed) -> bool {
        let (resolved, role) = (&need.resolved, need.role);
        let case = &need.case(&need.path, resolved, need.severity);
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

    /// Warns of a missing directory that tools do not create. If the user cannot create it, that is reported instead.
    fn check_presence(&self, case: &CheckCase<'_>) {
        let resolved = case.resolved;
        if resolved.is_missing() && !resolved.names_an_entry() && self.user.check(resolved, Operation::Create).is_ok() {
            let what = format!("{} cannot find {}", self.contract.user, self.describe_path(case));
            let why = "programs expect to find this directory, and fail instead of creating it".into();
            let advice =
                Advice::for_user(format!("as {}, run `mkdir -p {}`", self.contract.user, quote(case.path.as_os_str())));
            let fault = self.fault(case, Code::MissingFolder, resolved.last_index, what, why, advice);
            let fault = Fault { blocker: resolved.physical_path(), diagram: Vec::new(), ..fault };
            self.report(fault.with_severity(Severity::Warning));
        }
    }

    /// Warns of an operand that passed only because the user could create it, since it may be misspelt.
    pub(super) fn report_missing_operand(&self, need: &ResolvedNeed) {
        let is_missing = need.origin == Origin::Operand && need.role == Role::Writable && need.resolved.is_missing();
        let can_create = || self.user.check(&need.resolved, Operation::Create).is_ok();
        if is_missing && can_create() && !self.faults.borrow().blocks(&need.physical) {
            let (what, why) =
                (format!("{} is missing", need.path), format!("it could be created by {}", self.contract.user));
            let advice = Advice::for_user("if it should exist, check its spelling");
            let fault = Fault::warning(Code::MissingFolder, &need.path, what, why, advice);
            self.report(Fault { physical_path: need.physical.clone(), ..fault });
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
        let (Role::Private(refused), Some(tool)) = (case.need.role, case.need.tool()) else { return };
        let inode = &case.resolved.last().inode;
        // ssh checks who can read a key only if the user owns the key.
        let applies = inode.uid == self.user.ids.uid || refused & 0o044 == 0;
        if inode.mode & refused == 0 || !applies || !matches!(inode.kind, FileKind::File | FileKind::Dir) {
            return;
        }
        let what = format!("{} refuses {}", tool.title, case.path);
        let access = if inode.mode & 0o022 != 0 { "write" } else { "read" };
        let why = format!("its mode, {:04o}, lets others {access} it", inode.mode);
        let action = "take that access away. If a Kubernetes fsGroup gave it, it returns at each mount";
        let advice = self.repair_advice(case, case.resolved.last_index, action);
        self.report(self.fault(case, Code::TooOpen, case.resolved.last_index, what, why, advice));
    }

    /// Warns if files cannot be renamed into this directory from the temporary directory.
    fn check_same_mount(&self, case: &CheckCase<'_>) {
        let (resolved, temporary) = (case.resolved, self.resolve(&self.contract.temporary));
        let is_same_mount = resolved.last().inode.mount == temporary.last().inode.mount;
        if !resolved.is(FileKind::Dir) || !temporary.is(FileKind::Dir) || is_same_mount {
            return;
        }
        let (user, from) = (&self.contract.user, &self.contract.temporary);
        let what = format!("{user} cannot rename files from {from} into {}", self.describe_path(case));
        let why = "they are on different mounts, so installing a plugin fails with EXDEV".into();
        let new_temporary = quote(case.path.join("tmp").as_os_str());
        let advice = Advice::for_user(format!(
            "make a temporary directory on the same mount, and set TMPDIR to it: `mkdir -p {new_temporary} && export \
             TMPDIR={new_temporary}`"
        ));
        // The blocker is the mount that separates the two directories, which is the deeper one.
        let own_mount = resolved.mount_point(resolved.last_index);
        let mut fault = self.fault(case, Code::CrossDevice, own_mount, what, why, advice);
        if own_mount == 0 {
            let step = temporary.mount_point(temporary.last_index);
            (fault.blocker, fault.diagram) = (temporary.path_of(step), draw(self.accounts, &temporary, step));
        }
        self.report(fault.with_severity(Severity::Warning));
    }
}
