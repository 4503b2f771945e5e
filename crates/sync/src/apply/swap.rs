//! Replaces one entry with another without losing a concurrent edit.
//!
//! Checking a file and then renaming over it leaves a race. So the two entries are exchanged atomically, and the one
//! that came out is checked. If it is not what was expected, the exchange is reversed.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use boxhome_copy::writer::set_mtime;
use boxhome_fs::staged::{self, is_disallowed};
use boxhome_fs::{FileKind, Handle, StagedFile, Stamp};
use rustix::fs::{AtFlags, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::Result;
use crate::messages::PathState;
use crate::store::ignore_refusal;
use crate::tree::read_state;

/// Added to a slot's name for the entry that it replaces, where the filesystem cannot exchange two names.
pub const OLD_SUFFIX: &str = ".old";
/// The suffix for a marker file, which says that a slot is being written in place, and to which inode.
pub const IN_PLACE_SUFFIX: &str = ".in-place";

/// A name in an open directory.
#[derive(Clone, Copy)]
pub struct NameAt<'p> {
    pub dir: &'p Handle,
    pub name: &'p OsStr,
}

#[derive(Debug, PartialEq)]
pub enum SwapResult {
    Done,
    /// The content was written in place, so a reader could have seen the file half written.
    InPlace,
    /// The target is not what was expected, and was left unchanged.
    Stale,
}

/// The state that the target must have. `None` accepts anything but a directory.
pub type ExpectedState<'e> = Option<&'e PathState>;

pub fn with_suffix(name: &OsStr, suffix: &str) -> OsString {
    OsString::from_iter([name, suffix.as_ref()])
}

impl NameAt<'_> {
    fn rename_with(self, to: NameAt<'_>, flags: RenameFlags) -> Result<(), Errno> {
        rustix::fs::renameat_with(self.dir, self.name, to.dir, to.name, flags)
    }

    fn rename(self, to: NameAt<'_>) -> Result<(), Errno> {
        rustix::fs::renameat(self.dir, self.name, to.dir, to.name)
    }

    fn hard_link(self, to: NameAt<'_>) -> Result<(), Errno> {
        rustix::fs::linkat(self.dir, self.name, to.dir, to.name, AtFlags::empty())
    }

    pub fn unlink(self) -> io::Result<()> {
        Ok(rustix::fs::unlinkat(self.dir, self.name, AtFlags::empty())?)
    }

    pub fn open(self) -> io::Result<Handle> {
        self.dir.child(self.name)
    }

    fn matches(self, expected: ExpectedState<'_>) -> bool {
        self.open().is_ok_and(|entry| match expected {
            Some(expected) => read_state(&entry).is_ok_and(|found| found == *expected),
            None => !entry.inode().is_dir(),
        })
    }
}

/// Whether the kernel or the filesystem lacks a flag of `renameat2`.
fn lacks_flag(errno: Errno) -> bool {
    [Errno::INVAL, Errno::NOSYS, Errno::NOTSUP, Errno::OPNOTSUPP].contains(&errno)
}

/// Moves `new` to `target`, which must not exist.
pub fn create(new: NameAt<'_>, target: NameAt<'_>) -> io::Result<SwapResult> {
    // gVisor's overlay answers EEXIST for a name that was deleted, since its whiteout is still there.
    let is_unreliable =
        |errno: Errno| if errno == Errno::EXIST { target.open().is_err() } else { is_disallowed(&errno.into()) };
    let renamed = match new.rename_with(target, RenameFlags::NOREPLACE) {
        Err(Errno::XDEV) => return across_mounts(new, target, create),
        // Creating a hard link also fails if the name exists.
        Err(errno) if is_unreliable(errno) => match new.hard_link(target) {
            Ok(()) => return new.unlink().map(|()| SwapResult::Done),
            Err(Errno::XDEV) => return across_mounts(new, target, create),
            Err(_) if target.open().is_ok() => Err(Errno::EXIST),
            Err(_) => new.rename(target),
        },
        renamed => renamed,
    };
    match renamed {
        Ok(()) => Ok(SwapResult::Done),
        Err(Errno::EXIST) => Ok(SwapResult::Stale),
        Err(errno) if is_disallowed(&errno.into()) => write_in_place(new, target, false),
        Err(errno) => Err(errno.into()),
    }
}

/// Moves `new` to `target`, which must still be as expected.
pub fn replace(new: NameAt<'_>, target: NameAt<'_>, expected: ExpectedState<'_>) -> io::Result<SwapResult> {
    match new.rename_with(target, RenameFlags::EXCHANGE) {
        Ok(()) if new.matches(expected) => new.unlink().map(|()| SwapResult::Done),
        Ok(()) => Ok(new.rename_with(target, RenameFlags::EXCHANGE).map(|()| SwapResult::Stale)?),
        Err(Errno::NOENT) => Ok(SwapResult::Stale),
        Err(Errno::XDEV) => across_mounts(new, target, |new, target| replace(new, target, expected)),
        Err(errno) if is_disallowed(&errno.into()) || lacks_flag(errno) => replace_by_rename(new, target, expected),
        Err(errno) => Err(errno.into()),
    }
}

