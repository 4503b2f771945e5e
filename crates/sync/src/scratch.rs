//! A private directory for git's intermediate files. It is created on first use, and removed on drop.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::sync::OnceLock;

use boxhome_copy::Endpoint;
use boxhome_fs::{AbsPath, staged};

use crate::{IoContext, Result};

pub struct GitScratch {
    path: AbsPath,
    created: OnceLock<()>,
}

impl GitScratch {
    /// Chooses a path in the workspace's state directory, which the caller's lock called `name` protects. A dry run has
    /// no state directory and no lock, so it uses the temporary directory.
    pub fn new(endpoint: &Endpoint<'_>, state: &AbsPath, name: &str) -> Self {
        if endpoint.dry_run {
            return Self::temporary(endpoint);
        }
        let path = state.join(format!("{name}.scratch"));
        // A killed run may have left the directory behind.
        let _ = fs::remove_dir_all(&path);
        Self { path, created: OnceLock::new() }
    }

    pub fn temporary(endpoint: &Endpoint<'_>) -> Self {
        Self { path: endpoint.contract.temporary.join(staged::temporary_name()), created: OnceLock::new() }
    }

    pub fn dir(&self) -> Result<&AbsPath> {
        if self.created.get().is_none() {
            DirBuilder::new().mode(0o700).create(&self.path).context("create", &self.path)?;
            self.created.get_or_init(|| ());
        }
        Ok(&self.path)
    }
}

impl Drop for GitScratch {
    fn drop(&mut self) {
        if self.created.get().is_some() {
            // The next run tries again.
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}
