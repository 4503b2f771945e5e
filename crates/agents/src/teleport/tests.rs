//! Conversations moved between two temporary homes, and the parsers that the stores use.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::thread;

use boxhome_fs::RelPath;
use serde_json::{Value, json};

use super::request::ConversationPart;
use super::*;
use crate::testing::{TestHome, channel, messages};

const ID: &str = "aaaaaaaa-0000-4000-8000-000000000001";
const OTHER_ID: &str = "aaaabbbb-0000-4000-8000-000000000002";

fn work_dir() -> AbsPath {
    AbsPath::root().join("work/app")
}

fn transcript(id: &str) -> String {
    format!(".claude/projects/-work-app/{id}.jsonl")
}

fn rollout(id: &str) -> String {
    format!(".codex/sessions/2026/01/31/rollout-2026-01-31T23-59-59-{id}.jsonl")
}

fn first_record(payload: Value) -> String {
    format!("{}\n", json!({ "payload": payload }))
}

fn with_store<T>(home: &TestHome, agent: Agent, action: impl FnOnce(&Conversations<'_>) -> T) -> T {
    home.as_endpoint(true, |endpoint| action(&Conversations::open(endpoint, agent, &work_dir()).unwrap()))
}

/// Returns the id that `typed` selects, or the error's message.
fn select(home: &TestHome, agent: Agent, typed: Option<&str>) -> Result<String, String> {
    let sender = with_store(home, agent, |local| local.select(typed, &[&work_dir()]));
    sender.map(|sender| sender.offer.id).map_err(|error| error.message)
}

/// Sends the conversation `ID`, and returns the receiver's result.
fn transfer(agent: Agent, from: &TestHome, to: &TestHome) -> CopyResult {
    let sender = with_store(from, agent, |local| local.select(Some(ID), &[&work_dir()])).unwrap();
    let (near, far) = UnixStream::pair().unwrap();
    let mut result = CopyResult::default();
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut channel = channel(far);
            // The receiver's result is the one under test.
            let _ = from.as_endpoint(false, |endpoint| sender.send(endpoint, &mut channel));
            let _ = channel.close_output();
        });
        with_store(to, agent, |local| {
            let mut channel = channel(near);
            let receiver = ConversationReceiver::new(local.endpoint, &*local.store, &sender.offer).unwrap();
            receiver.receive(&mut channel, &mut result).unwrap();
            let _ = channel.close_output();
        });
    });
    result
}

#[test]
fn an_id_cannot_look_like_an_option_a_path_or_a_pattern() {
    for id in [ID, "ses_4Fx", "7"] {
        assert!(is_valid_id(id), "{id}");
    }
    for id in ["", "-x", "_x", "a/b", "..", "a*", "a b", &"a".repeat(129)] {
        assert!(!is_valid_id(id), "{id}");
    }
}

#[test]
fn a_conversation_is_selected_by_a_unique_prefix_of_its_id() {
    let home = TestHome::with_files(&[]);
    assert!(select(&home, Agent::Claude, None).unwrap_err().contains("has no conversations here"));
    [ID, OTHER_ID].iter().for_each(|id| home.write(&transcript(id), "{}\n"));
    assert_eq!(select(&home, Agent::Claude, Some("AAAAB")).unwrap(), OTHER_ID);
    assert!(select(&home, Agent::Claude, Some("aaaa")).unwrap_err().starts_with("several of"));
    assert!(select(&home, Agent::Claude, Some("")).unwrap_err().contains("has no conversation ``"));
    let typo = select(&home, Agent::Claude, Some("aaaabbbc")).unwrap_err();
    assert!(typo.contains(&format!("the nearest are {OTHER_ID} (this directory's")), "{typo}");
}

