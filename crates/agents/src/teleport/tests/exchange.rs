//! What is the same for every agent.

use super::side::*;
use crate::teleport::agent::Agent;
use crate::teleport::bytes::FileBytes;
use crate::teleport::comparison::OfferReason;
use crate::teleport::listing::{list_all_files, list_files};
use crate::teleport::records;
use crate::teleport::request::MAX_BYTES;
use crate::teleport::store::is_valid_id;
use crate::testing::{TestHome, messages};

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
    let (host, _) = sides();
    let select = |typed| host.select(Agent::Claude, typed);
    assert!(select(None).unwrap_err().contains("has no conversations here"));
    [ID, OTHER_ID].iter().for_each(|id| host.append(&claude_transcript(&host, id), "{}\n"));
    assert_eq!(select(Some("AAAAB")).unwrap(), OTHER_ID);
    assert!(select(Some("aaaa")).unwrap_err().starts_with("several of"));
    assert!(select(Some("")).unwrap_err().contains("has no conversation ``"));
    let typo = select(Some("aaaabbbc")).unwrap_err();
    assert!(typo.contains(&format!("the nearest are {OTHER_ID} (this directory's")), "{typo}");
}

#[test]
fn a_transcript_is_extended_only_by_complete_records() {
    let (host, guest) = sides();
    guest.append(&claude_transcript(&guest, ID), "{\"a\":1}\n{\"b\":2}\n{\"torn");
    host.append(&claude_transcript(&host, ID), "{\"a\":1}\n");
    assert_eq!(guest.moves(Agent::Claude, &host), 1);
    assert_eq!(host.read(&claude_transcript(&host, ID)), "{\"a\":1}\n{\"b\":2}\n");
    let second = guest.teleport(Agent::Claude, &host);
    assert_eq!((second.files, second.unchanged), (0, 1));
}

#[test]
fn a_copy_that_is_longer_or_has_diverged_is_left_alone() {
    let cases = [
        ("{\"a\":1}\n{\"b\":2}\n{}\n", true, "and more"),
        ("{\"a\":1}\n{\"c\":3}\n", false, "gone on differently"),
        ("{\"c\":3}\n", false, "gone on differently"),
    ];
    for (copy, is_success, message) in cases {
        let (host, guest) = sides();
        guest.append(&claude_transcript(&guest, ID), "{\"a\":1}\n{\"b\":2}\n");
        host.append(&claude_transcript(&host, ID), copy);
        let result = guest.teleport(Agent::Claude, &host);
        assert!(result.is_success() == is_success && messages(&result).contains(message), "{}", messages(&result));
        assert_eq!(host.read(&claude_transcript(&host, ID)), copy);
    }
}

