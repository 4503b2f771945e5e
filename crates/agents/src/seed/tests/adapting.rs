//! How settings are made to fit the box.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::*;
use crate::seed::ToolCheck;
use crate::testing::messages;

fn hooks(event: &str, commands: &[&str]) -> String {
    let hooks: Vec<_> = commands.iter().map(|command| json!({ "type": "command", "command": command })).collect();
    json!({ "hooks": { event: [{ "hooks": hooks }] } }).to_string()
}

#[test]
fn named_files_come_and_paths_follow_the_boxs_variables() {
    let outside = TestHome::with_files(&[("models.json", "{}")]);
    let config = format!(
        "# mine\r\nmodel_instructions_file = '../notes/base.md' # why\r\nmodel_catalog_json = '{}/models.json'\r\n\
         log_dir = '/dev/null/logs'\r\nother = '@HOME/private.txt'\r\n[agents.a]\r\nconfig_file = 'roles/a.toml'\r\n\
         [permissions.p.filesystem]\r\n'@HOME/app/db' = 'none'\r\n",
        outside.path.display()
    );
    let (host, guest) = homes(
        &[
            (".codex/config.toml", &config),
            (".codex/roles/a.toml", "model_instructions_file = '~/.codex/roles/a.md'\n"),
            (".codex/roles/a.md", "role"),
            (".codex/fast.config.toml", "model_instructions_file = '@HOME/gone.md'\nmodel = 'f'\n"),
            (".codex/skills/s/SKILL.md", "Run ~/.codex/skills/s/run in @HOME/app, and never touch @HOME/other."),
            ("notes/base.md", "base"),
            ("private.txt", "PLANTED"),
        ],
        &[],
    );
    let variable = format!("CODEX_HOME={}/state/codex", guest.path.display());
    let seed = TestSeed { box_variable: &variable, ..TestSeed::of("codex") };
    let (result, outcome) = seed.run(&host, &guest);
    assert!(result.is_success() && !holds(&guest.path, "PLANTED"));
    assert_says(&result, &["`log_dir`", "cannot write to /dev/null/logs", "gone.md does not exist"]);

    let catalog = format!(".local/share/boxhome/files{}/models.json", outside.path.display());
    let expected = format!(
        "# mine\r\nmodel_instructions_file = \"@BOX/notes/base.md\" # why\r\nmodel_catalog_json = \"@BOX/{catalog}\"\r\n\
         other = \"@BOX/private.txt\"\r\n[agents.a]\r\nconfig_file = 'roles/a.toml'\r\n\
         [permissions.p.filesystem]\r\n\"@BOX/ws/db\" = 'none'\r\n"
    );
    assert_eq!(arrived(&guest, "state/codex/config.toml"), expected);
    assert_eq!(
        arrived(&guest, "state/codex/roles/a.toml"),
        "model_instructions_file = \"@BOX/state/codex/roles/a.md\"\n"
    );
    assert_eq!(
        ["state/codex/roles/a.md", "notes/base.md", &catalog].map(|name| arrived(&guest, name)),
        ["role", "base", "{}"]
    );
    assert_eq!(arrived(&guest, "state/codex/fast.config.toml"), "model = 'f'\n");
    let skill = format!("Run @BOX/state/codex/skills/s/run in @BOX/ws, and never touch {}/other.", host.path);
    assert_eq!(arrived(&guest, "state/codex/skills/s/SKILL.md"), skill);
    assert_eq!(outcome.tools[0].sent[..3], ["config.toml", "fast.config.toml", "skills/"]);
    assert_eq!(seed.run(&host, &guest).0.files, 0);
}

#[test]
fn imports_come_from_beside_a_symlinks_target_and_not_from_code() {
    let (host, guest) = homes(
        &[
            (
                "dotfiles/CLAUDE.md",
                "@style.md and style.md, @~/my\\ notes.md#top @someone\n`@~/code.md`\n```\n@~/code.md\n```",
            ),
            ("dotfiles/style.md", "@deep/more.md @@HOME/dotfiles/CLAUDE.md"),
            ("dotfiles/deep/more.md", "more @../style.md"),
            ("my notes.md", "notes"),
            ("code.md", "PLANTED"),
            (".claude/keybindings.json", "{}"),
        ],
        &[],
    );
    symlink("../dotfiles/CLAUDE.md", host.path.join(".claude/CLAUDE.md")).unwrap();
    assert_eq!(messages(&TestSeed::of("claude").run(&host, &guest).0), "");
    assert!(
        arrived(&guest, ".claude/CLAUDE.md").starts_with("@@BOX/dotfiles/style.md and style.md, @~/my\\ notes.md#top")
    );
    assert_eq!(arrived(&guest, "dotfiles/style.md"), "@deep/more.md @@BOX/dotfiles/CLAUDE.md");
    assert_eq!(
        ["dotfiles/deep/more.md", "my notes.md"].map(|name| arrived(&guest, name)),
        ["more @../style.md", "notes"]
    );
    assert!(!holds(&guest.path, "PLANTED"));
}

