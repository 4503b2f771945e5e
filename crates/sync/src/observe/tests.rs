//! Tests of how settings files are found, and of the programs that they name.

use boxhome_fs::AbsPath;

use super::settings::project_dirs;
use super::{attributes, named_programs, scripts_of_interpreters};
use crate::testing::*;

#[test]
fn every_settings_file_marks_its_directory_as_a_project() {
    let top = AbsPath::new("/w").unwrap();
    for name in named_programs::FILES {
        let listing = items(&[&format!("app/{name}=1"), "lib/main.rs=1"]);
        assert_eq!(project_dirs(&top, &listing), [top.clone(), top.join("app")].into(), "{name}");
    }
}

#[test]
fn the_script_of_an_interpreter_is_found_whatever_its_name() {
    for (line, scripts) in [
        ("bash -x tools/hook", &["tools/hook"][..]),
        ("/usr/bin/python3.12 serve && . env", &["serve", "env"]),
        ("python -m http.server", &[]),
        ("cat notes", &[]),
    ] {
        let found: Vec<_> = scripts_of_interpreters(line.as_bytes()).map(String::from_utf8_lossy).collect();
        assert_eq!(found, scripts, "{line}");
    }
}

#[test]
fn settings_name_only_the_programs_that_start_automatically() {
    let dir = tempfile::tempdir().unwrap();
    let dir = AbsPath::new(dir.path()).unwrap();
    let tasks = r#"{"tasks": [{"command": "a.sh", "runOptions": {"runOn": "folderOpen"}}, {"command": "b.sh"}]}"#;
    for (name, text, named, unnamed) in [
        (".claude/settings.json", r#"{"hooks": ["$DIR/a.sh"], "permissions": ["Bash(b.sh)"]}"#, "a.sh", "b.sh"),
        (".vscode/tasks.json", tasks, "a.sh", "b.sh"),
        ("mise.toml", "env._.source = 'vars'\ntasks.t = 'b.sh'", "vars", "b.sh"),
        (".envrc", "use flake\n# source b.sh", "flake.nix", "b.sh"),
    ] {
        let programs = named_programs::named_by(name, text.as_bytes(), &dir);
        assert!(programs.contains(&dir.join(named)) && !programs.contains(&dir.join(unnamed)), "{name}: {programs:?}");
    }
}

#[test]
fn without_git_the_last_attribute_that_matches_decides_a_merge() {
    let text = "\u{feff}*.lock binary\r\n# *.md -merge\n/top merge=ours\nkeep.lock -diff merge\n*.log merge=union\n";
    let verdicts = ["d/a.lock", "keep.lock", "top", "d/top", "a.md", "a.log"];
    let verdicts = verdicts.map(|name| attributes::allows_merge(text.as_bytes(), name.as_bytes()));
    assert_eq!(verdicts, [Some(false), Some(true), Some(false), None, None, Some(true)]);
}
