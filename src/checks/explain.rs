//! From a refusal to its cause, in words.

use std::iter;

use rustix::io::Errno;

use super::{Case, Checker};
use crate::access::rights::{Blocked, Denial};
use crate::access::trail::End;
use crate::model::code::Code;
use crate::model::contract::{Origin, Role};
use crate::model::fault::{Advice, Cure, Fault};
use crate::model::name::{AbsPath, escape, quote};
use crate::model::report::SandboxKind;
use crate::model::trial::{Operation, Refusal};
use crate::model::view::{Inode, View};

impl<V: View> Checker<'_, V> {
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

    /// The path, and who needs it.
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

    fn what(&self, case: &Case<'_>, operation: Operation) -> String {
        let verb = match (&case.trail.end, operation) {
            (End::Unreadable(_), _) => "reach",
            (_, Operation::Chmod) if case.demand.need.role == Role::PrivateTemporary => "use",
            (End::Missing { .. }, Operation::Create | Operation::MakeFolder) => "create",
            _ => operation.verb(),
        };
        format!("{} cannot {verb} {}", self.contract.user, self.subject(case))
    }

    /// Explains what the model denies.
    pub(super) fn denied(&self, case: &Case<'_>, operation: Operation, blocked: Blocked) -> Fault {
        let (user, trail) = (&self.contract.user, case.trail);
        let step = if blocked.denial == Denial::Owner { self.topmost(case, blocked.step) } else { blocked.step };
        let (entry, blocker) = (&trail.steps[step], trail.path_of(step));
        let (mode, shown) = (entry.inode.mode, quote(blocker.as_os_str()));
        let is_fixed_in_place = self.is_fixed_in_place(case, step);
        let (code, why, advice) = match blocked.denial {
            Denial::Owner | Denial::NotOwner if self.is_beyond_the_id_map(case, step) => {
                let why = format!(
                    "{blocker} belongs to someone outside this user namespace, and shows as uid {}; {}",
                    entry.inode.uid, self.user.map
                );
                let text = format!(
                    "start the box so that the host's user is {user} inside it, as with `podman run --userns=keep-id:uid={},gid={}`. \
                     Do not chown it: that would take the files away from the host's user",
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
                let advice = match is_masked && is_fixed_in_place {
                    true => Advice::for_root("raise the mask again, which also restores the ACL's other grants")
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
                let advice = match is_fixed_in_place {
                    true => {
                        Advice::for_root("if the flag is not meant, clear it").with(Cure::ClearFlags(blocker.clone()))
                    }
                    false => Advice::for_root(format!(
                        "if the flag is not meant, stop the agent, which could redirect this path, and run `chattr -ia {shown}`"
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
        self.fault(case, code, step, self.what(case, operation), why, advice)
    }

    /// Explains what the kernel refused although the model allows it.
    pub(super) fn refused(&self, case: &Case<'_>, refusal: &Refusal) -> Fault {
        let (trail, reason) = (case.trail, &refusal.reason);
        let (mount, top) = (&trail.last().mount, trail.mount_point(trail.at));
        let point = trail.path_of(top);
        let errno = refusal.errno.map(Errno::from_raw_os_error);
        let is_denial = matches!(errno, Some(Errno::ACCESS | Errno::PERM));
        // Landlock never refuses these, so a filesystem that has its own rules is the likelier cause.
        let is_landlock = self.confinement.landlock
            && !matches!(refusal.operation, Operation::Chmod | Operation::ChmodNew | Operation::Lock);
        let allowed = format!("its owner and mode allow it, but the kernel says \"{reason}\"");
        let (code, step, why, advice) = match (errno, &self.confinement.module) {
            (Some(Errno::ROFS), _) => return self.read_only(case, refusal.operation),
            (Some(Errno::NOSPC | Errno::DQUOT), _) => {
                let why = format!("the filesystem at {point} says \"{reason}\"");
                let text = format!(
                    "free some space or enlarge it; `df -h {0}` and `df -i {0}` show whether blocks or inodes ran out",
                    quote(point.as_os_str())
                );
                (Code::NoSpace, top, why, Advice::for_user(text))
            }
            (_, Some(module)) if is_denial && !is_landlock && !mount.is_remote() => {
                let label = self
                    .view
                    .label(&self.resolve(case.path).node)
                    .map(|label| format!("; the path's label is {}", escape(label)))
                    .unwrap_or_default();
                let text = match module.starts_with("SELinux") {
                    true => {
                        "relabel it for the box, as a volume's `:z` option does; `ausearch -m avc` on the host shows the denial"
                    }
                    false => "allow the path in that profile; the host's kernel log shows the denial",
                };
                (
                    Code::SecurityModule,
                    trail.at,
                    format!("{allowed}; this process is confined by {module}{label}"),
                    Advice::for_root(text),
                )
            }
            _ if is_denial && (is_landlock || !mount.is_remote()) => {
                let cause = if is_landlock {
                    "a Landlock ruleset confines this process"
                } else {
                    "a sandbox or a security policy is in the way"
                };
                let text = "grant the path in the policy of the sandbox that started this process; owners and modes are not the cause";
                (Code::SandboxDenies, trail.at, format!("{allowed}; {cause}"), Advice::for_user(text))
            }
            _ => {
                let kind =
                    if mount.filesystem.is_empty() { String::new() } else { format!("{} ", escape(&mount.filesystem)) };
                let why = format!("the {kind}filesystem at {point} fails to {}: {reason}", refusal.operation.name());
                let text = "keep these files on a local filesystem, or change how this one is mounted; no change of owner helps";
                (Code::UnsupportedOperation, top, why, Advice::for_user(text))
            }
        };
        self.fault(case, code, step, self.what(case, refusal.operation), why, advice)
    }

    fn read_only(&self, case: &Case<'_>, operation: Operation) -> Fault {
        let (trail, need) = (case.trail, &case.demand.need);
        let step = trail.mount_point(trail.at);
        let (point, physical) = (trail.path_of(step), trail.physical());
        let lies = match (physical == *case.path, physical == point) {
            (true, true) => "it is".into(),
            (true, false) => format!("it lies in {point}, which is"),
            (false, true) => format!("it is really {physical}, which is"),
            (false, false) => format!("it is really {physical}, and {point} is"),
        };
        let text = match need.role {
            Role::Temporary => format!("mount a tmpfs on {physical}, or point TMPDIR at a writable folder"),
            _ if physical == point => "mount it read-write".into(),
            _ => format!("mount {point} read-write, or mount a writable volume on {physical}"),
        };
        let advice = Advice::for_root(format!("{text}; chown cannot help on a read-only mount"));
        self.fault(
            case,
            Code::ReadOnlyMount,
            step,
            self.what(case, operation),
            format!("{lies} mounted read-only"),
            advice,
        )
    }

    /// Completes a fault with all the paths that its cause blocks.
    pub(super) fn for_all_paths(&self, mut fault: Fault, paths: &[AbsPath]) -> Fault {
        let others: Vec<_> = paths
            .iter()
            .filter(|path| !fault.physical.starts_with(path) && !path.starts_with(&fault.physical))
            .collect();
        if !others.is_empty() && matches!(fault.code, Code::ReadOnlyMount | Code::NoSpace | Code::NoexecMount) {
            let named: Vec<_> = others
                .iter()
                .take(5)
                .map(ToString::to_string)
                .chain((others.len() > 5).then(|| "more".into()))
                .collect();
            fault.why += &format!("; that also stops {}", named.join(", "));
        }
        if let (Some(agent), Code::ReadOnlyMount | Code::SandboxDenies) = (self.confinement.agent(), fault.code) {
            let (name, setting) = match agent {
                SandboxKind::Codex => ("Codex", "sandbox_workspace_write.writable_roots in Codex's config.toml"),
                _ => ("Claude Code", "sandbox.filesystem.allowWrite in Claude Code's settings"),
            };
            let is_read_only =
                self.confinement.sandbox.as_ref().is_some_and(|sandbox| sandbox.mode.as_deref() == Some("read-only"));
            let mode = if is_read_only { "set sandbox_mode to \"workspace-write\" and " } else { "" };
            let roots: Vec<_> =
                paths.iter().map(|path| format!("\"{}\"", escape(path.as_os_str()).replace('"', "\\\""))).collect();
            let exists =
                if paths.iter().all(|path| self.resolve(path).is_found()) { "" } else { ", and it must exist" };
            fault.why += &format!("; this runs inside the sandbox of {name}");
            fault.advice = Advice::for_user(format!(
                "either {mode}add {} to {setting} (the resolved path, never a link's own{exists}), \
                 or run the command again with escalated permissions, outside the sandbox. The choice is yours",
                roots.join(", ")
            ));
        }
        fault
    }

    /// The highest of an unbroken chain of folders that shut the user out, within the paths in question.
    fn topmost(&self, case: &Case<'_>, step: usize) -> usize {
        let trail = case.trail;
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
        };
        iter::once(step).chain(trail.upwards(step).skip(1).take_while(is_shut)).last().unwrap_or(step)
    }

    /// Inside an agent's sandbox every other owner is hidden, which says nothing about the host.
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

pub fn rwx(bits: u8) -> String {
    [(4, 'r'), (2, 'w'), (1, 'x')].into_iter().map(|(bit, letter)| if bits & bit != 0 { letter } else { '-' }).collect()
}
