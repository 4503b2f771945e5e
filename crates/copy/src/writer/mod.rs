//! The one writer of file trees. Every entry that a copy stores passes through here, whether it came from a tree, an
//! archive or a box, so only this module has to enforce the rules for a destination in `docs/safety.md`.
//!
//! The calling thread checks each entry and creates directories and symlinks. Small files, which are most of the work,
//! are written by a thread pool.

mod collisions;
mod compare;
mod database;
mod dirs;
mod file;
mod links;
mod pool;
mod prune;
mod seen;
mod validate;

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use boxhome_fs::cursor::DirCursor;
use boxhome_fs::sqlite::HEADER;
use boxhome_fs::{AbsPath, Error, Globs, Handle, RelPath, Stamp, casefold};
use boxhome_privileged::OwnRights;
use rustix::fs::AtFlags;

use self::collisions::CaseListing;
pub use self::database::{is_open as is_open_database, try_lock as try_lock_database};
use self::dirs::{DestDir, DestDirs, PathObstacle};
use self::file::{FileWriter, ParentDir, WriteError, WrittenFile};
pub use self::file::{is_disallowed, set_mtime};
use self::pool::{FinishedWrite, WritePool};
use self::seen::NameMark;
use crate::entry::{Entry, EntryKind};
use crate::placement::{CopyRules, Placement};
use crate::problems::Problem;
use crate::snapshot;
use crate::stream::{
    CHUNK_BYTES, Chunk, Content, ContentEnd, CopyAction, CopyResult, MAX_DRY_RUN_PATHS, Sink, StreamError, Want,
};

/// The sink that writes entries below a base directory.
pub struct TreeWriter {
    placement: Placement,
    rules: CopyRules,
    excludes: Globs,
    /// The excludes without regard to case. It is `None` unless the destination ignores case.
    folded_excludes: Option<Globs>,
    files: Arc<FileWriter>,
    /// A read-only cursor, which runs ahead of the writing `cursor`. A dry run with a missing base has neither.
    lookup: Option<DirCursor<Handle>>,
    cursor: Option<DirCursor<DestDir>>,
    dirs: DestDirs,
    pool: WritePool,
    answers: VecDeque<Vec<Want>>,
    was_offered_to: bool,
    /// Entries that have a temporary name until `--delete` has removed the directory that has their final name.
    deferred: Vec<(RelPath, OsString)>,
    /// The listing of the directory that was last checked for a case collision.
    case_listing: Option<CaseListing>,
    buffer: Vec<u8>,
    is_disk_full: bool,
    result: CopyResult,
}

impl TreeWriter {
    /// `base` is a handle for the base of `placement`. Only a dry run may pass `None`.
    pub fn new(
        base: Option<Handle>,
        placement: Placement,
        rules: CopyRules,
        rights: OwnRights,
        temporary: AbsPath,
    ) -> Result<Self, Error> {
        let mut dirs = DestDirs::new(placement.base.clone(), rules.dry_run);
        let matches_names = rules.delete || !rules.excludes.is_empty() || !placement.protected.is_empty();
        dirs.seen.ignores_case = matches_names && {
            let probed = base.as_ref().filter(|_| !rules.dry_run).and_then(casefold::probe_ignores_case);
            probed.unwrap_or_else(|| casefold::ignores_case_at(&placement.base))
        };
        let folded_excludes = dirs.seen.ignores_case.then(|| Globs::with_case(&rules.excludes, true)).transpose()?;
        let may_write_mount = placement.dest_is_copy && !placement.sources.iter().any(|source| source.kind.is_tree());
        let files = Arc::new(FileWriter { rights, temporary, may_defer: rules.delete, may_write_mount });
        Ok(Self {
            excludes: Globs::new(&rules.excludes)?,
            folded_excludes,
            lookup: base.as_ref().and_then(|base| base.child(c".").ok()).map(DirCursor::new),
            cursor: base.map(|base| DirCursor::new(DestDir::base(base))),
            pool: WritePool::new(Arc::clone(&files)),
            answers: VecDeque::new(),
            was_offered_to: false,
            deferred: Vec::new(),
            case_listing: None,
            buffer: Vec::new(),
            is_disk_full: false,
            result: CopyResult::default(),
            placement,
            rules,
            files,
            dirs,
        })
    }

    fn report(&mut self, problem: Problem, path: &RelPath) {
        self.dirs.report(problem, path, path);
    }

    fn add_planned(&mut self, action: CopyAction, path: &RelPath) {
        if self.rules.dry_run && self.result.planned.len() < MAX_DRY_RUN_PATHS {
            self.result.planned.push((action, self.placement.base.join(path)));
        }
    }

    /// Moves the cursor to a directory, creating any missing component. `mode` is for the last component.
    fn ensure_dir(&mut self, to: &RelPath, mode: Option<u16>) -> Result<&mut DestDir, PathObstacle> {
        let missing = || PathObstacle::Io(to.clone(), io::ErrorKind::NotFound.into());
        self.dirs.create_missing(mode);
        self.cursor.as_mut().ok_or_else(missing)?.move_with(to, &mut self.dirs)
    }

