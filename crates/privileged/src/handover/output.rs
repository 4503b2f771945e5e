//! Creates an output file that root was asked to write, possibly in a directory that the user controls.

use std::fs::File;
use std::io;

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::{End, MOST_LINKS, Reached};
use boxhome_fs::{AbsPath, Live, View};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// Like `File::create`, but never writes through a symlink, hard link or FIFO that another user could have put there.
pub fn create(path: &AbsPath) -> io::Result<File> {
    create_within(&Live::new(), path, MOST_LINKS)
}

fn create_within(view: &Live, path: &AbsPath, links_left: usize) -> io::Result<File> {
    let others = Adversary::AnyoneButRoot(view.id_map());
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    let trail = Reached::resolve(view, &folder)?;
    if let Some(link) = others.planted_link(&trail) {
        return Err(io::Error::other(format!(
            "root does not follow {}, a link that another user could have made",
            trail.path_of(link)
        )));
    }
    match &trail.end {
        End::Found => {}
        End::Unreadable(error) => return Err(io::Error::other(error.clone())),
        _ => return Err(Errno::NOENT.into()),
    }
    let folder = trail.last();
    let is_shared =
        others.has_write_access(&folder.inode, || folder.acl.clone()) || others.could_have_placed(&trail, trail.at);
    // Root's own symlink may lead into the user's directories, so its target is checked in turn. A magic link of the
    // kernel's, such as the one that /dev/stderr leads to, has no path as its target and is opened directly.
    if !is_shared
        && !folder.mount.is_virtual()
        && let Ok(target) = trail.node.child(name).and_then(|link| link.link_target())
    {
        return create_within(view, &trail.physical().join(target), links_left.checked_sub(1).ok_or(Errno::LOOP)?);
    }
    let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOCTTY | OFlags::CLOEXEC;
    if is_shared {
        flags |= OFlags::EXCL;
        match rustix::fs::unlinkat(&*trail.node, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(rustix::fs::openat(&*trail.node, name, flags, Mode::from_raw_mode(0o666))?.into())
}
