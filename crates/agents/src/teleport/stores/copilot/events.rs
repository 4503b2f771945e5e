//! Keeps the permissions that Copilot CLI restores from a conversation's events from crossing to the other side.
//!
//! No flag overrides them. Most are taken back by a later event, which the receiver adds. The tools that a skill has
//! allowed are not, so the receiver overwrites their key.

use std::collections::BTreeSet;
use std::io;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::pattern::Regex;
use crate::teleport::bytes::FileBytes;
use crate::teleport::mask::MaskRule;
use crate::teleport::records::{self, local_record, word_pattern};

const MAX_SCHEDULES: usize = 1000;
pub static GRANTS: MaskRule = MaskRule {
    candidates: LazyLock::new(|| word_pattern("allowedTools")),
    applies_to: is_grant,
    word: br#""allowedTools""#,
    replacement: br#""allowedThere""#,
    holds_in_box: true,
    refusal: "one of its events could allow tools here; continue it in the box",
};
static SCHEDULE: LazyLock<Regex> = LazyLock::new(|| word_pattern(r"session\.schedule_created"));

fn is_grant(event: &Value) -> bool {
    event["type"].as_str().is_some_and(|kind| kind.starts_with("skill.")) && event["data"].get("allowedTools").is_some()
}

/// Returns the ids of the prompts that were scheduled to be sent with no one there. A box's own cancellations are not
/// counted, since Copilot CLI would skip one that is malformed.
fn schedules(events: &FileBytes) -> io::Result<BTreeSet<u64>> {
    let (mut ids, mut is_complete) = (BTreeSet::new(), true);
    records::scan(events, &SCHEDULE, |record| {
        let event = record.value();
        if event.as_ref().is_none_or(|event| event["type"] == "session.schedule_created") {
            let id = event.and_then(|event| event["data"]["id"].as_u64()).filter(|_| ids.len() < MAX_SCHEDULES);
            is_complete &= id.is_some();
            ids.extend(id);
        }
    })?;
    if !is_complete {
        return Err(io::Error::other("it schedules a prompt that cannot be cancelled; continue it in the box"));
    }
    Ok(ids)
}

/// Returns the events that make Copilot CLI ask before it acts, in the `mode` that it starts in on this side.
pub fn local_records(events: &FileBytes, mode: &str, is_host: bool) -> io::Result<String> {
    #[derive(Deserialize)]
    struct CopilotEvent {
        id: String,
    }
    let manual = json!({
        "previousAllowAllPermissions": true,
        "allowAllPermissions": false,
        "previousAllowAllPermissionMode": "on",
        "allowAllPermissionMode": "off",
    });
    let mut added = vec![
        ("session.permissions_changed", manual),
        ("session.mode_changed", json!({ "previousMode": mode, "newMode": mode })),
    ];
    if is_host {
        added.push(("session.remote_steerable_changed", json!({ "remoteSteerable": false })));
        added.push(("subagent.deselected", json!({})));
        added.extend(schedules(events)?.into_iter().map(|id| ("session.schedule_cancelled", json!({ "id": id }))));
    }
    let mut parent = records::last_record(events).map(|last: CopilotEvent| last.id).unwrap_or_default();
    let record = |(kind, data): (&str, Value)| {
        let id = records::new_uuid(&parent);
        let parent = std::mem::replace(&mut parent, id.clone());
        let timestamp = records::timestamp();
        local_record(&[
            ("type", json!(kind)),
            ("data", data),
            ("id", json!(id)),
            ("timestamp", json!(timestamp)),
            ("parentId", json!(parent)),
        ])
    };
    Ok(added.into_iter().map(record).collect())
}
