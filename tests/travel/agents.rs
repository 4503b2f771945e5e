//! The real agents, offline. The model is a stand-in, which answers with the marks that it was sent.

use crate::shell::*;
use crate::twin::*;

/// Returns the id, and the argv that resumes it as a shell line.
pub fn teleport(words: &str) -> (String, String) {
    let moved = report(&format!("cd app; boxhome teleport {REACH} {words}"), 0);
    let argv = moved.0["summary"]["resume"].as_array().unwrap().iter().map(|word| quoted(word.as_str().unwrap()));
    (moved.0["summary"]["id"].as_str().unwrap().into(), argv.collect::<Vec<_>>().join(" "))
}

#[track_caller]
fn saw(answer: String, marks: &str) {
    assert!(answer.contains(&format!("which saw {marks}.")), "{answer}");
}

#[test]
fn a_fork_of_codex_goes_there_and_comes_back() {
    with_twin(&["codex"], || {
        let exec = "codex exec --skip-git-repo-check";
        sh(&format!("offline-agents; mkdir app other; cd app; {exec} MARK1; {exec} fork $(ls ~/.codex/sessions/*/*/* | tail -c 43 | head -c 36) MARK2
            cd ../other; {exec} MARK9; mkdir -p $H/.codex/sessions"));
        let (id, resume) = teleport("codex --to cmd:x:ws");
        assert!(resume.starts_with(&format!("'codex' 'resume' '{id}' '-C' '{WS}' '-s' 'read-only'")), "{resume}");
        assert_eq!(sh("find $H/.codex -type f -user agent | wc -l; ls -A $H/.codex"), "2\nsessions");
        saw(agent(&format!("{exec} -s danger-full-access -C ws resume {id} MARK3")), "1,2,3");
        let (_, resume) = teleport("codex --from cmd:x:ws");
        assert!(resume.starts_with(&format!("'codex' 'resume' '{id}' '-C' '/srv/app' '-s' 'read-only'")), "{resume}");
        saw(sh(&format!("{exec} -s read-only -C app resume {id} MARK4")), "1,2,3,4");
    });
}

#[test]
fn claude_code_goes_to_a_directory_with_a_long_name_and_comes_back() {
    with_twin(&["claude"], || {
        sh("offline-agents; mkdir app; cd app; claude -p MARK1");
        let place = format!("cmd:x:'{0}/é 😀_{0}'", "long.".repeat(25));
        let (_, resume) = teleport(&format!("claude --to {place}"));
        saw(agent(&format!("{resume} -p MARK2")), "1,2");
        // It would have made a directory of its own, had it spelled the name differently.
        assert_eq!(
            agent(&format!("cd {}; claude -p MARK8 > /dev/null; ls ~/.claude/projects | wc -l", &place[6..])),
            "1"
        );
        let (_, resume) = teleport(&format!("claude $(basename ~/.claude/projects/*/*.jsonl .jsonl) --from {place}"));
        saw(sh(&format!("{resume} -p MARK3")), "1,2,3");
    });
}

#[test]
fn opencode_goes_there_and_comes_back_without_the_boxs_permissions() {
    with_twin(&["opencode", "sqlite3"], || {
        let database = "sqlite3 ~/.local/share/opencode/opencode.db";
        sh("offline-agents; mkdir app; cd app; opencode run --title t MARK1");
        let (id, resume) = teleport("opencode --to cmd:x:ws");
        assert_eq!(resume, format!("'opencode' '{WS}' '--session' '{id}' '--agent' 'build'"));
        saw(there(&format!("opencode run --session {id} MARK2")), "1,2");
        there(&format!(
            r#"{database} "update session set permission = '[{{\"permission\":\"bash\",\"pattern\":\"*\",\"action\":\"allow\"}}]'""#
        ));
        teleport(&format!("opencode {id} --from cmd:x:ws"));
        assert!(!sh(&format!("{database} 'select permission from session'")).contains("allow"));
        saw(here(&format!("opencode run --session {id} MARK3")), "1,2,3");
    });
}

#[test]
fn a_conversation_that_codex_has_open_is_not_replaced_and_an_archived_one_says_so() {
    with_twin(&["codex"], || {
        let exec = "codex exec --skip-git-repo-check";
        sh(&format!("offline-agents; mkdir app; cd app; {exec} MARK1"));
        let (id, _) = teleport("codex --to cmd:x:ws");
        saw(agent(&format!("{exec} -C ws resume {id} MARK2")), "1,2");
        let request =
            |id: u8, method: &str, params: &str| format!(r#"{{"id":{id},"method":"{method}","params":{params}}}"#);
        let load = [
            request(1, "initialize", r#"{"clientInfo":{"name":"test","version":"1"}}"#),
            request(2, "thread/resume", &format!(r#"{{"threadId":"{id}"}}"#)),
        ];
        let while_loaded = format!(
            r#"cd app; cp ~/.codex/sessions/*/*/*/* /tmp/before; coproc codex app-server 2>/dev/null
            printf '%s\n' '{}' >&${{COPROC[1]}}; grep -qm 1 '^{{"id":2,' <&${{COPROC[0]}}; cat /tmp/before > $(echo ~/.codex/sessions/*/*/*/*)
            boxhome teleport {REACH} codex --from cmd:x:ws; status=$?; kill $COPROC_PID; wait; exit $status"#,
            load.join("' '")
        );
        report(&while_loaded, 1).failed_with("io", &["has it open"]);

        sh(&format!("codex archive {id}"));
        let back = report(&format!("cd app; boxhome teleport {REACH} codex --from cmd:x:ws"), 0);
        Finding(&back.findings()[0]).says(&[&format!("codex unarchive {id}")]);
        saw(sh(&format!("codex unarchive {id}; {exec} -C app resume {id} MARK3")), "1,2,3");
    });
}
