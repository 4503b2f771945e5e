//! Answers an offer by comparing each entry with what the destination already has.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::{io, thread};

use boxhome_fs::cursor::Cursor;
use boxhome_fs::{Handle, Inode, Kind, RelPath, Stamp, Uid, view};
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use super::Writer;
use super::file::set_time;
use super::pool::MOST_THREADS;
use super::seen::Mark;
use crate::entry::{Body, Entry};
use crate::notes::Cause;
use crate::reader::{FRESH, digest};
use crate::snapshot;
use crate::stream::Want;

const LEAST_SHARE: usize = 256;
/// How many threads compare entries. Each has its own cursor, so the limit on descriptors matters too.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS).min(descriptors / 128).max(1)
});

/// An entry to compare with the given path, or the answer if that is known without looking at the disk.
type Question<'a> = Result<(RelPath, &'a Entry), Want>;

impl Writer {
    pub(super) fn survey(&mut self, entries: &[Entry]) -> Vec<Want> {
        let question = |entry| {
            let Some(path) = self.admit(entry) else { return Err(Want::No) };
            // An earlier source is about to write this path, so what is there now says nothing.
            if self.folders.seen.add(&path, entry) {
                self.folders.seen.mark(Mark::Repeated, &path);
                return Err(Want::Yes);
            }
            // What a lookup finds under this name may belong to an earlier entry. `put` decides that.
            if self.may_collide(&path) {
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
                // If no thread could be started, as in a box with a pid limit, compare on this one.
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

    /// Keeps a file whose content is already right. It gets the source's mtime, so the next copy need not read it.
    pub(super) fn keep(&mut self, path: &RelPath, stamp: Stamp) {
        self.receipt.unchanged += 1;
        let (above, name) = path.split();
        let Some(folder) = self.scout.as_mut().and_then(|scout| scout.go(&above).ok()) else { return };
        let Ok(file) = folder.child(name) else { return };
        let inode = file.inode();
        let is_ours = inode.kind == Kind::File && inode.uid == self.scribe.hand.owner;
        if is_ours
            && inode.modified != stamp.modified
            && !self.scribe.must_leave(folder, name)
            // Another hard link to the file may lie outside the destination.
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
    let has_time = there.modified == entry.stamp.modified;
    let is_right = match (&entry.body, there.kind) {
        // A folder may have inherited its setgid bit.
        (Body::Folder, Kind::Folder) => there.mode & !0o2000 == entry.harmless_mode() && has_time,
        (Body::Link(target), Kind::Link) => {
            there.uid == owner && folder.child(name)?.link_target()?.as_os_str().as_bytes() == target
        }
        (Body::File { .. }, Kind::File) => return compare_files(folder, name, entry, &there, owner, checksum),
        _ => false,
    };
    Ok(if is_right { Want::No } else { Want::Yes })
}

fn compare_files(
    folder: &Handle,
    name: &OsStr,
    entry: &Entry,
    there: &Inode,
    owner: Uid,
    checksum: bool,
) -> io::Result<Want> {
    let Body::File { size, changed } = entry.body else { return Ok(Want::Yes) };
    // A mount point that has the right content is left as it is, whoever owns it.
    let is_left = there.mount != folder.inode().mount && !entry.name.path.is_empty();
    if !is_left && (there.uid != owner || there.mode != entry.harmless_mode()) {
        return Ok(Want::Yes);
    }
    // The main file of a database in use is only a part of its content, on either side.
    if snapshot::has_whole_pages(there.size) && snapshot::is_live(folder, name) {
        let whole = snapshot::take(folder, name, &snapshot::temporary_directory())?;
        return Ok(Want::Unless(digest(&whole, u64::MAX)?));
    }
    if there.size != size && !entry.is_live_database() {
        return Ok(Want::Yes);
    }
    let times = Times {
        modified: there.modified,
        source_changed: changed,
        copy_changed: there.changed,
        directory_changed: folder.inode().changed,
    };
    let is_named = entry.name.path.is_empty();
    if checksum || is_named || there.modified != entry.stamp.modified || times.may_differ(view::now()) {
        return Ok(Want::Unless(digest(&folder.child(name)?.reopen(OFlags::RDONLY)?, there.size)?));
    }
    Ok(Want::No)
}

/// The times of a source file and its copy, which have the same size and mtime.
struct Times {
    modified: i64,
    source_changed: i64,
    copy_changed: i64,
    /// The ctime of the directory that holds the copy.
    directory_changed: i64,
}

impl Times {
    /// Whether the contents must be compared. An mtime identifies content only if the source got it from a write, and
    /// the destination got it from a later copy.
    fn may_differ(&self, now: i64) -> bool {
        let is_after = |later: i64, earlier: i64| later > earlier.saturating_add(view::clock_step(later));
        // Whole seconds suggest rounded or fixed times, which two releases of a package may share.
        self.modified % 1_000_000_000 == 0
            // A script may write two files in one tick of the clock, and then copy one over the other.
            || self.modified > now - FRESH
            // The source's time was set after its last write, so any other file may have been given the same.
            || is_after(self.source_changed, self.modified)
            // The copy is not clearly newer than the source, so it may be a different file with the same mtime.
            || !is_after(self.copy_changed, self.source_changed)
            // The copy changed after it got its name, so it may have been edited and its mtime restored.
            || is_after(self.copy_changed, self.directory_changed)
    }
}

#[cfg(test)]
mod tests {
    use super::Times;

    #[test]
    fn one_time_is_believed_only_of_a_settled_source_and_a_clearly_later_copy() {
        // In milliseconds: the mtime, the ctimes of the source, the copy and its directory, and now.
        for (times, differs) in [
            ([1_500, 1_500, 1_600, 1_600, 9_000], false),
            ([1_000, 1_001, 1_600, 1_600, 9_000], true),
            ([1_500, 1_500, 1_600, 1_600, 6_000], true),
            ([1_500, 1_500, 1_600, 1_600, 1_000], true),
            ([1_500, 1_500, 1_504, 1_600, 9_000], true),
            ([1_500, 1_550, 1_600, 1_600, 9_000], true),
            ([1_500, 1_700, 1_600, 1_600, 9_000], true),
            ([1_500, 1_500, 1_700, 1_600, 9_000], true),
        ] {
            let [modified, source_changed, copy_changed, directory_changed, now] = times.map(|time| time * 1_000_000);
            let found = Times { modified, source_changed, copy_changed, directory_changed }.may_differ(now);
            assert_eq!(found, differs, "{times:?}");
        }
    }
}
