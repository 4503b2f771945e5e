use serde_json::{Value, json};

use super::side::*;
use crate::teleport::agent::Agent::Codex;
use crate::testing::messages;

fn first_record(payload: Value) -> String {
    lines(&[json!({ "ordinal": 0, "type": "session_meta", "payload": payload })])
}

fn loose_turn(cwd: &str) -> String {
    let payload = json!({ "cwd": cwd, "model": "m", "effort": "high", "approval_policy": "never" });
    lines(&[json!({ "ordinal": 1, "type": "turn_context", "payload": payload })])
}

#[test]
fn the_newest_conversation_is_the_users_own_in_this_directory() {
    let (host, _) = sides();
    let dir = host.dir.to_str().unwrap();
    let cases = [
        (first_record(json!({ "cwd": dir })), true),
        (first_record(json!({ "cwd": "/elsewhere" })), false),
        (first_record(json!({ "cwd": "/elsewhere" })) + &loose_turn(dir), true),
        (first_record(json!({ "cwd": dir, "source": { "subagent": "review" } })), false),
    ];
    for (text, is_selected) in cases {
        host.home.write(&rollout(ID), &text);
        assert_eq!(host.select(Codex, None).is_ok(), is_selected, "{text}");
    }
}

#[test]
fn a_fork_brings_its_parent_and_its_own_subagents() {
    let (host, guest) = sides();
    host.append(&rollout(ID), &first_record(json!({ "id": ID, "history_base": { "thread_id": OTHER_ID } })));
    assert!(host.select(Codex, Some(ID)).unwrap_err().contains("which is gone"));
    host.append(&rollout(OTHER_ID), &first_record(json!({ "id": OTHER_ID })));
    let (grandchild, stranger) = (ID.replace('a', "d"), ID.replace('a', "e"));
    for (id, parent) in [(THIRD_ID, ID), (&grandchild, THIRD_ID), (&stranger, OTHER_ID)] {
        let source = json!({ "subagent": { "thread_spawn": { "parent_thread_id": parent } } });
        host.append(&rollout(id), &first_record(json!({ "id": id, "source": source })));
    }
    assert_eq!(host.moves(Codex, &guest), 4);
    for id in [ID, OTHER_ID, THIRD_ID, &grandchild] {
        assert_eq!(guest.read(&rollout(id)), host.read(&rollout(id)));
    }
}

#[test]
fn a_rollout_that_claims_another_id_is_not_written() {
    let (host, guest) = sides();
    guest.append(&rollout(ID), &first_record(json!({ "id": OTHER_ID })));
    assert!(messages(&guest.teleport(Codex, &host)).contains("its first record is of another conversation"));
    assert_eq!(host.home.read(&rollout(ID)), None);
}

#[test]
fn a_rollout_ends_with_this_sides_directory_and_permissions_however_the_box_spells_its_own() {
    let plain = loose_turn("/");
    let escaped = plain.replace("turn_context", r"turn_\u0063ontext");
    for (turn, effort) in
        [(&plain, json!("high")), (&escaped, json!("high")), (&plain.replace(r#""high""#, "5"), json!(null))]
    {
        let (host, guest) = sides();
        host.append(".codex/config.toml", "approval_policy = { granular = { rules = true } }");
        guest.append(&rollout(ID), &(first_record(json!({ "id": ID, "model_provider": "p" })) + turn));
        assert_eq!((guest.moves(Codex, &host), guest.moves(Codex, &host)), (1, 0));
        let records = host.records(&rollout(ID));
        assert_eq!([&records[2]["ordinal"], &records[3]["ordinal"]], [2, 3]);
        let thread = &records[3]["payload"]["thread_settings"];
        assert_eq!(
            [&thread["model"], &thread["model_provider_id"], &thread["reasoning_effort"]],
            [&json!("m"), &json!("p"), &effort]
        );
        for settings in [&records[2]["payload"], thread] {
            assert_eq!(settings["cwd"], host.dir.to_str().unwrap());
            assert_eq!(settings["approval_policy"], json!({ "granular": { "rules": true } }));
            assert_eq!(settings["approvals_reviewer"], "user");
            assert_eq!(settings["active_permission_profile"]["id"], ":read-only");
        }
    }
}

#[test]
fn local_records_that_a_fork_builds_on_travel_and_stay() {
    let (host, guest) = sides();
    let (child, parent) = (rollout(ID), rollout(OTHER_ID));
    guest.append(
        &parent,
        &(first_record(json!({ "id": OTHER_ID })) + &loose_turn("/") + "{\"local\":1,\"boxhome\":1}\n"),
    );
    let base = json!({ "thread_id": OTHER_ID, "end_byte_offset": guest.read(&parent).len() });
    guest.append(&child, &first_record(json!({ "id": ID, "history_base": base })));
    assert_eq!((guest.moves(Codex, &host), guest.moves(Codex, &host)), (2, 0));
    assert!(host.read(&parent).starts_with(&guest.read(&parent)));
}