#[test]
fn the_newest_codex_conversation_is_the_users_own_in_this_directory() {
    let last_turn = format!("{}\n", json!({ "type": "turn_context", "payload": { "cwd": "/work/app" } }));
    let cases = [
        (first_record(json!({ "cwd": "/work/app" })), true),
        (first_record(json!({ "cwd": "/elsewhere" })), false),
        (first_record(json!({ "cwd": "/elsewhere" })) + &last_turn, true),
        (first_record(json!({ "cwd": "/work/app", "source": { "subagent": "review" } })), false),
    ];
    for (text, is_selected) in cases {
        let home = TestHome::with_files(&[(&rollout(ID), &text)]);
        assert_eq!(select(&home, Agent::Codex, None).is_ok(), is_selected, "{text}");
    }
}

#[test]
fn a_transcript_is_extended_only_by_complete_records() {
    let from = TestHome::with_files(&[(&transcript(ID), "{\"a\":1}\n{\"b\":2}\n{\"torn")]);
    let to = TestHome::with_files(&[(&transcript(ID), "{\"a\":1}\n")]);
    let first = transfer(Agent::Claude, &from, &to);
    assert_eq!((first.files, &messages(&first)[..]), (1, ""));
    assert_eq!(to.read(&transcript(ID)).unwrap(), "{\"a\":1}\n{\"b\":2}\n");
    let second = transfer(Agent::Claude, &from, &to);
    assert_eq!((second.files, second.unchanged), (0, 1));
}

#[test]
fn a_copy_that_is_longer_or_has_diverged_is_left_alone() {
    let cases = [
        ("{\"a\":1}\n{\"b\":2}\n{}\n", true, "and more"),
        ("{\"a\":1}\n{\"c\":3}\n", false, "gone on differently"),
        ("{\"c\":3}\n", false, "gone on differently"),
    ];
    let from = TestHome::with_files(&[(&transcript(ID), "{\"a\":1}\n{\"b\":2}\n")]);
    for (copy, is_success, message) in cases {
        let to = TestHome::with_files(&[(&transcript(ID), copy)]);
        let result = transfer(Agent::Claude, &from, &to);
        assert!(result.is_success() == is_success && messages(&result).contains(message), "{}", messages(&result));
        assert_eq!(to.read(&transcript(ID)).unwrap(), copy);
    }
}

#[test]
fn a_codex_fork_brings_its_parent() {
    let fork = first_record(json!({ "id": ID, "history_base": { "thread_id": OTHER_ID } }));
    let (from, to) = (TestHome::with_files(&[(&rollout(ID), &fork)]), TestHome::with_files(&[]));
    assert!(select(&from, Agent::Codex, Some(ID)).unwrap_err().contains("which is gone"));
    from.write(&rollout(OTHER_ID), &first_record(json!({ "id": OTHER_ID })));
    assert_eq!(transfer(Agent::Codex, &from, &to).files, 2);
    assert_eq!(to.read(&rollout(OTHER_ID)), from.read(&rollout(OTHER_ID)));
}

#[test]
fn a_rollout_that_claims_another_id_is_not_written() {
    let from = TestHome::with_files(&[(&rollout(ID), &first_record(json!({ "id": OTHER_ID })))]);
    let to = TestHome::with_files(&[]);
    assert!(messages(&transfer(Agent::Codex, &from, &to)).contains("its first record is of another conversation"));
    assert_eq!(to.read(&rollout(ID)), None);
}

#[test]
fn an_offer_of_files_that_are_not_one_conversation_is_refused() {
    let own = format!("{ID}.jsonl");
    let other_rollout = rollout(OTHER_ID).replace(".codex/sessions/", "");
    let cases: [(Agent, &[&str], &str); 7] = [
        (Agent::Claude, &[], "has no files"),
        (Agent::Claude, &["settings.json"], "is no file of one"),
        (Agent::Claude, &[&own, &own], "is no file of one"),
        (Agent::Claude, &["beside/output.txt"], "it has no transcript"),
        (Agent::Codex, &["config.toml"], "is no file of one"),
        (Agent::Codex, &[&other_rollout], "none of its files has that id"),
        (Agent::OpenCode, &["export.json"], "no export of OpenCode's"),
    ];
    let home = TestHome::with_files(&[]);
    for (agent, names, expected) in cases {
        let part =
            |name: &&str| ConversationPart { name: RelPath::new(name.as_bytes()).unwrap(), length: 1, digest: [0; 32] };
        let offer = ConversationOffer { id: ID.into(), parts: names.iter().map(part).collect() };
        let error =
            with_store(&home, agent, |local| ConversationReceiver::new(local.endpoint, &*local.store, &offer).err());
        assert!(error.as_ref().is_some_and(|error| error.message.contains(expected)), "{names:?}: {error:?}");
    }
}