#[test]
fn a_hook_comes_with_what_it_loads_and_runs_in_a_home_with_a_space() {
    let guard = "#!/opt/homebrew/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\ncase $1 in */secrets) no-such-program ;; esac\nrefuse\n";
    let (host, guest) = homes(
        &[
            (".claude/settings.json", &hooks("PreToolUse", &["@HOME/hooks/guard x", "sh ~/hooks/other.sh || exit 2"])),
            (
                ".claude/agents/a.md",
                "---\nhooks:\n  PreToolUse:\n    - hooks:\n        - command: \"@HOME/hooks/own\"\n---\n",
            ),
            ("hooks/guard", guard),
            ("hooks/lib.sh", "refuse() { exit 2; }"),
            ("hooks/other.sh", "true"),
            ("hooks/own", "#!/bin/sh\n"),
            ("hooks/secrets", "PLANTED"),
        ],
        &[],
    );
    write_script(&guest, "bin/sh", "#!/bin/sh\n");
    let variable = format!("HOME={}/my home", guest.path.display());
    let result = TestSeed { box_variable: &variable, ..TestSeed::of("claude") }.run(&host, &guest).0;
    assert_eq!(messages(&result), "");
    let settings: serde_json::Value =
        serde_json::from_str(&guest.read("my home/.claude/settings.json").unwrap()).unwrap();
    let command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"].as_str().unwrap();
    assert!(arrived(&guest, "my home/hooks/guard").starts_with("#!@BOX/bin/sh\n"));
    let status = std::process::Command::new("sh").args(["-c", &format!("sh {command}")]).status().unwrap();
    assert_eq!(status.code(), Some(2), "{command}");
    assert!(guest.read("my home/hooks/other.sh").is_some() && guest.read("my home/hooks/own").is_some());
    assert!(!holds(&guest.path, "PLANTED"));
}

#[test]
fn a_guard_that_cannot_work_is_an_error_and_stays() {
    let cases = [
        ("no-such-linter --check", "no program `no-such-linter`"),
        ("sh -c 'true | no-such-linter'", "no program `no-such-linter`"),
        ("@HOME/gone.sh", "has no program"),
        ("@HOME/calls", "no program `no-such-jq`"),
        ("@HOME/foreign", "no program `no-such-python`"),
        ("@HOME/crlf", "carriage return"),
        ("@HOME/plain", "is not executable"),
        ("@HOME/.claude/hooks/mac", "built for another system"),
        ("command -v no-such-jq || exit 0; timeout 5 no-such-jq", "no program `no-such-jq`"),
        ("cd ~ && ./calls", "no program `no-such-jq`"),
        ("~/tools/hooks/g", "no program `no-such-jq`"),
        ("no-such-linter && { osascript -e x; exit 2; }", "no program `no-such-linter`"),
        ("cat @HOME/plain", "the box has no"),
    ];
    for (command, reason) in cases {
        let settings = hooks("PreToolUse", &[command]);
        let files = [
            (".claude/settings.json", &settings[..]),
            (".claude/hooks/mac", "\u{cf}\0\0\0"),
            ("calls", "#!/bin/sh\nname=$(no-such-jq -r .name)\n"),
            ("foreign", "#!/usr/bin/env no-such-python\n"),
            ("crlf", "#!/bin/sh\r\nexit 2\r\n"),
            ("plain", "exit 2"),
            ("tools/hooks/g", "#!/bin/sh\n. \"$(dirname \"$0\")/../lib/common.sh\"\n"),
            ("tools/lib/common.sh", "no-such-jq"),
        ];
        let (host, guest) = homes(&files, &[]);
        let result = TestSeed::of("claude").run(&host, &guest).0;
        let [fault] = &result.faults[..] else { panic!("{command}: {}", messages(&result)) };
        assert!(fault.is_error() && fault.code.as_str() == "broken-setting", "{command}");
        assert_says(&result, &["`hooks.PreToolUse[0].hooks[0].command`", reason]);
        assert!(arrived(&guest, ".claude/settings.json").contains("command"));
    }
}

