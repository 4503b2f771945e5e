//! `hook`, which explains the refusals that a tool call printed: with real tools, and inside the real agents.

use std::fs;

use serde_json::{Value, json};

use crate::shell::*;

const PROJECT: &str = "install -d -o agent app; cd app; mkdir locked";

/// Returns what the hook tells the model about an event, or nothing.
#[track_caller]
fn told(agent_name: &str, event: &Value) -> String {
    fs::write("/srv/event", event.to_string()).unwrap();
    let answer = agent(&format!("boxhome hook {agent_name} < /srv/event 2>&1"));
    if answer.is_empty() {
        return answer;
    }
    let answer = &answer.parse::<Value>().unwrap()["hookSpecificOutput"];
    assert_eq!(answer["hookEventName"], event["hook_event_name"]);
    let context = answer["additionalContext"].as_str().unwrap();
    assert!(context.lines().count() <= 10, "{context}");
    context.into()
}

fn failure(command: &str, error: &str) -> Value {
    json!({"hook_event_name": "PostToolUseFailure", "cwd": "/srv/app", "tool_name": "Bash",
        "tool_input": {"command": command}, "error": error})
}

/// Runs a command as the agent, and gives the hook its output as Claude Code would.
#[track_caller]
fn told_after(command: &str) -> String {
    let ran = run(&as_agent(&format!("cd /srv/app; {command}")));
    assert_ne!(ran.status, 0, "{command}");
    told("claude", &failure(command, &format!("Exit code 1\n{}{}", ran.out, ran.err)))
}

