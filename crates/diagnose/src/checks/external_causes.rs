//! Explains failures that owners and modes do not cause: mounts, filesystems, sandboxes and security modules.

use boxhome_fs::access::{Operation, ResolveEnd};
use boxhome_fs::{AbsPath, Advice, Code, Fault, View, escape, quote};

use rustix::io::Errno;

use super::{CheckCase, Checker, draw};
use crate::prober::ProbeFailure;
use crate::sandbox::SandboxKind;

impl<V: View> Checker<'_, V> {
    /// Builds the fault for an operation that the kernel refused although the model allows it.
    pub(super) fn explain_failure(&self, case: &CheckCase<'_>, failure: &ProbeFailure) -> Fault {
        if let Some(fault) = self.inaccessible_mount(case, failure) {
            return fault;
        }
        let (resolved, reason) = (case.resolved, &failure.reason);
        let (mount, top) = (&resolved.last().mount, resolved.mount_point(resolved.last_index));
        let point = resolved.path_of(top);
        let errno = failure.errno.map(Errno::from_raw_os_error);
        let is_denial = matches!(errno, Some(Errno::ACCESS | Errno::PERM));
        // Landlock never denies these operations, so a filesystem with its own rules is the likelier cause.
        let is_landlock = self.confinement.landlock
            && !matches!(failure.operation, Operation::Chmod | Operation::ChmodNew | Operation::Lock);
        let allowed = format!("its owner and mode allow it, but the kernel says \"{reason}\"");
        let (code, step, why, advice) = match (errno, &self.confinement.module) {
            (Some(Errno::ROFS), _) => return self.explain_read_only(case, failure.operation),
            (Some(Errno::NOSPC | Errno::DQUOT), _) => {
                let why = format!("the filesystem at {point} says \"{reason}\"");
                let text = format!(
                    "free some space or enlarge it; `df -h {0}` and `df -i {0}` show whether blocks or inodes ran out",
                    quote(point.as_os_str())
                );
                (Code::NoSpace, top, why, Advice::for_user(text))
            }
            (_, Some(module)) if is_denial && !is_landlock && !mount.is_remote() => {
                let label = self.view.selinux_label(&self.resolve(case.path).node);
                let label = label.map(|label| format!("; the path's label is {}", escape(label))).unwrap_or_default();
                let why = format!("{allowed}; this process is confined by {module}{label}");
                let text = if module.starts_with("SELinux") {
                    "relabel it for the box, as a volume's `:z` option does; `ausearch -m avc` on the host \
                     shows the denial"
                } else {
                    "allow the path in that profile; the host's kernel log shows the denial"
                };
                (Code::SecurityModule, resolved.last_index, why, Advice::for_root(text))
            }
            _ if is_denial && (is_landlock || !mount.is_remote()) => {
                let cause = match is_landlock {
                    true => "a Landlock ruleset confines this process",
                    false => "a sandbox or a security policy is in the way",
                };
                let text = "grant the path in the policy of the sandbox that started this process; \
                            owners and modes are not the cause";
                (Code::SandboxDenies, resolved.last_index, format!("{allowed}; {cause}"), Advice::for_user(text))
            }
            _ => {
                let kind =
                    if mount.filesystem.is_empty() { String::new() } else { format!("{} ", escape(&mount.filesystem)) };
                let why = format!("the {kind}filesystem at {point} fails to {}: {reason}", failure.operation.name());
                let text = "keep these files on a local filesystem, or change how this one is mounted; \
                            no change of owner helps";
                (Code::UnsupportedOperation, top, why, Advice::for_user(text))
            }
        };
        self.fault(case, code, step, self.headline(case, failure.operation), why, advice)
    }

    /// The fault for a mount on which even `stat` fails, so that the resolution ends at its parent.
    fn inaccessible_mount(&self, case: &CheckCase<'_>, failure: &ProbeFailure) -> Option<Fault> {
        let resolved = case.resolved;
        let name = resolved.unresolved.first().filter(|_| matches!(resolved.end, ResolveEnd::Unreadable(_)))?;
        let point = resolved.path_of(resolved.last_index).join(name);
        let filesystem = self.view.filesystem_at(&point)?;
        let why = format!("the {} mount at {point} answers \"{}\"", escape(&filesystem), failure.reason);
        let advice = Advice::for_root(match filesystem.starts_with("fuse") && failure.errno == Some(libc::EACCES) {
            true => "mount it with `-o allow_other`, or as the user: FUSE otherwise admits only whoever mounted it",
            false => "see that its server is running, and mount it again",
        });
        let what = self.headline(case, failure.operation);
        let fault = self.fault(case, Code::UnsupportedOperation, resolved.last_index, what, why, advice);
        Some(Fault { blocker: point, diagram: draw(self.accounts, resolved, resolved.steps.len()), ..fault })
    }

    /// Adds to a fault's explanation the other paths that its cause blocks.
    pub(super) fn add_blocked_paths(&self, mut fault: Fault, paths: &[AbsPath]) -> Fault {
        let own = &fault.physical_path;
        let others: Vec<_> = paths.iter().filter(|path| !own.starts_with(path) && !path.starts_with(own)).collect();
        if !others.is_empty() && matches!(fault.code, Code::ReadOnlyMount | Code::NoSpace | Code::NoexecMount) {
            let named: Vec<_> = others.iter().take(5).map(ToString::to_string).collect();
            let more = if others.len() > named.len() { ", more" } else { "" };
            fault.why += &format!("; that also stops {}{more}", named.join(", "));
        }
        if let (Some(agent), Code::ReadOnlyMount | Code::SandboxDenies) = (self.confinement.agent(), fault.code) {
            self.advise_on_sandbox(&mut fault, agent, paths);
        }
        fault
    }

    /// Advises either widening the agent's sandbox or running outside it. The choice is left to the user.
    fn advise_on_sandbox(&self, fault: &mut Fault, agent: SandboxKind, paths: &[AbsPath]) {
        let (name, setting) = match agent {
            SandboxKind::Codex => ("Codex", "sandbox_workspace_write.writable_roots in Codex's config.toml"),
            _ => ("Claude Code", "sandbox.filesystem.allowWrite in Claude Code's settings"),
        };
        let is_read_only =
            self.confinement.sandbox.as_ref().is_some_and(|sandbox| sandbox.mode.as_deref() == Some("read-only"));
        let mode = if is_read_only { "set sandbox_mode to \"workspace-write\" and " } else { "" };
        let roots: Vec<_> =
            paths.iter().map(|path| format!("\"{}\"", escape(path.as_os_str()).replace('"', "\\\""))).collect();
        let exists = if paths.iter().all(|path| self.resolve(path).is_found()) { "" } else { ", and it must exist" };
        let purpose = match self.contract.is_whole {
            true => {
                ". The sandbox closes the home on purpose, so first check only what the job needs: `boxhome doctor \
                 PATH`"
            }
            false => "",
        };
        fault.why += &format!("; this runs inside the sandbox of {name}");
        fault.advice = Advice::for_user(format!(
            "either {mode}add {} to {setting} (the resolved path, never a symlink's own{exists}), \
             or run the command again with escalated permissions, outside the sandbox{purpose}",
            roots.join(", ")
        ));
    }

    /// Warns if a tool's own sandbox cannot start because user namespaces are unavailable.
    pub(super) fn check_namespaces(&self) {
        let Some(tool) = self.contract.sandboxed_tool.as_ref().filter(|_| self.confinement.sandbox.is_none()) else {
            return;
        };
        let Some(failure) = self.prober.and_then(|prober| prober.namespace_failure()) else { return };
        let what = format!("the sandbox of {tool} cannot start for {}", self.contract.user);
        let advice = Advice::for_root(
            "whoever runs the box can allow user namespaces: look at its seccomp and AppArmor profiles, and at the \
             sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns. Or treat the box \
             itself as the sandbox, and turn off the agent's own",
        );
        let path = AbsPath::root().join("proc/self/ns/user");
        self.report(Fault::warning(Code::SandboxUnavailable, &path, what, failure, advice));
    }
}
