//! Telling what has changed from what is there already.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::OFlags;

use super::Writer;
use super::file::set_time;
use super::seen::Mark;
use crate::model::entry::{Body, Entry, RelPath, Stamp};
use crate::model::id::Uid;
use crate::model::notes::Cause;
use crate::model::stream::Want;
use crate::model::view::Kind;
use crate::tree::handle::Handle;
use crate::tree::reader::digest;

impl Writer {
    pub(super) fn survey(&mut self, entries: &[Entry]) -> Vec<Want> {
        let mut missing = None;
        let answer = |entry: &Entry| {
            let Some(path) = self.admit(entry) else { return Want::No };
            // What an earlier source is about to put there is not there yet.
            if self.folders.seen.add(&path, entry) {
                self.folders.seen.mark(Mark::Repeated, &path);
                return Want::Yes;
            }
            let (above, name) = path.split();
            let scout = self.scout.as_mut().filter(|_| !path.is_empty() && missing.as_ref() != Some(&above));
            let Some(folder) = scout.and_then(|scout| scout.go(&above).map_err(|_| missing = Some(above)).ok()) else {
                return Want::Yes;
            };
            let want = compare(folder, name, entry, self.scribe.hand.owner, self.rules.checksum).unwrap_or(Want::Yes);
            self.receipt.unchanged += u64::from(want == Want::No && !entry.is_folder());
            want
        };
        entries.iter().map(answer).collect()
    }

    /// A file whose content is right takes the source's time, so that the next copy need not read it.
    pub(super) fn keep(&mut self, path: &RelPath, stamp: Stamp) {
        self.receipt.unchanged += 1;
        let (above, name) = path.split();
        let Some(folder) = self.scout.as_mut().and_then(|scout| scout.go(&above).ok()) else { return };
        let Ok(file) = folder.child(name) else { return };
        let inode = file.inode();
        let is_ours = inode.kind == Kind::File && inode.uid == self.scribe.hand.owner;
        if is_ours
            && inode.modified != stamp.modified
            // Another name of it may lie outside the destination.
            && folder.holds_only_name(name, inode)
            && let Err(error) = file.reopen(OFlags::RDONLY).and_then(|file| set_time(&file, stamp.modified))
        {
            self.note(Cause::Unstamped("time", error), path);
        }
    }
}

fn compare(folder: &Handle, name: &OsStr, entry: &Entry, owner: Uid, checksum: bool) -> io::Result<Want> {
    let there = folder.peek(name)?;
    let (has_mode, has_time) = (there.mode == entry.harmless_mode(), there.modified == entry.stamp.modified);
    let is_right = match (&entry.body, there.kind) {
        // A folder may have inherited its setgid bit.
        (Body::Folder, Kind::Folder) => there.mode & !0o2000 == entry.harmless_mode() && has_time,
        (Body::Link(target), Kind::Link) => {
            there.uid == owner && folder.child(name)?.link_target()?.as_os_str().as_bytes() == target
        }
        (&Body::File { size, changed }, Kind::File) if there.uid == owner && there.size == size && has_mode => {
            // Size and time can agree although the source was rewritten, but then its ctime is the later one.
            // They agree too for two releases whose times were rounded or fixed, or a file that is named to replace one.
            let is_weak = entry.stamp.modified % 1_000_000_000 == 0 || entry.name.path.is_empty();
            if checksum || !has_time || is_weak || changed >= there.changed {
                return Ok(Want::Unless(digest(&folder.child(name)?.reopen(OFlags::RDONLY)?, size)?));
            }
            true
        }
        _ => false,
    };
    Ok(if is_right { Want::No } else { Want::Yes })
}