    /// Returns the parent directory of an entry, creating it if needed. A failure is reported, and gives `None`.
    fn parent_for(&mut self, path: &RelPath) -> Option<ParentDir> {
        self.ensure_dir(&path.split().0, None)
            .map(DestDir::as_parent)
            .map_err(|obstacle| self.report_obstacle(obstacle, path))
            .ok()
    }

    fn report_obstacle(&mut self, obstacle: PathObstacle, path: &RelPath) {
        match obstacle {
            PathObstacle::Symlink(symlink) => self.reject_through_symlink(&symlink, path),
            PathObstacle::File(file) => self.dirs.report(Problem::FileInTheWay, path, &file),
            PathObstacle::Io(dir, error) => self.report_write_error(error, path, &dir),
        }
    }

    fn report_write_error(&mut self, error: io::Error, path: &RelPath, blocker: &RelPath) {
        self.is_disk_full |= matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        self.dirs.report(Problem::WriteFailed(error), path, blocker);
    }

    /// Creates or enters a directory. A symlink in its place is replaced, and so is a file, unless the directory is
    /// itself a source and `--delete` was not given.
    fn put_dir(&mut self, path: &RelPath, stamp: Stamp, is_source: bool) {
        // A destination that already existed keeps its own mode and mtime.
        if path.is_empty() && !self.placement.dest_is_copy {
            return;
        }
        let enter = |writer: &mut Self| writer.ensure_dir(path, Some(stamp.mode)).map(|dir| dir.defer_metadata(stamp));
        let mut entered = enter(self);
        if let Err(PathObstacle::Symlink(other) | PathObstacle::File(other)) = &entered
            && other == path
            && (!is_source || self.rules.delete || matches!(entered, Err(PathObstacle::Symlink(_))))
            && !self.dirs.seen.has(NameMark::Symlink, path)
            && let Some(parent) = self.parent_for(path)
        {
            let was_symlink = matches!(entered, Err(PathObstacle::Symlink(_)));
            let removed = rustix::fs::unlinkat(&parent.dir, path.split().1, AtFlags::empty());
            entered =
                removed.map_err(|errno| PathObstacle::Io(path.split().0, errno.into())).and_then(|()| enter(self));
            if was_symlink && entered.is_ok() {
                self.report(Problem::ReplacedSymlink, path);
            }
        }
        entered.unwrap_or_else(|obstacle| self.report_obstacle(obstacle, path));
    }

    /// Buffers a small file for the pool. A large file, a sparse file or a database is written on this thread.
    fn put_file(&mut self, path: RelPath, stamp: Stamp, content: &mut dyn Content) -> Result<(), StreamError> {
        self.buffer.clear();
        // A file with a hole, even an empty one, is never queued. `pull` relies on that.
        let hole = loop {
            match content.next()? {
                Chunk::Data(data) => self.buffer.extend_from_slice(data),
                Chunk::Hole(length) => break length,
                Chunk::End(ContentEnd::Aborted) => return Ok(()),
                Chunk::End(ContentEnd::Unchanged) => {
                    self.keep_unchanged(&path, stamp);
                    return Ok(());
                }
                Chunk::End(ContentEnd::Complete) => {
                    let Some(parent) = self.parent_for(&path) else { return Ok(()) };
                    if self.buffer.starts_with(HEADER) || database::replaces_database(&parent, path.split().1) {
                        return self.write_now(&parent, path, stamp, 0, &mut ContentEnd::Complete);
                    }
                    self.pool.add(parent, path, stamp, &self.buffer);
                    return Ok(());
                }
            }
            if self.buffer.len() > CHUNK_BYTES {
                break 0;
            }
        };
        let Some(parent) = self.parent_for(&path) else { return Ok(()) };
        self.write_now(&parent, path, stamp, hole, content)
    }

    /// Writes a file on this thread: the buffer, a hole of `hole` bytes, and the rest of the content.
    fn write_now(
        &mut self,
        parent: &ParentDir,
        path: RelPath,
        stamp: Stamp,
        hole: u64,
        rest: &mut dyn Content,
    ) -> Result<(), StreamError> {
        let name = path.split().1;
        let prepare = || self.prepare_for_database(parent, &path, self.buffer.starts_with(HEADER));
        match self.files.write_guarded(
            parent,
            name,
            stamp,
            |file| file::write_content(file, &self.buffer, hole, rest),
            prepare,
        ) {
            Err(WriteError::Stream(stop)) => return Err(stop),
            outcome => self.record(FinishedWrite { path, outcome }),
        }
        Ok(())
    }

