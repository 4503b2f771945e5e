//! Creates the temporary entries of a probe, and removes them however the probe ends.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use boxhome_fs::Handle;
use boxhome_fs::access::Operation;
use boxhome_sys::signals::DeferredSignals;
use rustix::fs::{AtFlags, Mode, OFlags, RawMode};
use rustix::io::Errno;

use crate::prober::ProbeFailure;

/// The temporary entries and the failures of one probe in one directory.
pub struct ProbeScratch<'a> {
    dir: &'a Handle,
    prefix: String,
    /// Each name that may exist, with the `unlinkat` flags that remove it.
    names: Vec<(String, AtFlags)>,
    failures: Vec<ProbeFailure>,
    /// Blocks signals until the entries are removed, so that an interrupted probe leaves nothing behind.
    _signals: DeferredSignals,
}

impl<'a> ProbeScratch<'a> {
    /// Runs `probe`, removes the entries that it created, and returns its failures.
    pub fn probe(dir: &'a Handle, probe: impl FnOnce(&mut Self) -> Option<()>) -> Vec<ProbeFailure> {
        let prefix = format!(".boxhome-probe-{:016x}", RandomState::new().hash_one(()));
        let mut scratch =
            Self { dir, prefix, names: Vec::new(), failures: Vec::new(), _signals: DeferredSignals::begin() };
        probe(&mut scratch);
        scratch.remove_all();
        std::mem::take(&mut scratch.failures)
    }

    /// Returns the value of `result`, or records its error as a failure of `operation`.
    pub fn record<T>(&mut self, operation: Operation, result: Result<T, impl Into<std::io::Error>>) -> Option<T> {
        result.map_err(|error| self.failures.push(ProbeFailure::new(operation, error))).ok()
    }

    /// Returns a temporary name that will be removed, whoever creates the file.
    pub fn reserve(&mut self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.prefix);
        self.names.push((name.clone(), AtFlags::empty()));
        name
    }

    pub fn create_file(&mut self, mode: RawMode) -> Option<(String, File)> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let name = self.reserve("");
        let created = rustix::fs::openat(self.dir, &name, flags, Mode::from_raw_mode(mode));
        Some((name, self.record(Operation::Create, created)?.into()))
    }

    pub fn create_subdir(&mut self) -> Option<()> {
        self.names.push((self.prefix.clone(), AtFlags::REMOVEDIR));
        let made = rustix::fs::mkdirat(self.dir, &self.prefix, Mode::RWXU);
        self.record(Operation::MakeDir, made)
    }

    fn remove_all(&mut self) {
        for (name, flags) in std::mem::take(&mut self.names) {
            let exists = || rustix::fs::statat(self.dir, &name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            match rustix::fs::unlinkat(self.dir, &name, flags) {
                Err(errno) if errno != Errno::NOENT && exists() => {
                    let mut failure = ProbeFailure::new(Operation::Remove, errno);
                    failure.reason += &format!(", so the probe's own {name} is still there");
                    self.failures.push(failure);
                }
                _ => {}
            }
        }
    }
}

impl Drop for ProbeScratch<'_> {
    fn drop(&mut self) {
        self.remove_all();
    }
}
