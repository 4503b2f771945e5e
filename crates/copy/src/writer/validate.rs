//! Decides whether an entry may be written, with which path and mode, and with which warnings.

use boxhome_fs::cursor::DirCursor;
use boxhome_fs::{FileKind, RelPath, casefold, escape};

use super::TreeWriter;
use super::seen::NameMark;
use crate::entry::{Entry, EntryKind, SourceKind};
use crate::placement::touches_protected;
use crate::problems::Problem;

impl TreeWriter {
    /// Returns the path of an entry below the base, or `None` if it is excluded or rejected. A rejection is reported.
    pub(super) fn validate(&mut self, entry: &Entry) -> Option<RelPath> {
        if self.excludes.covers_relative(&entry.name.path, entry.is_dir()) {
            return None;
        }
        let path = self.placement.path_of(&entry.name);
        if self.is_companion_of_excluded(entry, &path) {
            return None;
        }
        let case_alias = || {
            self.is_barred_ignoring_case(&entry.name.path, &path, entry.is_dir()).then_some(
                "the destination ignores letter case, and would take it for something that is excluded or protected",
            )
        };
        let Some(why) = self.placement.rejection(entry).or_else(case_alias) else { return Some(path) };
        self.report(Problem::Unsafe(why.into()), &path);
        None
    }

    /// Whether a destination that ignores case would treat an entry as one that is excluded or protected. `in_source`
    /// is the path below the entry's source, and `path` the path below the base.
    pub(super) fn is_barred_ignoring_case(&self, in_source: &RelPath, path: &RelPath, is_dir: bool) -> bool {
        let Some(excludes) = &self.folded_excludes else { return false };
        let fold = |path| RelPath::new(casefold::fold_path(path).as_bytes()).unwrap_or_default();
        excludes.covers_relative(in_source, is_dir)
            || self.placement.protected.iter().any(|protected| touches_protected(&fold(protected), &fold(path), is_dir))
    }

    /// Returns the mode to write. Standard input has no mode of its own, so a private file that it replaces stays
    /// private.
    pub(super) fn mode_for(&mut self, entry: &Entry, path: &RelPath) -> u16 {
        let is_stream =
            self.placement.sources.get(entry.name.source).is_some_and(|source| source.kind == SourceKind::Stream);
        let old = self
            .lookup
            .as_mut()
            .filter(|_| is_stream && !self.rules.sets_modes)
            .and_then(|lookup| lookup.open(path).ok());
        let old = old.map(|old| *old.inode()).filter(|old| old.kind == FileKind::File);
        match old {
            Some(old) if old.uid == self.files.rights.uid() => old.mode & 0o777,
            Some(old) => old.mode & entry.safe_mode() | 0o600,
            None => entry.safe_mode(),
        }
    }

    pub(super) fn warn_about(&mut self, entry: &Entry, path: &RelPath, mode: u16) {
        if self.rules.is_for_root && !matches!(entry.kind, EntryKind::Symlink(_)) {
            let parent = self.lookup.as_mut().and_then(|lookup| lookup.move_to(&path.split().0).ok());
            if parent.is_some_and(|dir| !dir.inode().uid.is_root()) {
                self.report(Problem::Replaceable, path);
            } else if mode & 0o1002 == 0o002 {
                self.report(Problem::WorldWritable, path);
            }
        }
        if entry.is_setid_file() {
            self.report(Problem::Setuid, path);
        }
        if entry.may_escape() {
            self.report(Problem::EscapingSymlink, path);
        }
    }

    pub(super) fn reject_through_symlink(&mut self, symlink: &RelPath, path: &RelPath) {
        let why = format!("it would be written through the link {}", escape(symlink.as_ref()));
        self.dirs.report(Problem::Unsafe(why), path, symlink);
    }

    /// Returns the symlink that a real run would meet on the way to `path`. Only a dry run asks.
    pub(super) fn symlink_above(&mut self, path: &RelPath) -> Option<RelPath> {
        let (dir, seen) = (path.split().0, &self.dirs.seen);
        let mut is_symlink = |prefix: &RelPath| {
            let is_on_disk = |lookup: &mut DirCursor<_>| {
                lookup.open(prefix).is_ok_and(|found| found.inode().kind == FileKind::Symlink)
            };
            seen.has(NameMark::Symlink, prefix)
                || (!seen.has(NameMark::Dir, prefix) && self.lookup.as_mut().is_some_and(is_on_disk))
        };
        dir.components().map(|(_, end)| dir.prefix(end)).find(|prefix| is_symlink(prefix))
    }
}
