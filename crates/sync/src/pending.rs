//! Stores the box's version of each pending file on the host, so that `--accept` works after the box is gone.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::path::Path;

use boxhome_copy::io_error;
use boxhome_fs::{AbsPath, ErrorCode, StagedFile};
use rustix::fs::OFlags;

use crate::apply::{Staging, default_mode, fsync};
use crate::baseline::PendingChange;
use crate::journal::MIN_AGE;
use crate::messages::PathState;
use crate::tree::{self, WorkTree};
use crate::{IoContext, Result, listing, store};

/// The stored versions for one baseline. Conflicts are not stored here, since they have a copy in the tree.
pub struct PendingStore(pub AbsPath);

impl PendingStore {
    /// Returns the name of the stored file. It keeps the original extension, so that an editor recognises the type.
    fn name(pending: &PendingChange) -> Option<OsString> {
        let (Some(state @ PathState::File { .. }), None) = (&pending.theirs, pending.copy()) else { return None };
        let is_plain = |text: &&str| text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let extension = Path::new(pending.path.split().1).extension().and_then(OsStr::to_str).filter(is_plain);
        let key = listing::hex(&tree::content_key(&pending.path, state));
        Some(extension.map_or(key.clone(), |extension| format!("{key}.{extension}")).into())
    }

    /// Returns the path at which the box's version is stored, if that version is a file.
    pub fn file(&self, pending: &PendingChange) -> Option<AbsPath> {
        Self::name(pending).map(|name| self.0.join(name))
    }

    /// Stores the versions that arrived in this run.
    pub fn save(&self, pending: &[PendingChange], staging: &Staging) -> Result<()> {
        let slot_of = |entry: &PendingChange| staging.slot(&entry.path, entry.theirs.as_ref()?);
        let arrived = pending.iter().filter_map(|entry| Some((Self::name(entry)?, slot_of(entry)?)));
        let is_stored = |name: &OsString, slot| {
            let hash = |file: io::Result<File>| tree::hash_file(file.ok()?, false).ok();
            hash(File::open(self.0.join(name))).is_some_and(|stored| Some(stored) == hash(staging.open_slot(slot)))
        };
        let new: Vec<_> = arrived.filter(|(name, slot)| !is_stored(name, *slot)).collect();
        let save = || {
            let dir = store::open_dir(&self.0)?;
            for (name, slot) in &new {
                let mut staged = StagedFile::create(&dir, 0o600)?;
                io::copy(&mut staging.open_slot(*slot)?, &mut staged.file)?;
                staged.publish(name)?;
            }
            fsync::sync(&dir, new.iter().map(|(name, _)| dir.child(name)))?;
            store::sync_dir(&dir)
        };
        if new.is_empty() { Ok(()) } else { save().context("write in", &self.0) }
    }

    /// Stages the box's version from its conflict copy or from the store.
    pub fn stage(&self, pending: &PendingChange, tree: &mut WorkTree, staging: &mut Staging) -> Result<()> {
        let Some(theirs @ PathState::File { is_executable, .. }) = &pending.theirs else { return Ok(()) };
        let (shown, file) = match (pending.copy(), self.file(pending)) {
            (Some(copy), _) => (tree.path.join(copy), tree.open(copy).and_then(|copy| copy.reopen(OFlags::RDONLY))),
            (None, Some(stored)) => (stored.clone(), File::open(stored)),
            (None, None) => return Ok(()),
        };
        match file.and_then(|file| staging.add(&pending.path, default_mode(*is_executable), file)) {
            Ok(state) if state == *theirs => Ok(()),
            Ok(_) => Err(ErrorCode::Refused.error(format!(
                "cannot accept {}: {shown} is no longer what the box sent; take from it what you want by hand",
                tree.path.join(&pending.path)
            ))),
            Err(error) => Err(io_error("copy", &shown, &error)),
        }
    }

    /// Removes the versions that are no longer pending and are too old for `undo` to make them pending again.
    pub fn prune(&self, pending: &[PendingChange]) {
        let wanted: HashSet<_> = pending.iter().filter_map(Self::name).collect();
        for file in store::names_in(&self.0).filter(|name| !wanted.contains(name)).map(|name| self.0.join(name)) {
            let modified = file.symlink_metadata().and_then(|found| found.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MIN_AGE)) {
                // The next pull tries again.
                let _ = fs::remove_file(&file);
            }
        }
    }
}
