//! Creates the temporary entries of a probe, and removes them however the probe ends.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use boxhome_fs::Handle;
use boxhome_fs::access::operation::Operation;
use boxhome_sys::signals::Held;
use rustix::fs::{AtFlags, Mode, OFlags, RawMode};
use rustix::io::Errno;

use crate::trial::Refusal;

/// The temporary entries and the failures of one probe in one directory.
pub struct Scratch<'a> {
    pub folder: &'a Handle,
    stem: String,
    /// Each name that may exist, with the `unlinkat` flags that remove it.
    names: Vec<(String, AtFlags)>,
    refusals: Vec<Refusal>,
    /// Blocks signals until the entries are removed, so that an interrupted probe leaves nothing behind.
    _signals: Held,
}

impl<'a> Scratch<'a> {
    /// Runs `probe`, removes the entries that it created, and returns its failures.
    pub fn probe(folder: &'a Handle, probe: impl FnOnce(&mut Self) -> Option<()>) -> Vec<Refusal> {
        let stem = format!(".boxhome-probe-{:016x}", RandomState::new().hash_one(()));
        let mut scratch = Self { folder, stem, names: Vec::new(), refusals: Vec::new(), _signals: Held::new() };
        probe(&mut scratch);
        scratch.remove_all();
        std::mem::take(&mut scratch.refusals)
    }

    /// Returns the value of `result`, or records its error as a failure of `operation`.
    pub fn note<T>(&mut self, operation: Operation, result: Result<T, impl Into<std::io::Error>>) -> Option<T> {
        result.map_err(|error| self.refusals.push(Refusal::new(operation, error))).ok()
    }

    /// Returns a temporary name that will be removed, whoever creates the file.
    pub fn reserve(&mut self, suffix: &str) -> String {
        let name = format!("{}{suffix}", self.stem);
        self.names.push((name.clone(), AtFlags::empty()));
        name
    }

    pub fn file(&mut self, mode: RawMode) -> Option<(String, File)> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let name = self.reserve("");
        let created = rustix::fs::openat(self.folder, &name, flags, Mode::from_raw_mode(mode));
        Some((name, self.note(Operation::Create, created)?.into()))
    }

    pub fn subfolder(&mut self) -> Option<()> {
        self.names.push((self.stem.clone(), AtFlags::REMOVEDIR));
        let made = rustix::fs::mkdirat(self.folder, &self.stem, Mode::RWXU);
        self.note(Operation::MakeFolder, made)
    }

    fn remove_all(&mut self) {
        for (name, flags) in std::mem::take(&mut self.names) {
            let is_there = || rustix::fs::statat(self.folder, &name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
            match rustix::fs::unlinkat(self.folder, &name, flags) {
                Err(errno) if errno != Errno::NOENT && is_there() => {
                    let mut refusal = Refusal::new(Operation::Remove, errno);
                    refusal.reason += &format!(", so the probe's own {name} is still there");
                    self.refusals.push(refusal);
                }
                _ => {}
            }
        }
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        self.remove_all();
    }
}
