//! How much an image may ask for. `docs/limits.md` lists these.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In all layers together, counting those that a later layer removes.
pub const MOST_ENTRIES: u64 = 4_000_000;
/// Names, link targets and ACLs, as the layers spell them out.
pub const MOST_METADATA_BYTES: u64 = 1 << 30;
/// Names looked up while the layers are stacked, which links can multiply.
pub const MOST_LOOKUPS: u64 = 100_000_000;
pub const MOST_DEPTH: usize = 2048;
pub const MOST_LAYERS: usize = 1000;
pub const MOST_MANIFESTS: usize = 256;
/// In the archive that holds the layers.
pub const MOST_MEMBERS: usize = 20_000;
/// An index, a manifest or a configuration.
pub const MOST_DOCUMENT_BYTES: u64 = 8 << 20;
/// Of a stream, all documents are kept until it is known which are wanted.
pub const MOST_DOCUMENTS_BYTES: u64 = 64 << 20;
pub const MOST_READINGS_AGAIN: usize = 32;
/// The files of each [`Likely`] kind that are kept in case a check asks. Any other takes a second reading of its layer.
const MOST_KEPT_BYTES: u64 = 4 << 20;

/// Files that checks usually read. A cache full of projects must not crowd out the account files of a later layer.
#[derive(Clone, Copy)]
pub enum Likely {
    System,
    Project,
}

pub fn past(limit: u64, what: &str) -> String {
    format!("it is past the limit of {limit} {what}; no real image is, so do not trust it")
}

/// What all the layers of one archive have used.
#[derive(Default)]
pub struct Budget {
    entries: AtomicU64,
    metadata: AtomicU64,
    kept: [AtomicU64; 2],
}

impl Budget {
    pub fn spend(&self, entries: u64, metadata: u64) -> Result<(), String> {
        if self.entries.fetch_add(entries, Relaxed) + entries > MOST_ENTRIES {
            return Err(past(MOST_ENTRIES, "entries"));
        }
        if self.metadata.fetch_add(metadata, Relaxed) + metadata > MOST_METADATA_BYTES {
            return Err(past(MOST_METADATA_BYTES, "bytes of names and attributes"));
        }
        Ok(())
    }

    pub fn is_spent(&self) -> bool {
        self.spend(0, 0).is_err()
    }

    pub fn may_keep(&self, kind: Likely, size: u64) -> bool {
        // What it takes to keep track of a file counts too.
        size <= MOST_KEPT_BYTES / 4 && self.kept[kind as usize].fetch_add(size + 64, Relaxed) < MOST_KEPT_BYTES
    }
}
