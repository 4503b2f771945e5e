use std::fs::File;

use boxhome_fs::{AbsPath, Error};
use serde_json::{Value, json};

use crate::teleport::stores::opencode::export::{self, ImportEdits};
use crate::teleport::stores::opencode::summary::summaries;
use crate::testing::TestHome;

/// Rewrites an export of the session `ses`, and returns its outline and the new export. With `parents`, it is one that
/// has come from a box.
fn rewrite(export: Value, parents: Option<&[&str]>) -> Result<(String, Value), Error> {
    let home = TestHome::with_files(&[("input", &export.to_string())]);
    let files = ["outline", "export"].map(|name| File::create(home.path.join(name)).unwrap());
    let output_dir = &AbsPath::root().join("here/tool-output");
    let edits = parents.map(|parents| ImportEdits { is_from_a_box: true, parents, agent: Some("plan"), output_dir });
    export::rewrite(File::open(home.path.join("input")).unwrap(), "ses", edits.as_ref(), files.each_ref())?;
    Ok((home.read("outline").unwrap(), serde_json::from_str(&home.read("export").unwrap()).unwrap()))
}

#[test]
fn an_export_from_a_box_chooses_no_permissions_agent_or_parent() {
    let prompt = |agent: &str| json!([{ "info": { "id": "m", "sessionID": "ses", "role": "user", "agent": agent } }]);
    let export =
        json!({ "info": { "id": "ses", "permission": ["all"], "parentID": "up" }, "messages": prompt("build") });
    assert_eq!(rewrite(export.clone(), None).unwrap().1, export);
    let expected = json!({ "info": { "id": "ses", "agent": "plan" }, "messages": prompt("plan") });
    assert_eq!(rewrite(export.clone(), Some(&[])).unwrap().1, expected);
    assert_eq!(rewrite(export.clone(), Some(&["up"])).unwrap().1["info"]["parentID"], "up");
    assert!(rewrite(export, Some(&["other"])).unwrap_err().message.contains("subagent of another session"));
}

#[test]
fn stored_output_is_named_by_this_sides_path() {
    let export = |path: &str| {
        let state = json!({ "output": format!("saved to: {path}\n"), "metadata": { "outputPath": path } });
        let parts = json!([{ "sessionID": "ses", "messageID": "m", "state": state }]);
        json!({ "info": { "id": "ses" }, "messages": [{ "info": { "id": "m", "sessionID": "ses" }, "parts": parts }] })
    };
    for (path, expected) in
        [("/box/tool-output/tool_1", "/here/tool-output/tool_1"), ("/tool-output/../x", "/tool-output/../x")]
    {
        assert_eq!(rewrite(export(path), Some(&[])).unwrap().1["messages"], export(expected)["messages"]);
    }
}

#[test]
fn an_unfinished_answer_waits_until_a_later_one_is_finished_and_is_never_compared() {
    // In each case, `u` is a prompt, `a` a finished answer and `x` an unfinished one.
    let messages = |kinds: &str| -> Value {
        let message = |kind| {
            let (role, time) =
                (if kind == 'u' { "user" } else { "assistant" }, json!({ "completed": (kind == 'a').then_some(1) }));
            json!({ "info": { "id": kind, "sessionID": "ses", "role": role, "time": time } })
        };
        kinds.chars().map(message).collect()
    };
    for (stored, exported, compared) in [("uau", "uau", "uau"), ("uxu", "u", "u"), ("uxuxua", "uxuxua", "uuua")] {
        let (outline, export) =
            rewrite(json!({ "info": { "id": "ses" }, "messages": messages(stored) }), None).unwrap();
        assert_eq!(export["messages"], messages(exported));
        assert_eq!(outline, compared.chars().map(|id| format!("{}\n", json!({ "id": id }))).collect::<String>());
    }
}

#[test]
fn a_boxs_message_names_no_files_to_undo_and_no_agent_to_run() {
    let part = |kind: &str| json!({ "sessionID": "ses", "messageID": "m", "id": "p", "type": kind, "prompt": "go" });
    let message = json!({ "info": { "id": "m", "sessionID": "ses" }, "parts": [part("patch"), part("subtask")] });
    let (_, export) = rewrite(json!({ "info": { "id": "ses" }, "messages": [message] }), Some(&[])).unwrap();
    let expected = json!([{ "sessionID": "ses", "messageID": "m", "id": "p", "type": "text", "text": "go" }]);
    assert_eq!(export["messages"][0]["parts"], expected);
}

#[test]
fn a_summary_covers_the_subagents_and_is_missing_if_any_is_unknown() {
    let summary = |own: &str, subagents: Value| {
        let rows = json!([{ "id": "a", "messages": own }, { "id": "b", "parent": "a", "messages": subagents }]);
        summaries(rows.to_string().as_bytes()).remove("a")
    };
    assert_eq!(summary("1,2", json!("3")).unwrap(), summary("2,1", json!("3")).unwrap());
    assert_ne!(summary("1,2", json!("3")), summary("1,2", json!("3,4")));
    assert_eq!(summary("1,2", Value::Null), None);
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
        assert!(rewrite(export, Some(&[])).unwrap_err().message.contains("another session"));
    }
}
