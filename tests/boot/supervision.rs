//! Exit statuses, signals, orphans and terminals.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::shell::*;
use crate::starting::*;

/// As process 1 or not, and with or without the second `exec` that follows a repair.
fn every_way() -> [String; 3] {
    [format!("{AS_PROCESS_1} {INIT}"), format!("{INIT} --no-repair"), format!("{AS_PROCESS_1} as-agent {INIT}")]
}

#[test]
fn the_exit_status_is_the_commands_or_a_shells() {
    in_box(|| {
        sh("echo '#!/no/such/shell' > broken; chmod +x broken");
        for init in every_way() {
            for (command, status) in [
                ("sh -c 'exit 42'", 42),
                ("sh -c 'kill -9 $$'", 137),
                ("no-such", 127),
                ("./broken", 127),
                ("/etc/passwd", 126),
                ("/srv", 126),
            ] {
                assert_eq!(
                    run(&format!("PATH=/root/bin:$PATH {init} -- {command}")).status,
                    status,
                    "{init} {command}"
                );
            }
        }
        assert_eq!(sh(&format!("{INIT} printf '%s|' --uid '' $'\\xff' -- | cat -v")), "--uid||M-^?|--|");
    });
}

#[test]
fn signals_arrive_although_root_has_no_cap_kill() {
    in_box(|| {
        for init in every_way() {
            for signal in ["TERM", "INT", "HUP", "QUIT", "USR1", "WINCH", "PIPE", "RTMIN+3"] {
                // bash runs a trap between commands, but can miss one that arrives just as `wait` starts to block.
                let pause = "while ((SECONDS < 30)); do sleep 0.01; done";
                let command = format!("bash -c 'trap \"exit 9\" {signal}; kill -{signal} $PPID; {pause}'");
                let line = format!("{} {init} -- {command}", with_only("sys_admin setuid setgid"));
                assert_eq!(run(&line).status, 9, "{line}");
            }
        }
    });
}

#[test]
fn a_stop_during_roots_steps_ends_process_1() {
    in_box_with(&["strace"], || {
        let slow = "strace -f -qq -o /dev/null -e inject=fsync:signal=TERM";
        let ran = run(&format!("PUID=1500 {slow} {AS_PROCESS_1} {INIT} -- echo started"));
        assert_eq!((ran.status, &*ran.out), (143, ""));
    });
}

#[test]
fn the_command_inherits_signals_as_init_did() {
    in_box(|| {
        for inherited in ["env --default-signal", "env --ignore-signal=PIPE,HUP,CHLD --block-signal=USR1"] {
            for way in ["", "--no-repair"] {
                assert_eq!(
                    quietly(&format!("{inherited} {INIT} {way} -- {SIGNALS}")),
                    sh(&format!("{inherited} {SIGNALS}"))
                );
            }
        }
        assert_eq!(run(&format!("env --ignore-signal=CHLD {INIT} -- sh -c 'exit 7'")).status, 7);
    });
}

#[test]
fn two_hundred_orphans_are_adopted_and_leave_no_zombie() {
    in_box(|| {
        std::fs::write(
            "/srv/orphans",
            "children() { ps -o pid= --ppid $PPID | wc -l; }
            for n in $(seq 200); do (sleep 60 & echo $!); done > /tmp/pids
            children; kill $(cat /tmp/pids)
            for n in $(seq 600); do [ $(children) = 1 ] && break; sleep 0.05; done; children",
        )
        .unwrap();
        for init in &every_way()[..2] {
            assert_eq!(quietly(&format!("{init} -- sh /srv/orphans")), "201\n1");
        }
    });
}

