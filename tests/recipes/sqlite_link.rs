use std::fs;

use crate::page::*;
use crate::shell::*;

#[test]
fn a_pretest_names_the_symlink_that_leaves_the_sandbox_of_codex() {
    in_box_with(&["codex", "npm", "sqlite3"], || {
        let [usual, manifest, refused, setting, passed] = blocks(include_str!("../../docs/recipes/sqlite-link.md"));
        let in_app = |script: &str| as_agent(&format!("cd app; {script}"));
        let sandboxed = in_app(refused.strip_prefix("$ ").unwrap().lines().next().unwrap());
        sh("offline-agents");
        agent(
            "mkdir -p .codex app/.data main/.data/sqlite; ln -s ~/main/.data/sqlite app/.data; touch app/package.json",
        );

        fs::write(full("~/app/package.json"), usual).unwrap();
        fails_with(&sandboxed, "unable to open database file");

        fs::write(full("~/app/package.json"), manifest).unwrap();
        replay(refused, 1, in_app);
        assert_eq!(sh(&in_app("npm test --silent 2>&1")), "wal");
        fs::write(full("~/.codex/config.toml"), setting.replace("/main/", "/app/")).unwrap();
        fails_with(&sandboxed, "crosses writable symlink");
        fs::write(full("~/.codex/config.toml"), setting).unwrap();
        replay(passed, 0, in_app);
    });
}
