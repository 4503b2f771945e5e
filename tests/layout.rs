//! The rules of ARCHITECTURE.md, and the promises that the manual makes about codes.

#[path = "support/modules.rs"]
mod modules;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// The crates that each may use directly, lowest first. ARCHITECTURE.md gives the reasons.
const LAYERS: [(&str, &[&str]); 9] = [
    ("sys", &[]),
    ("fs", &["sys"]),
    ("protocol", &["fs"]),
    ("privileged", &["fs", "sys"]),
    ("copy", &["fs", "privileged", "protocol", "sys"]),
    ("remote", &["fs", "protocol", "sys"]),
    ("diagnose", &["copy", "fs", "privileged", "protocol", "sys"]),
    ("agents", &["copy", "diagnose", "fs", "privileged", "protocol", "sys"]),
    ("sync", &["copy", "fs", "privileged", "protocol", "sys"]),
];
const MAX_PRIVILEGED_LINES: usize = 8000;

/// Each Rust file below a directory, with its module path and its text. Files of unit tests are left out.
fn sources(dir: impl AsRef<Path>) -> Vec<(Vec<String>, String)> {
    let mut found = Vec::new();
    for path in entries(dir) {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        if path.is_dir() {
            let below = |(module, text): (Vec<String>, String)| ([vec![name.clone()], module].concat(), text);
            found.extend(sources(&path).into_iter().map(below));
        } else if path.extension().is_some_and(|extension| extension == "rs") && !name.starts_with("test") {
            found.push((if ["mod", "lib"].contains(&&*name) { Vec::new() } else { vec![name] }, read(path)));
        }
    }
    found
}

/// The source directory of every crate.
fn crates() -> Vec<String> {
    LAYERS.iter().map(|(name, _)| format!("crates/{name}/src")).chain(["src".into()]).collect()
}

#[test]
fn a_crate_depends_only_on_those_below_it() {
    assert_eq!(entries("crates").len(), LAYERS.len());
    for (name, allowed) in LAYERS {
        let manifest: toml::Table = read(format!("crates/{name}/Cargo.toml")).parse().unwrap();
        for used in manifest["dependencies"].as_table().unwrap().keys().filter_map(|key| key.strip_prefix("boxhome-")) {
            assert!(allowed.contains(&used), "{name} depends on {used}");
        }
    }
}

#[test]
fn the_modules_of_a_crate_form_no_cycle() {
    let cycles: Vec<_> = crates()
        .iter()
        .flat_map(|dir| modules::cycles(&sources(dir)).into_iter().map(move |cycle| format!("{dir}: {cycle}")))
        .collect();
    assert!(cycles.is_empty(), "\n{}", cycles.join("\n"));
}

#[test]
fn cycles_are_found_between_siblings_through_reexports_and_with_a_parent() {
    let cycles = |files: &[(&str, &str)]| {
        let module = |name: &str| name.split('/').filter(|part| !part.is_empty()).map(String::from).collect();
        modules::cycles(&files.iter().map(|(name, text)| (module(name), text.to_string())).collect::<Vec<_>>())
    };
    assert!(cycles(&[("", "pub use a::A;"), ("a", "use crate::b::B;"), ("b", "")]).is_empty());
    assert_eq!(cycles(&[("a", "use crate::b::{c::C};"), ("b", ""), ("b/c", "fn f() { crate::a::g() }")]).len(), 2);
    assert_eq!(cycles(&[("", "pub use self::a::A;"), ("a", "use super::b::B;"), ("b", "use crate::A;")]).len(), 2);
    assert_eq!(cycles(&[("a", "fn f() { b::g() }"), ("a/b", "use super::f;")]).len(), 2);
}

/// Whatever root's crate links could run as root, so a new dependency has to be added here on purpose.
#[test]
fn the_privileged_crate_is_small_and_links_no_network_archive_git_or_sqlite_code() {
    let lines: usize = sources("crates/privileged/src").iter().map(|(_, text)| text.lines().count()).sum();
    assert!((1000..=MAX_PRIVILEGED_LINES).contains(&lines), "{lines} lines");
    let arguments = [
        "tree",
        "--locked",
        "--offline",
        "--package=boxhome-privileged",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
    ];
    let tree = Command::new(env!("CARGO")).args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let linked: BTreeSet<_> =
        str::from_utf8(&tree.stdout).unwrap().lines().filter_map(|line| line.split(' ').next()).collect();
    let reviewed = read("crates/privileged/dependencies.txt");
    let reviewed: BTreeSet<_> = reviewed.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(linked.is_subset(&reviewed), "not in dependencies.txt: {:?}", linked.difference(&reviewed));
}

#[test]
fn only_sys_allows_unsafe_and_only_the_report_module_and_the_entry_point_print() {
    assert!(read("Cargo.toml").contains("unsafe_code = \"deny\""));
    for dir in crates() {
        assert!(read(format!("{dir}/../Cargo.toml")).contains("[lints]\nworkspace = true"), "{dir}");
        for (module, text) in sources(&dir) {
            assert!(dir == "crates/sys/src" || !text.contains("unsafe_code"), "{dir}: {module:?}");
            let may_print = dir == "src" && module.first().is_some_and(|top| top == "report" || top == "entry");
            let code = text.lines().filter(|line| !line.starts_with("//") && !line.contains(".is_terminal()"));
            let text: String = code.collect();
            let prints = ["stdout()", "stderr()", "println!"]
                .iter()
                .any(|call| text.contains(&format!("::{call}")) || text.contains(&format!(" {call}")));
            assert!(may_print || !prints, "{dir}: {module:?}");
        }
    }
}

#[test]
fn every_code_is_in_the_manual_and_in_a_test() {
    let (manual, source) = (read("docs/codes.md"), read("crates/fs/src/code.rs"));
    let suites = entries("tests").into_iter().filter(|dir| dir.join("main.rs").exists());
    let tests: String = suites.flat_map(entries).filter(|file| file.is_file()).map(read).collect();
    let codes: Vec<_> = source.lines().filter_map(|line| line.split_once(" = \"")?.1.strip_suffix("\",")).collect();
    assert_eq!(codes.len(), manual.lines().filter(|line| line.starts_with("| `")).count());
    for code in codes {
        assert!(manual.contains(&format!("| `{code}` |")), "{code} is not in docs/codes.md");
        assert!(tests.contains(&format!("\"{code}")), "no test provokes {code}");
    }
}

/// `scripts/guards` is too slow to run with each change, and this keeps its table true.
#[test]
fn each_race_has_a_guard_that_can_be_taken_out() {
    let guards: toml::Table = read("tests/guards.toml").parse().unwrap();
    for (name, guard) in &guards {
        let text = |key: &str| guard[key].as_str().unwrap();
        assert_eq!(read(text("file")).matches(text("old")).count(), 1, "{name}: its place in the source has changed");
    }
    for suite in ["commands", "travel"] {
        let named = guards.values().filter_map(|guard| guard.get(suite)?.as_array()).flatten();
        let named: BTreeSet<_> = named.map(|test| test.as_str().unwrap()).collect();
        let files = entries(format!("tests/{suite}")).into_iter();
        let races: String = files.filter(|file| file.to_str().unwrap().ends_with("races.rs")).map(read).collect();
        let races = races.split("#[test]\nfn ").skip(1).filter_map(|test| test.split('(').next());
        assert_eq!(named, races.collect(), "tests/guards.toml names the first, and {suite} has the second");
    }
}
