//! One file of a Codex conversation: what its name and its first record say.

use std::cell::OnceCell;

use boxhome_copy::archive::compression;
use boxhome_fs::AbsPath;
use serde::Deserialize;

use crate::teleport::store::{UUID_BYTES, is_uuid};
use crate::teleport::{bytes, records};

pub struct Rollout {
    /// The file's name, without any `.zst`.
    pub name: String,
    pub path: AbsPath,
    pub modified: i64,
    first: OnceCell<Option<RolloutPayload>>,
}

#[derive(Deserialize)]
pub struct RolloutRecord {
    pub payload: RolloutPayload,
}

#[derive(Deserialize)]
pub struct RolloutPayload {
    pub id: Option<String>,
    pub cwd: Option<String>,
    pub model_provider: Option<String>,
    pub history_base: Option<HistoryBase>,
    parent_thread_id: Option<String>,
    #[serde(default)]
    source: serde_json::Value,
}

/// The beginning of another rollout, which a fork continues.
#[derive(Deserialize)]
pub struct HistoryBase {
    pub thread_id: String,
    #[serde(default)]
    pub end_byte_offset: u64,
}

impl RolloutPayload {
    pub fn is_subagent(&self) -> bool {
        self.source.get("subagent").is_some()
    }

    /// Returns the id of the conversation that started this subagent.
    pub fn parent(&self) -> Option<&str> {
        self.parent_thread_id.as_deref().or(self.source["subagent"]["thread_spawn"]["parent_thread_id"].as_str())
    }
}

impl Rollout {
    pub fn new(name: String, path: AbsPath, modified: i64) -> Self {
        Self { name, path, modified, first: OnceCell::new() }
    }

    pub fn first(&self) -> Option<&RolloutPayload> {
        let read = || records::first_record::<RolloutRecord>(compression::decoder(bytes::open(&self.path).ok()?).ok()?);
        self.first.get_or_init(|| read().map(|record| record.payload)).as_ref()
    }
}

/// Returns the ids in a rollout's file name: the conversation's, then the file's own if the conversation has several.
pub fn ids_in_name(name: &str) -> Vec<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    let stem = name.strip_suffix(".jsonl").filter(|_| is_plain && name.starts_with("rollout-")).unwrap_or_default();
    (0..stem.len()).filter_map(|at| stem.get(at..at + UUID_BYTES)).filter(|text| is_uuid(text)).collect()
}

pub fn has_id(name: &str, id: &str) -> bool {
    name.contains(id) && ids_in_name(name).contains(&id)
}
