//! Writes named files and symlinks for the user into one directory that only root can write.
//!
//! This is the only code that stores a copy's content with root's rights. It writes only the names that the setup
//! admitted, and each as a new inode: it never enters or removes a directory, and never writes into an existing file.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::sync::Once;

use boxhome_fs::sqlite::SIDECAR_SUFFIXES;
use boxhome_fs::staged::{self, mtime_only};
use boxhome_fs::{Credentials, FileKind, Handle, RelPath, StagedFile, Stamp, casefold};
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use crate::chown::chown_to_user;

pub struct EntryWriter {
    dir: Handle,
    user: Credentials,
    /// The admitted names, each with whether an earlier one differs from it only in letter case.
    names: HashMap<OsString, bool>,
    /// The names in the directory that are protected, or that lead to a protected path.
    protected: Vec<OsString>,
    cleanup: Once,
}

/// Why an admitted name cannot be written in a directory that ignores letter case.
pub enum NameConflict {
    Protected,
    EarlierEntry,
}

/// An admitted name in the writer's directory. Every change goes through one.
pub struct NewEntry<'a> {
    writer: &'a EntryWriter,
    name: &'a OsStr,
}

/// A file under a temporary name, which is removed if the file is dropped before [`Self::publish`].
pub struct NewFile<'a> {
    entry: &'a NewEntry<'a>,
    staged: StagedFile<'a>,
    /// The size so far, and the end of the last data. They differ after a hole.
    size: u64,
    data_end: u64,
}

impl EntryWriter {
    pub(super) fn new(dir: Handle, user: &Credentials, names: Vec<OsString>, protected: Vec<OsString>) -> Self {
        let mut keys = HashSet::new();
        let is_twin: Vec<_> = names.iter().map(|name| !keys.insert(casefold::collision_key(name))).collect();
        Self {
            dir,
            user: user.clone(),
            names: names.into_iter().zip(is_twin).collect(),
            protected,
            cleanup: Once::new(),
        }
    }

    /// Returns `None` for a name that was not admitted, and that is the user's to write.
    pub fn entry(&self, name: &OsStr) -> Option<Result<NewEntry<'_>, NameConflict>> {
        let (name, &is_twin) = self.names.get_key_value(name)?;
        let fold = |name: &OsStr| casefold::fold_path(&RelPath::new(name.as_bytes()).unwrap_or_default());
        let is_like_protected = self.protected.iter().any(|protected| fold(protected) == fold(name));
        Some(if is_like_protected && casefold::probe_ignores_case(&self.dir).unwrap_or(true) {
            Err(NameConflict::Protected)
        } else if is_twin && self.dir.stat_child(name).is_ok() && self.count_spellings(name) < 2 {
            Err(NameConflict::EarlierEntry)
        } else {
            Ok(NewEntry { writer: self, name })
        })
    }

    /// Counts the entries whose names differ from `name` at most in letter case.
    fn count_spellings(&self, name: &OsStr) -> usize {
        let (key, mut count) = (casefold::collision_key(name), 0);
        let is_spelling = |listed: &[u8]| casefold::collision_key(OsStr::from_bytes(listed)) == key;
        // In a directory that cannot be listed, a name that is found counts as a collision.
        let _ = self.dir.list(|listed| count += usize::from(is_spelling(listed.name.to_bytes())));
        count
    }

    /// Gives the user an entry that root has just created.
    fn chown_new(&self, created: &Handle) -> io::Result<()> {
        match created.inode().nlink {
            1 => chown_to_user(created, &self.user),
            _ => Err(io::Error::other("it was linked as soon as it was made")),
        }
    }
}

