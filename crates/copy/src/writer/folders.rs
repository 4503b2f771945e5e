//! Creates the directories of a destination as they are needed, and sets their mode and mtime once everything in them
//! has been written.

use std::ffi::OsStr;
use std::sync::Arc;
use std::{io, mem};

use boxhome_fs::cursor::Stepper;
use boxhome_fs::staged::PLAIN_MODE;
use boxhome_fs::{AbsPath, Handle, Kind, RelPath, Stamp, Uid, staged};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::file::{Spot, set_time};
use super::seen::{Mark, Seen};
use crate::notes::{Cause, Notes};

/// An open directory of the destination.
pub struct Folder {
    /// Shared with the pool while the pool has files to write in this directory.
    pub handle: Arc<Handle>,
    path: RelPath,
    /// The mode and mtime to set when the directory is closed.
    mode: Option<u16>,
    modified: Option<i64>,
    is_new: bool,
    /// Whether stale temporary files have been removed from the directory.
    is_swept: bool,
}

/// Why the cursor could not reach a directory, with the path that is in the way.
pub enum Obstacle {
    Link(RelPath),
    File(RelPath),
    Refusal(RelPath, io::Error),
}

/// The state with which the writing cursor enters and leaves directories.
pub struct Folders {
    pub seen: Seen,
    pub notes: Notes,
    base: AbsPath,
    dry_run: bool,
    this_user: Uid,
    /// The mode for the last component of a path if it has to be created. With `None`, nothing is created.
    making: Option<u16>,
    /// Directories that the cursor has left, but in which the pool is still writing.
    busy: Vec<Folder>,
}

impl Folder {
    pub fn base(handle: Handle) -> Self {
        Self::new(handle, RelPath::default(), false)
    }

    fn new(handle: Handle, path: RelPath, is_new: bool) -> Self {
        Self { handle: Arc::new(handle), path, mode: None, modified: None, is_new, is_swept: is_new }
    }

    /// Records the mode and mtime that the directory gets when it is closed.
    pub fn wish(&mut self, stamp: Stamp) {
        // Restrict a private directory before anything is put in it. A failure is reported when it is closed.
        let mode = self.handle.inode().mode;
        if mode & 0o077 & !stamp.mode != 0 {
            let _ = self.handle.chmod(mode & (stamp.mode | 0o7700) | 0o700);
        }
        (self.mode, self.modified) = (Some(stamp.mode), Some(stamp.modified));
    }

    /// Prepares to create entries in the directory. The first call removes temporary files left by a killed copy.
    pub fn spot(&mut self) -> Spot {
        if !mem::replace(&mut self.is_swept, true) {
            staged::sweep(&self.handle);
        }
        Spot { folder: Arc::clone(&self.handle), is_new: self.is_new }
    }
}

impl Folders {
    pub fn new(base: AbsPath, dry_run: bool) -> Self {
        let (this_user, (seen, notes, busy)) = (Uid(rustix::process::geteuid().as_raw()), Default::default());
        Self { seen, notes, base, dry_run, this_user, making: None, busy }
    }

    pub fn note(&mut self, cause: Cause, path: &RelPath, blocker: &RelPath) {
        self.notes.add_at(cause, self.base.join(path), self.base.join(blocker));
    }

    pub fn make(&mut self, mode: Option<u16>) {
        self.making = Some(mode.unwrap_or(PLAIN_MODE));
    }

    pub fn make_nothing(&mut self) {
        self.making = None;
    }

    /// Closes the directories in which the pool has finished writing.
    pub fn close_idle(&mut self) {
        mem::take(&mut self.busy).into_iter().for_each(|folder| self.leave(folder));
    }

    /// Applies the deferred mode and mtime of a directory.
    pub fn close(&mut self, folder: &Folder) {
        let is_wished = !self.dry_run && (folder.mode.is_some() || folder.modified.is_some());
        let Some(now) = is_wished.then(|| folder.handle.inode_now().ok()).flatten() else { return };
        // Only the owner can set the mtime, so no warning is due for another user's directory.
        let is_ours = now.uid == self.this_user || self.this_user.is_root();
        if let Some(modified) = folder.modified.filter(|&modified| is_ours && modified != now.modified)
            && let Err(error) = folder.handle.reopen(OFlags::RDONLY).and_then(|open| set_time(&open, modified))
        {
            self.note(Cause::Unstamped("time", error), &folder.path, &folder.path);
        }
        // Keep an existing setgid bit: it belongs to the destination, and gives new files their group.
        if let Some(mode) = folder.mode.map(|mode| mode | now.mode & 0o2000).filter(|&mode| mode != now.mode)
            && let Err(error) = folder.handle.chmod(mode)
        {
            self.note(Cause::Unstamped("mode", error), &folder.path, &folder.path);
        }
    }

    fn take_up(&mut self, handle: Handle, path: RelPath) -> Folder {
        let inode = *handle.inode();
        if let Some(index) = self.busy.iter().position(|folder| folder.handle.inode().is_same(&inode)) {
            return self.busy.swap_remove(index);
        }
        let mut folder = Folder::new(handle, path, false);
        // The directory already has the source's mtime, which must be restored after writing in it.
        folder.modified = self.seen.has(Mark::Folder, &folder.path).then_some(inode.modified);
        let is_shut = inode.uid == self.this_user && !self.this_user.is_root() && inode.mode & 0o700 != 0o700;
        if is_shut && !self.dry_run && folder.handle.chmod(inode.mode | 0o700).is_ok() {
            folder.mode = Some(inode.mode);
        }
        folder
    }
}

impl Stepper for Folders {
    type Folder = Folder;
    type Error = Obstacle;

    fn enter(&mut self, parent: &mut Folder, name: &OsStr, whole: &RelPath, end: usize) -> Result<Folder, Obstacle> {
        let refusal = |error| Obstacle::Refusal(parent.path.clone(), error);
        let (mut found, mut made) = (parent.handle.child(name), None);
        if let Some(mode) = self.making
            && found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            let mode = if end == whole.as_bytes().len() { mode } else { PLAIN_MODE };
            match rustix::fs::mkdirat(&parent.handle, name, Mode::from_raw_mode((mode | 0o700).into())) {
                Ok(()) => made = Some(mode),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(refusal(errno.into())),
            }
            found = parent.handle.child(name);
        }
        let (handle, path) = (found.map_err(refusal)?, whole.up_to(end));
        match (handle.inode().kind, made) {
            (Kind::Folder, Some(mode)) => Ok(Folder { mode: Some(mode), ..Folder::new(handle, path, true) }),
            (Kind::Folder, None) => Ok(self.take_up(handle, path)),
            (Kind::Link, _) => Err(Obstacle::Link(path)),
            _ => Err(Obstacle::File(path)),
        }
    }

    fn leave(&mut self, folder: Folder) {
        if Arc::strong_count(&folder.handle) > 1 { self.busy.push(folder) } else { self.close(&folder) }
    }
}
