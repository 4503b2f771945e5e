//! Writes symlinks and hard links.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{Handle, Kind, RelPath, Stamp, escape, staged};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Writer;
use super::file::{self, Placed, Spot, Unplaced};
use super::pool::Written;
use super::seen::Mark;
use crate::entry::{Body, Entry, Name};
use crate::notes::Cause;
use crate::snapshot;

impl Writer {
    /// Creates a symlink. Its target is stored verbatim, and never resolved.
    pub(super) fn put_link(&mut self, path: RelPath, target: &[u8], stamp: Stamp) {
        let Some(spot) = self.spot_for(&path) else { return };
        let make = |name: &OsStr| {
            rustix::fs::symlinkat(target, &spot.folder, name)?;
            let link = spot.folder.child(name)?;
            if link.inode().kind != Kind::Link {
                return Err(io::Error::other("it was replaced as soon as it was made"));
            }
            // Not every kernel can set a symlink's mtime through a handle, and no comparison depends on it.
            let _ = link.set_link_times(&file::only_modified(stamp.modified));
            self.scribe.hand.adopt.as_ref().map_or(Ok(()), |adopt| adopt(&link))
        };
        let prepared = self.prepare_for_database(&spot, &path, false);
        let outcome = prepared.and_then(|_lock| self.place(&spot, path.split().1, make));
        self.record(Written { path, outcome });
    }

    /// Creates a hard link, but only to a file of this same copy. If the filesystem has no hard links, the content is
    /// written again.
    pub(super) fn put_hard_link(&mut self, path: RelPath, first: &Name) {
        self.collect(true);
        let Some(first) = self.first_name(first).map_err(|cause| self.note(cause, &path)).ok() else { return };
        let inode = *first.inode();
        if let Ok(target) = first.link_target() {
            self.folders.seen.mark(Mark::Link, &path);
            self.note(Cause::OutsideLink, &path);
            return self.put_link(path, target.as_os_str().as_bytes(), inode.stamp());
        }
        let Some(spot) = self.spot_for(&path) else { return };
        let name = path.split().1;
        if spot.folder.peek(name).is_ok_and(|there| there.id == inode.id) {
            self.receipt.unchanged += 1;
            return;
        }
        let is_database = snapshot::has_whole_pages(inode.size)
            && first.reopen(OFlags::RDONLY).is_ok_and(|file| snapshot::has_header(&file));
        let _lock = match self.prepare_for_database(&spot, &path, is_database) {
            Ok(lock) => lock,
            Err(refusal) => return self.record(Written { path, outcome: Err(refusal) }),
        };
        let copy = |to: &std::fs::File| Ok(io::copy(&mut first.reopen(OFlags::RDONLY)?, &mut { to })?);
        let outcome = match self.place(&spot, name, |name| first.link_as(&spot.folder, name)) {
            Err(Unplaced::Refused(_) | Unplaced::Mounted) => self.scribe.write(&spot, name, inode.stamp(), copy),
            outcome => outcome,
        };
        self.record(Written { path, outcome });
    }

    /// Opens the file that a hard link refers to, or returns why the link cannot be made.
    fn first_name(&mut self, first: &Name) -> Result<Handle, Cause> {
        let is_excluded = self.excludes.covers_below(&first.path, false);
        let path = self.landing.path_of(first);
        let shown = escape(path.as_ref());
        if is_excluded {
            return Err(Cause::Unwritten(io::Error::other(format!("its content is in {shown}, which is excluded"))));
        }
        if self.folders.seen.has(Mark::Left, &path) {
            return Err(Cause::Unwritten(io::Error::other(format!(
                "its content is in {shown}, which was not written"
            ))));
        }
        let is_fit = |file: &Handle| {
            let inode = file.inode();
            matches!(inode.kind, Kind::File | Kind::Link) && !inode.is_setuid_or_setgid()
        };
        let path = self
            .waiting
            .iter()
            .find(|(wanted, _)| *wanted == path)
            .map_or(Some(path.clone()), |(_, name)| path.split().0.child(name.as_bytes()).ok())
            .filter(|_| self.folders.seen.has(Mark::Name, &path));
        let found = path.zip(self.scout.as_mut()).and_then(|(path, scout)| scout.open(&path).ok()).filter(is_fit);
        found.ok_or_else(|| Cause::Unsafe(format!("it is a hard link to {shown}, which is no file of this copy")))
    }

    /// Whether a hard link already exists in the destination. Only a dry run asks.
    pub(super) fn is_linked_already(&mut self, path: &RelPath, entry: &Entry) -> bool {
        let Body::HardLink(first) = &entry.body else { return false };
        let there = self.scout.as_mut().and_then(|scout| scout.open(path).ok());
        there.zip(self.first_name(first).ok()).is_some_and(|(there, first)| there.inode().id == first.inode().id)
    }

    /// Calls `make` to create an entry at `name`, replacing any entry that is there.
    fn place(&self, spot: &Spot, name: &OsStr, make: impl Fn(&OsStr) -> io::Result<()>) -> Result<Placed, Unplaced> {
        let (folder, waits_as) = (&*spot.folder, self.scribe.make_room(spot, name)?);
        match make(waits_as.as_deref().unwrap_or(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                let temporary = staged::temporary_name();
                let renamed = make(&temporary).map(|()| rustix::fs::renameat(folder, &temporary, folder, name));
                if !matches!(renamed, Ok(Ok(()))) {
                    file::remove(folder, &temporary)?;
                }
                match renamed? {
                    Err(Errno::ISDIR) => return Err(Unplaced::FolderInTheWay),
                    Err(_) if self.scribe.must_leave(folder, name) => return Err(Unplaced::Mounted),
                    Err(errno) if file::is_refusal(&errno.into()) => {
                        file::remove(folder, name).and_then(|()| make(name))?
                    }
                    renamed => renamed?,
                }
            }
            made => made?,
        }
        Ok(Placed { waits_as, ..Placed::default() })
    }
}
