//! Moves aside whatever would make `codex app-server daemon start` fail, hang or destroy something.
//!
//! What Codex recovers from by itself is left alone, and its databases and `installation_id` are never touched.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};

use boxhome_fs::text::error_reason;
use boxhome_fs::{AbsPath, Advice, Code, Fault};
use rustix::fs::Access;
use rustix::process::Pid;
use serde::Deserialize;

use super::control::SocketProbe;
use super::files::{self, cannot, previous_path};
use super::manager::{DaemonManager, LOGS};

/// The names of Codex's pid files, in the same order as `LOGS`.
const PID_FILES: [&str; 4] = ["daemon.pid", "daemon-updater.pid", "app-server.pid", "app-server-updater.pid"];
const PACKAGES: [&str; 2] = ["packages/app-server-daemon", "packages/standalone"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PidRecord {
    pid: u32,
    #[expect(dead_code, reason = "Codex fails on a record without it")]
    process_start_time: String,
}

impl PidRecord {
    fn read(path: &AbsPath) -> Option<Self> {
        serde_json::from_slice(&files::read(path).ok()?).ok()
    }

    /// Whether the pid is a live process of the user's, rather than a thread, with `argument` on its command line.
    fn runs_with(&self, argument: &str) -> bool {
        let process = AbsPath::root().join(format!("proc/{}", self.pid));
        let read = |name| String::from_utf8_lossy(&fs::read(process.join(name)).unwrap_or_default()).into_owned();
        read("status").contains(&format!("\nTgid:\t{}\n", self.pid))
            && read("status").contains(&format!("\nUid:\t{}\t", rustix::process::getuid().as_raw()))
            && read("cmdline").split('\0').any(|word| word == argument)
    }
}

/// Returns the directory where newer versions of Codex keep the real sockets. `TMPDIR` does not move it.
pub fn socket_dir() -> AbsPath {
    AbsPath::root().join(format!("tmp/codex-daemon-{}", rustix::process::geteuid().as_raw()))
}

pub fn is_owned_by_user(found: &fs::Metadata) -> bool {
    found.uid() == rustix::process::geteuid().as_raw()
}

impl DaemonManager<'_> {
    pub fn lock_files(&self) -> Vec<AbsPath> {
        let pid_locks = PID_FILES.iter().map(|name| self.state_dir().join(format!("{name}.lock")));
        let startup_lock = self.codex_home.join("app-server-control/app-server-startup.lock");
        pid_locks.chain([self.state_dir().join("daemon.lock"), startup_lock]).collect()
    }

    /// Returns the live daemon that a pid file names. Only Codex can tell for sure that the pid was not reused.
    pub fn recorded_daemon(&self) -> Option<Pid> {
        let mut records = PID_FILES.iter().filter_map(|name| PidRecord::read(&self.state_dir().join(name)));
        let is_daemon = |record: &PidRecord| record.runs_with("app-server") && record.runs_with("--listen");
        Pid::from_raw(records.find(is_daemon)?.pid.try_into().ok()?)
    }

    /// Returns the daemon's pid from its socket or else from a pid file, since gVisor does not report who listens.
    pub fn daemon_pid(&self, probe: &SocketProbe) -> Option<Pid> {
        probe.pid.or_else(|| self.recorded_daemon())
    }

    /// Clears the way for a start. No daemon may be listening when this is called.
    pub fn clean_up(&mut self) -> Result<(), String> {
        let (state, socket) = (self.state_dir(), self.socket());
        self.ensure_writable_dir(&state)?;
        self.ensure_writable_dir(&socket.parent().unwrap_or_else(AbsPath::root))?;
        let (logs, pid_files) = (LOGS.map(|name| state.join(name)), PID_FILES.map(|name| state.join(name)));
        for path in logs.iter().chain(&pid_files).chain(&self.lock_files()) {
            if let Some(why) = why_unwritable(path) {
                self.set_aside(path, &why)?;
            }
        }
        for path in pid_files.iter().filter(|path| files::exists(path)) {
            match PidRecord::read(path) {
                // A new container reuses the same few pids. Codex copes if a process has the old pid, but fails if a
                // thread has it, even one of its own.
                Some(record) if !record.runs_with("app-server") => self.keep_as_previous(path)?,
                Some(_) => {}
                None if files::read(path).is_ok_and(|text| text.is_empty()) => {}
                None => self.set_aside(path, "it is no pid record")?,
            }
        }
        for log in logs.iter().filter(|log| fs::metadata(log).is_ok_and(|found| found.len() > 0)) {
            self.keep_as_previous(log)?;
        }
        if fs::metadata(&socket).is_ok_and(|found| !found.file_type().is_socket()) {
            self.set_aside(&socket, "it is no socket")?;
        }
        if fs::symlink_metadata(socket_dir()).is_ok_and(|found| is_owned_by_user(&found) && !found.is_dir()) {
            self.set_aside(&socket_dir(), "it is no directory")?;
        }
        PACKAGES.into_iter().try_for_each(|package| self.repair_package_symlink(&self.codex_home.join(package)))
    }

    /// Renames a file that every run leaves behind, which is not worth a warning.
    fn keep_as_previous(&mut self, path: &AbsPath) -> Result<(), String> {
        fs::rename(path, previous_path(path)).or_else(|_| self.set_aside(path, "it is left from an earlier run"))
    }

    /// Creates a directory, moving aside anything unusable in its place. A symlink to a writable directory is kept.
    pub fn ensure_writable_dir(&mut self, dir: &AbsPath) -> Result<(), String> {
        let is_usable = dir.is_dir() && rustix::fs::access(&**dir, Access::WRITE_OK | Access::EXEC_OK).is_ok();
        if files::exists(dir) && !is_usable {
            self.set_aside(dir, "it is no directory that the user can write")?;
        }
        files::make_dir(dir).map_err(|error| cannot("make", dir, &error))
    }

    /// Repairs a package's `current`, an absolute symlink that dangles once the home has moved.
    fn repair_package_symlink(&mut self, package: &AbsPath) -> Result<(), String> {
        let current = package.join("current");
        let Some(target) = fs::read_link(&current).ok().filter(|_| !current.exists()) else { return Ok(()) };
        self.set_aside(&current, "it leads nowhere")?;
        let release = target.file_name().map(|name| package.join("releases").join(name));
        let Some(release) = release.filter(|release| release.is_dir()) else { return Ok(()) };
        symlink(release, &current).map_err(|error| cannot("make", &current, &error))
    }

    /// Moves aside every trace of an earlier daemon, since only then does Codex copy itself into the home again.
    pub fn reset_package(&mut self) -> Result<(), String> {
        let traces = LOGS[..2].iter().chain(&PID_FILES[..2]).map(|name| self.state_dir().join(name));
        let mut all: Vec<_> = traces.chain([self.codex_home.join(PACKAGES[0])]).collect();
        all.retain(|path| files::exists(path));
        all.iter().try_for_each(|path| self.set_aside(path, "the daemon's copy of Codex is missing"))
    }

    /// Moves an entry aside, logs that, and adds a warning.
    pub fn set_aside(&mut self, path: &AbsPath, why: &str) -> Result<(), String> {
        let in_the_way = |error| format!("{path} is in the way ({why}), and cannot be moved: {}", error_reason(&error));
        let aside = files::move_aside(path).map_err(in_the_way)?;
        self.log(&format!("moved {path} to {aside}: {why}"));
        let advice = Advice::for_user(format!("look at {aside}, and remove it when it is of no more use"));
        let what = format!("{path} was moved aside");
        self.faults.push(Fault::warning(Code::BadDaemonState, path, what, why.into(), advice));
        Ok(())
    }
}

/// Returns why Codex cannot safely write `path`. Codex would truncate the target of a symlink, and block on a FIFO.
fn why_unwritable(path: &AbsPath) -> Option<String> {
    let found = fs::symlink_metadata(path).ok()?;
    if found.is_symlink() {
        return Some("it is a symlink".into());
    }
    files::open(path, File::options().read(true).write(true)).err().map(|error| error_reason(&error))
}
