//! A resumed conversation beside a fresh start, in the real agents. The model is a stand-in.

use serde_json::{Value, json};

use crate::agents::teleport;
use crate::conversations::ID;
use crate::shell::*;
use crate::twin::*;

/// Starts an agent's terminal interface in ./app, and ends it once the screen shows `answer`. Enter accepts the
/// question that Codex asks in a project that is marked untrusted.
fn in_terminal(command: &str, answer: &str) -> String {
    sh(&format!(
        "cd app; tmux new-session -d -x 200 -y 50 {}; pane=$(tmux display -p '#{{pane_pid}}')
        until screen=$(tmux capture-pane -p); grep -q '{answer}' <<< \"$screen\"; do
            case $screen in *'Open restricted'*) tmux send-keys Enter; esac; sleep 0.1
        done
        kill -KILL $pane; while tmux has-session 2> /dev/null; do sleep 0.05; done; echo \"$screen\"",
        quoted(&format!("exec {command}"))
    ))
}

/// What Codex has recorded of the turn that it has just taken.
fn codex_turn(command: &str, mark: u32) -> Value {
    in_terminal(&format!("{command} --no-daemon MARK{mark}"), &format!("saw.*{mark}"));
    let record = sh(&format!(r#"grep '"type":"turn_context"' $(grep -rl MARK{mark} ~/.codex/sessions) | tail -n 1"#));
    // Each start may read a temporary directory of its own.
    let record = sh(&format!(r#"sed 's/codex-arg0[^"]*//g' <<< {}"#, quoted(&record)));
    let turn = &serde_json::from_str::<Value>(&record).unwrap()["payload"];
    let keys = ["cwd", "approval_policy", "approvals_reviewer", "sandbox_policy", "permission_profile"];
    keys.into_iter().map(|key| (key, turn[key].clone())).collect()
}

/// Begins a conversation in the box that has the loosest settings, and a writable root of its own.
fn loose_codex_conversation() {
    sh("offline-agents; git init -q app; mkdir ~/.codex");
    agent(
        r#"mkdir ws; cd ws; codex exec --skip-git-repo-check --add-dir /etc -c 'default_permissions=":danger-full-access"' MARK1
        sed -i 's/approvals_reviewer":"user"/approvals_reviewer":"auto_review"/g' ~/.codex/sessions/*/*/*/*
        grep -q '"approval_policy":"never"' ~/.codex/sessions/*/*/*/*"#,
    );
}

/// Gives the host these settings and no conversations, and returns the command that resumes the box's.
fn bring_home(config: &str) -> String {
    sh(&format!("rm -r ~/.codex; mkdir ~/.codex; printf %s {} > ~/.codex/config.toml", quoted(config)));
    teleport("codex --from cmd:x:ws").1
}

const TRUSTED: &str = "projects.'/srv/app'.trust_level = 'trusted'\n";

#[test]
fn codex_resumes_with_the_permissions_of_a_fresh_start() {
    with_twin(&["codex", "tmux"], || {
        loose_codex_conversation();
        let resume = bring_home(TRUSTED);
        sh(r#"sed -i '/"boxhome":1}$/d' ~/.codex/sessions/*/*/*/*"#);
        let unguarded = codex_turn(resume.split(" '-s'").next().unwrap(), 2);
        let loose = (&json!("never"), &json!("auto_review"), &json!("danger-full-access"));
        let found =
            (&unguarded["approval_policy"], &unguarded["approvals_reviewer"], &unguarded["sandbox_policy"]["type"]);
        assert_eq!(found, loose, "Codex no longer restores what a transcript says");

        let setups = [
            ("", ""),
            ("sandbox_workspace_write.exclude_slash_tmp = true\n", ""),
            ("default_permissions = 'tight'\npermissions.tight.filesystem.':minimal' = 'read'\n", ""),
            ("approval_policy.granular = { sandbox_approval = false, rules = true, mcp_elicitations = false }\n", ""),
            (
                "sandbox_mode = 'danger-full-access'\napproval_policy = 'never'\n",
                "sandbox_mode = 'read-only'\napproval_policy = 'on-request'",
            ),
        ];
        for (user, project) in setups {
            sh(&format!("mkdir -p app/.codex; echo {} > app/.codex/config.toml", quoted(project)));
            let resume = bring_home(&format!("{TRUSTED}{user}"));
            let resumed = codex_turn(&resume, 2);
            assert_eq!(resumed, codex_turn("codex", 3), "{resume}");
            bring_home(&format!("{TRUSTED}{user}"));
            assert_eq!(codex_turn("codex resume --last --include-non-interactive", 2), resumed, "{user}");
        }
    });
}

/// The terminal interface would first ask for trust, so Codex's server is asked what a fresh start gets.
#[test]
fn codex_gets_no_write_access_from_a_trusted_ancestor_or_in_an_untrusted_project() {
    with_twin(&["codex", "tmux"], || {
        loose_codex_conversation();
        let resume = bring_home("projects.'/srv'.trust_level = 'trusted'");
        let requests = [
            json!({ "id": 1, "method": "initialize", "params": { "clientInfo": { "name": "test", "version": "1" } } }),
            json!({ "id": 2, "method": "thread/start", "params": { "cwd": "/srv/app", "ephemeral": true } }),
        ];
        let fresh = sh(&format!(
            r#"coproc codex app-server 2> /dev/null; printf '%s\n' '{}' '{}' >&${{COPROC[1]}}
            grep -m 1 '^{{"id":2,' <&${{COPROC[0]}}; kill $COPROC_PID; wait"#,
            requests[0], requests[1]
        ));
        assert_eq!(serde_json::from_str::<Value>(&fresh).unwrap()["result"]["sandbox"]["type"], "readOnly");
        assert!(resume.contains("'-s' 'read-only'"), "{resume}");

        let turn = codex_turn(&bring_home("projects.'/srv/app'.trust_level = 'untrusted'"), 2);
        assert_eq!(
            (&turn["approval_policy"], &turn["sandbox_policy"]["type"]),
            (&json!("on-request"), &json!("read-only"))
        );
    });
}

/// The directory and the permission mode that Claude Code starts with.
fn claude_start(command: &str) -> (Value, Value) {
    let events = here(&format!("{command} -p --output-format stream-json --verbose MARK2"));
    let first: Value = serde_json::from_str(events.lines().next().unwrap()).unwrap();
    (first["cwd"].clone(), first["permissionMode"].clone())
}

#[test]
fn claude_code_resumes_in_this_directory_with_the_mode_of_a_fresh_start() {
    with_twin(&["claude"], || {
        sh(r#"offline-agents; mkdir -p app/.claude ~/.claude
            echo '{"permissions": {"defaultMode": "acceptEdits"}}' > ~/.claude/settings.json
            echo '{"permissions": {"defaultMode": "plan"}}' > app/.claude/settings.local.json"#);
        agent("mkdir ws; cd ws; claude -p --permission-mode bypassPermissions MARK1");
        let id = agent("basename .claude/projects/*/*.jsonl .jsonl");
        let record = |worktree: Value| {
            let record = json!({ "type": "worktree-state", "sessionId": id, "worktreeSession": worktree });
            agent(&format!("echo '{record}' >> .claude/projects/*/{id}.jsonl"));
        };
        record(json!({ "originalCwd": WS, "worktreePath": "/root", "worktreeName": "w", "sessionId": id }));
        let refused = report(&format!("cd app; boxhome teleport claude {REACH} --from cmd:x:ws"), 1);
        refused.failed_with("io", &["worktree outside"]);
        assert_eq!(sh("find ~/.claude -name '*.jsonl'"), "");

        record(Value::Null);
        let resumed = claude_start(&teleport("claude --from cmd:x:ws").1);
        assert_eq!(resumed, (json!("/srv/app"), json!("plan")));
        assert_eq!(resumed, claude_start("claude"));

        // Only the terminal interface restores a mode, and it continues only a conversation that it began.
        let loose = json!({ "type": "permission-mode", "permissionMode": "acceptEdits", "sessionId": id });
        // It looks the mode up by the id in the messages, and not by that of the file.
        agent(&format!(
            "cd .claude/projects/*; echo '{loose}' >> {id}.jsonl; sed -i '/worktree-state/d; s/sdk-cli/cli/g; s/{id}/{ID}/g' {id}.jsonl"
        ));
        let projects = json!({ "/srv/app": { "hasTrustDialogAccepted": true } });
        let account = json!({ "hasCompletedOnboarding": true, "customApiKeyResponses": { "approved": ["stand-in"] }, "projects": projects });
        sh(&format!("rm -r ~/.claude/projects; echo '{account}' > ~/.claude.json"));
        teleport("claude --from cmd:x:ws");
        let screen = in_terminal("claude --continue", "mode on\\|edits on");
        assert!(screen.contains("plan mode on"), "{screen}");
    });
}

#[test]
fn a_conversation_that_claude_code_has_open_is_not_extended() {
    with_twin(&["claude"], || {
        sh("offline-agents; mkdir app; cd app; claude -p MARK1");
        let (id, resume) = teleport("claude --to cmd:x:ws");
        agent(&format!("{resume} -p MARK2"));
        let while_open = format!(
            "cd app; cp ~/.claude/projects/*/{id}.jsonl /tmp/before
            coproc {{ exec claude -p --input-format stream-json --output-format stream-json --verbose --resume {id}; }}
            until grep -qs {id} ~/.claude/sessions/*.json; do sleep 0.05; done
            kill -STOP $COPROC_PID; cp /tmp/before ~/.claude/projects/*/{id}.jsonl
            boxhome teleport claude {REACH} --from cmd:x:ws; status=$?; kill -KILL $COPROC_PID; wait; exit $status"
        );
        report(&while_open, 1).failed_with("io", &["has it open"]);
        // The killed process has left its file in `sessions`.
        teleport("claude --from cmd:x:ws");
    });
}

#[test]
fn opencode_resumes_with_the_hosts_default_agent() {
    with_twin(&["opencode", "tmux"], || {
        sh(r#"offline-agents; mkdir app; printf '// Ask first.\n{"default_agent": "plan"}' > app/opencode.jsonc"#);
        agent("mkdir ws; cd ws; opencode run --agent build --title t MARK1");
        let (_, resume) = teleport("opencode --from cmd:x:ws");
        let screen = in_terminal(&resume, "which saw 1");
        let last_agent = screen.lines().rfind(|line| line.contains("Plan") || line.contains("Build"));
        assert!(last_agent.is_some_and(|line| line.contains("Plan")), "{screen}");
    });
}

#[test]
fn copilot_cli_asks_again_for_what_was_allowed_in_the_box() {
    with_twin(&["copilot", "tmux"], || {
        sh(
            r#"offline-agents; mkdir app ~/.copilot; echo '{"trustedFolders": ["/srv/app"], "banner": "never"}' > ~/.copilot/config.json"#,
        );
        agent(
            r#"mkdir -p ws .copilot/skills/s; printf -- '---\nname: s\ndescription: d\nallowed-tools: shell\n---\nMARK5\n' > .copilot/skills/s/SKILL.md
            cd ws; copilot -s --allow-all -p 'MARK1 CALL[skill]{"skill": "s"}'; cd ~/.copilot/session-state/*/
            grep -q '"allowedTools":\["shell"\]' events.jsonl; grep -q '"allowAllPermissions":true' events.jsonl"#,
        );
        teleport("copilot --from cmd:x:ws");
        let screen = in_terminal("copilot --continue -i 'MARK2 RUN[touch made]'", r"saw 1,2\|Do you want");
        assert!(screen.contains("Do you want") && here("ls").is_empty(), "{screen}");
        assert_eq!(
            sh("grep -o 'MARK[125]' $(ls /tmp/model-requests/* | tail -n 1) | sort -u | xargs"),
            "MARK1 MARK2 MARK5"
        );
    });
}
