//! What stays on the host.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;
use crate::testing::messages;

#[test]
fn symlinks_give_their_content_unless_they_loop_or_lead_somewhere_private() {
    let private = [
        ".ssh/config",
        ".aws/config",
        ".codex/auth.json",
        ".codex/sessions/a",
        ".tool/data",
        "keys/id",
        "x/.env",
        "Documents/a",
    ];
    let mut files: Vec<_> = private.iter().map(|name| (*name, "PLANTED")).collect();
    files.extend(
        [".config/ai/lint/SKILL.md", "notes/ref.md", ".dots/skills/s/SKILL.md", ".codex/skills/s/pkg/cli"]
            .map(|name| (name, "text")),
    );
    let (host, guest) = homes(&files, &[]);
    let link = |target: &str, name: &str| {
        symlink(target.replace('~', host.path.to_str().unwrap()), host.path.join(name)).unwrap()
    };
    link("~/keys", ".gnupg");
    fs::create_dir(host.path.join(".codex/skills/s/.tool")).unwrap();
    for (target, name) in [
        ("~/.config/ai/lint", "lint"),
        ("~/notes/ref.md", "s/ref.md"),
        ("~/.dots/skills/s/SKILL.md", "s/SKILL.md"),
        ("pkg/cli", "s/cli"),
    ] {
        link(target, &format!(".codex/skills/{name}"));
    }
    let refused = [
        ("~/.ssh", "ssh"),
        ("../../../.aws/config", "s/aws"),
        ("~/.codex/auth.json", "login"),
        ("~/.codex/sessions", "history"),
        ("~", "home"),
        ("..", "state"),
        ("~/.tool/data", "s/data"),
        ("~/keys/id", "s/id"),
        ("~/x/.env", "s/env"),
        ("/proc/self/environ", "environ"),
        ("self", "self"),
        ("..", "s/up"),
        ("gone", "dangling"),
        ("../../../Documents", "s/docs"),
        ("../../../../.tool/data", "s/.tool/data"),
    ];
    refused.iter().for_each(|(target, name)| link(target, &format!(".codex/skills/{name}")));
    link("~/.ssh/config", ".codex/AGENTS.md");
    link("~/.codex/skills/lint", ".config/ai/lint/again");

    let result = TestSeed::of("codex").run(&host, &guest).0;
    assert!(result.is_success() && !holds(&guest.path, "PLANTED"), "{}", messages(&result));
    let mut named: Vec<_> =
        result.faults.iter().map(|fault| fault.path.strip_prefix(host.path.join(".codex")).unwrap()).collect();
    let mut expected: Vec<_> = refused.iter().map(|(_, name)| Path::new("skills").join(name)).collect();
    expected.extend(["AGENTS.md", "skills/lint/again"].map(Into::into));
    named.sort();
    expected.sort();
    assert_eq!(named, expected);
    for (name, is_symlink) in [("lint/SKILL.md", false), ("s/ref.md", false), ("s/SKILL.md", false), ("s/cli", true)] {
        let path = guest.path.join(".codex/skills").join(name);
        assert_eq!((fs::read_to_string(&path).unwrap().as_str(), path.is_symlink()), ("text", is_symlink), "{name}");
    }
}