#[test]
fn an_idle_supervisor_is_one_thread_that_never_wakes() {
    in_box(|| {
        let booted = Booted::by(INIT);
        let status = || sh(&format!("grep -E '^(Name|State|Threads|.*ctxt)' /proc/{}/status", booted.pid()));
        let mut before = String::new();
        eventually("it sleeps", || {
            thread::sleep(std::time::Duration::from_millis(200));
            let earlier = std::mem::replace(&mut before, status());
            earlier == before && before.contains("sleeping")
        });
        sh("sleep 1.2");
        assert_eq!(status(), before);
        assert!(before.contains("Name:\tboxhome") && before.contains("Threads:\t1\n"), "{before}");
    });
}

/// A real pseudo-terminal, with a program on it.
struct Terminal {
    script: Child,
    screen: Arc<Mutex<String>>,
}

impl Terminal {
    fn running(line: &str) -> Self {
        let mut script = Command::new("script");
        script.args(["-qec", line, "/dev/null"]).env("SHELL", "/bin/bash").stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut script, screen) = (script.spawn().unwrap(), Arc::new(Mutex::new(String::new())));
        let (mut output, shared, mut chunk) = (script.stdout.take().unwrap(), Arc::clone(&screen), [0; 512]);
        thread::spawn(move || {
            while let Ok(size @ 1..) = output.read(&mut chunk) {
                let text = String::from_utf8_lossy(&chunk[..size]);
                std::io::stderr().write_all(text.as_bytes()).unwrap();
                *shared.lock().unwrap() += &text;
            }
        });
        Self { script, screen }
    }

    #[track_caller]
    fn shows(&mut self, text: &str) -> &mut Self {
        eventually(text, || {
            let mut screen = self.screen.lock().unwrap();
            screen.find(text).map(|at| drop(screen.drain(..at + text.len()))).is_some()
        });
        self
    }

    fn types(&mut self, keys: &str) -> &mut Self {
        self.script.stdin.as_mut().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    fn status(&mut self) -> i32 {
        eventually("its end", || self.script.try_wait().unwrap().is_some());
        self.script.wait().unwrap().code().unwrap()
    }
}

const PARROT: &str = "sh -c 'echo re$()ady; exec sed -u s/^/heard-/'";

#[test]
fn the_command_has_the_terminal_and_a_ctrl_z_with_no_shell_does_not_hang_it() {
    in_box_with(&["script"], || {
        for init in every_way() {
            let mut terminal = Terminal::running(&format!("exec {init} -- {PARROT}"));
            terminal.shows("ready").types("one\n").shows("heard-one").types("\x1a").shows("^Z");
            assert_eq!(terminal.types("two\n").shows("heard-two").types("\x03").status(), 130, "{init}");
        }
    });
}

#[test]
fn under_a_shell_it_is_a_job_like_any_other() {
    in_box_with(&["script"], || {
        let mut shell = Terminal::running("PS1='prompt> ' exec bash --norc -i");
        shell.shows("prompt> ").types(&format!("{INIT} -- {PARROT}\n")).shows("ready");
        shell.types("\x1a").shows("Stopped").shows("prompt> ").types("fg\n").shows("heard-/");
        shell.types("one\n").shows("heard-one").types("\x03").shows("prompt> ");
        // In the background it leaves the terminal alone, and stops when the command reads.
        shell.types(&format!("set -b; {INIT} -- {PARROT} &\n")).shows("Stopped");
        assert_eq!(shell.types("kill -9 %%; exit 3\nexit 3\n").status(), 3);
    });
}

#[test]
fn a_boxs_terminal_is_the_users_and_that_of_roots_shell_is_only_lent() {
    in_box_with(&["script"], || {
        let reopen = "sh -c 'echo reopened > /dev/stdout'";
        assert_eq!(Terminal::running(&format!("exec {INIT} -- {reopen}")).shows("reopened").status(), 0);

        let mut script =
            Terminal::running(&format!("{INIT} -- true; stat -c owner-%U $(tty); read word; echo read-$word"));
        assert_eq!(script.shows("owner-root").types("back\n").shows("read-back").status(), 0);
    });
}
