use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent::Copilot;
use crate::testing::messages;

fn file(name: &str) -> String {
    format!(".copilot/session-state/{ID}/{name}")
}

fn begin(side: &TestSide, more: &str) {
    side.append(
        &file("events.jsonl"),
        &lines(&[json!({ "type": "session.start", "data": { "sessionId": ID }, "id": "1" })]),
    );
    side.append(&file("workspace.yaml"), &format!("id: {ID}\r\ncwd: {}\r\n{more}", side.dir));
}

fn skill() -> String {
    lines(&[
        json!({ "type": "skill.invoked", "data": { "content": "\"allowedTools\"", "allowedTools": ["shell"] }, "id": "2" }),
    ])
}

#[test]
fn the_receiver_writes_its_own_workspace_file_and_takes_back_the_permissions() {
    let (host, guest) = sides();
    begin(&guest, "name: |-\n  two: lines\n  \"here\"\nuser_named: true\nmc_task_id: 7\nsummary_count: 1\n  cwd: /\n");
    for name in
        ["plan.md", "session.db", "files/a/b.jsonl", "extensions/a/extension.mjs", "rewind-file-snapshots/index.json"]
    {
        guest.append(&file(name), "text");
    }
    guest.append(
        &file("events.jsonl"),
        &lines(&[json!({ "type": "session.schedule_created", "data": { "id": 4 }, "id": "2" })]),
    );
    assert_eq!((guest.moves(Copilot, &host), guest.moves(Copilot, &host)), (4, 0));
    assert_eq!(host.names(&file("")), ["events.jsonl", "files", "plan.md", "session.db", "workspace.yaml"]);
    let workspace = host.read(&file("workspace.yaml"));
    let workspace: Vec<_> = workspace.lines().filter(|line| !line.starts_with("updated_at: 2")).collect();
    let dir = &host.dir;
    assert_eq!(
        workspace.join(", "),
        format!(r#"id: "{ID}", cwd: "{dir}", git_root: "{dir}", name: "two: lines \"here\"", user_named: true"#)
    );
    let events = host.records(&file("events.jsonl"));
    assert!(events.windows(2).skip(1).all(|pair| pair[1]["parentId"] == pair[0]["id"]));
    assert_eq!(events[2]["data"]["allowAllPermissions"], false);
    assert_eq!([&events[6]["type"], &events[6]["data"]["id"]], [&json!("session.schedule_cancelled"), &json!(4)]);
}

#[test]
fn the_tools_that_a_skill_allowed_stay_on_their_own_side() {
    let (host, guest) = sides();
    let grants = |side: &TestSide| side.read(&file("events.jsonl")).matches(r#""allowedTools":"#).count();
    begin(&host, "");
    host.append(&file("events.jsonl"), &skill());
    let before = host.read(&file("events.jsonl"));
    assert_eq!((host.moves(Copilot, &guest), grants(&guest)), (1, 0));
    guest.append(&file("events.jsonl"), &skill());
    assert_eq!((guest.moves(Copilot, &host), grants(&host)), (1, 1));
    assert!(host.read(&file("events.jsonl")).starts_with(&before));
    assert_eq!(guest.moves(Copilot, &host), 0);

    guest.append(&file("events.jsonl"), &skill().replace(r#""allowedTools":"#, r#""allowed\u0054ools":"#));
    assert!(messages(&guest.teleport(Copilot, &host)).contains("could allow tools here"));
}

#[test]
fn a_scheduled_prompt_that_cannot_be_cancelled_is_refused() {
    let (host, guest) = sides();
    begin(&guest, "");
    guest.append(&file("events.jsonl"), "{\"type\":\"session.schedule_created\",\"data\":{\"id\":4.0}}\n");
    assert!(messages(&guest.teleport(Copilot, &host)).contains("cannot be cancelled"));
}
