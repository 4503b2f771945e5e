//! An agent's memory, which `seed` sends and a handback returns.

use serde_json::json;

use super::side::*;
use crate::seed_baseline::SeedBaseline;

/// Returns the part of a hash that `seed` records.
fn seed_hash(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_hex()[..32].into()
}

#[test]
fn memory_comes_back_and_nothing_of_the_hosts_is_lost() {
    let (host, guest) = sides();
    let (here, there) = (claude_project(&host, "app") + "/memory", claude_project(&guest, "ws") + "/memory");
    let mut seeded = json!({});
    for (name, hosts, boxs) in [("box.md", "old", "box"), ("host.md", "host", "old"), ("both.md", "host", "box")] {
        host.append(&format!("{here}/{name}"), hosts);
        guest.append(&format!("{there}/{name}"), boxs);
        seeded[format!("{}/{there}/{name}", guest.home.path)] = json!({ "hash": seed_hash(b"old") });
    }
    guest.append(".local/state/boxhome/seed.json", &json!({ "version": 1, "files": seeded }).to_string());
    guest.append(&format!("{there}/new.md"), "box");
    guest.append(".gemini/tmp/ws/.project_root", guest.dir.to_str().unwrap());
    for name in ["MEMORY.md", "skills/s/SKILL.md", ".inbox/a.patch"] {
        guest.append(&format!(".gemini/tmp/ws/memory/{name}"), "box");
    }

    assert!(host.bring_back(&guest, true).0.has_work());
    let (_, said) = host.bring_back(&guest, false);
    assert!(said.contains("both.md as it is: each side has text") && said.lines().count() == 1, "{said}");
    let texts: Vec<_> = host.names(&here).iter().map(|name| host.read(&format!("{here}/{name}"))).collect();
    assert_eq!(texts, ["host", "box", "box", "host", "box"], "{:?}", host.names(&here));
    assert_eq!(host.names(".gemini/tmp/app/memory"), ["MEMORY.md"]);
    assert_eq!(host.read(".gemini/tmp/app/.project_root"), host.dir.to_str().unwrap());
    assert!(!host.bring_back(&guest, true).0.has_work());

    guest.home.write(&format!("{there}/new.md"), "again");
    host.bring_back(&guest, false);
    assert_eq!(host.read(&format!("{here}/new.md")), "again");
}

#[test]
fn version_1_of_the_record_of_documents_is_read() {
    let (_, guest) = sides();
    guest
        .append(".local/state/boxhome/documents.json", include_str!("../../../../../tests/fixtures/documents-v1.json"));
    let path = boxhome_fs::AbsPath::root().join("home/agent/.claude/plans/brave-otter.md");
    let bases =
        guest.home.as_endpoint(false, |it| crate::teleport::document_baseline::DocumentBaseline::load(it).bases(&path));
    assert_eq!(bases, [blake3::hash(b"").to_string()]);
}

const SEED_RECORD: &str = ".local/state/boxhome/seed.json";

fn index(side: &TestSide) -> String {
    format!("{}/memory/MEMORY.md", claude_project(side, side.dir.file_name().unwrap().to_str().unwrap()))
}

/// Gives the box an index of memories, as a seed does.
fn seed_index(guest: &TestSide, text: &str) {
    let record = json!({ guest.home.path.join(index(guest)).to_string(): { "hash": seed_hash(text.as_bytes()) } });
    guest.home.write(&index(guest), text);
    guest.home.write(SEED_RECORD, &json!({ "version": 1, "files": record }).to_string());
}

/// Whether the next seed takes the box's index for unedited, and so replaces it with the host's.
fn is_unedited(guest: &TestSide) -> bool {
    let files = SeedBaseline::parse(guest.read(SEED_RECORD).as_bytes()).unwrap().files;
    files[&guest.home.path.join(index(guest)).to_string()].hash == seed_hash(guest.read(&index(guest)).as_bytes())
}

#[test]
fn an_edit_that_has_come_back_is_no_edit_to_seed_and_may_be_undone() {
    let (host, guest) = sides();
    host.append(&index(&host), "first\n");
    seed_index(&guest, "first\n");
    for text in ["second\n", "first\n"] {
        guest.home.write(&index(&guest), text);
        assert_eq!(host.bring_back(&guest, false).1, "");
        assert!(host.read(&index(&host)) == text && is_unedited(&guest));
    }
}

#[test]
fn lines_that_the_box_has_added_join_a_file_that_seed_redacted_or_the_host_extended() {
    let (host, guest) = sides();
    host.append(&index(&host), "token: SECRET\nhost");
    // The second round is that of a box that was killed before it could record the first.
    for _ in 0..2 {
        seed_index(&guest, "token:\n");
        guest.append(&index(&guest), "box\n");
        assert_eq!(host.bring_back(&guest, false).1, "");
        assert_eq!(host.read(&index(&host)), "token: SECRET\nhost\nbox\n");
        assert!(!host.bring_back(&guest, true).0.has_work() && is_unedited(&guest));
    }
}

#[test]
fn a_file_in_conflict_stays_the_boxs_until_the_copy_is_deleted() {
    let (host, guest) = sides();
    host.append(&index(&host), "host\n");
    seed_index(&guest, "first\n");
    guest.home.write(&index(&guest), "box\n");
    assert!(host.bring_back(&guest, false).1.contains("each side has text") && !is_unedited(&guest));

    let dir = index(&host).replace("/MEMORY.md", "");
    std::fs::remove_file(host.home.path.join(&dir).join(&host.names(&dir)[1])).unwrap();
    assert!(host.bring_back(&guest, false).1.is_empty() && is_unedited(&guest));
    assert_eq!(host.read(&index(&host)), "host\n");
}
