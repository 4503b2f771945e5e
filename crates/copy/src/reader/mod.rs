//! The sending end of a copy from a file tree. It follows no symlink inside a source, and sends only what it listed.

mod backlog;
mod content;
mod listing;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use boxhome_fs::cursor::Cursor;
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, FileId, Globs, Handle, Inode, Kind, Stamp, text};
use rustix::fs::OFlags;

use self::backlog::Backlog;
pub use self::content::{FRESH, FileContent, digest};
use self::listing::Lister;
use crate::entry::{Body, Entry, Name};
use crate::notes::{Cause, Notes};
use crate::snapshot;
use crate::stream::{Ending, MOST_OPEN_OFFERS, PIECE_BYTES, Sink, Stop, Want};

/// How many times a file that keeps changing is read before it is given up.
const MAX_READS: usize = 4;

/// One source whose path has been resolved. It holds no descriptor, because there may be thousands of sources.
#[derive(Clone, Debug)]
pub struct Root {
    /// The path as the user gave it, for messages.
    pub shown: AbsPath,
    /// The path with symlinks resolved.
    pub physical: AbsPath,
    pub inode: Inode,
}

/// Lists and reads local sources, and sends them to a sink.
pub struct Reader {
    finder: Finder,
    offers: Receiver<Vec<Entry>>,
    lister: thread::JoinHandle<Notes>,
}

/// Opens entries by name below the sources, keeping a cursor in the source that was used last.
struct Finder {
    roots: Arc<[Root]>,
    current: Option<(usize, Cursor<Handle>)>,
}

impl Reader {
    /// Starts listing the sources on a new thread. The files in `skipped` are left out without a warning.
    pub fn start(roots: Vec<Root>, excludes: Globs, skipped: Vec<FileId>) -> Result<Self, Error> {
        let roots: Arc<[Root]> = roots.into();
        let (to, offers) = mpsc::sync_channel(MOST_OPEN_OFFERS);
        let lister = Lister::new(Finder { roots: Arc::clone(&roots), current: None }, excludes, skipped, to);
        let lister = thread::Builder::new().spawn(|| lister.run());
        let no_thread = |error| ErrorCode::Io.for_now(format!("cannot start a thread: {}", text::reason(&error)));
        Ok(Self { finder: Finder { roots, current: None }, offers, lister: lister.map_err(no_thread)? })
    }

    /// Sends the entries to `sink`. Returns how the stream ended, and faults for what could not be sent. A dry run
    /// sends no content.
    pub fn send(self, sink: &mut dyn Sink, dry_run: bool) -> (Result<(), Stop>, Vec<Fault>) {
        let Self { finder, offers, lister } = self;
        let mut sender = Sender { finder, sink, dry_run, notes: Notes::default(), buffer: vec![0; PIECE_BYTES] };
        let flow = sender.run(offers);
        let listed = lister.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (flow, [listed.faults(), sender.notes.faults()].concat())
    }
}

impl Root {
    fn open(&self) -> io::Result<Handle> {
        let handle = Handle::at(&self.physical)?;
        // An editor may replace a file by rename at any moment, and the new file is still the one that was asked for.
        let is_same =
            handle.inode().is_same(&self.inode) || (self.inode.kind, handle.inode().kind) == (Kind::File, Kind::File);
        if is_same { Ok(handle) } else { Err(io::Error::other("it was replaced during the copy")) }
    }
}

impl Finder {
    fn shown(&self, name: &Name) -> AbsPath {
        self.roots[name.top].shown.join(&name.path)
    }

    fn open(&mut self, name: &Name) -> io::Result<Handle> {
        let root = &self.roots[name.top];
        if name.path.is_empty() {
            return root.open();
        }
        let cursor = match &mut self.current {
            Some((top, cursor)) if *top == name.top => cursor,
            other => &mut other.insert((name.top, Cursor::new(root.open()?))).1,
        };
        cursor.open(&name.path)
    }

    /// Returns the directory that holds an entry, and the entry's name in it.
    fn open_parent(&mut self, name: &Name) -> io::Result<(Handle, OsString)> {
        if name.path.is_empty() {
            let path = &self.roots[name.top].physical;
            let (parent, file) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
            return Ok((Handle::at(&parent)?, file.into()));
        }
        let (path, file) = name.path.split();
        Ok((self.open(&Name { top: name.top, path })?, file.into()))
    }
}

struct Sender<'a> {
    finder: Finder,
    sink: &'a mut dyn Sink,
    dry_run: bool,
    notes: Notes,
    buffer: Vec<u8>,
}

