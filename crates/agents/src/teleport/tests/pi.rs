use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent::Pi;
use crate::testing::messages;

fn transcript(side: &TestSide) -> String {
    format!(".pi/agent/sessions/-{}--/2026-01-31T23-59-59-000Z_{ID}.jsonl", side.dir.to_string().replace('/', "-"))
}

fn header(id: &str, cwd: &str) -> String {
    lines(&[json!({ "type": "session", "version": 3, "id": id, "timestamp": "t", "cwd": cwd, "parentSession": "/p" })])
}

#[test]
fn each_side_has_a_first_line_of_its_own() {
    let (host, guest) = sides();
    let begun = header(ID, host.dir.to_str().unwrap()) + "{\"n\":1}\n";
    host.append(&transcript(&host), &begun);
    assert_eq!((host.moves(Pi, &guest), host.moves(Pi, &guest)), (1, 0));
    let offered = host.with_store(Pi, |local| local.sender(ID).unwrap().unwrap().offer.parts.remove(0));
    assert!(!offered.header.contains("parentSession"));
    let moved = json!({ "type": "session", "version": 3, "id": ID, "timestamp": "t", "cwd": guest.dir.to_str() });
    assert_eq!(guest.records(&transcript(&guest)), [moved, json!({ "n": 1 })]);

    guest.home.write(&transcript(&guest), &(header(ID, "/") + "{\"n\":1}\n{\"n\":2}\n"));
    assert_eq!(guest.moves(Pi, &host), 1);
    assert_eq!(host.read(&transcript(&host)), begun + "{\"n\":2}\n");
}

#[test]
fn the_users_session_directory_is_used_and_a_foreign_first_line_is_refused() {
    let (host, guest) = sides();
    host.append(".pi/agent/settings.json", r#"{"sessionDir": "~/talks"}"#);
    guest.append(&transcript(&guest), &header(OTHER_ID, "/"));
    assert!(messages(&guest.teleport(Pi, &host)).contains("its first record is of another conversation"));
    guest.home.write(&transcript(&guest), &header(ID, "/"));
    assert_eq!((guest.moves(Pi, &host), host.names("talks").len()), (1, 1));
    assert_eq!(host.select(Pi, None).unwrap(), ID);
}
