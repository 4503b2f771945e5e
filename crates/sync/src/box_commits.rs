//! The commits that came to the host from one box. The box may amend or rebase these, and no others.

use std::collections::BTreeSet;

use boxhome_copy::io_error;
use boxhome_fs::AbsPath;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::messages::{Hash, Oid};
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
    fn file(pair: &SyncPair) -> AbsPath {
        AbsPath::root().join(pair.file.with_extension("commits"))
    }

    /// Loads the list. One that is damaged, or is for another workspace, counts as empty.
    pub fn load(pair: &SyncPair) -> Result<Self> {
        let (file, pairing) = (Self::file(pair), pair.baseline.identity.pairing.map(|pairing| pairing.id));
        match store::load::<Self>(&file) {
            Ok(Some(stored)) if pairing.is_some() && stored.pairing == pairing => Ok(stored),
            Err(StoreError::Read(error)) => Err(io_error("read", &file, &error)),
            _ => Ok(Self { pairing, commits: Vec::new() }),
        }
    }

    pub fn into_set(self) -> BTreeSet<Oid> {
        self.commits.into_iter().collect()
    }

    /// Adds commits, given newest first, to the stored list.
    pub fn record(pair: &SyncPair, new: Vec<Oid>) -> Result<()> {
        if new.is_empty() {
            return Ok(());
        }
        let mut list = Self::load(pair)?;
        list.commits.extend(new.into_iter().rev());
        list.commits.drain(..list.commits.len().saturating_sub(MAX_BOX_COMMITS));
        store::save(&Self::file(pair), &list)
    }
}
