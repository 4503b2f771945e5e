//! A box that knows the id or the directory of another project's conversation.

use boxhome_fs::RelPath;
use serde_json::json;

use super::handback::begin;
use super::side::*;
use crate::teleport::agent::Agent::{self, Claude, Codex, Pi};
use crate::teleport::comparison::OfferReason;
use crate::teleport::exchanged;
use crate::testing::messages;

const IS_FOREIGN: &str = "belongs to another project here";

fn turn(dir: &str) -> String {
    lines(&[json!({ "type": "turn_context", "payload": { "cwd": dir, "model": "m" } })])
}

#[test]
fn another_projects_conversation_comes_back_only_if_the_user_has_sent_it() {
    for agent in [Codex, Claude, Pi] {
        let (host, guest) = sides();
        let original = begin(&host, agent, ID, "other");
        let before = host.read(&original);
        host.moves(agent, &guest);
        let copy = guest.with_store(agent, |local| local.list(i64::MIN).unwrap().remove(0).location);
        guest.append(copy.to_str().unwrap(), &turn(guest.dir.to_str().unwrap()));
        let (brought, said) = host.bring_back(&guest, true);
        assert!(brought.has_work() && said.is_empty(), "{said}");

        std::fs::remove_dir_all(host.home.path.join(".local")).unwrap();
        guest.append(&format!(".claude/tasks/{ID}/1.json"), "{}");
        assert!(host.bring_back(&guest, false).1.contains(IS_FOREIGN), "{agent:?}");
        assert!(messages(&guest.teleport_edited(agent, &host, OfferReason::Newest, |_| {})).contains(IS_FOREIGN));
        assert!(host.read(&original) == before && host.names(".claude/tasks").is_empty());
        assert!(guest.moves(agent, &host) > 0);
    }
}

#[test]
fn a_rollout_cannot_build_on_or_join_another_projects() {
    let (host, guest) = sides();
    let other = host.home.path.join("other").to_string();
    host.append(&begin(&host, Codex, OTHER_ID, "other"), &turn(&other));
    let offer = |payload| {
        guest.home.write(&rollout(ID), &lines(&[json!({ "payload": payload })]));
        messages(&guest.teleport(Codex, &host))
    };
    for payload in [json!({ "id": ID, "parent_thread_id": OTHER_ID }), json!({ "id": ID, "cwd": other })] {
        assert!(offer(payload).contains("would file it under another project"));
    }
    // An empty copy of the parent is a prefix of the host's, which the next teleport would send with the fork.
    guest.append(&rollout(OTHER_ID), "");
    assert!(offer(json!({ "id": ID, "history_base": { "thread_id": OTHER_ID } })).contains(IS_FOREIGN));
    assert_eq!(host.home.read(&rollout(ID)), None);
    let upper = OTHER_ID.to_uppercase();
    assert!(host.refusal(Codex, &upper, &[&format!("rollout-1-{upper}.jsonl")]).contains("is no file of one"));

    guest.home.write(&rollout(ID), &(lines(&[json!({ "payload": { "id": ID, "cwd": other } })]) + &turn("/")));
    guest.moves(Codex, &host);
    let newest = host.with_store(Codex, |local| local.select(None, &[&host.home.path.join("other")]).unwrap());
    assert_eq!(newest.offer.id, OTHER_ID);
}

#[test]
fn a_subdirectory_does_not_stand_for_a_sibling_with_the_same_flattened_name() {
    let (host, guest) = sides();
    host.home.write("app-web/file", "");
    host.home.write("app/web/file", "");
    for side in [&host, &guest] {
        std::fs::remove_dir_all(side.dir.join(".git")).unwrap();
    }
    for agent in [Codex, Claude, Pi] {
        begin(&guest, agent, ID, "ws/web");
    }
    guest.append(&format!("{}/memory/MEMORY.md", claude_project(&guest, "ws/web")), "planted");
    let (brought, said) = host.bring_back(&guest, false);
    let in_subdir = brought.conversations.iter().filter(|one| one.subdir != RelPath::default());
    assert_eq!(in_subdir.map(|one| one.agent).collect::<Vec<Agent>>(), [Codex]);
    assert!(said.contains("could be another project's") && said.lines().count() == 1, "{said}");
    assert!(host.names(&claude_project(&host, "app-web")).is_empty());
}

#[test]
fn version_1_of_the_record_of_exchanges_is_read() {
    let (host, _) = sides();
    let fixture = include_str!("../../../../../tests/fixtures/conversation-v1.json");
    host.append(&format!(".local/state/boxhome/conversations/{ID}.json"), fixture);
    assert_eq!(host.with_store(Codex, |local| exchanged::dirs(&local.context, ID)), ["/home/me/app"]);
}