    fn record(&mut self, FinishedWrite { path, outcome }: FinishedWrite) {
        match outcome {
            Ok(WrittenFile { bytes, warnings, deferred_name }) => {
                self.result.files += 1;
                self.result.bytes = self.result.bytes.saturating_add(bytes);
                warnings.into_iter().for_each(|problem| self.report(problem, &path));
                self.deferred.extend(deferred_name.map(|name| (path, name)));
            }
            Err(WriteError::Io(error)) => self.report_write_error(error, &path, &path.split().0),
            Err(WriteError::DirInTheWay) => self.report(Problem::DirInTheWay, &path),
            Err(WriteError::MountPoint) => self.skip(Problem::MountPoint, &path),
            Err(WriteError::OpenDatabase) => self.skip(Problem::OpenDatabase, &path),
            Err(WriteError::Unchanged) => self.result.unchanged += 1,
            Err(WriteError::Aborted | WriteError::Stream(_)) => {}
        }
    }

    /// Reports that an entry was not written, and marks its path as still having the old content.
    fn skip(&mut self, problem: Problem, path: &RelPath) {
        self.dirs.seen.mark(NameMark::Skipped, path);
        self.report(problem, path);
    }

    /// Returns the reason why a real run would not replace what is at `path`. Only a dry run asks.
    fn reason_to_skip(&mut self, path: &RelPath) -> Option<Problem> {
        let (parent_path, name) = path.split();
        let dir = self.lookup.as_mut()?.move_to(&parent_path).ok()?;
        if self.files.is_kept_mount(dir, name) {
            return Some(Problem::MountPoint);
        }
        (snapshot::is_database(dir, name) && database::is_open(dir, name)).then_some(Problem::OpenDatabase)
    }

    /// Records the writes that the pool has finished. With `wait`, it first waits for all of them.
    fn collect_writes(&mut self, wait: bool) {
        let done = if wait { self.pool.drain() } else { self.pool.finished() };
        if wait || !done.is_empty() {
            done.into_iter().for_each(|written| self.record(written));
            self.dirs.close_idle();
        }
    }

    /// Makes the same decisions as a real run, but writes nothing.
    fn put_dry_run(&mut self, path: &RelPath, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        if let Some(symlink) = self.symlink_above(path) {
            self.reject_through_symlink(&symlink, path);
        } else if matches!(content.next()?, Chunk::End(ContentEnd::Unchanged)) || self.is_already_linked(path, entry) {
            self.result.unchanged += 1;
        } else if let Some(problem) = self.reason_to_skip(path) {
            self.skip(problem, path);
        } else if !entry.is_dir() {
            self.result.files += 1;
            self.result.bytes = self.result.bytes.saturating_add(entry.size());
            self.add_planned(CopyAction::Write, path);
        }
        Ok(())
    }
}

impl Sink for TreeWriter {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), StreamError> {
        self.was_offered_to = true;
        let wants = self.answer_offer(entries);
        self.answers.push_back(wants);
        Ok(())
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        self.answers.pop_front().ok_or(StreamError::Sink)
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        let Some(path) = self.validate(entry) else { return Ok(()) };
        // Of two members with the same name the later wins, so the pool must finish the earlier one first.
        let is_repeat = self.dirs.seen.add(&path, entry) && !self.was_offered_to;
        if is_repeat || self.dirs.seen.has(NameMark::Repeated, &path) {
            self.collect_writes(true);
        }
        if let Some(colliding) = self.find_collision(&path) {
            self.dirs.seen.mark(NameMark::Skipped, &path);
            self.dirs.report(Problem::CaseCollision, &path, &colliding);
            return Ok(());
        }
        if !entry.is_dir() && self.is_companion_in_use(&path) {
            self.skip(Problem::OpenDatabase, &path);
            return Ok(());
        }
        let stamp = Stamp { mode: self.mode_for(entry, &path), ..entry.stamp };
        self.warn_about(entry, &path, stamp.mode);
        match &entry.kind {
            _ if self.rules.dry_run => self.put_dry_run(&path, entry, content)?,
            EntryKind::Dir => self.put_dir(&path, stamp, entry.name.path.is_empty()),
            EntryKind::File { .. } => self.put_file(path, stamp, content)?,
            EntryKind::Symlink(target) => self.put_symlink(path, target, stamp),
            EntryKind::HardLink(original) => self.put_hard_link(path, original),
        }
        self.collect_writes(false);
        if self.is_disk_full { Err(StreamError::Sink) } else { Ok(()) }
    }

    fn finish(&mut self, is_complete: bool) -> CopyResult {
        self.collect_writes(true);
        let may_delete = self.rules.delete && is_complete && !self.dirs.problems.has_errors();
        if may_delete {
            self.prune();
        }
        self.finish_deferred(may_delete);
        if let Some(cursor) = &mut self.cursor
            && let Ok(base) = cursor.move_with(&RelPath::default(), &mut self.dirs)
        {
            self.dirs.close(base);
        }
        CopyResult { faults: self.dirs.problems.faults(), ..std::mem::take(&mut self.result) }
    }
}
