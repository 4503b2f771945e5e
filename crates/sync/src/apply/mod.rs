//! The third step of a run: making the changes of a checked plan.
//!
//! Content first arrives in a staging directory, so a transfer that is cut or refused changes nothing. Then, under the
//! workspace's lock and git's, files are swapped into place, and the index and the refs follow.

pub mod backup;
pub mod durable;
pub mod files;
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
    directory.peek(name).is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
}
