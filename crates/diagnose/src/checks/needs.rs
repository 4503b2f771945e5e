//! Checks the path of each need, with the operations that its role requires.

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::{Blocked, Denial};
use boxhome_fs::access::trail::End;
use boxhome_fs::{Advice, Code, ErrorCode, Fault, Kind, Severity, View, escape, quote, text};
use boxhome_privileged::contract::Role;

use super::request::Depth;
use super::{Case, Checker, Demand};
use crate::trial::Refusal;

impl<V: View> Checker<'_, V> {
    /// Checks the need's own path. Returns whether it is a tree whose contents should be scanned.
    pub(super) fn check_need(&self, demand: &Demand) -> bool {
        let (case, trail, role) = (&demand.case(), &demand.trail, demand.need.role);
        let is_full = self.depth == Depth::Full;
        if is_full && matches!(role, Role::Expected | Role::Temporary) {
            self.check_presence(case);
        }
        match role {
            Role::Expected => return false,
            Role::ReadOnly | Role::Credential | Role::Private(_) => {
                if is_full && trail.is_found() && self.require(case, Operation::Read) {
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
            Role::PrivateTemporary if !trail.names_an_entry() || self.confinement.agent().is_some() => return false,
            _ => {}
        }
        if let Some(fault) = self.misshapen(case) {
            self.report(fault);
            return false;
        }
        if trail.is_found() && !trail.is(Kind::Folder) {
            self.check_file(case);
            return false;
        }
        let is_owned = !trail.is_found()
            || !matches!(role, Role::Owned | Role::PrivateTemporary)
            || self.require(case, Operation::Chmod);
        let needs_folders = match trail.is_found() {
            true => role != Role::Databases,
            false => role != Role::File || trail.rest.len() > 1,
        };
        let can_create = is_owned && self.require(case, Operation::Create);
        let is_writable = can_create && (!needs_folders || self.require(case, Operation::MakeFolder));
        if is_full && matches!(role, Role::Home | Role::Writable | Role::Temporary | Role::Executable) {
            // This is an error only where a tool is known to run programs.
            let severity = if role == Role::Executable { case.severity } else { Severity::Warning };
            self.check_executable(&Case { severity, ..*case }, is_writable);
        }
        if role == Role::Databases {
            self.check_databases(case, is_writable);
        }
        let is_open = can_create || self.user.check(trail, Operation::Create).is_ok();
        role.is_tree() && trail.is_found() && is_open && (role == Role::Home || self.require(case, Operation::Read))
    }

    /// Checks an operation and reports its faults. Returns whether further probes at this path make sense.
    pub(super) fn require(&self, case: &Case<'_>, operation: Operation) -> bool {
        let (faults, is_usable) = self.judge(case, operation);
        faults.into_iter().for_each(|fault| self.report(fault));
        is_usable
    }

    /// Like [`Self::require`], but returns the faults instead of reporting them.
    pub(super) fn judge(&self, case: &Case<'_>, operation: Operation) -> (Vec<Fault>, bool) {
        let verdict = match case.trail.end {
            End::Unreadable(_) => self.user.reach(case.trail),
            _ => self.user.check(case.trail, operation),
        };
        let Some(refusals) = self.try_out(case, operation, verdict) else {
            return (
                verdict.err().map(|blocked| self.denied(case, operation, blocked)).into_iter().collect(),
                verdict.is_ok(),
            );
        };
        if let Some(refusal) = refusals.iter().find(|refusal| refusal.is_own_shortage()) {
            let message = format!("cannot check {}: {}; raise this process's limits", case.path, refusal.reason);
            self.failure.get_or_init(|| ErrorCode::Io.because(message));
            return (Vec::new(), false);
        }
        let is_final = |refusal: &Refusal| {
            refusal.operation == operation || matches!(refusal.operation, Operation::Store | Operation::Remove)
        };
        let explain = |refusal: &Refusal| match verdict {
            Err(blocked) if refusal.operation == operation => self.denied(case, operation, blocked),
            _ => self.refused(case, refusal),
        };
        (refusals.iter().map(explain).collect(), !refusals.iter().any(is_final))
    }

    /// Returns the failures of a real attempt, or `None` if the model's prediction must be used.
    fn try_out(&self, case: &Case<'_>, operation: Operation, verdict: Result<(), Blocked>) -> Option<Vec<Refusal>> {
        let trail = case.trail;
        if let End::Unreadable(error) = &trail.end {
            return Some(vec![Refusal { operation, errno: error.raw_os_error(), reason: text::reason(error) }]);
        }
        // In an append-only directory, a probe could create its file but never remove it.
        if verdict.is_err_and(|blocked| blocked.denial == Denial::AppendOnly) {
            return None;
        }
        let (prober, inode) = (self.prober?, &trail.last().inode);
        let mut tried = self.tried.borrow_mut();
        tried
            .entry((inode.id, inode.mount, operation))
            .or_insert_with(|| prober.attempt(operation, &trail.path_of(trail.at)))
            .clone()
    }

    /// Returns a fault if the path has the wrong file type, or leads through a dangling or looping symlink.
    pub(super) fn misshapen(&self, case: &Case<'_>) -> Option<Fault> {
        let (trail, role) = (case.trail, case.demand.need.role);
        let is_file = role == Role::File || case.path != &case.demand.need.path;
        let what = format!("{} cannot use {}", self.contract.user, self.subject(case));
        let link_text = |step: usize| escape(trail.steps[step].link_target.clone().unwrap_or_default());
        let (code, step, why, advice): (_, _, _, String) = match trail.end {
            End::Loop(link) => {
                let why = format!(
                    "the link {} leads round in a circle, or through too many links and folders",
                    trail.path_of(link)
                );
                (Code::SymlinkLoop, link, why, "remove the link, or point it at the real place".into())
            }
            // A file can be created through a dangling symlink, but a directory cannot.
            End::Missing { dangling: Some(_) }
                if is_file && trail.rest.len() == 1 && self.user.check(trail, Operation::Create).is_ok() =>
            {
                return None;
            }
            End::Missing { dangling: Some(link) } => {
                let why = format!("{} is a link to {}, which does not exist", trail.path_of(link), link_text(link));
                (Code::DanglingSymlink, link, why, "create or mount what the link points to, or remove the link".into())
            }
            End::NotFolder => return Some(self.wrong_type(case, what, Kind::Folder)),
            End::Found if role == Role::Writable => return None,
            End::Found => {
                let wanted = if is_file { Kind::File } else { Kind::Folder };
                // People disable a file by making it a symlink to /dev/null.
                let is_fine = trail.is(wanted) || (is_file && trail.is(Kind::Device));
                return (!is_fine).then(|| self.wrong_type(case, what, wanted));
            }
            _ => return None,
        };
        Some(self.fault(case, code, step, what, why, Advice::for_user(advice)))
    }

    fn wrong_type(&self, case: &Case<'_>, what: String, wanted: Kind) -> Fault {
        let (trail, blocker) = (case.trail, case.trail.path_of(case.trail.at));
        let why = format!("{blocker} is a {}, where a {} is needed", trail.last().inode.kind.noun(), wanted.noun());
        let advice: String = match (wanted, case.demand.need.role) {
            (Kind::File, _) => {
                "move it aside; a runtime makes a folder like this when it is told to mount a file that the host lacks"
                    .into()
            }
            (_, Role::Databases) if trail.is_found() => {
                "name the folder that holds the database, or move this file aside".into()
            }
            _ => format!("move it aside, as with `mv {0} {0}.old`", quote(blocker.as_os_str())),
        };
        self.fault(case, Code::WrongType, trail.at, what, why, Advice::for_user(advice))
    }

    /// Warns of a missing directory that tools do not create. If the user cannot create it, that is reported instead.
    fn check_presence(&self, case: &Case<'_>) {
        let trail = case.trail;
        if trail.is_missing() && !trail.names_an_entry() && self.user.check(trail, Operation::Create).is_ok() {
            let what = format!("{} cannot find {}", self.contract.user, self.subject(case));
            let why = "programs expect to find this folder, and fail instead of creating it".into();
            let advice =
                Advice::for_user(format!("as {}, run `mkdir -p {}`", self.contract.user, quote(case.path.as_os_str())));
            let fault = self.fault(case, Code::MissingFolder, trail.at, what, why, advice);
            self.report(Fault { blocker: trail.physical(), severity: Severity::Warning, drawing: Vec::new(), ..fault });
        }
    }

    fn check_file(&self, case: &Case<'_>) {
        let trail = case.trail;
        let is_writable = self.require(case, Operation::Write);
        if self.depth != Depth::Full || !trail.is(Kind::File) || trail.last().mount.read_only {
            return;
        }
        // Tools save by renaming a new file over the old one, if they can create files in the directory.
        let verdict = match trail.is_mount_point(trail.at) {
            true => Err(Blocked { step: trail.at, denial: Denial::MountPoint }),
            false => self.user.check(trail, Operation::Replace),
        };
        match verdict {
            Err(blocked @ Blocked { denial: Denial::Sticky, .. }) if is_writable => {
                self.report(self.denied(case, Operation::Replace, blocked))
            }
            Err(blocked @ Blocked { denial: Denial::MountPoint, .. }) => {
                self.report(self.denied(case, Operation::Replace, blocked).with_severity(Severity::Warning));
            }
            _ => {}
        }
    }

    fn check_executable(&self, case: &Case<'_>, is_writable: bool) {
        if is_writable {
            self.require(case, Operation::Execute);
        } else if let Err(blocked) = self.user.check_step(case.trail, case.trail.at, Operation::Execute)
            && !case.trail.last().mount.read_only
        {
            self.report(self.denied(case, Operation::Execute, blocked));
        }
    }

    /// Reports a file that its tool refuses because the mode gives others access.
    fn check_privacy(&self, case: &Case<'_>) {
        let (Role::Private(refused), Some(tool)) = (case.demand.need.role, case.demand.need.tool()) else { return };
        let inode = &case.trail.last().inode;
        // ssh checks who can read a key only if the user owns the key.
        let applies = inode.uid == self.user.ids.uid || refused & 0o044 == 0;
        if inode.mode & refused == 0 || !applies || !matches!(inode.kind, Kind::File | Kind::Folder) {
            return;
        }
        let what = format!("{} refuses {}", tool.title, case.path);
        let access = if inode.mode & 0o022 != 0 { "write" } else { "read" };
        let why = format!("its mode, {:04o}, lets others {access} it", inode.mode);
        let advice = self.repair_advice(
            case,
            case.trail.at,
            "take that access away. If a Kubernetes fsGroup gave it, it returns at each mount",
        );
        self.report(self.fault(case, Code::TooOpen, case.trail.at, what, why, advice));
    }

    /// Warns if files cannot be renamed into this directory from the temporary directory.
    fn check_same_mount(&self, case: &Case<'_>) {
        let (trail, temporary) = (case.trail, self.resolve(&self.contract.temporary));
        if !trail.is(Kind::Folder)
            || !temporary.is(Kind::Folder)
            || trail.last().inode.mount == temporary.last().inode.mount
        {
            return;
        }
        let what = format!(
            "{} cannot rename files from {} into {}",
            self.contract.user,
            self.contract.temporary,
            self.subject(case)
        );
        let why = "they are on different mounts, so installing a plugin fails with EXDEV".into();
        let beside = quote(case.path.join("tmp").as_os_str());
        let advice = Advice::for_user(format!(
            "make a temporary folder on the same mount, and set TMPDIR to it: `mkdir -p {beside} && export \
             TMPDIR={beside}`"
        ));
        // The blocker is the mount that separates the two directories, which is the deeper one.
        let (ours, theirs) = (trail.mount_point(trail.at), temporary.mount_point(temporary.at));
        let mut fault = self.fault(case, Code::CrossDevice, ours, what, why, advice);
        if ours == 0 {
            fault.blocker = temporary.path_of(theirs);
            fault.drawing = self.draw(&temporary, theirs);
        }
        self.report(fault.with_severity(Severity::Warning));
    }
}
