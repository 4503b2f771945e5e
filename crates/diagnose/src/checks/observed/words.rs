//! Builds the fault, with its message and advice, for a denial that a traced program got.

use std::io;

use boxhome_fs::access::rights::{Blocked, Denial};
use boxhome_fs::{AbsPath, Advice, Code, Fault, Kind, View, quote};
use boxhome_privileged::contract::{Need, Origin, Role};
use boxhome_privileged::handover::territory::Barrier;

use super::Observation;
use super::action::Action;
use super::cause::Cause;
use crate::checks::{Case, Checker};
use crate::trial::Refusal;

impl<V: View> Checker<'_, V> {
    pub(super) fn word(&self, case: &Case<'_>, seen: &Observation, folder: Option<&AbsPath>) -> Fault {
        let (trail, user) = (case.trail, &self.contract.user);
        let step = seen.cause.step(trail, seen.errno);
        let own = |code, step, why, advice| self.fault(case, code, step, String::new(), why, advice);
        let by_surroundings = || {
            // Landlock returns EXDEV when it forbids moving an entry to another directory.
            let errno = if seen.errno == libc::EXDEV && self.confinement.landlock { libc::EACCES } else { seen.errno };
            self.refused(case, &Refusal::new(seen.action.operation(), io::Error::from_raw_os_error(errno)))
        };
        let fault = match seen.cause {
            Cause::Denied(blocked) => self.word_denial(case, seen.action, blocked, folder),
            Cause::NotExecutable => {
                let (inode, file) = (&trail.last().inode, trail.path_of(step));
                let why = format!("the mode of {file}, {:04o}, lets no one execute it", inode.mode);
                let text = format!("if it is a program, run `chmod +x {}` as its owner", quote(file.as_os_str()));
                let advice = match inode.kind {
                    Kind::File => Advice { text, cure: None, needs_root: inode.uid != user.ids.uid },
                    kind => Advice::for_user(format!("it is a {}, and no program; check the command", kind.noun())),
                };
                own(Code::ModeDenies, step, why, advice)
            }
            Cause::Privilege => {
                let (rule, text) = match seen.action {
                    Action::Chown => (
                        "give a file to another user, or to a group that its owner is not in",
                        "have the program leave owners as they are, as `tar --no-same-owner` and `cp \
                         --no-preserve=ownership` do; or do that step as root",
                    ),
                    _ => ("make a device", "leave devices out, or do that step as root"),
                };
                own(Code::NeedsPrivilege, trail.at, format!("only root may {rule}"), Advice::for_user(text))
            }
            Cause::CrossDevice => {
                let why = format!("they are on different mounts, which part at {}", trail.path_of(step));
                let text = "keep both on one mount. Where the first is a temporary file, set TMPDIR to a folder beside \
                            the second";
                own(Code::CrossDevice, step, why, Advice::for_user(text))
            }
            Cause::InUse if seen.action == Action::Execute => {
                let advice = Advice::for_user("have whatever writes it close it first");
                own(Code::FileInUse, step, "a process has it open for writing".into(), advice)
            }
            Cause::InUse => {
                let advice = Advice::for_user("stop it first; or write a new file, and rename that into its place");
                own(Code::FileInUse, step, "it is a program that is running".into(), advice)
            }
            Cause::Surroundings if seen.errno == libc::ENOSPC && trail.is(Kind::Device) => {
                let why = "it is a device, and has no room for more".into();
                own(Code::NoSpace, trail.at, why, Advice::for_user("write somewhere else"))
            }
            Cause::Misshapen => {
                let role = if seen.action == Action::MakeFolder { Role::Folder } else { Role::File };
                let demand = self.demand(Need::new(seen.path.clone(), role, Origin::Account), case.severity);
                self.misshapen(&Case { demand: &demand, ..*case }).unwrap_or_else(by_surroundings)
            }
            Cause::Distrusted => {
                let worktree = seen.path.parent().filter(|_| seen.path.ends_with(".git"));
                self.check_repository(worktree.as_ref().unwrap_or(&seen.path), case.demand);
                let why =
                    format!("it belongs to {}, which git calls \"dubious ownership\"", self.owner(&trail.last().inode));
                let advice =
                    Advice::for_user("run the box with the uid that owns it, or add it to git's safe.directory");
                let found = self.take_reported().into_iter().find(|fault| fault.code == Code::GitOwnership);
                found.unwrap_or_else(|| own(Code::GitOwnership, step, why, advice))
            }
            Cause::Surroundings => by_surroundings(),
        };
        let object = match (&seen.pair, &case.demand.need.origin) {
            (Some((source, target)), _) => format!("{source} to {target}"),
            (None, Origin::Profile(_)) => self.subject(case),
            (None, _) => case.path.to_string(),
        };
        let what = format!("{} cannot {} {object}", seen.program, seen.action.verb(trail.is_found()));
        Fault { what, severity: case.severity, ..fault }
    }

    /// Builds the fault that `doctor` would. Then rewords the parts that assume one of `doctor`'s own probes or a
    /// trusted path.
    fn word_denial(&self, case: &Case<'_>, action: Action, blocked: Blocked, folder: Option<&AbsPath>) -> Fault {
        let mut fault = self.denied(case, action.operation(), blocked);
        let (trail, user, blocker) = (case.trail, &self.contract.user, &fault.blocker);
        let inode = &trail.steps[blocked.step].inode;
        match blocked.denial {
            Denial::NotOwner if action != Action::Chmod && fault.code == Code::WrongOwner => {
                fault.why = format!("{blocker} belongs to {}, and only an owner may do that", self.owner(inode));
            }
            Denial::MountPoint if inode.is_folder() => {
                fault.why = format!("{blocker} is a mount point, which cannot be removed or renamed");
                fault.advice = Advice::for_root("mount the folder above it instead, or have the program only empty it");
            }
            _ => {}
        }
        let is_unvouched = matches!(case.demand.need.origin, Origin::Project(_))
            && matches!(fault.code, Code::WrongOwner | Code::AclDenies)
            && fault.advice.cure.is_none()
            && self.territory.planted_link(trail).is_none();
        let is_shut_out = fault.code == Code::WrongOwner && fault.advice.cure.is_none();
        let is_in_the_parent =
            trail.is_found() && trail.last().parent == Some(blocked.step) && self.user.reach(trail).is_ok();
        let is_around_the_start = matches!(case.demand.need.origin, Origin::Operand | Origin::Project(_))
            && inode.mode & 0o001 == 0
            && folder.is_some_and(|folder| folder.starts_with(blocker));
        let text = match self.territory.step_off_limits(trail, blocked.step) {
            _ if self.territory.special_file(trail, blocked.step).is_some() => return fault,
            Some(Barrier::System | Barrier::OtherHome(_)) if is_shut_out && is_around_the_start => {
                let text = format!("the command was started in there; change to a folder that {user} can use first");
                return Fault { advice: Advice::for_user(text), ..fault };
            }
            Some(Barrier::System | Barrier::OtherHome(_)) if is_unvouched || (is_shut_out && is_in_the_parent) => {
                format!(
                    "{blocker} is not for {user} to own; have the program use a path that is, such as one in the home, or \
                 do that step as its owner"
                )
            }
            None if is_unvouched => match self.run_by_root_advice(case, blocked.step) {
                Some(advice) => advice.text,
                None => format!(
                    "the program chose this path itself, so look at it first. If it is meant for {user}, name it: {}",
                    user.fix_line(blocker)
                ),
            },
            _ => return fault,
        };
        Fault { advice: Advice::for_root(text), ..fault }
    }
}