#[test]
fn no_key_or_import_brings_a_private_file() {
    let settings = r#"{"statusLine": {"command": "sh ~/.ssh/rc"}, "extraKnownMarketplaces": {"m": {"source": {"path": "@HOME"}}}}"#;
    let files = [
        (".claude/CLAUDE.md", "@~/.ssh/rc @~/.claude.json @~/.claude/.credentials.json @~/x/.env"),
        (".claude/settings.json", settings),
        (".claude.json", r#"{"userID": "PLANTED"}"#),
        (".claude/.credentials.json", "PLANTED"),
        (".ssh/rc", "PLANTED"),
        ("x/.env", "PLANTED"),
    ];
    let (host, guest) = homes(&files, &[]);
    assert_says(
        &TestSeed::of("claude").run(&host, &guest).0,
        &[".ssh/rc", ".credentials.json", "x/.env", "`statusLine`"],
    );
    assert!(!holds(&guest.path, "PLANTED"));
}

#[test]
fn a_file_that_changes_after_the_scan_is_not_sent() {
    let (host, guest) = homes(&[(".codex/skills/a/b.md", "clean")], &[]);
    let meanwhile = &|| host.write(".codex/skills/a/b.md", "PASSWORD=PLANTED1");
    let result = TestSeed { meanwhile, ..TestSeed::of("codex") }.run(&host, &guest).0;
    assert_eq!((result.is_success(), result.files, holds(&guest.path, "PLANTED")), (false, 0, false));
}

#[test]
fn only_this_projects_entries_come_and_only_if_it_was_pushed() {
    let state = r#"{"machineID": "PLANTED", "hasCompletedOnboarding": true, "projects": {
        "@HOME/PLANTED": {"hasTrustDialogAccepted": true}, "@HOME/apple": {"allowedTools": ["PLANTED"]},
        "@HOME/app": {"hasTrustDialogAccepted": true, "lastSessionId": "PLANTED", "history": ["PLANTED"]}}}"#;
    let plugins =
        r#"{"plugins": {"p": [{"projectPath": "@HOME/PLANTED", "installPath": "@HOME/.claude/plugins/cache/m/p/1"}]}}"#;
    let files = [
        (".claude.json", state),
        (".claude/plugins/installed_plugins.json", plugins),
        (".claude/plugins/cache/m/p/1/a", "PLANTED"),
    ];
    let (host, guest) = homes(&files, &[]);
    let memory = |home: &TestHome, dir: &str| {
        format!(
            ".claude/projects/{}/memory/MEMORY.md",
            home.path.join(dir).to_str().unwrap().replace(|c: char| !c.is_alphanumeric(), "-")
        )
    };
    host.write(&memory(&host, "app"), "remembered");
    host.write(&memory(&host, "apple"), "PLANTED");

    let result = TestSeed { is_pushed: false, ..TestSeed::of("claude") }.run(&host, &guest).0;
    assert_says(&result, &["what Claude Code knows about", "has not been pushed"]);
    assert_eq!(arrived_json(&guest, ".claude.json"), json!({ "hasCompletedOnboarding": true, "projects": {} }));
    assert!(!holds(&guest.path, "remembered"));

    assert_eq!(messages(&TestSeed::of("claude").run(&host, &guest).0), "");
    assert_eq!(
        arrived_json(&guest, ".claude.json")["projects"],
        json!({ "@BOX/ws": { "hasTrustDialogAccepted": true } })
    );
    assert_eq!(arrived(&guest, &memory(&guest, "ws")), "remembered");
    assert!(!holds(&guest.path, "PLANTED"));
}

