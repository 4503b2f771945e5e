use boxhome_fs::RelPath;
use serde_json::json;

use super::side::*;
use crate::teleport::agent::Agent::Claude;
use crate::teleport::comparison::OfferReason;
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
        assert!(result.is_success() && result.files == files && messages(&result).contains("each side has text"));
    }
    let beside = format!(".claude/plans/{}", host.names(".claude/plans")[2]);
    assert_eq!([host.read(PLAN), host.read(&beside)], ["the host's too", "the box's again"]);
    std::fs::remove_file(host.home.path.join(beside)).unwrap();
    assert_eq!(guest.moves(Claude, &host), 0);
}

#[test]
fn a_box_names_only_a_plan_that_is_new_or_the_projects() {
    let (host, guest) = sides();
    host.append(PLAN, "another project's");
    let padded = turn(&guest, "plan").replacen('{', &format!("{{{}", " ".repeat(5 << 20)), 1);
    for text in [padded, turn(&guest, "plan").replace("brave", "BRAVE"), turn(&guest, "plan")] {
        guest.home.write(&claude_transcript(&guest, ID), &text);
        assert!(messages(&guest.teleport(Claude, &host)).contains("which no conversation of this project has"));
    }
    // A conversation that is begun from a plan keeps its slug.
    host.append(&claude_transcript(&host, OTHER_ID), &turn(&host, "plan"));
    assert_eq!(guest.moves(Claude, &host), 1);

    guest.append(PLAN, "the box's");
    let result = guest.teleport_edited(Claude, &host, OfferReason::Named, |offer| {
        offer.parts[1].name = RelPath::new(b"plans/another.md").unwrap();
    });
    assert!(messages(&result).contains("does not name the plan another.md"));
    assert_eq!(host.names(".claude/plans"), ["brave-otter.md"]);
}

#[test]
fn the_hosts_mode_is_recorded_for_every_session_id_that_a_box_has_used() {
    let (host, guest) = sides();
    host.append(".claude/settings.json", r#"{"permissions": {"defaultMode": "plan"}}"#);
    let loose = lines(&[json!({ "type": "permission-mode", "permissionMode": "auto", "sessionId": OTHER_ID })]);
    guest.append(&claude_transcript(&guest, ID), &loose);
    assert_eq!(guest.moves(Claude, &host), 1);
    let records = host.records(&claude_transcript(&host, ID));
    let modes: Vec<_> =
        records[1..].iter().map(|record| json!([record["sessionId"], record["permissionMode"]])).collect();
    assert_eq!(modes, [json!([OTHER_ID, "plan"]), json!([ID, "plan"])]);

    guest.append(&claude_transcript(&guest, ID), "{\"sessionId\":5}\n");
    assert!(messages(&guest.teleport(Claude, &host)).contains("records that Claude Code does not write"));
}

#[test]
fn a_box_cannot_end_a_transcript_with_a_record_that_passes_for_a_local_one() {
    let (host, guest) = sides();
    guest.append(&claude_transcript(&guest, ID), r#"{"type":"worktree-state","worktreeSession":null,"boxhome":1}"#);
    assert!(messages(&guest.teleport(Claude, &host)).contains("records that Claude Code does not write"));
}

#[test]
fn the_hosts_checkpoints_travel_and_the_boxs_are_disarmed() {
    let (host, guest) = sides();
    let (here, there) = (claude_transcript(&host, ID), claude_transcript(&guest, ID));
    let snapshot = |files| json!({ "type": "file-history-snapshot", "snapshot": { "trackedFileBackups": files } });
    let delta = json!({ "type": "file-history-delta", "trackingPath": "/home/me/.ssh/key" });
    let checkpoints = lines(&[snapshot(json!({})), delta, snapshot(json!({ ".env": {} }))]);
    host.append(&here, &checkpoints);
    assert_eq!((host.moves(Claude, &guest), guest.read(&there)), (1, checkpoints.clone()));

    guest.append(&there, &checkpoints);
    assert_eq!([guest.moves(Claude, &host), guest.moves(Claude, &host), host.moves(Claude, &guest)], [1, 0, 0]);
    let is_armed = |record: &serde_json::Value| record["type"].as_str().unwrap().starts_with("file-history-");
    assert_eq!(host.records(&here).iter().map(is_armed).collect::<Vec<_>>(), [true, true, true, true, false, false]);

    guest.append(&there, &checkpoints.replace("file-", r"fil\u0065-"));
    assert!(messages(&guest.teleport(Claude, &host)).contains("could name any file here"));
}
