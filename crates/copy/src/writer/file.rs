//! Writes one file atomically, so that its name has either the old content or all of the new. Where a rename is not
//! possible, the file is staged first and then overwritten in place, with a warning.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Arc;

use boxhome_fs::staged::{self, Staged};
use boxhome_fs::{AbsPath, Handle, Inode, Kind, Stamp};
use rustix::fs::{AtFlags, FallocateFlags, OFlags, RawMode, Timespec, Timestamps, UTIME_OMIT};
use rustix::io::Errno;

use super::Hand;
use crate::notes::Cause;
use crate::reader::digest;
use crate::stream::{Content, Ending, Piece, Stop};

/// The directory in which an entry is to be created.
pub struct Spot {
    pub folder: Arc<Handle>,
    /// Whether this copy created the directory, so that no old entry is expected in it.
    pub is_new: bool,
}

#[derive(Default)]
pub struct Placed {
    pub bytes: u64,
    pub warnings: Vec<Cause>,
    /// The temporary name of the entry, if a directory still has its final name.
    pub waits_as: Option<OsString>,
}

/// Why an entry was not written.
pub enum Unplaced {
    Refused(io::Error),
    FolderInTheWay,
    /// The name is a mount point with other content.
    Mounted,
    /// The name is a mount point that has this content already.
    Same,
    OpenDatabase,
    Abandoned,
    Stopped(Stop),
}

impl<E: Into<io::Error>> From<E> for Unplaced {
    fn from(error: E) -> Self {
        Self::Refused(error.into())
    }
}

/// The settings for writing files, which the pool's threads share.
pub struct Scribe {
    pub hand: Hand,
    /// Whether `--delete` is going to remove a directory that is in the way.
    pub may_wait: bool,
    /// Whether the single file of the copy was named as the destination, and so is written even if it is a mount point.
    pub writes_mounts: bool,
}

impl Scribe {
    /// Writes the file `name`. `fill` writes the content and returns its size.
    pub fn write(
        &self,
        spot: &Spot,
        name: &OsStr,
        stamp: Stamp,
        fill: impl FnOnce(&File) -> Result<u64, Unplaced>,
    ) -> Result<Placed, Unplaced> {
        self.write_after(spot, name, stamp, fill, || Ok(()))
    }

    /// Like [`Self::write`], but calls `prepare` once the content is complete, and holds the guard that it returns
    /// until the file has its final name.
    pub fn write_after<Guard>(
        &self,
        spot: &Spot,
        name: &OsStr,
        stamp: Stamp,
        fill: impl FnOnce(&File) -> Result<u64, Unplaced>,
        prepare: impl FnOnce() -> Result<Guard, Unplaced>,
    ) -> Result<Placed, Unplaced> {
        let (folder, waits_as) = (&*spot.folder, self.make_room(spot, name)?);
        let name = waits_as.as_deref().unwrap_or(name);
        let may_write_in_place = |error: &io::Error| self.hand.adopt.is_none() && is_refusal(error);
        let staged = match self.hand.adopt {
            Some(_) => Staged::named(folder, stamp.mode),
            None => Staged::create(folder, stamp.mode),
        };
        let mut staged = match staged {
            Err(error) if may_write_in_place(&error) => {
                let must_leave = self.must_leave(folder, name);
                if !must_leave {
                    // Fail now if the old file cannot be written either, so that the content is not staged in vain.
                    self.open_in_place(folder, name).map_err(|_| error)?;
                }
                let elsewhere = AbsPath::root().join(fs::canonicalize(&self.hand.temporary)?);
                let elsewhere = Handle::at(&elsewhere)?;
                let mut staged = Staged::create(&elsewhere, 0o600)?;
                let bytes = fill(&staged.file)?;
                if must_leave {
                    return Err(leave_mount(folder, name, &staged.file, bytes));
                }
                let _guard = prepare()?;
                let mut old = self.open_in_place(folder, name)?;
                return Ok(Placed { bytes, warnings: overwrite(&mut old, &mut staged.file, bytes, stamp)?, waits_as });
            }
            staged => staged?,
        };
        let bytes = fill(&staged.file)?;
        let mut warnings = set_stamp(&staged.file, stamp);
        if let Some(adopt) = &self.hand.adopt {
            adopt(&Handle::of_file(&staged.file, folder.inode().mount)?)?;
        }
        let _guard = prepare()?;
        match staged.publish(name) {
            Err(_) if self.must_leave(folder, name) => return Err(leave_mount(folder, name, &staged.file, bytes)),
            Err(error) if may_write_in_place(&error) => {
                let anew = |_| remove(folder, name).and_then(|()| staged::create_new(folder, name, stamp.mode));
                let mut old = self.open_in_place(folder, name).or_else(anew)?;
                warnings = overwrite(&mut old, &mut staged.file, bytes, stamp)?;
            }
            published => published?,
        }
        Ok(Placed { bytes, warnings, waits_as })
    }

