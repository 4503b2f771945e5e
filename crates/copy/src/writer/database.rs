//! Replaces SQLite databases in the destination without corrupting them.
//!
//! SQLite finds a database's `-wal` and `-journal` files by name, and applies them to whatever file has the database's
//! name by then. So these companion files of the old database must be removed before a new one arrives, and a database
//! that a program has open must keep all of its files.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::sqlite::SIDECAR_SUFFIXES;
use boxhome_fs::{FileKind, Handle, RelPath, Stamp};
use boxhome_sys::locks;
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};

use super::file::{self, FileWriter, ParentDir, WriteError, WriteResult};
use super::seen::NameMark;
use super::state::TreeWriter;
use crate::{Entry, snapshot};

/// All the bytes of the main file that SQLite locks. A connection in WAL mode holds a lock there for as long as it is
/// open, and any other connection holds one during a transaction.
const LOCK_BYTES: Range<u32> = 0x4000_0000..snapshot::SHARED_LOCK.end;

/// The old database's file, which holds the lock, or `None` if there was nothing to lock.
type LockResult = WriteResult<Option<File>>;

/// Whether another process has one of SQLite's locks on the file `name`.
pub fn is_open(dir: &Handle, name: &OsStr) -> bool {
    let (start, length) = (LOCK_BYTES.start.into(), LOCK_BYTES.len() as u64);
    let wanted = Flock { start, length, pid: None, typ: FlockType::WriteLock, offset_type: FlockOffsetType::Set };
    let file = dir.child(name).and_then(|old| old.reopen(OFlags::RDONLY));
    file.is_ok_and(|file| fcntl_getlk(&file, &wanted).is_ok_and(|holder| holder.is_some()))
}

/// Whether a file that is written to `name` would replace a database.
pub fn replaces_database(parent: &ParentDir, name: &OsStr) -> bool {
    !parent.is_new
        && parent.dir.stat_child(name).is_ok_and(|old| snapshot::has_whole_pages(old.size))
        && snapshot::is_database(&parent.dir, name)
}

/// Locks a database for a caller that replaces it without the tree writer. An error means that a program has the
/// database open.
pub fn try_lock(dir: &Handle, name: &OsStr) -> io::Result<Option<File>> {
    lock(dir, name).map_err(|_| io::ErrorKind::ResourceBusy.into())
}

/// Keeps other programs out of the database `name` for as long as the returned file is open.
fn lock(dir: &Handle, name: &OsStr) -> LockResult {
    let Ok(file) = dir.child(name).and_then(|old| old.reopen(OFlags::RDWR)) else {
        // A file that cannot be opened for writing cannot be locked, but its locks can still be queried.
        return if is_open(dir, name) { Err(WriteError::OpenDatabase) } else { Ok(None) };
    };
    match locks::try_write_lock(&file, LOCK_BYTES).map_err(|error| Errno::from_io_error(&error)) {
        Err(Some(Errno::AGAIN | Errno::ACCESS)) => Err(WriteError::OpenDatabase),
        // If locking fails for another reason, SQLite cannot lock the file either.
        _ => Ok(Some(file)),
    }
}

impl FileWriter {
    /// Locks the old database at `name`, and removes its companion files `stale`.
    fn lock_and_remove_logs(&self, parent: &ParentDir, name: &OsStr, stale: &[OsString]) -> LockResult {
        let dir = &*parent.dir;
        if !stale.is_empty() && snapshot::is_live(dir, name) {
            drop(lock(dir, name)?);
            // First fold the logs into the old database, so that it is still complete if the copy is killed after the
            // logs are removed. If this fails, the database is replaced anyway.
            let _ = self.replace_with_snapshot(parent, name);
        }
        let lock = lock(dir, name)?;
        for companion in stale {
            file::remove(dir, companion)?;
        }
        Ok(lock)
    }

    fn replace_with_snapshot(&self, parent: &ParentDir, name: &OsStr) -> WriteResult<()> {
        let stamp = parent.dir.stat_child(name)?.stamp();
        let mut snapshot = snapshot::take(&parent.dir, name, &self.temporary)?;
        let stamp = Stamp { mode: stamp.mode & 0o777, ..stamp };
        // A program may have opened the database while the snapshot was taken, and must then keep this inode.
        let fill = |mut file: &File| Ok(io::copy(&mut snapshot, &mut file)?);
        self.write(parent, name, stamp, fill, || lock(&parent.dir, name)).map(drop)
    }
}

impl TreeWriter {
    /// Makes it safe to write `path` if the new entry is a database or replaces one. The caller must hold the returned
    /// lock until the new entry is in place.
    pub fn prepare_for_database(&self, parent: &ParentDir, path: &RelPath, is_database: bool) -> LockResult {
        let name = path.split().1;
        if !(is_database || replaces_database(parent, name)) || self.files.is_kept_mount(&parent.dir, name) {
            return Ok(None);
        }
        self.files.lock_and_remove_logs(parent, name, &self.stale_companions(parent, path)?)
    }

    /// Returns the companion files of `path` that belong to the old database. Those that came with this copy, as they
    /// may in an archive, belong to the new one.
    fn stale_companions(&self, parent: &ParentDir, path: &RelPath) -> WriteResult<Vec<OsString>> {
        let (parent_path, name) = path.split();
        let mut stale = Vec::new();
        for companion in SIDECAR_SUFFIXES.map(|suffix| snapshot::companion(name, suffix)) {
            let Ok(path) = parent_path.child(companion.as_bytes()) else { continue };
            let exists = parent.dir.stat_child(&companion).is_ok_and(|inode| inode.kind != FileKind::Dir);
            if !exists || self.dirs.seen.has(NameMark::Name, &path) {
                continue;
            }
            if self.placement.is_protected(&path, false) {
                return Err(io::Error::other("the contract protects the old database's log").into());
            }
            stale.push(companion);
        }
        Ok(stale)
    }

    /// Whether an entry is named like a companion file of an excluded database that exists in the destination. Such an
    /// entry belongs to the source's database, and would corrupt the destination's.
    pub fn is_companion_of_excluded(&mut self, entry: &Entry, path: &RelPath) -> bool {
        if self.excludes.is_empty() || entry.is_dir() {
            return false;
        }
        let (parent, name) = path.split();
        let Some(stem) = snapshot::database_of(name) else { return false };
        let database = entry.name.path.split().0.child(stem.as_bytes());
        database.is_ok_and(|database| self.excludes.covers_relative(&database, false))
            && self.lookup.dir(&parent).is_some_and(|dir| snapshot::is_database(dir, stem))
    }

    /// Whether `path` is a companion file of a database that is open, or that this copy could not replace.
    pub fn is_companion_in_use(&mut self, path: &RelPath) -> bool {
        let (parent, name) = path.split();
        let Some(stem) = snapshot::database_of(name) else { return false };
        let was_skipped = parent.child(stem.as_bytes()).is_ok_and(|main| self.dirs.seen.has(NameMark::Skipped, &main));
        let is_in_use = |dir| snapshot::is_database(dir, stem) && (was_skipped || is_open(dir, stem));
        self.lookup.dir(&parent).is_some_and(is_in_use)
    }
}