#[test]
fn the_length_of_a_transcript_ends_at_its_last_complete_record() {
    let long_record = format!("{{}}\n{{\"a\":\"{}", "x".repeat(200_000));
    let cases = [("", 0), ("{}\n", 3), ("{}\n{}", 5), ("{}\n{\"a\"", 3), ("{}\n12", 3), (&long_record[..], 3)];
    for (text, length) in cases {
        let home = TestHome::with_files(&[("file", text)]);
        let file = File::open(home.path.join("file")).unwrap();
        let measure = |name: &str| jsonl::complete_length(&RelPath::new(name.as_bytes()).unwrap(), &file).unwrap();
        assert_eq!((measure("a.jsonl"), measure("a.txt")), (length, text.len() as u64));
    }
}

#[test]
fn a_listing_names_the_directory_that_was_too_deep() {
    let home = TestHome::with_files(&[("b", ""), ("a/file", ""), ("a/deep/file", "")]);
    let listing = jsonl::list_files(&home.path, 1);
    let paths: Vec<_> = listing.files.into_iter().map(|(path, _)| path).collect();
    assert_eq!(paths, [home.path.join("a/file"), home.path.join("b")]);
    assert_eq!(listing.skipped.unwrap().0, home.path.join("a/deep"));
    assert!(jsonl::list_files(&home.path.join("missing"), 1).skipped.is_none());
}

/// Rewrites an export of the session `ses`, and returns its outline and the new export.
fn rewrite(export: Value, is_from_a_box: bool) -> Result<(String, Value), Error> {
    let home = TestHome::with_files(&[("input", &export.to_string())]);
    let files = ["outline", "export"].map(|name| File::create(home.path.join(name)).unwrap());
    export::rewrite(File::open(home.path.join("input")).unwrap(), "ses", is_from_a_box, files.each_ref())?;
    Ok((home.read("outline").unwrap(), serde_json::from_str(&home.read("export").unwrap()).unwrap()))
}

#[test]
fn an_export_from_a_box_loses_its_permission_rules() {
    let export = json!({ "info": { "id": "ses", "permission": ["all"] }, "messages": [] });
    assert_eq!(rewrite(export.clone(), false).unwrap().1, export);
    assert_eq!(rewrite(export, true).unwrap().1["info"], json!({ "id": "ses" }));
}

#[test]
fn an_export_loses_only_an_unfinished_last_message() {
    let unfinished = |id: &str| json!({ "info": { "id": id, "sessionID": "ses", "role": "assistant" } });
    let export = json!({ "info": { "id": "ses" }, "messages": [unfinished("m1"), unfinished("m2")] });
    let (outline, export) = rewrite(export, true).unwrap();
    assert_eq!((&outline[..], &export["messages"]), ("{\"id\":\"m1\"}\n", &json!([unfinished("m1")])));
}

#[test]
fn an_export_with_anything_of_another_session_is_rejected() {
    let foreign_part =
        json!({ "info": { "id": "m", "sessionID": "ses" }, "parts": [{ "sessionID": "other", "messageID": "m" }] });
    let exports = [
        json!({ "info": { "id": "other" }, "messages": [] }),
        json!({ "info": { "id": "ses" }, "messages": [{ "info": { "id": "m", "sessionID": "other" } }] }),
        json!({ "info": { "id": "ses" }, "messages": [foreign_part] }),
    ];
    for export in exports {
        assert!(rewrite(export, true).unwrap_err().message.contains("another session"));
    }
}
