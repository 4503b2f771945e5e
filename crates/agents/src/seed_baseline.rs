//! The box's record of what earlier seeds sent, which lets it tell its own edits from the host's changes.
//! A handback updates it for the memory that it returns.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "seed.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeedBaseline {
    version: u32,
    /// The record of each seeded file, by its path in the box.
    pub files: BTreeMap<String, SeedRecord>,
    /// The writes that a seed was about to make. Each moves to `files` once the file is seen to have the new content,
    /// so that the writes of an interrupted seed are not mistaken for edits made in the box.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub pending: BTreeMap<String, PendingSeedWrite>,
    /// For each profile whose tool has accepted its settings, a hash of those settings and of the tool. An agent writes
    /// files whenever it starts, so it is not started again for the same settings.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checked: BTreeMap<String, String>,
}

/// What the host last sent for one file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeedRecord {
    pub hash: String,
    /// The hashes of the file's keys, if it is merged by key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<KeyRecord>,
}

/// What the host last sent for a key. Only hashes are stored, since a key can be a secret just as a value can.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub hash: String,
    /// Whether the box had this value before the host sent it. If so, the host may not remove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_there: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: KeyRecords,
}

/// The records of a table's keys or a list's elements, by their hashes.
pub type KeyRecords = BTreeMap<String, KeyRecord>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingSeedWrite {
    /// The hash that the file has once it is written.
    pub written: String,
    pub record: SeedRecord,
}

impl Default for SeedBaseline {
    fn default() -> Self {
        Self { version: VERSION, files: BTreeMap::new(), pending: BTreeMap::new(), checked: BTreeMap::new() }
    }
}

impl SeedBaseline {
    /// Parses the stored form. Returns `None` if it is damaged or has a later version.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok().filter(|baseline: &Self| baseline.version == VERSION)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every key is a string")
    }

    /// Resolves the pending write of `path`, whose current hash is `found`. Returns whether the write took place.
    pub fn resolve_pending(&mut self, path: &str, found: Option<&str>) -> bool {
        let written = self.pending.remove(path).filter(|pending| Some(&pending.written[..]) == found);
        written.map(|pending| self.files.insert(path.into(), pending.record)).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_parses_and_a_pending_write_counts_only_if_it_took_place() {
        let stored = SeedBaseline::parse(include_bytes!("../../../tests/fixtures/seed-v1.json")).unwrap();
        let path = "/home/agent/.codex/AGENTS.md";
        assert!(stored.files["/home/agent/.codex/config.toml"].keys.is_some());

        let (mut written, mut cut) = (stored.clone(), stored);
        assert!(written.resolve_pending(path, Some("new")) && !cut.resolve_pending(path, Some("old")));
        assert_eq!((&written.files[path].hash[..], &cut.files[path].hash[..]), ("new", "old"));
        assert_eq!(SeedBaseline::parse(br#"{"version":2,"files":{}}"#), None);
    }
}
