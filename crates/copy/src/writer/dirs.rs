//! Creates the directories of a destination as they are needed, and sets their mode and mtime once everything in them
//! has been written.

use std::ffi::OsStr;
use std::sync::Arc;
use std::{io, mem};

use boxhome_fs::cursor::DirOpener;
use boxhome_fs::staged::{self, DEFAULT_DIR_MODE};
use boxhome_fs::{AbsPath, FileKind, Handle, RelPath, Stamp, Uid};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::file::{ParentDir, set_mtime};
use super::seen::{NameMark, SeenNames};
use crate::problems::{Problem, ProblemLog};

/// An open directory of the destination.
pub struct DestDir {
    /// Shared with the pool while the pool has files to write in this directory.
    pub handle: Arc<Handle>,
    path: RelPath,
    /// The mode and mtime to set when the directory is closed.
    mode: Option<u16>,
    mtime: Option<i64>,
    is_new: bool,
    /// Whether stale temporary files have been removed from the directory.
    is_cleaned: bool,
}

/// Why the cursor could not reach a directory, with the path that is in the way.
pub enum PathObstacle {
    Symlink(RelPath),
    File(RelPath),
    Io(RelPath, io::Error),
}

/// The state with which the writing cursor enters and leaves directories.
pub struct DestDirs {
    pub seen: SeenNames,
    pub problems: ProblemLog,
    base: AbsPath,
    dry_run: bool,
    euid: Uid,
    /// The mode for the last component of a path if it has to be created. With `None`, nothing is created.
    pub create_mode: Option<u16>,
    /// Directories that the cursor has left, but in which the pool is still writing.
    busy: Vec<DestDir>,
}

impl DestDir {
    pub fn new(handle: Handle, path: RelPath, is_new: bool) -> Self {
        Self { handle: Arc::new(handle), path, mode: None, mtime: None, is_new, is_cleaned: is_new }
    }

    /// Records the mode and mtime that the directory gets when it is closed.
    pub fn defer_metadata(&mut self, stamp: Stamp) {
        // Restrict a private directory before anything is put in it. A failure is reported when it is closed.
        let mode = self.handle.inode().mode;
        if mode & 0o077 & !stamp.mode != 0 {
            let _ = self.handle.chmod(mode & (stamp.mode | 0o7700) | 0o700);
        }
        (self.mode, self.mtime) = (Some(stamp.mode), Some(stamp.mtime));
    }

    /// Prepares to create entries in the directory. The first call removes temporary files left by a killed copy.
    pub fn as_parent(&mut self) -> ParentDir {
        if !mem::replace(&mut self.is_cleaned, true) {
            staged::remove_stale_files(&self.handle);
        }
        ParentDir { dir: Arc::clone(&self.handle), is_new: self.is_new }
    }
}

impl DestDirs {
    pub fn new(base: AbsPath, dry_run: bool) -> Self {
        let (euid, (seen, problems, busy)) = (Uid(rustix::process::geteuid().as_raw()), Default::default());
        Self { seen, problems, base, dry_run, euid, create_mode: None, busy }
    }

    pub fn report(&mut self, problem: Problem, path: &RelPath, blocker: &RelPath) {
        self.problems.add_at(problem, self.base.join(path), self.base.join(blocker));
    }

    /// Closes the directories in which the pool has finished writing.
    pub fn close_idle(&mut self) {
        mem::take(&mut self.busy).into_iter().for_each(|dir| self.leave(dir));
    }

    /// Applies the deferred mode and mtime of a directory.
    pub fn close(&mut self, dir: &DestDir) {
        let has_deferred = !self.dry_run && (dir.mode.is_some() || dir.mtime.is_some());
        let Some(now) = has_deferred.then(|| dir.handle.fresh_inode().ok()).flatten() else { return };
        // Only the owner can set the mtime, so no warning is due for another user's directory.
        let is_ours = now.uid == self.euid || self.euid.is_root();
        if let Some(mtime) = dir.mtime.filter(|&mtime| is_ours && mtime != now.mtime)
            && let Err(error) = dir.handle.reopen(OFlags::RDONLY).and_then(|open| set_mtime(&open, mtime))
        {
            self.report(Problem::MetadataNotSet("time", error), &dir.path, &dir.path);
        }
        // Keep an existing setgid bit: it belongs to the destination, and gives new files their group.
        if let Some(mode) = dir.mode.map(|mode| mode | now.mode & 0o2000).filter(|&mode| mode != now.mode)
            && let Err(error) = dir.handle.chmod(mode)
        {
            self.report(Problem::MetadataNotSet("mode", error), &dir.path, &dir.path);
        }
    }

    fn enter_existing(&mut self, handle: Handle, path: RelPath) -> DestDir {
        let inode = *handle.inode();
        if let Some(index) = self.busy.iter().position(|dir| dir.handle.inode().is_same(&inode)) {
            return self.busy.swap_remove(index);
        }
        let mut dir = DestDir::new(handle, path, false);
        // The directory already has the source's mtime, which must be restored after writing in it.
        dir.mtime = self.seen.has(NameMark::Dir, &dir.path).then_some(inode.mtime);
        let is_inaccessible = inode.uid == self.euid && !self.euid.is_root() && inode.mode & 0o700 != 0o700;
        if is_inaccessible && !self.dry_run && dir.handle.chmod(inode.mode | 0o700).is_ok() {
            dir.mode = Some(inode.mode);
        }
        dir
    }
}

impl DirOpener for DestDirs {
    type Dir = DestDir;
    type Error = PathObstacle;

    fn enter(&mut self, parent: &mut DestDir, name: &OsStr, to: &RelPath, end: usize) -> Result<DestDir, PathObstacle> {
        let io_error = |error| PathObstacle::Io(parent.path.clone(), error);
        let (mut found, mut created) = (parent.handle.child(name), None);
        if let Some(mode) = self.create_mode
            && found.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            let mode = if end == to.as_bytes().len() { mode } else { DEFAULT_DIR_MODE };
            match rustix::fs::mkdirat(&parent.handle, name, Mode::from_raw_mode((mode | 0o700).into())) {
                Ok(()) => created = Some(mode),
                Err(Errno::EXIST) => {}
                Err(errno) => return Err(io_error(errno.into())),
            }
            found = parent.handle.child(name);
        }
        let (handle, path) = (found.map_err(io_error)?, to.prefix(end));
        match (handle.inode().kind, created) {
            (FileKind::Dir, Some(mode)) => Ok(DestDir { mode: Some(mode), ..DestDir::new(handle, path, true) }),
            (FileKind::Dir, None) => Ok(self.enter_existing(handle, path)),
            (FileKind::Symlink, _) => Err(PathObstacle::Symlink(path)),
            _ => Err(PathObstacle::File(path)),
        }
    }

    fn leave(&mut self, dir: DestDir) {
        if Arc::strong_count(&dir.handle) > 1 { self.busy.push(dir) } else { self.close(&dir) }
    }
}
