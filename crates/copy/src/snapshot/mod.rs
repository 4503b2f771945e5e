//! A consistent snapshot of a SQLite database that may be in use.
//!
//! The main file is copied, and its rollback journal or write-ahead log (WAL) is then applied to the copy, page by
//! page. The result has the bytes that the main file would have after SQLite's own recovery and checkpoint.
//!
//! SQLite itself is not used. It opens files by path, writes beside the database even to read it, and deletes a file
//! that a hostile journal names. Here the source is only read, through handles, and no page is interpreted.
//!
//! A snapshot does not depend on locks, because a program may keep its database locked forever and a shared filesystem
//! may not support locks. Instead the snapshot is checked afterwards, and taken again if the check fails. Locks only
//! help the later attempts to succeed.

mod format;
mod journal;
#[cfg(test)]
mod tests;
mod wal;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::sqlite::{HEADER, SIDECAR_SUFFIXES};
use boxhome_fs::text::error_reason;
use boxhome_fs::{AbsPath, FileKind, Handle, view};
use boxhome_sys::locks;
use rustix::fs::OFlags;
use rustix::io::Errno;

pub(crate) use self::format::SHARED_LOCK;
use self::journal::RollbackJournal;
use self::wal::Wal;
use crate::file_io::{next_data, temporary_file};

/// The suffixes of the files that can hold a part of a database's content.
pub const LOGS: [&str; 2] = ["-wal", "-journal"];

/// No further attempt begins after this long, once `MIN_ATTEMPTS` have failed.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MIN_ATTEMPTS: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(25);
/// A busy writer releases its lock only briefly between transactions, so the lock is retried often.
const LOCK_RETRY_DELAY: Duration = Duration::from_micros(100);
const MAX_LOCK_WAIT: Duration = Duration::from_millis(500);

/// The first two read locks in the `-shm` file. The first blocks checkpoints, and the second a restart of the WAL.
/// Neither blocks a commit.
const WAL_READ_LOCKS: Range<u32> = 123..125;

/// Whether `name` is a regular file with SQLite's header that has a `-wal` or `-journal` file beside it.
pub fn is_live(dir: &Handle, name: &OsStr) -> bool {
    has_log(dir, name) && is_database(dir, name)
}

/// Whether `name` has a `-wal` or `-journal` file beside it.
pub fn has_log(dir: &Handle, name: &OsStr) -> bool {
    LOGS.iter().any(|suffix| dir.stat_child(companion(name, suffix)).is_ok_and(|log| log.kind == FileKind::File))
}

/// Whether `name` is a regular file with SQLite's header.
pub fn is_database(dir: &Handle, name: &OsStr) -> bool {
    open(dir, name).is_ok_and(|file| file.as_ref().is_some_and(has_header))
}

pub(crate) fn has_header(file: &File) -> bool {
    format::read_header(file).is_ok_and(|header| header.as_ref() == Some(HEADER))
}

/// Whether a file of this size could be a database. The test saves reading the header of nearly every other file.
pub fn has_whole_pages(size: u64) -> bool {
    size > 0 && size.is_multiple_of(512)
}

/// Returns the name of the database if `name` is that of a `-wal`, `-shm` or `-journal` file.
pub(crate) fn database_of(name: &OsStr) -> Option<&OsStr> {
    let stem = SIDECAR_SUFFIXES.iter().find_map(|suffix| name.as_bytes().strip_suffix(suffix.as_bytes()))?;
    (!stem.is_empty()).then(|| OsStr::from_bytes(stem))
}

/// Returns this process's temporary directory, for [`take`].
pub(crate) fn temporary_directory() -> AbsPath {
    AbsPath::new(std::env::temp_dir()).unwrap_or_else(|| AbsPath::root().join("tmp"))
}

/// Returns the name of a file that SQLite keeps beside the database `name`.
pub fn companion(name: &OsStr, suffix: &str) -> OsString {
    let mut companion = name.to_owned();
    companion.push(suffix);
    companion
}

/// Returns a self-contained database with everything that was committed to `name`. It is an unlinked file in the
/// directory `temp_dir`, positioned at its start. The same committed state always gives the same bytes.
///
/// The error is `NotFound` only if the database is gone, and `ResourceBusy` if it changed during every attempt.
pub fn take(dir: &Handle, name: &OsStr, temp_dir: &AbsPath) -> io::Result<File> {
    let no_file = |error| io::Error::other(format!("no file can be made in {temp_dir}: {}", error_reason(&error)));
    let mut copy = temporary_file(temp_dir).map_err(no_file)?;
    let (started, mut attempts) = (Instant::now(), 0);
    while attempts < MIN_ATTEMPTS || started.elapsed() < MAX_WAIT {
        // A lock can make a writer fail with "database is locked", so the first attempt takes none.
        if try_once(dir, name, &copy, attempts > 0)? {
            copy.rewind()?;
            return Ok(copy);
        }
        attempts += 1;
        thread::sleep(RETRY_DELAY);
    }
    Err(io::Error::new(io::ErrorKind::ResourceBusy, "a program keeps the database locked and never stops writing it"))
}