impl NewEntry<'_> {
    /// Returns the directory and the name, for a caller that examines what is there.
    pub fn location(&self) -> (&Handle, &OsStr) {
        (&self.writer.dir, self.name)
    }

    /// Returns the existing entry, if it is the user's, is of this kind and is not a mount point.
    pub fn existing(&self, kind: FileKind) -> Option<Handle> {
        let EntryWriter { dir, user, .. } = self.writer;
        let old = dir.child(self.name).ok()?;
        let inode = old.inode();
        (inode.kind == kind && inode.uid == user.uid && inode.mount == dir.inode().mount).then_some(old)
    }

    /// Sets the mtime of a file whose content is right, unless it has another hard link, which may lie anywhere.
    pub fn update_mtime(&self, mtime: i64) -> io::Result<()> {
        let Some(old) = self.existing(FileKind::File) else { return Ok(()) };
        if old.inode().mtime != mtime && self.writer.dir.is_only_link(self.name, old.inode()) {
            rustix::fs::futimens(old.reopen(OFlags::RDONLY)?, &mtime_only(mtime))?;
        }
        Ok(())
    }

    /// Starts a file. The error is `EISDIR` if a directory has the name.
    pub fn create_file(&self, mode: u16) -> io::Result<NewFile<'_>> {
        let staged = StagedFile::create_named(self.prepare_dir()?, mode & 0o777)?;
        Ok(NewFile { entry: self, staged, size: 0, data_end: 0 })
    }

    /// Creates a symlink, whose target is stored verbatim. The error is `EISDIR` if a directory has the name.
    pub fn create_symlink(&self, target: &[u8], mtime: i64) -> io::Result<()> {
        let dir = self.prepare_dir()?;
        let create = |name: &OsStr| {
            rustix::fs::symlinkat(target, dir, name)?;
            let symlink = dir.child(name)?;
            if symlink.inode().kind != FileKind::Symlink {
                return Err(io::Error::other("it was replaced as soon as it was made"));
            }
            // Not every kernel can set a symlink's mtime through a handle, and no comparison depends on it.
            let _ = symlink.set_symlink_times(&mtime_only(mtime));
            self.writer.chown_new(&symlink)
        };
        match create(self.name) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let temporary = staged::temporary_name();
                let remove = |name: &OsStr| io::Result::Ok(rustix::fs::unlinkat(dir, name, AtFlags::empty())?);
                let rename = || Ok(rustix::fs::renameat(dir, &temporary, dir, self.name)?);
                create(&temporary).inspect_err(|_| _ = remove(&temporary))?;
                match rename().inspect_err(|_| _ = remove(&temporary)) {
                    // Some filesystems cannot rename over an existing name.
                    Err(error) if staged::is_disallowed(&error) => remove(self.name).and_then(|()| create(self.name)),
                    renamed => renamed,
                }
            }
            created => created,
        }
    }

    /// Removes the `-wal`, `-shm` and `-journal` files of this name, which SQLite would apply to a new database. Those
    /// for which `is_new` holds came with this copy, and stay.
    pub fn remove_sidecars(&self, is_new: impl Fn(&OsStr) -> bool) -> io::Result<()> {
        let dir = self.prepare_dir()?;
        let mut stale = SIDECAR_SUFFIXES.map(|suffix| [self.name, suffix.as_ref()].join(OsStr::new(""))).to_vec();
        stale.retain(|name| !is_new(name) && dir.stat_child(name).is_ok_and(|old| !old.is_dir()));
        if stale.iter().any(|name| self.writer.protected.contains(name)) {
            return Err(io::Error::other("the contract protects the old database's log"));
        }
        stale.iter().try_for_each(|name| match rustix::fs::unlinkat(dir, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        })
    }

    /// Removes the temporary files that killed copies left, and checks that no directory has this name.
    fn prepare_dir(&self) -> io::Result<&Handle> {
        let dir = &self.writer.dir;
        self.writer.cleanup.call_once(|| staged::remove_stale_files(dir));
        if dir.stat_child(self.name).is_ok_and(|old| old.is_dir()) { Err(Errno::ISDIR.into()) } else { Ok(dir) }
    }
}

impl NewFile<'_> {
    pub fn file(&self) -> &File {
        &self.staged.file
    }

    pub fn append(&mut self, data: &[u8]) -> io::Result<()> {
        self.file().write_all_at(data, self.size)?;
        self.size += data.len() as u64;
        self.data_end = self.size;
        Ok(())
    }

    pub fn append_hole(&mut self, length: u64) {
        self.size = self.size.saturating_add(length);
    }

    /// Sets the size, mode, mtime and owner. A refused "mode" or "time" is no failure, and goes to `warn`.
    pub fn finish(&self, stamp: Stamp, mut warn: impl FnMut(&'static str, io::Error)) -> io::Result<()> {
        let (file, writer, mode) = (self.file(), self.entry.writer, u32::from(stamp.mode & 0o777));
        if self.data_end != self.size {
            file.set_len(self.size)?;
        }
        if !file.metadata().is_ok_and(|now| now.permissions().mode() & 0o7777 == mode) {
            file.set_permissions(Permissions::from_mode(mode)).unwrap_or_else(|error| warn("mode", error));
        }
        rustix::fs::futimens(file, &mtime_only(stamp.mtime)).unwrap_or_else(|errno| warn("time", errno.into()));
        writer.chown_new(&Handle::from_file(file, writer.dir.inode().mount)?)
    }

    /// Renames the finished file to its name, and returns its size.
    pub fn publish(mut self) -> io::Result<u64> {
        self.staged.publish(self.entry.name).map(|()| self.size)
    }
}
