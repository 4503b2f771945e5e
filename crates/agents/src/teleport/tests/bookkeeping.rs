//! What the agents append when they quit, or open a conversation without a turn.

use serde_json::{Value, json};

use super::side::*;
use crate::teleport::agent::Agent::{self, Claude, Codex, Copilot, Gemini};
use crate::teleport::comparison::OfferReason;
use crate::testing::messages;

const AGENTS: [Agent; 4] = [Claude, Codex, Copilot, Gemini];

fn transcript(agent: Agent, side: &TestSide) -> String {
    let project = side.dir.file_name().unwrap().display();
    match agent {
        Claude => claude_transcript(side, ID),
        Codex => rollout(ID),
        Copilot => format!(".copilot/session-state/{ID}/events.jsonl"),
        _ => format!(".gemini/tmp/{project}/chats/session-2026-01-31T23-59-aaaaaaaa.jsonl"),
    }
}

fn add(agent: Agent, side: &TestSide, records: &[Value]) {
    side.append(&transcript(agent, side), &lines(records));
}

fn read(agent: Agent, side: &TestSide) -> String {
    side.read(&transcript(agent, side))
}

fn take_turn(agent: Agent, side: &TestSide, text: &str) {
    let cwd = side.dir.to_str();
    let records = match agent {
        Claude => vec![
            json!({ "parentUuid": null, "type": "user", "message": text, "uuid": THIRD_ID, "cwd": cwd, "slug": "a" }),
            json!({ "type": "last-prompt", "lastPrompt": text, "leafUuid": THIRD_ID, "sessionId": ID }),
            json!({ "type": "permission-mode", "permissionMode": "auto", "sessionId": ID }),
        ],
        Codex => vec![
            json!({ "type": "turn_context", "payload": { "cwd": cwd, "model": "m" } }),
            json!({ "type": "event_msg", "payload": { "type": "task_complete", "last_agent_message": text } }),
        ],
        Copilot => vec![json!({ "type": "user.message", "data": { "content": text }, "id": text })],
        _ => vec![json!({ "id": text, "type": "gemini", "content": text }), json!({ "$set": { "lastUpdated": text } })],
    };
    add(agent, side, &records);
}

/// Opens the conversation and quits. The records differ by `mark`.
fn quit(agent: Agent, side: &TestSide, mark: &str) {
    let settings = json!({ "model": "m", "cwd": mark });
    let records = match agent {
        Claude => vec![
            json!({ "type": "custom-title", "customTitle": mark, "sessionId": ID }),
            json!({ "type": "mode", "mode": "normal", "sessionId": ID }),
            json!({ "type": "atis-latch", "atis": "", "sessionId": ID }),
            json!({ "type": "api-request-route", "provider": "customEndpoint", "credential": "key", "sessionId": ID }),
            json!({ "type": "cost-state", "sessionId": ID, "totalCostUSD": 0.1, "modelUsage": {} }),
        ],
        Codex => vec![
            json!({ "type": "event_msg", "payload": { "type": "thread_settings_applied", "thread_settings": settings } }),
        ],
        Copilot => vec![json!({ "type": "session.shutdown", "data": { "accountingSnapshot": {} }, "id": mark })],
        _ => vec![
            json!({ "$set": { "sessionId": ID } }),
            json!({ "$patch": { "updates": [{ "id": "first", "content": [{ "text": "first" }] }] } }),
            json!({ "$set": { "lastUpdated": mark } }),
        ],
    };
    add(agent, side, &records);
}

/// Returns a host and a box that have a conversation of one turn.
fn handed_off(agent: Agent) -> (TestSide, TestSide) {
    let (host, guest) = sides();
    match agent {
        Claude => {}
        Codex => add(agent, &host, &[json!({ "payload": { "id": ID, "cwd": host.dir.to_str() } })]),
        Copilot => {
            host.append(&format!(".copilot/session-state/{ID}/workspace.yaml"), &format!("cwd: {}\n", host.dir));
            add(agent, &host, &[json!({ "type": "session.start", "data": { "sessionId": ID }, "id": "1" })]);
        }
        _ => {
            host.append(".gemini/tmp/app/.project_root", host.dir.to_str().unwrap());
            add(agent, &host, &[json!({ "sessionId": ID, "kind": "main" })]);
        }
    }
    take_turn(agent, &host, "first");
    let before = read(agent, &host);
    assert_eq!(host.moves(agent, &guest), 1);
    assert!(read(agent, &guest).starts_with(&before));
    (host, guest)
}

/// Returns the records that the host has saved of its transcript.
fn saved(agent: Agent, host: &TestSide) -> String {
    let dir = host.home.path.join(transcript(agent, host)).parent().unwrap();
    let dir = format!(".local/state/boxhome/replaced{dir}");
    host.names(&dir).iter().map(|name| host.read(&format!("{dir}/{name}"))).collect()
}

