//! Connections that cannot be made, break or hang.

use crate::shell::*;
use crate::trees::*;

#[test]
fn a_box_that_cannot_be_reached_exits_3() {
    in_box(|| {
        for (rsh, words) in [
            ("false", "false exited 1"),
            ("no-such-client", "cannot run no-such-client"),
            ("sh -c \"echo away >&2\"", "says: away"),
        ] {
            for command in ["doctor --box cmd:x", "fix --box cmd:x", "cp /etc/passwd cmd:x:f", "cp cmd:x:f out"] {
                report(&format!("boxhome {command} --json --rsh '{rsh}'"), 3)
                    .failed_with("unreachable", &["cmd:x", words]);
            }
        }
        assert_eq!(names("."), "");
        for (flags, words) in [
            ("--box web", "docker:web"),
            ("--box k8s:a/b/c/d", "names no pod"),
            ("--box cmd:x --rsh \"'\"", "quote"),
            ("--box docker:x --timeout soon", "500ms"),
            ("--box docker:x --jobs 0", "--jobs"),
        ] {
            report(&format!("boxhome doctor --json {flags}"), 2).failed_with("usage", &[words]);
        }
    });
}

#[test]
fn a_cut_connection_leaves_old_files_whole_and_a_second_run_finishes() {
    in_box_with(&["busybox"], || {
        chroot();
        sh(&format!(
            "mkdir src back; seq 1000 > src/a; head -c 9M /dev/urandom > src/b; echo old | tee back/{{b,extra}}; {TO_BOX} back cmd:box:/work"
        ));
        // dd passes on what it gets at once, and ends after so many bytes.
        let cut = "dd iflag=count_bytes count=3M bs=64K status=none";
        sh(&format!(
            "printf '#!/bin/bash\\nenter \"$@\" < <(%s)\\n' '{cut}' > /opt/bin/up; printf '#!/bin/bash\\nexec 3<&0; %s < <(enter \"$@\" <&3 2>/dev/null)\\n' '{cut}' > /opt/bin/down; chmod +x /opt/bin/{{up,down}}"
        ));
        for (rsh, operands, dir) in
            [("up", "src/. cmd:box:/work", "box/work"), ("down", "cmd:box:/work/. back", "back")]
        {
            let failed = report(&format!("{CP} --rsh {rsh} {operands} --delete"), 1);
            failed.failed_with("connection-lost", &["cmd:box", "again"]);
            assert_eq!(failed.0["error"]["retryable"], true);
            assert_eq!((names(dir), sh(&format!("cat {dir}/b"))), ("a b extra".into(), "old".into()));
            assert_eq!(report(&format!("{TO_BOX} {operands} --delete"), 0).counts(), [1, 1, 1]);
            assert_eq!(shape(dir), shape("src"));
        }
    });
}

#[test]
fn a_box_that_hangs_is_given_up_on_with_all_that_its_client_started() {
    in_box(|| {
        for command in ["doctor --box cmd:x", "cp /etc/passwd cmd:x:f"] {
            report(&format!("setsid -w boxhome {command} --json --timeout 300ms --rsh 'sh -c \"sleep 600; :\"'"), 3)
                .failed_with("timeout", &["cmd:x", "--timeout"]);
        }
        assert_eq!(sh("sleep 0.1; pgrep -r S -x sleep || true"), "");
    });
}
