//! SQLite databases in a workspace. One with a log travels as a snapshot, and one that is in use is never replaced.

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use crate::model::database::COMPANIONS;
use crate::tree::handle::Handle;
use crate::tree::snapshot;

/// The databases among a directory's names that have a log beside them.
pub fn with_logs<'n>(directory: &Handle, names: &'n [CString]) -> Vec<&'n [u8]> {
    let stem = |name: &'n CString| snapshot::LOGS.iter().find_map(|log| name.to_bytes().strip_suffix(log.as_bytes()));
    let mut stems: Vec<_> = names.iter().filter_map(stem).filter(|stem| !stem.is_empty()).collect();
    stems.retain(|stem| snapshot::is_live(directory, OsStr::from_bytes(stem)));
    stems
}

/// Whether `name` is one of the files that SQLite keeps beside `database`.
pub fn is_companion_of(name: &[u8], database: &[u8]) -> bool {
    name.strip_prefix(database).is_some_and(|suffix| COMPANIONS.iter().any(|known| known.as_bytes() == suffix))
}

/// Whether replacing the file would corrupt a database, or lose what a program goes on to write.
pub fn is_in_use(directory: &Handle, name: &OsStr) -> bool {
    snapshot::is_live(directory, name)
}
