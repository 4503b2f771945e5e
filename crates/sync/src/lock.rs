//! The locks that keep two runs of boxhome on one workspace apart. The kernel releases them when a process ends.

use std::fs::{File, TryLockError};
use std::thread;
use std::time::{Duration, Instant};

use boxhome_copy::io_error;
use boxhome_fs::{AbsPath, Error, ErrorCode, Handle};
use rustix::fs::OFlags;

use crate::store;

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A directory is locked only for local work, so a longer wait means that the lock's holder hangs.
const MAX_DIRECTORY_WAIT: Duration = Duration::from_secs(300);

pub struct WorkspaceLock {
    _file: Option<File>,
}

/// Calls `attempt` until it gives a value or the deadline passes.
pub fn poll_until<T, E>(
    deadline: Option<Instant>,
    mut attempt: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Option<T>, E> {
    loop {
        let value = attempt()?;
        if value.is_some() || deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Ok(value);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn wait_for(file: &File, deadline: Option<Instant>) -> std::io::Result<bool> {
    let locked = poll_until(deadline, || match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    });
    Ok(locked?.is_some())
}

impl WorkspaceLock {
    /// Locks a file in the host's state directory for `workspace`.
    pub fn in_state(
        state: &AbsPath,
        name: &str,
        workspace: &AbsPath,
        deadline: Option<Instant>,
    ) -> Result<Self, Error> {
        let path = state.join(format!("{name}.lock"));
        let take = || {
            store::make_directory(state)?;
            let file = File::options().append(true).create(true).open(&path)?;
            Ok(wait_for(&file, deadline)?.then_some(file))
        };
        match take().map_err(|error| io_error("lock", &path, &error))? {
            Some(file) => Ok(Self { _file: Some(file) }),
            None => Err(ErrorCode::Timeout.retryable_error(format!(
                "another boxhome held {workspace} for all the time allowed; let it finish, or raise --timeout"
            ))),
        }
    }

    /// Locks the workspace's own directory, which also excludes other users' runs. The lock is held while a side lists
    /// or applies, and never while it waits for the other side, so a lost connection cannot keep it held.
    pub fn on_directory(path: &AbsPath, deadline: Option<Instant>) -> Result<Self, Error> {
        let limit = deadline.into_iter().fold(Instant::now() + MAX_DIRECTORY_WAIT, Instant::min);
        // A directory that cannot be opened fails in the next step, with a better message. NFS cannot lock directories.
        let Ok(file) = Handle::open_physical(path).and_then(|directory| directory.reopen(OFlags::RDONLY)) else {
            return Ok(Self { _file: None });
        };
        match wait_for(&file, Some(limit)) {
            Ok(false) => Err(ErrorCode::Timeout
                .retryable_error(format!("another program keeps {path} locked; let it finish, and run this again"))),
            _ => Ok(Self { _file: Some(file) }),
        }
    }
}
