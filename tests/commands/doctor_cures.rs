//! Each kind of remedy command, run once, makes the operation that failed work.

use crate::shell::*;

/// After `setup`, the agent's `operation` must fail, and work once the command of the check's only error has run.
#[track_caller]
fn is_cured(setup: &str, operation: &str, check: &str, command: &str) {
    sh(setup);
    assert_ne!(run(&as_agent(operation)).status, 0, "{operation}");
    let found = report(&as_agent(&format!("boxhome doctor --json {check}")), 1);
    assert_eq!(found.errors().len(), 1, "{:#}", found.0);
    let error = found.findings().iter().find(|finding| finding["severity"] == "error").unwrap();
    let line = Finding(error).command();
    assert!(line.replace('\'', "").contains(command), "{line}");
    match line.strip_prefix("'sudo' ") {
        Some(as_root) => sh(as_root),
        None => agent(&line),
    };
    agent(operation);
}

#[test]
fn a_chown_of_a_path_of_databases_or_of_the_contract() {
    in_box(|| {
        is_cured("mkdir -p /srv/d/sub", "touch /srv/d/f /srv/d/sub/f", "/srv/d", "fix --user agent /srv/d");
        let create = "python3 -c 'import sqlite3; sqlite3.connect(\"/srv/db/a.db\").execute(\"create table t(c)\")'";
        is_cured("mkdir /srv/db", create, "--sqlite /srv/db", "--sqlite /srv/db");
        is_cured("chown root $H", "mkdir .codex", "--profile codex", "fix --user agent");
    });
}

#[test]
fn a_mode_that_the_user_can_change() {
    in_box(|| is_cured("install -d -o agent -m 500 $H/d", "touch d/f", "d", "fix"));
}

#[test]
fn a_missing_directory_and_a_shared_one() {
    in_box(|| {
        is_cured("true", "mkdir -p /srv/new/work; touch /srv/new/work/f", "/srv/new/work", "install -d -o 1002");
        is_cured("chmod 755 /tmp", "mktemp", "", "install -d -m 1777 /tmp");
    });
}

#[test]
fn a_mask_and_a_flag() {
    in_box_with(&["setfacl", "chattr"], || {
        let masked = "mkdir /srv/d; setfacl -m u:agent:rwx /srv/d; chmod 755 /srv/d";
        is_cured(masked, "touch /srv/d/f", "/srv/d", "chmod g+");
        is_cured("install -d -o agent $H/.codex; chattr +i $H/.codex", "touch .codex/f", "", "chattr -ia");
    });
}

#[test]
fn a_repository_of_another_owner() {
    in_box_with(&["git"], || {
        let shared = "git init -q /srv/r; chown -R node:tools /srv/r; chmod -R g+w /srv/r";
        is_cured(shared, "git -C /srv/r status", "/srv/r", "safe.directory /srv/r");
    });
}
