//! The host's rules, on chosen and on seeded random trees. Nothing here touches a disk.

use boxhome_fs::AbsPath;

use super::review::{self, is_setting};
use super::{IgnoreFacts, ReviewRules, UnsafeRules, *};
use crate::baseline::{Baseline, HoldReason, PendingKind};
use crate::conflict_copy;
use crate::ignores::RuleTexts;
use crate::testing::*;

fn names<'p>(paths: impl IntoIterator<Item = &'p RelPath>) -> Vec<String> {
    paths.into_iter().map(|path| String::from_utf8_lossy(path.as_bytes()).into()).collect()
}

fn held(baseline: &Baseline) -> Vec<(String, HoldReason)> {
    let held = baseline
        .pending
        .iter()
        .filter_map(|entry| if let PendingKind::Held(why) = entry.kind { Some((&entry.path, why)) } else { None });
    held.map(|(path, why)| (names([path]).remove(0), why)).collect()
}

#[test]
fn nothing_that_is_unsafe_or_held_changes_whatever_the_box_does() {
    const NAMES: &[&str] = &[
        "a",
        "d",
        "d/f",
        "d/.GIT/config",
        ".git./hooks",
        ".claude",
        ".claude/settings.json",
        "d/.vscode/tasks.json",
        "tools",
        "tools/hook",
        "tools/fine",
        "a.boxhome-conflict-x",
        "d/.boxhome-0123456789abcdef-1.tmp/swaps",
    ];
    let is_guarded = |path: &RelPath| {
        let name = String::from_utf8_lossy(path.as_bytes()).to_lowercase();
        let is_copy = name.split('/').any(|part| part.contains("-conflict-") && part != "a.boxhome-conflict-x");
        !is_copy && [".git", ".claude", ".vscode", "tools/hook", ".tmp"].iter().any(|part| name.contains(part))
    };
    let pull = TestPull {
        unsafe_rules: UnsafeRules { obeyed: vec![path("tools/hook")], ..UnsafeRules::default() },
        ..TestPull::default()
    };
    let mut holds = 0;
    for seed in 0..5000 {
        let [base, before, remote] = RandomEditor::new(seed, NAMES).three_trees();
        let (mut host, mut baseline) = (before.clone(), baseline_of(&base));
        pull.run(&mut host, &remote, &mut baseline);
        let guarded = |disk: &Disk| {
            disk.iter()
                .filter(|(path, state)| is_guarded(path) && state.is_content())
                .map(|(path, state)| (path.clone(), state.clone()))
                .collect::<Disk>()
        };
        let mut after = guarded(&host);
        after.retain(|path, _| !conflict_copy::is_copy(path.as_bytes()));
        let mut before = guarded(&before);
        before.retain(|path, _| !conflict_copy::is_copy(path.as_bytes()));
        assert_eq!(after, before, "seed {seed}");

        // What is held back is reported again, and is not taken for a change of the host's.
        let again = pull.check(&host, &remote, &baseline);
        assert_eq!(again.update.pending, baseline.pending, "seed {seed}");
        holds += held(&baseline).len();
    }
    assert!(holds > 500, "only {holds} changes were held");
}

#[test]
fn settings_are_told_from_instructions() {
    for name in [
        ".claude/settings.json",
        ".CLAUDE/Settings.local.json",
        ".claude/skills/s/SKILL.md",
        ".claude/commands/c.md",
        ".claude/rules/run.sh",
        ".claude/rules/.claude/agents/a.md",
        ".codex/rules/default.rules",
        ".mcp.json",
        "web/.vscode/tasks.json",
        ".devcontainer/devcontainer.json",
        ".cursor/hooks.json",
        ".envrc",
        "mise.toml",
        ".mise.local.toml",
        ".config/mise.toml",
        ".config/mise/conf.d/x.toml",
        "mise/config.dev.toml",
        "mise-tasks/build",
        "app.code-workspace",
        ".github/hooks/h.json",
    ] {
        assert!(is_setting(&path(name)), "{name}");
    }
    for name in [
        "AGENTS.md",
        "CLAUDE.md",
        ".claude/CLAUDE.md",
        ".claude/rules/style/rust.md",
        ".cursor/rules/a.mdc",
        ".github/workflows/ci.yml",
        "src/promise.toml",
        "mise/main.rs",
        "claude/settings.json",
        ".config/nextest.toml",
    ] {
        assert!(!is_setting(&path(name)), "{name}");
    }
}

