//! Snapshots against the bundled SQLite. A writer in another process is tested in `tests/commands/cp_databases.rs`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rusqlite::Connection;

use super::format::MAX_PAGE_BYTES;
use super::*;

const ROWS: &str = "CREATE TABLE t (x);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
    INSERT INTO t SELECT randomblob(1000) FROM n;";
/// A transaction that is too large for the cache, so that uncommitted pages reach the disk.
const UNFINISHED: &str = "PRAGMA cache_size = 5; BEGIN; UPDATE t SET x = zeroblob(1500);";

/// A temporary directory, by its physical path, for a database called `db`.
struct TestDatabase(PathBuf, #[expect(dead_code, reason = "removes the directory when dropped")] tempfile::TempDir);

impl TestDatabase {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self(dir.path().canonicalize().unwrap(), dir)
    }

    fn connect(&self, sql: &str) -> Connection {
        let connection = Connection::open(self.0.join("db")).unwrap();
        connection.execute_batch(sql).unwrap();
        connection
    }

    fn handle(&self) -> Handle {
        Handle::open_physical(&AbsPath::root().join(&self.0)).unwrap()
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap()
    }

    fn snapshot(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        take(&self.handle(), "db".as_ref(), &AbsPath::root().join(std::env::temp_dir()))?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

#[test]
fn a_wal_gives_the_bytes_of_a_checkpoint() {
    let shrinks = "DELETE FROM t WHERE rowid > 10; VACUUM;";
    let restarts = "PRAGMA wal_checkpoint(RESTART); DELETE FROM t WHERE rowid = 1;";
    for (page_size, then) in [(512, ""), (65_536, ""), (4096, shrinks), (4096, restarts), (4096, UNFINISHED)] {
        let scratch = TestDatabase::new();
        let settings =
            format!("PRAGMA page_size = {page_size}; PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0;");
        let connection = scratch.connect(&format!("{settings} {ROWS} {then}"));
        let files = || ["db", "db-wal", "db-shm"].map(|name| scratch.read(name));
        let before = files();
        assert!(is_live(&scratch.handle(), "db".as_ref()));
        let snapshot = scratch.snapshot().unwrap();
        assert!(files() == before && snapshot != before[0], "{then}");
        connection.close().unwrap();
        assert!(snapshot == scratch.read("db"), "{then}");
        assert!(!is_live(&scratch.handle(), "db".as_ref()));
    }
}

#[test]
fn an_unfinished_transaction_is_rolled_back() {
    for (mode, sync) in [("DELETE", "FULL"), ("DELETE", "OFF"), ("PERSIST", "NORMAL"), ("TRUNCATE", "OFF")] {
        let scratch = TestDatabase::new();
        let connection = scratch.connect(&format!("PRAGMA journal_mode = {mode}; PRAGMA synchronous = {sync}; {ROWS}"));
        let committed = scratch.read("db");
        connection.execute_batch(UNFINISHED).unwrap();
        assert!(scratch.read("db") != committed && scratch.snapshot().unwrap() == committed, "{mode} {sync}");
        connection.execute_batch("COMMIT").unwrap();
        assert!(scratch.snapshot().unwrap() == scratch.read("db"), "{mode} {sync}");
    }
}

#[test]
fn no_symlink_is_followed() {
    let (scratch, elsewhere) = (TestDatabase::new(), TestDatabase::new());
    let _open = elsewhere.connect(&format!("PRAGMA journal_mode = WAL; {ROWS}"));
    fs::write(scratch.0.join("db"), elsewhere.read("db")).unwrap();
    symlink(elsewhere.0.join("db-wal"), scratch.0.join("db-wal")).unwrap();
    assert!(!is_live(&scratch.handle(), "db".as_ref()));
    assert!(scratch.snapshot().unwrap() == scratch.read("db"));

    fs::remove_file(scratch.0.join("db")).unwrap();
    symlink(elsewhere.0.join("db"), scratch.0.join("db")).unwrap();
    assert!(scratch.snapshot().is_err());
}

#[test]
fn a_damaged_log_gives_an_error_or_a_file_of_bounded_size() {
    let mut random = fastrand::Rng::with_seed(1);
    for (mode, log) in [("WAL", "db-wal"), ("DELETE", "db-journal")] {
        let (live, scratch) = (TestDatabase::new(), TestDatabase::new());
        let _open = live.connect(&format!("PRAGMA journal_mode = {mode}; {ROWS} {UNFINISHED}"));
        let (main, sound) = (live.read("db"), live.read(log));
        fs::write(scratch.0.join("db"), &main).unwrap();
        for offset in 0..64 {
            let mut damaged = sound[..random.usize(64..sound.len())].to_vec();
            damaged[offset] ^= random.u8(1..);
            fs::write(scratch.0.join(log), damaged).unwrap();
            match scratch.snapshot() {
                Ok(bytes) => assert!(bytes.len() <= main.len() + sound.len() + MAX_PAGE_BYTES as usize),
                Err(error) => assert_eq!(error.kind(), io::ErrorKind::InvalidData),
            }
        }
    }
}
