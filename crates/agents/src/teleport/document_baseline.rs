//! The box's record of what each document held when it was last exchanged with the host. Without it, a plan or a
//! memory file that differs between the two sides could have been changed on either.

use std::collections::BTreeMap;

use boxhome_copy::{ContentHash, Endpoint};
use boxhome_fs::AbsPath;
use boxhome_fs::access::resolve;
use serde::{Deserialize, Serialize};

use super::writing::write_text;
use crate::seed::baseline::{self as seed, SeedBaseline};

const FILE_NAME: &str = "documents.json";
const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;
/// `seed` records only this much of a digest.
const MIN_HEX_DIGITS: usize = 32;

/// Whether a document with this digest is one of its `bases`.
pub fn is_base(bases: &[String], digest: ContentHash) -> bool {
    let hex = blake3::Hash::from_bytes(digest).to_hex();
    bases.iter().any(|base| base.len() >= MIN_HEX_DIGITS && hex.starts_with(base))
}

#[derive(Default, Serialize, Deserialize)]
struct StoredDocuments {
    version: u32,
    /// The hash of each document, by its path in the box.
    files: BTreeMap<String, String>,
}

/// It is empty on the host, and where the record is missing or damaged. Documents that differ then conflict.
#[derive(Default)]
pub struct DocumentBaseline {
    stored: StoredDocuments,
    /// Memory first reaches a box through `seed`.
    seeded: SeedBaseline,
}

impl DocumentBaseline {
    pub fn load(endpoint: &Endpoint<'_>) -> Self {
        let Some(dir) = endpoint.state_dir().ok().filter(|_| !endpoint.is_host) else { return Self::default() };
        let read = |name| resolve::read_file(endpoint.view, &dir.join(name), MAX_FILE_BYTES).unwrap_or_default();
        let stored = serde_json::from_slice::<StoredDocuments>(&read(FILE_NAME)).ok();
        Self {
            stored: stored.filter(|stored| stored.version == VERSION).unwrap_or_default(),
            seeded: SeedBaseline::parse(&read(seed::FILE_NAME)).unwrap_or_default(),
        }
    }

    /// Returns the digests that the document at `path` had after the last teleport and after the last seed.
    pub fn bases(&self, path: &AbsPath) -> Vec<String> {
        let key = path.to_string();
        let hashes = self.stored.files.get(&key).into_iter().chain(self.seeded.files.get(&key).map(|file| &file.hash));
        hashes.cloned().collect()
    }

    /// Records, in a box, that the host has these documents too.
    pub fn record(endpoint: &Endpoint<'_>, documents: &[(&AbsPath, ContentHash)]) {
        if endpoint.is_host || endpoint.dry_run || documents.is_empty() {
            return;
        }
        let (mut files, mut has_changed) = (Self::load(endpoint).stored.files, false);
        for (path, digest) in documents {
            let hash = blake3::Hash::from_bytes(*digest).to_hex().to_string();
            has_changed |= files.insert(path.to_string(), hash.clone()) != Some(hash);
        }
        let text = serde_json::to_string(&StoredDocuments { version: VERSION, files }).expect("every key is a string");
        if let Some(dir) = endpoint.state_dir().ok().filter(|_| has_changed) {
            // A box that cannot keep the record loses nothing: a document that it changes again is then a conflict.
            let _ = write_text(endpoint, &dir.join(FILE_NAME), &text);
        }
    }
}
