//! Probes SQLite: whether a directory can hold a WAL database, and whether an existing database is locked.

use std::io;
use std::ops::Range;
use std::thread::sleep;
use std::time::Duration;

use boxhome_fs::access::Operation;
use boxhome_fs::sqlite::SIDECAR_SUFFIXES;
use boxhome_fs::{AbsPath, Handle, escape};
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Flock, FlockOffsetType, FlockType, fcntl_getlk};

use super::scratch::ProbeScratch;
use crate::prober::ProbeFailure;

/// The bytes that a writer locks: in the database its pending, reserved and shared bytes, and in
/// the `-shm` file the WAL's write lock.
const WRITER_LOCKS: [(&str, Range<u64>); 2] = [("", 0x4000_0000..0x4000_0200), ("-shm", 120..121)];
/// The polls span a second, in which a healthy writer releases its lock many times.
const LOCK_POLLS: usize = 50;
const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Creates a temporary WAL database in the directory, and returns what failed.
pub fn wal_database(dir: &Handle, path: &AbsPath) -> Vec<ProbeFailure> {
    ProbeScratch::probe(dir, |scratch| {
        let (name, _) = scratch.create_file(0o600)?;
        for suffix in SIDECAR_SUFFIXES {
            scratch.reserve(suffix);
        }
        let result = match write_and_read_back(&path.join(name)) {
            Ok(true) => Ok(()),
            Ok(false) => Err(io::Error::other("SQLite cannot switch to WAL mode here")),
            Err(error) if error.sqlite_error().is_some_and(is_disk_full) => Err(Errno::NOSPC.into()),
            Err(error) => Err(io::Error::other(format!("SQLite says \"{}\"", escape(error.to_string())))),
        };
        scratch.record(Operation::Database, result)
    })
}

fn is_disk_full(error: &ffi::Error) -> bool {
    error.code == ErrorCode::DiskFull || error.extended_code.get() == ffi::SQLITE_IOERR_SHMSIZE
}

/// Commits on one connection and reads on another, which exercises the shared memory and the locks that WAL needs.
/// Returns whether the database really is in WAL mode.
fn write_and_read_back(database: &AbsPath) -> rusqlite::Result<bool> {
    let open = || {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let connection = Connection::open_with_flags(database, flags)?;
        // Waiting for the disk would prove nothing more.
        connection.pragma_update(None, "synchronous", "OFF").map(|()| connection)
    };
    let writer = open()?;
    let mode: String = writer.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
    writer.execute_batch("CREATE TABLE probe (value); INSERT INTO probe VALUES (1)")?;
    let value: i64 = open()?.query_row("SELECT value FROM probe", [], |row| row.get(0))?;
    Ok(mode == "wal" && value == 1)
}

/// Describes the process that holds a write lock at every poll. This only reads, and takes no lock.
pub fn lock_holder(database: &AbsPath) -> Option<String> {
    let dir = Handle::open_physical(&database.parent()?).ok()?;
    let open = |(suffix, bytes): (&str, Range<u64>)| {
        let mut name = database.file_name()?.to_owned();
        name.push(suffix);
        Some((dir.child(name).ok()?.reopen(OFlags::RDONLY).ok()?, bytes))
    };
    let files: Vec<_> = WRITER_LOCKS.into_iter().filter_map(open).collect();
    let held = || {
        files.iter().find_map(|(file, bytes)| {
            let (start, length) = (bytes.start, bytes.end - bytes.start);
            let wanted =
                Flock { start, length, pid: None, typ: FlockType::ReadLock, offset_type: FlockOffsetType::Set };
            fcntl_getlk(file, &wanted).ok()?
        })
    };
    for _ in 1..LOCK_POLLS {
        held()?;
        sleep(LOCK_POLL_INTERVAL);
    }
    Some(held()?.pid.map_or_else(|| "a process that cannot be seen from here".into(), |pid| format!("process {pid}")))
}
