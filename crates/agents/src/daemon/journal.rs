//! The files that restores leave for each other and for `status`: a lock, a log and the last failure.
//!
//! None of them is needed to start the daemon, so a failure to write one is ignored.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use boxhome_fs::{AbsPath, escape, is_printable};

use super::files::{self, previous_path};
use super::manager::{DaemonManager, LOGS, RestoreFailure};

const MAX_LOG_BYTES: u64 = 256 << 10;
const MAX_LINES_SHOWN: usize = 100;

/// Whether a process holds the `flock` on a file. Codex and boxhome both lock that way.
pub fn is_locked(lock: &AbsPath) -> bool {
    let file = files::open(lock, File::options().read(true));
    file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl DaemonManager<'_> {
    /// Takes the restore lock, waiting for any other restore. The lock is held until the returned file is dropped.
    pub fn lock_restores(&self) -> Result<Option<File>, RestoreFailure> {
        let path = self.own_file("lock");
        for file in [&path, &self.own_file("log"), &self.own_file("failure")] {
            if fs::symlink_metadata(file).is_ok_and(|found| !found.is_file()) {
                let _ = files::move_aside(file);
            }
        }
        let Ok(file) = files::open(&path, File::options().append(true).create(true)) else { return Ok(None) };
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            if Instant::now() >= self.deadline {
                return Err(RestoreFailure::with_remedy(format!("another restore holds {path}"), "let it end"));
            }
            thread::sleep(Duration::from_millis(20));
        }
        let log = self.own_file("log");
        if fs::metadata(&log).is_ok_and(|found| found.len() > MAX_LOG_BYTES) {
            let _ = fs::rename(&log, previous_path(&log));
        }
        Ok(Some(file))
    }

    pub fn log(&self, text: &str) {
        let now = humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH));
        let lines: String = text.lines().map(|line| format!("{now} {line}\n")).collect();
        let file = files::open(&self.own_file("log"), File::options().append(true).create(true));
        let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }

    pub fn record_outcome(&self, outcome: &Result<(), RestoreFailure>) {
        let path = self.own_file("failure");
        match outcome {
            Ok(()) => {
                self.log("the daemon answers");
                let _ = fs::remove_file(path);
            }
            Err(failure) => {
                self.log(&format!("failed: {}", failure.why));
                let _ = files::write(&path, &serde_json::to_vec(failure).unwrap_or_default());
            }
        }
    }

    /// Reads the last failure and escapes its text, because the user can write the file and root may print it.
    pub fn last_failure(&self) -> Option<RestoreFailure> {
        let failure: RestoreFailure = serde_json::from_slice(&files::read(&self.own_file("failure")).ok()?).ok()?;
        Some(RestoreFailure { why: printable(failure.why), remedy: failure.remedy.map(printable), ..failure })
    }

    /// Returns the last lines of boxhome's log and of each of Codex's logs.
    pub fn logs(&self) -> String {
        let codex_logs = LOGS.iter().map(|name| self.state_dir().join(name)).flat_map(|log| [previous_path(&log), log]);
        let section = |log: AbsPath| {
            let lines = printable_lines(&files::read_tail(&log).ok().filter(|_| !log.is_symlink())?);
            let last = &lines[lines.len().saturating_sub(MAX_LINES_SHOWN)..];
            (!last.is_empty()).then(|| format!("==> {log} <==\n{}\n", last.join("\n")))
        };
        [self.own_file("log")].into_iter().chain(codex_logs).filter_map(section).collect::<Vec<_>>().join("\n")
    }
}

/// Splits output into lines, without colours, blank lines, or anything else that a terminal would act on.
pub fn printable_lines(bytes: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(bytes);
    let plain = |line: &str| anstream::adapter::strip_str(line.trim_end()).to_string().replace('\t', " ");
    text.lines().map(plain).filter(|line| !line.is_empty()).map(printable).collect()
}

fn printable(text: String) -> String {
    if is_printable(&text) { text } else { escape(text) }
}
