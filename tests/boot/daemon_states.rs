//! Each bad state that the real Codex's daemon can be left in.

use crate::boxed::RUNSC;
use crate::shell::*;
use crate::starting::*;

const SOCKET: &str = "/home/agent/.codex/app-server-control/app-server-control.sock";

fn enabled() {
    install_with_package();
    daemon("enable --remote-control", 0);
}

/// With the daemon killed, the agent runs `spoiler` among its files. A restore must then succeed.
#[track_caller]
fn recovers_from(spoiler: &str) -> Report {
    kill_agent();
    agent(&format!("cd {STATE}; {spoiler}"));
    let restored = daemon("restore", 0);
    assert!(state_of(&restored) == "running" && is_up() && daemons().len() == 1, "{spoiler}");
    assert_ne!(restored.0["summary"]["remote_control"], "disabled");
    restored
}

/// The same, where `path` is to be moved aside, and to stay the inode that it was.
#[track_caller]
fn moves_aside(path: &str, spoiler: &str) {
    let path = if path.starts_with('/') { path.into() } else { format!("{STATE}/{path}") };
    let restored = recovers_from(&format!("F={path}; rm -rf $F $F.aside-*; {spoiler}; stat -c %i $F > ~/inode"));
    assert_eq!(restored.all(), [format!("bad-daemon-state {path}")]);
    assert_eq!(sh(&format!("stat -c %i {path}.aside-1")), sh("cat $H/inode"));
}

#[test]
fn what_codex_recovers_from_is_left_to_it() {
    in_box_with(&["codex"], || {
        enabled();
        kill_agent();
        assert_eq!(daemon("status", 0).0["summary"]["socket"], "stale");
        for spoiler in
            ["true", "rm -r /tmp/codex-daemon-1002", ": > daemon.pid", r#"sed -i 's/"pid":[0-9]*/"pid":1/' daemon.pid"#]
        {
            assert!(recovers_from(spoiler).all().is_empty());
        }
    });
}

#[test]
fn bad_pid_files_settings_locks_and_sockets_are_moved_aside() {
    in_box_with(&["codex"], || {
        enabled();
        for (path, spoiler) in [
            ("daemon.pid", "echo garbage > $F"),
            ("daemon.pid", "mkdir $F; touch $F/kept"),
            ("settings.json", "echo '{' > $F"),
            ("settings.json", r#"echo '{"updater":3}' > $F"#),
            ("settings.json", "mkfifo $F"),
            ("daemon.lock", "mkfifo $F"),
            (SOCKET, "echo file > $F"),
            (STATE, "ln -s /srv $F"),
            ("/tmp/codex-daemon-1002", "touch $F"),
        ] {
            moves_aside(path, spoiler);
        }
        assert!(agent("boxhome daemon logs codex").contains("daemon.pid.aside-1: it is no pid record"));
        assert!(sh(&format!("cat {STATE}/settings.json")).contains("\"autoUpdateEnabled\": false"));

        let garbage = "cd ~/.local/state/boxhome; rm codex.lock codex.log
            mkdir codex.lock; mkfifo codex.log; echo x > codex.failure";
        assert!(recovers_from(garbage).all().is_empty());
    });
}

#[test]
fn a_log_that_is_a_symlink_destroys_nothing_and_codexs_diagnostics_are_kept() {
    in_box_with(&["codex"], || {
        enabled();
        moves_aside("daemon.stderr.log", "echo precious > ~/notes; ln -s ~/notes $F");
        recovers_from("rm daemon.stderr.log; ln ~/notes daemon.stderr.log");
        assert_eq!(sh("cat $H/notes"), "precious");
        recovers_from("echo 'why it crashed' >> daemon.stderr.log");
        assert!(daemon("logs", 0).0["summary"]["log"].as_str().unwrap().contains("why it crashed"));
    });
}

#[test]
fn the_older_layout_has_the_same_repairs() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        daemon("enable --remote-control", 0);
        moves_aside("app-server.pid", "echo garbage > $F");
        moves_aside("app-server.stderr.log", "echo precious > ~/notes; ln -s ~/notes $F");
        moves_aside("/home/agent/.codex/packages/standalone/current/codex", "ln -s /gone $F");
        moves_aside(SOCKET, "echo file > $F");
        // Codex itself fails where a thread now has the daemon's pid. This test runs on one.
        let thread = rustix::thread::gettid().as_raw_pid();
        assert_ne!(thread.unsigned_abs(), std::process::id());
        assert!(recovers_from(&format!(r#"sed -i 's/"pid":[0-9]*/"pid":{thread}/' app-server.pid"#)).all().is_empty());
        // It refuses a file that lacks `remoteControlEnabled`.
        recovers_from(r#"echo '{"updater":{"autoUpdateEnabled":false}}' > settings.json"#);
        assert_eq!(sh("cat $H/notes"), "precious");
    });
}

#[test]
fn a_lock_that_stays_held_is_moved_aside_and_its_holder_lives() {
    in_box_with(&["codex"], || {
        enabled();
        moves_aside("daemon.lock", "exec 9>$F; flock 9; sleep 600 &>/dev/null & echo $! > ~/holder");
        sh("kill -0 $(cat $H/holder)");
    });
}

#[test]
fn a_suspended_daemon_is_woken_and_one_without_a_pid_file_is_still_stopped() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        let pid = daemon("enable", 0).0["summary"]["pid"].clone();
        sh(&format!("kill -STOP {pid}"));
        let status = daemon("status", 0);
        assert_eq!([&status.0["summary"]["state"], &status.0["summary"]["socket"]], ["stopped", "silent"]);
        assert_eq!(daemon("restore", 0).0["summary"]["pid"], pid);

        agent(&format!("rm {STATE}/app-server.pid"));
        assert_eq!(daemon("restore", 0).0["summary"]["pid"], pid);
        assert_ne!(daemon("disable", 0).0["summary"]["socket"], "answering");
        eventually("its end", || daemons().is_empty());
    });
}

