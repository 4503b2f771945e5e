//! How a seed treats the files that the box already has.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use boxhome_copy::CopyResult;

use super::{TestSeed, homes};
use crate::seed::plan;
use crate::seed::request::SentCredentials;
use crate::testing::{TestHome, messages};

fn seed_codex(host: &TestHome, guest: &TestHome, credentials: bool) -> CopyResult {
    let credentials = if credentials { SentCredentials::All } else { SentCredentials::None };
    let mut result = TestSeed { credentials, ..TestSeed::of("codex") }.run(host, guest).0;
    result.faults.retain(|fault| !fault.what.starts_with("sent no login"));
    result
}

#[test]
fn a_second_seed_writes_nothing() {
    let (host, guest) = homes(&[(".codex/config.toml", "a = 1\n"), (".codex/skills/one/SKILL.md", "text")], &[]);
    symlink("one", host.path.join(".codex/skills/alias")).unwrap();
    let first = seed_codex(&host, &guest, false);
    assert_eq!((first.files, first.unchanged, &messages(&first)[..]), (3, 0, ""));
    assert_eq!(guest.read(".codex/skills/alias/SKILL.md").unwrap(), "text");
    let second = seed_codex(&host, &guest, false);
    assert_eq!((second.files, second.unchanged, &messages(&second)[..]), (0, 3, ""));
}

#[test]
fn databases_credentials_and_excluded_files_stay_on_the_host() {
    let left_out = ["state.sqlite", ".git/HEAD", "run.log", ".env", "a.boxhome-12345678.bak"];
    let (host, guest) = homes(&[(".codex/skills/.env.example", "A="), (".codex/auth.json", "{}")], &[]);
    left_out.iter().for_each(|name| host.write(&format!(".codex/skills/{name}"), "x"));
    let result = seed_codex(&host, &guest, false);
    assert_eq!(result.files, 1);
    assert!(guest.read(".codex/skills/.env.example").is_some());
    assert!(messages(&result).contains(".env: it holds a token"), "{}", messages(&result));
}

#[test]
fn a_secret_is_sent_only_with_credentials_and_then_privately() {
    let (host, guest) = homes(&[(".codex/skills/run.sh", "PASSWORD=hunter2 run\n")], &[]);
    assert!(messages(&seed_codex(&host, &guest, false)).contains("left out the secret in line 1 of"));
    assert_eq!(guest.read(".codex/skills/run.sh").unwrap(), "PASSWORD=REDACTED run\n");

    assert_eq!(messages(&seed_codex(&host, &guest, true)), "");
    assert_eq!(guest.read(".codex/skills/run.sh").unwrap(), "PASSWORD=hunter2 run\n");
    assert_eq!(guest.path.join(".codex/skills/run.sh").metadata().unwrap().mode() & 0o777, 0o600);
}

#[test]
fn a_replaced_file_is_backed_up_under_the_hash_of_its_content() {
    let (host, guest) = homes(&[(".codex/AGENTS.md", "host")], &[(".codex/AGENTS.md", "box")]);
    assert!(messages(&seed_codex(&host, &guest, false)).starts_with("replaced "));
    assert_eq!(guest.read(".codex/AGENTS.md").unwrap(), "host");
    assert_eq!(guest.read(&format!(".codex/AGENTS.md.boxhome-{}.bak", &plan::hash(b"box")[..8])).unwrap(), "box");
}

#[test]
fn the_baseline_keeps_an_edit_made_in_the_box() {
    let (host, guest) = homes(&[(".codex/config.toml", "a = 1\nb = 1\n")], &[]);
    seed_codex(&host, &guest, false);
    guest.write(".codex/config.toml", "a = 2\nb = 1\n");
    host.write(".codex/config.toml", "a = 3\nb = 3\n");
    assert!(messages(&seed_codex(&host, &guest, false)).starts_with("left `a` of"));
    assert_eq!(guest.read(".codex/config.toml").unwrap(), "a = 2\nb = 3\n");
}

#[test]
fn a_damaged_baseline_is_reported_once() {
    let (host, guest) = homes(&[(".codex/AGENTS.md", "text")], &[(".local/state/boxhome/seed.json", "{")]);
    assert!(messages(&seed_codex(&host, &guest, false)).contains("seed.json is damaged"));
    assert_eq!(messages(&seed_codex(&host, &guest, false)), "");
}

#[test]
fn a_directory_that_is_a_symlink_in_the_box_is_skipped_with_its_entries() {
    let (host, guest) = homes(&[(".codex/skills/a/file", "x"), (".codex/skills/b", "x")], &[("elsewhere/own", "")]);
    fs::create_dir_all(guest.path.join(".codex/skills")).unwrap();
    symlink(guest.path.join("elsewhere"), guest.path.join(".codex/skills/a")).unwrap();
    let result = seed_codex(&host, &guest, false);
    assert_eq!((result.files, result.faults.len()), (1, 1), "{}", messages(&result));
    assert_eq!(guest.read("elsewhere/file"), None);
}

#[test]
fn a_settings_file_that_does_not_parse_fails_without_stopping_the_others() {
    let (host, guest) = homes(&[(".codex/config.toml", "a =\n"), (".codex/AGENTS.md", "text")], &[]);
    let result = seed_codex(&host, &guest, false);
    assert!(!result.is_success() && messages(&result).contains("line 1 of the host's file does not parse"));
    assert_eq!((guest.read(".codex/config.toml"), result.files), (None, 1));
}
