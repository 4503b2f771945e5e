//! Keeps the permissions that Copilot CLI restores from a conversation's events from crossing to the other side.
//!
//! No flag overrides them. Most are taken back by a later event, which the receiver adds. The tools that a skill has
//! allowed are not, so the sender strikes them out, and the host refuses events that still have them.

use std::collections::BTreeSet;
use std::io;
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::pattern::Regex;
use crate::teleport::bytes::FileBytes;
use crate::teleport::records::{self, ScannedRecord, local_record, word_pattern};

const GRANT_KEY: &[u8] = br#""allowedTools""#;
/// What the key is overwritten with. It has the same length, so that no offset in the file changes.
pub const STRUCK_KEY: &[u8] = br#""allowedThere""#;
static GRANT: LazyLock<Regex> = LazyLock::new(|| word_pattern("allowedTools"));
static SCHEDULE: LazyLock<Regex> = LazyLock::new(|| word_pattern(r"session\.schedule_(?:created|cancelled)"));

fn is_grant(event: &Value) -> bool {
    event["type"].as_str().is_some_and(|kind| kind.starts_with("skill.")) && event["data"].get("allowedTools").is_some()
}

/// Returns the offset of each key by which a skill allows tools.
pub fn grant_offsets(events: &FileBytes) -> io::Result<Vec<u64>> {
    let mut offsets = Vec::new();
    records::scan(events, &GRANT, |record| {
        let line = record.line.filter(|_| record.value().is_some_and(|event| is_grant(&event))).unwrap_or_default();
        let found = line.windows(GRANT_KEY.len()).position(|part| part == GRANT_KEY);
        offsets.extend(found.map(|at| record.offset + at as u64));
    })?;
    Ok(offsets)
}

/// Checks the events that a box has added.
pub fn check(added: &FileBytes) -> io::Result<()> {
    let mut is_refused = false;
    records::scan(added, &GRANT, |record| is_refused |= record.value().is_none_or(|event| is_grant(&event)))?;
    if is_refused {
        return Err(io::Error::other("one of its events could allow tools here; continue it in the box"));
    }
    Ok(())
}

/// Returns the ids of the prompts that would be sent again and again, with no one there.
fn schedules(events: &FileBytes) -> io::Result<BTreeSet<u64>> {
    let mut ids = BTreeSet::new();
    records::scan(events, &SCHEDULE, |record: ScannedRecord<'_>| {
        let event = record.value().unwrap_or_default();
        match (event["type"].as_str(), event["data"]["id"].as_u64()) {
            (Some("session.schedule_created"), Some(id)) => drop(ids.insert(id)),
            (Some("session.schedule_cancelled"), Some(id)) => drop(ids.remove(&id)),
            _ => {}
        }
    })?;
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
