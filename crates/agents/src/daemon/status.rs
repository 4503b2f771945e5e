//! Works out the daemon's state, and the next step to suggest for it.

use std::time::{Duration, Instant};

use super::journal::{self, Failure};
use super::state::{DaemonAction, DaemonState, DaemonStatus, SocketHealth};
use super::{NAME, Site, TIME_LIMIT, control, restore};

const PATIENCE: Duration = Duration::from_secs(2);

impl Site<'_> {
    /// Returns the daemon's status. `failure` is that of a restore that has just ended.
    pub(super) fn status(&mut self, has_consent: bool, failure: Option<Failure>) -> DaemonStatus {
        // Check the lock before the socket, so that a restore that ends in between is seen as starting or running.
        let is_starting = journal::is_held(&self.own("lock"));
        let was_started = matches!(self.job.action, DaemonAction::Enable | DaemonAction::Restore) && failure.is_none();
        let wait = if was_started { restore::PATIENCE } else { Duration::ZERO };
        let answer = control::ask(&self.socket(), Instant::now() + wait);
        let (state, next_step) = match answer.health {
            _ if self.job.is_forbidden => {
                (DaemonState::Disabled, format!("the contract forbids it; root can add \"{NAME}\" to its `daemons`"))
            }
            _ if !has_consent => {
                (DaemonState::Disabled, format!("{} starts it, now and at each boot", self.line("enable")))
            }
            SocketHealth::Answering => (DaemonState::Running, self.while_running(answer.remote_control.as_deref())),
            _ if is_starting && failure.is_none() => (
                DaemonState::Starting,
                format!("wait up to {} s; {} returns when it answers", TIME_LIMIT.as_secs(), self.line("restore")),
            ),
            _ => match failure.or_else(|| self.obstacle()) {
                Some(failure) => {
                    self.faults.push(self.fault(&failure));
                    (
                        if failure.is_unsupported { DaemonState::Unsupported } else { DaemonState::Failed },
                        self.remedy(&failure),
                    )
                }
                None => (
                    DaemonState::Stopped,
                    format!("{} starts it now, and `boxhome init` at each boot", self.line("restore")),
                ),
            },
        };
        let is_listening = matches!(answer.health, SocketHealth::Answering | SocketHealth::Silent);
        let pid = if is_listening { self.daemon_pid(&answer) } else { None };
        DaemonStatus {
            state,
            socket: answer.health,
            pid: pid.map(|pid| pid.as_raw_pid().unsigned_abs()),
            version: answer.version,
            remote_control: answer.remote_control,
            paired: answer.paired,
            next_step,
            log: None,
        }
    }

    /// Returns what made the last restore fail, or would make the next one fail.
    fn obstacle(&self) -> Option<Failure> {
        let program = match self.program() {
            Ok(program) => program,
            Err(missing) => return Some(missing),
        };
        // `version` fails while the daemon is down, and fails in another way if there is no such command.
        let changed = || self.codex(&program, "version", Instant::now() + PATIENCE).err();
        self.last_failure().or_else(|| (self.job.action == DaemonAction::Status).then(changed).flatten())
    }

    fn while_running(&self, remote_control: Option<&str>) -> String {
        match remote_control {
            Some("errored") => {
                "remote control cannot connect; it needs the internet and `codex login` with ChatGPT".into()
            }
            _ => format!("none; `boxhome init` starts it at each boot, until {}", self.line("disable")),
        }
    }
}
