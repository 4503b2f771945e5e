//! Shell lines in a box, and the reports that they print.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;

use crate::boxed::is_under_gvisor;

pub const HOME: &str = "/home/agent";
pub const AGENT: u32 = 1002;
pub const NODE: u32 = 1000;
pub const DOCTOR: &str = "boxhome doctor --json --user agent";
pub const FIX: &str = "boxhome fix --json --user agent";

pub fn in_box(test: impl FnOnce()) {
    in_box_with(&[], test);
}

pub fn in_box_with(tools: &[&str], test: impl FnOnce()) {
    in_box_holding(&[], tools, test);
}

/// `BOXHOME_TEST_BINARY` puts another build under test, such as the static one.
pub fn binary() -> OsString {
    env::var_os("BOXHOME_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_boxhome").into())
}

/// `files` appear in /opt/bin.
pub fn in_box_holding(files: &[OsString], tools: &[&str], test: impl FnOnce()) {
    let script = |name| format!("{}/scripts/{name}", env!("CARGO_MANIFEST_DIR")).into();
    let scripts = ["stand-in-model", "offline-agents", "engine", "cluster"].map(script);
    crate::boxed::run(&[&[binary()][..], &scripts, files].concat(), tools, test);
}

/// For a test whose box has a boxhome already. A host hashes the helper that it might have to send, on every run, and
/// for a debug build that is half of a small run's time. This puts a small program in that helper's place, and returns
/// the name under which a box would cache it.
pub fn use_small_helper() -> String {
    sh("tee /opt/bin/boxhome-linux-$(uname -m) < /bin/true | sha256sum | cut -c-64")
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

/// Runs a bash script as root. In it, `$H` is the agent's home, and the variables of /run/exports are set.
pub fn run(script: &str) -> Ran {
    let variables = [("H", HOME), ("BASH_ENV", "/run/exports")];
    let output = Command::new("bash").args(["-c", script]).envs(variables).stdin(Stdio::null()).output().unwrap();
    let text = |bytes| without_noise(&String::from_utf8(bytes).expect("output is UTF-8"));
    Ran { status: output.status.code().unwrap_or(-1), out: text(output.stdout), err: text(output.stderr) }
}

/// gVisor lets no one chown a pipe that was made in it, as a test's are, and `init` says so.
pub fn without_noise(text: &str) -> String {
    let is_noise = |line: &str| is_under_gvisor() && line.contains("may be unable to open /dev/stdout");
    text.split_inclusive('\n').filter(|line| !is_noise(line)).collect()
}

/// A script that must succeed. Returns what it printed.
#[track_caller]
pub fn sh(script: &str) -> String {
    let ran = run(&format!("set -eo pipefail\n{script}"));
    assert_eq!(ran.status, 0, "{script}\n{}{}", ran.out, ran.err);
    ran.out.trim().into()
}

/// The same script, for the agent to run in its home.
pub fn as_agent(script: &str) -> String {
    format!("as-agent bash -ec {}", quoted(&format!("cd; {script}")))
}

#[track_caller]
pub fn agent(script: &str) -> String {
    sh(&as_agent(script))
}

pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// `~/…` is the agent's.
pub fn full(path: &str) -> String {
    path.strip_prefix('~').map_or(path.into(), |rest| format!("{HOME}{rest}"))
}

#[track_caller]
pub fn owner(path: &str) -> u32 {
    fs::symlink_metadata(full(path)).unwrap().uid()
}

#[track_caller]
pub fn mode(path: &str) -> u32 {
    fs::symlink_metadata(full(path)).unwrap().mode() & 0o7777
}

/// The names, modes and owners below some directories.
pub fn listing(dirs: &str) -> String {
    sh(&format!("find {dirs} -printf '%p %m %U:%G\\n' | sort | cat -v"))
}

/// The same with each ctime, which any chown or chmod moves.
pub fn stamps(dirs: &str) -> String {
    sh(&format!("find {dirs} -printf '%p %m %U:%G %C@\\n' | sort | cat -v; sleep 0.02"))
}

#[derive(Debug)]
pub struct Report(pub Value);

/// Runs a script that prints a JSON report and exits with `status`.
#[track_caller]
pub fn report(script: &str, status: i32) -> Report {
    let ran = run(script);
    assert_eq!(ran.status, status, "{script}\n{}{}", ran.out, ran.err);
    let mut document: Value = serde_json::from_str(&ran.out).unwrap_or_else(|error| panic!("{error}: {ran:?}"));
    assert_eq!((&document["schema"], &document["ok"]), (&1.into(), &(status == 0).into()));
    // It is true of every box there, and beside the point of a test.
    if let Some(findings) = document["findings"].as_array_mut().filter(|_| is_under_gvisor()) {
        findings.retain(|found| found["code"] != "sandbox-unavailable");
    }
    Report(document)
}

impl Report {
    pub fn findings(&self) -> &[Value] {
        self.0["findings"].as_array().unwrap()
    }

    #[track_caller]
    pub fn finding(&self, code: &str, blocker: &str) -> Finding<'_> {
        let found = self.findings().iter().find(|found| found["code"] == code && found["blocker"] == *full(blocker));
        Finding(found.unwrap_or_else(|| panic!("no {code} at {blocker} in {:#}", self.0)))
    }

    /// The finding, which must be the only error.
    #[track_caller]
    pub fn only_error(&self, code: &str, blocker: &str) -> Finding<'_> {
        assert_eq!(self.errors(), [format!("{code} {}", full(blocker))], "{:#}", self.0);
        self.finding(code, blocker)
    }

    /// Each as "code blocker", sorted.
    pub fn errors(&self) -> Vec<String> {
        self.brief(|found| found["severity"] == "error")
    }

    pub fn all(&self) -> Vec<String> {
        self.brief(|_| true)
    }

    fn brief(&self, wanted: impl Fn(&&Value) -> bool) -> Vec<String> {
        let line =
            |found: &Value| format!("{} {}", found["code"].as_str().unwrap(), found["blocker"].as_str().unwrap());
        let mut lines: Vec<_> = self.findings().iter().filter(wanted).map(line).collect();
        lines.sort();
        lines
    }

    pub fn count(&self, key: &str) -> u64 {
        self.0["summary"][key].as_u64().unwrap()
    }

    #[track_caller]
    pub fn failed_with(&self, code: &str, words: &[&str]) {
        assert_eq!(self.0["error"]["code"], code, "{:#}", self.0);
        let message = self.0["error"]["message"].as_str().unwrap();
        assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
    }
}

