//! Lists the sources of a copy as offers: each directory, then its files by name, then its subdirectories likewise.

use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::sync::mpsc::{SendError, SyncSender};
use std::{io, mem};

use boxhome_fs::{FileId, Globs, Handle, Inode, Kind, LIVE_DATABASE, MountId, RelPath, staged};

use super::{Finder, Root, unread};
use crate::entry::{Body, Entry, Name};
use crate::notes::{Cause, Notes};
use crate::snapshot;
use crate::stream::MOST_ENTRIES_IN_OFFER;

const MOST_BYTES_IN_OFFER: usize = 256 * 1024;
/// The memory budget for tracking files whose other hard links are still to come. Past it, each name is sent as a
/// separate file.
const MOST_BYTES_FOR_HARD_LINKS: usize = 16 << 20;

/// Listing fails only when the sender has dropped its end of the queue.
type Listed = Result<(), SendError<Vec<Entry>>>;

/// Walks the sources on its own thread, and queues their entries for the sender in batches.
pub struct Lister {
    finder: Finder,
    excludes: Globs,
    skipped: Vec<FileId>,
    to: SyncSender<Vec<Entry>>,
    offer: Vec<Entry>,
    offer_bytes: usize,
    /// For each file with several hard links: its first name, and how many of its other names are still to come.
    linked: HashMap<FileId, (Name, u32)>,
    linked_bytes: usize,
    notes: Notes,
}

impl Lister {
    pub fn new(finder: Finder, excludes: Globs, skipped: Vec<FileId>, to: SyncSender<Vec<Entry>>) -> Self {
        let (offer, linked, notes) = Default::default();
        Self { finder, excludes, skipped, to, offer, offer_bytes: 0, linked, linked_bytes: 0, notes }
    }

    pub fn run(mut self) -> Notes {
        let _ = (0..self.finder.roots.len()).try_for_each(|top| self.list_root(top)).and_then(|()| self.flush());
        self.notes
    }

    fn list_root(&mut self, top: usize) -> Listed {
        let (root, mut name) = (self.finder.roots[top].clone(), Name { top, path: RelPath::default() });
        if !root.inode.is_folder() {
            if let Ok((folder, file)) = self.finder.open_parent(&name) {
                if self.belongs_to_a_named_database(&root, &folder, &file) {
                    return Ok(());
                }
                if snapshot::is_live(&folder, &file) {
                    return self.add_live_database(name, &root.inode);
                }
                self.warn_if_encrypted(&name, &folder, &file);
            }
            return self.add_other(name, &root.inode, || root.open()?.link_target());
        }
        // For each directory from the root down: its mount, and the subdirectories still to list, in reverse order.
        let mut stack = vec![self.list_folder(&name, root.inode.mount)?];
        while let Some((mount, pending)) = stack.last_mut() {
            let Some(next) = pending.pop() else {
                stack.pop();
                name.path = name.path.split().0;
                continue;
            };
            let mount = *mount;
            name.path = name.path.join(&next);
            stack.push(self.list_folder(&name, mount)?);
        }
        Ok(())
    }

    /// Offers a directory and its non-directory entries. Returns its mount, and its subdirectories in reverse order.
    fn list_folder(&mut self, name: &Name, above: MountId) -> Result<(MountId, Vec<RelPath>), SendError<Vec<Entry>>> {
        let mut folders = Vec::new();
        let opened = self.finder.open(name).and_then(|folder| Ok((Names::of(&folder)?, folder)));
        let Some((names, folder)) = opened.map_err(|error| self.note(unread(error), name)).ok() else {
            return Ok((above, folders));
        };
        self.add(name.clone(), Body::Folder, folder.inode())?;
        if folder.inode().mount != above && folder.mount().is_virtual() {
            self.note(Cause::KernelMount, name);
            return Ok((above, folders));
        }
        let databases = self.databases_in_use(name, &folder, &names);
        for file in names.iter() {
            let child = match name.path.child(file.to_bytes()) {
                Ok(path) => Name { top: name.top, path },
                Err(why) => {
                    let path = self.finder.shown(name).join(OsStr::from_bytes(file.to_bytes()));
                    self.notes.add(Cause::Unread(io::Error::other(why)), path);
                    continue;
                }
            };
            let inode = folder.peek(file);
            if self.excludes.matches_below(&child.path, inode.as_ref().is_ok_and(Inode::is_folder)) {
                continue;
            }
            let own_name = OsStr::from_bytes(file.to_bytes());
            let is_companion = snapshot::database_of(own_name).is_some_and(|stem| databases.contains(stem));
            match inode {
                Ok(inode) if inode.is_folder() => folders.extend(RelPath::new(file.to_bytes())),
                // A companion file is sent in its database's snapshot or not at all, even if it has gone by now.
                _ if is_companion => {}
                Ok(inode) if inode.kind == Kind::File && databases.contains(own_name) => {
                    self.add_live_database(child, &inode)?
                }
                Ok(inode) => self.add_other(child, &inode, || folder.child(file)?.link_target())?,
                Err(error) => self.note(unread(error), &child),
            }
        }
        folders.reverse();
        Ok((folder.inode().mount, folders))
    }

