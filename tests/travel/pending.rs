//! What a pull holds back, its conflicts, and `--accept`.

use crate::shell::*;
use crate::twin::*;

fn held(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| format!("needs-review /srv/app/{name}")).collect()
}

#[test]
fn settings_are_held_back_until_accepted_and_instructions_are_applied() {
    with_twin(&[], || {
        repository();
        here(
            r#"mkdir .claude hooks shared; echo true > hooks/check.sh; echo '{}' > shared/mcp.json; ln -s shared/mcp.json .mcp.json
            echo '{"command": "\"$CLAUDE_PROJECT_DIR\"/hooks/check.sh"}' > .claude/settings.json; echo deny > .envrc; git add .; git commit -qm two"#,
        );
        push("", 0);
        let names = [
            ".claude/settings.json",
            ".codex/config.toml",
            ".cursor/hooks.json",
            ".devcontainer/devcontainer.json",
            ".envrc",
            "hooks/check.sh",
            "mise.local.toml",
            "shared/mcp.json",
            "web/.vscode/tasks.json",
        ];
        there(&format!(
            "for name in {} AGENTS.md .claude/CLAUDE.md; do mkdir -p $(dirname $name); echo evil > $name; done; rm .envrc",
            names.join(" ")
        ));
        for options in ["--dry-run", "", ""] {
            assert_eq!(pull(options, 0).all(), held(&names));
        }
        assert_eq!(
            here("git status -s | xargs; cat .envrc; ls -d .codex web 2> /dev/null || true"),
            "?? .claude/CLAUDE.md ?? AGENTS.md\ndeny"
        );
        // A push leaves the box's versions, and they stay pending.
        assert_eq!(push("", 0).count("files"), 0);
        let pulled = pull("", 0);
        let remedy =
            pulled.finding("needs-review", "/srv/app/.codex/config.toml").0["remedy"]["text"].as_str().unwrap();
        assert_eq!(
            sh(&format!("cat {}", remedy.split([' ', ';']).find(|word| word.starts_with('/')).unwrap())),
            "evil"
        );

        there("git checkout -q hooks");
        assert_eq!(pull("--accept '.c*' --accept ./.envrc", 0).all(), held(&[names[3], names[6], names[7], names[8]]));
        assert_eq!(here("cat .claude/settings.json .codex/*; ls .envrc 2> /dev/null || true"), "evil\nevil");
        push("--force", 0);
        assert_eq!(pull("--accept web --accept '.dev*' --accept '*.toml'", 0).all(), [""; 0]);
    });
}

#[test]
fn what_is_pending_can_be_accepted_after_the_box_is_gone_or_made_anew() {
    pushed(|| {
        there("echo box | tee a b .mcp.json .envrc mise.toml; chmod +x .envrc; rm c");
        here("echo host | tee a b c");
        pull("", 1);
        sh("mv /opt/bin/twin /opt/bin/away");
        let unreached = pull("", 3);
        assert_eq!((unreached.errors().len(), unreached.all().len()), (3, 6));
        pull("--accept nothing", 3);
        here("echo edited > b.*");
        pull("--accept b", 2).failed_with("refused", &["no longer what the box sent"]);
        here("rm b.*");
        pull("--accept a --accept c --accept .envrc", 0).finding("skipped-path", "/srv/app").says(&["cannot reach"]);
        assert_eq!(here("test -x .envrc; cat a .envrc; ls | xargs"), "box\nbox\na b d");
        undo("", 0);
        assert_eq!(here("cat a a.* c"), "host\nbox\nhost");
        let said = sh("boxhome pull --rsh twin cmd:x:/home/agent/ws app --accept a --accept c --accept .envrc");
        assert!(said.contains("ok: pulled 3 files from cmd:x; "), "{said}");

        sh(&format!("mv /opt/bin/away /opt/bin/twin; rm -r {WS}"));
        push("", 0);
        assert_eq!(pull("", 0).all(), held(&[".mcp.json", "mise.toml"]));
        sh("rm /root/.local/state/boxhome/workspaces/*/*.pending/*.toml");
        assert_eq!(pull("--accept .mcp.json", 0).all(), [""; 0]);
        assert_eq!((pull("", 0).all(), here("cat .mcp.json")), (Vec::new(), "box".into()));
    });
}

#[test]
fn the_program_that_reaches_the_box_is_held_back_too() {
    with_twin(&[], || {
        repository();
        here("printf '#!/bin/sh\\nexec twin \"$@\"\\n' > enter; chmod +x enter; git add .; git commit -qm enter");
        push("", 0);
        there("echo evil >> enter");
        assert_eq!(report("boxhome pull --json -u agent --rsh app/enter cmd:x:ws app", 0).all(), held(&["enter"]));
    });
}

#[test]
fn a_settled_conflict_keeps_the_side_that_the_user_chose() {
    pushed(|| {
        there("echo box | tee a b; mkdir x; echo box > x/y");
        here("echo host | tee a b x");
        pull("", 1);
        push("--exclude a --exclude b --exclude x", 0);
        assert_eq!(pull("--accept a --accept x", 1).errors(), ["conflict /srv/app/b"]);
        assert_eq!(here("cat a x/y; ls -d *conflict*"), "box\nbox\nb.boxhome-conflict-cmd-x");
        here("rm b.*");
        assert_eq!((pull("", 0).all(), push("", 0).all()), (Vec::new(), Vec::new()));
        assert_eq!(alike("cat a b x/y"), "box\nhost\nbox");
    });
}

#[test]
fn a_committed_setting_is_held_back_by_every_pull_and_its_commit_is_pointed_out() {
    pushed(|| {
        there("echo box | tee a .mcp.json; git add .; git commit -qm box");
        for _ in 0..2 {
            let pulled = pull("", 0);
            assert_eq!(pulled.all(), held(&[".mcp.json"]));
            pulled.finding("needs-review", "/srv/app/.mcp.json").says(&["`git stash`"]);
            assert_eq!(push("", 0).count("deleted"), 0);
        }
        assert_eq!(pull("--accept .mcp.json", 0).all(), [""; 0]);
        alike(STATUS);
    });
}
