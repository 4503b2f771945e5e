//! Finds a program on `PATH`, and explains why one could not be started.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::Access;

use crate::error::{Error, ErrorCode};
use crate::name::escape;
use crate::text;

/// The exit statuses of `env` and `docker run`: boxhome itself failed, the command cannot be run, or it was not found.
pub const NOT_STARTED: u8 = 125;
pub const NOT_EXECUTABLE: u8 = 126;
pub const NOT_FOUND: u8 = 127;

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Returns `name` joined to each directory of `PATH`, in order.
pub fn places(name: impl AsRef<OsStr>) -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").filter(|value| !value.is_empty());
    search_path.iter().flat_map(env::split_paths).map(|folder| folder.join(name.as_ref())).collect()
}

/// Finds an executable on `PATH`. Relative entries are skipped, so the result never depends on the working directory.
pub fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    places(name).into_iter().find(|path| path.is_absolute() && is_executable(path))
}

/// The exit status and the error for a command that could not be started.
pub fn not_started(program: &OsStr, error: &io::Error) -> (u8, Error) {
    let is_bare = !program.as_encoded_bytes().contains(&b'/');
    // A directory on PATH that the user cannot search, such as root's, turns "not found" into "Permission denied".
    let is_nowhere = is_bare && !places(program).iter().any(|place| place.is_file());
    let (status, why) = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied if is_nowhere => {
            (NOT_FOUND, "it is not on PATH; check its name".into())
        }
        io::ErrorKind::NotFound => {
            (NOT_FOUND, format!("{}; check its path, and that of its interpreter", text::reason(error)))
        }
        io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
            (NOT_STARTED, format!("{}; raise the box's limits", text::reason(error)))
        }
        _ => (NOT_EXECUTABLE, format!("{}; check that it is a file that the user can execute", text::reason(error))),
    };
    (status, ErrorCode::Io.because(format!("cannot run {}: {why}", escape(program))))
}
