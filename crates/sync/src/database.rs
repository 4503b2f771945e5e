//! SQLite databases in a workspace. One that has a log is sent as a snapshot, and one in use is never replaced.

use std::ffi::{CString, OsStr};
use std::fs::Permissions;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use boxhome_copy::{snapshot, writer};
use boxhome_fs::sqlite::SIDECAR_SUFFIXES;
use boxhome_fs::{AbsPath, Handle, StagedFile};
use rustix::fs::AtFlags;

use crate::messages::{PathChange, PathState};
use crate::tree::WorkTree;

/// Returns those of a directory's `names` that are databases with a WAL or rollback journal.
pub fn with_logs<'n>(dir: &Handle, names: &'n [CString]) -> Vec<&'n [u8]> {
    let stem = |name: &'n CString| snapshot::LOGS.iter().find_map(|log| name.to_bytes().strip_suffix(log.as_bytes()));
    let mut stems: Vec<_> = names.iter().filter_map(stem).filter(|stem| !stem.is_empty()).collect();
    stems.retain(|stem| snapshot::is_live(dir, OsStr::from_bytes(stem)));
    stems
}

/// Whether `name` is one of the files that SQLite keeps beside `database`.
pub fn is_companion_of(name: &[u8], database: &[u8]) -> bool {
    name.strip_prefix(database).is_some_and(|suffix| SIDECAR_SUFFIXES.iter().any(|known| known.as_bytes() == suffix))
}

/// Whether replacing the file would corrupt a database, or lose what a program goes on to write.
pub fn is_in_use(dir: &Handle, name: &OsStr) -> bool {
    dir.stat_child(name).is_ok_and(|inode| snapshot::has_whole_pages(inode.size))
        && snapshot::is_database(dir, name)
        && (snapshot::has_log(dir, name) || writer::is_open_database(dir, name))
}

/// Merges the leftover log into each closed database that is about to be replaced, since SQLite would otherwise apply
/// that log to the new file. The data does not change, and the file becomes equal to its listed snapshot.
pub fn checkpoint_all(tree: &mut WorkTree, changes: &[PathChange], temporary: &AbsPath) {
    let has_pages = |state: &PathState| snapshot::has_whole_pages(state.size());
    for change in changes.iter().filter(|change| change.from.iter().chain(&change.to).any(has_pages)) {
        let (parent, name) = change.path.split();
        if let Some(dir) = tree.dir(&parent).ok().filter(|dir| snapshot::is_live(dir, name)) {
            // A database that keeps its log counts as in use, and is left as it is.
            let _ = checkpoint(dir, name, temporary);
        }
    }
}

fn checkpoint(dir: &Handle, name: &OsStr, temporary: &AbsPath) -> io::Result<()> {
    let stat = |suffix| dir.stat_child(snapshot::companion(name, suffix)).ok();
    let version = |suffix| stat(suffix).map(|inode| (inode.id, inode.size, inode.mtime));
    let versions = || ["", snapshot::LOGS[0], snapshot::LOGS[1]].map(version);
    let before = versions();
    let (mut content, mut staged) = (snapshot::take(dir, name, temporary)?, StagedFile::create(dir, 0o600)?);
    io::copy(&mut content, &mut staged.file)?;
    staged.file.set_permissions(Permissions::from_mode((dir.stat_child(name)?.mode & 0o777).into()))?;
    staged.file.sync_data()?;
    // The lock comes after the snapshot, since closing any descriptor of the file would drop it.
    let _lock = writer::try_lock_database(dir, name)?;
    if versions() == before {
        // A crash here is safe: the old log does no harm to a file that already contains it.
        staged.publish(name)?;
        for suffix in SIDECAR_SUFFIXES {
            let _ = rustix::fs::unlinkat(dir, snapshot::companion(name, suffix), AtFlags::empty());
        }
    }
    Ok(())
}
