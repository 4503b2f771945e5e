//! Restores the daemon: from whatever state a restart left behind to a daemon that answers.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::escape;

use super::consent::Consent;
use super::manager::{DaemonManager, RestoreFailure, TIME_LIMIT};
use super::{cleanup, codex, control, files, journal, settings};
use crate::bounded::BoundedOutput;
use crate::daemon_state::SocketHealth;

/// How long a held lock or a silent listener is assumed to be a daemon that is still starting.
pub const STARTUP_GRACE: Duration = Duration::from_secs(8);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_LINES_LOGGED: usize = 40;
/// The only program, below `CODEX_HOME`, that older versions of Codex start as the daemon. A symlink is enough.
const STANDALONE: &str = "packages/standalone/current/codex";

impl DaemonManager<'_> {
    pub fn restore(&mut self) -> Result<(), RestoreFailure> {
        let _lock = self.lock_restores()?;
        // The consent may have been withdrawn while waiting for the lock.
        let Some(consent) = self.valid_consent() else { return Ok(()) };
        let outcome = self.start(consent);
        let outcome = outcome.and(self.allow_updates_again().map_err(RestoreFailure::from));
        self.record_outcome(&outcome);
        outcome
    }

    fn start(&mut self, consent: Consent) -> Result<(), RestoreFailure> {
        if self.is_already_running()? {
            return Ok(());
        }
        let program = self.find_codex()?;
        // A daemon whose socket was wiped with /tmp keeps running out of reach, and would make a start hang.
        self.stop()?;
        let doctor = format!("see what `boxhome doctor{}` finds", self.job.flags);
        let failure = |why| RestoreFailure::with_remedy(why, &doctor);
        self.clean_up().map_err(failure)?;
        self.prepare_settings(consent.remote_control).map_err(failure)?;
        self.log("starting the daemon");
        let mut started = self.run_codex(&program, "start", self.deadline);
        if let Ok(first) = &started
            && first.status != Some(0)
            && self.fix_reported_problem(&codex::stderr_lines(first).join("\n"), &program, consent).map_err(failure)?
        {
            started = self.run_codex(&program, "start", self.deadline);
        }
        self.await_answer(&started?)
    }

    /// Whether a daemon answers, after waiting for a starting one, resuming a suspended one and breaking stuck locks.
    fn is_already_running(&mut self) -> Result<bool, RestoreFailure> {
        let (socket, until) = (self.socket(), self.deadline.min(Instant::now() + STARTUP_GRACE));
        loop {
            self.resume();
            let probe = control::query(&socket, until);
            let held: Vec<_> = self.lock_files().into_iter().filter(journal::is_locked).collect();
            let timed_out = Instant::now() >= until;
            match probe.health {
                SocketHealth::Answering => return Ok(true),
                SocketHealth::Silent if timed_out => {
                    let why = format!("a process listens at {socket}, and does not answer");
                    return Err(RestoreFailure::with_remedy(why, &codex::kill_advice(self.daemon_pid(&probe))));
                }
                SocketHealth::Silent => {}
                SocketHealth::Foreign => {
                    let why = format!("another user's process listens at {socket}");
                    return Err(foreign_socket_dir().unwrap_or(RestoreFailure::with_remedy(why, "remove that socket")));
                }
                _ if held.is_empty() || timed_out => {
                    held.iter().try_for_each(|lock| self.set_aside(lock, "a process does not let go of it"))?;
                    return Ok(false);
                }
                _ => {}
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Fixes the problems that only show in Codex's error output. Returns whether a second start is worth trying.
    fn fix_reported_problem(&mut self, stderr: &str, program: &Path, consent: Consent) -> Result<bool, String> {
        let standalone = self.codex_home.join(STANDALONE);
        if stderr.contains(STANDALONE) && !standalone.exists() {
            if files::exists(&standalone) {
                self.set_aside(&standalone, "it leads nowhere")?;
            }
            let dir = standalone.parent().map_or(Ok(()), |dir| files::make_dir(&dir));
            let linked = dir.and_then(|()| symlink(program, &standalone));
            linked.map_err(|error| files::cannot("link", format!("{standalone} to {}", escape(program)), &error))?;
        } else if stderr.contains("daemon executable not found") {
            self.reset_package()?;
        } else if stderr.contains("failed to parse") && stderr.contains(settings::FILE) {
            self.set_aside(&self.state_dir().join(settings::FILE), "Codex does not accept it")?;
            self.prepare_settings(consent.remote_control)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Waits for the socket to answer. The exit status does not decide, because Codex stops waiting for a slow daemon
    /// after 10 s and leaves it starting.
    fn await_answer(&self, started: &BoundedOutput) -> Result<(), RestoreFailure> {
        let report = serde_json::from_slice::<serde_json::Value>(&started.stdout).unwrap_or_default();
        let claims_success = report["status"].is_string();
        let until = if claims_success { self.deadline.min(Instant::now() + STARTUP_GRACE) } else { Instant::now() };
        while control::query(&self.socket(), self.deadline).health != SocketHealth::Answering {
            if Instant::now() >= self.recorded_daemon().map_or(until, |_| self.deadline) {
                let stderr = codex::stderr_lines(started).into_iter().take(MAX_LINES_LOGGED);
                self.log(&stderr.map(|line| format!("codex: {line}\n")).collect::<String>());
                return Err(self.start_failure(started, claims_success));
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn start_failure(&self, started: &BoundedOutput, claims_success: bool) -> RestoreFailure {
        const START: &str = "`codex app-server daemon start`";
        let stderr = codex::error_summary(started);
        if started.timed_out {
            format!("{START} did not end within {} s", TIME_LIMIT.as_secs()).into()
        } else if claims_success {
            format!("{START} succeeded, and nothing answers at {}", self.socket()).into()
        } else if started.status == Some(0) {
            codex::unsupported(format!("{START} printed no status, and started nothing"))
        } else if stderr.contains("invoke ps") || stderr.contains("read start time") {
            let remedy = "install procps, since Codex needs its `ps` on PATH";
            RestoreFailure::with_remedy(format!("{START} says {stderr}"), remedy)
        } else {
            foreign_socket_dir().unwrap_or_else(|| format!("{START} failed, and says {stderr}").into())
        }
    }
}

/// Returns a failure if another user owns Codex's socket directory. `/tmp` is sticky, so the user cannot move that
/// directory, and root never chowns what another user has there.
fn foreign_socket_dir() -> Option<RestoreFailure> {
    let dir = cleanup::socket_dir();
    let found = fs::symlink_metadata(&dir).ok().filter(|found| !cleanup::is_owned_by_user(found))?;
    let why = format!("Codex keeps its socket in {dir}, which belongs to uid {}", found.uid());
    Some(RestoreFailure::with_remedy(why, "have its owner or root remove it"))
}
