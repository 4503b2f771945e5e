//! The worker, signals and the gated command.

use crate::shell::*;

#[test]
fn the_gate_runs_the_command_only_after_a_pass_and_takes_its_status() {
    in_box(|| {
        let passed = run(&as_agent("echo in | boxhome doctor --sqlite db -- sh -c 'cat; exit 7'"));
        assert_eq!((passed.status, passed.out.as_str()), (7, "in\n"));
        let status = |line: &str| run(&as_agent(line)).status;
        assert_eq!(status("boxhome doctor /srv -- touch ran"), 125);
        assert_eq!(status("boxhome doctor --profile nope -- touch ran"), 125);
        assert_eq!(status("boxhome doctor --nope -- touch ran"), 125);
        assert_eq!(status("boxhome doctor . -- /etc/passwd"), 126);
        assert_eq!(status("boxhome doctor . -- no-such-command"), 127);
        assert_eq!(sh("ls -A $H"), "");
    });
}

#[test]
fn the_gated_command_gets_the_signal_state_that_it_would_have_had() {
    in_box(|| {
        // The real-time signals are left out: glibc keeps two of them for itself.
        let show = "sed -nE 's/^(Sig(Blk|Ign):).*(.{7})$/\\1\\3/p; /NoNewPrivs/p' /proc/self/status";
        assert_eq!(agent(&format!("boxhome doctor -- {show}")), agent(show));
    });
}

#[test]
fn a_signal_in_the_middle_of_a_probe_leaves_nothing_behind() {
    in_box_with(&["strace"], || {
        agent("mkdir db");
        let slow = "strace -f -qq -o /dev/null -e trace=unlinkat -e inject=unlinkat:delay_enter=1500ms:when=1";
        for (signal, number) in [("INT", 2), ("TERM", 15)] {
            for caller in ["", "as-agent"] {
                let script = format!(
                    "set -m; {slow} sh -c 'echo $$ > /run/pid; exec {caller} boxhome doctor --user agent --sqlite $H/db' &
                    until [ -n \"$(ls -A $H/db)\" ]; do :; done
                    kill -{signal} $(cat /run/pid); while [ -e /proc/$(cat /run/pid)/exe ]; do :; done
                    ls -A $H/db; wait $!"
                );
                let ran = run(&script);
                assert_eq!((ran.status, ran.out.as_str()), (128 + number, ""), "{signal} to `{caller}`: {}", ran.err);
            }
        }
    });
}

/// Starts `doctor` as root, holds its worker at the first probe, and runs `script` with that pid in `$W`.
fn with_a_paused_worker(script: &str) -> Ran {
    let slow = "strace -f -qq -o /dev/null -e trace=flock -e inject=flock:delay_enter=2s:when=1";
    run(&format!(
        "exec 9</etc/shadow; SECRET=1 {slow} {DOCTOR} $H >/run/report &
        until [ -n \"$(ls -A $H)\" ]; do sleep 0.01; done
        W=$(pgrep -u agent boxhome); {script}; wait $!"
    ))
}

#[test]
fn the_worker_holds_nothing_of_roots_and_is_closed_to_the_user() {
    in_box_with(&["strace"], || {
        let ran = with_a_paused_worker(
            "grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/$W/status | tr -s '\\t' ' '; wc -c < /proc/$W/environ
            ls -l /proc/$W/fd | grep -c shadow; as-agent cat /proc/$W/maps >/dev/null 2>&1 || echo closed",
        );
        let ids = "Uid: 1002 1002 1002 1002\nGid: 1002 1002 1002 1002\nGroups: 900 1002 \nCapPrm: 0000000000000000";
        assert_eq!((ran.status, ran.out), (0, format!("{ids}\n0\n0\nclosed\n")));
    });
}

#[test]
fn a_worker_that_the_user_kills_or_stops_is_an_error_and_never_a_pass() {
    in_box_with(&["strace"], || {
        for signal in ["KILL", "STOP"] {
            assert_eq!(with_a_paused_worker(&format!("as-agent kill -{signal} $W")).status, 1);
            report("cat /run/report; rm $H/.boxhome-probe-*; exit 1", 1).failed_with("worker-failed", &["agent"]);
        }
    });
}

#[test]
fn a_root_that_cannot_become_the_user_says_what_it_lacks() {
    in_box(|| {
        let weak = "setpriv --bounding-set -setuid";
        report(&format!("{weak} {DOCTOR}"), 1).failed_with("worker-failed", &["CAP_SETUID"]);
        sh("mkdir $H/.codex");
        assert_eq!(report(&format!("{weak} {FIX}"), 0).count("changed"), 1);
    });
}

#[test]
fn a_shortage_of_descriptors_never_gives_a_wrong_verdict() {
    in_box(|| {
        agent("mkdir -p .codex/sessions .ssh; umask 077; touch .ssh/id_{1..300}");
        sh("touch $H/.codex/sessions/stray");
        report(&format!("ulimit -n 15; {DOCTOR}"), 1).failed_with("io", &["ulimit -n"]);
        for limit in [16, 17, 24, 32, 64] {
            assert_eq!(
                report(&format!("ulimit -n {limit}; {DOCTOR}"), 1).all(),
                [format!("wrong-owner {HOME}/.codex/sessions/stray")]
            );
        }
    });
}

#[test]
fn a_setuid_copy_refuses_to_run() {
    in_box(|| {
        sh("install -m 4755 /opt/bin/boxhome /opt/bin/setuid-boxhome; mkdir /srv/secret");
        report(&as_agent("setuid-boxhome fix --json --user agent /srv/secret --report /etc/planted"), 2)
            .failed_with("refused", &["setuid"]);
        assert_eq!(run(&as_agent("setuid-boxhome --worker 1000 1000")).status, 1);
        assert_eq!((owner("/srv/secret"), sh("find /etc -name planted")), (0, String::new()));
    });
}
