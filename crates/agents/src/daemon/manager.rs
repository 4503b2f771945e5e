//! The job, the paths and the failure type that every step of a daemon action shares.

use std::time::{Duration, Instant};
use std::{env, path};

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity};
use serde::{Deserialize, Serialize};

use crate::daemon_state::DaemonAction;

pub const NAME: &str = "codex";
/// The time limit for one restore or one stop.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The names of Codex's logs: first those of version 0.169, then those of 0.149.
pub const LOGS: [&str; 4] =
    ["daemon.stderr.log", "daemon-updater.stderr.log", "app-server.stderr.log", "app-server-updater.stderr.log"];

/// One daemon action, to be performed as the user.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DaemonJob {
    pub action: DaemonAction,
    pub remote_control: bool,
    pub no_start: bool,
    /// Whether the contract forbids the daemon.
    pub is_forbidden: bool,
    /// The flags that the caller must add to a `boxhome daemon` command to act for this user.
    pub flags: String,
}

/// Why the daemon did not start or stop. The last failure of a restore is stored as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct RestoreFailure {
    pub is_unsupported: bool,
    pub why: String,
    pub remedy: Option<String>,
}

impl RestoreFailure {
    pub fn with_remedy(why: String, remedy: &str) -> Self {
        Self { remedy: Some(remedy.into()), ..why.into() }
    }
}

impl From<String> for RestoreFailure {
    fn from(why: String) -> Self {
        Self { is_unsupported: false, why, remedy: None }
    }
}

/// Performs a job on one user's daemon, and collects the findings. The other modules each add their methods to it.
pub struct DaemonManager<'a> {
    pub job: &'a DaemonJob,
    pub home: AbsPath,
    pub codex_home: AbsPath,
    pub deadline: Instant,
    pub faults: Vec<Fault>,
}

impl<'a> DaemonManager<'a> {
    pub fn new(home: &AbsPath, job: &'a DaemonJob) -> Self {
        let configured = env::var_os("CODEX_HOME").and_then(|path| path::absolute(path).ok()).and_then(AbsPath::new);
        let codex_home = configured.unwrap_or_else(|| home.join(".codex"));
        Self { job, home: home.clone(), codex_home, deadline: Instant::now() + TIME_LIMIT, faults: Vec::new() }
    }

    /// Returns the path of one of boxhome's own files. No variable moves them, so that every way into the box finds the
    /// same consent.
    pub fn own_file(&self, extension: &str) -> AbsPath {
        self.home.join(format!(".local/state/boxhome/{NAME}.{extension}"))
    }

    /// Returns the directory of Codex's pid files, locks, logs and settings.
    pub fn state_dir(&self) -> AbsPath {
        self.codex_home.join("app-server-daemon")
    }

    pub fn socket(&self) -> AbsPath {
        self.codex_home.join("app-server-control/app-server-control.sock")
    }

    pub fn command_line(&self, action: &str) -> String {
        format!("`boxhome daemon {action} {NAME}{}`", self.job.flags)
    }

    pub fn fault(&self, failure: &RestoreFailure) -> Fault {
        let code = if failure.is_unsupported { Code::DaemonUnsupported } else { Code::DaemonFailed };
        let (what, advice) = ("Codex's daemon was not started".into(), Advice::for_user(self.remedy(failure)));
        Fault::warning(code, &self.state_dir(), what, failure.why.clone(), advice).with_severity(Severity::Error)
    }

    pub fn remedy(&self, failure: &RestoreFailure) -> String {
        let fallback = format!("look for the cause in {}", self.command_line("logs"));
        format!("{}, then run {}", failure.remedy.as_ref().unwrap_or(&fallback), self.command_line("restore"))
    }
}
