//! Telling what has changed from what is there already.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::{io, thread};

use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use super::Writer;
use super::file::set_time;
use super::pool::MOST_THREADS;
use super::seen::Mark;
use crate::model::entry::{Body, Entry, RelPath, Stamp};
use crate::model::id::Uid;
use crate::model::notes::Cause;
use crate::model::stream::Want;
use crate::model::view::{self, Kind};
use crate::tree::cursor::Cursor;
use crate::tree::handle::Handle;
use crate::tree::reader::digest;

/// Fewer entries are not worth a thread.
const LEAST_SHARE: usize = 256;
/// For this many nanoseconds a file counts as just written.
const FRESH: i64 = 5_000_000_000;
/// Each has a cursor, with its open folders.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(descriptors / 128).max(1)
});

/// An entry to look for under a path, or its answer where that takes no look.
type Question<'a> = Result<(RelPath, &'a Entry), Want>;

impl Writer {
    pub(super) fn survey(&mut self, entries: &[Entry]) -> Vec<Want> {
        let question = |entry| {
            let Some(path) = self.admit(entry) else { return Err(Want::No) };
            // What an earlier source is about to put there is not there yet.
            if self.folders.seen.add(&path, entry) {
                self.folders.seen.mark(Mark::Repeated, &path);
                return Err(Want::Yes);
            }
            Ok((path, entry))
        };
        let questions: Vec<Question<'_>> = entries.iter().map(question).collect();
        let (owner, checksum) = (self.scribe.hand.owner, self.rules.checksum);
        let answer = |scout: Option<&mut Cursor<Handle>>, share: &[Question<'_>]| look(scout, share, owner, checksum);

        let mut shares = questions.chunks(questions.len().div_ceil(*THREADS).max(LEAST_SHARE));
        let wants = thread::scope(|scope| {
            let first = shares.next().unwrap_or_default();
            let start = |share| {
                let mut scout = self.scout.as_ref()?.at_base().ok()?;
                thread::Builder::new().spawn_scoped(scope, move || answer(Some(&mut scout), share)).ok()
            };
            let others: Vec<_> = shares.map(|share| (share, start(share))).collect();
            let mut wants = answer(self.scout.as_mut(), first);
            for (share, thread) in others {
                // A box that allows no more threads is looked at by this one.
                let answered = thread.and_then(|thread| thread.join().ok());
                wants.extend(answered.unwrap_or_else(|| answer(self.scout.as_mut(), share)));
            }
            wants
        });
        let is_unchanged = |(question, want): &(&Question<'_>, &Want)| {
            **want == Want::No && question.as_ref().is_ok_and(|(_, entry)| !entry.is_folder())
        };
        self.receipt.unchanged += questions.iter().zip(&wants).filter(is_unchanged).count() as u64;
        wants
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

fn look(mut scout: Option<&mut Cursor<Handle>>, questions: &[Question<'_>], owner: Uid, checksum: bool) -> Vec<Want> {
    let mut missing = None;
    let answer = |question: &Question<'_>| {
        let (path, entry) = match question {
            Ok(asked) => asked,
            Err(want) => return *want,
        };
        let (above, name) = path.split();
        let scout = scout.as_mut().filter(|_| !path.is_empty() && missing.as_ref() != Some(&above));
        let folder = scout.and_then(|scout| scout.go(&above).map_err(|_| missing = Some(above)).ok());
        folder.and_then(|folder| compare(folder, name, entry, owner, checksum).ok()).unwrap_or(Want::Yes)
    };
    questions.iter().map(answer).collect()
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
            let is_named = entry.name.path.is_empty();
            if checksum || !has_time || is_named || may_differ(there.modified, changed, there.changed, view::now()) {
                return Ok(Want::Unless(digest(&folder.child(name)?.reopen(OFlags::RDONLY)?, size)?));
            }
            true
        }
        _ => false,
    };
    Ok(if is_right { Want::No } else { Want::Yes })
}

/// Whether two files of one size and one mtime need a look at their contents, given the ctime of each.
fn may_differ(modified: i64, source_changed: i64, copy_changed: i64, now: i64) -> bool {
    // Two releases whose times were rounded or fixed.
    modified % 1_000_000_000 == 0
        // A script that writes two files in one tick of the clock, then copies one over the other.
        || modified > now - FRESH
        // A source that was rewritten with its time put back, or a twin that was given an owner or a name straight away.
        || source_changed >= copy_changed.saturating_sub(view::clock_step(copy_changed))
}

#[cfg(test)]
mod tests {
    use super::may_differ;

    #[test]
    fn one_time_is_believed_only_of_a_settled_source_and_a_clearly_later_copy() {
        // In milliseconds: the mtime, the source's ctime, the copy's ctime, and now.
        for (times, differs) in [
            ([1_500, 1_500, 1_600, 9_000], false),
            ([1_000, 1_500, 1_600, 9_000], true),
            ([1_500, 1_500, 1_600, 6_000], true),
            ([1_500, 1_500, 1_600, 1_000], true),
            ([1_500, 1_500, 1_504, 9_000], true),
            ([1_500, 1_700, 1_600, 9_000], true),
        ] {
            let [modified, source, copy, now] = times.map(|time| time * 1_000_000);
            assert_eq!(may_differ(modified, source, copy, now), differs, "{times:?}");
        }
    }
}