#[derive(Clone, Copy)]
pub struct Finding<'a>(pub &'a Value);

impl Finding<'_> {
    /// Each of `words` must be in the message or the remedy's text.
    #[track_caller]
    pub fn says(self, words: &[&str]) -> Self {
        let text = format!("{} {}", self.0["message"].as_str().unwrap(), self.0["remedy"]["text"].as_str().unwrap());
        assert!(words.iter().all(|word| text.contains(word)), "{words:?} in {text}");
        self
    }

    #[track_caller]
    pub fn has(self, field: &str, value: &str) -> Self {
        assert_eq!(self.0[field], *full(value), "{:#}", self.0);
        self
    }

    #[track_caller]
    pub fn has_no_command(self) -> Self {
        assert_eq!(self.0["remedy"]["command"], Value::Null, "{:#}", self.0);
        self
    }

    /// The remedy's command, as a shell line.
    #[track_caller]
    pub fn command(self) -> String {
        let argv = self.0["remedy"]["command"].as_array().unwrap_or_else(|| panic!("no command in {:#}", self.0));
        argv.iter().map(|word| quoted(word.as_str().unwrap())).collect::<Vec<_>>().join(" ")
    }

    /// Runs the remedy as root, after which `check` must pass.
    #[track_caller]
    pub fn is_cured_for(self, check: &str) {
        sh(&self.command());
        let after = report(check, 0);
        assert!(
            !after
                .findings()
                .iter()
                .any(|found| found["code"] == self.0["code"] && found["blocker"] == self.0["blocker"])
        );
    }
}

/// `check` must give exactly this error, and its remedy must cure it.
#[track_caller]
pub fn is_found_and_cured(check: &str, code: &str, blocker: &str) {
    report(check, 1).only_error(code, blocker).is_cured_for(check);
}

/// The prefix that runs a command with these system calls failing, as a seccomp filter or an old kernel would make them.
pub fn failing(calls: &str, errno: &str) -> String {
    format!("strace -f -qq -o /dev/null -e trace={calls} -e inject={calls}:error={errno}")
}
