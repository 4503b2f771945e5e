//! Works out the daemon's state, and the next step to suggest for it.

use std::time::{Duration, Instant};

use super::manager::{DaemonManager, NAME, RestoreFailure, TIME_LIMIT};
use super::{control, journal, restore};
use crate::daemon_state::{DaemonAction, DaemonState, DaemonStatus, SocketHealth};

const VERSION_TIMEOUT: Duration = Duration::from_secs(2);

impl DaemonManager<'_> {
    /// Returns the daemon's status. `failure` is that of a restore that has just ended.
    pub fn status(&mut self, has_consent: bool, failure: Option<RestoreFailure>) -> DaemonStatus {
        // Check the lock before the socket, so that a restore that ends in between is seen as starting or running.
        let is_starting = journal::is_locked(&self.own_file("lock"));
        let was_started = matches!(self.job.action, DaemonAction::Enable | DaemonAction::Restore) && failure.is_none();
        let wait = if was_started { restore::STARTUP_GRACE } else { Duration::ZERO };
        let probe = control::query(&self.socket(), Instant::now() + wait);
        let [enable, disable, restore] = ["enable", "disable", "restore"].map(|action| self.command_line(action));
        let (state, next_step) = if self.job.is_forbidden {
            (DaemonState::Disabled, format!("the contract forbids it; root can add \"{NAME}\" to its `daemons`"))
        } else if !has_consent {
            (DaemonState::Disabled, format!("{enable} starts it, now and at each boot"))
        } else if probe.health == SocketHealth::Answering && probe.remote_control.as_deref() == Some("errored") {
            let advice = "remote control cannot connect; it needs the internet and `codex login` with ChatGPT";
            (DaemonState::Running, advice.into())
        } else if probe.health == SocketHealth::Answering {
            (DaemonState::Running, format!("none; `boxhome init` starts it at each boot, until {disable}"))
        } else if is_starting && failure.is_none() {
            (DaemonState::Starting, format!("wait up to {} s; {restore} returns when it answers", TIME_LIMIT.as_secs()))
        } else if let Some(failure) = failure.or_else(|| self.known_failure()) {
            self.faults.push(self.fault(&failure));
            (if failure.is_unsupported { DaemonState::Unsupported } else { DaemonState::Failed }, self.remedy(&failure))
        } else {
            (DaemonState::Stopped, format!("{restore} starts it now, and `boxhome init` at each boot"))
        };
        let is_listening = matches!(probe.health, SocketHealth::Answering | SocketHealth::Silent);
        let pid = if is_listening { self.daemon_pid(&probe) } else { None };
        DaemonStatus {
            state,
            socket: probe.health,
            pid: pid.map(|pid| pid.as_raw_pid().unsigned_abs()),
            version: probe.version,
            remote_control: probe.remote_control,
            paired: probe.paired,
            next_step,
            log: None,
        }
    }

    /// Returns what made the last restore fail, or would make the next one fail.
    fn known_failure(&self) -> Option<RestoreFailure> {
        let program = match self.find_codex() {
            Ok(program) => program,
            Err(missing) => return Some(missing),
        };
        // `version` fails while the daemon is down, and fails in another way if there is no such command.
        let changed = || self.run_codex(&program, "version", Instant::now() + VERSION_TIMEOUT).err();
        self.last_failure().or_else(|| (self.job.action == DaemonAction::Status).then(changed).flatten())
    }
}
