//! The command runs as it would have.

use crate::shell::*;
use crate::tracing::*;

#[test]
fn streams_descriptors_environment_and_status_are_the_commands_own() {
    in_box(|| {
        let look =
            "cat; echo err >&2; echo three >&3; ls /proc/self/fd; env | sort | grep -v ^_=; umask; pwd; ulimit -n
            grep SigBlk /proc/self/status; trap; printf '[%s]' \"$@\"; exit 7";
        let with = |prefix: &str| {
            let ran = run(&format!(
                "trap '' HUP PIPE; ulimit -Sn 500; echo in | as-agent {prefix} bash -c {} - '' --json $'\\xc3\\xa9' 3>&1",
                quoted(look)
            ));
            (ran.status, ran.out, ran.err)
        };
        assert_eq!(with(&format!("{WHY} --")), with(""));
        assert_eq!(with("").0, 7);
        let healthy = run("boxhome why echo --all");
        assert_eq!((healthy.status, &*healthy.out, &*healthy.err), (0, "--all\n", ""));
        assert!(
            run("boxhome why -- false")
                .err
                .contains("exited 1 as root (uid 0, the caller); no file operation was refused")
        );
    });
}

#[test]
fn a_closed_stream_stays_closed() {
    in_box(|| {
        let look = "for n in 0 1 2; do if [ -e /proc/$$/fd/$n ]; then open=$open$n; fi; done; echo $open > open";
        for (closing, open) in [("<&-", "12"), (">&-", "02"), ("<&- >&- 2>&-", "")] {
            assert_eq!(agent(&format!("{WHY} -- sh -c {} {closing}; cat open", quoted(look))), open);
        }
    });
}

#[test]
fn a_command_that_does_not_start() {
    in_box(|| {
        agent("touch plain; echo 'echo no shebang' > bare; chmod +x bare; echo 'user = [' > bad.toml");
        let start = |rest: &str, status| reported(&as_agent(&format!("{WHY} {rest}")), status);
        start("-- no-such-program", 127).failed_with("io", &["no-such-program", "not on PATH"]);
        start("-- ./no-such-program", 127);
        start("-- ./plain", 126).only_error("mode-denies", "~/plain");
        start("-- /srv", 126);
        start("--config bad.toml -- touch ran", 125).failed_with("bad-contract", &["bad.toml"]);
        start("--user node -- touch ran", 125).failed_with("refused", &["only root"]);
        report("boxhome why --json", 125).failed_with("usage", &["COMMAND"]);
        assert_eq!(agent("boxhome why -- ./bare; ls"), "no shebang\nbad.toml\nbare\nplain");
        let unwritten = run(&as_agent("boxhome why --report /srv/why.json -- true"));
        assert!(unwritten.status == 1 && unwritten.err.contains("cannot write the report"), "{unwritten:?}");
    });
}

#[test]
fn root_runs_it_as_the_user_and_is_not_the_tracer() {
    in_box(|| {
        let look = r#"echo $(id) $HOME $USER; ps -o user= -p $(awk '/TracerPid/ { print $2 }' /proc/self/status)"#;
        let expected = "uid=1002(agent) gid=1002(agent) groups=1002(agent),900(tools) /home/agent agent\nagent";
        assert_eq!(sh(&format!("boxhome why --user agent -- sh -c {}", quoted(look))), expected);
        assert_eq!(sh("SUDO_USER=agent boxhome why -- id -u"), "0");
    });
}

#[test]
fn a_setuid_program_gains_nothing_and_neither_does_a_setuid_boxhome() {
    in_box(|| {
        sh("install -m 4755 /usr/bin/id /opt/bin/boxhome /srv");
        assert_eq!(agent("/srv/id -u; boxhome why -- /srv/id -u"), "0\n1002");
        why("/srv/id no-such-user", 1).finding("not-traced", "~").says(&["id may have failed", "setuid"]);
        is_quiet("/srv/id; /usr/bin/id no-such-user || true");
        assert_eq!(reported(&format!("{WHY} -- as-agent /srv/id no-such-user"), 1).all(), [""; 0]);
        for arguments in ["why -- id", "--launch 3 3<&0", "--trace"] {
            let ran = run(&as_agent(&format!("/srv/boxhome {arguments}")));
            assert_eq!((ran.status, &*ran.out), (125, ""));
        }
    });
}

#[test]
fn a_daemon_outlives_the_command_and_keeps_working() {
    in_box(|| {
        let daemon = format!("{}; mkdir made; sh -c 'echo works > made/file'", until("test -e go"));
        // The pipe to `cat` ends only if the tracer that stays behind does not hold it.
        let start = format!(
            "boxhome why -- setsid -f bash -c {} 3>&1 2>&1 | cat",
            quoted(&format!("exec >&- 2>&- 3>&-; {daemon}"))
        );
        agent(&format!("{start}; pgrep -x why-tracer; touch go; {}", until("grep -qs works made/file")));
        sh(&until("! pgrep -x why-tracer"));
        for (script, is_left) in [("sleep 9 <&- >&- 2>&- &", true), ("true & wait", false)] {
            assert_eq!(why(script, 0).0["summary"]["left_running"], is_left);
        }
    });
}

#[test]
fn as_process_1_it_reaps_orphans_and_still_reports() {
    in_box(|| {
        let script = format!("(true &); {}; mkdir /srv/x", until("[ $(ps -o pid= --ppid 1 | wc -l) = 2 ]"));
        let boxed = format!("unshare --pid --fork --mount-proc as-agent {WHY} -- bash -ec {}", quoted(&script));
        reported(&boxed, 1).only_error("wrong-owner", "/srv");
    });
}

#[test]
fn the_library_leaves_the_callers_other_children_alone() {
    in_box(|| {
        let mut other = std::process::Command::new("true").spawn().unwrap();
        let mut request = boxhome::WhyRequest::default();
        request.command = ["sh", "-c", "mkdir /srv/x 2>&-; exit 3"].map(Into::into).into();
        (request.user, request.program) = (Some("agent".into()), Some("/opt/bin/boxhome".into()));
        let report = boxhome::why(&request);
        assert_eq!((report.exit_status(), report.findings[0].code), (3, boxhome::Code::WrongOwner));
        assert_eq!(report.findings[0].refused.as_ref().unwrap().operation, "mkdir");
        assert!(other.wait().unwrap().success() && rustix::process::geteuid().is_root());
        assert_eq!(boxhome::why(&boxhome::WhyRequest::default()).exit_status(), 125);
    });
}
