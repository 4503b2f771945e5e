//! Stores the box's version of each pending file on the host, so that `--accept` works after the box is gone.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::time::SystemTime;

use boxhome_copy::io_error;
use boxhome_fs::staged::StagedFile;
use boxhome_fs::{AbsPath, Error, ErrorCode, Stamp, view};
use rustix::fs::OFlags;

use crate::apply::fsync;
use crate::apply::staging::Staging;
use crate::baseline::PendingChange;
use crate::journal::MIN_AGE;
use crate::messages::PathState;
use crate::tree::{self, WorkTree};
use crate::{listing, store};

/// The stored versions for one baseline. Conflicts are not stored here, since they have a copy in the tree.
pub struct PendingStore(AbsPath);

impl PendingStore {
    pub fn for_baseline(baseline_file: &AbsPath) -> Self {
        Self(AbsPath::root().join(baseline_file.with_extension("pending")))
    }

    /// Returns the name of the stored file. It keeps the original extension, so that an editor recognises the type.
    fn name(pending: &PendingChange) -> Option<OsString> {
        let state = pending
            .theirs
            .as_ref()
            .filter(|state| matches!(state, PathState::File { .. }) && pending.copy().is_none())?;
        let extension = AsRef::<std::path::Path>::as_ref(&pending.path).extension().and_then(|text| text.to_str());
        let extension =
            extension.filter(|text| text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let key = listing::hex(&tree::content_key(&pending.path, state));
        Some(extension.map_or(key.clone(), |extension| format!("{key}.{extension}")).into())
    }

    /// Returns the path at which the box's version is stored, if that version is a file.
    pub fn file(&self, pending: &PendingChange) -> Option<AbsPath> {
        Self::name(pending).map(|name| self.0.join(name))
    }

    /// Stores the versions that arrived in this run.
    pub fn save(&self, pending: &[PendingChange], staging: &Staging) -> Result<(), Error> {
        let arrived = pending
            .iter()
            .filter_map(|entry| Some((Self::name(entry)?, staging.slot(&entry.path, entry.theirs.as_ref()?)?)));
        let is_stored = |name: &OsString, slot| {
            let hash = |file: io::Result<File>| tree::hash_file(file.ok()?, false).ok();
            hash(File::open(self.0.join(name))).is_some_and(|stored| Some(stored) == hash(staging.open_slot(slot)))
        };
        let new: Vec<_> = arrived.filter(|(name, slot)| !is_stored(name, *slot)).collect();
        let save = || {
            let directory = store::open_directory(&self.0)?;
            for (name, slot) in &new {
                let mut staged = StagedFile::create(&directory, 0o600)?;
                io::copy(&mut staging.open_slot(*slot)?, &mut staged.file)?;
                staged.publish(name)?;
            }
            fsync::sync(&directory, new.iter().map(|(name, _)| directory.child(name)))?;
            store::sync_directory(&directory)
        };
        if new.is_empty() { Ok(()) } else { save().map_err(|error| io_error("write in", &self.0, &error)) }
    }

    /// Stages the box's version from its conflict copy or from the store.
    pub fn stage(&self, pending: &PendingChange, tree: &mut WorkTree, staging: &mut Staging) -> Result<(), Error> {
        let Some(theirs @ PathState::File { is_executable, .. }) = &pending.theirs else { return Ok(()) };
        let (shown, file) = match (pending.copy(), self.file(pending)) {
            (Some(copy), _) => (tree.path.join(copy), tree.open(copy).and_then(|copy| copy.reopen(OFlags::RDONLY))),
            (None, Some(stored)) => (stored.clone(), File::open(stored)),
            (None, None) => return Ok(()),
        };
        let stamp = Stamp { mode: if *is_executable { 0o755 } else { 0o644 }, mtime: view::now_nanos() };
        match file.and_then(|file| staging.add(&pending.path, stamp, file)) {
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
        let wanted: std::collections::HashSet<_> = pending.iter().filter_map(Self::name).collect();
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let age =
                entry.metadata().and_then(|found| found.modified()).map(|time| SystemTime::now().duration_since(time));
            if matches!(age, Ok(Ok(age)) if age > MIN_AGE) && !wanted.contains(&entry.file_name()) {
                // The next pull tries again.
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