#[test]
fn what_the_box_lacks_is_left_out_with_its_entry() {
    let mut settings: serde_json::Value = hooks("Stop", &["afplay done.aiff", "true"]).parse().unwrap();
    settings["statusLine"] = json!({ "type": "command", "command": "no-such-status" });
    settings["env"] = json!({ "SSH_AUTH_SOCK": "/gone/agent.sock", "DATA": "@HOME/data" });
    settings["permissions"] = json!({ "deny": ["Read(/@HOME/keys/**)"] });
    let servers = json!({ "mcpServers": {
        "gone": { "command": "no-such-server", "args": [] },
        "local": { "command": "cat", "args": ["@HOME/server.js"] },
        "moved": { "command": "/opt/homebrew/bin/cat", "args": ["-u"] },
    }});
    let (settings, servers) = (settings.to_string(), servers.to_string());
    let (host, guest) =
        homes(&[(".claude/settings.json", &settings), (".claude.json", &servers), ("server.js", "PLANTED")], &[]);
    write_script(&guest, "bin/cat", "#!/bin/sh\n");
    let result = TestSeed::of("claude").run(&host, &guest).0;
    assert!(result.is_success() && !holds(&guest.path, "PLANTED"), "{}", messages(&result));
    assert_says(
        &result,
        &["`env.SSH_AUTH_SOCK`, `hooks.Stop[0].hooks[0]`, `statusLine`", "`mcpServers.gone`, `mcpServers.local`"],
    );
    let mut expected: serde_json::Value = hooks("Stop", &["true"]).parse().unwrap();
    (expected["env"], expected["permissions"]) =
        (json!({ "DATA": "@BOX/data" }), json!({ "deny": ["Read(/@BOX/keys/**)"] }));
    assert_eq!(arrived_json(&guest, ".claude/settings.json"), expected);
    assert_eq!(
        arrived_json(&guest, ".claude.json"),
        json!({ "mcpServers": { "moved": { "command": "@BOX/bin/cat", "args": ["-u"] } } })
    );
}

#[test]
fn git_keeps_its_conditions_and_loses_whole_filters() {
    let config = "[includeIf \"gitdir:@HOME/app/\"]\n\tpath = work.inc\n[filter \"x\"]\n\tclean = no-such-filter %f\n\trequired\n\
        [credential]\n\thelper = osxkeychain\n\thelper = store --file x\n[credential \"h\"]\n\thelper =\n\thelper = !/opt/bin/no-such-gh\n\
        [url \"git@h:\"]\n\tinsteadOf = https://h/\n[pager]\n\tlog = false\n[commit]\n\tgpgsign = false\n";
    let (host, guest) = homes(&[(".gitconfig", config), ("work.inc", "[tag]\n\tgpgSign\n[user]\n\tname = W\n")], &[]);
    assert_says(
        &TestSeed::of("git").run(&host, &guest).0,
        &["`credential.helper`, `filter.x.clean`, `url.git@h:.insteadof`", "`tag.gpgsign`"],
    );
    let expected = "[includeIf \"gitdir:@BOX/ws/\"]\n\tpath = work.inc\n[credential]\n\thelper = store --file x\n\
        [pager]\n\tlog = false\n[commit]\n\tgpgsign = false\n";
    assert_eq!(
        (&arrived(&guest, ".gitconfig")[..], &arrived(&guest, "work.inc")[..]),
        (expected, "[user]\n\tname = W\n")
    );
}

#[test]
fn a_rule_about_a_project_that_was_not_pushed_is_an_error() {
    let settings = r#"{"permissions": {"deny": ["Edit(/@HOME/app/migrations/**)", "Edit(/@HOME/apple)"]}}"#;
    let (host, guest) = homes(&[(".claude/settings.json", settings)], &[]);
    let result = TestSeed { is_pushed: false, ..TestSeed::of("claude") }.run(&host, &guest).0;
    assert_eq!((result.is_success(), result.faults.len()), (false, 1));
    assert_says(&result, &["`permissions.deny", "has not been pushed"]);
}

#[test]
fn json_is_read_as_each_tool_reads_it() {
    let cases = [
        ("claude", ".claude/settings.json", "\u{feff}{\r\n}\r\n", None),
        ("claude", ".claude/settings.json", "{\n// c\n}", Some("line 2")),
        ("gemini", ".gemini/settings.json", "{\n// c\n}", None),
        ("gemini", ".gemini/settings.json", "{\n\"a\": 1,}", Some("line 2")),
        ("codex", ".codex/hooks.json", "\u{feff}{}", Some("byte-order mark")),
        ("opencode", ".config/opencode/opencode.json", "{/* c */ \"a\": 1,}", None),
    ];
    for (profile, name, text, error) in cases {
        let (host, guest) = homes(&[(name, text)], &[]);
        assert_says(&TestSeed::of(profile).run(&host, &guest).0, error.as_slice());
        assert_eq!(guest.read(name).as_deref(), error.is_none().then_some(text), "{text}");
    }
}

