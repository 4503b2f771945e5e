//! Root's runs, while the agent changes the tree. A canary outside it must never change or leak.

use crate::conversations::ID;
use crate::racing::*;
use crate::shell::*;
use crate::twin::*;

/// Before each run, `dir` is sent whole and then changed. Deletions have runs of their own, since they wait for a
/// stream without errors. What goes is just like the canary's `extra`, so that no comparison saves that.
fn race_changes(dir: &str, send: &str) {
    let arena = Arena::wide().with_source(dir);
    let fill = |text| format!("echo -n {text} | tee {dir}/{{[dp]*/f,[fh]*}} > /dev/null");
    let whole = format!(
        "{}; echo secret | tee {dir}/d{{0..49}}/extra > /dev/null; rm -rf ~/.local/state; {send} > /dev/null",
        fill("plain")
    );
    arena.race_after(&format!("{whole}; {}", fill("new")), send, counts_some("files"));
    arena.race_after(&format!("{whole}; rm {dir}/d*/extra"), send, counts_some("deleted"));
}

#[test]
fn push_writes_and_deletes_nothing_through_what_is_swapped_in() {
    with_twin(&[], || race_changes("/tmp/app", &format!("boxhome push {REACH} --force /tmp/app cmd:x:w")));
}

/// Here the agent has the host's directory, and root writes in it.
#[test]
fn pull_writes_and_deletes_nothing_through_what_is_swapped_in() {
    with_twin(&[], || race_changes("$H/other", &format!("boxhome pull {REACH} cmd:x:other $H/w")));
}

#[test]
fn push_reads_nothing_through_what_is_swapped_in() {
    with_twin(&[], || {
        // The box refuses content that differs from the listing, but by then it has it. So the wire is searched too.
        sh("printf '#!/bin/sh\\ntee /tmp/wire | twin \"$@\"\\n' > /opt/bin/recording; chmod 755 /opt/bin/recording");
        let reach = REACH.replace("twin", "recording");
        sh(&format!("mkdir /tmp/empty; boxhome push {reach} /tmp/empty cmd:x:sends-the-helper"));
        let found = "grep -ao secre /tmp/wire || true; grep -rh . $H/out";
        let push = format!("rm -rf $H/out; boxhome push {reach} $H/w cmd:x:out > /dev/null; {found}");
        Arena::wide().race(&[push], |ran| {
            // No more is sent than the listed size, so the canary would be cut to the length of "plain".
            assert!(!ran.out.contains("secre"), "the canary was read");
            ran.out.contains("plain")
        });
    });
}

#[test]
fn no_workspace_leads_root_to_what_is_swapped_in() {
    with_twin(&[], || {
        let arena = Arena::narrow();
        sh("mkdir /tmp/app $H/other; touch /tmp/app/new $H/other/new");
        let ways = ["push --force /tmp/app cmd:x:w/d$n/m/new", "pull cmd:x:other $H/w/d$n/m"];
        arena.race_by_name(&ways.map(|way| format!("boxhome {way} {REACH}")));
    });
}

#[test]
fn seed_repairs_and_writes_nothing_that_is_swapped_in() {
    with_twin(&[], || {
        let arena = Arena::wide().at("~/.codex/prompts").with_source("~/.codex/prompts");
        arena.race(&[format!("boxhome seed codex {REACH} --to cmd:x")], counts_some("files"));
    });
}

/// Each file of a conversation is a destination of its own. Root clears the way to it, and the agent writes it.
#[test]
fn teleport_clears_no_way_through_what_is_swapped_in() {
    with_twin(&[], || {
        let history = format!("~/.claude/file-history/{ID}");
        let arena = Arena::wide().at(&history);
        sh(&format!(
            "mkdir -p ~/.claude/projects/-srv {history}/{{d,p}}{{0..49}}/m; echo '{{}}' > ~/.claude/projects/-srv/{ID}.jsonl
            cd {history}; echo plainer | tee {{d,p}}{{0..49}}/m/new {{f,h}}{{0..49}} > /dev/null"
        ));
        let teleport = format!("boxhome teleport claude {REACH} --to cmd:x:ws; find $H -name 'd[0-9]*' -user agent");
        arena.race(&[teleport], |ran| ran.out.contains("/bait/d"));
    });
}
