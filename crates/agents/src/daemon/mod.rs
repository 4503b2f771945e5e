//! `daemon`: records the user's consent to Codex's app-server daemon, and restarts that daemon after a boot.
//!
//! All of this runs as the user, so it works with paths rather than handles: a symlink can only lead where the user
//! could go anyway.

pub mod bounded;
mod codex;
mod consent;
mod control;
mod files;
mod journal;
mod restore;
mod settings;
pub mod state;
mod status;
mod tidy;

use std::path;
use std::time::{Duration, Instant};
use std::{env, fs};

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity};
use serde::{Deserialize, Serialize};

use self::consent::{Consent, WITHDRAWN};
use self::journal::Failure;
use crate::daemon::state::{DaemonAction, DaemonStatus};

pub const NAME: &str = "codex";
/// The time limit for one restore or one stop.
pub const TIME_LIMIT: Duration = Duration::from_secs(30);

/// One daemon action, to be performed as the user.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub action: DaemonAction,
    pub remote_control: bool,
    pub no_start: bool,
    /// Whether the contract forbids the daemon.
    pub is_forbidden: bool,
    /// The flags that the caller must add to a `boxhome daemon` command to act for this user.
    pub flags: String,
}

/// The findings and the final status of a job. The error says why the consent could not be changed.
pub type Outcome = Result<(Vec<Fault>, DaemonStatus), String>;

/// Performs a job on one user's daemon, and collects the findings.
struct Site<'a> {
    job: &'a Job,
    home: AbsPath,
    codex_home: AbsPath,
    deadline: Instant,
    faults: Vec<Fault>,
}

/// Performs `job` for the user whose home is `home`. The process must already run as that user.
pub fn perform(home: &AbsPath, job: &Job) -> Outcome {
    let mut site = Site::new(home, job);
    let (consent, failure) = match job.action {
        DaemonAction::Enable => {
            let consent = site.enable()?;
            (Some(consent), if job.no_start { None } else { site.restore().err() })
        }
        DaemonAction::Disable => site.disable().map(|()| (None, None))?,
        _ if job.is_forbidden => (None, None),
        DaemonAction::Restore => {
            let consent = site.consent_or_move_aside();
            (consent, consent.and_then(|_| site.restore().err()))
        }
        DaemonAction::Status | DaemonAction::Logs => (site.consent_or_warn(), None),
    };
    let mut status = site.status(consent.is_some(), failure);
    if job.action == DaemonAction::Logs {
        status.log = Some(site.logs());
        site.faults.clear();
    }
    if job.no_start {
        // An image's build may install Codex in a later step.
        site.faults.iter_mut().for_each(|fault| fault.severity = Severity::Warning);
    }
    Ok((site.faults, status))
}

/// Whether a boot should restore the daemon. The error says what prevents that. This runs and waits for nothing.
pub fn is_due(home: &AbsPath) -> Result<bool, Box<Fault>> {
    let job = Job::default();
    let mut site = Site::new(home, &job);
    let has_consent = site.consent_or_move_aside().is_some();
    match has_consent.then(|| site.program()) {
        Some(Ok(_)) => Ok(true),
        Some(Err(failure)) => Err(site.fault(&failure).into()),
        None => site.faults.pop().map_or(Ok(false), |fault| Err(fault.into())),
    }
}

impl<'a> Site<'a> {
    fn new(home: &AbsPath, job: &'a Job) -> Self {
        let moved = env::var_os("CODEX_HOME").and_then(|path| path::absolute(path).ok()).and_then(AbsPath::new);
        let codex_home = moved.unwrap_or_else(|| home.join(".codex"));
        Self { job, home: home.clone(), codex_home, deadline: Instant::now() + TIME_LIMIT, faults: Vec::new() }
    }

    /// Returns the path of one of boxhome's own files. No variable moves them, so that every way into the box finds the
    /// same consent.
    fn own(&self, extension: &str) -> AbsPath {
        self.home.join(format!(".local/state/boxhome/{NAME}.{extension}"))
    }

    /// Returns the directory of Codex's pid files, locks, logs and settings.
    fn state(&self) -> AbsPath {
        self.codex_home.join("app-server-daemon")
    }

    fn socket(&self) -> AbsPath {
        self.codex_home.join("app-server-control/app-server-control.sock")
    }

    fn line(&self, action: &str) -> String {
        format!("`boxhome daemon {action} {NAME}{}`", self.job.flags)
    }

    fn fault(&self, failure: &Failure) -> Fault {
        let code = if failure.is_unsupported { Code::DaemonUnsupported } else { Code::DaemonFailed };
        let (what, advice) = ("Codex's daemon was not started".into(), Advice::for_user(self.remedy(failure)));
        Fault::warning(code, &self.state(), what, failure.why.clone(), advice).with_severity(Severity::Error)
    }

    fn remedy(&self, failure: &Failure) -> String {
        let first = failure.remedy.clone().unwrap_or_else(|| format!("look for the cause in {}", self.line("logs")));
        format!("{first}, then run {}", self.line("restore"))
    }

    fn enable(&mut self) -> Result<Consent, String> {
        let had_remote_control = self.consent_or_move_aside().is_some_and(|consent| consent.remote_control);
        let consent = Consent { remote_control: self.job.remote_control || had_remote_control };
        // Record the consent first, so that remote control is never on without the record that `disable` relies on.
        self.record(consent)?;
        if self.job.remote_control {
            self.set_remote_control(true)?;
        }
        let ask = || control::ask(&self.socket(), Instant::now() + restore::PATIENCE);
        let is_off = || ask().remote_control.is_some_and(|word| word == "disabled");
        if self.job.remote_control && !self.job.no_start && is_off() {
            // Codex reads the setting only when it starts.
            self.stop_or_say_why();
        }
        Ok(consent)
    }

    /// Withdraws the consent and stops the daemon. If there was no consent, the daemon is Codex's own and keeps
    /// running.
    fn disable(&mut self) -> Result<(), String> {
        // Only existence is checked, because a damaged record may once have been consent.
        if !files::is_there(&self.own("toml")) && !files::is_there(&self.own(WITHDRAWN)) {
            return Ok(());
        }
        let had_remote_control = self.withdraw()?.is_some_and(|consent| consent.remote_control);
        // Wait for any restore that is under way.
        let _turn = self.take_turn();
        let _ = fs::remove_file(self.own("failure"));
        self.deadline = Instant::now() + TIME_LIMIT;
        let has_stopped = self.stop_or_say_why();
        if had_remote_control {
            self.set_remote_control(false)?;
        }
        self.allow_updates_again()?;
        self.restore_default_updates()?;
        if has_stopped {
            let _ = fs::remove_file(self.own(WITHDRAWN));
        }
        Ok(())
    }

    /// Stops the daemon, or adds a finding that says why it did not stop. Returns whether it stopped.
    fn stop_or_say_why(&mut self) -> bool {
        let Err(Failure { why, remedy, .. }) = self.stop() else { return true };
        let (what, advice) = ("Codex's daemon did not stop".into(), Advice::for_user(remedy.unwrap_or_default()));
        let fault = Fault::warning(Code::DaemonFailed, &self.state(), what, why, advice);
        self.faults.push(fault.with_severity(Severity::Error));
        false
    }
}
