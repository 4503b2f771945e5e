//! Limits on the resources that an image may use. `docs/limits.md` lists them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The entries of all layers together, including those that a later layer removes.
pub const MOST_ENTRIES: u64 = 4_000_000;
/// The bytes of names, link targets and ACLs in all layers.
pub const MOST_METADATA_BYTES: u64 = 1 << 30;
/// The name lookups while the layers are stacked. Symlinks can multiply them.
pub const MOST_LOOKUPS: u64 = 100_000_000;
pub const MOST_DEPTH: usize = 2048;
pub const MOST_LAYERS: usize = 1000;
pub const MOST_MANIFESTS: usize = 256;
/// The members of the archive that holds the layers.
pub const MOST_MEMBERS: usize = 20_000;
/// The size of one index, manifest or configuration.
pub const MOST_DOCUMENT_BYTES: u64 = 8 << 20;
/// The size of all documents in a stream, which are kept until it is known which ones are needed.
pub const MOST_DOCUMENTS_BYTES: u64 = 64 << 20;
/// How often a layer may be read again for a file that was not cached.
pub const MOST_READINGS_AGAIN: usize = 32;
/// The bytes cached for each [`CacheClass`]. Reading a file that is not cached means reading its layer again.
const MOST_KEPT_BYTES: u64 = 4 << 20;

/// The classes of files that checks usually read. Each has its own quota, so that a layer full of projects cannot crowd
/// out the account files of a later layer.
#[derive(Clone, Copy)]
pub enum Likely {
    System,
    Project,
}

/// Returns the message for an exceeded limit.
pub fn past(limit: u64, what: &str) -> String {
    format!("it is past the limit of {limit} {what}; no real image is, so do not trust it")
}

/// The resources that the layers of one archive have used so far.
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
        // The extra 64 bytes are the cost of tracking a file.
        size <= MOST_KEPT_BYTES / 4 && self.kept[kind as usize].fetch_add(size + 64, Relaxed) < MOST_KEPT_BYTES
    }
}
