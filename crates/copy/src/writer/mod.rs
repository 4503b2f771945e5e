//! The one writer of file trees. Every entry that a copy stores passes through here, whether it came from a tree, an
//! archive or a box, so only this module has to enforce the rules for a destination in `docs/safety.md`.
//!
//! The calling thread checks each entry and creates directories and symlinks. Small files, which are most of the work,
//! are written by a thread pool.

mod admit;
mod collisions;
mod database;
mod file;
mod folders;
mod links;
mod pool;
mod prune;
mod seen;
mod survey;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use boxhome_fs::cursor::Cursor;
use boxhome_fs::sqlite::HEADER;
use boxhome_fs::staged::Adopt;
use boxhome_fs::{AbsPath, Error, Globs, Handle, RelPath, Stamp, Uid, case};
use rustix::fs::AtFlags;

use self::collisions::Twins;
pub use self::database::{is_open as is_open_database, try_lock as try_lock_database};
use self::file::{Placed, Scribe, Spot, Unplaced};
pub use self::file::{is_refusal, set_time};
use self::folders::{Folder, Folders, Obstacle};
use self::pool::{Pool, Written};
use self::seen::Mark;
use crate::entry::{Body, Entry};
use crate::notes::Cause;
use crate::placement::{Landing, Rules};
use crate::snapshot;
use crate::stream::{Action, Content, Ending, MOST_LISTED, PIECE_BYTES, Piece, Receipt, Sink, Stop, Want};

/// The sink that writes entries below a base directory.
pub struct Writer {
    landing: Landing,
    rules: Rules,
    excludes: Globs,
    /// The excludes without regard to case. It is `None` unless the destination ignores case.
    in_any_case: Option<Globs>,
    scribe: Arc<Scribe>,
    /// A read-only cursor, which runs ahead of the writing `cursor`. A dry run with a missing base has neither.
    scout: Option<Cursor<Handle>>,
    cursor: Option<Cursor<Folder>>,
    folders: Folders,
    pool: Pool,
    answers: VecDeque<Vec<Want>>,
    was_offered_to: bool,
    /// Entries that have a temporary name until `--delete` has removed the directory that has their final name.
    waiting: Vec<(RelPath, OsString)>,
    /// The listing of the directory that was last checked for a case collision.
    twins: Option<Twins>,
    buffer: Vec<u8>,
    is_full: bool,
    receipt: Receipt,
}

/// Whom the writer writes for, and where it stages a file if the file's own directory accepts no new entry.
pub struct Hand {
    /// The user who is to own the files.
    pub owner: Uid,
    /// Makes a new entry the owner's, where this process is not the owner.
    pub adopt: Option<Adopt>,
    pub temporary: AbsPath,
}

impl Writer {
    /// `base` is a handle for the base of `placement`. Only a dry run may pass `None`.
    pub fn new(base: Option<Handle>, landing: Landing, rules: Rules, hand: Hand) -> Result<Self, Error> {
        let mut folders = Folders::new(landing.base.clone(), rules.dry_run);
        let goes_by_names = rules.delete || !rules.excludes.is_empty() || !landing.protected.is_empty();
        folders.seen.ignores_case = goes_by_names && {
            let probed = base.as_ref().filter(|_| !rules.dry_run).and_then(case::probe);
            probed.unwrap_or_else(|| case::is_ignored_in(&landing.base))
        };
        let in_any_case = folders.seen.ignores_case.then(|| Globs::with_case(&rules.excludes, true)).transpose()?;
        let writes_mounts = landing.is_the_copy && !landing.tops.iter().any(|top| top.shape.is_tree());
        let scribe = Arc::new(Scribe { hand, may_wait: rules.delete, writes_mounts });
        Ok(Self {
            excludes: Globs::new(&rules.excludes)?,
            in_any_case,
            scout: base.as_ref().and_then(|base| base.child(c".").ok()).map(Cursor::new),
            cursor: base.map(|base| Cursor::new(Folder::base(base))),
            pool: Pool::new(Arc::clone(&scribe)),
            answers: VecDeque::new(),
            was_offered_to: false,
            waiting: Vec::new(),
            twins: None,
            buffer: Vec::new(),
            is_full: false,
            receipt: Receipt::default(),
            landing,
            rules,
            scribe,
            folders,
        })
    }

    fn note(&mut self, cause: Cause, path: &RelPath) {
        self.folders.note(cause, path, path);
    }

    fn list(&mut self, action: Action, path: &RelPath) {
        if self.rules.dry_run && self.receipt.listed.len() < MOST_LISTED {
            self.receipt.listed.push((action, self.landing.base.join(path)));
        }
    }

