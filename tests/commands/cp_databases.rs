//! SQLite databases that are in use, in the source or in the destination. The other process is a real SQLite.

use crate::shell::*;
use crate::trees::*;

const WAL: &str = "pragma journal_mode=wal; pragma wal_autocheckpoint=0; create table t(x)";

/// Runs `script` while sqlite3 has `database` open, after `sql`. Returns the script's output and status.
fn while_open(database: &str, sql: &str, script: &str) -> String {
    std::fs::write("/srv/while-open.sh", format!("({script}) > /srv/output; echo $? > /srv/status")).unwrap();
    format!(
        "sqlite3 {database} {} '.shell bash /srv/while-open.sh' > /dev/null; cat /srv/output; exit $(cat /srv/status)",
        quoted(sql)
    )
}

/// Leaves `database` as a crash would, with the row `old` only in its WAL.
fn crashed(database: &str) {
    sh(&format!("sqlite3 {database} '.dbconfig no_ckpt_on_close on' \"{WAL}; insert into t values ('old')\""));
    sh(&format!("test -s {database}-wal"));
}

#[test]
fn a_database_in_use_arrives_as_one_file_and_its_source_is_untouched() {
    in_box_with(&["sqlite3", "busybox"], || {
        cached_chroot();
        sh("mkdir src ro unpacked; mount --bind -o ro src ro");
        let script = format!(
            "set -e; look() {{ find src -printf '%p %s %C@\\n'; }}; look > before
             {CP} ro/. tree; {CP} src/db renamed; {CP} src/db* globbed/; {TO_BOX} src cmd:box:copy
             boxhome pack src | tar -C unpacked -x; look | cmp - before"
        );
        sh(&while_open("src/db", &format!("{WAL}; insert into t values (7)"), &script));
        for dir in ["tree", "globbed", "unpacked", "box$H/copy"] {
            assert_eq!(names(dir), "db");
            sh(&format!("cmp renamed {dir}/db"));
        }
        assert_eq!(sh("cmp renamed src/db; sqlite3 renamed 'select x from t'"), "7");
    });
}

#[test]
fn a_commit_that_changes_only_the_wal_is_sent_and_no_commit_sends_nothing() {
    in_box_with(&["sqlite3"], || {
        sh("mkdir src");
        crashed("src/db");
        let copy = format!("{CP} src/. out");
        assert_eq!([report(&copy, 0).counts(), report(&copy, 0).counts()], [[1, 0, 0], [0, 1, 0]]);
        sh(
            "cp -p src/db main; sqlite3 src/db '.dbconfig no_ckpt_on_close on' \"update t set x = 'new'\"; cmp main src/db",
        );
        assert_eq!(report(&copy, 0).counts(), [1, 0, 0]);
        assert_eq!(sh("sqlite3 out/db 'select x from t'"), "new");
    });
}

#[test]
fn root_leaves_an_open_database_and_removes_the_log_of_a_closed_one() {
    in_box_with(&["sqlite3"], || {
        sh("mkdir out other; sqlite3 db \"create table t(x); insert into t values ('new')\"; touch other/db-shm");
        let copy = format!("{CP} --user agent db out");
        let refused = report(&while_open("out/db", WAL, &format!("{CP} --user agent db other/db-shm out")), 1);
        refused.finding("live-file", "/srv/out/db");
        refused.finding("live-file", "/srv/out/db-shm");
        sh("rm out/*");
        crashed("out/db");
        assert_eq!(report(&copy, 0).counts(), [1, 0, 0]);
        assert_eq!((names("out"), owner("out/db")), ("db".into(), AGENT));
        assert_eq!(sh("sqlite3 out/db 'select x from t'"), "new");
    });
}

