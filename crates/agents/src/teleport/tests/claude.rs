use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent::Claude;
use crate::testing::messages;

const PLAN: &str = ".claude/plans/brave-otter.md";

fn turn(side: &TestSide, mode: &str) -> String {
    let cwd = side.dir.to_str();
    lines(&[json!({ "parentUuid": null, "uuid": THIRD_ID, "cwd": cwd, "slug": "brave-otter", "permissionMode": mode })])
}

#[test]
fn a_plan_and_tasks_follow_the_side_that_changed_them() {
    let (host, guest) = sides();
    let task = format!(".claude/tasks/{ID}/1.json");
    host.append(&claude_transcript(&host, ID), &turn(&host, "plan"));
    for name in [PLAN, &task, ".claude/plans/another.md", &format!(".claude/tasks/{ID}/.lock")] {
        host.append(name, "first");
    }
    assert_eq!(host.moves(Claude, &guest), 3);
    let note = &guest.records(&claude_transcript(&guest, ID))[1];
    assert_eq!(note["parentUuid"], THIRD_ID);
    assert!(
        note["attachment"]["content"].as_str().unwrap().contains(&format!("{}/memory/", claude_project(&guest, "ws")))
    );

    guest.home.write(PLAN, "the box's");
    host.home.write(&task, "the host's");
    assert_eq!(guest.moves(Claude, &host), 1);
    assert_eq!([host.read(PLAN), host.read(&task)], ["the box's", "the host's"]);
    let replaced = format!(".local/state/boxhome/replaced{}/.claude/plans", host.home.path);
    assert_eq!(host.read(&format!("{replaced}/{}", host.names(&replaced)[0])), "first");
    assert_eq!((host.moves(Claude, &guest), &guest.read(&task)[..]), (1, "the host's"));

    guest.home.write(PLAN, "the box's again");
    host.home.write(PLAN, "the host's too");
    for files in [1, 0] {
        let result = guest.teleport(Claude, &host);
        assert!(
            result.is_success() && result.files == files && messages(&result).contains("both sides have changed it")
        );
    }
    let beside = format!(".claude/plans/{}", host.names(".claude/plans")[2]);
    assert_eq!([host.read(PLAN), host.read(&beside)], ["the host's too", "the box's again"]);
    std::fs::remove_file(host.home.path.join(beside)).unwrap();
    assert_eq!(guest.moves(Claude, &host), 0);
}

#[test]
fn a_box_chooses_neither_the_mode_nor_the_plan_of_another_conversation() {
    let (host, guest) = sides();
    host.append(PLAN, "another conversation's");
    host.append(".claude/settings.json", r#"{"permissions": {"defaultMode": "acceptEdits"}}"#);
    guest.append(PLAN, "the box's");
    guest.append(&claude_transcript(&guest, ID), &turn(&guest, "bypassPermissions"));
    let claim = json!({ guest.home.path.join(PLAN).to_string(): blake3::hash(b"another conversation's").to_string() });
    guest.append(".local/state/boxhome/documents.json", &json!({ "version": 1, "files": claim }).to_string());
    assert!(messages(&guest.teleport(Claude, &host)).contains("the other side's differs"));
    assert_eq!(host.read(PLAN), "another conversation's");
    assert_eq!(host.records(&claude_transcript(&host, ID)).last().unwrap()["permissionMode"], "acceptEdits");
}