/// Replaces without `RENAME_EXCHANGE`. A hard link keeps the old file, so a write to it is seen after the rename.
fn replace_by_rename(new: NameAt<'_>, target: NameAt<'_>, expected: ExpectedState<'_>) -> io::Result<SwapResult> {
    let old_name = with_suffix(new.name, OLD_SUFFIX);
    let old = NameAt { name: &old_name, ..new };
    let is_linked = target.hard_link(old).is_ok();
    let renamed = target.matches(expected).then(|| new.rename(target));
    if renamed == Some(Ok(())) && is_linked && !old.matches(expected) {
        return Ok(old.rename(target).map(|()| SwapResult::Stale)?);
    }
    if is_linked {
        old.unlink()?;
    }
    match renamed {
        None => Ok(SwapResult::Stale),
        Some(Ok(())) => Ok(SwapResult::Done),
        Some(Err(Errno::XDEV)) => across_mounts(new, target, |new, target| replace(new, target, expected)),
        // Where mounts have no ids, as under gVisor, only `EBUSY` shows that the target is a mount point.
        Some(Err(errno)) if errno != Errno::BUSY && is_disallowed(&errno.into()) => write_in_place(new, target, true),
        Some(Err(errno)) => Err(errno.into()),
    }
}

/// Removes `target`, which must still be as expected. It is first moved to `spare`, an unused name, and checked.
pub fn remove(target: NameAt<'_>, spare: NameAt<'_>, expected: ExpectedState<'_>) -> io::Result<SwapResult> {
    match target.rename(spare) {
        Ok(()) if spare.matches(expected) => spare.unlink().map(|()| SwapResult::Done),
        // If the name has been taken again, the entry stays in staging and is rescued from there.
        Ok(()) => create(spare, target).map(|_| SwapResult::Stale),
        Err(Errno::NOENT) => Ok(SwapResult::Done),
        Err(errno) if !is_disallowed(&errno.into()) && errno != Errno::NOSPC => Err(errno.into()),
        Err(_) if target.matches(expected) => target.unlink().map(|()| SwapResult::Done),
        Err(_) => Ok(SwapResult::Stale),
    }
}

/// Handles a target on another mount: copies `new` into the target's directory, and calls `next_step` on the copy.
fn across_mounts(
    new: NameAt<'_>,
    target: NameAt<'_>,
    next_step: impl FnOnce(NameAt<'_>, NameAt<'_>) -> io::Result<SwapResult>,
) -> io::Result<SwapResult> {
    if new.dir.inode().is_same(target.dir.inode()) {
        return Err(Errno::XDEV.into());
    }
    staged::remove_stale_files(target.dir);
    let (name, source) = (staged::temporary_name(), new.open()?);
    let copy = NameAt { name: &name, ..target };
    if source.inode().kind == FileKind::Symlink {
        rustix::fs::symlinkat(source.symlink_target()?, copy.dir, copy.name)?;
    } else {
        let mut staged = StagedFile::create(copy.dir, 0o600)?;
        copy_content(&source, &mut staged.file)?;
        ignore_refusal(rustix::fs::fsync(&staged.file).map_err(Into::into))?;
        staged.publish(copy.name).or_else(|_| write_in_place(new, copy, false).map(drop))?;
    }
    let swapped = next_step(copy, target);
    // The copy is still there if it was not used.
    let _ = copy.unlink();
    swapped.and_then(|swapped| new.unlink().map(|()| swapped))
}

/// Writes in place, on a volume that refuses rename. A marker in staging lets the next run finish the write.
fn write_in_place(new: NameAt<'_>, target: NameAt<'_>, exists: bool) -> io::Result<SwapResult> {
    let source = new.open()?;
    let old = exists.then(|| target.open()).transpose()?;
    // A file with other hard links is replaced, since writing it would change those too.
    let is_writable =
        |old: &Handle| old.inode().kind == FileKind::File && target.dir.is_only_link(target.name, old.inode());
    let reused = old.filter(|old| source.inode().kind == FileKind::File && is_writable(old));
    let reused = reused.and_then(|old| old.reopen(OFlags::WRONLY).ok());
    if exists && reused.is_none() {
        target.unlink()?;
    }
    if source.inode().kind == FileKind::Symlink {
        rustix::fs::symlinkat(source.symlink_target()?, target.dir, target.name)?;
        return new.unlink().map(|()| SwapResult::Done);
    }
    let mut file = match reused.map_or_else(|| staged::create_new(target.dir, target.name, 0o600), Ok) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(SwapResult::Stale),
        file => file?,
    };
    let marker = with_suffix(new.name, IN_PLACE_SUFFIX);
    let inode = target.dir.stat_child(target.name)?.id.inode;
    staged::create_new(new.dir, &marker, 0o600)?.write_all(&inode.to_le_bytes())?;
    file.set_len(0)?;
    copy_content(&source, &mut file)?;
    NameAt { name: &marker, ..new }.unlink()?;
    new.unlink().map(|()| SwapResult::InPlace)
}

/// Copies a file's content, mode and time.
pub fn copy_content(source: &Handle, to: &mut File) -> io::Result<()> {
    io::copy(&mut source.reopen(OFlags::RDONLY)?, to)?;
    set_stamp(to, source.inode().stamp());
    Ok(())
}

/// Sets a file's mode and time. Some filesystems refuse that, which is harmless here.
pub fn set_stamp(file: &File, stamp: Stamp) {
    let _ = file.set_permissions(Permissions::from_mode(stamp.mode.into()));
    let _ = set_mtime(file, stamp.mtime);
}

pub fn make_symlink(target: &[u8], place: NameAt<'_>) -> io::Result<()> {
    Ok(rustix::fs::symlinkat(OsStr::from_bytes(target), place.dir, place.name)?)
}