#[test]
fn a_busy_writer_never_tears_a_copy() {
    in_box_with(&["sqlite3", "python3"], || {
        // Each transaction gives every row the same new number, so a torn copy has two numbers.
        sh(r#"cat > writer.py <<'PYTHON'
import sqlite3, sys
db = sqlite3.connect("src/db", timeout=600, isolation_level=None)
db.executescript(sys.argv[1] + "; pragma cache_size=20; create table t(n, filler)")
db.executescript("with recursive c(i) as (select 1 union all select i + 1 from c where i < 500) "
                 "insert into t select 0, randomblob(2000) from c")
print("ready", flush=True)
while True:
    db.execute("update t set n = n + 1")
PYTHON
            mkfifo ready"#);
        for settings in [
            "pragma journal_mode=wal",
            "pragma journal_mode=wal; pragma wal_autocheckpoint=10; pragma synchronous=off",
            "pragma journal_mode=delete",
            "pragma journal_mode=persist; pragma synchronous=off",
        ] {
            let seen = sh(&format!(
                "rm -rf src; mkdir src; python3 writer.py '{settings}' > ready & trap \"kill $!\" EXIT; read < ready
                 for round in {{1..{}}}; do
                     rm -rf out; boxhome cp -q src out; mkdir out/tar; boxhome pack -q src | tar -C out/tar -x
                     for copy in out out/tar; do
                         find $copy -name 'db-*'; sqlite3 $copy/db 'pragma integrity_check; select count(distinct n), count(*) from t'
                     done
                 done | sort -u; kill -0 $!",
                crate::boxed::rounds().unwrap_or(8)
            ));
            assert_eq!(seen, "1|500\nok", "{settings}");
        }
    });
}

#[test]
fn a_database_that_is_locked_for_good_or_in_a_transaction_gives_its_last_commit() {
    in_box_with(&["sqlite3"], || {
        for mode in ["wal", "delete"] {
            let sql = format!(
                "pragma locking_mode=exclusive; pragma journal_mode={mode}; create table t(x); insert into t values (7);
                 pragma cache_size=1; begin; insert into t select randomblob(9000) from generate_series(1, 99)"
            );
            assert_eq!(report(&while_open(mode, &sql, &format!("{CP} {mode} copy")), 0).all(), [""; 0]);
            assert_eq!(sh("sqlite3 copy 'pragma integrity_check; select x from t'"), "ok\n7");
        }
    });
}

#[test]
fn an_old_log_in_the_destination_is_never_applied_to_the_new_database() {
    in_box_with(&["sqlite3"], || {
        sh(&format!("mkdir src; sqlite3 src/db \"{WAL}; insert into t values ('new')\"; tar -C src -cf a.tar db"));
        for copy in ["cp src/. out", "cp src/db out/db", "cp src/. out --exclude '*-wal'", "unpack a.tar out"] {
            sh("rm -rf out; mkdir out");
            crashed("out/db");
            report(&format!("boxhome {copy} --json"), 0);
            assert_eq!((names("out"), sh("sqlite3 out/db 'select x from t'")), ("db".into(), "new".into()), "{copy}");
        }
        // The main files are equal, and the destination's WAL has a commit of its own.
        sh("boxhome cp src/. out; sqlite3 out/db '.dbconfig no_ckpt_on_close on' 'delete from t'; cmp src/db out/db");
        assert_eq!(sh("boxhome cp -q src/. out; sqlite3 out/db 'select x from t'"), "new");

        // An archive's own log belongs to its database, whichever comes first.
        crashed("db");
        for members in ["db db-wal", "db-wal db"] {
            assert_eq!(
                sh(&format!("tar -c {members} | boxhome unpack -q - out; sqlite3 out/db 'select x from t'")),
                "old"
            );
        }
    });
}

#[test]
fn a_kill_between_the_old_log_and_the_new_database_leaves_the_old_one_whole() {
    in_box_with(&["sqlite3", "strace"], || {
        sh(&format!("mkdir out; sqlite3 db \"{WAL}; insert into t values ('new')\""));
        crashed("out/db");
        run("strace -f -o /dev/null -e inject=unlinkat:signal=KILL:when=2 boxhome cp db out/db");
        assert_eq!(sh("test ! -e out/db-wal; sqlite3 out/db 'select x from t'"), "old");
    });
}

#[test]
fn a_database_that_is_open_in_the_destination_is_left_with_its_logs() {
    in_box_with(&["sqlite3"], || {
        sh("mkdir src; touch src/other");
        crashed("src/db");
        sh("tar -C src -cf a.tar db-wal db other");
        for sql in [format!("{WAL}; insert into t values (7)"), "create table t as select 7 x; begin immediate".into()]
        {
            for copy in ["cp src/. out --delete", "cp src/. out --dry-run", "unpack a.tar out"] {
                sh("rm -rf out; mkdir out");
                let script =
                    format!("cksum out/db* > before; boxhome {copy} --json; s=$?; cksum out/db* > after; exit $s");
                let copied = report(&while_open("out/db", &sql, &script), 1);
                copied.finding("live-file", "/srv/out/db").has("severity", "error").says(&["open", "stop"]);
                assert_eq!(
                    (copied.count("files"), sh("cmp before after; sqlite3 out/db 'select x from t'")),
                    (1, "7".into())
                );
            }
        }
    });
}

#[test]
fn an_excluded_database_keeps_its_own_log() {
    in_box_with(&["sqlite3"], || {
        sh(
            "mkdir src out; sqlite3 src/db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode=wal; create table other(x)'",
        );
        crashed("out/db");
        sh("tar -C src -cf a.tar .; cksum out/* > before");
        for copy in ["cp src/. out --delete", "cp src/db* out", "unpack a.tar out"] {
            sh(&format!("boxhome {copy} --exclude db; cksum out/* | cmp - before"));
        }
        assert_eq!(sh("boxhome pack src --exclude db | tar -t; sqlite3 out/db 'select x from t'"), "old");
    });
}

#[test]
fn a_database_without_a_snapshot_is_left_out_or_named() {
    in_box_with(&["sqlite3"], || {
        sh(
            "mkdir src; sqlite3 src/closed 'create table t(x)'; head -c 4096 /dev/urandom | tee src/cipher > src/cipher-wal",
        );
        crashed("src/db");
        let copied = report(&format!("TMPDIR=/missing {CP} src out"), 1);
        copied.only_error("live-file", "/srv/src/db").says(&["/missing", "TMPDIR"]);
        copied.finding("live-file", "/srv/src/cipher").has("severity", "warning");
        assert_eq!(names("out"), "cipher cipher-wal closed");
    });
}

#[test]
fn an_open_database_is_not_replaced_by_another_kind_of_file() {
    in_box_with(&["sqlite3"], || {
        for source in ["touch db", "seq 500000 > db", "ln -s elsewhere db", "echo x > a; ln a db"] {
            sh(&format!("rm -rf src out; mkdir src out; cd src; {source}"));
            let sql = format!("{WAL}; insert into t values (7)");
            report(&while_open("out/db", &sql, &format!("{CP} src/. out")), 1).finding("live-file", "/srv/out/db");
            assert_eq!(sh("sqlite3 out/db 'select x from t'"), "7", "{source}");
        }
    });
}
