//! Directories that must hold WAL databases.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::shell::*;

const CHECK: &str = "boxhome doctor --json --user agent --sqlite /srv/db";

fn make_database() {
    sh("install -d -o agent -g agent /srv/db");
    agent("sqlite3 /srv/db/app '.filectrl persist_wal 1' 'pragma journal_mode=wal; create table t(x)'");
}

#[test]
fn the_directory_the_log_or_the_index_is_blamed_and_not_the_database() {
    in_box_with(&["sqlite3"], || {
        make_database();
        for part in ["/srv/db", "/srv/db/app-wal", "/srv/db/app-shm", "/srv/db/app"] {
            sh(&format!("chown root: {part}"));
            is_found_and_cured(CHECK, "wrong-owner", part);
        }
        agent("chmod 444 /srv/db/app");
        is_found_and_cured(CHECK, "mode-denies", "/srv/db/app");
        agent("sqlite3 /srv/db/app 'insert into t values (1)'");
    });
}

#[test]
fn the_rest_of_the_directory_is_neither_checked_nor_repaired() {
    in_box_with(&["sqlite3"], || {
        make_database();
        sh("mkdir /srv/db/backups; touch /srv/db/README /srv/db/backups/old.db; chown root /srv/db /srv/db/app");
        is_found_and_cured(CHECK, "wrong-owner", "/srv/db");
        assert_eq!([owner("/srv/db/app"), owner("/srv/db/README"), owner("/srv/db/backups")], [AGENT, 0, 0]);
    });
}

#[test]
fn a_database_is_never_opened_for_writing() {
    in_box_with(&["sqlite3", "strace"], || {
        make_database();
        let before = stamps("/srv/db/*");
        for operands in ["--sqlite /srv/db", "/srv/db/app /srv/db/app-wal"] {
            let opens = sh(&format!(
                "strace -f -y -e trace=open,openat {DOCTOR} {operands} 2>&1 | grep '= [0-9]*</srv/db/app'"
            ));
            assert!(!opens.contains("O_RDWR") && !opens.contains("O_WRONLY"), "{opens}");
        }
        assert_eq!(stamps("/srv/db/*"), before);
    });
}

#[test]
fn a_lock_that_stays_held_is_named_and_an_idle_connection_is_not() {
    in_box_with(&["sqlite3"], || {
        make_database();
        for (sql, is_locked) in [
            ("select * from t;", false),
            ("begin immediate;", true),
            ("pragma journal_mode=delete; begin exclusive;", true),
        ] {
            let mut holder = Command::new("as-agent");
            let mut holder = holder.args(["sqlite3", "/srv/db/app"]).stdin(Stdio::piped()).spawn().unwrap();
            writeln!(holder.stdin.as_ref().unwrap(), "{sql}\n.system touch /tmp/ready").unwrap();
            sh("until rm /tmp/ready; do sleep 0.02; done");
            let pid = holder.id();
            let found = report(CHECK, is_locked.into());
            if is_locked {
                found.only_error("sqlite-locked", "/srv/db/app").says(&[&format!("process {pid}")]);
            }
            holder.wait().unwrap();
        }
    });
}

#[test]
fn wal_on_a_network_like_filesystem_is_a_warning_although_it_works() {
    in_box_with(&["bindfs"], || {
        // FUSE stands in for NFS and 9p, which are known by the same field of the mount table.
        sh("install -d -o agent /srv/store $H/.codex $H/local; bindfs /srv/store $H/.codex");
        report(DOCTOR, 0).finding("sqlite-unsafe-filesystem", "~/.codex").says(&["CODEX_SQLITE_HOME"]);
        let moved = report(&format!("CODEX_SQLITE_HOME=$H/local {DOCTOR}"), 0);
        assert!(!moved.all().concat().contains("sqlite"));
    });
}

#[test]
fn a_symlinked_database_needs_the_directory_of_its_target() {
    in_box(|| {
        sh(
            "install -d -o agent /srv/db; mkdir /srv/real; install -o agent /dev/null /srv/real/a.db; ln -s ../real/a.db /srv/db",
        );
        report(CHECK, 1).only_error("wrong-owner", "/srv/real");
    });
}

#[test]
fn a_database_named_in_place_of_its_directory() {
    in_box(|| {
        sh("install -o agent /dev/null /srv/db");
        report(CHECK, 1).only_error("wrong-type", "/srv/db").says(&["the directory that holds"]);
    });
}
