//! Probes: real operations, performed as the current process, that show what the kernel allows.

pub mod confinement;
mod directory;
mod scratch;
mod sqlite;

use std::io::Read;

use boxhome_fs::access::Operation;
use boxhome_fs::sqlite::{HEADER, has_sqlite_name};
use boxhome_fs::{AbsPath, FileKind, Handle};
use rustix::fs::{Access, AtFlags, OFlags};
use rustix::io::Errno;

use self::scratch::ProbeScratch;
use crate::prober::{ProbeFailure, Prober};

/// Performs each operation. An operation that would change something is done on a temporary entry.
pub struct RealProber;

/// Only calls `access`. It changes no timestamp, but cannot detect Landlock.
pub struct AccessProber;

impl Prober for RealProber {
    fn probe(&self, operation: Operation, path: &AbsPath) -> Option<Vec<ProbeFailure>> {
        let handle = Handle::open_physical(path).ok()?;
        let result = match operation {
            Operation::Create => return Some(directory::create_file(&handle)),
            Operation::MakeDir => return Some(ProbeScratch::probe(&handle, ProbeScratch::create_subdir)),
            Operation::Execute => return Some(directory::execute_file(&handle)),
            Operation::Database => return Some(sqlite::wal_database(&handle, path)),
            // Never open a database for writing: on overlayfs, that alone would copy it up.
            Operation::Write if is_database(&handle, path) => return AccessProber.probe(operation, path),
            // Opening a device or a FIFO has side effects.
            Operation::Write | Operation::Read if !matches!(handle.inode().kind, FileKind::File | FileKind::Dir) => {
                return AccessProber.probe(operation, path);
            }
            Operation::Write => handle.reopen(OFlags::WRONLY).map(drop),
            Operation::Read if handle.inode().is_dir() => handle.open_listing().map(drop),
            Operation::Read => handle.reopen(OFlags::RDONLY).map(drop),
            // An owner's chmod is not probed: it works wherever writing does, and would change the ctime.
            Operation::Chmod if handle.inode().uid.0 != rustix::process::geteuid().as_raw() => {
                handle.chmod(handle.inode().mode)
            }
            _ => return None,
        };
        match result.as_ref().err().and_then(Errno::from_io_error) {
            // The file is being executed or is leased. The kernel checks that only after it has allowed the access.
            Some(Errno::TXTBSY | Errno::WOULDBLOCK) => Some(Vec::new()),
            // The entry has been removed, or /proc, which reopening needs, is not mounted.
            Some(Errno::NOENT) => None,
            _ => Some(result.err().map(|error| ProbeFailure::new(operation, error)).into_iter().collect()),
        }
    }

    fn lock_holder(&self, database: &AbsPath) -> Option<String> {
        sqlite::lock_holder(database)
    }

    #[cfg(target_os = "linux")]
    fn namespace_failure(&self) -> Option<String> {
        let (step, error) = boxhome_sys::namespace::first_failing_step().ok()??;
        Some(format!("{step} fails ({})", boxhome_fs::text::error_reason(&error)))
    }
}

impl Prober for AccessProber {
    fn probe(&self, operation: Operation, path: &AbsPath) -> Option<Vec<ProbeFailure>> {
        let access = match operation {
            Operation::Read => Access::READ_OK,
            Operation::Write => Access::WRITE_OK,
            Operation::Create | Operation::MakeDir => Access::WRITE_OK | Access::EXEC_OK,
            _ => return None,
        };
        let dir = Handle::open_physical(&path.parent().unwrap_or_else(AbsPath::root)).ok()?;
        let name = path.file_name().unwrap_or(".".as_ref());
        match rustix::fs::accessat(&dir, name, access, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Some(Vec::new()),
            Err(errno) => Some(vec![ProbeFailure::new(operation, errno)]),
        }
    }
}

fn is_database(file: &Handle, path: &AbsPath) -> bool {
    let mut start = [0; HEADER.len()];
    let mut read_start = || file.reopen(OFlags::RDONLY).and_then(|mut file| file.read_exact(&mut start));
    path.file_name().is_some_and(has_sqlite_name) || (read_start().is_ok() && start == *HEADER)
}