    /// Moves the cursor to a directory, creating any missing component. `mode` is for the last component.
    fn go(&mut self, to: &RelPath, mode: Option<u16>) -> Result<&mut Folder, Obstacle> {
        let missing = || Obstacle::Refusal(to.clone(), io::ErrorKind::NotFound.into());
        self.folders.make(mode);
        self.cursor.as_mut().ok_or_else(missing)?.go_with(to, &mut self.folders)
    }

    /// Returns the parent directory of an entry, creating it if needed. A failure is reported, and gives `None`.
    fn spot_for(&mut self, path: &RelPath) -> Option<Spot> {
        self.go(&path.split().0, None).map(Folder::spot).map_err(|obstacle| self.blocked(obstacle, path)).ok()
    }

    fn blocked(&mut self, obstacle: Obstacle, path: &RelPath) {
        match obstacle {
            Obstacle::Link(link) => self.refuse_under(&link, path),
            Obstacle::File(file) => self.folders.note(Cause::FileInTheWay, path, &file),
            Obstacle::Refusal(folder, error) => self.refused(error, path, &folder),
        }
    }

    fn refused(&mut self, error: io::Error, path: &RelPath, blocker: &RelPath) {
        self.is_full |= matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        self.folders.note(Cause::Unwritten(error), path, blocker);
    }

    /// Creates or enters a directory. A symlink in its place is replaced, and so is a file, unless the directory is
    /// itself a source and `--delete` was not given.
    fn put_folder(&mut self, path: &RelPath, stamp: Stamp, is_source: bool) {
        // A destination that already existed keeps its own mode and mtime.
        if path.is_empty() && !self.landing.is_the_copy {
            return;
        }
        let enter = |writer: &mut Self| writer.go(path, Some(stamp.mode)).map(|folder| folder.wish(stamp));
        let mut entered = enter(self);
        if let Err(Obstacle::Link(other) | Obstacle::File(other)) = &entered
            && other == path
            && (!is_source || self.rules.delete || matches!(entered, Err(Obstacle::Link(_))))
            && !self.folders.seen.has(Mark::Link, path)
            && let Some(spot) = self.spot_for(path)
        {
            let was_link = matches!(entered, Err(Obstacle::Link(_)));
            let removed = rustix::fs::unlinkat(&spot.folder, path.split().1, AtFlags::empty());
            entered =
                removed.map_err(|errno| Obstacle::Refusal(path.split().0, errno.into())).and_then(|()| enter(self));
            if was_link && entered.is_ok() {
                self.note(Cause::ReplacedLink, path);
            }
        }
        entered.unwrap_or_else(|obstacle| self.blocked(obstacle, path));
    }

    /// Buffers a small file for the pool. A large file, a sparse file or a database is written on this thread.
    fn put_file(&mut self, path: RelPath, stamp: Stamp, content: &mut dyn Content) -> Result<(), Stop> {
        self.buffer.clear();
        // A file with a hole, even an empty one, is never queued. `pull` relies on that.
        let hole = loop {
            match content.next()? {
                Piece::Data(data) => self.buffer.extend_from_slice(data),
                Piece::Hole(length) => break length,
                Piece::End(Ending::Abandoned) => return Ok(()),
                Piece::End(Ending::Same) => {
                    self.keep(&path, stamp);
                    return Ok(());
                }
                Piece::End(Ending::Whole) => {
                    let Some(spot) = self.spot_for(&path) else { return Ok(()) };
                    if self.buffer.starts_with(HEADER) || database::is_replaced(&spot, path.split().1) {
                        return self.write_now(&spot, path, stamp, 0, &mut Ending::Whole);
                    }
                    self.pool.add(spot, path, stamp, &self.buffer);
                    return Ok(());
                }
            }
            if self.buffer.len() > PIECE_BYTES {
                break 0;
            }
        };
        let Some(spot) = self.spot_for(&path) else { return Ok(()) };
        self.write_now(&spot, path, stamp, hole, content)
    }

    /// Writes a file on this thread: the buffer, a hole of `hole` bytes, and the rest of the content.
    fn write_now(
        &mut self,
        spot: &Spot,
        path: RelPath,
        stamp: Stamp,
        hole: u64,
        rest: &mut dyn Content,
    ) -> Result<(), Stop> {
        let name = path.split().1;
        let prepare = || self.prepare_for_database(spot, &path, self.buffer.starts_with(HEADER));
        match self.scribe.write_after(spot, name, stamp, |file| file::pour(file, &self.buffer, hole, rest), prepare) {
            Err(Unplaced::Stopped(stop)) => return Err(stop),
            outcome => self.record(Written { path, outcome }),
        }
        Ok(())
    }

