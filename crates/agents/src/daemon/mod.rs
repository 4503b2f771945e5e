//! `daemon`: records the user's consent to Codex's app-server daemon, and restarts that daemon after a boot.
//!
//! All of this runs as the user, so it works with paths rather than handles: a symlink can only lead where the user
//! could go anyway.

mod cleanup;
mod codex;
mod consent;
mod control;
mod files;
mod journal;
mod manager;
mod restore;
mod settings;
mod status;
#[cfg(test)]
mod tests;

use std::fs;
use std::time::Instant;

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity};

use self::consent::{ACTIVE, Consent, WITHDRAWN};
pub use self::manager::{DaemonJob, NAME, TIME_LIMIT};
use self::manager::{DaemonManager, RestoreFailure};
use crate::daemon_state::{DaemonAction, DaemonStatus};

/// The findings and the final status of a job. The error says why the consent could not be changed.
pub type DaemonOutcome = Result<(Vec<Fault>, DaemonStatus), String>;

/// Performs `job` for the user whose home is `home`. The process must already run as that user.
pub fn perform(home: &AbsPath, job: &DaemonJob) -> DaemonOutcome {
    let mut manager = DaemonManager::new(home, job);
    let (consent, failure) = match job.action {
        DaemonAction::Enable => {
            let consent = manager.enable()?;
            (Some(consent), if job.no_start { None } else { manager.restore().err() })
        }
        DaemonAction::Disable => manager.disable().map(|()| (None, None))?,
        _ if job.is_forbidden => (None, None),
        DaemonAction::Restore => {
            let consent = manager.consent_or_move_aside();
            (consent, consent.and_then(|_| manager.restore().err()))
        }
        DaemonAction::Status | DaemonAction::Logs => (manager.consent_or_warn(), None),
    };
    let mut status = manager.status(consent.is_some(), failure);
    if job.action == DaemonAction::Logs {
        status.log = Some(manager.logs());
        manager.faults.clear();
    }
    if job.no_start {
        // An image's build may install Codex in a later step.
        manager.faults.iter_mut().for_each(|fault| fault.severity = Severity::Warning);
    }
    Ok((manager.faults, status))
}

/// Whether a boot should restore the daemon. The error says what prevents that. This runs and waits for nothing.
pub fn needs_restore(home: &AbsPath) -> Result<bool, Box<Fault>> {
    let job = DaemonJob::default();
    let mut manager = DaemonManager::new(home, &job);
    let has_consent = manager.consent_or_move_aside().is_some();
    match has_consent.then(|| manager.find_codex()) {
        Some(Ok(_)) => Ok(true),
        Some(Err(failure)) => Err(manager.fault(&failure).into()),
        None => manager.faults.pop().map_or(Ok(false), |fault| Err(fault.into())),
    }
}

impl DaemonManager<'_> {
    fn enable(&mut self) -> Result<Consent, String> {
        let had_remote_control = self.consent_or_move_aside().is_some_and(|consent| consent.remote_control);
        let consent = Consent { remote_control: self.job.remote_control || had_remote_control };
        // Record the consent first, so that remote control is never on without the record that `disable` relies on.
        self.record_consent(consent)?;
        if self.job.remote_control {
            self.set_remote_control(true)?;
        }
        let query = || control::query(&self.socket(), Instant::now() + restore::STARTUP_GRACE);
        let is_off = || query().remote_control.is_some_and(|word| word == "disabled");
        if self.job.remote_control && !self.job.no_start && is_off() {
            // Codex reads the setting only when it starts.
            self.stop_or_report();
        }
        Ok(consent)
    }

    /// Withdraws the consent and stops the daemon. A daemon that had no consent is Codex's own, and keeps running.
    fn disable(&mut self) -> Result<(), String> {
        // Only existence is checked, because a damaged record may once have been consent.
        if !files::exists(&self.own_file(ACTIVE)) && !files::exists(&self.own_file(WITHDRAWN)) {
            return Ok(());
        }
        let had_remote_control = self.withdraw()?.is_some_and(|consent| consent.remote_control);
        // Wait for any restore that is under way.
        let _lock = self.lock_restores();
        let _ = fs::remove_file(self.own_file("failure"));
        self.deadline = Instant::now() + TIME_LIMIT;
        let has_stopped = self.stop_or_report();
        if had_remote_control {
            self.set_remote_control(false)?;
        }
        self.allow_updates_again()?;
        self.restore_default_updates()?;
        if has_stopped {
            let _ = fs::remove_file(self.own_file(WITHDRAWN));
        }
        Ok(())
    }

    /// Stops the daemon, or adds a finding that says why it did not stop. Returns whether it stopped.
    fn stop_or_report(&mut self) -> bool {
        let Err(RestoreFailure { why, remedy, .. }) = self.stop() else { return true };
        let (what, advice) = ("Codex's daemon did not stop".into(), Advice::for_user(remedy.unwrap_or_default()));
        let fault = Fault::warning(Code::DaemonFailed, &self.state_dir(), what, why, advice);
        self.faults.push(fault.with_severity(Severity::Error));
        false
    }
}
