//! Finding a project's newest conversation, and bringing all of them back.

use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent;
use crate::teleport::bring_back::{BroughtBack, ReturnOutcome::*};
use crate::teleport::select::find;

/// Begins a conversation in a directory of the home, and returns its file.
pub fn begin(side: &TestSide, agent: Agent, id: &str, dir: &str) -> String {
    side.home.write(&format!("{dir}/file"), "");
    let cwd = side.home.path.join(dir).to_string();
    let (name, first) = match agent {
        Agent::Codex => (rollout(id), json!({ "payload": { "id": id, "cwd": cwd } })),
        Agent::Claude => {
            (format!("{}/{id}.jsonl", claude_project(side, dir)), json!({ "cwd": cwd, "permissionMode": "" }))
        }
        _ => (format!(".pi/agent/sessions/a/1_{id}.jsonl"), json!({ "type": "session", "id": id, "cwd": cwd })),
    };
    side.append(&name, &lines(&[first]));
    name
}

fn described(brought: &BroughtBack) -> Vec<String> {
    let all = brought.conversations.iter();
    all.map(|it| format!("{} {:.8} /{} {:?}", it.agent.name(), it.id, it.subdir.as_ref().display(), it.outcome))
        .collect()
}

#[test]
fn the_newest_conversation_may_be_of_any_agent_and_subdirectory_but_not_of_a_sibling() {
    let (host, _) = sides();
    let find = |agent, id| {
        let found = host.home.as_endpoint(true, |endpoint| find(endpoint, &host.dir, agent, id));
        let found = found.map(|found| found.map(|it| format!("{} /{}", it.agent.name(), it.subdir.as_ref().display())));
        found.map_or_else(|error| error.message, Option::unwrap_or_default)
    };
    assert_eq!(find(None, None), "");
    host.backdate(&begin(&host, Agent::Codex, ID, "app"), 30);
    host.backdate(&begin(&host, Agent::Claude, OTHER_ID, "app/web"), 20);
    // Claude Code gives this the same name as the subdirectory.
    begin(&host, Agent::Claude, THIRD_ID, "app-web");
    assert_eq!([find(None, None), find(Some(Agent::Codex), None)], ["claude /web", "codex /"]);
    assert_eq!([find(None, Some("AAAAB")), find(None, Some(THIRD_ID))], ["claude /web", "claude /"]);
    assert!(find(None, Some("aaaa")).starts_with("several conversations begin with `aaaa`"));
    assert!(find(None, Some("f")).starts_with("no agent has a conversation `f`"));
    assert!(find(Some(Agent::Codex), Some("f")).contains(&format!("the nearest are {ID}")));
}

#[test]
fn all_of_a_project_comes_back_and_one_that_has_diverged_stops_nothing() {
    let (host, guest) = sides();
    let diverging = begin(&host, Agent::Codex, ID, "app");
    host.moves(Agent::Codex, &guest);
    assert!(!host.bring_back(&guest, true).0.has_work());
    host.append(&diverging, "{\"host\":1}\n");
    assert!(!host.bring_back(&guest, true).0.has_work());
    guest.append(&diverging, "{\"box\":1}\n");
    guest.backdate(&diverging, 10);

    host.home.write("app/web/file", "");
    std::os::unix::fs::symlink("/", host.dir.join("link")).unwrap();
    let writing = begin(&guest, Agent::Codex, OTHER_ID, "ws");
    guest.append(&writing, "{\"torn\":");
    guest.backdate(&writing, 9);
    guest.backdate(&begin(&guest, Agent::Claude, ID, "ws/web"), 8);
    guest.backdate(&begin(&guest, Agent::Pi, ID, "ws/link"), 7);
    for agent in [Agent::Codex, Agent::Claude, Agent::Pi] {
        begin(&guest, agent, THIRD_ID, "ws-web");
    }
    // The box has a project of its own at the host's path.
    begin(&guest, Agent::Pi, OTHER_ID, host.dir.to_str().unwrap());

    let expected = [
        "codex aaaaaaaa / Blocked",
        "codex aaaabbbb / Changed",
        "claude aaaaaaaa /web Changed",
        "pi aaaaaaaa / Changed",
    ];
    assert_eq!(described(&host.bring_back(&guest, true).0), expected);
    assert_eq!(host.names(""), [".codex", ".local", "app"]);
    let (brought, said) = host.bring_back(&guest, false);
    assert_eq!(described(&brought), expected);
    assert!(said.contains("gone on differently") && said.lines().count() == 1, "{said}");
    assert!(brought.conversations[0].resume.is_none());
    assert!(brought.conversations[2].resume.as_ref().unwrap().contains(&host.dir.join("web").to_string()));
    let in_subdir = host.home.as_endpoint(true, |endpoint| find(endpoint, &host.dir, Some(Agent::Claude), None));
    assert_eq!(in_subdir.unwrap().unwrap().subdir.as_bytes(), b"web");

    guest.append(&writing, "1}\n");
    let outcomes: Vec<_> = host.bring_back(&guest, false).0.conversations.iter().map(|it| it.outcome).collect();
    assert_eq!(outcomes, [Unchanged, Unchanged, Blocked, Changed]);
    assert_eq!(host.read(&writing), guest.read(&writing));
}

#[test]
fn the_newest_conversation_in_the_box_is_the_newest_here_afterwards() {
    for (older, newer) in [(Agent::Claude, Agent::Pi), (Agent::Pi, Agent::Claude)] {
        let (host, guest) = sides();
        guest.backdate(&begin(&guest, older, ID, "ws"), 20);
        guest.backdate(&begin(&guest, newer, OTHER_ID, "ws"), 10);
        host.bring_back(&guest, false);
        let found = host.home.as_endpoint(true, |endpoint| find(endpoint, &host.dir, None, None));
        assert_eq!(found.unwrap().unwrap().agent, newer);
    }
}

#[test]
fn a_conversation_that_is_refused_stops_nothing() {
    let (host, guest) = sides();
    let impostor = begin(&guest, Agent::Codex, ID, "ws");
    guest.home.write(&impostor, &guest.read(&impostor).replace(ID, OTHER_ID));
    begin(&guest, Agent::Pi, ID, "ws");
    let (brought, said) = host.bring_back(&guest, false);
    assert_eq!(described(&brought), ["codex aaaaaaaa / Blocked", "pi aaaaaaaa / Changed"]);
    assert!(said.contains("its first record is of another conversation"), "{said}");
}
