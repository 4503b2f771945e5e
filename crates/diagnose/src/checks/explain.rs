//! Turns a denial by the access model into a fault with an explanation and advice.

use std::iter;

use boxhome_fs::access::{Blocked, Denial, Operation, ResolveEnd};
use boxhome_fs::text::rwx;
use boxhome_fs::{AbsPath, Advice, Code, Fault, Inode, RemedyAction, View, escape, quote};
use boxhome_privileged::contract::{Origin, Role};

use super::{CheckCase, Checker, ResolvedNeed, draw};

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
            diagram: draw(self.accounts, case.resolved, step),
        }
    }

    /// Describes the path for a message, with the tool that needs it and the variable that set it.
    pub(super) fn describe_path(&self, case: &CheckCase<'_>) -> String {
        let need = case.need;
        let moved =
            need.variable.as_ref().or(need.setting()).map(|name| format!(" (set by {name})")).unwrap_or_default();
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
            (_, Operation::Chmod) if case.need.role == Role::PrivateTemporary => "use",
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
        let owner = self.describe_owner(&entry.inode);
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
                let why = format!("{blocker} belongs to {owner}, and its mode, {mode:04o}, denies {user} access");
                (Code::WrongOwner, why, self.repair_advice(case, step, &format!("chown it to {user}")))
            }
            Denial::NotOwner => {
                let rule = match case.need.role {
                    Role::PrivateTemporary => "the tool trusts only a temporary directory of its own",
                    _ => "only an owner may chmod",
                };
                let why = format!("{blocker} belongs to {owner}, and {rule}");
                (Code::WrongOwner, why, self.repair_advice(case, step, &format!("chown it to {user}")))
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
                        self.repair_advice(case, step, &format!("change the ACL with setfacl, or chown it to {user}"))
                    }
                };
                (Code::AclDenies, why, advice)
            }
            Denial::Sticky => {
                let (name, owner) = (escape(&resolved.last().name), self.describe_owner(&resolved.last().inode));
                let advice = self.repair_advice(case, resolved.last_index, &format!("chown the entry to {user}"));
                (Code::StickyDirectory, format!("{blocker} is sticky, and {name} in it belongs to {owner}"), advice)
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
                let variable = case.need.variable.as_deref().unwrap_or("TMPDIR");
                let elsewhere = match case.need.role {
                    Role::Temporary | Role::Executable => {
                        format!(", or point {variable} at a directory that allows it")
                    }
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
                let advice = Advice::for_root("mount the directory that holds the file, and not the file alone");
                (Code::FileIsMount, why, advice)
            }
        };
        let is_about_access = matches!(code, Code::WrongOwner | Code::ModeDenies | Code::AclDenies)
            || (code == Code::UnmappedOwner && !entry.inode.uid.is_root());
        let advice = self.group_advice(case, step).filter(|_| is_about_access).unwrap_or(advice);
        self.fault(case, code, step, self.headline(case, operation), why, advice)
    }

    pub(super) fn explain_read_only(&self, case: &CheckCase<'_>, operation: Operation) -> Fault {
        let (resolved, need) = (case.resolved, case.need);
        let step = resolved.mount_point(resolved.last_index);
        let (point, physical) = (resolved.path_of(step), resolved.physical_path());
        let location = match (physical == *case.path, physical == point) {
            (true, true) => "it is".into(),
            (true, false) => format!("it lies in {point}, which is"),
            (false, true) => format!("it is really {physical}, which is"),
            (false, false) => format!("it is really {physical}, and {point} is"),
        };
        let text = match need.role {
            Role::Temporary => format!("mount a tmpfs on {physical}, or point TMPDIR at a writable directory"),
            _ if physical == point => "mount it read-write".into(),
            _ => format!("mount {point} read-write, or mount a writable volume on {physical}"),
        };
        let advice = Advice::for_root(format!("{text}; chown cannot help on a read-only mount"));
        let why = format!("{location} mounted read-only");
        self.fault(case, Code::ReadOnlyMount, step, self.headline(case, operation), why, advice)
    }

    /// Returns the highest of the consecutive ancestors of `step` that deny the user and lie inside a need's tree.
    fn topmost_blocker(&self, case: &CheckCase<'_>, step: usize) -> usize {
        let resolved = case.resolved;
        // Giving the user the directory of a socket or a device does not open that file.
        if self.scope.special_file(resolved, step).is_some() {
            return step;
        }
        let has_contents = |need: &&ResolvedNeed| need.role.is_tree() || need.role == Role::Databases;
        let trees = self.needs.iter().chain([case.need]).filter(has_contents);
        let is_in_a_tree = |path: AbsPath| trees.clone().any(|need| path.starts_with(&need.physical));
        let denies_user = |&above: &usize| {
            let inode = &resolved.steps[above].inode;
            let blocked = self.user.check_step(resolved, above, Operation::Create).err();
            inode.mount == resolved.steps[step].inode.mount
                && !self.scope.protected_ancestors.contains(&inode.id)
                && blocked.is_some_and(|blocked| blocked.denial == Denial::OtherOwner)
                && self.scope.exclusion_at(resolved, above).is_none()
                && is_in_a_tree(resolved.path_of(above))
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
