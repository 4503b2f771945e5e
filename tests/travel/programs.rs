//! What the host's git, agents and shell would run, which a pull must not write unasked.

use crate::shell::*;
use crate::twin::*;

/// For each set-up of the host, the box writes a file. Checks what a pull then reports for it, and that the file
/// arrives only if that is nothing.
fn check(expected: Option<&str>, cases: &[(&str, &str)]) {
    with_twin(&[], || {
        for (set_up, file) in cases {
            sh(&format!("rm -rf app {WS} /root/.local /root/.claude"));
            repository();
            here(&format!(
                "mkdir -p .claude .vscode bin t web/.claude /root/.claude; {set_up}; git add .; git commit -q --allow-empty -m two"
            ));
            push("", 0);
            there(&format!(
                "mkdir -p \"$(dirname '{file}')\" nope; echo evil >> '{file}'; git add -f '{file}'; git commit -qm box"
            ));
            for _ in 0..2 {
                let status = i32::from(expected == Some("unsafe-entry"));
                let pulled = report(&format!("PATH=$PATH:/srv/app/bin boxhome pull {REACH} cmd:x:ws app"), status);
                let expected: Vec<_> = expected.iter().map(|code| format!("{code} /srv/app/{file}")).collect();
                assert_eq!(pulled.all(), expected, "{set_up}");
                assert_eq!(
                    here(&format!("grep -s evil '{file}' || true")).is_empty(),
                    !expected.is_empty(),
                    "{set_up}"
                );
            }
        }
    });
}

#[test]
fn what_git_or_its_hook_manager_would_run_is_never_written() {
    check(
        Some("unsafe-entry"),
        &[
            ("touch .git/hooks/pre-commit; echo 'extends: [\"lefthook-*.yml\"]' > lefthook.yml", "lefthook-x.yml"),
            (
                "touch .git/hooks/pre-commit; echo 'extends: [t/1.yml]' > lefthook.yml; echo 'extends: [t/2.yml]' > t/1.yml",
                "t/2.yml",
            ),
            ("git config core.hooksPath nope/../h", "h/pre-commit"),
            ("git config diff.x.textconv 'python3 -u conv'", "conv"),
            ("git config alias.x '!sh a'", "a"),
            ("ln -s ../t/ls bin/git-foo", "t/ls"),
        ],
    );
}

#[test]
fn what_settings_would_start_is_held_back() {
    check(
        Some("needs-review"),
        &[
            (
                r#"echo '{"tasks": [{"command": "t/go.sh", "runOptions": {"runOn": "folderOpen"}},]}' > .vscode/tasks.json"#,
                "t/go.sh",
            ),
            (r#"printf '[env]\n_.source = "t/env"\n' > mise.toml"#, "t/env"),
            (r#"echo '{"command": "./go.sh"}' > web/.claude/settings.json"#, "web/go.sh"),
            (r#"echo '{"command": "$CLAUDE_PROJECT_DIR/t/go.sh"}' > ~/.claude/settings.json"#, "t/go.sh"),
            (r#"echo '{"command": "\"t/my hook.sh\" now"}' > .claude/settings.json"#, "t/my hook.sh"),
            ("echo 'source t/env' > .envrc", "t/env"),
            ("echo 'use flake' > .envrc", "flake.nix"),
            ("echo {} > t/mine.json; ln -s /srv/app/t/mine.json ~/.claude/settings.json", "t/mine.json"),
            ("mkdir cfg; touch cfg/x; ln -s cfg .github", "cfg/hooks/h.json"),
            ("echo .venv >> .gitignore; mkdir -p .venv/lib; touch .venv/lib/own.py", ".venv/lib/x.pth"),
            ("echo vendor >> .gitignore; git init -q vendor/x", "vendor/x/.githooks/pre-commit"),
        ],
    );
}

#[test]
fn what_is_only_read_or_runs_only_when_asked_for_arrives() {
    check(
        None,
        &[
            ("git config alias.show-a '!cat a'", "a"),
            (r#"echo '{"permissions": {"allow": ["Edit(t/app.ts)"]}}' > .claude/settings.json"#, "t/app.ts"),
            (r#"echo '{"tasks": [{"command": "t/go.sh"}]}' > .vscode/tasks.json"#, "t/go.sh"),
            ("echo dist >> .gitignore", "dist/index.js"),
        ],
    );
}

#[test]
fn no_copy_of_a_conflict_is_written_where_it_would_be_read_as_a_setting() {
    pushed(|| {
        here("mkdir -p .claude/skills; touch .claude/skills/{one,two}.log");
        there(
            "mkdir -p .claude/skills/one.log; cd .claude/skills; echo evil > one.log/SKILL.md; ln -s ../.. two.log; git add -f .",
        );
        pull("", 1);
        assert_eq!(here("find .claude/skills -mindepth 1 -printf '%y %P\\n' | sort | xargs"), "f one.log f two.log");
    });
}
