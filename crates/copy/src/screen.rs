//! Enforces the rules for a destination on a stream that becomes an archive, because the tar that extracts the archive
//! may not enforce them.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{Globs, RelPath};

use crate::entry::{Body, Entry};
use crate::notes::{Cause, Notes};
use crate::placement::Landing;
use crate::snapshot;
use crate::stream::{Content, Receipt, Sink, Stop, Want};

pub struct Screen<'a> {
    sink: &'a mut dyn Sink,
    landing: &'a Landing,
    excludes: &'a Globs,
    /// The symlinks that the stream has contained so far.
    links: HashSet<RelPath>,
    /// The symlinks that the destination already has. A member may replace one, but must not lie below it.
    old_links: HashSet<RelPath>,
    /// The SQLite databases in the destination that have a log. Extracting the archive would leave that log in place.
    old_databases: HashSet<RelPath>,
    notes: Notes,
}

impl<'a> Screen<'a> {
    pub fn new(sink: &'a mut dyn Sink, landing: &'a Landing, excludes: &'a Globs) -> Self {
        let (links, old_links, old_databases, notes) = Default::default();
        Self { sink, landing, excludes, links, old_links, old_databases, notes }
    }

    pub fn beside(self, old_links: HashSet<RelPath>, old_databases: HashSet<RelPath>) -> Self {
        Self { old_links, old_databases, ..self }
    }

    /// Whether a path is one of the old databases, or a companion file of one.
    fn is_of_an_old_database(&self, path: &RelPath) -> bool {
        let stem = snapshot::database_of(path.as_ref().as_os_str()).and_then(|stem| RelPath::new(stem.as_bytes()).ok());
        self.old_databases.contains(path) || stem.is_some_and(|stem| self.old_databases.contains(&stem))
    }

    fn is_through_a_link(&self, path: &RelPath, replaces: bool) -> bool {
        let meets = |links: &HashSet<_>, path: &RelPath| {
            !links.is_empty() && path.steps().any(|(_, end)| links.contains(&path.up_to(end)))
        };
        meets(&self.links, path) || meets(&self.old_links, &if replaces { path.split().0 } else { path.clone() })
    }
}

impl Sink for Screen<'_> {
    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.sink.offer(entries)
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        self.sink.wants()
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        if self.excludes.covers_below(&entry.name.path, entry.is_folder()) {
            return Ok(());
        }
        let path = self.landing.path_of(&entry.name);
        let first = if let Body::HardLink(first) = &entry.body { Some(self.landing.path_of(first)) } else { None };
        let is_linked = self.is_through_a_link(&path, !entry.is_folder())
            || first.is_some_and(|first| self.is_through_a_link(&first, false));
        if let Some(why) = self.landing.objection(entry).or(is_linked.then_some("it would be written through a link")) {
            self.notes.add(Cause::Unsafe(why.into()), self.landing.base.join(&path));
            return Ok(());
        }
        if self.is_of_an_old_database(&path) {
            self.notes.add(Cause::DatabaseHasLog, self.landing.base.join(&path));
            return Ok(());
        }
        if matches!(entry.body, Body::Link(_)) {
            self.links.insert(path);
        }
        self.sink.put(entry, content)
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        let receipt = self.sink.finish(is_whole && !self.notes.has_errors());
        Receipt { faults: self.notes.faults(), ..Receipt::default() }.and(receipt)
    }
}
