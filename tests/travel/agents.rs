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

/// Returns the last match of a pattern in what the model was last sent.
fn last_sent(pattern: &str) -> String {
    sh(&format!("grep -o {} $(ls /tmp/model-requests/* | tail -n 1) | tail -n 1", quoted(pattern)))
}

/// Sends the newest conversation on to a new box, with another uid, home and directory, and runs a command there.
fn in_a_new_box(agent: &str, command: &str) -> String {
    sh(&format!(
        "cd app; boxhome teleport {agent} -q --user node --rsh twin --to cmd:x:new; cd /home/node/new
        setpriv --reuid node --regid node --clear-groups env HOME=/home/node {command}"
    ))
}

#[test]
fn a_fork_of_codex_goes_there_and_comes_back_with_its_subagent() {
    with_twin(&["codex"], || {
        let exec = "codex exec --skip-git-repo-check";
        let wait = "until test $(grep -rl task_complet[e] ~/.codex/sessions | wc -l) = 2; do sleep 0.05; done";
        let prompt =
            quoted(&format!(r#"MARK2 CALL[spawn_agent]{{"message": "a task"}} CALL[exec_command]{{"cmd": "{wait}"}}"#));
        sh(&format!(
            "offline-agents; mkdir app other; cd app; {exec} MARK1; {exec} fork $(ls ~/.codex/sessions/*/*/* | tail -c 43 | head -c 36) {prompt}
            cd ../other; {exec} MARK9; mkdir -p $H/.codex/sessions"
        ));
        let subagent = sh(r#"grep -rl '"thread_spawn"' ~/.codex/sessions | tail -c 43 | head -c 36"#);
        let (id, resume) = teleport("codex --to cmd:x:ws");
        assert!(resume.starts_with(&format!("'codex' 'resume' '{id}' '-C' '{WS}' '-s' 'read-only'")), "{resume}");
        assert_eq!(sh("find $H/.codex -type f -user agent | wc -l; ls -A $H/.codex"), "3\nsessions");
        saw(there(&format!("{exec} -s danger-full-access resume --last MARK3")), "1,2,3");
        assert_eq!(last_sent("<cwd>[^<]*"), format!("<cwd>{WS}"));
        saw(there(&format!("{exec} resume {subagent} MARK5")), "5");
        assert_eq!(last_sent("a task"), "a task");

        // Codex's index now has a later conversation in this directory.
        here(&format!("{exec} MARK8"));
        let (_, resume) = teleport("codex --from cmd:x:ws");
        assert!(resume.starts_with(&format!("'codex' 'resume' '{id}' '-C' '/srv/app' '-s' 'read-only'")), "{resume}");
        saw(here(&format!("{exec} resume --last MARK4")), "1,2,3,4");
        saw(in_a_new_box("codex", &format!("{exec} resume {subagent} MARK6")), "5,6");
    });
}

#[test]
fn claude_code_goes_to_a_directory_with_a_long_name_and_comes_back_with_all_its_files() {
    with_twin(&["claude"], || {
        let prompt = r#"MARK1 RUN[seq 100000] CALL[TaskCreate]{"subject": "a task", "description": "d"}
            CALL[Agent]{"description": "d", "prompt": "p", "subagent_type": "general-purpose", "run_in_background": false}"#;
        let tasks = "env CLAUDE_CODE_ENABLE_TASKS=1 CLAUDE_CODE_ENABLE_TODO_TOOLS=1 ENABLE_TOOL_SEARCH=false";
        sh(&format!("offline-agents; mkdir app; cd app; {tasks} claude --allowedTools Bash -p '{prompt}'"));
        here("claude --continue --permission-mode plan -p Plan");
        let plan = last_sent("/root/.claude/plans/[a-z0-9-]*.md");
        sh(&format!("mkdir -p ~/.claude/plans; echo MARK7 > {plan}"));
        let dir = format!("'{0}/é 😀_{0}'", "long.".repeat(25));
        teleport(&format!("claude --to cmd:x:{dir}"));
        saw(agent(&format!("cd {dir}; {tasks} claude --continue -p 'MARK2 CALL[TaskList]{{}}'")), "1,2");
        assert_eq!(last_sent(r"\[pending\] a task"), "[pending] a task");
        let outputs = last_sent("[^ ]* for saved tool output").replace(" for saved tool output", "");
        assert_eq!(agent(&format!("tail -n 1 {outputs}*; ls {outputs}../subagents | wc -l")), "100000\n2");
        // It would have made a directory of its own, had it spelled the name differently.
        assert_eq!(agent("ls .claude/projects | wc -l; sed -i s/7/6/ .claude/plans/*"), "1");

        let (_, resume) = teleport(&format!("claude --from cmd:x:{dir}"));
        saw(sh(&format!(r#"{resume} -p 'MARK3 CALL[Read]{{"file_path": "{plan}"}}'"#)), "1,2,3,6");
        saw(in_a_new_box("claude", "claude --continue -p MARK4"), "1,2,3,4,6");
    });
}

#[test]
fn opencode_goes_there_and_comes_back_with_its_subagent_and_without_the_boxs_permissions() {
    with_twin(&["opencode", "sqlite3"], || {
        let database = "sqlite3 ~/.local/share/opencode/opencode.db";
        let prompt =
            r#"MARK1 RUN[seq 100000] CALL[task]{"description": "d", "prompt": "p", "subagent_type": "general"}"#;
        sh(&format!("offline-agents; mkdir app; cd app; opencode run --title t <<< '{prompt}'"));
        // Later conversations of another directory, which fill the first page of its list.
        sh(&format!(
            "{database} \"insert into session (id, project_id, slug, directory, title, version, time_created, time_updated)
            select 'ses_' || value, project_id, slug, '/srv/other', title, version, time_created, time_updated + 1
            from session, generate_series(1, 120) where parent_id is null\""
        ));
        let (id, resume) = teleport("opencode --to cmd:x:ws");
        assert_eq!(resume, format!("'opencode' '{WS}' '--session' '{id}' '--agent' 'build'"));
        saw(there("opencode run --continue MARK2"), "1,2");
        let output = last_sent(r"[^ ]*/tool-output/tool_[A-Za-z0-9]*");
        let original = output.replace(HOME, "/root");
        assert_eq!(agent(&format!("cksum < {output}")), sh(&format!("cksum < {original}")));
        let subagents =
            "select count(*) from message join session on session.id = session_id where parent_id is not null";
        assert_eq!(agent(&format!("{database} '{subagents}'")), "2");

        there(&format!(
            r#"{database} "update session set permission = '[{{\"permission\":\"bash\",\"pattern\":\"*\",\"action\":\"allow\"}}]'""#
        ));
        teleport(&format!("opencode {id} --from cmd:x:ws"));
        assert!(!sh(&format!("{database} 'select permission from session'")).contains("allow"));
        saw(here("opencode run --continue MARK3"), "1,2,3");
    });
}

#[test]
fn opencode_exports_no_session_that_the_host_has_already() {
    with_twin(&["opencode", "sqlite3"], || {
        let database = "sqlite3 ~/.local/share/opencode/opencode.db";
        sh(
            r#"offline-agents; mkdir app; install -m 666 /dev/null /tmp/starts; sed -i '2i echo $1 >> /tmp/starts' /opt/bin/opencode"#,
        );
        agent("mkdir ws; cd ws; opencode run --title t MARK1");
        agent(&format!(
            "{database} \"insert into session (id, project_id, slug, directory, title, version, time_created, time_updated)
            select id || 2, project_id, slug, directory, title, version, time_created, time_updated from session;
            insert into message (id, session_id, time_created, time_updated, data)
            select id || 2, session_id || 2, time_created, time_updated, data from message\""
        ));
        let handback =
            format!("cd app; : > /tmp/starts; boxhome handback {REACH} cmd:x:ws > /dev/null; xargs < /tmp/starts");
        assert_eq!(sh(&handback).matches("import").count(), 2);
        assert_eq!(sh(&handback), "session db db");
    });
}

#[test]
fn gemini_cli_goes_there_and_comes_back_with_its_stored_output() {
    with_twin(&["gemini"], || {
        let gemini = "gemini --skip-trust --yolo";
        let prompt = r#"MARK1 RUN[seq 100000] CALL[invoke_agent]{"agent_name": "generalist", "prompt": "p"}"#;
        sh(&format!("offline-agents; mkdir app; cd app; {gemini} -p '{prompt}'"));
        let (id, _) = teleport("gemini --to cmd:x:ws");
        // Gemini CLI deletes these files when it resumes a conversation, even one that has never been moved.
        agent("cp -r .gemini/tmp/ws arrived");
        saw(there(&format!("{gemini} --resume latest -p MARK2")), "1,2");
        assert_eq!(last_sent("same names, to [^ ]*/"), format!("same names, to {HOME}/.gemini/tmp/ws/"));
        let output = last_sent("tool-outputs/[^ ]*txt");
        assert_eq!(agent(&format!("cd arrived; grep -x 100000 {output}; ls chats/{id} | wc -l")), "100000\n1");

        here(&format!("{gemini} -p MARK8"));
        teleport("gemini --from cmd:x:ws");
        saw(here(&format!("{gemini} --resume latest -p MARK3")), "1,2,3");
        let (_, resume) = teleport("gemini --to cmd:x:ws");
        saw(agent(&format!("{resume} --skip-trust -p MARK4")), "1,2,3,4");
    });
}

#[test]
fn copilot_cli_goes_there_and_comes_back_with_its_list_of_tasks() {
    with_twin(&["copilot"], || {
        let copilot = "copilot -s --allow-all-tools";
        let sql = |query: &str| format!(r#"CALL[sql]{{"description": "d", "query": "{query}"}}"#);
        let add_task = |number: u8| {
            sql(&format!("insert into todos (id, title) values ({number}, char(77, 65, 82, 75) || {number})"))
        };
        sh(&format!("offline-agents; mkdir app; cd app; {copilot} -p 'MARK1 {}'", add_task(5)));
        teleport("copilot --to cmd:x:ws");
        saw(there(&format!("{copilot} --continue -p 'MARK2 RUN[pwd > dir] {}'", add_task(6))), "1,2");
        assert_eq!(there("cat dir"), WS);

        here(&format!("{copilot} -p MARK8"));
        teleport("copilot --from cmd:x:ws");
        saw(here(&format!("{copilot} --continue -p 'MARK3 {}'", sql("select title from todos"))), "1,2,3,5,6");
        let (_, resume) = teleport("copilot --to cmd:x:ws");
        saw(agent(&format!("{resume} -s -p MARK4")), "1,2,3,4,5,6");
    });
}

#[test]
fn pi_goes_there_and_comes_back_and_works_in_each_sides_directory() {
    with_twin(&["pi"], || {
        sh("offline-agents; mkdir app; cd app; pi -p MARK1");
        teleport("pi --to cmd:x:ws");
        saw(there("pi --continue -p MARK2"), "1,2");
        teleport("pi --from cmd:x:ws");
        saw(here("pi --continue -p MARK3"), "1,2,3");
        let (_, resume) = teleport("pi --to cmd:x:ws");
        saw(agent(&format!("{resume} -p 'MARK4 RUN[pwd > dir]'")), "1,2,3,4");
        assert_eq!(there("cat dir"), WS);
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
