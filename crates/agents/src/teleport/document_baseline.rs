//! The box's record of what each document held when it was last exchanged with the host. Without it, a plan or a
//! memory file that differs between the two sides could have been changed on either.
//!
//! `seed` sends memory and a handback returns it, so the two share `seed`'s record of it.

use std::collections::BTreeMap;

use boxhome_copy::{ContentHash, Endpoint};
use boxhome_fs::AbsPath;
use boxhome_fs::access::resolve;
use serde::{Deserialize, Serialize};

use super::writing::write_text;
use crate::seed_baseline::{self, SeedBaseline, SeedRecord};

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
    /// It is `None` if the file is there but cannot be used, and so must not be replaced.
    seeded: Option<SeedBaseline>,
}

impl DocumentBaseline {
    pub fn load(endpoint: &Endpoint<'_>) -> Self {
        let Some(dir) = endpoint.state_dir().ok().filter(|_| !endpoint.is_host) else { return Self::default() };
        let read = |name| resolve::read_file(endpoint.view, &dir.join(name), MAX_FILE_BYTES).unwrap_or_default();
        let stored = serde_json::from_slice::<StoredDocuments>(&read(FILE_NAME)).ok();
        Self {
            stored: stored.filter(|stored| stored.version == VERSION).unwrap_or_default(),
            seeded: SeedBaseline::parse(&read(seed_baseline::FILE_NAME))
                .or_else(|| (!dir.join(seed_baseline::FILE_NAME).exists()).then(SeedBaseline::default)),
        }
    }

    /// Returns the digests that the document at `path` had after the last teleport and after the last seed.
    pub fn bases(&self, path: &AbsPath) -> Vec<String> {
        let key = path.to_string();
        let seeded = self.seeded.as_ref().and_then(|seeded| seeded.files.get(&key)).map(|file| &file.hash);
        self.stored.files.get(&key).into_iter().chain(seeded).cloned().collect()
    }

    /// Records, in a box, that the host has these documents too.
    pub fn record(endpoint: &Endpoint<'_>, documents: &[SharedDocument<'_>]) {
        let is_wanted = !endpoint.is_host && !endpoint.dry_run && !documents.is_empty();
        let Some(dir) = endpoint.state_dir().ok().filter(|_| is_wanted) else { return };
        let before = Self::load(endpoint);
        let (mut files, mut seeded) = (before.stored.files.clone(), before.seeded.clone());
        for document in documents {
            let (key, hash) = (document.path.to_string(), blake3::Hash::from_bytes(document.digest).to_hex());
            if let Some(seeded) = seeded.as_mut().filter(|_| document.may_be_seeded_over) {
                files.remove(&key);
                seeded.files.insert(key, SeedRecord { hash: hash[..MIN_HEX_DIGITS].into(), keys: None });
            } else {
                files.insert(key, hash.to_string());
            }
        }
        // A box that cannot keep the records loses nothing: a document that it changes again is then a conflict.
        if let Some(seeded) = seeded.filter(|seeded| Some(seeded) != before.seeded.as_ref()) {
            let _ =
                write_text(endpoint, &dir.join(seed_baseline::FILE_NAME), &String::from_utf8_lossy(&seeded.to_bytes()));
        }
        if files != before.stored.files {
            let stored = serde_json::to_string(&StoredDocuments { version: VERSION, files });
            let _ = write_text(endpoint, &dir.join(FILE_NAME), &stored.expect("every key is a string"));
        }
    }
}

/// A version of one of the box's documents that the host has too.
pub struct SharedDocument<'a> {
    pub path: &'a AbsPath,
    pub digest: ContentHash,
    /// Whether it is memory that the host has taken into its own file, so that a later seed may replace it.
    pub may_be_seeded_over: bool,
}
