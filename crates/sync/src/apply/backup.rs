//! Backs up everything that a run is about to replace or delete, and syncs the backups to disk.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::{self, Read};

use boxhome_fs::cursor::DirOpener;
use boxhome_fs::{AbsPath, DirCursor, FileKind, Handle, RelPath, staged};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::fsync;
use super::swap::{self, NameAt};
use crate::listing;
use crate::messages::{ApplyResult, PathChange, PathState};
use crate::store::{self, HashingWriter};
use crate::tree::{self, WorkTree};

/// A cursor step that creates missing directories with this mode.
pub struct CreateDirs(pub Mode);

impl DirOpener for CreateDirs {
    type Dir = Handle;
    type Error = io::Error;

    fn enter(&mut self, parent: &mut Handle, name: &OsStr, _: &RelPath, _: usize) -> io::Result<Handle> {
        let child = match (rustix::fs::mkdirat(&*parent, name, self.0), parent.child(name)) {
            (Err(errno), Err(_)) => return Err(errno.into()),
            (_, child) => child?,
        };
        if child.inode().is_dir() { Ok(child) } else { Err(Errno::NOTDIR.into()) }
    }
}

/// Copies the files and symlinks that `changes` replace into `dir`, under their own paths. Returns the mode of
/// what each change replaces. A change whose file no longer matches the plan is marked as stale.
pub fn save(
    changes: &[PathChange],
    outcomes: &mut [ApplyResult],
    tree: &mut WorkTree,
    dir: &AbsPath,
) -> io::Result<Vec<u16>> {
    let mut modes = vec![0; changes.len()];
    if changes.iter().all(|change| change.from.is_none()) {
        return Ok(modes);
    }
    let top = store::open_dir(dir)?;
    let (mut cursor, mut written) = (DirCursor::new(top.child(c".")?), BTreeSet::new());
    for ((change, outcome), mode) in changes.iter().zip(outcomes).zip(&mut modes) {
        let Some(from) = &change.from else { continue };
        let entry = match tree.open(&change.path) {
            // A missing directory needs no backup. Applying the change decides whether it matters.
            Err(error) if tree::is_missing(&error) && !from.is_content() => continue,
            Err(error) if tree::is_missing(&error) => {
                *outcome = ApplyResult::Stale;
                continue;
            }
            entry => entry?,
        };
        *mode = entry.inode().mode & 0o7777;
        if !from.is_content() {
            continue;
        }
        let (parent, name) = change.path.split();
        let place = NameAt { dir: cursor.move_with(&parent, &mut CreateDirs(Mode::RWXU))?, name };
        // An interrupted undo may have left a backup here.
        let _ = place.unlink();
        if !copy(&entry, from, place)? {
            *outcome = ApplyResult::Stale;
        }
        let mut path = change.path.clone();
        while written.insert(path.clone()) && !path.is_empty() {
            path = path.split().0;
        }
    }
    fsync::sync(&top, written.iter().map(|path| if path.is_empty() { top.child(c".") } else { cursor.open(path) }))?;
    Ok(modes)
}

/// Copies a file or symlink. Returns whether it had the expected content.
fn copy(entry: &Handle, expected: &PathState, to: NameAt<'_>) -> io::Result<bool> {
    match expected {
        PathState::File { hash, size, .. } if entry.inode().kind == FileKind::File => {
            let file = staged::create_new(to.dir, to.name, entry.inode().mode & 0o700 | 0o600)?;
            let mut hashing = HashingWriter { to: file, hasher: blake3::Hasher::new() };
            let mut content = io::BufReader::with_capacity(1 << 16, entry.reopen(OFlags::RDONLY)?.take(size + 1));
            io::copy(&mut content, &mut hashing)?;
            Ok(listing::finish_hash(&hashing.hasher) == *hash)
        }
        PathState::Symlink(text) => swap::make_symlink(text, to).map(|()| true),
        _ => Ok(false),
    }
}
