//! The daemon's own files in a temporary home. Nothing here starts a process or opens a socket.

use serde_json::{Value, json};

use super::*;
use crate::bounded::BoundedOutput;
use crate::testing::TestHome;

const CONSENT: &str = ".local/state/boxhome/codex.toml";
const SETTINGS: &str = ".codex/app-server-daemon/settings.json";

/// Returns a manager that ignores any `CODEX_HOME` of the test process.
fn manager<'a>(home: &TestHome, job: &'a DaemonJob) -> DaemonManager<'a> {
    DaemonManager { codex_home: home.path.join(".codex"), ..DaemonManager::new(&home.path, job) }
}

fn settings(home: &TestHome) -> Value {
    serde_json::from_str(&home.read(SETTINGS).unwrap()).unwrap()
}

#[test]
fn consent_is_stored_as_version_1_until_it_is_withdrawn() {
    let (home, job) = (TestHome::with_files(&[]), DaemonJob::default());
    let mut manager = manager(&home, &job);
    manager.record_consent(Consent { remote_control: true }).unwrap();
    assert_eq!(home.read(CONSENT).unwrap(), "version = 1\nenabled = true\nremote_control = true\n");
    // A second withdrawal finishes an interrupted first one, so it must learn the same.
    for _ in 0..2 {
        assert!(manager.withdraw().unwrap().unwrap().remote_control);
        assert!(manager.valid_consent().is_none());
    }
}

#[test]
fn only_a_corrupt_record_is_moved_aside() {
    // Each case has the record, whether it gives consent, whether it is warned of, and whether it stays.
    let cases = [
        ("version = 1\nenabled = true", true, false, true),
        ("version = 1\nenabled = false", false, false, true),
        ("version = 2\nnew = true", false, true, true),
        ("version = 0\nenabled = true", false, true, false),
        ("version = 1\nenabled = true\ncommand = 'x'", false, true, false),
        ("enabled", false, true, false),
    ];
    for (record, consents, warns, stays) in cases {
        let (home, job) = (TestHome::with_files(&[(CONSENT, record)]), DaemonJob::default());
        let mut manager = manager(&home, &job);
        let has_consent = manager.consent_or_move_aside().is_some();
        let found = (has_consent, !manager.faults.is_empty(), home.read(CONSENT).is_some());
        assert_eq!(found, (consents, warns, stays), "{record}");
    }
}

#[test]
fn new_consent_does_not_overwrite_a_newer_record() {
    let (home, job) = (TestHome::with_files(&[(CONSENT, "version = 2")]), DaemonJob::default());
    manager(&home, &job).record_consent(Consent { remote_control: false }).unwrap();
    assert_eq!(home.read(&format!("{CONSENT}.aside-1")).unwrap(), "version = 2");
}

#[test]
fn updates_are_off_for_a_start_and_then_return_to_the_users_choice() {
    for updater in [json!({ "autoUpdateEnabled": true }), json!({ "autoUpdateEnabled": false }), json!({})] {
        let original = json!({ "other": 1, "remoteControlEnabled": false, "updater": updater });
        let (home, job) = (TestHome::with_files(&[(SETTINGS, &original.to_string())]), DaemonJob::default());
        let mut manager = manager(&home, &job);
        manager.prepare_settings(true).unwrap();
        assert_eq!(settings(&home)["updater"]["autoUpdateEnabled"], false);
        manager.allow_updates_again().unwrap();
        manager.restore_default_updates().unwrap();
        assert_eq!(settings(&home), original);
    }
}

#[test]
fn damaged_settings_are_moved_aside() {
    for damaged in ["{", "[]", r#"{"remoteControlEnabled": 1}"#, r#"{"updater": true}"#] {
        let (home, job) = (TestHome::with_files(&[(SETTINGS, damaged)]), DaemonJob::default());
        manager(&home, &job).set_remote_control(true).unwrap();
        assert_eq!(settings(&home), json!({ "remoteControlEnabled": true }));
        assert_eq!(home.read(&format!("{SETTINGS}.aside-1")).unwrap(), damaged);
    }
}

#[test]
fn a_failure_is_remembered_and_logged_until_a_restore_succeeds() {
    let (home, job) = (TestHome::with_files(&[(CONSENT, "")]), DaemonJob::default());
    let manager = manager(&home, &job);
    manager.record_outcome(&Err(RestoreFailure::with_remedy("bell \u{7}".into(), "retry")));
    let failure = manager.last_failure().unwrap();
    assert!(failure.why.starts_with("bell ") && !failure.why.contains('\u{7}'), "{failure:?}");
    manager.record_outcome(&Ok(()));
    assert!(manager.last_failure().is_none());

    let logs = manager.logs();
    let (time, text) = logs.lines().last().unwrap().split_once(' ').unwrap();
    assert_eq!((time.len(), text), ("1970-01-01T00:00:00Z".len(), "the daemon answers"));
}

#[test]
fn a_second_restore_times_out_while_the_first_holds_the_lock() {
    let (home, job) = (TestHome::with_files(&[(CONSENT, "")]), DaemonJob::default());
    let second = DaemonManager { deadline: Instant::now(), ..manager(&home, &job) };
    let lock = manager(&home, &job).lock_restores().unwrap();
    assert!(second.lock_restores().unwrap_err().why.starts_with("another restore holds"));
    drop(lock);
    assert!(second.lock_restores().unwrap().is_some());
}

#[test]
fn codexs_error_is_quoted_on_one_line_without_traces_or_colours() {
    let cases = [
        ("", "nothing"),
        ("{\"trace\":1}\n", "nothing"),
        ("warming up\n\u{1b}[31mError\u{1b}[0m: no\n\n\tsocket\n", "\"Error: no socket\""),
    ];
    for (stderr, summary) in cases {
        let output = BoundedOutput { status: Some(1), timed_out: false, stdout: Vec::new(), stderr: stderr.into() };
        assert_eq!(codex::error_summary(&output), summary);
    }
}
