//! Tells the records that hold no turn from the rest of a transcript.
//!
//! An agent appends *bookkeeping* when it quits or opens a conversation. At the end of a transcript it is sent like any
//! record, but it does not decide which side has continued, and it gives way to the other side's turns. Each rule lists
//! what is known to be bookkeeping, so any other record counts as a turn.
//!
//! The host's checks of a box's records must hold without any record that a rule lists. A record that takes back
//! something of the box's may therefore be listed only if `ConversationStore::localize` adds it again.

use std::io;

use serde_json::Value;

use super::bytes::FileBytes;
use super::records::{self, MAX_RECORD_BYTES};

/// Whether a record holds no turn.
pub type BookkeepingRule = fn(&Value) -> bool;

/// Returns the length of a complete transcript without the bookkeeping at its end.
pub fn start(bytes: &FileBytes, rule: BookkeepingRule) -> io::Result<u64> {
    // The search is bounded, since a box can write any amount of bookkeeping. What lies before it counts as a turn.
    let skipped = bytes.length().saturating_sub(MAX_RECORD_BYTES);
    let end = bytes.after(skipped);
    let mut length = end.length();
    while length > 0 {
        let line_start = records::line_start(&end, length - 1)?;
        let is_whole = line_start > 0 || skipped == 0;
        if !is_whole || !records::parse(&end.slice(line_start, length).to_vec()?).is_some_and(|it| rule(&it)) {
            break;
        }
        length = line_start;
    }
    Ok(skipped + length)
}

fn has_type(record: &Value, types: &[&str]) -> bool {
    record["type"].as_str().is_some_and(|kind| types.contains(&kind))
}

/// `worktree-state` is not listed, even as a local record, since a later one takes back a worktree outside the project.
pub fn of_claude(record: &Value) -> bool {
    const TYPES: [&str; 9] = [
        "agent-name",
        "ai-title",
        "api-request-route",
        "atis-latch",
        "cost-state",
        "custom-title",
        "last-prompt",
        "mode",
        "permission-mode",
    ];
    has_type(record, &TYPES) || (records::is_local(record) && record["type"] == "attachment")
}

/// Codex records its settings when it resumes a conversation with other ones than the last.
pub fn of_codex(record: &Value) -> bool {
    records::is_local(record)
        || (record["type"] == "event_msg" && record["payload"]["type"] == "thread_settings_applied")
}

pub fn of_copilot(record: &Value) -> bool {
    records::is_local(record) || has_type(record, &["session.resume", "session.shutdown"])
}

/// On resuming, Gemini CLI restates earlier messages in a `$patch`, which cannot add one. A `$set` of `messages` can.
pub fn of_gemini(record: &Value) -> bool {
    const SET_KEYS: [&str; 4] = ["lastUpdated", "memoryScratchpad", "sessionId", "summary"];
    let has_only = |value: &Value, keys: &[&str]| {
        value.as_object().is_some_and(|fields| !fields.is_empty() && fields.keys().all(|key| keys.contains(&&key[..])))
    };
    let is_plain_set = has_only(record, &["$set"]) && has_only(&record["$set"], &SET_KEYS);
    records::is_local(record) || is_plain_set || has_only(record, &["$patch"])
}
