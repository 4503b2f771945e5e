//! A box that shares this filesystem, and so has git and the agents, with another uid and home.

use crate::shell::*;

pub const REACH: &str = "--json --user agent --rsh twin";
pub const WS: &str = "/home/agent/ws";

pub fn with_twin(tools: &[&str], test: impl FnOnce()) {
    in_box_with(&[&["git"], tools].concat(), || {
        sh(
            r#"printf '#!/bin/sh\nshift; cd /; exec env -i PATH=%s "$@"\n' "$PATH" > /opt/bin/twin; chmod 755 /opt/bin/twin
            printf '[user]\nname = t\nemail = t@example.invalid\n[init]\ndefaultBranch = main\n' > /etc/gitconfig
            printf '[protocol "file"]\nallow = always\n[advice]\ndetachedHead = false\n' >> /etc/gitconfig"#,
        );
        use_small_helper();
        test();
    });
}

/// Makes ./app, with one commit of the files a, b, c and d.
pub fn repository() {
    sh(
        "git init -q app; cd app; for f in a b c d; do echo $f > $f; done; echo '*.log' > .gitignore; git add .; git commit -qm one",
    );
}

pub fn pushed(test: impl FnOnce()) {
    with_twin(&[], || {
        repository();
        push("", 0);
        test();
    });
}

#[track_caller]
pub fn push(options: &str, status: i32) -> Report {
    report(&format!("boxhome push {REACH} {options} app cmd:x:ws"), status)
}

#[track_caller]
pub fn pull(options: &str, status: i32) -> Report {
    report(&format!("boxhome pull {REACH} {options} cmd:x:{WS} app"), status)
}

#[track_caller]
pub fn undo(options: &str, status: i32) -> Report {
    report(&format!("cd app; boxhome undo --json {options}"), status)
}

#[track_caller]
pub fn here(script: &str) -> String {
    sh(&format!("cd app; {script}"))
}

#[track_caller]
pub fn there(script: &str) -> String {
    agent(&format!("cd ws; {script}"))
}

#[track_caller]
pub fn alike(script: &str) -> String {
    let ours = here(script);
    assert_eq!(there(script), ours, "{script}");
    ours
}

pub const STATUS: &str = "git status --porcelain -b; git log --format=%H; git diff --cached; git diff";

/// All that a pull can change on the host, and that `undo` must bring back.
pub const EVERYTHING: &str = "git symbolic-ref -q HEAD || git rev-parse HEAD; git for-each-ref; git ls-files -s
    find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
