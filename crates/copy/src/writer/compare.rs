//! Answers an offer by comparing each entry with what the destination already has.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;
use std::{io, thread};

use boxhome_fs::cursor::DirCursor;
use boxhome_fs::{FileKind, Handle, Inode, RelPath, Stamp, Uid, view};
use rustix::fs::OFlags;
use rustix::process::{Resource, getrlimit};

use super::TreeWriter;
use super::file::set_mtime;
use super::pool::MAX_THREADS;
use super::seen::NameMark;
use crate::entry::{Entry, EntryKind};
use crate::problems::Problem;
use crate::reader::{RECENT_NANOS, hash_file};
use crate::snapshot;
use crate::stream::Want;

const MIN_ENTRIES_PER_THREAD: usize = 256;
/// How many threads compare entries. Each has its own cursor, so the limit on descriptors matters too.
static THREADS: LazyLock<usize> = LazyLock::new(|| {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(descriptors / 128).max(1)
});

/// An entry to compare with the given path, or the answer if that is known without looking at the disk.
type Comparison<'a> = Result<(RelPath, &'a Entry), Want>;

impl TreeWriter {
    pub(super) fn answer_offer(&mut self, entries: &[Entry]) -> Vec<Want> {
        let comparison = |entry| {
            let Some(path) = self.validate(entry) else { return Err(Want::No) };
            // An earlier source is about to write this path, so what is there now says nothing.
            if self.dirs.seen.add(&path, entry) {
                self.dirs.seen.mark(NameMark::Repeated, &path);
                return Err(Want::Yes);
            }
            // What a lookup finds under this name may belong to an earlier entry. `put` decides that.
            if self.may_collide(&path) {
                return Err(Want::Yes);
            }
            Ok((path, entry))
        };
        let comparisons: Vec<Comparison<'_>> = entries.iter().map(comparison).collect();
        let (owner, checksum) = (self.files.rights.uid(), self.rules.checksum);
        let answer = |lookup: Option<&mut DirCursor<Handle>>, slice: &[Comparison<'_>]| {
            compare_all(lookup, slice, owner, checksum)
        };

        let mut slices = comparisons.chunks(comparisons.len().div_ceil(*THREADS).max(MIN_ENTRIES_PER_THREAD));
        let wants = thread::scope(|scope| {
            let first = slices.next().unwrap_or_default();
            let start = |slice| {
                let mut lookup = self.lookup.as_ref()?.clone_at_base().ok()?;
                thread::Builder::new().spawn_scoped(scope, move || answer(Some(&mut lookup), slice)).ok()
            };
            let others: Vec<_> = slices.map(|slice| (slice, start(slice))).collect();
            let mut wants = answer(self.lookup.as_mut(), first);
            for (slice, thread) in others {
                // If no thread could be started, as in a box with a pid limit, compare on this one.
                let answered = thread.and_then(|thread| thread.join().ok());
                wants.extend(answered.unwrap_or_else(|| answer(self.lookup.as_mut(), slice)));
            }
            wants
        });
        let is_unchanged = |(comparison, want): &(&Comparison<'_>, &Want)| {
            **want == Want::No && comparison.as_ref().is_ok_and(|(_, entry)| !entry.is_dir())
        };
        self.result.unchanged += comparisons.iter().zip(&wants).filter(is_unchanged).count() as u64;
        wants
    }

    /// Keeps a file whose content is already right. It gets the source's mtime, so the next copy need not read it.
    pub(super) fn keep_unchanged(&mut self, path: &RelPath, stamp: Stamp) {
        self.result.unchanged += 1;
        let (parent, name) = path.split();
        let Some(dir) = self.lookup.as_mut().and_then(|lookup| lookup.move_to(&parent).ok()) else { return };
        let Ok(file) = dir.child(name) else { return };
        let inode = file.inode();
        let is_ours = inode.kind == FileKind::File && inode.uid == self.files.rights.uid();
        if is_ours
            && inode.mtime != stamp.mtime
            && !self.files.is_kept_mount(dir, name)
            // Another hard link to the file may lie outside the destination.
            && dir.is_only_link(name, inode)
            && let Err(error) = file.reopen(OFlags::RDONLY).and_then(|file| set_mtime(&file, stamp.mtime))
        {
            self.report(Problem::MetadataNotSet("time", error), path);
        }
    }
}

