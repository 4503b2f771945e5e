//! A refusal inside a sandbox that the command starts, and `why` itself inside one.

use crate::shell::*;
use crate::tracing::*;

#[test]
fn a_path_is_resolved_in_the_mounts_of_its_process_after_they_have_gone() {
    in_box_with(&["bwrap", "busybox"], || {
        agent("mkdir work other; ln -s /mnt/shut work/link");
        sh("mkdir $H/work/theirs");
        let bwrap = "bwrap --ro-bind / / --unshare-pid --proc /proc --tmpfs /mnt --bind ~/work /mnt/work --ro-bind ~/other /mnt/shut --chdir /mnt/work";
        is_quiet(&format!("{bwrap} touch fine"));
        let found = why(&format!("{bwrap} touch link/x theirs/y"), 1);
        assert_eq!(found.errors(), ["read-only-mount /mnt/shut", "wrong-owner /mnt/work/theirs"]);
        found
            .finding("read-only-mount", "/mnt/shut")
            .has("path", "/mnt/work/link/x")
            .has("physical_path", "/mnt/shut/x");
        // That name means nothing out here, and the owner is root although the sandbox hides it.
        found.finding("wrong-owner", "/mnt/work/theirs").has_no_command().says(&["belongs to root"]);

        sh("mkdir -p /srv/jail/{bin,data,home}; cp /bin/busybox /srv/jail/bin");
        let jailed = format!(
            "{WHY} -- chroot --userspec 1002:1002 /srv/jail /bin/busybox sh -c 'cd home; echo > ../../../data/x'"
        );
        reported(&jailed, 1).only_error("wrong-owner", "/data").has_no_command().has("path", "/data/x");
    });
}

#[test]
fn around_and_inside_the_sandbox_of_codex() {
    in_box_with(&["codex", "git", "sqlite3"], || {
        sh("offline-agents");
        agent("mkdir -p .codex main/sqlite; git init -q clone; ln -s ~/main/sqlite clone/sqlite");
        let sandbox = r#"codex sandbox -c 'sandbox_mode="workspace-write"'"#;
        is_quiet(&format!("cd clone; {sandbox} -- sh -c 'git status; touch new'"));
        let create = "sh -c 'sqlite3 sqlite/app.db \"create table t(a)\" || exit 1'";
        let found = why(&format!("cd clone; {sandbox} -- {create}"), 1);
        let root = r#""/home/agent/main/sqlite""#;
        found.only_error("read-only-mount", "/home").has_no_command().says(&["writable_roots", root, "escalated"]);
        assert_eq!(found.0["sandbox"]["kind"], "codex");

        // Its seccomp filter refuses ptrace.
        let inside = reported(&as_agent(&format!("cd clone; {sandbox} -- {WHY} -- {create}")), 1);
        inside.finding("not-traced", "~/clone");
        is_quiet(&format!("cd clone; {sandbox} -c 'sandbox_workspace_write.writable_roots=[{root}]' -- {create}"));
    });
}

#[test]
fn the_sandbox_of_claude_code() {
    in_box_with(&["claude", "bwrap", "socat"], || {
        sh("offline-agents");
        agent("mkdir work other");
        let call = r#"cd work; claude -p --settings '{"sandbox": {"enabled": true}}' --allowedTools Bash -- 'RUN[touch fine ../other/x]'"#;
        let found = why(call, 0);
        assert_eq!(found.all().len(), 1, "{:#}", found.0);
        found.only_error("read-only-mount", "/home").says(&["touch cannot", "allowWrite", r#""/home/agent/other""#]);
    });
}

#[test]
fn landlock_that_the_command_applies_gets_no_chown() {
    in_box(|| {
        // It handles making directories, and grants nothing.
        let program = "import ctypes; call = ctypes.CDLL(None).syscall
assert call(446, call(444, ctypes.byref(ctypes.c_uint64(1 << 7)), 8, 0), 0) == 0
os.mkdir('new')";
        why(&python(program), 1).only_error("sandbox-denies", "~").has_no_command().says(&["Landlock"]);
    });
}

#[test]
fn where_ptrace_or_seccomp_is_refused_the_command_runs_and_the_contract_is_checked() {
    in_box_with(&["strace"], || {
        sh("mkdir $H/.codex");
        for errno in ["EPERM", "ENOSYS"] {
            let untraced = format!("{} {WHY} --", failing("ptrace", errno));
            let ran = run(&as_agent(&format!("{untraced} echo fine")));
            assert!(ran.status == 0 && ran.out == "fine\n" && ran.err.contains("runs untraced"), "{ran:?}");
            assert_eq!(reported(&as_agent(&format!("{untraced} true")), 0).all(), ["not-traced /home/agent"]);
            let failed = reported(&as_agent(&format!("{untraced} sh -c 'exit 7'")), 7);
            failed.only_error("wrong-owner", "~/.codex");
            failed.finding("not-traced", "~").says(&["ptrace", "the contract was checked"]);
            assert_eq!(failed.0["summary"]["traced"], false);
        }
        // The kernel takes only so many filters, so one more is refused.
        let full = python(&format!(
            "import ctypes, struct; prctl = ctypes.CDLL(None).prctl; prctl(38, 1, 0, 0, 0)
for size in (4000, 200, 1):
 code = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000) * size)
 while prctl(22, 2, struct.pack('HP', size, ctypes.addressof(code))) == 0: pass
os.execvp('boxhome', '{WHY} -- sh -c'.split() + ['(sleep 0.3; touch outlived) <&- >&- 2>&- & false'])"
        ));
        reported(&as_agent(&full), 1).finding("not-traced", "~").says(&["seccomp says"]);
        agent(&until("test -e outlived"));
    });
}

#[test]
fn inside_another_why_it_runs_untraced_and_the_outer_one_explains() {
    in_box(|| {
        let found = why("boxhome why --report inner.json -- mkdir /srv/x", 1);
        assert_eq!(found.all(), ["wrong-owner /srv"]);
        assert_eq!(report("cat $H/inner.json; exit 1", 1).all(), ["not-traced /home/agent"]);
    });
}

#[test]
fn under_gvisor() {
    in_box_with(&["runsc"], || {
        let script = "mount -t tmpfs t /home; mkdir -p /home/agent/theirs; chown 1002 /home/agent; cd /home/agent
            boxhome why --json --user agent -- sh -c 'touch fine theirs/x'";
        let found = report(
            &format!("runsc --network=none --ignore-cgroups --root /tmp/runsc do bash -c {}", quoted(script)),
            1,
        );
        found.only_error("wrong-owner", "~/theirs").says(&["touch cannot create"]);
    });
}

/// Docker's root has no CAP_SYS_PTRACE or CAP_SYS_ADMIN. The image is the machine's own programs, mounted read-only.
#[test]
fn as_the_first_process_of_a_docker_container() {
    in_box_with(&["dockerd"], || {
        sh("engine docker; mkdir -p image/{etc,home/agent/.npm}; cd image; chown 1002 home/agent; cp -P /bin /lib* .
            cp /etc/{passwd,group} etc; tar -c . | docker import - image");
        let run = "docker run --rm --network none -v /usr:/usr:ro -v /opt:/opt:ro";
        for (for_docker, for_why) in [("", "--user agent"), ("--user agent --cap-drop ALL", "")] {
            let command = format!("/opt/bin/boxhome why --json {for_why} -- touch /home/agent/.npm/x");
            report(&format!("{run} {for_docker} image {command}"), 1)
                .only_error("wrong-owner", "~/.npm")
                .says(&["touch"]);
        }
    });
}