#[test]
fn trust_is_inherited_only_where_the_agent_inherits_it() {
    let claude = r#"{"projects": {"@HOME": {"hasTrustDialogAccepted": true, "allowedTools": ["a"]}}}"#;
    let visited = claude.replace("}}}", r#"}, "@HOME/app": {"hasTrustDialogAccepted": false}}}"#);
    let trusted = r#"{"projects":{"@BOX/ws":{"hasTrustDialogAccepted":true}}}"#;
    let (gemini, codex) = (".gemini/trustedFolders.json", ".codex/config.toml");
    let cases = [
        ("claude", ".claude.json", claude, "no-git", trusted),
        ("claude", ".claude.json", &visited, "no-git", trusted),
        ("claude", ".claude.json", claude, "app/.git/HEAD", r#"{"projects":{}}"#),
        ("gemini", gemini, r#"{"@HOME/other": "TRUST_PARENT"}"#, "no-git", r#"{"@BOX/ws":"TRUST_FOLDER"}"#),
        (
            "gemini",
            gemini,
            r#"{"/": "TRUST_FOLDER", "@HOME": "DO_NOT_TRUST"}"#,
            "no-git",
            r#"{"@BOX/ws":"DO_NOT_TRUST"}"#,
        ),
        (
            "copilot",
            ".copilot/config.json",
            r#"{"trustedFolders": ["/x", "@HOME"]}"#,
            "no-git",
            r#"{"trustedFolders":["@BOX/ws"]}"#,
        ),
        ("codex", codex, "a = 1\n[projects.'@HOME']\ntrust_level = 'trusted'", "app/.git/HEAD", "a=1"),
        (
            "codex",
            codex,
            "[projects.'@HOME/main']\ntrust_level = 'trusted'",
            "app/.git",
            r#"[projects."@BOX/ws"]trust_level='trusted'"#,
        ),
    ];
    for (profile, name, text, git_file, expected) in cases {
        let (host, guest) = homes(&[(name, text), (git_file, "gitdir: @HOME/main/.git/worktrees/app\n")], &[]);
        assert_eq!(messages(&TestSeed::of(profile).run(&host, &guest).0), "");
        assert_eq!(arrived(&guest, name).split_whitespace().collect::<String>(), expected, "{text}");
    }
}

#[test]
fn an_expiring_seed_sends_nothing_that_lasts() {
    // The middle part is `{"exp":4102444800}`.
    let codex = r#"{"OPENAI_API_KEY": "PLANTED", "auth_mode": "chatgpt",
        "tokens": {"access_token": "a.eyJleHAiOjQxMDI0NDQ4MDB9.b", "refresh_token": "PLANTED"}}"#;
    let claude = r#"{"mcpOAuth": {"a": {"refreshToken": "PLANTED", "expiresAt": 4102444800000}, "b": {"accessToken": "PLANTED"}}}"#;
    let opencode = r#"{"a": {"type": "api", "key": "PLANTED"}, "b": {"access": "t", "refresh": "PLANTED", "expires": 4102444800000}}"#;
    let cases = [
        ("claude", ".claude/.credentials.json", claude, "`mcpOAuth.b`"),
        ("codex", ".codex/auth.json", codex, "`OPENAI_API_KEY`"),
        ("opencode", ".local/share/opencode/auth.json", opencode, "`a`"),
        (
            "gemini",
            ".gemini/oauth_creds.json",
            r#"{"access_token": "t", "refresh_token": "PLANTED", "expiry_date": 4102444800000}"#,
            ".env",
        ),
    ];
    for (profile, name, text, left_out) in cases {
        let files = [(name, text), (".gemini/.env", "A=PLANTED"), (".codex/config.toml", "token = 'PLANTED'")];
        let (host, guest) = homes(&files, &[]);
        let (result, outcome) =
            TestSeed { credentials: SentCredentials::Expiring, ..TestSeed::of(profile) }.run(&host, &guest);
        assert!(
            result.is_success() && !holds(&guest.path, "PLANTED") && arrived(&guest, name).contains(r#"": """#),
            "{profile}"
        );
        assert_says(&result, &[left_out]);
        assert_eq!(outcome.tools[0].login_expires.as_deref(), Some("2100-01-01T00:00:00Z"));
    }
}

#[test]
fn a_login_that_has_expired_or_is_in_no_file_is_reported() {
    let seed = TestSeed { credentials: SentCredentials::Expiring, ..TestSeed::of("claude") };
    let (host, guest) = homes(&[(".claude/CLAUDE.md", "")], &[]);
    assert!(seed.run(&host, &guest).0.faults[0].advice.text.contains("claude setup-token"));
    host.write(".claude/.credentials.json", r#"{"claudeAiOauth": {"accessToken": "t", "expiresAt": 1000000000000}}"#);
    let result = seed.run(&host, &guest).0;
    assert!(!result.is_success());
    assert_says(&result, &["expired at 2001-09-09"]);
}

#[test]
fn a_directory_that_a_key_names_in_part_does_not_come_whole() {
    let outside = TestHome::with_files(&[
        (
            ".claude-plugin/marketplace.json",
            r#"{"name": "m", "plugins": [{"name": "p", "source": "./p"}, {"name": "q", "source": "./q"}]}"#,
        ),
        ("p/a.md", "used"),
        ("q/a.md", "PLANTED"),
        ("src/main.c", "PLANTED"),
    ]);
    let source = json!({ "source": { "source": "directory", "path": outside.path.to_str() } });
    let settings = json!({ "enabledPlugins": { "p@m": true }, "extraKnownMarketplaces": { "m": source } }).to_string();
    let files = [
        (".claude/settings.json", &settings[..]),
        (".config/opencode/opencode.json", r#"{"instructions": ["~/code/*/AGENTS.md", "~/code/**/RULES.md"]}"#),
        ("code/a/AGENTS.md", "one"),
        ("code/a/b/RULES.md", "two"),
        ("code/a/main.c", "PLANTED"),
    ];
    let (host, guest) = homes(&files, &[]);
    assert_eq!(["claude", "opencode"].map(|profile| messages(&TestSeed::of(profile).run(&host, &guest).0)), ["", ""]);
    let settings = arrived_json(&guest, ".claude/settings.json");
    let marketplace = settings["extraKnownMarketplaces"]["m"]["source"]["path"].as_str().unwrap().replace("@BOX/", "");
    let names = [&format!("{marketplace}/p/a.md"), "code/a/AGENTS.md", "code/a/b/RULES.md"];
    assert_eq!(names.map(|name| arrived(&guest, name)), ["used", "one", "two"]);
    assert!(!holds(&guest.path, "PLANTED"));
}

#[test]
fn a_hook_brings_its_rules_but_neither_its_logs_nor_a_programs_settings() {
    let script = "#!/bin/sh\ncat >> \"$(dirname \"$0\")/seen.txt\"\nif grep -qf ~/.claude/blocked.txt; then exit 2; fi\n\
        case $1 in ~/.claude/.credentials.json | ~/.claude/history.jsonl) exit 2; esac\n";
    let settings = r#"{"hooks": {"Stop": [{"hooks": [{"command": "~/bin/guard"}]}]}, "statusLine": {"command": "sh -e -o ~/client.yml"}}"#;
    let planted = [
        "bin/seen.txt",
        "client.yml",
        ".claude/hooks/logs/a.json",
        ".claude/.credentials.json",
        ".claude/history.jsonl",
    ];
    let mut files = vec![(".claude/settings.json", settings), ("bin/guard", script), (".claude/blocked.txt", "rm")];
    files.extend(planted.map(|name| (name, "PLANTED")));
    let (host, guest) = homes(&files, &[]);
    let result = TestSeed::of("claude").run(&host, &guest).0;
    assert!(result.is_success() && result.faults.len() == 1, "{}", messages(&result));
    assert!(arrived(&guest, ".claude/blocked.txt") == "rm" && !holds(&guest.path, "PLANTED"));
}

/// A box can change these files, and a pull brings them to the host.
#[test]
fn a_file_in_the_project_brings_nothing_but_the_agents_own_files() {
    let settings = r#"{"model": "host", "hooks": {"Stop": [{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/.claude/hooks/g"}]}]}}"#;
    let files = [
        ("app/.gitignore", "*"),
        ("app/CLAUDE.local.md", "@~/tax.md @private.md @~/.claude/mine.md"),
        ("app/.claude/settings.local.json", settings),
        ("app/.claude/hooks/g", "#!/bin/sh\n"),
        ("app/.claude/skills/s/SKILL.md", "skill"),
        (".claude/mine.md", "mine"),
        ("app/private.md", "PLANTED"),
        ("tax.md", "PLANTED"),
    ];
    let (host, guest) = homes(&files, &[("ws/.claude/settings.local.json", r#"{"model": "box"}"#)]);
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(&*host.path.join("app"))
            .env_clear()
            .status()
            .unwrap()
            .success()
    );
    symlink("private.md", host.path.join("app/CLAUDE.md")).unwrap();
    symlink("../../private.md", host.path.join("app/.claude/skills/a.md")).unwrap();
    let result = TestSeed::of("claude").run(&host, &guest).0;
    assert_says(
        &result,
        &["tax.md, and seed does not send it", "app/CLAUDE.md", "skills/a.md", "boxhome/backups/settings.local.json"],
    );
    assert!(result.is_success() && !holds(&guest.path, "PLANTED"), "{}", messages(&result));
    assert_eq!([".claude/mine.md", "ws/.claude/hooks/g"].map(|name| arrived(&guest, name)), ["mine", "#!/bin/sh\n"]);
}
