//! The `boxhome` binary: the one that root starts as a worker, and the one that remedies name.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::{env, fs};

use boxhome_fs::access::adversary::Adversary;
use boxhome_fs::access::resolve::Resolved;
use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, escape};

use super::session::Session;

/// The very file that is running. The kernel lets no one write it meanwhile, and no rename changes it.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// Both are on the PATH that sudo sets, too.
const INSTALL_PATHS: [&str; 2] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome"];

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

/// Where a program really is, provided that the user cannot change it.
fn trusted(session: &Session<'_>, program: &Path) -> Result<PathBuf, String> {
    let user = &session.loaded.contract.user;
    let resolved = path::absolute(program)
        .ok()
        .and_then(AbsPath::new)
        .and_then(|path| Resolved::resolve(&session.view, &path).ok());
    let resolved = resolved
        .filter(|resolved| resolved.is(FileKind::File))
        .ok_or("there is no such file; install boxhome there")?;
    match Adversary::InAnyGroup(user.ids.uid).control(&resolved) {
        Some(_) => Err(format!("{user} may be able to change or replace it; install it as root, in /usr/local/bin")),
        None => Ok(resolved.physical_path().to_path_buf()),
    }
}

/// A worker starts as root, so it must not be something that the user can change.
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

/// This binary's whole path, unless the bare name finds it too, or root must not run it.
pub fn for_remedy(session: &Session<'_>, through_sudo: bool) -> OsString {
    let by_name = match through_sudo {
        true => INSTALL_PATHS.iter().find_map(|place| fs::canonicalize(place).ok()),
        false => session.loaded.contract.search_path.iter().find_map(|dir| fs::canonicalize(dir.join("boxhome")).ok()),
    };
    let is_wanted =
        |program: &PathBuf| by_name.as_ref() != Some(program) && (!through_sudo || trusted(session, program).is_ok());
    real_path(session).filter(is_wanted).map_or_else(|| "boxhome".into(), PathBuf::into_os_string)
}