/// Fills `copy`, and returns whether it is consistent.
///
/// SQLite changes a page of the main file only while a log has that page: its new content in the WAL, or its old
/// content in the journal. A log gets a new header whenever it starts afresh. So if a log has the same header before
/// and after, applying it overwrites every page that changed while the main file was being copied. Without a log, the
/// main file must not have changed at all.
fn try_once(dir: &Handle, name: &OsStr, copy: &File, takes_locks: bool) -> io::Result<bool> {
    let handle = dir.child(name)?;
    let main = handle.reopen(OFlags::RDONLY)?;
    let shm = if takes_locks { open(dir, &companion(name, "-shm")).unwrap_or(None) } else { None };
    let is_locked = takes_locks && lock(&main, SHARED_LOCK) && shm.as_ref().is_none_or(|shm| lock(shm, WAL_READ_LOCKS));

    let (started, before) = (view::now_nanos(), handle.fresh_inode()?);
    let logs = DatabaseLogs::open(dir, name)?;
    if logs.is_empty() && !is_locked && view::could_hide_a_change(before.ctime, started..=started) {
        return Ok(false);
    }
    copy_sparse(&main, copy)?;
    let applied = logs.apply(copy);

    let has_same_logs = logs.has_same_headers(&DatabaseLogs::open(dir, name)?);
    let after = *dir.child(name)?.inode();
    let is_unmodified = (before.size, before.mtime, before.ctime) == (after.size, after.mtime, after.ctime);
    let is_consistent = before.id == after.id && if logs.is_empty() { is_unmodified } else { has_same_logs };
    // A log that was being replaced may look damaged, so its error counts only if it stayed the same.
    if is_consistent { applied } else { Ok(false) }
}

/// The logs of a database that have a valid header. SQLite ignores a log without one.
struct DatabaseLogs {
    journal: Option<RollbackJournal>,
    wal: Option<Wal>,
}

impl DatabaseLogs {
    fn open(dir: &Handle, name: &OsStr) -> io::Result<Self> {
        let journal = open(dir, &companion(name, "-journal"))?.map(RollbackJournal::new).transpose()?.flatten();
        let wal = open(dir, &companion(name, "-wal"))?.map(Wal::new).transpose()?.flatten();
        Ok(Self { journal, wal })
    }

    fn is_empty(&self) -> bool {
        self.journal.is_none() && self.wal.is_none()
    }

    fn has_same_headers(&self, other: &Self) -> bool {
        self.journal.as_ref().map(RollbackJournal::identity) == other.journal.as_ref().map(RollbackJournal::identity)
            && self.wal.as_ref().map(Wal::identity) == other.wal.as_ref().map(Wal::identity)
    }

    /// Applies the logs to `copy`. Returns false if the WAL changed while it was being read.
    fn apply(&self, copy: &File) -> io::Result<bool> {
        if let Some(journal) = &self.journal {
            journal.roll_back(copy)?;
        }
        self.wal.as_ref().map_or(Ok(true), |wal| wal.replay(copy))
    }
}

/// Opens a regular file for reading. A name that is missing, a symlink or anything else gives `None`.
fn open(dir: &Handle, name: &OsStr) -> io::Result<Option<File>> {
    let opened = dir.child(name).and_then(|handle| match handle.inode().kind {
        FileKind::File => handle.reopen(OFlags::RDONLY).map(Some),
        _ => Ok(None),
    });
    match opened {
        Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::NOENT | Errno::NAMETOOLONG)) => Ok(None),
        opened => opened,
    }
}

/// Returns whether the lock was granted within `MAX_LOCK_WAIT`.
fn lock(file: &File, bytes: Range<u32>) -> bool {
    let started = Instant::now();
    loop {
        let Err(error) = locks::try_read_lock(file, bytes.clone()) else { return true };
        let is_held = matches!(Errno::from_io_error(&error), Some(Errno::AGAIN | Errno::ACCESS));
        if !is_held || started.elapsed() > MAX_LOCK_WAIT {
            return false;
        }
        thread::sleep(LOCK_RETRY_DELAY);
    }
}

/// Replaces the content of `to`. Holes are kept, so that a huge sparse file does not fill the temporary directory.
fn copy_sparse(mut from: &File, mut to: &File) -> io::Result<()> {
    let size = from.metadata()?.len();
    to.set_len(0)?;
    let mut offset = 0;
    while offset < size {
        let data = next_data(from, offset, size);
        from.seek(SeekFrom::Start(data.start))?;
        to.seek(SeekFrom::Start(data.start))?;
        io::copy(&mut from.take(data.end - data.start), &mut to)?;
        offset = data.end;
    }
    to.set_len(size)
}
