use std::fs::File;

use boxhome_fs::{AbsPath, Error};
use serde_json::{Value, json};

use crate::teleport::stores::opencode::export::{self, ImportEdits};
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
fn an_export_loses_only_an_unfinished_last_message() {
    let unfinished = |id: &str| json!({ "info": { "id": id, "sessionID": "ses", "role": "assistant" } });
    let export = json!({ "info": { "id": "ses" }, "messages": [unfinished("m1"), unfinished("m2")] });
    let (outline, export) = rewrite(export, Some(&[])).unwrap();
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
        assert!(rewrite(export, Some(&[])).unwrap_err().message.contains("another session"));
    }
}
