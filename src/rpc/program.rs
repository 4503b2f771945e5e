//! Which `boxhome` binary root starts as a worker, and which one remedies name.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use boxhome_fs::access::{Adversary, Resolved};
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, escape};

use super::session::Session;

/// The running binary. The kernel refuses writes to it while it runs, and a rename does not change where this leads.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// Where boxhome is usually installed. Both directories are on the PATH that sudo sets.
const INSTALL_PATHS: [&str; 2] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome"];

/// The binary that the options name, or else the installed one.
pub fn chosen(session: &Session<'_>) -> PathBuf {
    let usual = || INSTALL_PATHS.into_iter().find(|place| Path::new(place).exists()).unwrap_or(INSTALL_PATHS[0]).into();
    match session.options.program.clone().unwrap_or_else(usual) {
        // A Mac has no /proc.
        program if !cfg!(target_os = "linux") && program == Path::new(THIS_PROGRAM) => {
            env::current_exe().unwrap_or(program)
        }
        program => program,
    }
}

/// Resolves a program, and refuses one that the user can change or replace.
fn trusted(session: &Session<'_>, program: &Path) -> Result<PathBuf, String> {
    let user = &session.loaded.contract.user;
    let resolved = path::absolute(program)
        .ok()
        .and_then(AbsPath::new)
        .and_then(|path| Resolved::resolve(&session.view, &path).ok());
    let resolved = resolved
        .filter(|resolved| resolved.is(FileKind::File))
        .ok_or("there is no such file; install boxhome there")?;
    match Adversary::InAnyGroup(user, &session.accounts).control(&resolved) {
        Some(_) => Err(format!("{user} may be able to change or replace it; install it as root, in /usr/local/bin")),
        None => Ok(resolved.physical_path().to_path_buf()),
    }
}

/// The binary to start as a worker. A worker starts as root, so the user must not be able to change it.
pub fn for_worker(session: &Session<'_>) -> Result<PathBuf, Error> {
    let (program, user) = (chosen(session), &session.loaded.contract.user);
    if program == Path::new(THIS_PROGRAM) {
        return Ok(program);
    }
    trusted(session, &program)
        .map_err(|why| ErrorCode::Refused.error(format!("cannot start {} to act as {user}: {why}", escape(&program))))
}

fn real_path(session: &Session<'_>) -> Option<PathBuf> {
    fs::canonicalize(chosen(session)).ok()
}

/// Whether there is a boxhome that root may be told to run.
pub fn is_safe_for_sudo(session: &Session<'_>) -> bool {
    real_path(session)
        .into_iter()
        .chain(INSTALL_PATHS.map(PathBuf::from))
        .any(|program| trusted(session, &program).is_ok())
}

/// How a remedy calls boxhome: by its absolute path, unless the bare name finds it too or root must not run it.
pub fn for_remedy(session: &Session<'_>, through_sudo: bool) -> OsString {
    let by_name = match through_sudo {
        true => INSTALL_PATHS.iter().find_map(|place| fs::canonicalize(place).ok()),
        false => session.loaded.contract.search_path.iter().find_map(|dir| fs::canonicalize(dir.join("boxhome")).ok()),
    };
    let is_wanted =
        |program: &PathBuf| by_name.as_ref() != Some(program) && (!through_sudo || trusted(session, program).is_ok());
    real_path(session).filter(is_wanted).map_or_else(|| "boxhome".into(), PathBuf::into_os_string)
}
