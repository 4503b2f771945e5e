//! Which entries may be written at all, and under what path.

use super::Writer;
use super::seen::Mark;
use crate::model::entry::{Entry, RelPath};
use crate::model::name::escape;
use crate::model::notes::Cause;
use crate::model::view::Kind;
use crate::tree::cursor::Cursor;

impl Writer {
    /// Its path below the base. `None` for what is excluded, and for what is refused, which is noted.
    pub(super) fn admit(&mut self, entry: &Entry) -> Option<RelPath> {
        if self.excludes.covers_below(&entry.name.path, entry.is_folder()) {
            return None;
        }
        let path = self.landing.path_of(&entry.name);
        let Some(why) = self.landing.objection(entry) else { return Some(path) };
        self.note(Cause::Unsafe(why.into()), &path);
        None
    }

    pub(super) fn warn_of(&mut self, entry: &Entry, path: &RelPath) {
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

    /// For a dry run: the link that a real run would meet on the way to a path.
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
