//! The contract of docs/adapters.md.

use crate::cloud::*;
use crate::shell::*;

#[test]
fn the_manuals_example_is_the_one_that_is_tested() {
    assert!(include_str!("../../docs/adapters.md").contains(include_str!("../../examples/runc-adapter")));
}

#[test]
fn the_example_finds_wakes_and_is_named_in_remedies() {
    on_each_cached(&["adapter"], |cloud| {
        let doctor = "boxhome doctor --json --adapter runc-adapter --box adapter:adapter";
        sh("runc pause adapter");
        fails(doctor, 3, "unreachable", false, &["paused", "--wake"]);
        cloud.sh(&format!("mkdir {}/.codex /workspace", cloud.home));
        let found = report(&format!("{doctor} --wake"), 1);
        found.only_error("wrong-owner", "~/.codex").is_cured_for(doctor);
        fails(&doctor.replace(":adapter", ":absent"), 3, "unreachable", false, &["gone"]);
        // No command line leads there, so any other cure than `fix` is given in words.
        cloud.sh("chmod 755 /tmp");
        let found = report(doctor, 1);
        assert!(found.findings().iter().all(|it| it["remedy"]["command"].is_null()), "{:#}", found.0);
    });
}

#[test]
fn each_status_has_its_meaning() {
    in_box(|| {
        let doctor = "boxhome doctor --json --box adapter:one";
        fails(doctor, 2, "usage", false, &["--adapter"]);
        fails(&format!("{doctor} --adapter ./absent"), 2, "usage", false, &["./absent"]);
        for (script, status, code, retryable, words) in [
            ("exit 76", 2, "usage", false, "version 1"),
            ("echo set MY_KEY >&2; exit 77", 3, "unreachable", false, "set MY_KEY"),
            ("exit 73", 1, "io", false, "is full"),
            ("echo Retry-After: 900 >&2; exit 75", 3, "unreachable", true, "in 900 s"),
            (r"printf 'a \033[2J crash' >&2; exit 1", 3, "unreachable", false, r"a \x1b[2J crash"),
            ("[ -e ran ] && exit 66; touch ran; yes", 3, "unreachable", false, "gone"),
            ("sleep 60", 3, "timeout", true, "--timeout"),
        ] {
            sh(&format!("printf '#!/bin/sh\\n%s\\n' {} > mine; chmod +x mine", quoted(script)));
            let time = if code == "timeout" { "--timeout 500ms" } else { "" };
            fails(&format!("{doctor} --adapter ./mine {time}"), status, code, retryable, &[words]);
        }
    });
}
