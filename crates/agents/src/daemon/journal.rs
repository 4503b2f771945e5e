//! The files that restores leave for each other and for `status`: a lock, a log and the last failure.
//!
//! None of them is needed to start the daemon, so a failure to write one is ignored.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use boxhome_fs::{AbsPath, escape, is_printable};
use serde::{Deserialize, Serialize};

use super::{DaemonManager, cleanup, files};

const MAX_LOG_BYTES: u64 = 256 << 10;
const MAX_LINES_SHOWN: usize = 100;

/// Why the daemon did not start or stop. The last failure of a restore is stored as JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct RestoreFailure {
    pub is_unsupported: bool,
    pub why: String,
    pub remedy: Option<String>,
}

impl RestoreFailure {
    pub fn new(why: String, remedy: Option<String>) -> Self {
        Self { is_unsupported: false, why, remedy }
    }
}

/// Whether a process holds the `flock` on a file. Codex and boxhome both lock that way.
pub fn is_locked(lock: &AbsPath) -> bool {
    let file = files::open(lock, File::options().read(true));
    file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl DaemonManager<'_> {
    /// Takes the restore lock, waiting for any other restore. The lock is held until the returned file is dropped.
    pub(super) fn lock_restores(&self) -> Result<Option<File>, RestoreFailure> {
        let path = self.own_file("lock");
        for file in [&path, &self.own_file("log"), &self.own_file("failure")] {
            if fs::symlink_metadata(file).is_ok_and(|found| !found.is_file()) {
                let _ = files::move_aside(file);
            }
        }
        let Ok(file) = files::open(&path, File::options().append(true).create(true)) else { return Ok(None) };
        while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            if Instant::now() >= self.deadline {
                return Err(RestoreFailure::new(format!("another restore holds {path}"), Some("let it end".into())));
            }
            thread::sleep(Duration::from_millis(20));
        }
        let log = self.own_file("log");
        if fs::metadata(&log).is_ok_and(|found| found.len() > MAX_LOG_BYTES) {
            let _ = fs::rename(&log, cleanup::previous_path(&log));
        }
        Ok(Some(file))
    }

    pub(super) fn log(&self, text: &str) {
        let now = timestamp(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let lines: String = text.lines().map(|line| format!("{now} {line}\n")).collect();
        let file = files::open(&self.own_file("log"), File::options().append(true).create(true));
        let _ = file.and_then(|mut file| file.write_all(lines.as_bytes()));
    }

    pub(super) fn record_outcome(&self, outcome: &Result<(), RestoreFailure>) {
        let path = self.own_file("failure");
        self.log(
            &outcome
                .as_ref()
                .map_or_else(|failure| format!("failed: {}", failure.why), |()| "the daemon answers".into()),
        );
        let _ = match outcome {
            Ok(()) => fs::remove_file(path),
            Err(failure) => files::write(&path, &serde_json::to_vec(failure).unwrap_or_default()),
        };
    }

    /// Reads the last failure and escapes its text, because the user can write the file and root may print it.
    pub(super) fn last_failure(&self) -> Option<RestoreFailure> {
        let failure: RestoreFailure = serde_json::from_slice(&files::read(&self.own_file("failure")).ok()?).ok()?;
        let safe = |text: String| if is_printable(&text) { text } else { escape(text) };
        Some(RestoreFailure { why: safe(failure.why), remedy: failure.remedy.map(safe), ..failure })
    }

    /// Returns the last lines of boxhome's log and of each of Codex's logs.
    pub(super) fn logs(&self) -> String {
        let codex_logs = cleanup::LOGS
            .iter()
            .map(|name| self.state_dir().join(name))
            .flat_map(|log| [cleanup::previous_path(&log), log]);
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
    let safe = |line: String| if is_printable(&line) { line } else { escape(line) };
    text.lines().map(plain).filter(|line| !line.is_empty()).map(safe).collect()
}

fn timestamp(seconds: u64) -> String {
    let is_leap = |year: u64| year.is_multiple_of(4) && (!year.is_multiple_of(100) || year.is_multiple_of(400));
    let (mut year, mut month, mut day) = (1970, 0, seconds / 86_400);
    loop {
        let length = [31, 28 + u64::from(is_leap(year)), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month];
        if day < length {
            let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
            return format!("{year}-{:02}-{:02}T{hour:02}:{minute:02}:{second:02}Z", month + 1, day + 1);
        }
        (year, month, day) = (year + u64::from(month == 11), (month + 1) % 12, day - length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_know_leap_days() {
        assert_eq!(timestamp(0), "1970-01-01T00:00:00Z");
        assert_eq!(timestamp(1_835_481_599), "2028-02-29T23:59:59Z");
        assert_eq!(timestamp(4_107_542_400), "2100-03-01T00:00:00Z");
    }
}
