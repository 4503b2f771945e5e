//! Enforces the rules for a destination on a stream that becomes an archive, because the tar that extracts the archive
//! may not enforce them.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{Globs, RelPath};

use crate::{Content, CopyResult, Entry, EntryKind, Placement, Problem, ProblemLog, Sink, StreamError, Want, snapshot};

pub struct ArchiveGuard<'a> {
    sink: &'a mut dyn Sink,
    placement: &'a Placement,
    excludes: &'a Globs,
    /// The symlinks that the stream has contained so far.
    symlinks: HashSet<RelPath>,
    /// The symlinks that the destination already has. A member may replace one, but must not lie below it.
    old_symlinks: HashSet<RelPath>,
    /// The SQLite databases in the destination that have a log. Extracting the archive would leave that log in place.
    old_databases: HashSet<RelPath>,
    problems: ProblemLog,
}

impl<'a> ArchiveGuard<'a> {
    pub fn new(sink: &'a mut dyn Sink, placement: &'a Placement, excludes: &'a Globs) -> Self {
        Self {
            sink,
            placement,
            excludes,
            symlinks: Default::default(),
            old_symlinks: Default::default(),
            old_databases: Default::default(),
            problems: Default::default(),
        }
    }

    pub fn with_existing(self, old_symlinks: HashSet<RelPath>, old_databases: HashSet<RelPath>) -> Self {
        Self { old_symlinks, old_databases, ..self }
    }

    /// Whether a path is one of the old databases, or a companion file of one.
    fn belongs_to_old_database(&self, path: &RelPath) -> bool {
        let stem = snapshot::database_of(path.as_ref().as_os_str()).and_then(|stem| RelPath::new(stem.as_bytes()).ok());
        self.old_databases.contains(path) || stem.is_some_and(|stem| self.old_databases.contains(&stem))
    }

    fn crosses_symlink(&self, path: &RelPath, replaces: bool) -> bool {
        let crosses = |symlinks: &HashSet<_>, path: &RelPath| {
            !symlinks.is_empty() && path.components().any(|(_, end)| symlinks.contains(&path.prefix(end)))
        };
        let traversed = if replaces { &path.split().0 } else { path };
        crosses(&self.symlinks, path) || crosses(&self.old_symlinks, traversed)
    }
}

impl Sink for ArchiveGuard<'_> {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), StreamError> {
        self.sink.offer(entries)
    }

    fn wants(&mut self) -> Result<Vec<Want>, StreamError> {
        self.sink.wants()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), StreamError> {
        if self.excludes.covers_relative(&entry.name.path, entry.is_dir()) {
            return Ok(());
        }
        let path = self.placement.path_of(&entry.name);
        let is_behind_symlink = |original| self.crosses_symlink(&self.placement.path_of(original), false);
        let via_symlink = self.crosses_symlink(&path, !entry.is_dir())
            || matches!(&entry.kind, EntryKind::HardLink(original) if is_behind_symlink(original));
        let why = self.placement.rejection(entry).or(via_symlink.then_some("it would be written through a symlink"));
        let has_log = || self.belongs_to_old_database(&path).then_some(Problem::DatabaseHasLog);
        if let Some(problem) = why.map(|why| Problem::Unsafe(why.into())).or_else(has_log) {
            self.problems.add(problem, self.placement.base.join(&path));
            return Ok(());
        }
        if matches!(entry.kind, EntryKind::Symlink(_)) {
            self.symlinks.insert(path);
        }
        self.sink.put(entry, content)
    }

    fn finish(&mut self, is_complete: bool) -> CopyResult {
        let result = self.sink.finish(is_complete && !self.problems.has_errors());
        CopyResult { faults: self.problems.faults(), ..CopyResult::default() }.merge(result)
    }
}
