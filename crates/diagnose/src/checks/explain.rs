//! Turns a denial by the access model into a fault with an explanation and advice.

use std::iter;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::permission::{Blocked, Denial};
use boxhome_fs::access::resolve::ResolveEnd;
use boxhome_fs::text::rwx;
use boxhome_fs::{Advice, Code, Fault, Inode, RemedyAction, View, escape, quote};
use boxhome_privileged::contract::{Origin, Role};

use super::{CheckCase, Checker};

impl<V: View> Checker<'_, V> {
    /// Builds a fault about `case`, whose blocker is the entry at `step`.
    pub(super) fn fault(
        &self,
        case: &CheckCase<'_>,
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
            physical_path: case.resolved.physical_path(),
            blocker: case.resolved.path_of(step),
            what,
            why,
            advice,
            diagram: self.draw(case.resolved, step),
        }
    }

    /// Describes the path for a message, with the tool that needs it and the variable that set it.
    pub(super) fn describe_path(&self, case: &CheckCase<'_>) -> String {
        let need = &case.demand.need;
        let moved = need.variable.as_ref().map(|name| format!(" (set by {name})")).unwrap_or_default();
        match &need.origin {
            Origin::Profile(tool) => format!("{}, which {} needs{moved}", case.path, tool.title),
            Origin::Project(role) => format!("{}, {role}", case.path),
            _ if need.role == Role::Temporary => format!("{}, the temporary directory{moved}", case.path),
            _ => case.path.to_string(),
        }
    }

    /// The first line of a finding, such as "agent cannot write PATH".
    pub(super) fn headline(&self, case: &CheckCase<'_>, operation: Operation) -> String {
        let verb = match (&case.resolved.end, operation) {
            (ResolveEnd::Unreadable(_), _) => "reach",
            (_, Operation::Chmod) if case.demand.need.role == Role::PrivateTemporary => "use",
            (ResolveEnd::Missing { .. }, Operation::Create | Operation::MakeDir) => "create",
            _ => operation.verb(),
        };
        format!("{} cannot {verb} {}", self.contract.user, self.describe_path(case))
    }

    /// Builds the fault for an operation that the access model denies.
    pub(super) fn explain_denial(&self, case: &CheckCase<'_>, operation: Operation, blocked: Blocked) -> Fault {
        let (user, resolved) = (&self.contract.user, case.resolved);
        let step =
            if blocked.denial == Denial::OtherOwner { self.topmost_blocker(case, blocked.step) } else { blocked.step };
        let (entry, blocker) = (&resolved.steps[step], resolved.path_of(step));
        let (mode, quoted) = (entry.inode.mode, quote(blocker.as_os_str()));
        // A command may change the entry only if the user cannot redirect its path, and root does not run or obey it.
        let may_change =
            || self.has_stable_path(case, step) && self.scope.run_by_root.reached_through(resolved, step).is_none();
        let (code, why, advice) = match blocked.denial {
            Denial::OtherOwner | Denial::NotOwner if self.has_unmapped_owner(case, step) => {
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
            Denial::OtherOwner => {
                let why = format!(
                    "{blocker} belongs to {}, and its mode, {mode:04o}, shuts {user} out",
                    self.describe_owner(&entry.inode)
                );
                (Code::WrongOwner, why, self.repair_advice(case, step, &format!("give it to {user}")))
            }
            Denial::NotOwner => {
                let rule = match case.demand.need.role {
                    Role::PrivateTemporary => "the tool trusts only a temporary directory of its own",
                    _ => "only an owner may chmod",
                };
                let why = format!("{blocker} belongs to {}, and {rule}", self.describe_owner(&entry.inode));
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
                        .with_action(RemedyAction::WidenAclMask(blocker, granted)),
                    false => {
                        self.repair_advice(case, step, &format!("change the ACL with setfacl, or give it to {user}"))
                    }
                };
                (Code::AclDenies, why, advice)
            }
            Denial::Sticky => {
                let why = format!(
                    "{blocker} is sticky, and {} in it belongs to {}",
                    escape(&resolved.last().name),
                    self.describe_owner(&resolved.last().inode)
                );
                (
                    Code::StickyDirectory,
                    why,
                    self.repair_advice(case, resolved.last_index, &format!("give the entry to {user}")),
                )
            }
            Denial::Immutable | Denial::AppendOnly => {
                let flag = if blocked.denial == Denial::Immutable { "immutable" } else { "append-only" };
                let advice = match self.run_by_root_advice(case, step) {
                    Some(advice) => advice,
                    None if may_change() => Advice::for_root("if the flag is not meant, clear it")
                        .with_action(RemedyAction::ClearFlags(blocker.clone())),
                    None => Advice::for_root(format!(
                        "if the flag is not meant, stop the agent, which could redirect this path, and run `chattr \
                         -ia {quoted}`"
                    )),
                };
                (Code::Immutable, format!("{blocker} has the {flag} flag, which binds root too"), advice)
            }
            Denial::ReadOnly => return self.explain_read_only(case, operation),
            Denial::NoExec => {
                let need = &case.demand.need;
                let elsewhere = match need.role {
                    Role::Temporary | Role::Executable => format!(
                        ", or point {} at a directory that allows it",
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
                    Advice::for_root("mount the directory that holds the file, and not the file alone"),
                )
            }
        };
        let is_about_access = matches!(code, Code::WrongOwner | Code::ModeDenies | Code::AclDenies)
            || (code == Code::UnmappedOwner && !entry.inode.uid.is_root());
        let advice = self.group_advice(case, step).filter(|_| is_about_access).unwrap_or(advice);
        self.fault(case, code, step, self.headline(case, operation), why, advice)
    }

    /// Returns the highest of the consecutive ancestors of `step` that deny the user and lie inside a need's tree.
    fn topmost_blocker(&self, case: &CheckCase<'_>, step: usize) -> usize {
        let resolved = case.resolved;
        // Giving the user the directory of a socket or a device does not open that file.
        if self.scope.special_file(resolved, step).is_some() {
            return step;
        }
        let denies_user = |&above: &usize| {
            let inode = &resolved.steps[above].inode;
            inode.mount == resolved.steps[step].inode.mount
                && !self.scope.protected_ancestors.contains(&inode.id)
                && self
                    .user
                    .check_step(resolved, above, Operation::Create)
                    .is_err_and(|blocked| blocked.denial == Denial::OtherOwner)
                && self.scope.exclusion_at(resolved, above).is_none()
                && {
                    let path = resolved.path_of(above);
                    let holds = |role: Role| role.is_tree() || role == Role::Databases;
                    self.needs
                        .iter()
                        .chain([case.demand])
                        .any(|demand| holds(demand.need.role) && path.starts_with(&demand.physical))
                }
                && self.scope.run_by_root.reached_through(resolved, above).is_none()
        };
        iter::once(step).chain(resolved.ancestors(step).skip(1).take_while(denies_user)).last().unwrap_or(step)
    }

    /// Whether the owner is outside this user namespace. Always false in an agent's sandbox, which hides every other
    /// owner.
    fn has_unmapped_owner(&self, case: &CheckCase<'_>, step: usize) -> bool {
        let uid = case.resolved.steps[step].inode.uid;
        let is_host_dir = uid.is_root() && self.scope.is_rootless_host_dir(case.resolved, step);
        self.confinement.agent().is_none() && (self.user.map.is_unmapped(uid.0) || is_host_dir)
    }

    pub(super) fn describe_owner(&self, inode: &Inode) -> String {
        match self.user.map.is_unmapped(inode.uid.0) {
            true => "another user, whom this user namespace hides".into(),
            false => self.accounts.describe_uid(inode.uid),
        }
    }
}
