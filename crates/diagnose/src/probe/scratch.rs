//! The entries that a probe makes, and their removal on every way out.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};

use boxhome_fs::Handle;
use boxhome_fs::access::operation::Operation;
use boxhome_sys::signals::Held;
use rustix::fs::{AtFlags, Mode, OFlags, RawMode};
use rustix::io::Errno;

use crate::trial::Refusal;

pub struct Scratch<'a> {
    pub folder: &'a Handle,
    stem: String,
    /// Each name that may exist, with the flags that remove it.
    names: Vec<(String, AtFlags)>,
    refusals: Vec<Refusal>,
    /// Dropped after the names are removed, so that a signal ends the process only then.
    _signals: Held,
}

impl<'a> Scratch<'a> {
    /// Runs `probe`, removes what it made, and returns all that was refused.
    pub fn probe(folder: &'a Handle, probe: impl FnOnce(&mut Self) -> Option<()>) -> Vec<Refusal> {
        let stem = format!(".boxhome-probe-{:016x}", RandomState::new().hash_one(()));
        let mut scratch = Self { folder, stem, names: Vec::new(), refusals: Vec::new(), _signals: Held::new() };
        probe(&mut scratch);
        scratch.remove_all();
        std::mem::take(&mut scratch.refusals)
    }

    /// Keeps the refusal, if it is one.
    pub fn note<T>(&mut self, operation: Operation, result: Result<T, impl Into<std::io::Error>>) -> Option<T> {
        result.map_err(|error| self.refusals.push(Refusal::new(operation, error))).ok()
    }

    /// A name for a file that something else may make.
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
