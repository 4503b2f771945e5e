//! Builds the fault, with its message and advice, for a denial that a traced program got.

use std::io;

use boxhome_fs::access::{Blocked, Denial};
use boxhome_fs::{AbsPath, Advice, Code, Fault, FileKind, View, quote};
use boxhome_privileged::chown::scope::Exclusion;
use boxhome_privileged::contract::{Need, Origin, Role};

use super::{DenialCause, FileAction, Observation};
use crate::checks::{CheckCase, Checker};
use crate::prober::ProbeFailure;

impl<V: View> Checker<'_, V> {
    pub(super) fn describe(&self, case: &CheckCase<'_>, observed: &Observation, cwd: Option<&AbsPath>) -> Fault {
        let (resolved, user) = (case.resolved, &self.contract.user);
        let Observation { action, errno, cause, .. } = *observed;
        let step = cause.step(resolved, errno);
        let new_fault = |code, step, why, advice| self.fault(case, code, step, String::new(), why, advice);
        let user_fault = |code, step, why: &str, text: &str| new_fault(code, step, why.into(), Advice::for_user(text));
        let external_fault = || {
            // Landlock returns EXDEV when it forbids moving an entry to another directory.
            let errno = if errno == libc::EXDEV && self.confinement.landlock { libc::EACCES } else { errno };
            self.explain_failure(case, &ProbeFailure::new(action.operation(), io::Error::from_raw_os_error(errno)))
        };
        let fault = match cause {
            DenialCause::Denied(blocked) => self.describe_denial(case, action, blocked, cwd),
            DenialCause::NotExecutable => {
                let (inode, file) = (&resolved.last().inode, resolved.path_of(step));
                let why = format!("the mode of {file}, {:04o}, lets no one execute it", inode.mode);
                let text = format!("if it is a program, run `chmod +x {}` as its owner", quote(file.as_os_str()));
                let advice = match inode.kind {
                    FileKind::File => Advice { text, action: None, needs_root: inode.uid != user.ids.uid },
                    kind => Advice::for_user(format!("it is a {}, and no program; check the command", kind.noun())),
                };
                new_fault(Code::ModeDenies, step, why, advice)
            }
            DenialCause::NeedsRoot if action == FileAction::Chown => {
                let why = "only root may chown a file to another user, or to a group that its owner is not in";
                let text = "have the program leave owners as they are, as `tar --no-same-owner` and `cp \
                            --no-preserve=ownership` do; or do that step as root";
                user_fault(Code::NeedsPrivilege, resolved.last_index, why, text)
            }
            DenialCause::NeedsRoot => {
                let text = "leave devices out, or do that step as root";
                user_fault(Code::NeedsPrivilege, resolved.last_index, "only root may make a device", text)
            }
            DenialCause::CrossDevice => {
                let why = format!("they are on different mounts, which part at {}", resolved.path_of(step));
                let text = "keep both on one mount. Where the first is a temporary file, set TMPDIR to a directory \
                            beside the second";
                user_fault(Code::CrossDevice, step, &why, text)
            }
            DenialCause::InUse if action == FileAction::Execute => {
                let text = "have whatever writes it close it first";
                user_fault(Code::FileInUse, step, "a process has it open for writing", text)
            }
            DenialCause::InUse => {
                let text = "stop it first; or write a new file, and rename that into its place";
                user_fault(Code::FileInUse, step, "it is a program that is running", text)
            }
            DenialCause::External if errno == libc::ENOSPC && resolved.is(FileKind::Device) => {
                let why = "it is a device, and has no room for more";
                user_fault(Code::NoSpace, resolved.last_index, why, "write somewhere else")
            }
            DenialCause::BadPath => {
                let role = if action == FileAction::MakeDir { Role::Dir } else { Role::File };
                let need = self.resolve_need(Need::new(observed.path.clone(), role, Origin::Account), case.severity);
                self.check_type(&CheckCase { need: &need, ..*case }).unwrap_or_else(external_fault)
            }
            DenialCause::DubiousOwner => {
                let worktree = observed.path.parent().filter(|_| observed.path.ends_with(".git"));
                self.check_repository(worktree.as_ref().unwrap_or(&observed.path), case.need);
                let owner = self.describe_owner(&resolved.last().inode);
                let why = format!("it belongs to {owner}, which git calls \"dubious ownership\"");
                let text = "run the box with the uid that owns it, or add it to git's safe.directory";
                let found = self.take_reported().into_iter().find(|fault| fault.code == Code::GitOwnership);
                found.unwrap_or_else(|| user_fault(Code::GitOwnership, step, &why, text))
            }
            DenialCause::External => external_fault(),
        };
        let object = match (&observed.pair, &case.need.origin) {
            (Some((source, target)), _) => format!("{source} to {target}"),
            (None, Origin::Profile(_)) => self.describe_path(case),
            (None, _) => case.path.to_string(),
        };
        let what = format!("{} cannot {} {object}", observed.program, action.verb(resolved.is_found()));
        Fault { what, severity: case.severity, ..fault }
    }

    /// Builds the fault that `doctor` would. Then rewords the parts that assume one of `doctor`'s own probes or a
    /// trusted path.
    fn describe_denial(&self, case: &CheckCase, action: FileAction, blocked: Blocked, cwd: Option<&AbsPath>) -> Fault {
        let mut fault = self.explain_denial(case, action.operation(), blocked);
        let (resolved, user, blocker) = (case.resolved, &self.contract.user, &fault.blocker);
        let inode = &resolved.steps[blocked.step].inode;
        match blocked.denial {
            Denial::NotOwner if action != FileAction::Chmod && fault.code == Code::WrongOwner => {
                fault.why =
                    format!("{blocker} belongs to {}, and only an owner may do that", self.describe_owner(inode));
            }
            Denial::MountPoint if inode.is_dir() => {
                fault.why = format!("{blocker} is a mount point, which cannot be removed or renamed");
                fault.advice =
                    Advice::for_root("mount the directory above it instead, or have the program only empty it");
            }
            _ => {}
        }
        let is_untrusted = matches!(case.need.origin, Origin::Project(_))
            && matches!(fault.code, Code::WrongOwner | Code::AclDenies)
            && fault.advice.action.is_none()
            && self.scope.untrusted_symlink(resolved).is_none();
        let has_no_action = fault.code == Code::WrongOwner && fault.advice.action.is_none();
        let is_parent = resolved.is_found() && resolved.last().parent == Some(blocked.step);
        let is_in_the_parent = is_parent && self.user.check_search(resolved).is_ok();
        let holds_working_dir = matches!(case.need.origin, Origin::Operand | Origin::Project(_))
            && inode.mode & 0o001 == 0
            && cwd.is_some_and(|dir| dir.starts_with(blocker));
        let exclusion = self.scope.exclusion_at(resolved, blocked.step);
        let is_foreign = matches!(exclusion, Some(Exclusion::System | Exclusion::OtherHome(_)));
        let text = match exclusion {
            _ if self.scope.special_file(resolved, blocked.step).is_some() => return fault,
            _ if is_foreign && has_no_action && holds_working_dir => {
                let text = format!("the command was started in there; change to a directory that {user} can use first");
                return Fault { advice: Advice::for_user(text), ..fault };
            }
            _ if is_foreign && (is_untrusted || (has_no_action && is_in_the_parent)) => format!(
                "{blocker} is not for {user} to own; have the program use a path that is, such as one in the home, or \
                 do that step as its owner"
            ),
            None if is_untrusted => match self.run_by_root_advice(case, blocked.step) {
                Some(advice) => advice.text,
                None => format!(
                    "the program chose this path itself, so look at it first. If it is meant for {user}, name it: {}",
                    user.fix_command(blocker)
                ),
            },
            _ => return fault,
        };
        Fault { advice: Advice::for_root(text), ..fault }
    }
}