#[test]
fn a_tool_is_started_until_it_accepts_its_settings_and_then_only_after_a_change() {
    let (host, guest) = homes(&[(".codex/config.toml", "a = 1\n")], &[]);
    let stand_in = "#!/bin/sh\necho >> ~/starts\nread line < ~/.codex/config.toml\n\
        [ \"$line\" = 'a = 2' ] || { echo bad a, PASSWORD=hunter2 >&2; exit 1; }\n";
    write_script(&guest, "bin/codex", stand_in);
    let run = || {
        let (result, outcome) = TestSeed::of("codex").run(&host, &guest);
        (outcome.tools[0].check, result.is_success(), guest.read("starts").unwrap().len(), messages(&result))
    };
    assert!(run().3.ends_with("`codex features list` failed: bad a, PASSWORD=REDACTED\n"));
    assert!(matches!(run(), (ToolCheck::Failed, false, 2, _)));
    host.write(".codex/config.toml", "a = 2\n");
    assert!(matches!((run(), run()), ((ToolCheck::Passed, true, 3, _), (ToolCheck::Passed, true, 3, _))));
    guest.write(".codex/config.toml", "a = 3\n");
    assert!(matches!(run(), (ToolCheck::Failed, false, 4, _)));
}

#[test]
fn a_codex_hook_that_changed_since_its_approval_is_not_approved_in_the_box() {
    let config = "[hooks.state.'@HOME/.codex/hooks.json:stop:0:0']\ntrusted_hash = 'sha256:old'\n\
        [hooks.state.'@HOME/.codex/hooks.json:stop:0:1']\ntrusted_hash = 'sha256:other'\nenabled = false\n\
        [hooks.state.'@HOME/PLANTED/.codex/hooks.json:stop:0:0']\ntrusted_hash = 'x'\n";
    let files = [
        (".codex/config.toml", config),
        (".codex/hooks.json", &hooks("Stop", &["@HOME/a", "true"])),
        ("a", "#!/bin/sh\n"),
    ];
    let (host, guest) = homes(&files, &[(".codex/hooks.json", &hooks("Stop", &["own"]))]);
    let result = TestSeed::of("codex").run(&host, &guest).0;
    assert!(!result.is_success());
    assert_says(&result, &["Codex will not run `hooks.Stop[0].hooks"]);
    let expected = "hooks.state.'@BOX/.codex/hooks.json:stop:1:0' = {}\n\
        hooks.state.'@BOX/.codex/hooks.json:stop:1:1' = { trusted_hash = 'sha256:other', enabled = false }";
    assert_eq!(arrived(&guest, ".codex/config.toml").parse::<toml::Table>().unwrap(), expected.parse().unwrap());
}

#[test]
fn a_guard_that_the_box_does_not_take_is_an_error_and_a_disabled_plugins_is_not() {
    let installed = r#"{"plugins": {"p@m": [{"installPath": "@HOME/.claude/plugins/cache/m/p/1"}]}}"#;
    let mut settings: serde_json::Value = hooks("Stop", &["~/bin/guard"]).parse().unwrap();
    settings["enabledPlugins"] = json!({ "p@m": false });
    let files = [
        (".claude/settings.json", &settings.to_string()[..]),
        (".claude/plugins/installed_plugins.json", installed),
        (".claude/plugins/cache/m/p/1/hooks/hooks.json", &hooks("Stop", &["no-such-program"])),
        ("bin/guard", "#!/bin/sh\nafplay ~/bin/guard.wav\n"),
        ("bin/guard.wav", ""),
    ];
    let (host, guest) = homes(&files, &[]);
    assert_eq!(messages(&TestSeed::of("claude").run(&host, &guest).0), "");

    let guest =
        TestHome::with_files(&[(".claude/settings.json", r#"{"disableAllHooks": true}"#), ("bin/guard/own", "")]);
    assert_says(
        &TestSeed::of("claude").run(&host, &guest).0,
        &["bin/guard is not in force", "has disableAllHooks=true"],
    );
}

#[test]
fn a_server_on_loopback_is_left_out_only_if_the_agent_would_not_start() {
    let config = "[mcp_servers.a]\nurl = 'http://localhost:9/mcp'\nrequired = true\n[mcp_servers.b]\nurl = 'http://127.0.0.1:9'\n";
    let (host, guest) = homes(&[(".codex/config.toml", config)], &[]);
    let result = TestSeed::of("codex").run(&host, &guest).0;
    assert_says(&result, &["left out `mcp_servers.a`", "`mcp_servers.b.url`", "nothing listens on port 9"]);
    assert_eq!(arrived(&guest, ".codex/config.toml"), "[mcp_servers.b]\nurl = 'http://127.0.0.1:9'\n");
}