    /// The names of the databases in a directory that have a companion file in its listing.
    fn databases_in_use<'a>(&mut self, parent: &Name, folder: &Handle, names: &'a Names) -> HashSet<&'a OsStr> {
        let stems = names.iter().filter_map(|name| snapshot::database_of(OsStr::from_bytes(name.to_bytes())));
        let mut stems: HashSet<_> = stems.collect();
        stems.retain(|stem| {
            let Ok(path) = parent.path.child(stem.as_bytes()) else { return false };
            if !self.excludes.matches_below(&path, false) {
                self.warn_if_encrypted(&Name { top: parent.top, path }, folder, stem);
            }
            snapshot::is_database(folder, stem)
        });
        stems
    }

    /// Warns about a database that looks encrypted: it has a log and whole pages, but no SQLite header. No snapshot of
    /// such a database can be taken.
    fn warn_if_encrypted(&mut self, name: &Name, folder: &Handle, file: &OsStr) {
        let has_pages = |inode: Inode| inode.kind == Kind::File && snapshot::has_whole_pages(inode.size);
        if folder.peek(file).is_ok_and(has_pages)
            && snapshot::has_log(folder, file)
            && !snapshot::is_database(folder, file)
        {
            self.note(Cause::LiveDatabase, name);
        }
    }

    /// Whether a source is the companion file of a database that is a source too, as in `cp state.db* DEST`.
    fn belongs_to_a_named_database(&self, root: &Root, folder: &Handle, file: &OsStr) -> bool {
        snapshot::database_of(file).is_some_and(|stem| {
            let database = root.physical.with_file_name(stem);
            self.finder.roots.iter().any(|other| *other.physical == database) && snapshot::is_database(folder, stem)
        })
    }

    fn add_live_database(&mut self, name: Name, inode: &Inode) -> Listed {
        self.add(name, Body::File { size: inode.size, changed: LIVE_DATABASE }, inode)
    }

    fn add_other(&mut self, name: Name, inode: &Inode, target: impl Fn() -> io::Result<std::path::PathBuf>) -> Listed {
        let body = match inode.kind {
            _ if self.skipped.contains(&inode.id) || staged::is_ours(name.path.split().1) => return Ok(()),
            Kind::File => Ok(self
                .first_name(&name, inode)
                .map_or(Body::File { size: inode.size, changed: inode.changed }, Body::HardLink)),
            Kind::Link => target().map(|target| Body::Link(target.into_os_string().into_vec())).map_err(unread),
            kind => Err(Cause::Special(kind)),
        };
        body.map_err(|cause| self.note(cause, &name)).map_or(Ok(()), |body| self.add(name, body, inode))
    }

    /// Returns the name under which this file was first offered, if this is a further hard link to it.
    fn first_name(&mut self, name: &Name, inode: &Inode) -> Option<Name> {
        let cost = |name: &Name| name.path.as_bytes().len() + 150;
        match (inode.links > 1 && !name.path.is_empty()).then(|| self.linked.entry(inode.id))? {
            Occupied(known) if known.get().1 == 1 => {
                let (first, _) = known.remove();
                self.linked_bytes -= cost(&first);
                Some(first)
            }
            Occupied(mut known) => {
                known.get_mut().1 -= 1;
                Some(known.get().0.clone())
            }
            Vacant(place) if self.linked_bytes < MOST_BYTES_FOR_HARD_LINKS => {
                self.linked_bytes += cost(name);
                place.insert((name.clone(), inode.links - 1));
                None
            }
            Vacant(_) => None,
        }
    }

    fn add(&mut self, name: Name, body: Body, inode: &Inode) -> Listed {
        self.offer_bytes += name.path.as_bytes().len()
            + match &body {
                Body::Link(target) => target.len(),
                Body::HardLink(first) => first.path.as_bytes().len(),
                Body::Folder | Body::File { .. } => 0,
            };
        self.offer.push(Entry { name, body, stamp: inode.stamp() });
        let is_full = self.offer.len() == MOST_ENTRIES_IN_OFFER || self.offer_bytes >= MOST_BYTES_IN_OFFER;
        if is_full { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Listed {
        self.offer_bytes = 0;
        if self.offer.is_empty() { Ok(()) } else { self.to.send(mem::take(&mut self.offer)) }
    }

    fn note(&mut self, cause: Cause, name: &Name) {
        self.notes.add(cause, self.finder.shown(name));
    }
}

/// The sorted names of a directory. They share one allocation, because there may be a million.
struct Names {
    text: Vec<u8>,
    starts: Vec<usize>,
}

impl Names {
    fn of(folder: &Handle) -> io::Result<Self> {
        let (mut text, mut starts) = (Vec::new(), Vec::new());
        folder.list(|entry| {
            starts.push(text.len());
            text.extend(entry.name.as_bytes_with_nul());
        })?;
        starts.sort_unstable_by_key(|&start| Self::at(&text, start));
        Ok(Self { text, starts })
    }

    fn at(text: &[u8], start: usize) -> &CStr {
        CStr::from_bytes_until_nul(&text[start..]).unwrap_or_default()
    }

    fn iter(&self) -> impl Iterator<Item = &CStr> {
        self.starts.iter().map(|&start| Self::at(&self.text, start))
    }
}
