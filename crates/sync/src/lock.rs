//! The locks that keep two runs of boxhome on one workspace apart. The kernel releases them when a process ends.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};
use std::{io, thread};

use boxhome_fs::{AbsPath, ErrorCode, Handle};
use rustix::fs::OFlags;

use crate::{IoContext, Result, store};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// A directory is locked only for local work, so a longer wait means that the lock's holder hangs.
const MAX_DIRECTORY_WAIT: Duration = Duration::from_secs(300);

/// A run that changes nothing waits this long for one that is applying, and then lists what it finds.
const MAX_READER_WAIT: Duration = Duration::from_secs(2);

pub struct WorkspaceLock {
    _file: Option<File>,
}

/// Calls `attempt` until it gives a value or the time `until` passes.
pub fn poll_until<T>(until: Option<Instant>, attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<Option<T>> {
    loop {
        let value = attempt()?;
        if value.is_some() || until.is_some_and(|until| Instant::now() >= until) {
            return Ok(value);
        }
        thread::sleep(POLL_INTERVAL);
    }
}

fn wait_for(file: &File, lock: fn(&File) -> Result<(), TryLockError>, deadline: Option<Instant>) -> io::Result<bool> {
    let locked = poll_until(deadline, || match lock(file) {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    });
    Ok(locked?.is_some())
}

impl WorkspaceLock {
    /// Locks a file in the host's state directory for `workspace`.
    pub fn in_state(state: &AbsPath, name: &str, workspace: &AbsPath, deadline: Option<Instant>) -> Result<Self> {
        let path = state.join(format!("{name}.lock"));
        let take = || {
            store::make_dir(state)?;
            let file = File::options().append(true).create(true).open(&path)?;
            Ok(wait_for(&file, File::try_lock, deadline)?.then_some(file))
        };
        match take().context("lock", &path)? {
            Some(file) => Ok(Self { _file: Some(file) }),
            None => Err(ErrorCode::Timeout.retryable_error(format!(
                "another boxhome held {workspace} for all the time allowed; let it finish, or raise --timeout"
            ))),
        }
    }

    /// Locks the workspace's own directory while a side lists it. Dry runs share the lock, and can do without it.
    pub fn for_listing(path: &AbsPath, is_dry_run: bool, deadline: Option<Instant>) -> Result<Self> {
        if !is_dry_run {
            return Self::on_dir(path, deadline);
        }
        let limit = deadline.into_iter().fold(Instant::now() + MAX_READER_WAIT, Instant::min);
        let file = Handle::open_physical(path).and_then(|dir| dir.reopen(OFlags::RDONLY)).ok();
        Ok(Self { _file: file.filter(|file| wait_for(file, File::try_lock_shared, Some(limit)).unwrap_or(false)) })
    }

    /// Locks the workspace's own directory, which also excludes other users' runs. The lock is held while a side lists
    /// or applies, and never while it waits for the other side, so a lost connection cannot keep it held.
    pub fn on_dir(path: &AbsPath, deadline: Option<Instant>) -> Result<Self> {
        let limit = deadline.into_iter().fold(Instant::now() + MAX_DIRECTORY_WAIT, Instant::min);
        // A directory that cannot be opened fails in the next step, with a better message. NFS cannot lock directories.
        let Ok(file) = Handle::open_physical(path).and_then(|dir| dir.reopen(OFlags::RDONLY)) else {
            return Ok(Self { _file: None });
        };
        match wait_for(&file, File::try_lock, Some(limit)) {
            Ok(false) => Err(ErrorCode::Timeout
                .retryable_error(format!("another program keeps {path} locked; let it finish, and run this again"))),
            _ => Ok(Self { _file: Some(file) }),
        }
    }
}
