//! The local records of a rollout.
//!
//! `codex exec resume --last` looks for the directory in a rollout's last `turn_context`, and a resumed conversation
//! takes its directory and permissions from the last `thread_settings_applied`. The receiver adds one of each.

use std::io;
use std::sync::LazyLock;

use boxhome_fs::AbsPath;
use serde::Deserialize;
use serde_json::{Value, json};

use super::rollout::RolloutPayload;
use crate::pattern::Regex;
use crate::teleport::bytes::FileBytes;
use crate::teleport::permissions::codex::CodexPermissions;
use crate::teleport::records::{self, local_record, word_pattern};

static SETTINGS_TYPE: LazyLock<Regex> = LazyLock::new(|| word_pattern("turn_context|thread_settings_applied"));
const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// The settings that a conversation keeps when it is moved. Each is checked, since Codex would skip a record that it
/// cannot parse, and would then use the permissions of an earlier one.
#[derive(Default)]
struct KeptSettings {
    model: String,
    provider: Option<String>,
    effort: Option<&'static str>,
    is_planning: bool,
}

/// Returns `None` if no record has settings, so that Codex has nothing to restore.
fn last_settings(rollout: &FileBytes) -> io::Result<Option<KeptSettings>> {
    let mut kept: Option<KeptSettings> = None;
    records::scan(rollout, &SETTINGS_TYPE, |record| {
        let Some(record) = record.value() else {
            kept.get_or_insert_default();
            return;
        };
        let payload = &record["payload"];
        let settings = if record["type"] == "turn_context" { payload } else { &payload["thread_settings"] };
        let Some(model) = settings["model"].as_str() else {
            // Codex also reads a list in place of an object, by the order of its fields.
            if record.is_array() || payload.is_array() || settings.is_array() {
                kept.get_or_insert_default();
            }
            return;
        };
        let effort = settings["reasoning_effort"].as_str().or(settings["effort"].as_str());
        kept = Some(KeptSettings {
            model: model.into(),
            provider: settings["model_provider_id"].as_str().map(Into::into).or_else(|| kept.take()?.provider),
            effort: EFFORTS.into_iter().find(|known| Some(*known) == effort),
            is_planning: settings["collaboration_mode"]["mode"] == "plan",
        });
    })?;
    Ok(kept)
}

fn merged(mut object: Value, more: Value) -> Value {
    if let (Some(object), Value::Object(more)) = (object.as_object_mut(), more) {
        object.extend(more);
    }
    object
}

pub fn local_records(
    rollout: &FileBytes,
    first: &RolloutPayload,
    dir: &AbsPath,
    permissions: &CodexPermissions,
) -> io::Result<String> {
    #[derive(Deserialize)]
    struct NumberedRecord {
        ordinal: u64,
    }
    let Some(KeptSettings { model, provider, effort, is_planning }) = last_settings(rollout)? else {
        return Ok(String::new());
    };
    let cwd = dir.to_string_lossy();
    let mode = json!({
        "mode": if is_planning { "plan" } else { "default" },
        "settings": { "model": model, "reasoning_effort": effort },
    });
    let both = merged(permissions.recorded(), json!({ "cwd": cwd, "model": model, "collaboration_mode": mode }));
    let turn = json!({ "effort": effort, "summary": "auto", "sandbox_policy": { "type": "read-only" } });
    let thread = json!({
        "model_provider_id": provider.as_deref().or(first.model_provider.as_deref()).unwrap_or("openai"),
        "reasoning_effort": effort,
        "runtime_workspace_roots": [cwd],
    });
    let applied = json!({
        "type": "thread_settings_applied",
        "thread_id": first.id,
        "thread_settings": merged(both.clone(), thread),
    });
    let last = records::last_record::<NumberedRecord>(rollout);
    let record = |step: u64, kind: &str, payload: Value| {
        let ordinal = last.as_ref().map(|last| last.ordinal.saturating_add(step));
        let timestamp = records::timestamp();
        local_record(&[
            ("timestamp", json!(timestamp)),
            ("ordinal", json!(ordinal)),
            ("type", json!(kind)),
            ("payload", payload),
        ])
    };
    Ok(record(1, "turn_context", merged(both, turn)) + &record(2, "event_msg", applied))
}
