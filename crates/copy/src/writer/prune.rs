//! Implements `--delete`: removes what lies below the copied directories and was not in the stream.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::{io, mem};

use boxhome_fs::{Handle, MountId, RelPath, staged};
use rustix::fs::AtFlags;

use super::folders::Obstacle;
use super::seen::Mark;
use super::{Writer, file};
use crate::notes::Cause;
use crate::snapshot;
use crate::stream::Action;

/// The state of one directory on the stack of the walk.
struct Level {
    /// The subdirectories that have not been visited yet.
    pending: Vec<RelPath>,
    /// Whether something in the directory stays, so that it cannot be removed.
    is_needed: bool,
}

impl Writer {
    pub(super) fn prune(&mut self) {
        let tops = self.landing.tops.iter().filter(|top| top.shape.is_tree());
        let mut tops: Vec<_> = tops.map(|top| top.name.clone()).collect();
        if tops.iter().any(RelPath::is_empty) {
            tops = vec![RelPath::default()];
        }
        for mut path in tops {
            let mut mount = None;
            let mut stack = vec![self.prune_files(&path, &mut mount)];
            while let Some(mut level) = stack.pop() {
                if let Some(next) = level.pending.pop() {
                    path = path.join(&next);
                    stack.extend([level, self.prune_files(&path, &mut mount)]);
                } else if let Some(above) = stack.last_mut() {
                    above.is_needed |=
                        level.is_needed || self.is_kept(&path) || !self.delete(&path, AtFlags::REMOVEDIR, mount);
                    path = path.split().0;
                }
            }
        }
    }

    /// Deletes the unwanted non-directories in one directory, and returns its subdirectories. `mount` is the mount on
    /// which the walk began.
    fn prune_files(&mut self, path: &RelPath, mount: &mut Option<MountId>) -> Level {
        let mut level = Level { pending: Vec::new(), is_needed: false };
        let mut doubtful = Vec::new();
        let listed = self.find(path).and_then(|folder| {
            // The directory was reopened by name, and an ancestor may have been swapped for one that holds a mount.
            if *mount.get_or_insert(folder.inode().mount) != folder.inode().mount {
                return Err(io::ErrorKind::NotFound.into());
            }
            let is_settled = |child: &RelPath| self.is_kept(child) && !self.folders.seen.has(Mark::Folder, child);
            folder.list(|entry| match path.child(entry.name.to_bytes()) {
                Ok(child) if entry.is_folder || !is_settled(&child) => {
                    doubtful.extend(RelPath::new(entry.name.to_bytes()))
                }
                _ => level.is_needed = true,
            })?;
            Ok(folder)
        });
        let folder = match listed {
            Ok(folder) => folder,
            Err(error) => {
                if error.kind() != io::ErrorKind::NotFound {
                    self.note(Cause::Undeleted(error), path);
                }
                return Level { pending: Vec::new(), is_needed: true };
            }
        };
        for name in doubtful {
            let (child, file) = (path.join(&name), OsStr::from_bytes(name.as_bytes()));
            let inode = match folder.child(file) {
                Ok(found) => *found.inode(),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                Err(error) => {
                    self.note(Cause::Undeleted(error), &child);
                    level.is_needed = true;
                    continue;
                }
            };
            if staged::is_temporary(file) && !self.rules.dry_run {
                staged::remove_if_stale(&folder, file);
                level.is_needed |= folder.peek(file).is_ok();
            } else if inode.mount != folder.inode().mount
                || self.is_spared(&child, inode.is_folder())
                || self.is_needed_by_a_database(&folder, &child)
            {
                level.is_needed = true;
            } else if inode.is_folder() {
                level.pending.push(name);
            } else {
                level.is_needed |= self.is_kept(&child) || !self.delete(&child, AtFlags::empty(), *mount);
            }
        }
        level
    }

    fn is_kept(&self, path: &RelPath) -> bool {
        self.folders.seen.has(Mark::Name, path) && !self.waiting.iter().any(|(wanted, _)| wanted == path)
    }

    /// Whether `path` is excluded or protected, and so must not be deleted.
    fn is_spared(&self, path: &RelPath, is_folder: bool) -> bool {
        let is_shut = |below: RelPath| {
            self.excludes.matches_below(&below, is_folder) || self.is_shut_in_another_case(&below, path, is_folder)
        };
        let has_rules = !self.excludes.is_empty() || self.in_any_case.is_some();
        self.landing.is_fenced(path, is_folder)
            || (has_rules && self.landing.tops.iter().any(|top| path.below(&top.name).is_some_and(is_shut)))
    }

    /// Whether `path` is a companion file of a database that stays. It may hold that database's last commits.
    fn is_needed_by_a_database(&self, folder: &Handle, path: &RelPath) -> bool {
        let (parent, name) = path.split();
        let Some(stem) = snapshot::database_of(name) else { return false };
        let stays = |database: RelPath| self.is_kept(&database) || self.is_spared(&database, false);
        parent.child(stem.as_bytes()).is_ok_and(stays) && snapshot::is_database(folder, stem)
    }

    /// Opens a directory without creating anything.
    fn find(&mut self, path: &RelPath) -> io::Result<Arc<Handle>> {
        self.folders.make_nothing();
        match self.cursor.as_mut().ok_or(io::ErrorKind::NotFound)?.go_with(path, &mut self.folders) {
            Ok(folder) => Ok(Arc::clone(&folder.handle)),
            Err(Obstacle::Refusal(_, error)) => Err(error),
            Err(Obstacle::Link(_) | Obstacle::File(_)) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Returns whether the entry was deleted, or would be in a dry run.
    fn delete(&mut self, path: &RelPath, flags: AtFlags, mount: Option<MountId>) -> bool {
        let (above, name) = path.split();
        let unlink = |folder: Arc<Handle>| match Some(folder.inode().mount) == mount {
            true => Ok(rustix::fs::unlinkat(folder, name, flags)?),
            false => Err(io::Error::other("its folder was replaced during the copy")),
        };
        if !self.rules.dry_run
            && let Err(error) = self.find(&above).and_then(unlink)
        {
            self.folders.note(Cause::Undeleted(error), path, &above);
            return false;
        }
        self.receipt.deleted += 1;
        self.list(Action::Delete, path);
        true
    }

    /// Renames each deferred entry to its final name, or removes it if a directory still has that name.
    pub(super) fn end_waiting(&mut self, has_pruned: bool) {
        for (path, temporary) in mem::take(&mut self.waiting) {
            let (above, name) = path.split();
            let Ok(folder) = self.find(&above) else { continue };
            if !has_pruned || rustix::fs::renameat(&folder, &temporary, &folder, name).is_err() {
                // If this fails, the next copy into this directory removes the file.
                let _ = file::remove(&folder, &temporary);
                self.receipt.files -= 1;
                self.note(Cause::FolderInTheWay, &path);
            }
        }
    }
}
