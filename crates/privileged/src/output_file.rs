//! Creates an output file that root was asked to write, possibly in a directory that the user controls.

use std::fs::File;
use std::io;

use boxhome_fs::access::{Adversary, MAX_SYMLINKS, ResolveEnd, Resolved};
use boxhome_fs::{AbsPath, LiveView, View};
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

/// Like `File::create`, but never writes through a symlink, hard link or FIFO that another user could have put there.
pub fn create(path: &AbsPath) -> io::Result<File> {
    create_within(&LiveView::new(), path, MAX_SYMLINKS)
}

fn create_within(view: &LiveView, path: &AbsPath, symlinks_left: usize) -> io::Result<File> {
    let others = Adversary::AnyoneButRoot(view.id_map());
    let (dir, name) = path.parent().zip(path.file_name()).ok_or(Errno::ISDIR)?;
    let resolved = Resolved::resolve(view, &dir)?;
    if let Some(symlink) = others.planted_symlink(&resolved) {
        let path = resolved.path_of(symlink);
        let why = format!("root does not follow {path}, a symlink that another user could have made");
        return Err(io::Error::other(why));
    }
    match &resolved.end {
        ResolveEnd::Found => {}
        ResolveEnd::Unreadable(error) => return Err(io::Error::other(error.clone())),
        _ => return Err(Errno::NOENT.into()),
    }
    let dir = resolved.last();
    let is_shared = others.has_write_access(&dir.inode, || dir.acl.clone())
        || others.could_have_placed(&resolved, resolved.last_index);
    // Root's own symlink may lead into the user's directories, so its target is checked in turn. A magic link of the
    // kernel's, such as the one that /dev/stderr leads to, has no path as its target and is opened directly.
    if !is_shared
        && !dir.mount.is_virtual()
        && let Ok(target) = resolved.node.child(name).and_then(|symlink| symlink.symlink_target())
    {
        let symlinks_left = symlinks_left.checked_sub(1).ok_or(Errno::LOOP)?;
        return create_within(view, &resolved.physical_path().join(target), symlinks_left);
    }
    let mut flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOCTTY | OFlags::CLOEXEC;
    if is_shared {
        flags |= OFlags::EXCL;
        match rustix::fs::unlinkat(&*resolved.node, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(rustix::fs::openat(&*resolved.node, name, flags, Mode::from_raw_mode(0o666))?.into())
}
