//! Syncs many files to disk at once.

use std::io;

use boxhome_fs::Handle;
use rustix::fs::OFlags;

use crate::store::ignore_refusal;

/// For more entries than this, syncing their whole filesystem once is faster.
#[cfg(target_os = "linux")]
const MAX_ONE_BY_ONE: usize = 32;

/// Syncs files and directories on the filesystem of `anchor`. Entries that are gone or cannot be synced are skipped.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn sync(anchor: &Handle, entries: impl ExactSizeIterator<Item = io::Result<Handle>>) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    if entries.len() > MAX_ONE_BY_ONE {
        return ignore_refusal(anchor.reopen(OFlags::RDONLY).and_then(|open| Ok(rustix::fs::syncfs(open)?)));
    }
    let mut opened = entries.filter_map(|entry| entry.and_then(|entry| entry.reopen(OFlags::RDONLY)).ok());
    opened.try_for_each(|open| ignore_refusal(rustix::fs::fsync(open).map_err(Into::into)))
}
