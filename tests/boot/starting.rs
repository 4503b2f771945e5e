//! Ways to boot a box, and to wait for what a boot does in the background.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::shell::*;

pub const INIT: &str = "boxhome init --user agent";
pub const AS_PROCESS_1: &str = "unshare --pid --fork --kill-child --mount-proc";
/// A command that prints who it is.
pub const WHO: &str = "sh -c 'echo $(id -un) $(id -u):$(id -g) $HOME'";
pub const CONSENT: &str = "/home/agent/.local/state/boxhome/codex.toml";
pub const STATE: &str = "/home/agent/.codex/app-server-daemon";

/// The prefix under which root has only these capabilities.
pub fn with_only(capabilities: &str) -> String {
    format!(
        "setpriv --bounding-set=-all,{}",
        capabilities.split(' ').map(|name| format!("+{name}")).collect::<Vec<_>>().join(",")
    )
}

/// A command that prints the ignored and the blocked signals, without the real-time ones, of which libc takes two.
pub const SIGNALS: &str = r"sed -En 's/^(Sig(Ign|Blk)):.*(.{7})$/\1 \3/p' /proc/self/status";

pub fn account_files() -> String {
    sh("cat /etc/passwd /etc/group /etc/shadow; ls -A /etc")
}

/// A boot that must run its command, and warn of nothing. Returns what the command printed.
#[track_caller]
pub fn quietly(script: &str) -> String {
    let ran = run(script);
    assert_eq!((ran.status, &*ran.err), (0, ""), "{script}");
    ran.out.trim().into()
}

/// The same, with exactly one warning.
#[track_caller]
pub fn with_warning(script: &str, code: &str, words: &[&str]) -> String {
    let ran = run(script);
    assert_eq!(ran.status, 0, "{script}\n{ran:?}");
    is_one_warning(&ran.err, code, words);
    ran.out.trim().into()
}

#[track_caller]
pub fn is_one_warning(text: &str, code: &str, words: &[&str]) {
    assert!(text.starts_with(&format!("boxhome: warning[{code}]: ")) && text.lines().count() == 1, "{text}");
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} in {text}");
}

/// A boot that must stop before its command, and before any change to the accounts or the homes.
#[track_caller]
pub fn is_refused(init: &str, words: &[&str]) {
    let before = (account_files(), listing("/home"));
    let ran = run(&format!("{init} -- echo started"));
    assert_eq!((ran.status, &*ran.out), (125, ""), "{init}\n{}", ran.err);
    assert!(words.iter().all(|word| ran.err.contains(word)), "{words:?} in {}", ran.err);
    assert_eq!((account_files(), listing("/home")), before);
}

#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "in a minute, never: {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// A box whose command has begun, and runs until this is dropped.
pub struct Booted(Child);

impl Booted {
    #[track_caller]
    pub fn by(init: &str) -> Self {
        let script = format!("exec {init} -- sh -c 'echo begun; exec cat' 2>/srv/warnings");
        let mut child =
            Command::new("bash").args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let booted = Self(child);
        assert_eq!(line, "begun\n", "{}", booted.warnings());
        booted
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn warnings(&self) -> String {
        without_noise(&fs::read_to_string("/srv/warnings").unwrap())
    }

    #[track_caller]
    pub fn comes_to_warn(&self, code: &str, words: &[&str]) {
        eventually("a warning", || self.warnings().ends_with('\n'));
        is_one_warning(&self.warnings(), code, words);
    }
}

impl Drop for Booted {
    fn drop(&mut self) {
        // It closes the command's input first.
        self.0.wait().unwrap();
    }
}

/// `boxhome daemon ACTION codex`, as the agent.
#[track_caller]
pub fn daemon(action: &str, status: i32) -> Report {
    report(&as_agent(&format!("boxhome daemon {action} codex --json")), status)
}

pub fn state_of(report: &Report) -> &str {
    report.0["summary"]["state"].as_str().unwrap()
}

pub fn state() -> String {
    state_of(&Report(serde_json::from_str(&run(&as_agent("boxhome daemon status codex --json")).out).unwrap())).into()
}

/// Codex's own opinion.
pub fn is_up() -> bool {
    run(&as_agent("codex app-server daemon version")).status == 0
}

/// Their pids. A child that a daemon has just forked has the same command line, and is none.
pub fn daemons() -> Vec<u64> {
    let all = sh("ps -eo pid=,ppid=,args=");
    let alike = all.lines().filter(|line| line.contains("app-server") && line.contains("--listen"));
    let ids = |line: &str| [0, 1].map(|column| line.split_whitespace().nth(column).unwrap().parse().unwrap());
    let alike: Vec<[u64; 2]> = alike.map(ids).collect();
    alike.iter().filter(|[_, parent]| alike.iter().all(|[pid, _]| pid != parent)).map(|&[pid, _]| pid).collect()
}

/// Puts a real Codex on PATH: `codex` is 0.169, and `codex-old` is 0.149.
pub fn install(version: &str) {
    sh(&format!("ln -sfn /opt/tools/bin/{version} /opt/bin/codex"));
}

/// The same for 0.169, sparing it the copy of 425 MB that its first start makes.
pub fn install_with_package() {
    install("codex");
    agent("mkdir -p .codex/packages/app-server-daemon; ln -s /opt/tools/codex/codex_cli_bin $_/current");
}

/// A stand-in for a Codex that misbehaves.
pub fn install_stand_in(script: &str) {
    sh("rm -f /opt/bin/codex");
    fs::write("/opt/bin/codex", format!("#!/bin/sh\n{script}\n")).unwrap();
    sh("chmod 755 /opt/bin/codex");
}

/// Kills the agent's processes, all of which this test started in its own pid namespace.
pub fn kill_agent() {
    eventually("no process of the agent's", || {
        run("pids=$(ps -o pid= -u agent) && { kill -9 $pids; true; }").status != 0
    });
}

pub fn restart() {
    kill_agent();
    sh("find /tmp /run -mindepth 1 -delete");
}
