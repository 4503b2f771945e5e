//! Finding a program on `PATH`.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// Each place where a bare name is looked for.
pub fn places(name: impl AsRef<OsStr>) -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").filter(|value| !value.is_empty());
    search_path.iter().flat_map(env::split_paths).map(|folder| folder.join(name.as_ref())).collect()
}

/// The program of that name. What depends on the working folder is never chosen.
pub fn find(name: impl AsRef<OsStr>) -> Option<PathBuf> {
    places(name).into_iter().find(|path| path.is_absolute() && is_executable(path))
}
