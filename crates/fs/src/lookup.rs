//! Finds a program on `PATH`, and explains why one could not be started.

use std::ffi::OsStr;
use std::io::ErrorKind::{NotFound, OutOfMemory, PermissionDenied, WouldBlock};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::Access;

use crate::{Error, ErrorCode, escape, text};

/// The exit statuses of `env` and `docker run`: boxhome itself failed, the command cannot be run, or it was not found.
pub const EXIT_NOT_STARTED: u8 = 125;
pub const EXIT_NOT_EXECUTABLE: u8 = 126;
pub const EXIT_NOT_FOUND: u8 = 127;

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Returns `name` joined to each directory of `PATH`, in order.
pub fn path_candidates(name: impl AsRef<OsStr>) -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").filter(|value| !value.is_empty());
    search_path.iter().flat_map(env::split_paths).map(|dir| dir.join(name.as_ref())).collect()
}

/// Finds an executable on `PATH`. Relative entries are skipped, so the result never depends on the working directory.
pub fn find_program(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    path_candidates(name).into_iter().find(|path| path.is_absolute() && is_executable(path))
}

/// The exit status and the error for a command that could not be started.
pub fn spawn_failure(program: &OsStr, error: &io::Error) -> (u8, Error) {
    let is_bare = !program.as_encoded_bytes().contains(&b'/');
    // A directory on PATH that the user cannot search, such as root's, turns "not found" into "Permission denied".
    let is_not_on_path = is_bare && !path_candidates(program).iter().any(|path| path.is_file());
    let reason = text::error_reason(error);
    let (status, why) = match error.kind() {
        NotFound | PermissionDenied if is_not_on_path => (EXIT_NOT_FOUND, "it is not on PATH; check its name".into()),
        NotFound => (EXIT_NOT_FOUND, format!("{reason}; check its path, and that of its interpreter")),
        WouldBlock | OutOfMemory => (EXIT_NOT_STARTED, format!("{reason}; raise the box's limits")),
        _ => (EXIT_NOT_EXECUTABLE, format!("{reason}; check that it is a file that the user can execute")),
    };
    (status, ErrorCode::Io.error(format!("cannot run {}: {why}", escape(program))))
}
