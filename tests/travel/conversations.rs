//! Transcripts that are written here, in the agents' formats.

use crate::shell::*;
use crate::trees::*;
use crate::twin::*;

pub const ID: &str = "01a2b136-147c-7222-b7d6-fbe8daaf3991";
const OTHER: &str = "77777777-147c-7222-b7d6-fbe8daaf3991";
const DAY: &str = ".codex/sessions/2026/01/02";

pub fn rollout(id: &str) -> String {
    format!("~/{DAY}/rollout-2026-01-02T03-04-05-{id}.jsonl")
}

/// A script that begins a conversation. `more` is added to its first record.
pub fn begin(name: &str, id: &str, dir: &str, more: &str) -> String {
    let meta = format!(r#"{{"type":"session_meta","payload":{{"id":"{id}","cwd":"{dir}"{more}}}}}"#);
    format!("mkdir -p ~/{DAY}; echo '{meta}' > {}", rollout(name))
}

fn teleport(words: &str, status: i32) -> Report {
    report(&format!("cd app; boxhome teleport {REACH} {words} cmd:x:ws"), status)
}

#[test]
fn only_whole_records_travel_and_only_an_extension_replaces() {
    with_twin(&["zstd"], || {
        let file = rollout(ID);
        sh(&format!(
            "mkdir app; {}; printf '{{\"n\":1}}\\n{{\"n\":' >> {file}; {}",
            begin(ID, ID, "/srv/app", ""),
            begin(OTHER, OTHER, "/srv", "")
        ));
        assert_eq!((teleport("codex --dry-run --to", 0).count("files"), names(HOME)), (1, "".into()));
        teleport("codex --to", 0);
        assert_eq!(agent(&format!("tail -n 1 ~/{DAY}/*; stat -c %a {file}")), "{\"n\":1}\n600");
        assert_eq!(teleport("codex --from", 0).counts(), [0, 1, 0]);

        sh(&format!("echo '2}}' >> {file}"));
        teleport("codex --from", 0).finding("skipped-path", &file.replace('~', "/root")).says(&["and more"]);
        sh(&format!("zstd -q --rm {file}"));
        teleport("codex 01A2 --to", 0);
        agent(&format!("echo '{{\"n\":3}}' >> {file}"));
        teleport("codex --from", 0);
        assert_eq!(sh(&format!("tail -n 3 {file} | xargs")), "{n:1} {n:2} {n:3}");

        agent(&format!("echo '{{\"box\":4}}' >> {file}"));
        sh(&format!("echo '{{\"on the host\":4}}' >> {file}"));
        let before = sh("cksum /root/.codex/*/*/*/*/* $H/.codex/*/*/*/*/*");
        teleport("codex --to", 1).only_error("conflict", &file);
        assert!(teleport("codex --from", 1).0["summary"]["resume"].is_null());
        assert_eq!(sh("cksum /root/.codex/*/*/*/*/* $H/.codex/*/*/*/*/*"), before);

        teleport("codex 01a2b137-147c --to", 2)
            .failed_with("usage", &[&format!("the nearest are {ID} (this directory's")]);
        teleport("codex ../../x --from", 2).failed_with("usage", &[ID, "in the box"]);
        teleport("claude --to", 2).failed_with("usage", &["Claude Code has no conversations"]);
    });
}

#[test]
fn a_returning_conversation_cannot_pass_for_another_or_draw_one_in() {
    with_twin(&[], || {
        sh(&format!(
            "mkdir app; {}; echo 'sandbox_mode = \"workspace-write\"' > ~/.codex/config.toml",
            begin(OTHER, OTHER, "/srv/secret", "")
        ));
        let before = names("/root");
        agent(&format!("mkdir ws; {}", begin(ID, OTHER, WS, "")));
        teleport("codex --from", 1).failed_with("io", &["another conversation"]);
        agent(&format!("rm ~/{DAY}/*; {}", begin(&format!("{OTHER}_{ID}"), OTHER, WS, "")));
        teleport("codex --from", 2).failed_with("refused", &["does not extend"]);
        agent(&format!(
            "rm ~/{DAY}/*; {}",
            begin(ID, ID, WS, &format!(r#","history_base":{{"thread_id":"{OTHER}"}}"#))
        ));
        teleport("codex --from", 1).failed_with("io", &["fork", OTHER]);
        agent(&begin(OTHER, OTHER, "/guess", ""));
        teleport("codex --from", 1).only_error("conflict", &rollout(OTHER).replace('~', "/root"));
        assert_eq!(names("/root"), before);

        agent(&begin(ID, ID, WS, r#","sandbox_policy":"danger-full-access""#));
        assert_eq!(teleport("codex --from", 0).0["summary"]["resume"][6], "workspace-write");
    });
}

#[test]
fn claude_codes_companions_come_along_and_nothing_else() {
    with_twin(&[], || {
        sh(&format!("mkdir app; cd; mkdir -p .claude/{{projects/-srv-app/{{{ID}/subagents,memory}},file-history/{{{ID},{OTHER}}}}}; cd .claude
            echo '{{}}' | tee projects/-srv-app/{{{OTHER}.jsonl,memory/m,{ID}/subagents/agent-1.jsonl}} file-history/{{{ID},{OTHER}}}/f@v1
            touch -d yesterday projects/*/*.jsonl; ln -s /etc/shadow file-history/{ID}/link; printf '{{}}\\r\\n{{}}' > projects/-srv-app/{ID}.jsonl"));
        assert_eq!(teleport("Claude --to", 0).count("bytes"), 12);
        let project = format!("projects/-home-agent-ws/{ID}");
        assert_eq!(
            sh("cd $H/.claude; find * ! -type d | sort | xargs"),
            format!("file-history/{ID}/f@v1 {project}.jsonl {project}/subagents/agent-1.jsonl")
        );
        sh(&format!(
            "mkdir -p ~/.claude/file-history/{ID}/1/2/3/4/5/6; touch ~/.claude/file-history/{ID}/1/2/3/4/5/6/f"
        ));
        teleport("claude --to", 0);
        sh(&format!(
            "test -e $H/.claude/file-history/{ID}/1/2/3/4/5/6/f; mkdir ~/.claude/file-history/{ID}/1/2/3/4/5/6/7"
        ));
        let said = sh(&format!("cd app; ! boxhome teleport claude {REACH} --to cmd:x:ws 2>&1"));
        assert!(said.contains("/6/7: it lies more than 6 directories deep"), "{said}");
    });
}

#[test]
fn a_large_transcript_is_not_held_in_memory() {
    with_twin(&["time"], || {
        sh(&format!(
            "mkdir app; {}; {{ printf '{{\"a\":\"'; head -c 100M /dev/zero | tr '\\0' a; echo '\"}}'; }} >> {}",
            begin(ID, ID, "/srv/app", ""),
            rollout(ID)
        ));
        // The figure is the larger of the host's and the box's, which is its child.
        let peak = sh("cd app; /usr/bin/time -f %M boxhome teleport codex -q -u agent --rsh twin --to cmd:x:ws 2>&1");
        sh(&format!("cmp {} {}", rollout(ID), full(&rollout(ID))));
        let own: u64 = sh("stat -Lc %s /opt/bin/boxhome").parse().unwrap();
        assert!(peak.parse::<u64>().unwrap() * 1024 < (64 << 20) + own, "{peak} kB");
    });
}

#[test]
fn homes_that_were_moved_are_followed_and_a_copy_behind_a_symlink_is_not_overwritten() {
    with_twin(&[], || {
        let file = rollout(ID);
        sh(&format!("mkdir app; {}; mv ~/.codex ~/moved", begin(ID, ID, "/srv/app", "")));
        sh(&format!(
            "mkdir -p ~/claude/projects/old; echo '{{}}' > ~/claude/projects/old/{ID}.jsonl; ln -s old ~/claude/projects/-srv-app"
        ));
        let there = "--rsh 'sh -c \"shift; exec env -i PATH=$PATH CODEX_HOME=/home/agent/x CLAUDE_CONFIG_DIR=/home/agent/c \\\"\\$@\\\"\" sh'";
        for agent in ["codex", "claude"] {
            sh(&format!(
                "cd app; CODEX_HOME=~/moved CLAUDE_CONFIG_DIR=~/claude boxhome teleport {agent} -u agent {there} --to cmd:x:ws"
            ));
        }
        assert_eq!(agent("find . -type f | cut -d/ -f2,3 | sort | xargs"), "c/projects x/sessions");

        agent(&format!("mv x .codex; echo '{{\"box\":1}}' >> {file}"));
        sh(&format!(
            "cd; mv moved .codex; mv .codex/sessions/2026 disk; ln -s ~/disk .codex/sessions/2026; echo '{{}}' >> {file}"
        ));
        teleport(&format!("codex {ID} --from"), 1).only_error("conflict", &file.replace('~', "/root"));
        assert_eq!(sh(&format!("tail -n 1 {file}")), "{}");
    });
}
