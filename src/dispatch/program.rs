//! The `boxhome` binary: the one that root starts as a worker, and the one that remedies name.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};

use super::session::Session;
use crate::access::control::Adversary;
use crate::access::rights::Subject;
use crate::access::trail::Trail;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::{AbsPath, escape};
use crate::model::view::{Kind, View};

/// The very file that is running. The kernel lets no one write it meanwhile, and no rename changes it.
pub const THIS_PROGRAM: &str = "/proc/self/exe";
/// Both are on the PATH that sudo sets, too.
const USUAL_PLACES: [&str; 2] = ["/usr/local/bin/boxhome", "/usr/bin/boxhome"];

fn chosen(session: &Session<'_>) -> PathBuf {
    let usual = || USUAL_PLACES.into_iter().find(|place| Path::new(place).exists()).unwrap_or(USUAL_PLACES[0]).into();
    session.options.program.clone().unwrap_or_else(usual)
}

/// A worker starts as root, so it must not be something that the user can change.
pub fn for_worker(session: &Session<'_>) -> Result<PathBuf, Error> {
    let (program, user) = (chosen(session), &session.loaded.contract.user);
    if program == Path::new(THIS_PROGRAM) {
        return Ok(program);
    }
    let refuse =
        |why: String| ErrorCode::Refused.because(format!("cannot start {} to act as {user}: {why}", escape(&program)));
    let trail =
        path::absolute(&program).ok().and_then(AbsPath::new).and_then(|path| Trail::resolve(&session.view, &path).ok());
    let trail = trail
        .filter(|trail| trail.is(Kind::File))
        .ok_or_else(|| refuse("there is no such file; install boxhome there".into()))?;
    match Adversary::User(Subject { ids: &user.ids, map: session.view.id_map() }).control(&trail) {
        Some(_) => Err(refuse(format!("{user} can change or replace it; install it as root, in /usr/local/bin"))),
        None => Ok(trail.physical().to_path_buf()),
    }
}

/// `boxhome` where that name will find this binary, and else its whole path.
pub fn for_remedy(session: &Session<'_>, through_sudo: bool) -> OsString {
    let program = chosen(session);
    let identity = |path: &Path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let found = match through_sudo {
        true => USUAL_PLACES.iter().find_map(|place| identity(Path::new(place))),
        false => session.loaded.contract.search_path.iter().find_map(|folder| identity(&folder.join("boxhome"))),
    };
    match found.is_some() && found == identity(&program) {
        true => "boxhome".into(),
        false => fs::canonicalize(&program).map_or_else(|_| "boxhome".into(), PathBuf::into_os_string),
    }
}
