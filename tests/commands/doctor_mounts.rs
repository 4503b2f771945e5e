//! Mounts, filesystems and id maps.

use crate::shell::*;

#[test]
fn a_read_only_mount_is_blamed_only_where_something_must_be_written() {
    in_box(|| {
        agent("mkdir -p .codex/{skills,sessions} data");
        sh("mkdir /srv/ro; touch /srv/ro/f; for at in .codex/skills data; do mount --bind -o ro /srv/ro $H/$at; done");
        assert_eq!(report(DOCTOR, 0).all(), [""; 0]);
        sh("mount --bind -o ro /srv/ro $H/.codex/sessions");
        report(DOCTOR, 1)
            .only_error("read-only-mount", "~/.codex/sessions")
            .has_no_command()
            .says(&["chown cannot help"]);
    });
}

#[test]
fn a_read_only_root_without_a_temporary_directory_and_roots_database_are_both_found() {
    in_box(|| {
        sh("mkdir -p /srv/r/{etc,proc,dev,usr,home/agent}; cd /srv/r; cp /etc/{passwd,group} etc/; cp /opt/bin/boxhome .
            for link in /lib*; do ln -s usr$link .; done
            mount --bind -o ro /srv/r /srv/r; cd /srv/r; for at in proc dev usr home/agent; do mount --rbind /$at $at; done");
        agent("mkdir .codex");
        sh("touch $H/.codex/state_5.sqlite");
        let found = report("chroot /srv/r /boxhome doctor --json --user agent", 1);
        assert_eq!(found.errors(), ["read-only-mount /", "wrong-owner /home/agent/.codex/state_5.sqlite"]);
        found.finding("read-only-mount", "/").has("path", "/tmp").says(&["tmpfs"]);
    });
}

#[test]
fn noexec_is_an_error_only_for_a_tool_that_runs_programs_there() {
    in_box(|| {
        sh("mount -o remount,noexec /tmp");
        report(&format!("{DOCTOR} --profile git"), 0).finding("noexec-mount", "/tmp").has("severity", "warning");
        report(&format!("{DOCTOR} --profile go"), 1).only_error("noexec-mount", "/tmp").says(&["Go"]);
        report(&format!("GOTMPDIR=$H {DOCTOR} --profile go"), 0);
    });
}

#[test]
fn a_file_that_is_a_mount_can_be_written_but_not_saved_by_rename() {
    in_box(|| {
        agent("touch .claude.json elsewhere");
        sh("mount --bind $H/elsewhere $H/.claude.json");
        report(DOCTOR, 0).finding("file-is-mount", "~/.claude.json").says(&["rename", "mount the directory"]);
        sh("chown root $H/.claude.json");
        let both = report(&format!("{DOCTOR} --exclude elsewhere"), 1).all();
        assert_eq!(both, ["file-is-mount /home/agent/.claude.json", "wrong-owner /home/agent/.claude.json"]);
    });
}

#[test]
fn no_blocks_and_no_inodes() {
    in_box(|| {
        sh("cd /srv; mkdir blocks inodes; mount -t tmpfs -o size=16k t blocks; mount -t tmpfs -o nr_inodes=2 t inodes
            head -c 16k /dev/zero > blocks/f; touch inodes/f; chown agent */f");
        let before = listing("/srv");
        assert_eq!(
            report(&format!("{DOCTOR} /srv/blocks /srv/inodes"), 1).errors(),
            ["no-space /srv/blocks", "no-space /srv/inodes"]
        );
        assert_eq!(listing("/srv"), before);
        // Room for a file, but not for a database with its log.
        sh("truncate -s 8k /srv/blocks/f");
        report(&format!("{DOCTOR} --sqlite /srv/blocks"), 1).only_error("no-space", "/srv/blocks");
        assert_eq!(listing("/srv"), before);
    });
}

#[test]
fn each_operation_that_a_fuse_volume_refuses_is_named() {
    in_box_with(&["bindfs", "strace"], || {
        sh("install -d -o agent /srv/store /srv/volume; bindfs --chmod-deny --rename-deny /srv/store /srv/volume");
        // bindfs cannot refuse locks, so strace stands in for a filesystem that has none.
        let found = report(&format!("{} {DOCTOR} /srv/volume", failing("flock", "ENOLCK")), 1);
        assert_eq!(found.errors(), ["unsupported-operation /srv/volume"; 3]);
        for (finding, operation) in found.findings().iter().zip(["chmod", "lock", "rename"]) {
            Finding(finding).says(&[operation, "fuse"]).has_no_command();
        }
        assert_eq!(sh("ls -A /srv/store"), "");
    });
}

#[test]
fn a_probe_that_cannot_be_removed_is_reported() {
    in_box_with(&["bindfs"], || {
        sh("install -d -o agent /srv/store /srv/volume; bindfs --delete-deny /srv/store /srv/volume");
        let found = report(&format!("{DOCTOR} /srv/volume"), 1);
        found.only_error("unsupported-operation", "/srv/volume").says(&["remove", &sh("ls -A /srv/store")]);
    });
}

#[test]
fn a_fuse_mount_that_admits_only_its_mounter() {
    in_box_with(&["bindfs"], || {
        sh("install -d -o agent /srv/store $H/.codex; bindfs --no-allow-other /srv/store $H/.codex");
        let found = report(DOCTOR, 1);
        assert_eq!(found.findings().len(), 1, "{:#}", found.0);
        found.only_error("unsupported-operation", "~/.codex").says(&["allow_other"]);
    });
}

#[test]
fn the_probe_overrules_the_model() {
    in_box_with(&["bindfs", "setfacl"], || {
        // The mount shows each caller as the owner, as Docker Desktop's shares do.
        sh("mkdir -p /srv/store/sub /srv/volume; touch /srv/store/sub/f; bindfs --mirror=agent /srv/store /srv/volume");
        assert_eq!(report(&format!("{DOCTOR} /srv/volume"), 0).all(), [""; 0]);
    });
}

#[test]
fn a_rename_from_the_temporary_directory_crosses_devices() {
    in_box(|| {
        agent("mkdir -p .claude/tmp");
        report(DOCTOR, 0)
            .finding("cross-device", "/home")
            .has("severity", "warning")
            .says(&["TMPDIR=/home/agent/.claude/tmp"]);
        assert_eq!(report(&format!("TMPDIR=$H/.claude/tmp {DOCTOR}"), 0).all(), [""; 0]);
    });
}

#[test]
fn a_root_owned_volume_inside_a_workspace() {
    in_box(|| {
        sh("install -d -o agent /srv/work /srv/work/node_modules; mount -t tmpfs -o mode=755 t /srv/work/node_modules");
        is_found_and_cured(&format!("{DOCTOR} /srv/work"), "wrong-owner", "/srv/work/node_modules");
    });
}

#[test]
fn a_rootless_map_shows_the_hosts_files_as_nobodys_or_roots() {
    in_box(|| {
        sh("mkdir /srv/roots /srv/work; install -d -o node /srv/hosts; mount --bind /srv/hosts /srv/work");
        let check = as_agent("unshare --user --map-current-user boxhome doctor --json /srv/roots");
        report(&check, 1).only_error("unmapped-owner", "/srv/roots").has_no_command().says(&[
            "65534",
            "keep-id",
            "host's user",
        ]);
        let found = report(&rootless(&format!("{DOCTOR} /srv/work")), 1);
        found
            .only_error("unmapped-owner", "/srv/work")
            .has_no_command()
            .says(&["uid 0 here is 1000 outside", "keep-id"]);
    });
}

/// Runs a command as root of a user namespace that is mapped as rootless Podman maps node's.
pub fn rootless(command: &str) -> String {
    format!(
        "rm -f /run/go; mkfifo -m 666 /run/go
        setpriv --reuid 1000 --regid 1000 --clear-groups unshare --user bash -c 'read < /run/go; exec env \"$@\"' - {command} &
        until [ \"$(readlink /proc/$!/ns/user)\" != \"$(readlink /proc/self/ns/user)\" ]; do sleep 0.01; done
        for map in uid_map gid_map; do printf '0 1000 1\\n1 100000 65536\\n' | dd status=none bs=4k iflag=fullblock of=/proc/$!/$map; done
        echo > /run/go; wait $!"
    )
}