fn compare_all(
    mut lookup: Option<&mut DirCursor<Handle>>,
    comparisons: &[Comparison<'_>],
    owner: Uid,
    checksum: bool,
) -> Vec<Want> {
    let mut missing = None;
    let answer = |comparison: &Comparison<'_>| {
        let (path, entry) = match comparison {
            Ok(asked) => asked,
            Err(want) => return *want,
        };
        let (parent, name) = path.split();
        let lookup = lookup.as_mut().filter(|_| !path.is_empty() && missing.as_ref() != Some(&parent));
        let dir = lookup.and_then(|lookup| lookup.move_to(&parent).map_err(|_| missing = Some(parent)).ok());
        dir.and_then(|dir| compare(dir, name, entry, owner, checksum).ok()).unwrap_or(Want::Yes)
    };
    comparisons.iter().map(answer).collect()
}

fn compare(dir: &Handle, name: &OsStr, entry: &Entry, owner: Uid, checksum: bool) -> io::Result<Want> {
    let existing = dir.stat_child(name)?;
    let same_mtime = existing.mtime == entry.stamp.mtime;
    let is_current = match (&entry.kind, existing.kind) {
        // A directory may have inherited its setgid bit.
        (EntryKind::Dir, FileKind::Dir) => existing.mode & !0o2000 == entry.safe_mode() && same_mtime,
        (EntryKind::Symlink(target), FileKind::Symlink) => {
            existing.uid == owner && dir.child(name)?.symlink_target()?.as_os_str().as_bytes() == target
        }
        (EntryKind::File { .. }, FileKind::File) => return compare_files(dir, name, entry, &existing, owner, checksum),
        _ => false,
    };
    Ok(if is_current { Want::No } else { Want::Yes })
}

fn compare_files(
    dir: &Handle,
    name: &OsStr,
    entry: &Entry,
    existing: &Inode,
    owner: Uid,
    checksum: bool,
) -> io::Result<Want> {
    let EntryKind::File { size, ctime } = entry.kind else { return Ok(Want::Yes) };
    // A mount point that has the right content is left as it is, whoever owns it.
    let is_kept_mount = existing.mount != dir.inode().mount && !entry.name.path.is_empty();
    if !is_kept_mount && (existing.uid != owner || existing.mode != entry.safe_mode()) {
        return Ok(Want::Yes);
    }
    // The main file of a database in use is only a part of its content, on either side.
    if snapshot::has_whole_pages(existing.size) && snapshot::is_live(dir, name) {
        let snapshot = snapshot::take(dir, name, &snapshot::temporary_directory())?;
        return Ok(Want::Unless(hash_file(&snapshot, u64::MAX)?));
    }
    if existing.size != size && !entry.is_live_database() {
        return Ok(Want::Yes);
    }
    let times = FileTimes {
        modified: existing.mtime,
        source_changed: ctime,
        copy_changed: existing.ctime,
        directory_changed: dir.inode().ctime,
    };
    let is_source = entry.name.path.is_empty();
    if checksum || is_source || existing.mtime != entry.stamp.mtime || times.may_differ(view::now_nanos()) {
        return Ok(Want::Unless(hash_file(&dir.child(name)?.reopen(OFlags::RDONLY)?, existing.size)?));
    }
    Ok(Want::No)
}

/// The times of a source file and its copy, which have the same size and mtime.
struct FileTimes {
    modified: i64,
    source_changed: i64,
    copy_changed: i64,
    /// The ctime of the directory that holds the copy.
    directory_changed: i64,
}

impl FileTimes {
    /// Whether the contents must be compared. An mtime identifies content only if the source got it from a write, and
    /// the destination got it from a later copy.
    fn may_differ(&self, now: i64) -> bool {
        let is_after = |later: i64, earlier: i64| later > earlier.saturating_add(view::ctime_margin(later));
        // Whole seconds suggest rounded or fixed times, which two releases of a package may share.
        self.modified % 1_000_000_000 == 0
            // A script may write two files in one tick of the clock, and then copy one over the other.
            || self.modified > now - RECENT_NANOS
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
    use super::FileTimes;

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
            let found = FileTimes { modified, source_changed, copy_changed, directory_changed }.may_differ(now);
            assert_eq!(found, differs, "{times:?}");
        }
    }
}