#[test]
fn only_the_version_that_was_held_back_is_accepted() {
    let (mut host, mut baseline) = (Disk::new(), Baseline::default());
    let accepting = TestPull { accept: vec![".mcp.json".into(), "sub".into()], ..TestPull::default() };
    TestPull::default().run(&mut host, &disk(&[".mcp.json=shown"]), &mut baseline);
    let changed = disk(&[".mcp.json=other", ".envrc=1", "sub/.git/config=1"]);
    let pull = accepting.run(&mut host, &changed, &mut baseline);
    assert_eq!((held(&baseline).len(), &host), (2, &Disk::new()));
    assert_eq!(names(pull.unsafe_entries.iter().map(|(path, _)| path)), ["sub/.git/config"]);
    accepting.run(&mut host, &changed, &mut baseline);
    assert_eq!((held(&baseline), host), (vec![(".envrc".into(), HoldReason::Settings)], disk(&[".mcp.json=other"])));
}

#[test]
fn a_symlink_a_program_or_a_bare_repository_is_judged_with_both_sides() {
    let unsafe_rules =
        UnsafeRules { searched: vec![path("bin")], programs: ["ls".into()].into(), ..UnsafeRules::default() };
    let base = disk(&["out>/etc", "half/HEAD=1"]);
    let mut remote = disk(&[
        "bin/git*1",
        "bin/ls*1",
        "bin/mine*1",
        "half/objects/o=1",
        "half/refs/r=1",
        "l1>../x",
        "l2>OUT/passwd",
        "self>.",
        "l3>self/.Git",
        "good>bin/mine",
    ]);
    remote.extend(base.clone());
    let pull = TestPull { unsafe_rules, ..TestPull::default() }.check(&base, &remote, &baseline_of(&base));
    let refused = ["bin/git", "bin/ls", "half/objects/o", "half/refs/r", "l1", "l2", "l3"];
    assert_eq!(names(pull.unsafe_entries.iter().map(|(path, _)| path)), refused);
    assert_eq!(names(pull.checked.changes().iter().map(|change| &change.path)), ["bin", "bin/mine", "good", "self"]);
}

#[test]
fn rules_that_would_expose_a_file_are_held_and_so_is_a_new_file_that_they_hide() {
    let workspace = AbsPath::new("/w").unwrap();
    let mut rules = RuleTexts::default();
    rules.at(&workspace).gitignore = b"*.log\nout\n".into();
    let holds =
        |file: &str, text: &str, more: &[&str]| {
            let incoming = [(path(file), text.into())].into();
            let facts = IgnoreFacts {
                workspace: workspace.clone(),
                rules: rules.clone(),
                incoming,
                tracked: [path("out/tracked")].into(),
                has_repository: true,
            };
            let (base, mut host) =
                (disk(&[".gitignore=old", "d/f=1"]), disk(&[".gitignore=old", "d/f=1", "d/own.log=secret"]));
            let (mut remote, mut baseline) = (base.clone(), baseline_of(&base));
            remote.extend(disk(&[more, &[&format!("{file}={text}")]].concat()));
            TestPull { review: ReviewRules { ignores: Some(facts), ..ReviewRules::default() }, ..TestPull::default() }
                .run(&mut host, &remote, &mut baseline);
            held(&baseline)
        };
    for (file, text) in [(".gitignore", ""), (".gitignore", "*.log\n!own.log"), ("d/.gitignore", "\u{feff}!*\r\n")] {
        assert_eq!(holds(file, text, &[]), [(file.into(), HoldReason::Exposes)]);
    }
    assert_eq!(holds(".gitignore", "*.log\n", &["out/new=1"]), []);
    let hidden = holds(".gitignore", "*.log\nout\nnew\n", &["new=1", "out/tracked=1", "out/x=1"]);
    assert_eq!(hidden, ["new", "out/x"].map(|name| (name.into(), HoldReason::Ignored)));
}

#[test]
fn every_setting_counts_at_any_depth_and_in_any_case() {
    for setting in review::SETTINGS {
        for spelled in [setting.to_string(), format!("a/{}/b", setting.to_uppercase())] {
            assert!(review::is_setting(&path(&spelled)), "{spelled}");
        }
    }
}
