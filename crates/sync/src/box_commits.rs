//! The commits that came to the host from one box. The box may amend or rebase these, and no others.

use std::collections::BTreeSet;

use boxhome_copy::io_error;
use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::messages::{Hash, Oid, Pairing};
use crate::pair::SyncPair;
use crate::store::{self, StoreError, Stored};

/// Older commits are forgotten, and then count as the host's.
pub const MAX_BOX_COMMITS: usize = 10_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct BoxCommits {
    /// The id of the pairing. A new workspace in the box got these commits from the host, and so did not make them.
    pairing: Option<Hash>,
    /// The commits, oldest first.
    pub commits: Vec<Oid>,
}

impl Stored for BoxCommits {
    const KIND: &str = "box-commits";
    const VERSION: u32 = 1;
}

impl BoxCommits {
    pub fn into_set(self) -> BTreeSet<Oid> {
        self.commits.into_iter().collect()
    }
}

/// The stored list for one workspace of one box.
pub struct BoxCommitsFile {
    file: AbsPath,
    pairing: Option<Hash>,
}

impl BoxCommitsFile {
    pub fn beside(baseline_file: &AbsPath, pairing: Option<Pairing>) -> Self {
        let file = AbsPath::root().join(baseline_file.with_extension("commits"));
        Self { file, pairing: pairing.map(|pairing| pairing.id) }
    }

    pub fn of(pair: &SyncPair) -> Self {
        Self::beside(&pair.file, pair.baseline.identity.pairing)
    }

    /// Loads the list. One that is damaged, or is for another workspace, counts as empty.
    pub fn load(&self) -> Result<BoxCommits> {
        match store::load::<BoxCommits>(&self.file) {
            Ok(Some(stored)) if self.pairing.is_some() && stored.pairing == self.pairing => Ok(stored),
            Err(StoreError::Read(error)) => Err(io_error("read", &self.file, &error)),
            _ => Ok(BoxCommits { pairing: self.pairing, commits: Vec::new() }),
        }
    }

    /// Adds commits, given newest first, to the list.
    pub fn record(&self, new: Vec<Oid>) -> Result<()> {
        if new.is_empty() || self.pairing.is_none() {
            return Ok(());
        }
        let mut list = self.load()?;
        list.commits.extend(new.into_iter().rev());
        list.commits.drain(..list.commits.len().saturating_sub(MAX_BOX_COMMITS));
        store::save(&self.file, &list)
    }
}
