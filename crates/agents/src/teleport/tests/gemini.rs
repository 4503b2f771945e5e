use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent::Gemini;

const CHAT: &str = "chats/session-2026-01-31T23-59-aaaaaaaa.jsonl";

fn begin(side: &TestSide, project: &str, id: &str) {
    side.append(&format!(".gemini/tmp/{project}/.project_root"), side.dir.to_str().unwrap());
    let records =
        [json!({ "sessionId": id, "projectHash": "h", "kind": "main" }), json!({ "id": "1", "type": "gemini" })];
    side.append(&format!(".gemini/tmp/{project}/{CHAT}"), &lines(&records));
}

#[test]
fn a_conversation_arrives_whole_under_a_name_that_no_other_directory_has() {
    let (host, guest) = sides();
    begin(&host, "app", ID);
    let own = [
        format!("chats/{ID}/{THIRD_ID}.jsonl"),
        format!("tool-outputs/session-{ID}/a.txt"),
        format!("tool-outputs/session-{THIRD_ID}/a.txt"),
        format!("{ID}/plans/a.md"),
    ];
    let others = [format!("tool-outputs/session-{OTHER_ID}/a.txt"), "shell_history".into()];
    own.iter().chain(&others).for_each(|name| host.append(&format!(".gemini/tmp/app/{name}"), "{}\n"));
    guest.append(".gemini/history/ws/.project_root", "/other/ws");
    guest.append(".gemini/projects.json", r#"{"projects": {"/third/ws": "ws-1"}}"#);

    assert_eq!((host.moves(Gemini, &guest), host.moves(Gemini, &guest)), (5, 0));
    assert_eq!(guest.read(".gemini/tmp/ws-2/.project_root"), guest.dir.to_str().unwrap());
    own.iter().for_each(|name| assert_eq!(guest.read(&format!(".gemini/tmp/ws-2/{name}")), "{}\n"));
    assert!(guest.records(&format!(".gemini/tmp/ws-2/{CHAT}"))[2].to_string().contains(".gemini/tmp/ws-2/"));
    assert_eq!(guest.select(Gemini, None).unwrap(), ID);
}

#[test]
fn a_returning_conversation_keeps_its_id_and_adds_no_directory() {
    let (host, guest) = sides();
    begin(&guest, "ws", ID);
    guest.append(
        &format!(".gemini/tmp/ws/{CHAT}"),
        &lines(&[json!({ "$set": { "sessionId": OTHER_ID, "directories": ["/"] } })]),
    );
    assert_eq!(guest.moves(Gemini, &host), 1);
    let set = &host.records(&format!(".gemini/tmp/app/{CHAT}"))[3]["$set"];
    assert_eq!([&set["sessionId"], &set["directories"]], [&json!(ID), &json!([])]);
}

#[test]
fn a_conversation_in_the_old_format_is_named_and_not_passed_over() {
    let (host, guest) = sides();
    guest.append(".gemini/tmp/ws/.project_root", guest.dir.to_str().unwrap());
    guest.append(
        ".gemini/tmp/ws/chats/session-1-aaaaaaaa.json",
        &format!("{:#}", json!({ "sessionId": ID, "messages": [{ "type": "gemini" }] })),
    );
    let (brought, said) = host.bring_back(&guest, true);
    assert!(brought.has_work() && said.contains("it has an old format"), "{said}");
}

#[test]
fn a_start_is_no_conversation_and_an_id_may_not_begin_like_another() {
    let (host, guest) = sides();
    let prompt = |text: &str| lines(&[json!({ "id": text, "type": "user", "content": [{ "text": text }] })]);
    let chat = format!(".gemini/tmp/ws/{CHAT}");
    begin(&guest, "ws", ID);
    guest.home.write(&chat, &(lines(&[json!({ "sessionId": ID })]) + &prompt("<session_context>")));
    assert!(!host.bring_back(&guest, true).0.has_work());

    guest.append(&chat, &prompt("a question"));
    begin(&host, "app", &ID.replace('1', "9"));
    assert!(host.bring_back(&guest, false).1.contains("its id begins like that of"));
}
