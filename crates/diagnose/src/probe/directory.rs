//! Probes the operations that tools perform in a directory.

use std::io::Write;
use std::process::{Command, Stdio};

use boxhome_fs::Handle;
use boxhome_fs::access::Operation;
use rustix::fs::{FlockOperation, Mode};
use rustix::io::Errno;

use super::scratch::ProbeScratch;
use crate::prober::ProbeFailure;

/// Larger than what a filesystem stores in the inode, so that writing it fails on a full disk.
const CONTENT: [u8; 4096] = [b'\n'; 4096];

/// Creates a file, then writes, chmods, locks, renames and removes it. Returns each step that failed.
pub fn create_file(dir: &Handle) -> Vec<ProbeFailure> {
    ProbeScratch::probe(dir, |scratch| {
        let (name, mut file) = scratch.create_file(0o600)?;
        scratch.record(Operation::WriteNew, file.write_all(&CONTENT));
        scratch.record(Operation::ChmodNew, rustix::fs::fchmod(&file, Mode::RWXU));
        // Tools use both kinds of lock. NFS emulates one with the other, so release the first before taking the second.
        let locked = rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)
            .and_then(|()| rustix::fs::flock(&file, FlockOperation::Unlock))
            .and_then(|()| rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive));
        scratch.record(Operation::Lock, locked);
        drop(file);
        let new_name = scratch.reserve(".renamed");
        scratch.record(Operation::Rename, rustix::fs::renameat(dir, name, dir, new_name))
    })
}

/// Executes a script whose interpreter cannot exist. The kernel looks for the interpreter only after it has allowed the
/// script, so the error shows whether execution is allowed, and nothing ever runs.
pub fn execute_file(dir: &Handle) -> Vec<ProbeFailure> {
    ProbeScratch::probe(dir, |scratch| {
        let (name, mut file) = scratch.create_file(0o700)?;
        scratch.record(Operation::WriteNew, file.write_all(b"#!/dev/null/none\n"))?;
        // Override the umask. A failure here has been reported by `create_file`.
        let _ = rustix::fs::fchmod(&file, Mode::RWXU);
        drop(file);
        let mut script = Command::new(dir.fd_path().join(name));
        match script.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::ACCESS | Errno::PERM)) => {
                scratch.record(Operation::Execute, Err::<(), _>(error))
            }
            _ => None,
        }
    })
}
