//! Writes symlinks and hard links.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::staged::{self, is_disallowed};
use boxhome_fs::{FileKind, Handle, Inode, RelPath, Stamp, escape};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::file::{ParentDir, WriteError, WriteResult, WrittenFile, remove};
use super::seen::NameMark;
use super::state::TreeWriter;
use crate::{Entry, EntryKind, EntryName, Problem, snapshot};

impl TreeWriter {
    /// Creates a symlink. Its target is stored verbatim, and never resolved.
    pub fn put_symlink(&mut self, path: RelPath, target: &[u8], stamp: Stamp) {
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
        let outcome = prepared.and_then(|_lock| self.replace_with(&dest, path.split().1, make));
        self.record(path, outcome);
    }

    /// Creates a hard link, but only to a file of this same copy. If the filesystem has no hard links, the content is
    /// written again.
    pub fn put_hard_link(&mut self, path: RelPath, original: &EntryName) {
        self.collect_writes(true);
        let original = match self.open_original(original) {
            Ok(original) => original,
            Err(problem) => return self.report(problem, &path),
        };
        let (inode, stamp) = (*original.inode(), original.inode().stamp());
        if let Ok(target) = original.symlink_target() {
            self.dirs.seen.mark(NameMark::Symlink, &path);
            self.report(Problem::EscapingSymlink, &path);
            return self.put_symlink(path, target.as_os_str().as_bytes(), stamp);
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
            Err(error) => return self.record(path, Err(error)),
        };
        let copy = |to: &std::fs::File| Ok(io::copy(&mut original.reopen(OFlags::RDONLY)?, &mut { to })?);
        let outcome = match self.replace_with(&dest, name, |name| original.hard_link_into(&dest.dir, name)) {
            Err(WriteError::Io(_) | WriteError::MountPoint) => self.files.write(&dest, name, stamp, copy, || Ok(())),
            outcome => outcome,
        };
        self.record(path, outcome);
    }

    /// Opens the file that a hard link refers to, or returns why the link cannot be made.
    fn open_original(&mut self, original: &EntryName) -> Result<Handle, Problem> {
        let path = self.placement.path_of(original);
        let shown = escape(path.as_ref());
        let missing = |why| Problem::WriteFailed(io::Error::other(format!("its content is in {shown}, which {why}")));
        if self.excludes.covers_relative(&original.path, false) {
            return Err(missing("is excluded"));
        }
        if self.dirs.seen.has(NameMark::Skipped, &path) {
            return Err(missing("was not written"));
        }
        let on_disk = match self.deferred.iter().find(|(wanted, _)| *wanted == path) {
            _ if !self.dirs.seen.has(NameMark::Name, &path) => None,
            Some((_, temporary)) => path.split().0.child(temporary.as_bytes()).ok(),
            None => Some(path),
        };
        let is_linkable =
            |inode: &Inode| matches!(inode.kind, FileKind::File | FileKind::Symlink) && !inode.is_setuid_or_setgid();
        let found = on_disk.and_then(|path| self.lookup.open(&path)).filter(|file| is_linkable(file.inode()));
        found.ok_or_else(|| Problem::Unsafe(format!("it is a hard link to {shown}, which is no file of this copy")))
    }

    /// Whether a hard link already exists in the destination. Only a dry run asks.
    pub fn is_already_linked(&mut self, path: &RelPath, entry: &Entry) -> bool {
        let EntryKind::HardLink(original) = &entry.kind else { return false };
        let Some(existing) = self.lookup.open(path) else { return false };
        self.open_original(original).is_ok_and(|original| original.inode().id == existing.inode().id)
    }

    /// Calls `make` to create an entry at `name`, replacing any entry that is there.
    fn replace_with(&self, dest: &ParentDir, name: &OsStr, make: impl Fn(&OsStr) -> io::Result<()>) -> WriteResult {
        let (dir, deferred_name) = (&*dest.dir, self.files.remove_empty_dir(dest, name)?);
        match make(deferred_name.as_deref().unwrap_or(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let temporary = staged::temporary_name();
                let renamed = make(&temporary).map(|()| rustix::fs::renameat(dir, &temporary, dir, name));
                if !matches!(renamed, Ok(Ok(()))) {
                    remove(dir, &temporary)?;
                }
                match renamed? {
                    Err(Errno::ISDIR) => return Err(WriteError::DirInTheWay),
                    Err(_) if self.files.is_kept_mount(dir, name) => return Err(WriteError::MountPoint),
                    Err(errno) if is_disallowed(&errno.into()) => remove(dir, name).and_then(|()| make(name))?,
                    renamed => renamed?,
                }
            }
            made => made?,
        }
        Ok(WrittenFile { deferred_name, ..WrittenFile::default() })
    }
}
