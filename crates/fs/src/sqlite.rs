//! Recognizes SQLite databases and their sidecar files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::{FileKind, View};

pub const HEADER: &[u8; 16] = b"SQLite format 3\0";
const EXTENSIONS: [&str; 4] = [".db", ".db3", ".sqlite", ".sqlite3"];
/// The suffixes that SQLite appends to a database's name for its log, shared-memory and journal files.
pub const SIDECAR_SUFFIXES: [&str; 3] = ["-wal", "-shm", "-journal"];

fn ends_with_any(name: &OsStr, suffixes: &[&str]) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    suffixes.iter().any(|suffix| name.ends_with(suffix.as_bytes()))
}

pub fn is_sidecar(name: &OsStr) -> bool {
    ends_with_any(name, &SIDECAR_SUFFIXES)
}

/// Whether the name is typical of SQLite. A database may be empty or unreadable, so the header alone is not enough.
pub fn has_sqlite_name(name: &OsStr) -> bool {
    ends_with_any(name, &EXTENSIONS) || is_sidecar(name)
}

/// Lists the databases and sidecar files directly in a directory.
pub fn files_in<V: View>(view: &V, dir: &V::Node) -> Vec<OsString> {
    view.names(dir, |name| {
        view.child(dir, name).is_ok_and(|node| match view.inode(&node).kind {
            FileKind::File => {
                has_sqlite_name(name) || view.read(&node, HEADER.len() as u64).is_ok_and(|start| start == HEADER)
            }
            FileKind::Symlink => has_sqlite_name(name),
            _ => false,
        })
    })
}
