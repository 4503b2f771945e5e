//! Inspects a container's files through `docker cp`, which runs nothing in the container.

use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use boxhome_fs::{Accounts, Error, account};
use boxhome_protocol::Channel;

use tar_core::{EntryType, Header};

use crate::login::Login;
use crate::route::Route;

/// Whether the container's default user has uid 0, under any name. A name that cannot be looked up counts as root.
pub fn is_root(route: &Route, login: &Login) -> Result<bool, Error> {
    let Login::Container { user, .. } = login else { return Ok(true) };
    let name = user.split(':').next().unwrap_or_default();
    if names_root(user) || name.parse::<u32>().is_ok() {
        return Ok(names_root(user));
    }
    let passwd = read_archive(route, Path::new("/etc/passwd"), read_account_file)?.flatten();
    let accounts = Accounts::load(|path| passwd.clone().filter(|_| path.ends_with("passwd")));
    Ok(accounts.by_name(name).is_none_or(|user| user.uid.is_root()))
}

/// Passes `read` the first header of the engine's tar archive of `path`, and the rest of that archive. The header is
/// that of `path` itself. Returns `None` if the archive cannot be read, as when the path is missing.
fn read_archive<T>(
    route: &Route,
    path: &Path,
    read: impl FnOnce(&Header, &mut Channel) -> io::Result<T>,
) -> Result<Option<T>, Error> {
    let mut client = route.start_client(&["cp", &format!("{}:{}", route.name.name, path.display()), "-"])?;
    let (channel, mut block) = (&mut client.channel, [0; size_of::<Header>()]);
    let result = channel.read_exact(&mut block).and_then(|()| read(Header::from_bytes(&block), channel));
    // Do not wait for the rest of the archive, which may be the whole filesystem.
    channel.deadline = Some(Instant::now());
    match result {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(channel.connection_error(&error)),
        result => Ok(result.ok()),
    }
}

/// The content of an account file. `None` if it is too large or not a regular file.
fn read_account_file(header: &Header, archive: &mut Channel) -> io::Result<Option<Vec<u8>>> {
    let size = header.entry_size().ok().filter(|&size| size <= account::MAX_ACCOUNT_FILE_BYTES);
    let Some(size) = size.filter(|_| header.entry_type() == EntryType::Regular) else { return Ok(None) };
    let mut content = vec![0; size as usize];
    archive.read_exact(&mut content)?;
    Ok(Some(content))
}

/// Whether `user`, in the syntax of `docker --user`, is root by name or by number.
pub fn names_root(user: &str) -> bool {
    let name = user.split(':').next().unwrap_or_default();
    matches!(name, "" | "root") || name.parse() == Ok(0)
}

/// Whether only root can change or replace `program`, through any of its ancestors. `None` if it is missing.
///
/// Podman reports the container's user as the owner of everything, so there the program runs as that user, even if
/// that is root.
pub fn is_root_controlled(route: &Route, program: &str) -> Result<Option<bool>, Error> {
    let is_root_only = |header: &Header| {
        matches!(header.entry_type(), EntryType::Regular | EntryType::Directory)
            && header.uid().is_ok_and(|uid| uid == 0)
            && header.mode().is_ok_and(|mode| mode & 0o022 == 0)
    };
    for (depth, path) in Path::new(program).ancestors().enumerate() {
        match read_archive(route, path, |header, _| Ok(is_root_only(header)))? {
            Some(true) => {}
            None if depth == 0 => return Ok(None),
            _ => return Ok(Some(false)),
        }
    }
    Ok(Some(true))
}