#[test]
fn local_records_are_no_part_of_a_conversation_until_the_agent_writes_after_them() {
    let (host, guest) = sides();
    let (here, there) = (claude_transcript(&host, ID), claude_transcript(&guest, ID));
    // The last record has no newline, so the local record has to add one.
    host.append(&here, r#"{"permissionMode":"plan"}"#);
    assert_eq!(host.moves(Agent::Claude, &guest), 1);
    assert_eq!(guest.records(&there)[1]["type"], "permission-mode");
    assert_eq!(host.moves(Agent::Claude, &guest), 0);

    host.append(&here, "\n{\"host\":1}\n");
    assert_eq!((host.moves(Agent::Claude, &guest), guest.moves(Agent::Claude, &host)), (1, 0));
    assert_eq!(guest.records(&there).len(), 3);

    guest.append(&there, "{\"box\":1}\n");
    assert_eq!(guest.moves(Agent::Claude, &host), 1);
    assert!(host.read(&here).starts_with(&guest.read(&there)));
    assert_eq!(host.records(&here).len(), 5);
}

#[test]
fn an_offer_of_files_that_are_not_one_conversation_is_refused() {
    let (own, gemini, pi) = (format!("{ID}.jsonl"), "session-1-aaaaaaaa.jsonl", format!("1_{ID}.jsonl"));
    let other_rollout = rollout(OTHER_ID).replace(".codex/sessions/", "");
    let others_output = format!("tool-outputs/{OTHER_ID}/a.txt");
    let cases: [(Agent, &[&str], &str); 19] = [
        (Agent::Claude, &[], "has no files"),
        (Agent::Claude, &["settings.json"], "is no file of one"),
        (Agent::Claude, &[&own, &own], "is no file of one"),
        (Agent::Claude, &["plans/a/b.md", &own], "is no file of one"),
        (Agent::Claude, &["todos/other-agent-1.json", &own], "is no file of one"),
        (Agent::Claude, &["beside/output.txt"], "it has no transcript"),
        (Agent::Codex, &["config.toml"], "is no file of one"),
        (Agent::Codex, &[&other_rollout], "none of its files has that id"),
        (Agent::OpenCode, &["tool-output/auth.json"], "is no file of one"),
        (Agent::OpenCode, &["ses_1.export.json"], "no export of OpenCode's"),
        (Agent::OpenCode, &["ses_1.outline.jsonl", "ses_1.export.json"], "no export of OpenCode's"),
        (Agent::Gemini, &["memory/skills/a.md", gemini], "is no file of one"),
        (Agent::Gemini, &[&others_output, gemini], "is no file of one"),
        (Agent::Gemini, &["session-1-bbbbbbbb.jsonl"], "is no file of one"),
        (Agent::Gemini, &["own/plans/a.md"], "it has no transcript"),
        (Agent::Copilot, &["extensions/a/extension.mjs", "events.jsonl"], "is no file of one"),
        (Agent::Copilot, &["workspace.yaml", "events.jsonl"], "is no file of one"),
        (Agent::Pi, &[&format!("1_{OTHER_ID}.jsonl")], "is no file of one"),
        (Agent::Pi, &[&pi, &format!("2_{ID}.jsonl")], "more than one transcript"),
    ];
    let (host, _) = sides();
    for (agent, names, expected) in cases {
        let refusal = host.refusal(agent, ID, names);
        assert!(refusal.contains(expected), "{names:?}: {refusal}");
    }
    assert!(host.refusal(Agent::Claude, "memory", &["beside/MEMORY.md", "memory.jsonl"]).contains("is no file of one"));
    assert!(host.refusal(Agent::Gemini, "Memory", &["own/a", "session-1-Memory.jsonl"]).contains("is no file of one"));
}

#[test]
fn an_offer_past_the_size_limit_is_refused_before_anything_is_sent() {
    let (host, guest) = sides();
    guest.append(&claude_transcript(&guest, ID), "{}\n");
    let result =
        guest.teleport_edited(Agent::Claude, &host, OfferReason::Named, |offer| offer.parts[0].length = MAX_BYTES + 1);
    assert!(messages(&result).contains("32 GiB") && host.names("") == ["app"]);
}

#[test]
fn the_length_of_a_transcript_ends_at_its_last_complete_record() {
    let long_record = format!("{{}}\n{{\"a\":\"{}", "x".repeat(200_000));
    let cases = [("", 0), ("{}\n", 3), ("{}\n{}", 5), ("{}\n{\"a\"", 3), ("{}\n12", 3), (&long_record[..], 3)];
    for (text, length) in cases {
        let home = TestHome::with_files(&[("file", text)]);
        assert_eq!(records::complete_length(&FileBytes::open(&home.path.join("file")).unwrap()).unwrap(), length);
    }
}

#[test]
fn any_slice_of_two_files_is_that_of_their_text() {
    let home = TestHome::with_files(&[("a", "-abc"), ("b", "def")]);
    let [a, b] = ["a", "b"].map(|name| FileBytes::open(&home.path.join(name)).unwrap());
    let both = a.after(1).followed_by(b).overwritten(&[1, 4], b"XY");
    for (start, end) in (0..8).flat_map(|start| (0..8).map(move |end| (start, end))) {
        let expected: Vec<_> = "aXYdXY".bytes().take(end).skip(start).collect();
        assert_eq!(both.slice(start as u64, end as u64).to_vec().unwrap(), expected);
    }
}

#[test]
fn a_listing_names_the_directory_that_was_too_deep() {
    let home = TestHome::with_files(&[("b", ""), ("a/file", ""), ("a/2/3/4/5/6/7/file", "")]);
    let paths: Vec<_> = list_files(&home.path, 1).into_iter().map(|file| file.path).collect();
    assert_eq!(paths, [home.path.join("a/file"), home.path.join("b")]);
    assert!(list_all_files(&home.path).err().unwrap().message.contains("/6/7: it lies more than 6 directories deep"));
    assert!(list_all_files(&home.path.join("missing")).unwrap().is_empty());
}
