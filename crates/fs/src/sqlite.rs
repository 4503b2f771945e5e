//! Recognizes SQLite databases and their sidecar files.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use crate::view::{Kind, View};

pub const HEADER: &[u8; 16] = b"SQLite format 3\0";
const EXTENSIONS: [&str; 4] = [".db", ".db3", ".sqlite", ".sqlite3"];
/// The suffixes that SQLite appends to a database's name for its log, shared-memory and journal files.
pub const COMPANIONS: [&str; 3] = ["-wal", "-shm", "-journal"];

fn ends_with_any(name: &OsStr, endings: &[&str]) -> bool {
    let name = name.as_bytes().to_ascii_lowercase();
    endings.iter().any(|ending| name.ends_with(ending.as_bytes()))
}

pub fn is_companion(name: &OsStr) -> bool {
    ends_with_any(name, &COMPANIONS)
}

/// Whether the name is typical of SQLite. A database may be empty or unreadable, so the header alone is not enough.
pub fn is_named_like_one(name: &OsStr) -> bool {
    ends_with_any(name, &EXTENSIONS) || is_companion(name)
}

/// Lists the databases and sidecar files directly in a directory.
pub fn files_in<V: View>(view: &V, folder: &V::Node) -> Vec<OsString> {
    view.names(folder, |name| {
        view.child(folder, name).is_ok_and(|node| match view.inode(&node).kind {
            Kind::File => {
                is_named_like_one(name) || view.read(&node, HEADER.len() as u64).is_ok_and(|start| start == HEADER)
            }
            Kind::Link => is_named_like_one(name),
            _ => false,
        })
    })
}
