//! Takes git's own lock files as git does, so that no git process runs in the middle of a change.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use boxhome_copy::io_error;
use boxhome_fs::staged::is_disallowed;
use boxhome_fs::{AbsPath, ErrorCode, Handle};

use crate::lock::poll_until;
use crate::{IoContext, Result};

/// git holds a lock only briefly, unless it is waiting for an editor or a hook.
const MAX_WAIT: Duration = Duration::from_secs(5);
/// The content of boxhome's lock files. It tells a later run that a killed boxhome left the file, and not git.
const OWNER: &[u8] = b"locked by boxhome; if none is running, this file may be deleted\n";

/// The lock on one file of a git directory. Dropping it releases the lock.
pub struct GitLock {
    file: AbsPath,
    lock: AbsPath,
}

fn lock_path(file: &AbsPath) -> AbsPath {
    AbsPath::root().join(OsString::from_iter([file.as_os_str(), ".lock".as_ref()]))
}

/// Removes the lock that a killed boxhome left on a file. The caller holds the workspace lock, so no other run is live.
pub fn remove_stale_lock(file: &AbsPath) {
    let lock = lock_path(file);
    let is_ours = lock.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == OWNER.len() as u64);
    if is_ours && fs::read(&lock).is_ok_and(|content| content == OWNER) {
        // If this is refused, the next attempt to take the lock says so.
        let _ = fs::remove_file(&lock);
    }
}

/// Creates a lock file. Where the filesystem allows it, the content is written before the file gets its name.
fn create(lock: &AbsPath) -> io::Result<()> {
    let (dir, name) = lock.parent().zip(lock.file_name()).ok_or(io::ErrorKind::IsADirectory)?;
    let dir = Handle::open_physical(&dir)?;
    let linked = dir.create_unnamed(rustix::fs::Mode::from_raw_mode(0o644)).and_then(|mut file| {
        file.write_all(OWNER)?;
        dir.link_file(std::os::fd::AsFd::as_fd(&file), name)
    });
    if linked.is_err() {
        File::create_new(lock)?.write_all(OWNER).inspect_err(|_| drop(fs::remove_file(lock)))?;
    }
    Ok(())
}

impl GitLock {
    /// Takes the lock, waiting briefly for a git that holds it. Returns `None` if the git directory is not writable,
    /// since no git process of this user can take the lock then either.
    pub fn take(file: &AbsPath) -> Result<Option<Self>> {
        let lock = lock_path(file);
        remove_stale_lock(file);
        let taken = poll_until(Some(Instant::now() + MAX_WAIT), || match create(&lock) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            created => created.map(Some),
        });
        match taken {
            Ok(Some(())) => Ok(Some(Self { file: file.clone(), lock })),
            Ok(None) => Err(ErrorCode::Refused.retryable_error(format!(
                "a git holds {lock}, so nothing was changed; let it finish, or delete that file if no git is running"
            ))),
            Err(error) if is_disallowed(&error) => Ok(None),
            Err(error) => Err(io_error("create", &lock, &error)),
        }
    }

    /// Puts `new`, a file in the same git directory, in place of the locked file.
    pub fn replace_with(&self, new: &AbsPath) -> Result<()> {
        let replaced = match fs::rename(new, &self.file) {
            Err(error) if is_disallowed(&error) => {
                fs::read(new).and_then(|content| fs::write(&self.file, content)).and_then(|()| fs::remove_file(new))
            }
            renamed => renamed,
        };
        replaced.context("write", &self.file)
    }
}

impl Drop for GitLock {
    fn drop(&mut self) {
        // The next run removes a lock that is left.
        let _ = fs::remove_file(&self.lock);
    }
}