#[test]
fn the_refusals_of_real_tools_get_their_cause_and_nothing_changes() {
    in_box_with(&["git", "node"], || {
        sh(&format!(
            "{PROJECT}; touch locked/f run.sh; ln -s /tmp locked/link; mkdir -m 700 closed $'odd\\n\"name'
            git init -q theirs; chmod -R a+rwX theirs; as-agent git init -q mine; mkdir mine/.git/objects/e6
            as-agent touch mine/empty; install -o agent /dev/null locked/a.db; mkdir ro; mount -o ro -t tmpfs none ro"
        ));
        let (before, locked) = (stamps("/srv/app/locked $H"), "/srv/app/locked belongs to root");
        for (command, words) in [
            ("mkdir -p locked/a/b", &[locked, "needs root", "boxhome fix --user agent /srv/app/locked"][..]),
            ("cd locked && echo > new", &["cannot create /srv/app/locked/new"]),
            ("rm -f locked/link", &[locked]),
            ("mv locked/f g", &[locked]),
            ("chmod 777 locked", &["only an owner may chmod"]),
            ("cd closed", &["cannot enter /srv/app/closed"]),
            ("./run.sh", &["chmod +x"]),
            ("touch ro/x", &["read-only-mount"]),
            ("touch /etc/new", &["/etc/new"]),
            ("node -e 'fs.writeFileSync(\"locked/x\", \"\")'", &[locked]),
            ("python3 -c 'import sqlite3; sqlite3.connect(\"locked/a.db\").execute(\"create table t(a)\")'", &[locked]),
            ("git -C theirs status", &["git-ownership", "safe.directory /srv/app/theirs"]),
            ("cd mine; git add empty", &["/srv/app/mine/.git/objects/e6 belongs to root"]),
            ("python3 -c 'import glob, os; os.listdir(glob.glob(\"odd*\")[0])'", &[r#"odd\\n\"name"#]),
        ] {
            let context = told_after(command);
            assert!(words.iter().all(|word| context.contains(word)), "{command}: {context}");
            assert!(!context.contains("fix --user agent /etc"), "{context}");
        }
        assert_eq!(stamps("/srv/app/locked $H"), before);

        let remedy = told_after("touch locked/new").lines().nth(2).unwrap().to_owned();
        sh(&remedy[remedy.find("boxhome fix").unwrap()..].replace(['`', '"'], ""));
        agent("touch /srv/app/locked/new");

        let pathless = failure("codex exec hi", "Error: Permission denied (os error 13)");
        assert_eq!(told("claude", &pathless), "");
        sh("mkdir $H/.codex");
        assert!(told("claude", &pathless).contains("/home/agent/.codex belongs to root"));
    });
}

#[test]
fn it_is_silent_unless_a_refusal_holds() {
    in_box_with(&["git"], || {
        sh(&format!("{PROJECT}; as-agent git init -q"));
        let real = "touch: cannot touch 'locked/x': Permission denied";
        assert_ne!(told("claude", &failure("touch locked/x", real)), "");
        for (command, output) in [
            ("make", "touch: cannot touch 'fine': Permission denied"),
            ("make", "fatal: detected dubious ownership in repository at '/srv/app'"),
            ("cat log", "touch: cannot touch 'fine': Read-only file system"),
            ("cat log", real),
            ("ssh vm touch locked/x", real),
            ("find / -name x", "find: '/root': Permission denied"),
        ] {
            assert_eq!(told("claude", &failure(command, output)), "", "{command}: {output}");
        }
        let read = json!({"hook_event_name": "AfterTool", "cwd": "/srv/app", "tool_name": "read_file",
            "tool_response": {"llmContent": real}});
        let mut unknown = failure("make", real);
        unknown["hook_event_name"] = "PostToolUseFailure2".into();
        let huge = failure("make", &format!("{real}\n{}", "x".repeat(5 << 20)));
        assert_eq!([told("gemini", &read), told("claude", &unknown), told("claude", &huge)], ["", "", ""]);
        for input in ["true", "echo '{EACCES'", "echo '[\"EACCES\"]'", "printf 'EACCES\\377'"] {
            assert_eq!(sh(&format!("{input} | as-agent boxhome hook codex 2>&1")), "");
        }
    });
}

/// Runs an agent in the project, and returns the last request that its model got.
fn last_request(command: &str) -> String {
    agent(&format!("cd /srv/app; {command} >&2; cat $(ls /tmp/model-requests/* | tail -n 1)"))
}

#[track_caller]
fn holds(request: &str, words: &[&str]) {
    let told: Vec<_> =
        request.split("boxhome: ").skip(1).map(|rest| rest.chars().take(700).collect::<String>()).collect();
    assert!(words.iter().all(|word| request.contains(word)), "{words:?} in {told:#?}");
}

const BLOCKER_AND_REMEDY: [&str; 2] = ["/srv/app/locked belongs to root", "boxhome fix --user agent /srv/app/locked"];

#[test]
fn claude_code_is_told_after_a_command_a_pipeline_and_its_own_write() {
    in_box_with(&["claude"], || {
        sh(&format!("offline-agents; {PROJECT}; mkdir piped written; as-agent boxhome hook claude --install"));
        let write = r#"CALL[Write]{"file_path": "/srv/app/written/w", "content": ""}"#;
        let calls = format!("RUN[touch locked/a] RUN[touch piped/a 2>&1 | tail] {write}");
        let request = last_request(&format!("claude --allowedTools Bash,Write -p '{calls}'"));
        holds(&request, &BLOCKER_AND_REMEDY);
        holds(&request, &["/srv/app/piped belongs to root", "/srv/app/written belongs to root"]);
    });
}

#[test]
fn codex_runs_the_hook_unasked_and_is_told_of_its_own_sandbox() {
    in_box_with(&["codex"], || {
        sh(&format!("offline-agents; {PROJECT}; as-agent mkdir $H/cache; as-agent boxhome hook codex --install"));
        let exec = "codex exec --skip-git-repo-check";
        let request = last_request(&format!("{exec} -s workspace-write 'RUN[touch locked/a] RUN[touch ~/cache/a]'"));
        holds(&request, &BLOCKER_AND_REMEDY);
        holds(&request, &["the sandbox refused it", "sandbox_workspace_write.writable_roots"]);
        holds(&last_request(&format!("{exec} 'RUN[touch a]'")), &["either set sandbox_mode to"]);
    });
}

#[test]
fn gemini_cli_is_told_once_a_seed_has_installed_the_hook() {
    in_box_with(&["gemini"], || {
        sh(&format!(
            r#"offline-agents; {PROJECT}; mkdir written ~/.gemini; echo hello > ~/.gemini/GEMINI.md
            install -D /dev/null /usr/local/bin/boxhome
            printf '#!/bin/sh\nshift; cd /; exec env -i PATH=/usr/bin:/bin "$@"\n' > /opt/bin/twin; chmod 755 /opt/bin/twin"#
        ));
        use_small_helper();
        let seed = "/opt/bin/boxhome seed --to cmd:x --rsh twin --user agent";
        // The box's boxhome is a stand-in for a release that can serve a seed, and has no `hook`.
        sh(r#"printf '#!/bin/sh\n[ "$1" != hook ] || exit 2\nexec /opt/bin/boxhome "$@"\n' > /usr/local/bin/boxhome"#);
        assert!(sh(&format!("{seed} gemini")).contains("--hook"));
        report(&format!("{seed} git --hook --json"), 2);
        report(&format!("{seed} gemini --hook --json"), 1).only_error("broken-setting", HOME).says(&["no boxhome"]);

        sh("cp /opt/bin/boxhome /usr/local/bin/boxhome");
        // The host's own hook is no guard, so a box that cannot run it is no error.
        sh(
            r#"echo '{"hooks": {"AfterTool": [{"hooks": [{"command": "/gone/my-boxhome hook gemini"}]}]}}' > ~/.gemini/settings.json"#,
        );
        report(&format!("{seed} gemini --hook --json"), 0);
        let write = r#"CALL[write_file]{"file_path": "/srv/app/written/w", "content": "x"}"#;
        let request = last_request(&format!("gemini --skip-trust --yolo -p 'RUN[touch locked/a] {write}'"));
        holds(&request, &BLOCKER_AND_REMEDY);
        holds(&request, &["/srv/app/written belongs to root"]);
    });
}

/// The variables are given here as the specification has a Dev Container tool give them.
#[test]
fn the_feature_installs_the_hook_as_the_remote_user() {
    in_box(|| {
        fs::write("install.sh", include_str!("../../packages/feature/install.sh")).unwrap();
        fs::write("start.sh", include_str!("../../packages/feature/start.sh")).unwrap();
        sh("cp /opt/bin/boxhome boxhome-linux-$(uname -m)");
        assert!(run("HOOK=cursor _REMOTE_USER=agent sh install.sh").err.contains("cursor"));
        sh("HOOK='claude, codex' _REMOTE_USER=agent sh install.sh");
        assert_eq!(sh("/usr/local/share/boxhome/start echo started"), "started");
        assert_eq!(["~/.claude/settings.json", "~/.codex/hooks.json"].map(owner), [AGENT; 2]);
        sh("rm -r $H/.claude");
        agent("/usr/local/share/boxhome/start grep -q 'boxhome hook claude' .claude/settings.json");
        report("HOME=$H boxhome hook gemini --install --json", 2).failed_with("refused", &["boxhome exec USER"]);
    });
}