#[test]
fn bookkeeping_gives_way_to_the_other_sides_turns_and_the_host_saves_its_own() {
    for agent in AGENTS {
        let (host, guest) = handed_off(agent);
        // The host's copy is the longer one.
        (0..20).for_each(|_| quit(agent, &host, "quit-here"));
        take_turn(agent, &guest, "second");
        assert!(host.bring_back(&guest, true).0.has_work());
        assert_eq!(host.bring_back(&guest, false).1, "");
        assert!(read(agent, &host).starts_with(&read(agent, &guest)));
        assert_eq!(saved(agent, &host).matches("quit-here").count(), 20);

        quit(agent, &guest, "quit-there");
        quit(agent, &host, "quit-again");
        take_turn(agent, &host, "third");
        assert_eq!(host.moves(agent, &guest), 1);
        assert!(read(agent, &guest).starts_with(&read(agent, &host)));
    }
}

#[test]
fn bookkeeping_alone_is_no_work_and_replaces_nothing() {
    for agent in AGENTS {
        let (host, guest) = handed_off(agent);
        let has_work = || host.bring_back(&guest, true).0.has_work();
        quit(agent, &guest, "quit-there");
        assert!(!has_work());
        quit(agent, &host, "quit-here");
        let before = read(agent, &host);
        assert_eq!((has_work(), guest.moves(agent, &host), host.moves(agent, &guest)), (false, 0, 0));
        assert_eq!(read(agent, &host), before);
        take_turn(agent, &host, "second");
        assert!(!has_work());
    }
}

#[test]
fn nothing_is_saved_if_the_box_has_the_hosts_bookkeeping_too() {
    let (host, guest) = handed_off(Claude);
    take_turn(Claude, &guest, "second");
    assert_eq!((guest.moves(Claude, &host), &saved(Claude, &host)[..]), (1, ""));
}

#[test]
fn a_turn_or_an_unknown_record_before_the_bookkeeping_still_diverges() {
    let changes: [fn(Agent, &TestSide); 3] = [
        |agent, host| take_turn(agent, host, "the host's"),
        |agent, host| add(agent, host, &[json!({ "type": "unknown", "$patch": {} })]),
        |agent, host| add(agent, host, &[json!({ "$set": { "lastUpdated": "", "messages": [] } })]),
    ];
    for (agent, change) in AGENTS.into_iter().flat_map(|agent| changes.map(|change| (agent, change))) {
        let (host, guest) = handed_off(agent);
        change(agent, &host);
        quit(agent, &host, "quit-here");
        take_turn(agent, &guest, "second");
        let before = read(agent, &host);
        assert!(host.bring_back(&guest, false).1.contains("gone on differently"));
        // It does not help a box to misstate where its own bookkeeping begins.
        for start in [0, before.len() as u64, u64::MAX] {
            guest.teleport_edited(agent, &host, OfferReason::Named, |offer| offer.parts[0].appended_at = Some(start));
        }
        assert_eq!(read(agent, &host), before);
    }
}

#[test]
fn bookkeeping_stays_while_the_agent_has_it_open_or_a_fork_builds_on_it() {
    let (host, guest) = handed_off(Codex);
    quit(Codex, &host, "quit-here");
    take_turn(Codex, &guest, "second");
    let (before, lock) = (read(Codex, &host), format!(".codex/thread-writer-locks/{ID}.lock"));
    host.append(&lock, "");
    let lock = std::fs::File::open(host.home.path.join(lock)).unwrap();
    lock.lock().unwrap();
    assert!(messages(&guest.teleport(Codex, &host)).contains("has it open"));
    lock.unlock().unwrap();

    let base = json!({ "thread_id": ID, "end_byte_offset": before.len() });
    host.append(&rollout(OTHER_ID), &lines(&[json!({ "payload": { "id": OTHER_ID, "history_base": base } })]));
    assert!(messages(&guest.teleport(Codex, &host)).contains("gone on differently"));
    assert_eq!(read(Codex, &host), before);
}

#[test]
fn a_record_that_a_check_counted_on_is_never_replaced() {
    let (host, guest) = handed_off(Claude);
    let state = |worktree| json!({ "type": "worktree-state", "sessionId": ID, "worktreeSession": worktree });
    add(Claude, &guest, &[state(json!({ "worktreePath": "/" }))]);
    let outside = read(Claude, &guest);
    let left = state(Value::Null).to_string().replace('}', ",\"boxhome\":1}\n");
    guest.append(&transcript(Claude, &guest), &left);
    quit(Claude, &guest, "quit-there");
    assert_eq!(guest.moves(Claude, &host), 1);

    guest.home.write(&transcript(Claude, &guest), &outside);
    take_turn(Claude, &guest, "second");
    assert!(messages(&guest.teleport(Claude, &host)).contains("gone on differently"));
    assert!(read(Claude, &host).contains(&left));
}
