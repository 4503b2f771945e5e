//! Decides whether an entry may be written, with which path and mode, and with which warnings.

use boxhome_fs::cursor::Cursor;
use boxhome_fs::{Kind, RelPath, case, escape};

use super::Writer;
use super::seen::Mark;
use crate::entry::{Body, Entry, Shape};
use crate::notes::Cause;
use crate::placement::fences;

impl Writer {
    /// Returns the path of an entry below the base, or `None` if it is excluded or rejected. A rejection is reported.
    pub(super) fn admit(&mut self, entry: &Entry) -> Option<RelPath> {
        if self.excludes.covers_below(&entry.name.path, entry.is_folder()) {
            return None;
        }
        let path = self.landing.path_of(&entry.name);
        if self.is_companion_of_excluded(entry, &path) {
            return None;
        }
        let alias = || {
            self.is_shut_in_another_case(&entry.name.path, &path, entry.is_folder()).then_some(
                "the destination ignores letter case, and would take it for something that is excluded or protected",
            )
        };
        let Some(why) = self.landing.objection(entry).or_else(alias) else { return Some(path) };
        self.note(Cause::Unsafe(why.into()), &path);
        None
    }

    /// Whether a destination that ignores case would treat an entry as one that is excluded or protected. `in_source`
    /// is the path below the entry's source, and `path` the path below the base.
    pub(super) fn is_shut_in_another_case(&self, below: &RelPath, path: &RelPath, is_folder: bool) -> bool {
        let Some(excludes) = &self.in_any_case else { return false };
        let fold = |path| RelPath::new(case::folded(path).as_bytes()).unwrap_or_default();
        excludes.covers_below(below, is_folder)
            || self.landing.protected.iter().any(|protected| fences(&fold(protected), &fold(path), is_folder))
    }

    /// Returns the mode to write. Standard input has no mode of its own, so a private file that it replaces stays
    /// private.
    pub(super) fn mode_for(&mut self, entry: &Entry, path: &RelPath) -> u16 {
        let is_stream = self.landing.tops.get(entry.name.top).is_some_and(|top| top.shape == Shape::Stream);
        let old =
            self.scout.as_mut().filter(|_| is_stream && !self.rules.sets_modes).and_then(|scout| scout.open(path).ok());
        let old = old.map(|old| *old.inode()).filter(|old| old.kind == Kind::File);
        match old {
            Some(old) if old.uid == self.scribe.hand.owner => old.mode & 0o777,
            Some(old) => old.mode & entry.harmless_mode() | 0o600,
            None => entry.harmless_mode(),
        }
    }

    pub(super) fn warn_of(&mut self, entry: &Entry, path: &RelPath, mode: u16) {
        if self.rules.is_policy && !matches!(entry.body, Body::Link(_)) {
            let above = self.scout.as_mut().and_then(|scout| scout.go(&path.split().0).ok());
            if above.is_some_and(|folder| !folder.inode().uid.is_root()) {
                self.note(Cause::Replaceable, path);
            } else if mode & 0o1002 == 0o002 {
                self.note(Cause::OpenToAll, path);
            }
        }
        if entry.is_privileged() {
            self.note(Cause::Setuid, path);
        }
        if entry.leads_out() {
            self.note(Cause::OutsideLink, path);
        }
    }

    pub(super) fn refuse_under(&mut self, link: &RelPath, path: &RelPath) {
        let why = format!("it would be written through the link {}", escape(link.as_ref()));
        self.folders.note(Cause::Unsafe(why), path, link);
    }

    /// Returns the symlink that a real run would meet on the way to `path`. Only a dry run asks.
    pub(super) fn link_above(&mut self, path: &RelPath) -> Option<RelPath> {
        let (folder, seen) = (path.split().0, &self.folders.seen);
        let mut is_link = |step: &RelPath| {
            let is_on_disk =
                |scout: &mut Cursor<_>| scout.open(step).is_ok_and(|found| found.inode().kind == Kind::Link);
            seen.has(Mark::Link, step) || (!seen.has(Mark::Folder, step) && self.scout.as_mut().is_some_and(is_on_disk))
        };
        folder.steps().map(|(_, end)| folder.up_to(end)).find(|step| is_link(step))
    }
}
