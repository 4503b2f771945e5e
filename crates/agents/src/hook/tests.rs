use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use boxhome_fs::{AbsPath, Error};

use super::{HookAgent, InstalledHook, install};
use crate::testing::TestHome;

fn install_in(home: &TestHome, agent: HookAgent, program: &str) -> Result<InstalledHook, Error> {
    home.as_endpoint(true, |endpoint| install(endpoint, agent, &AbsPath::root().join(program)))
}

#[test]
fn the_hook_is_added_once_and_the_rest_of_the_file_stays() {
    let mine = "{\r\n  // mine\r\n  \"hooks\": {\"AfterTool\": [{\"hooks\": [{\"command\": \"lint\"}]}]}\r\n}\r\n";
    let home = TestHome::with_files(&[("dotfiles/gemini.json", mine), (".gemini/other", "")]);
    let real = home.path.join("dotfiles/gemini.json");
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&real, home.path.join(".gemini/settings.json")).unwrap();

    for (program, is_changed) in [("/a b/boxhome", true), ("/a b/boxhome", false), ("/bin/boxhome", true)] {
        let installed = install_in(&home, HookAgent::Gemini, program).unwrap();
        let text = home.read("dotfiles/gemini.json").unwrap();
        assert_eq!((installed.is_changed, text.matches("hook gemini").count()), (is_changed, 1), "{text}");
        assert!(text.contains("// mine\r\n") && text.contains("\"lint\"") && text.contains(&installed.command));
    }
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_file_that_cannot_be_edited_is_named_and_nothing_changes() {
    for (agent, name, text, words) in [
        (HookAgent::Claude, ".claude/settings.json", "{\n\"a\": }", "line 2"),
        (HookAgent::Claude, ".claude/settings.json", "{\"hooks\": []}", "`hooks`"),
        (HookAgent::Claude, ".claude/settings.json", "{\"hooks\": {\"PostToolUse\": 1}}", "`hooks.PostToolUse`"),
        (HookAgent::Codex, ".codex/config.toml", "model = ", "line 1"),
    ] {
        let home = TestHome::with_files(&[(name, text)]);
        let message = install_in(&home, agent, "/bin/boxhome").err().unwrap().message;
        assert!(message.contains(name) && message.contains(words), "{message}");
        assert_eq!((home.read(name).unwrap(), home.read(".codex/hooks.json")), (text.into(), None));
    }
}

#[test]
fn codex_approves_this_hook_and_no_other() {
    let other = r#"{"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "lint"}]}]}}"#;
    let config = "# mine\n[features]\nhooks = false\n";
    let home = TestHome::with_files(&[(".codex/hooks.json", other), (".codex/config.toml", config)]);
    let approve = |program| {
        let installed = install_in(&home, HookAgent::Codex, program).unwrap();
        assert!(installed.faults[0].why.contains("features.hooks=false"));
        let text = home.read(".codex/config.toml").unwrap();
        assert!(text.starts_with(config) && text.contains("hooks.json:post_tool_use:1:0\"]"), "{text}");
        assert_eq!(text.matches("trusted_hash").count(), 1);
        text
    };
    assert_eq!(approve("/bin/boxhome"), approve("/bin/boxhome"));
    assert_ne!(approve("/bin/boxhome"), approve("/usr/bin/boxhome"));
}