#[test]
fn a_daemon_that_lives_on_without_its_socket_is_replaced_and_can_be_disabled() {
    in_box_with(&["codex-old"], || {
        install("codex-old");
        let first = daemon("enable --remote-control", 0).0["summary"]["pid"].clone();
        agent(&format!("rm {SOCKET}"));
        assert_ne!(daemon("restore", 0).0["summary"]["pid"], first);
        assert!(is_up() && daemons().len() == 1);
        agent(&format!("rm {SOCKET}; echo spoilt > {CONSENT}"));
        daemon("disable", 0);
        assert_eq!(daemons().len(), 0);
    });
}

#[test]
fn what_the_user_cannot_fix_fails_with_its_cause_until_it_is_gone() {
    in_box_with(&["codex", "socat"], || {
        enabled();
        restart();
        let without_ps = report(&as_agent("PATH=/opt/bin boxhome daemon restore codex --json"), 1);
        without_ps.only_error("daemon-failed", STATE).says(&["`ps`", "procps"]);

        restart();
        sh("install -d -o node /tmp/codex-daemon-1002");
        Booted::by("as-agent boxhome init").comes_to_warn("daemon-failed", &["/tmp/codex-daemon-1002", "uid 1000"]);
        assert_eq!((state_of(&daemon("status", 1)), owner("/tmp/codex-daemon-1002")), ("failed", NODE));

        // Another user's listener is told nothing.
        sh(&format!("socat -u UNIX-LISTEN:$(readlink {SOCKET}),mode=777,fork CREATE:/srv/heard &>/dev/null &"));
        eventually("a foreign listener", || daemon("status", 1).0["summary"]["socket"] == "foreign");
        assert_eq!(run("cat /srv/heard").out, "");

        sh("rm -r /tmp/codex-daemon-1002");
        recovers_from("true");
        kill_agent();
        assert_eq!(state(), "stopped");
    });
}

#[test]
fn a_package_that_is_gone_is_copied_again_from_the_local_codex() {
    in_box_with(&["codex"], || {
        enabled();
        let restored = recovers_from("ln -sfn /gone ../packages/app-server-daemon/current");
        restored.finding("bad-daemon-state", "~/.codex/packages/app-server-daemon");
        assert!(!sh("ps -eo args=").contains("update-loop"));
    });
}

/// The daemon is a stand-in. gVisor's sockets name no process, so only the pid file leads to it.
#[test]
fn under_gvisor_the_remedy_for_a_daemon_that_never_answers_has_its_pid() {
    in_box_with(&["runsc"], || {
        install_stand_in("exit 1");
        let listener = format!(
            "import json, os, socket, time
server = socket.socket(socket.AF_UNIX); server.bind('{SOCKET}'); server.listen(99)
with open('{STATE}/daemon.pid', 'w') as file: json.dump({{'pid': os.getpid(), 'processStartTime': ''}}, file)
time.sleep(600)"
        );
        let script = as_agent(&format!(
            "mkdir -p {STATE} $(dirname {SOCKET}); boxhome daemon enable codex --no-start > /dev/null
            python3 -c {} app-server --listen & until [ -s {STATE}/daemon.pid ]; do sleep 0.05; done
            boxhome daemon restore codex 2>&1 | grep -cF \"end it with \\`kill -9 $!\\`\"; kill $!",
            quoted(&listener)
        ));
        let script = format!("mount -t tmpfs -o mode=755 t /home; install -d -o agent {HOME}; {script}");
        assert_eq!(sh(&format!("{RUNSC} bash -c {}", quoted(&script))), "1");
    });
}
