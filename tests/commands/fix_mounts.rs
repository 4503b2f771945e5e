//! Mounts, and the kernels that do not tell them plainly.

use crate::boxed::RUNSC;
use crate::doctor_mounts::rootless;
use crate::shell::*;

#[test]
fn the_parents_that_a_runtime_made_are_taken_and_its_mount_is_not() {
    in_box_with(&["strace"], || {
        sh("mkdir -p /srv/host $H/.local/share/tool; touch /srv/host/f /srv/file $H/bound
            mount --bind /srv/host $H/.local/share/tool; mount --bind /srv/file $H/bound");
        let before = stamps("/srv");
        // These binds have the home's own st_dev, so only a mount id tells them.
        let without = [("openat2", "ENOSYS"), ("statx,openat2,pidfd_open,close_range", "ENOSYS"), ("statx", "EPERM")];
        for (calls, errno) in without {
            sh("chown root $H/.local $H/.local/share");
            let done = report(&format!("{} {FIX}", failing(calls, errno)), 0);
            assert_eq!(done.all(), ["skipped-mount /home/agent/.local/share/tool", "skipped-mount /home/agent/bound"]);
            assert_eq!(
                (["~/.local", "~/.local/share", "/home"].map(owner), stamps("/srv")),
                ([AGENT, AGENT, 0], before.clone())
            );
        }
    });
}

/// gVisor has neither a mount id in `statx` nor one in `fdinfo`, and cannot chown a symlink through a handle.
#[test]
fn under_gvisor() {
    in_box_with(&["runsc"], || {
        let script =
            "set -e; H=/home/agent; mount -t tmpfs t /home; mkdir -p /home/store $H/.codex/deep $H/.local/share/tool
            touch /home/store/f $H/.codex/deep/f; ln /home/store/f $H/hard; ln -s /home/store $H/link
            mount -t tmpfs -o mode=755 t $H/.local/share/tool
            boxhome doctor --user agent | grep -c 'error.wrong-owner' || true
            boxhome fix --user agent | grep '^[a-z]' | cut -d: -f1; find /home ! -uid 1002 | sort
            boxhome fix --user agent | grep -c 'a symlink or a special file in /home/agent was not changed'
            boxhome doctor --user agent $H/.codex --sqlite $H/.codex | cut -d: -f1";
        let printed = sh(&format!("{RUNSC} bash -c {}", quoted(script)));
        let expected = "1\nwarning[skipped-mount]\nwarning[skipped-hard-link]\nwarning[unsupported-operation]\nok\n\
                        /home\n/home/agent/.local/share/tool\n/home/agent/hard\n/home/agent/link\n/home/store\n/home/store/f\n1\nok";
        assert_eq!(printed, expected);
    });
}

#[test]
fn a_fresh_volume_on_the_home_or_a_tools_directory_is_repaired_once() {
    in_box(|| {
        sh("mkdir -p /srv/{home/.codex,codex/sessions}; mount --bind /srv/home $H; mount --bind /srv/codex $H/.codex");
        assert_eq!(report(FIX, 0).all(), [""; 0]);
        assert_eq!(["/srv/home", "/srv/codex", "/srv/codex/sessions"].map(owner), [AGENT; 3]);
        let before = stamps("/srv");
        assert_eq!((report(FIX, 0).count("changed"), stamps("/srv")), (0, before));
    });
}

#[test]
fn inside_a_mount_only_roots_entries_are_taken_unless_more_are_named() {
    in_box(|| {
        sh(
            "mkdir $H/.npm /srv/v; cd /srv/v; install -d -o node hosts; touch hosts/roots; install -o 77 /dev/null other; mount --bind . $H/.npm",
        );
        let owners = || ["/srv/v", "/srv/v/hosts/roots", "/srv/v/hosts", "/srv/v/other"].map(owner);
        report(FIX, 0).finding("skipped-mount", "~/.npm/hosts").says(&["--from-owner 1000"]);
        assert_eq!(owners(), [AGENT, AGENT, NODE, 77]);
        report(&format!("{FIX} --from-owner node"), 0);
        assert_eq!(owners(), [AGENT, AGENT, AGENT, 77]);
        report(&format!("{FIX} $H/.npm"), 0);
        assert_eq!(owners(), [AGENT; 4]);
        report(&format!("{FIX} --from-owner nod"), 2).failed_with("unknown-user", &["`node`"]);
    });
}

#[test]
fn a_mount_that_the_user_moved_to_a_tools_path_is_entered_only_if_empty() {
    in_box(|| {
        agent("mkdir -p bait/opencode .cache/opencode");
        sh("mkdir -p /srv/host /srv/empty/lost+found; touch /srv/host/f
            mount --bind /srv/host $H/bait/opencode; mount --bind /srv/empty $H/.cache/opencode");
        agent("mv bait .config");
        report(FIX, 1).finding("skipped-mount", "~/.config/opencode").says(&["could have moved"]);
        assert_eq!(["/srv/host", "/srv/host/f", "/srv/empty"].map(owner), [0, 0, AGENT]);
    });
}

#[test]
fn a_large_read_only_mount_is_not_entered_and_takes_one_line() {
    in_box(|| {
        sh(
            "mkdir /srv/big; touch /srv/big/{1..2000}; install -d -o agent $H/data; mount --bind -o ro /srv/big $H/data",
        );
        let done = report(FIX, 0);
        assert_eq!((done.all(), done.count("scanned")), (vec![format!("skipped-mount {HOME}/data")], 2));
        assert_eq!(sh("boxhome fix --user agent | grep -c data"), "1");
        done.finding("skipped-mount", "~/data").says(&["read-only"]);
    });
}

#[test]
fn a_correct_home_in_a_lower_layer_is_not_copied_up() {
    in_box(|| {
        sh("cd /srv; mkdir -p lower/agent/.codex/sessions upper work; touch lower/agent/.codex/{state_5.sqlite,installation_id,sessions/{1..500}}
            chown -R agent:agent lower/agent; mkdir lower/agent/links; touch lower/agent/links/a; ln lower/agent/links/{a,b}
            mount -t overlay overlay -o lowerdir=lower,upperdir=upper,workdir=work /home");
        assert_eq!(report(&format!("{FIX} --exclude links"), 0).count("changed"), 0);
        assert_eq!(sh("ls -A /srv/upper"), "");
        // A copy-up breaks hard links, so each name needs a chown of its own.
        assert_eq!(report(FIX, 0).count("changed"), 3);
        assert_eq!(["~/links/a", "~/links/b"].map(owner), [AGENT; 2]);
    });
}

#[test]
fn a_filesystem_that_refuses_chown_fails_the_run_only_if_the_user_cannot_write() {
    in_box_with(&["bindfs"], || {
        sh(
            "mkdir -p /srv/store/sub $H/.npm; touch /srv/store/sub/{1..30}; bindfs --chown-deny --perms=a+rwX /srv/store $H/.npm",
        );
        let done = report(FIX, 0);
        assert_eq!((done.count("changed"), done.findings().len()), (0, 1));
        Finding(&done.findings()[0]).has("code", "unsupported-operation").says(&["can write"]);
        for manner in ["--chown-deny", "--chown-ignore"] {
            sh(&format!("umount $H/.npm; bindfs {manner} /srv/store $H/.npm"));
            let failed = report(FIX, 1);
            failed.finding("change-failed", "~/.npm").has_no_command();
            failed.finding("wrong-owner", "~/.npm").has_no_command();
            assert_eq!(failed.count("changed"), 0);
        }
    });
}

#[test]
fn a_host_directory_under_a_rootless_map_is_not_taken_from_the_hosts_user() {
    in_box(|| {
        // In the namespace, node is root and 101001 is the agent.
        sh(
            "chown 101001 $H; install -d -o node -g node /srv/host $H/.codex $H/stray; mount --bind /srv/host $H/.codex",
        );
        report(&rootless(FIX), 1).finding("skipped-mount", "~/.codex").says(&["keep-id"]);
        assert_eq!((owner("/srv/host"), owner("~/stray")), (NODE, 101001));
    });
}
