//! What tools do in a folder, each step tried for itself.

use std::io::Write;
use std::process::{Command, Stdio};

use boxhome_fs::Handle;
use boxhome_fs::access::operation::Operation;
use rustix::fs::{FlockOperation, Mode};
use rustix::io::Errno;

use super::scratch::Scratch;
use crate::trial::Refusal;

/// Larger than what a filesystem keeps inline, so that a full disk shows.
const CONTENT: [u8; 4096] = [b'\n'; 4096];

pub fn ordinary_file(folder: &Handle) -> Vec<Refusal> {
    Scratch::probe(folder, |scratch| {
        let (name, mut file) = scratch.file(0o600)?;
        scratch.note(Operation::Store, file.write_all(&CONTENT));
        scratch.note(Operation::ChmodNew, rustix::fs::fchmod(&file, Mode::RWXU));
        // Tools use both kinds of lock. NFS makes one of the other, so the first is let go before the second.
        let locked = rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive)
            .and_then(|()| rustix::fs::flock(&file, FlockOperation::Unlock))
            .and_then(|()| rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive));
        scratch.note(Operation::Lock, locked);
        drop(file);
        let new_name = scratch.reserve(".renamed");
        scratch.note(Operation::Rename, rustix::fs::renameat(folder, name, folder, new_name))
    })
}

pub fn subfolder(folder: &Handle) -> Vec<Refusal> {
    Scratch::probe(folder, Scratch::subfolder)
}

/// Executes a script whose interpreter cannot exist. The kernel looks for that only once it has
/// allowed the script itself, so the error tells the verdict and nothing ever runs.
pub fn program(folder: &Handle) -> Vec<Refusal> {
    Scratch::probe(folder, |scratch| {
        let (name, mut file) = scratch.file(0o700)?;
        scratch.note(Operation::Store, file.write_all(b"#!/dev/null/none\n"))?;
        // Whatever the umask is. If this is refused, the other probe has said so.
        let _ = rustix::fs::fchmod(&file, Mode::RWXU);
        drop(file);
        let mut script = Command::new(folder.alias().join(name));
        match script.env_clear().stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::ACCESS | Errno::PERM)) => {
                scratch.note(Operation::Execute, Err::<(), _>(error))
            }
            _ => None,
        }
    })
}
