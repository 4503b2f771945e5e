//! Writes symlinks and hard links.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{FileKind, Handle, RelPath, Stamp, escape, staged};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::TreeWriter;
use super::file::{self, ParentDir, WriteError, WrittenFile};
use super::pool::FinishedWrite;
use super::seen::NameMark;
use crate::entry::{Entry, EntryKind, EntryName};
use crate::problems::Problem;
use crate::snapshot;

impl TreeWriter {
    /// Creates a symlink. Its target is stored verbatim, and never resolved.
    pub(super) fn put_symlink(&mut self, path: RelPath, target: &[u8], stamp: Stamp) {
        let Some(dest) = self.parent_for(&path) else { return };
        let make = |name: &OsStr| {
            rustix::fs::symlinkat(target, &dest.dir, name)?;
            let symlink = dest.dir.child(name)?;
            if symlink.inode().kind != FileKind::Symlink {
                return Err(io::Error::other("it was replaced as soon as it was made"));
            }
            // Not every kernel can set a symlink's mtime through a handle, and no comparison depends on it.
            let _ = symlink.set_symlink_times(&staged::mtime_only(stamp.mtime));
            Ok(())
        };
        let prepared = self.prepare_for_database(&dest, &path, false);
        let outcome = prepared.and_then(|_lock| self.create_or_replace(&dest, path.split().1, make));
        self.record(FinishedWrite { path, outcome });
    }

    /// Creates a hard link, but only to a file of this same copy. If the filesystem has no hard links, the content is
    /// written again.
    pub(super) fn put_hard_link(&mut self, path: RelPath, original: &EntryName) {
        self.collect_writes(true);
        let Some(original) = self.open_original(original).map_err(|problem| self.report(problem, &path)).ok() else {
            return;
        };
        let inode = *original.inode();
        if let Ok(target) = original.symlink_target() {
            self.dirs.seen.mark(NameMark::Symlink, &path);
            self.report(Problem::EscapingSymlink, &path);
            return self.put_symlink(path, target.as_os_str().as_bytes(), inode.stamp());
        }
        let Some(dest) = self.parent_for(&path) else { return };
        let name = path.split().1;
        if dest.dir.stat_child(name).is_ok_and(|existing| existing.id == inode.id) {
            self.result.unchanged += 1;
            return;
        }
        let is_database = snapshot::has_whole_pages(inode.size)
            && original.reopen(OFlags::RDONLY).is_ok_and(|file| snapshot::has_header(&file));
        let _lock = match self.prepare_for_database(&dest, &path, is_database) {
            Ok(lock) => lock,
            Err(error) => return self.record(FinishedWrite { path, outcome: Err(error) }),
        };
        let copy = |to: &std::fs::File| Ok(io::copy(&mut original.reopen(OFlags::RDONLY)?, &mut { to })?);
        let outcome = match self.create_or_replace(&dest, name, |name| original.hard_link_into(&dest.dir, name)) {
            Err(WriteError::Io(_) | WriteError::MountPoint) => self.files.write(&dest, name, inode.stamp(), copy),
            outcome => outcome,
        };
        self.record(FinishedWrite { path, outcome });
    }

    /// Opens the file that a hard link refers to, or returns why the link cannot be made.
    fn open_original(&mut self, original: &EntryName) -> Result<Handle, Problem> {
        let is_excluded = self.excludes.covers_relative(&original.path, false);
        let path = self.placement.path_of(original);
        let shown = escape(path.as_ref());
        if is_excluded {
            return Err(Problem::WriteFailed(io::Error::other(format!(
                "its content is in {shown}, which is excluded"
            ))));
        }
        if self.dirs.seen.has(NameMark::Skipped, &path) {
            return Err(Problem::WriteFailed(io::Error::other(format!(
                "its content is in {shown}, which was not written"
            ))));
        }
        let is_linkable = |file: &Handle| {
            let inode = file.inode();
            matches!(inode.kind, FileKind::File | FileKind::Symlink) && !inode.is_setuid_or_setgid()
        };
        let path = self
            .deferred
            .iter()
            .find(|(wanted, _)| *wanted == path)
            .map_or(Some(path.clone()), |(_, name)| path.split().0.child(name.as_bytes()).ok())
            .filter(|_| self.dirs.seen.has(NameMark::Name, &path));
        let found =
            path.zip(self.lookup.as_mut()).and_then(|(path, lookup)| lookup.open(&path).ok()).filter(is_linkable);
        found.ok_or_else(|| Problem::Unsafe(format!("it is a hard link to {shown}, which is no file of this copy")))
    }

    /// Whether a hard link already exists in the destination. Only a dry run asks.
    pub(super) fn is_already_linked(&mut self, path: &RelPath, entry: &Entry) -> bool {
        let EntryKind::HardLink(original) = &entry.kind else { return false };
        let existing = self.lookup.as_mut().and_then(|lookup| lookup.open(path).ok());
        existing
            .zip(self.open_original(original).ok())
            .is_some_and(|(existing, original)| existing.inode().id == original.inode().id)
    }

    /// Calls `make` to create an entry at `name`, replacing any entry that is there.
    fn create_or_replace(
        &self,
        dest: &ParentDir,
        name: &OsStr,
        make: impl Fn(&OsStr) -> io::Result<()>,
    ) -> Result<WrittenFile, WriteError> {
        let (dir, deferred_name) = (&*dest.dir, self.files.remove_empty_dir(dest, name)?);
        match make(deferred_name.as_deref().unwrap_or(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let temporary = staged::temporary_name();
                let renamed = make(&temporary).map(|()| rustix::fs::renameat(dir, &temporary, dir, name));
                if !matches!(renamed, Ok(Ok(()))) {
                    file::remove(dir, &temporary)?;
                }
                match renamed? {
                    Err(Errno::ISDIR) => return Err(WriteError::DirInTheWay),
                    Err(_) if self.files.is_kept_mount(dir, name) => return Err(WriteError::MountPoint),
                    Err(errno) if file::is_disallowed(&errno.into()) => {
                        file::remove(dir, name).and_then(|()| make(name))?
                    }
                    renamed => renamed?,
                }
            }
            made => made?,
        }
        Ok(WrittenFile { deferred_name, ..WrittenFile::default() })
    }
}
