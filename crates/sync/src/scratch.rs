//! A private directory for what git makes on the way. It is made when it is first needed, and removed with its owner.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::sync::OnceLock;

use boxhome_copy::{Site, cannot};
use boxhome_fs::{AbsPath, Error, staged};

pub struct Scratch {
    path: AbsPath,
    made: OnceLock<()>,
}

impl Scratch {
    /// In the workspace's state directory, under a lock of the same name. A dry run has neither, and uses the temporary
    /// directory.
    pub fn new(site: &Site<'_>, state: &AbsPath, name: &str) -> Self {
        let path = match site.dry_run {
            true => site.contract.temporary.join(staged::temporary_name()),
            false => state.join(format!("{name}.scratch")),
        };
        if !site.dry_run {
            // A run that was killed has left it.
            let _ = fs::remove_dir_all(&path);
        }
        Self { path, made: OnceLock::new() }
    }

    pub fn directory(&self) -> Result<&AbsPath, Error> {
        if self.made.get().is_none() {
            DirBuilder::new().mode(0o700).create(&self.path).map_err(|error| cannot("create", &self.path, &error))?;
            self.made.get_or_init(|| ());
        }
        Ok(&self.path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if self.made.get().is_some() {
            // The next run tries again.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
