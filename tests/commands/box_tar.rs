//! Copies with a box where no boxhome can run, through its own tar.

use crate::shell::*;
use crate::trees::*;

const THROUGH_TAR: &str = "boxhome cp --json --rsh enter --helper /bin/false";

/// The box is this very machine, with no boxhome on its PATH.
fn through_gnu_tar() -> &'static str {
    sh("printf '#!/bin/sh\\nshift; PATH=/usr/bin exec \"$@\"\\n' > /opt/bin/here; chmod +x /opt/bin/here");
    "boxhome cp --json --rsh here --helper /bin/false --user agent"
}

#[test]
fn a_plain_copy_goes_both_ways_through_busybox_tar_and_gnu_tar() {
    in_box_with(&["busybox"], || {
        chroot();
        let gnu = through_gnu_tar();
        awkward_tree();
        for (cp, root, uid) in [(THROUGH_TAR, "box", BOX_AGENT), (gnu, "", AGENT)] {
            let there = "cmd:box:\"/var/lib/it's \\$new/copy\"";
            let sent = report(&format!("umask 077; {cp} src {there} --exclude large"), 0);
            sent.finding("non-atomic-write", "/var/lib/it's $new").says(&["tar", "does not run", "COPY"]);
            assert_eq!(
                (owners(&format!("{root}/var/lib/it*")), &sent.0["user"]["uid"]),
                (uid.to_string(), &uid.into())
            );
            sh(&format!(
                "{cp} src/large {there}/; {cp} src/private/key cmd:box:~/deep/renamed; rm -rf back; {cp} {there} back; diff -r --no-dereference src back"
            ));
            // busybox cannot fill a directory that is read-only.
            let frozen = if cp == gnu { 0o555 } else { 0o755 };
            assert_eq!(["back/private", "back/frozen", "back/bin/run"].map(mode), [0o700, frozen, 0o755]);
            sh(&format!("rm -rf two; {cp} cmd:box:deep/renamed {there}/'back\\slash' {there}/link two"));
            assert_eq!(sh("stat -c %A two/* | xargs"), "-rw-r--r-- lrwxrwxrwx -rw-------");
            report(&format!("{cp} cmd:box:absent back"), 1).failed_with("io", &["no such file"]);
        }
    });
}

#[test]
fn tar_runs_as_the_agent_and_is_given_nothing_unsafe() {
    in_box_with(&["busybox"], || {
        chroot();
        sh(
            "mkdir src box$H/out; echo x > src/f; ln -s /etc box$H/link; install -m 600 src/f box$H/out/secret; echo 'protected = [\"/opt/tool/policy\"]' > box/etc/boxhome.toml",
        );
        let before = stamps("box/etc");
        for operands in
            ["src/. cmd:box:link", "src cmd:box:link/new", "src cmd:box:/opt/tool/other", "cmd:box:out back"]
        {
            report(&format!("{THROUGH_TAR} {operands}"), 1).failed_with("io", &["tar of cmd:box", "denied"]);
        }
        report(&format!("{THROUGH_TAR} src cmd:box:/opt/tool/policy"), 2).failed_with("refused", &["protects"]);
        for operands in ["src cmd:box:/etc/profile.d", "src/f cmd:box:/etc/cron.d/job", "src/f cmd:box:/usr/local/bin/"]
        {
            report(&format!("{THROUGH_TAR} {operands}"), 2).failed_with("refused", &["become root", "--user root"]);
        }
        craft("add('l', SYMTYPE, linkname='/etc'); add('l/f')");
        report(&format!("{THROUGH_TAR} --user root - cmd:box:/unpacked < a.tar"), 1)
            .finding("unsafe-entry", "/unpacked/l/f");
        assert_eq!(stamps("box/etc"), before);
        sh("cd box$H; mkdir d outside; ln -s ../outside d/l; ln -s ../outside d/$'.a\\n b'; chown -hR 1001 d outside");
        craft("add('l/x'); add('.a\\n b/y')");
        assert_eq!(report(&format!("{THROUGH_TAR} - cmd:box:d < a.tar"), 1).errors().len(), 2);
        assert_eq!(names("box$H/outside"), "");
        for flag in ["--delete", "--dry-run"] {
            report(&format!("{THROUGH_TAR} src cmd:box:x {flag}"), 1).failed_with("no-helper", &[flag, "COPY"]);
        }
        sh("touch nothing; mount --bind nothing /usr/bin/tar");
        let cp = through_gnu_tar();
        report(&format!("{cp} src cmd:box:x"), 1).failed_with("no-helper", &["a tar to fall back on"]);
    });
}

#[test]
fn tar_neither_tears_a_database_nor_puts_one_beside_an_old_log() {
    in_box_with(&["busybox", "sqlite3"], || {
        chroot();
        sh(&format!(
            "mkdir src box$H/app; touch box$H/app/other; sqlite3 src/db 'create table new(x)'
             sqlite3 box$H/app/db '.dbconfig no_ckpt_on_close on' 'pragma journal_mode=wal; create table old(x)'
             chown -R {BOX_AGENT} box$H/app"
        ));
        let before = sh("cksum box$H/app/db*");
        for operands in ["src/. cmd:box:app", "src/db cmd:box:app/db"] {
            report(&format!("{THROUGH_TAR} {operands}"), 1).only_error("live-file", "~/app/db");
        }
        assert_eq!(sh("cksum box$H/app/db*"), before);
        for source in ["app", "app/db"] {
            report(&format!("{THROUGH_TAR} cmd:box:{source} back"), 1).failed_with("no-helper", &["app/db", "in use"]);
        }
        report(&format!("{THROUGH_TAR} cmd:box:app back --exclude 'db*'"), 0);
        assert_eq!(names("back"), "other");
    });
}
