//! What can be learned about a traced thread while it rests.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::process::Pid;
use rustix::thread::CapabilitySet;

use crate::model::id::{Credentials, Gid, Uid};
use crate::model::name::escape;

/// Enough for the longest list of groups, and for the environments that programs really have.
const MOST_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct Tracee {
    thread: Pid,
    pub process: Pid,
    /// Opened as the program starts, and shared by its threads. Later it may close itself to debuggers.
    memory: Option<Rc<File>>,
}

impl Tracee {
    /// `known` finds the first thread of a process.
    pub fn meet<'a>(thread: Pid, known: impl FnOnce(Pid) -> Option<&'a Self>) -> Self {
        let mut tracee = Self { thread, process: thread, memory: None };
        let process =
            tracee.status().ok().and_then(|status| Pid::from_raw(field(&status, "Tgid").next()?.parse().ok()?));
        tracee.process = process.unwrap_or(thread);
        let shared = known(tracee.process).and_then(|first| first.memory.clone());
        tracee.memory = shared.or_else(|| File::open(tracee.entry("mem")).ok().map(Rc::new));
        tracee
    }

    /// An entry of its folder in `/proc`.
    pub fn entry(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.thread.as_raw_pid())).join(name)
    }

    pub fn read_entry(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        File::open(self.entry(name))?.take(MOST_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Up to `size` bytes: fewer where its memory ends.
    pub fn bytes(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; size];
        // On arm64 the top byte of a pointer is the program's own.
        let read =
            self.memory.as_ref().ok_or(io::ErrorKind::PermissionDenied)?.read_at(&mut bytes, address << 8 >> 8)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.bytes(address, 8).ok()?.try_into().ok()?))
    }

    /// A C string that is no longer than a path may be.
    pub fn string(&self, address: u64) -> io::Result<Vec<u8>> {
        for size in [256, libc::PATH_MAX as usize] {
            let mut bytes = self.bytes(address, size)?;
            if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(bytes);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// The name that `ps` shows for its process, escaped.
    pub fn program(&self) -> String {
        let first = Self { thread: self.process, ..self.clone() };
        let name = first.read_entry("comm").unwrap_or_default();
        match name.strip_suffix(b"\n").unwrap_or_default() {
            // Node.js calls itself this.
            b"" | b"MainThread" => {
                let file = fs::read_link(self.entry("exe")).unwrap_or_default();
                file.file_name().map_or_else(|| "a process".into(), escape)
            }
            name => escape(OsStr::from_bytes(name)),
        }
    }

    /// The ids that its file operations are checked against, as this process's user namespace shows them.
    pub fn credentials(&self) -> io::Result<Credentials> {
        let status = self.status()?;
        // Each of the two lines ends in the id for filesystems.
        let id = |name| field(&status, name).last()?.parse().ok();
        let (uid, gid) = id("Uid").zip(id("Gid")).ok_or(io::ErrorKind::NotFound)?;
        let effective = field(&status, "CapEff").next().and_then(|bits| u64::from_str_radix(bits, 16).ok());
        // What it holds in a user namespace of its own counts for nothing against other owners.
        let is_beside_us = || fs::read_link(self.entry("ns/user")).ok() == fs::read_link("/proc/self/ns/user").ok();
        let held = CapabilitySet::from_bits_retain(effective.filter(|&bits| bits != 0 && is_beside_us()).unwrap_or(0));
        Ok(Credentials {
            uid: Uid(uid),
            gid: Gid(gid),
            groups: field(&status, "Groups").filter_map(|gid| gid.parse().ok().map(Gid)).collect(),
            overrides_modes: held.contains(CapabilitySet::DAC_OVERRIDE),
            overrides_owners: held.contains(CapabilitySet::FOWNER),
        })
    }

    fn status(&self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_entry("status")?).into_owned())
    }
}

fn field<'a>(status: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().split_whitespace()
}