    fn record(&mut self, Written { path, outcome }: Written) {
        match outcome {
            Ok(Placed { bytes, warnings, waits_as }) => {
                self.receipt.files += 1;
                self.receipt.bytes = self.receipt.bytes.saturating_add(bytes);
                warnings.into_iter().for_each(|cause| self.note(cause, &path));
                self.waiting.extend(waits_as.map(|name| (path, name)));
            }
            Err(Unplaced::Refused(error)) => self.refused(error, &path, &path.split().0),
            Err(Unplaced::FolderInTheWay) => self.note(Cause::FolderInTheWay, &path),
            Err(Unplaced::Mounted) => self.leave(Cause::Mounted, &path),
            Err(Unplaced::OpenDatabase) => self.leave(Cause::OpenDatabase, &path),
            Err(Unplaced::Same) => self.receipt.unchanged += 1,
            Err(Unplaced::Abandoned | Unplaced::Stopped(_)) => {}
        }
    }

    /// Reports that an entry was not written, and marks its path as still having the old content.
    fn leave(&mut self, cause: Cause, path: &RelPath) {
        self.folders.seen.mark(Mark::Left, path);
        self.note(cause, path);
    }

    /// Returns the reason why a real run would not replace what is at `path`. Only a dry run asks.
    fn reason_to_leave(&mut self, path: &RelPath) -> Option<Cause> {
        let (parent, name) = path.split();
        let folder = self.scout.as_mut()?.go(&parent).ok()?;
        if self.scribe.must_leave(folder, name) {
            return Some(Cause::Mounted);
        }
        (snapshot::is_database(folder, name) && database::is_open(folder, name)).then_some(Cause::OpenDatabase)
    }

    /// Records the writes that the pool has finished. With `wait`, it first waits for all of them.
    fn collect(&mut self, all: bool) {
        let done = if all { self.pool.drain() } else { self.pool.finished() };
        if all || !done.is_empty() {
            done.into_iter().for_each(|written| self.record(written));
            self.folders.close_idle();
        }
    }

    /// Makes the same decisions as a real run, but writes nothing.
    fn pretend(&mut self, path: &RelPath, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        if let Some(link) = self.link_above(path) {
            self.refuse_under(&link, path);
        } else if matches!(content.next()?, Piece::End(Ending::Same)) || self.is_linked_already(path, entry) {
            self.receipt.unchanged += 1;
        } else if let Some(cause) = self.reason_to_leave(path) {
            self.leave(cause, path);
        } else if !entry.is_folder() {
            self.receipt.files += 1;
            self.receipt.bytes = self.receipt.bytes.saturating_add(entry.size());
            self.list(Action::Write, path);
        }
        Ok(())
    }
}

impl Sink for Writer {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.was_offered_to = true;
        let wants = self.survey(entries);
        self.answers.push_back(wants);
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        self.answers.pop_front().ok_or(Stop::Sink)
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        let Some(path) = self.admit(entry) else { return Ok(()) };
        // Of two members with the same name the later wins, so the pool must finish the earlier one first.
        let is_repeat = self.folders.seen.add(&path, entry) && !self.was_offered_to;
        if is_repeat || self.folders.seen.has(Mark::Repeated, &path) {
            self.collect(true);
        }
        if let Some(twin) = self.collision_on_the_way(&path) {
            self.folders.seen.mark(Mark::Left, &path);
            self.folders.note(Cause::Collision, &path, &twin);
            return Ok(());
        }
        if !entry.is_folder() && self.is_companion_in_use(&path) {
            self.leave(Cause::OpenDatabase, &path);
            return Ok(());
        }
        let stamp = Stamp { mode: self.mode_for(entry, &path), ..entry.stamp };
        self.warn_of(entry, &path, stamp.mode);
        match &entry.body {
            _ if self.rules.dry_run => self.pretend(&path, entry, content)?,
            Body::Folder => self.put_folder(&path, stamp, entry.name.path.is_empty()),
            Body::File { .. } => self.put_file(path, stamp, content)?,
            Body::Link(target) => self.put_link(path, target, stamp),
            Body::HardLink(first) => self.put_hard_link(path, first),
        }
        self.collect(false);
        if self.is_full { Err(Stop::Sink) } else { Ok(()) }
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        self.collect(true);
        let may_delete = self.rules.delete && is_whole && !self.folders.notes.has_errors();
        if may_delete {
            self.prune();
        }
        self.end_waiting(may_delete);
        if let Some(cursor) = &mut self.cursor
            && let Ok(base) = cursor.go_with(&RelPath::default(), &mut self.folders)
        {
            self.folders.close(base);
        }
        Receipt { faults: self.folders.notes.faults(), ..std::mem::take(&mut self.receipt) }
    }
}