impl Sender<'_> {
    /// Keeps several offers in flight, so that a slow connection does not cost a round trip for each.
    fn run(&mut self, offers: Receiver<Vec<Entry>>) -> Result<(), Stop> {
        if self.sink.takes_turns() {
            let mut backlog = Backlog::default();
            offers.iter().try_for_each(|offer| self.sink.offer(&offer).and_then(|()| backlog.push(&offer)))?;
            return backlog.offers().try_for_each(|offer| self.serve(offer?));
        }
        let mut open = VecDeque::new();
        loop {
            while open.len() < MOST_OPEN_OFFERS
                && let Some(offer) = if open.is_empty() { offers.recv().ok() } else { offers.try_recv().ok() }
            {
                self.sink.offer(&offer)?;
                open.push_back(offer);
            }
            let Some(offer) = open.pop_front() else { return Ok(()) };
            self.serve(offer)?;
        }
    }

    /// Sends the entries of the oldest offer that the sink wants.
    fn serve(&mut self, offer: Vec<Entry>) -> Result<(), Stop> {
        for (entry, want) in offer.into_iter().zip(self.sink.wants()?) {
            match (&entry.body, want) {
                (_, Want::No) => {}
                (Body::File { .. }, _) => self.send_file(&entry, want)?,
                _ => self.sink.put(&entry, &mut Ending::Whole)?,
            }
        }
        Ok(())
    }

    /// Sends a file, and retries if it was rewritten meanwhile. The sink discards each aborted attempt.
    fn send_file(&mut self, offered: &Entry, want: Want) -> Result<(), Stop> {
        let mut trouble = None;
        for _ in 0..MAX_READS {
            trouble = match self.open_file(offered) {
                Ok(opened) => self.put_file(&offered.name, &opened, want)?,
                Err(cause) => Some(cause),
            };
            if !matches!(trouble, Some(Cause::Changed | Cause::Shrank)) {
                break;
            }
        }
        if let Some(cause) = trouble {
            self.notes.add(cause, self.finder.shown(&offered.name));
        }
        Ok(())
    }

    /// Opens what is to be sent for an entry: the file itself, or a snapshot if it is a database that may be in use.
    fn open_file(&mut self, offered: &Entry) -> Result<Opened, Cause> {
        let handle = self.finder.open(&offered.name).map_err(unread)?;
        let inode = *handle.inode();
        if inode.kind != Kind::File {
            return Err(Cause::Vanished);
        }
        let file = handle.reopen(OFlags::RDONLY).map_err(unread)?;
        let plain = Opened { file, inode, stamp: inode.stamp(), is_snapshot: false };
        let was_live = offered.is_live_database();
        let is_database = was_live || (snapshot::has_whole_pages(inode.size) && snapshot::has_header(&plain.file));
        if !is_database {
            return Ok(plain);
        }
        let (folder, name) = self.finder.open_parent(&offered.name).map_err(unread)?;
        let is_live = was_live || snapshot::is_live(&folder, &name);
        // A database may have no journal between two transactions, so a recently written one counts as live.
        if !is_live && !content::is_fresh(&inode) {
            return Ok(plain);
        }
        match Opened::snapshot(&folder, &name, plain.stamp) {
            Ok(snapshot) => Ok(snapshot),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Cause::Vanished),
            // Without a log the main file is the whole database, and needs no room in the temporary directory.
            Err(error) if !is_live && error.kind() != io::ErrorKind::ResourceBusy => Ok(plain),
            Err(error) => Err(Cause::NoSnapshot(error)),
        }
    }

    /// Puts one opened file, and returns the problem that came up while reading it, if any.
    fn put_file(&mut self, name: &Name, opened: &Opened, want: Want) -> Result<Option<Cause>, Stop> {
        let Opened { file, inode, stamp, is_snapshot } = opened;
        let body = Body::File { size: inode.size, changed: inode.changed };
        let entry = Entry { name: name.clone(), body, stamp: *stamp };
        if matches!(want, Want::Unless(theirs) if digest(file, inode.size).is_ok_and(|ours| ours == theirs)) {
            return self.sink.put(&entry, &mut Ending::Same).map(|()| None);
        }
        if self.dry_run {
            return self.sink.put(&entry, &mut Ending::Whole).map(|()| None);
        }
        let mut content = match is_snapshot {
            true => FileContent::of_private_file(file, inode, &mut self.buffer),
            false => FileContent::new(file, inode, &mut self.buffer),
        };
        self.sink.put(&entry, &mut content)?;
        Ok(content.trouble())
    }
}

/// The content to send for a file: the file itself, or a snapshot of a database.
struct Opened {
    file: File,
    inode: Inode,
    stamp: Stamp,
    is_snapshot: bool,
}

impl Opened {
    /// Takes a snapshot of a database whose main file has `stamp`. A commit may change only the WAL, so the snapshot
    /// gets the later of the two mtimes.
    fn snapshot(folder: &Handle, name: &OsStr, stamp: Stamp) -> io::Result<Self> {
        let wal = folder.peek(snapshot::companion(name, "-wal")).ok().filter(|wal| wal.size > 0);
        let modified = wal.map_or(stamp.modified, |wal| wal.modified.max(stamp.modified));
        let file = snapshot::take(folder, name, &snapshot::temporary_directory())?;
        let inode = *Handle::of_file(&file, folder.inode().mount)?.inode();
        Ok(Self { file, inode, stamp: Stamp { modified, ..stamp }, is_snapshot: true })
    }
}

fn unread(error: io::Error) -> Cause {
    let is_gone = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    if is_gone { Cause::Vanished } else { Cause::Unread(error) }
}