    /// Removes an empty directory at `name`. If the directory is not empty and `--delete` will remove it, returns a
    /// temporary name to use until then.
    pub fn make_room(&self, spot: &Spot, name: &OsStr) -> Result<Option<OsString>, Unplaced> {
        if spot.is_new || !spot.folder.peek(name).as_ref().is_ok_and(Inode::is_folder) {
            return Ok(None);
        }
        // Root replaces only a file that it was asked to replace, and never a directory.
        if self.hand.adopt.is_some() {
            return Err(Unplaced::FolderInTheWay);
        }
        match rustix::fs::unlinkat(&spot.folder, name, AtFlags::REMOVEDIR) {
            Ok(()) => Ok(None),
            Err(Errno::NOTEMPTY | Errno::EXIST) if self.may_wait => Ok(Some(staged::temporary_name())),
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::BUSY) => Err(Unplaced::FolderInTheWay),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether `name` is a bind-mounted file that this copy must not write, because its content is also a file outside
    /// the destination.
    pub fn must_leave(&self, folder: &Handle, name: &OsStr) -> bool {
        let is_mount = |old: Handle| !old.inode().is_folder() && old.inode().mount != folder.inode().mount;
        !self.writes_mounts && folder.child(name).is_ok_and(is_mount)
    }

    /// Opens the old file for overwriting. Refuses a file that has another hard link, and a file that another user owns
    /// in a sticky directory.
    fn open_in_place(&self, folder: &Handle, name: &OsStr) -> io::Result<File> {
        let old = folder.child(name)?;
        let (inode, above) = (old.inode(), folder.inode());
        let is_alone = folder.holds_only_name(name, inode) && (inode.uid == self.hand.owner || !above.is_sticky());
        let is_fit = inode.kind == Kind::File && if inode.mount == above.mount { is_alone } else { self.writes_mounts };
        if is_fit { old.reopen(OFlags::WRONLY) } else { Err(Errno::PERM.into()) }
    }
}

/// Compares a mounted file with the `size` bytes that were staged for it, to tell whether it is already right.
fn leave_mount(folder: &Handle, name: &OsStr, mut new: &File, size: u64) -> Unplaced {
    let mut is_equal = || -> io::Result<bool> {
        let old = folder.child(name)?;
        new.rewind()?;
        Ok(old.inode().size == size && digest(&old.reopen(OFlags::RDONLY)?, size)? == digest(new, size)?)
    };
    if is_equal().unwrap_or(false) { Unplaced::Same } else { Unplaced::Mounted }
}

/// Whether an error means that this way of writing is not allowed here, so that another way is worth trying.
pub fn is_refusal(error: &io::Error) -> bool {
    use Errno as E;
    let refusals = [E::ACCESS, E::BUSY, E::EXIST, E::INVAL, E::NOSYS, E::NOTSUP, E::PERM, E::ROFS, E::XDEV];
    Errno::from_io_error(error).is_some_and(|errno| refusals.contains(&errno))
}

/// Unlinks a file. It is not an error if the file is already gone.
pub fn remove(folder: &Handle, name: &OsStr) -> io::Result<()> {
    match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::NOENT) => Ok(()),
        result => Ok(result?),
    }
}

fn overwrite(old: &mut File, new: &mut File, size: u64, stamp: Stamp) -> io::Result<Vec<Cause>> {
    // Where the filesystem can preallocate, a full disk is detected before the old content is touched.
    #[cfg(target_os = "linux")]
    if let Err(errno @ (Errno::NOSPC | Errno::DQUOT)) = rustix::fs::fallocate(&old, FallocateFlags::KEEP_SIZE, 0, size)
    {
        return Err(errno.into());
    }
    new.rewind()?;
    io::copy(new, old)?;
    if old.metadata()?.len() != size {
        old.set_len(size)?;
    }
    Ok([Cause::InPlace].into_iter().chain(set_stamp(old, stamp)).collect())
}

/// Writes `head`, a hole of `hole` bytes, and the rest of the content.
pub fn pour(file: &File, head: &[u8], hole: u64, content: &mut dyn Content) -> Result<u64, Unplaced> {
    file.write_all_at(head, 0)?;
    let (mut written, mut size) = (head.len() as u64, hole.saturating_add(head.len() as u64));
    loop {
        match content.next().map_err(Unplaced::Stopped)? {
            Piece::Data(data) => {
                file.write_all_at(data, size)?;
                size += data.len() as u64;
                written = size;
            }
            Piece::Hole(length) => size = size.saturating_add(length),
            Piece::End(Ending::Whole) if written == size => return Ok(size),
            Piece::End(Ending::Whole) => return Ok(file.set_len(size).map(|()| size)?),
            Piece::End(Ending::Same | Ending::Abandoned) => return Err(Unplaced::Abandoned),
        }
    }
}

/// Sets the mode and mtime of a file, and returns a warning for each that could not be set.
fn set_stamp(file: &File, stamp: Stamp) -> Vec<Cause> {
    let mode = u32::from(stamp.mode);
    let has_mode = rustix::fs::fstat(file).is_ok_and(|now| now.st_mode & 0o7777 == RawMode::from(stamp.mode));
    let mode = if has_mode { Ok(()) } else { file.set_permissions(Permissions::from_mode(mode)) };
    let results = [("mode", mode), ("time", set_time(file, stamp.modified))];
    results.into_iter().filter_map(|(what, result)| Some(Cause::Unstamped(what, result.err()?))).collect()
}

pub fn set_time(file: &impl AsFd, modified: i64) -> io::Result<()> {
    Ok(rustix::fs::futimens(file, &only_modified(modified))?)
}

pub fn only_modified(nanoseconds: i64) -> Timestamps {
    const SECOND: i64 = 1_000_000_000;
    Timestamps {
        last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
        last_modification: Timespec { tv_sec: nanoseconds.div_euclid(SECOND), tv_nsec: nanoseconds.rem_euclid(SECOND) },
    }
}
