//! Stores the box's version of each pending file on the host, so that `--accept` works after the box is gone.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::time::SystemTime;

use boxhome_copy::cannot;
use boxhome_fs::staged::Staged;
use boxhome_fs::{AbsPath, Error, ErrorCode, Stamp, view};
use rustix::fs::OFlags;

use crate::apply::durable;
use crate::apply::staging::Staging;
use crate::baseline::Pending;
use crate::journal::MIN_AGE;
use crate::messages::State;
use crate::tree::{self, Tree};
use crate::{listing, store};

/// The stored versions for one baseline. Conflicts are not stored here, since they have a copy in the tree.
pub struct PendingStore(AbsPath);

impl PendingStore {
    pub fn beside(baseline_file: &AbsPath) -> Self {
        Self(AbsPath::root().join(baseline_file.with_extension("pending")))
    }

    /// Returns the name of the stored file. It keeps the original extension, so that an editor recognises the type.
    fn name(pending: &Pending) -> Option<OsString> {
        let state =
            pending.theirs.as_ref().filter(|state| matches!(state, State::File { .. }) && pending.copy().is_none())?;
        let extension = AsRef::<std::path::Path>::as_ref(&pending.path).extension().and_then(|one| one.to_str());
        let extension = extension.filter(|one| one.len() < 16 && one.bytes().all(|byte| byte.is_ascii_alphanumeric()));
        let key = listing::hex(&tree::content_key(&pending.path, state));
        Some(extension.map_or(key.clone(), |extension| format!("{key}.{extension}")).into())
    }

    /// Returns the path at which the box's version is stored, if that version is a file.
    pub fn file(&self, pending: &Pending) -> Option<AbsPath> {
        Self::name(pending).map(|name| self.0.join(name))
    }

    /// Stores the versions that arrived in this run.
    pub fn save(&self, pending: &[Pending], staging: &Staging) -> Result<(), Error> {
        let arrived =
            pending.iter().filter_map(|one| Some((Self::name(one)?, staging.slot(&one.path, one.theirs.as_ref()?)?)));
        let is_stored = |name: &OsString, slot| {
            let hash = |file: io::Result<File>| tree::hash_file(file.ok()?, false).ok();
            hash(File::open(self.0.join(name))).is_some_and(|stored| Some(stored) == hash(staging.open_slot(slot)))
        };
        let new: Vec<_> = arrived.filter(|(name, slot)| !is_stored(name, *slot)).collect();
        let save = || {
            let directory = store::open_directory(&self.0)?;
            for (name, slot) in &new {
                let mut staged = Staged::create(&directory, 0o600)?;
                io::copy(&mut staging.open_slot(*slot)?, &mut staged.file)?;
                staged.publish(name)?;
            }
            durable::sync(&directory, new.iter().map(|(name, _)| directory.child(name)))?;
            store::sync_directory(&directory)
        };
        if new.is_empty() { Ok(()) } else { save().map_err(|error| cannot("write in", &self.0, &error)) }
    }

    /// Stages the box's version from its conflict copy or from the store.
    pub fn stage(&self, pending: &Pending, tree: &mut Tree, staging: &mut Staging) -> Result<(), Error> {
        let Some(theirs @ State::File { is_executable, .. }) = &pending.theirs else { return Ok(()) };
        let (shown, file) = match (pending.copy(), self.file(pending)) {
            (Some(copy), _) => (tree.path.join(copy), tree.open(copy).and_then(|copy| copy.reopen(OFlags::RDONLY))),
            (None, Some(stored)) => (stored.clone(), File::open(stored)),
            (None, None) => return Ok(()),
        };
        let stamp = Stamp { mode: if *is_executable { 0o755 } else { 0o644 }, modified: view::now() };
        match file.and_then(|file| staging.add(&pending.path, stamp, file)) {
            Ok(state) if state == *theirs => Ok(()),
            Ok(_) => Err(ErrorCode::Refused.because(format!(
                "cannot accept {}: {shown} is no longer what the box sent; take from it what you want by hand",
                tree.path.join(&pending.path)
            ))),
            Err(error) => Err(cannot("copy", &shown, &error)),
        }
    }

    /// Removes the versions that are no longer pending and are too old for `undo` to make them pending again.
    pub fn prune(&self, pending: &[Pending]) {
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
