//! The third step of a run: applying the changes of a checked plan.
//!
//! Content first arrives in a staging directory, so an interrupted or refused transfer changes nothing. Then, under the
//! workspace lock and git's lock, files are swapped into place, followed by the index and the refs.

pub mod backup;
pub mod files;
pub mod fsync;
pub mod pull;
pub mod push;
pub mod receive;
pub mod repos;
pub mod rescue;
pub mod staging;
pub mod swap;

use std::ffi::OsStr;

use boxhome_fs::Handle;

/// Whether a directory is known to have no entry of this name.
fn is_free(directory: &Handle, name: &OsStr) -> bool {
    directory.stat_child(name).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
