//! Reads the memory, ids and `/proc` entries of a traced thread while it is stopped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use boxhome_fs::{Credentials, Gid, Uid, escape};
use boxhome_privileged::identity::with_effective_ids;
use rustix::fs::{AtFlags, CWD, Mode, OFlags, StatxFlags, statx};
use rustix::process::{self, Pid};
use rustix::thread::CapabilitySet;

/// The limit on a file in `/proc`. It fits the longest list of groups and any realistic environment.
const MAX_BYTES: u64 = 1 << 20;

/// A traced thread.
#[derive(Clone)]
pub struct Tracee {
    thread: Pid,
    pub process: Pid,
    /// `/proc/PID/mem`, shared by the threads of a process. It is opened when the program starts, because the program
    /// may later make itself non-dumpable.
    memory: Option<Rc<File>>,
}

impl Tracee {
    /// `known` looks up the main thread of a process, whose memory file is then shared.
    pub fn new<'a>(thread: Pid, known: impl FnOnce(Pid) -> Option<&'a Self>) -> Self {
        let mut tracee = Self { thread, process: thread, memory: None };
        let status = tracee.status().unwrap_or_default();
        tracee.process = field(&status, "Tgid").find_map(|pid| Pid::from_raw(pid.parse().ok()?)).unwrap_or(thread);
        let shared = known(tracee.process).and_then(|first| first.memory.clone());
        tracee.memory = shared.or_else(|| tracee.with_proc_path("mem", File::open).ok().map(Rc::new));
        tracee
    }

    /// Returns the path of an entry in the thread's `/proc` directory.
    pub fn proc_path(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.thread.as_raw_pid())).join(name)
    }

    /// Calls `access` with the path of a `/proc` entry. Root in Docker lacks CAP_SYS_PTRACE and can inspect another
    /// user's process only with that user's ids, so root retries with those.
    fn with_proc_path<T>(&self, name: &str, access: impl Fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
        match access(self.proc_path(name)) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied && process::geteuid().is_root() => {
                let status = fs::read(self.proc_path("status"))?;
                with_effective_ids(ids(&String::from_utf8_lossy(&status))?, || access(self.proc_path(name)))
            }
            result => result,
        }
    }

    pub fn read_link(&self, name: &str) -> io::Result<PathBuf> {
        self.with_proc_path(name, fs::read_link)
    }

    /// Opens the target of a `/proc` symlink with `O_PATH`, which sends no request to its filesystem.
    pub fn open_path(&self, name: &str) -> io::Result<File> {
        let open = |path| Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into());
        self.with_proc_path(name, open)
    }

    /// Returns the owner and mode of a `/proc` symlink's target. It uses cached values, because a FUSE server may be
    /// stopped by the tracer.
    pub fn owner_and_mode(&self, name: &str) -> io::Result<(Uid, Mode)> {
        let wanted = StatxFlags::UID | StatxFlags::MODE;
        let found = self.with_proc_path(name, |path| Ok(statx(CWD, path, AtFlags::STATX_DONT_SYNC, wanted)?))?;
        Ok((Uid(found.stx_uid), Mode::from_raw_mode(found.stx_mode.into())))
    }

    pub fn read_proc_file(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4096);
        self.with_proc_path(name, File::open)?.take(MAX_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// Reads up to `size` bytes of the thread's memory. It returns fewer if the mapping ends first.
    pub fn read_memory(&self, address: u64, size: usize) -> io::Result<Vec<u8>> {
        let (memory, mut bytes) = (self.memory.as_ref().ok_or(io::ErrorKind::PermissionDenied)?, vec![0; size]);
        // arm64 ignores the top byte of a pointer, and programs keep tags there.
        let read = memory.read_at(&mut bytes, address << 8 >> 8)?;
        bytes.truncate(read);
        Ok(bytes)
    }

    pub fn read_word(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(self.read_memory(address, 8).ok()?.try_into().ok()?))
    }

    /// Reads a C string of at most `PATH_MAX` bytes.
    pub fn read_c_string(&self, address: u64) -> io::Result<Vec<u8>> {
        for size in [256, libc::PATH_MAX as usize] {
            let mut bytes = self.read_memory(address, size)?;
            if let Some(end) = bytes.iter().position(|&byte| byte == 0) {
                bytes.truncate(end);
                return Ok(bytes);
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Returns the process name that `ps` shows, escaped.
    pub fn program(&self) -> String {
        let first = Self { thread: self.process, ..self.clone() };
        let name = first.read_proc_file("comm").unwrap_or_default();
        match name.strip_suffix(b"\n").unwrap_or_default() {
            // Node.js names its main thread "MainThread".
            b"" | b"MainThread" => {
                self.read_link("exe").unwrap_or_default().file_name().map_or("a process".into(), escape)
            }
            name => escape(OsStr::from_bytes(name)),
        }
    }

    /// Returns the ids that the thread's file operations are checked against, as seen from our user namespace.
    pub fn credentials(&self) -> io::Result<Credentials> {
        let status = self.status()?;
        let (uid, gid) = ids(&status)?;
        let effective = field(&status, "CapEff").find_map(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0);
        // Capabilities in another user namespace give no rights over other users' files.
        let shares_our_userns = || self.read_link("ns/user").ok() == fs::read_link("/proc/self/ns/user").ok();
        let held = CapabilitySet::from_bits_retain(if effective != 0 && shares_our_userns() { effective } else { 0 });
        Ok(Credentials {
            uid,
            gid,
            groups: field(&status, "Groups").filter_map(|gid| gid.parse().ok().map(Gid)).collect(),
            overrides_modes: held.contains(CapabilitySet::DAC_OVERRIDE),
            overrides_owners: held.contains(CapabilitySet::FOWNER),
        })
    }

    fn status(&self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&self.read_proc_file("status")?).into_owned())
    }
}

/// Parses the filesystem uid and gid, which are the last fields of the `Uid` and `Gid` lines of a `status` file.
fn ids(status: &str) -> io::Result<(Uid, Gid)> {
    let id = |name| field(status, name).last()?.parse().ok();
    id("Uid").map(Uid).zip(id("Gid").map(Gid)).ok_or(io::ErrorKind::NotFound.into())
}

fn field<'a>(status: &'a str, name: &str) -> impl Iterator<Item = &'a str> {
    status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default().split_whitespace()
}
