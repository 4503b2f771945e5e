//! Restores the daemon: from whatever state a restart left behind to a daemon that answers.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::{escape, text};

use super::bounded::Finished;
use super::consent::Consent;
use super::journal::{self, Failure};
use super::state::SocketHealth;
use super::{Site, TIME_LIMIT, codex, control, files, settings, tidy};

/// How long a held lock or a silent listener is assumed to be a daemon that is still starting.
pub const PATIENCE: Duration = Duration::from_secs(8);
const TICK: Duration = Duration::from_millis(50);
const MOST_LINES_LOGGED: usize = 40;
/// The only program, below `CODEX_HOME`, that older versions of Codex start as the daemon. A symlink is enough.
const STANDALONE: &str = "packages/standalone/current/codex";

impl Site<'_> {
    pub(super) fn restore(&mut self) -> Result<(), Failure> {
        let _turn = self.take_turn()?;
        // The consent may have been withdrawn while waiting for the lock.
        let Some(consent) = self.still_consents() else { return Ok(()) };
        let outcome = self.bring_back(consent);
        let outcome = outcome.and(self.allow_updates_again().map_err(|why| Failure::new(why, None)));
        self.note_outcome(&outcome);
        outcome
    }

    fn bring_back(&mut self, consent: Consent) -> Result<(), Failure> {
        if self.is_up_already()? {
            return Ok(());
        }
        let program = self.program()?;
        // A daemon whose socket was wiped with /tmp keeps running out of reach, and would make a start hang.
        self.stop()?;
        let doctor = format!("see what `boxhome doctor{}` finds", self.job.flags);
        let stuck = |why| Failure::new(why, Some(doctor.clone()));
        self.tidy().map_err(stuck)?;
        self.settle_for_start(consent.remote_control).map_err(stuck)?;
        self.log("starting the daemon");
        let mut started = self.codex(&program, "start", self.deadline);
        if let Ok(first) = &started
            && first.status != Some(0)
            && self.mend(&codex::complaint(first).join("\n"), &program, consent).map_err(stuck)?
        {
            started = self.codex(&program, "start", self.deadline);
        }
        self.await_answer(&started?)
    }

    /// Whether a daemon answers. Waits for a start that is under way, resumes a suspended daemon, and breaks stuck
    /// locks.
    fn is_up_already(&mut self) -> Result<bool, Failure> {
        let (socket, until) = (self.socket(), self.deadline.min(Instant::now() + PATIENCE));
        loop {
            self.wake();
            let answer = control::ask(&socket, until);
            let held: Vec<_> = self.locks().into_iter().filter(journal::is_held).collect();
            let is_late = Instant::now() >= until;
            match answer.health {
                SocketHealth::Answering => return Ok(true),
                SocketHealth::Silent if is_late => {
                    let why = format!("a process listens at {socket}, and does not answer");
                    return Err(Failure::new(why, Some(codex::by_force(self.daemon_pid(&answer)))));
                }
                SocketHealth::Silent => {}
                SocketHealth::Foreign => {
                    return Err(foreign_folder().unwrap_or_else(|| {
                        Failure::new(
                            format!("another user's process listens at {socket}"),
                            Some("remove that socket".into()),
                        )
                    }));
                }
                _ if held.is_empty() || is_late => {
                    let moved =
                        held.iter().try_for_each(|lock| self.set_aside(lock, "a process does not let go of it"));
                    return moved.map(|()| false).map_err(|why| Failure::new(why, None));
                }
                _ => {}
            }
            thread::sleep(TICK);
        }
    }

    /// Fixes the problems that only show in Codex's error output. Returns whether a second start is worth trying.
    fn mend(&mut self, complaint: &str, program: &Path, consent: Consent) -> Result<bool, String> {
        let standalone = self.codex_home.join(STANDALONE);
        if complaint.contains(STANDALONE) && !standalone.exists() {
            if files::is_there(&standalone) {
                self.set_aside(&standalone, "it leads nowhere")?;
            }
            let folder = standalone.parent().map_or(Ok(()), |folder| files::make_folder(&folder));
            let linked = folder.and_then(|()| symlink(program, &standalone));
            linked.map_err(|error| {
                format!("cannot link {standalone} to {}: {}", escape(program), text::reason(&error))
            })?;
        } else if complaint.contains("daemon executable not found") {
            self.forget_package()?;
        } else if complaint.contains("failed to parse") && complaint.contains(settings::FILE) {
            self.set_aside(&self.state().join(settings::FILE), "Codex does not accept it")?;
            self.settle_for_start(consent.remote_control)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Waits for the socket to answer. The exit status does not decide, because Codex stops waiting for a slow daemon
    /// after 10 s and leaves it starting.
    fn await_answer(&self, started: &Finished) -> Result<(), Failure> {
        let report = serde_json::from_slice::<serde_json::Value>(&started.out).unwrap_or_default();
        let claims_success = report["status"].is_string();
        let until = if claims_success { self.deadline.min(Instant::now() + PATIENCE) } else { Instant::now() };
        while control::ask(&self.socket(), self.deadline).health != SocketHealth::Answering {
            if Instant::now() >= self.recorded_daemon().map_or(until, |_| self.deadline) {
                let said = codex::complaint(started).into_iter().take(MOST_LINES_LOGGED);
                self.log(&said.map(|line| format!("codex: {line}\n")).collect::<String>());
                return Err(self.explain(started, claims_success));
            }
            thread::sleep(TICK);
        }
        Ok(())
    }

    fn explain(&self, started: &Finished, claims_success: bool) -> Failure {
        const START: &str = "`codex app-server daemon start`";
        let said = codex::in_one_line(started);
        if started.is_late {
            Failure::new(format!("{START} did not end within {} s", TIME_LIMIT.as_secs()), None)
        } else if claims_success {
            Failure::new(format!("{START} succeeded, and nothing answers at {}", self.socket()), None)
        } else if started.status == Some(0) {
            codex::unsupported(format!("{START} printed no status, and started nothing"))
        } else if said.contains("invoke ps") || said.contains("read start time") {
            Failure::new(
                format!("{START} says {said}"),
                Some("install procps, since Codex needs its `ps` on PATH".into()),
            )
        } else {
            foreign_folder().unwrap_or_else(|| Failure::new(format!("{START} failed, and says {said}"), None))
        }
    }
}

/// Returns a failure if another user owns Codex's socket directory. `/tmp` is sticky, so the user cannot move that
/// directory, and root never takes over what another user has there.
fn foreign_folder() -> Option<Failure> {
    let folder = tidy::socket_folder();
    let found = fs::symlink_metadata(&folder).ok().filter(|found| !tidy::is_own(found))?;
    let why = format!("Codex keeps its socket in {folder}, which belongs to uid {}", found.uid());
    Some(Failure::new(why, Some("have its owner or root remove it".into())))
}
