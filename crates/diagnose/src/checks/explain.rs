//! Turns a denial by the access model into a fault with an explanation and advice.

use std::iter;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::{Blocked, Denial};
use boxhome_fs::access::trail::End;
use boxhome_fs::text::rwx;
use boxhome_fs::{Advice, Code, Cure, Fault, Inode, View, escape, quote};
use boxhome_privileged::contract::{Origin, Role};

use super::{Case, Checker};

impl<V: View> Checker<'_, V> {
    /// Builds a fault about `case`, whose blocker is the entry at `step`.
    pub(super) fn fault(
        &self,
        case: &Case<'_>,
        code: Code,
        step: usize,
        what: String,
        why: String,
        advice: Advice,
    ) -> Fault {
        Fault {
            code,
            severity: case.severity,
            path: case.path.clone(),
            physical: case.trail.physical(),
            blocker: case.trail.path_of(step),
            what,
            why,
            advice,
            drawing: self.draw(case.trail, step),
        }
    }

    /// Describes the path for a message, with the tool that needs it and the variable that set it.
    pub(super) fn subject(&self, case: &Case<'_>) -> String {
        let need = &case.demand.need;
        let moved = need.variable.as_ref().map(|name| format!(" (set by {name})")).unwrap_or_default();
        match &need.origin {
            Origin::Profile(tool) => format!("{}, which {} needs{moved}", case.path, tool.title),
            Origin::Project(role) => format!("{}, {role}", case.path),
            _ if need.role == Role::Temporary => format!("{}, the temporary folder{moved}", case.path),
            _ => case.path.to_string(),
        }
    }

    /// The first line of a finding, such as "agent cannot write PATH".
    pub(super) fn what(&self, case: &Case<'_>, operation: Operation) -> String {
        let verb = match (&case.trail.end, operation) {
            (End::Unreadable(_), _) => "reach",
            (_, Operation::Chmod) if case.demand.need.role == Role::PrivateTemporary => "use",
            (End::Missing { .. }, Operation::Create | Operation::MakeFolder) => "create",
            _ => operation.verb(),
        };
        format!("{} cannot {verb} {}", self.contract.user, self.subject(case))
    }

    /// Builds the fault for an operation that the access model denies.
    pub(super) fn denied(&self, case: &Case<'_>, operation: Operation, blocked: Blocked) -> Fault {
        let (user, trail) = (&self.contract.user, case.trail);
        let step = if blocked.denial == Denial::Owner { self.topmost(case, blocked.step) } else { blocked.step };
        let (entry, blocker) = (&trail.steps[step], trail.path_of(step));
        let (mode, shown) = (entry.inode.mode, quote(blocker.as_os_str()));
        // A command may change the entry only if the user cannot redirect its path, and root does not run or obey it.
        let may_change =
            || self.is_fixed_in_place(case, step) && self.territory.run_by_root.through_entry(trail, step).is_none();
        let (code, why, advice) = match blocked.denial {
            Denial::Owner | Denial::NotOwner if self.is_beyond_the_id_map(case, step) => {
                let why = format!(
                    "{blocker} belongs to someone outside this user namespace, and shows as uid {}; {}",
                    entry.inode.uid, self.user.map
                );
                let text = format!(
                    "start the box so that the host's user is {user} inside it, as with `podman run \
                     --userns=keep-id:uid={},gid={}`. Do not chown it: that would take the files away from the \
                     host's user",
                    user.ids.uid, user.ids.gid
                );
                (Code::UnmappedOwner, why, Advice::for_user(text))
            }
            Denial::Owner => {
                let why = format!(
                    "{blocker} belongs to {}, and its mode, {mode:04o}, shuts {user} out",
                    self.owner(&entry.inode)
                );
                (Code::WrongOwner, why, self.repair_advice(case, step, &format!("give it to {user}")))
            }
            Denial::NotOwner => {
                let rule = match case.demand.need.role {
                    Role::PrivateTemporary => "the tool trusts only a temporary folder of its own",
                    _ => "only an owner may chmod",
                };
                let why = format!("{blocker} belongs to {}, and {rule}", self.owner(&entry.inode));
                (Code::WrongOwner, why, self.repair_advice(case, step, &format!("give it to {user}")))
            }
            Denial::Mode => {
                let why =
                    format!("{blocker} belongs to {user}, but its mode, {mode:04o}, leaves out the owner's own rights");
                (Code::ModeDenies, why, self.repair_advice(case, step, "add the owner's rights"))
            }
            Denial::Acl { wanted, granted, effective } => {
                let is_masked = granted & wanted == wanted;
                let cause = if is_masked { "; chmod lowers the mask along with the group's bits" } else { "" };
                let why = format!(
                    "the ACL of {blocker} grants {user} {}, and its mask leaves {} effective{cause}",
                    rwx(granted),
                    rwx(effective)
                );
                let advice = match is_masked && may_change() {
                    true => Advice::for_root("raise the mask again, here and wherever else that chmod reached")
                        .with(Cure::RaiseMask(blocker, granted)),
                    false => {
                        self.repair_advice(case, step, &format!("change the ACL with setfacl, or give it to {user}"))
                    }
                };
                (Code::AclDenies, why, advice)
            }
            Denial::Sticky => {
                let why = format!(
                    "{blocker} is sticky, and {} in it belongs to {}",
                    escape(&trail.last().name),
                    self.owner(&trail.last().inode)
                );
                (Code::StickyDirectory, why, self.repair_advice(case, trail.at, &format!("give the entry to {user}")))
            }
            Denial::Immutable | Denial::AppendOnly => {
                let flag = if blocked.denial == Denial::Immutable { "immutable" } else { "append-only" };
                let advice = match self.run_by_root_advice(case, step) {
                    Some(advice) => advice,
                    None if may_change() => {
                        Advice::for_root("if the flag is not meant, clear it").with(Cure::ClearFlags(blocker.clone()))
                    }
                    None => Advice::for_root(format!(
                        "if the flag is not meant, stop the agent, which could redirect this path, and run `chattr \
                         -ia {shown}`"
                    )),
                };
                (Code::Immutable, format!("{blocker} has the {flag} flag, which binds root too"), advice)
            }
            Denial::ReadOnly => return self.read_only(case, operation),
            Denial::NoExec => {
                let need = &case.demand.need;
                let elsewhere = match need.role {
                    Role::Temporary | Role::Executable => format!(
                        ", or point {} at a folder that allows it",
                        need.variable.as_deref().unwrap_or("TMPDIR")
                    ),
                    _ => String::new(),
                };
                let text =
                    format!("mount {blocker} with the `exec` option (Docker's --tmpfs leaves it out){elsewhere}");
                (Code::NoexecMount, format!("{blocker} is mounted noexec"), Advice::for_root(text))
            }
            Denial::MountPoint => {
                let why = format!(
                    "{blocker} is itself a mount point, so writing it works, and saving it by rename fails with EBUSY"
                );
                (
                    Code::FileIsMount,
                    why,
                    Advice::for_root("mount the folder that holds the file, and not the file alone"),
                )
            }
        };
        let is_about_access = matches!(code, Code::WrongOwner | Code::ModeDenies | Code::AclDenies)
            || (code == Code::UnmappedOwner && !entry.inode.uid.is_root());
        let advice = self.group_advice(case, step).filter(|_| is_about_access).unwrap_or(advice);
        self.fault(case, code, step, self.what(case, operation), why, advice)
    }

    /// Returns the highest of the consecutive ancestors of `step` that deny the user and lie inside a need's tree.
    fn topmost(&self, case: &Case<'_>, step: usize) -> usize {
        let trail = case.trail;
        // Giving the user the directory of a socket or a device does not open that file.
        if self.territory.special_file(trail, step).is_some() {
            return step;
        }
        let is_shut = |&above: &usize| {
            let inode = &trail.steps[above].inode;
            inode.mount == trail.steps[step].inode.mount
                && !self.territory.guards.contains(&inode.id)
                && self
                    .user
                    .check_step(trail, above, Operation::Create)
                    .is_err_and(|blocked| blocked.denial == Denial::Owner)
                && self.territory.step_off_limits(trail, above).is_none()
                && {
                    let path = trail.path_of(above);
                    let holds = |role: Role| role.is_tree() || role == Role::Databases;
                    self.demands
                        .iter()
                        .chain([case.demand])
                        .any(|demand| holds(demand.need.role) && path.starts_with(&demand.physical))
                }
                && self.territory.run_by_root.through_entry(trail, above).is_none()
        };
        iter::once(step).chain(trail.upwards(step).skip(1).take_while(is_shut)).last().unwrap_or(step)
    }

    /// Whether the owner is outside this user namespace. Always false in an agent's sandbox, which hides every other
    /// owner.
    fn is_beyond_the_id_map(&self, case: &Case<'_>, step: usize) -> bool {
        let uid = case.trail.steps[step].inode.uid;
        let is_hosts = uid.is_root() && self.territory.is_rootless_host_folder(case.trail, step);
        self.confinement.agent().is_none() && (self.user.map.hides(uid.0) || is_hosts)
    }

    pub(super) fn owner(&self, inode: &Inode) -> String {
        match self.user.map.hides(inode.uid.0) {
            true => "another user, whom this user namespace hides".into(),
            false => self.accounts.describe(inode.uid),
        }
    }
}
