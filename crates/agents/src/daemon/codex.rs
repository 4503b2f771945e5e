//! Runs Codex's own daemon commands, each with a deadline.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::{escape, lookup};
use rustix::process::{self, Pid, Signal};

use super::journal::printable_lines;
use super::manager::{DaemonManager, NAME, RestoreFailure, TIME_LIMIT};
use super::{control, files};
use crate::bounded::{self, BoundedOutput};
use crate::daemon_state::SocketHealth;

/// Codex's exit status for a command that it does not know.
const UNKNOWN_COMMAND: i32 = 2;
const MAX_CHARACTERS_QUOTED: usize = 400;

pub fn unsupported(why: String) -> RestoreFailure {
    let remedy = Some("install a Codex that has `codex app-server daemon start` on PATH".into());
    RestoreFailure { is_unsupported: true, why, remedy }
}

/// Returns a command's standard error, without the JSON traces that newer versions of Codex write there.
pub fn stderr_lines(output: &BoundedOutput) -> Vec<String> {
    printable_lines(&output.stderr).into_iter().filter(|line| !line.starts_with("{\"")).collect()
}

/// Quotes a command's error message on one line.
pub fn error_summary(output: &BoundedOutput) -> String {
    let lines = stderr_lines(output);
    let first = lines.iter().position(|line| line.to_lowercase().starts_with("error")).unwrap_or(0);
    let words: Vec<_> = lines[first..].iter().flat_map(|line| line.split_whitespace()).collect();
    let quoted: String = words.join(" ").chars().take(MAX_CHARACTERS_QUOTED).collect();
    if quoted.is_empty() { "nothing".into() } else { format!("\"{quoted}\"") }
}

impl DaemonManager<'_> {
    /// Finds `codex` on `PATH`, or else in `~/.local/bin`, which is not on `PATH` at boot.
    pub fn find_codex(&self) -> Result<PathBuf, RestoreFailure> {
        let installed = self.home.join(".local/bin").join(NAME).to_path_buf();
        let found = lookup::find_program(NAME).or(Some(installed).filter(|path| lookup::is_executable(path)));
        found.ok_or_else(|| unsupported(format!("`{NAME}` is neither on PATH nor in ~/.local/bin")))
    }

    /// Runs `codex app-server daemon ACTION`.
    pub fn run_codex(&self, program: &Path, action: &str, until: Instant) -> Result<BoundedOutput, RestoreFailure> {
        let mut command = Command::new(program);
        command.args(["app-server", "daemon", action]).env("HOME", self.home.as_os_str()).process_group(0);
        // The daemon outlives this command, and should not keep any other directory busy.
        command.current_dir(if self.home.is_dir() { &self.home } else { Path::new("/") });
        if env::var_os("CODEX_HOME").is_some_and(|value| !value.is_empty()) {
            command.env("CODEX_HOME", self.codex_home.as_os_str());
        }
        let cannot_run = |error| unsupported(files::cannot("run", escape(program), &error));
        let output = bounded::run(&mut command, until).map_err(cannot_run)?;
        if output.status == Some(UNKNOWN_COMMAND) {
            let why = format!("{} does not know `app-server daemon {action}`", escape(program));
            return Err(unsupported(format!("{why}, and says {}", error_summary(&output))));
        }
        Ok(output)
    }

    /// Stops the daemon. It may have lost its socket or its pid file, so both are used to find it. Codex itself stops
    /// only a daemon that has a pid file.
    pub fn stop(&self) -> Result<(), RestoreFailure> {
        let listener =
            || Some(control::find_listener(&self.socket()).0).filter(|probe| probe.health == SocketHealth::Silent);
        let is_alive = || listener().is_some() || self.recorded_daemon().is_some();
        if !is_alive() {
            return Ok(());
        }
        self.log("stopping the daemon");
        self.resume();
        let _ = self.find_codex().and_then(|program| self.run_codex(&program, "stop", self.deadline - TIME_LIMIT / 3));
        // A daemon that was busy greeting a client may have missed Codex's signal.
        let pid = listener().and_then(|probe| self.daemon_pid(&probe));
        let _ = pid.map(|pid| process::kill_process(pid, Signal::TERM));
        while is_alive() {
            if Instant::now() >= self.deadline {
                let why = format!("it still runs after {} s, and may be finishing a task", TIME_LIMIT.as_secs());
                let remedy = format!("wait, or {}", kill_advice(pid.or(self.recorded_daemon())));
                return Err(RestoreFailure::with_remedy(why, &remedy));
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    /// Resumes a suspended daemon. This has no effect on a running one.
    pub fn resume(&self) {
        let pid = self.daemon_pid(&control::find_listener(&self.socket()).0);
        let _ = pid.map(|pid| process::kill_process(pid, Signal::CONT));
    }
}

pub fn kill_advice(pid: Option<Pid>) -> String {
    pid.map_or("end that process".into(), |pid| format!("end it with `kill -9 {}`", pid.as_raw_pid()))
}
