//! The rules of ARCHITECTURE.md, and the promises that the manual makes about codes.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

fn entries(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(dir)).unwrap().map(|entry| entry.unwrap().path()).collect()
}

/// Each source file in a directory of `src/`, as that directory's name, its path and its text.
fn sources() -> Vec<(String, PathBuf, String)> {
    let mut sources = Vec::new();
    for top in entries("src").into_iter().filter(|entry| entry.is_dir()) {
        let (name, mut pending) = (top.file_name().unwrap().to_str().unwrap().to_owned(), entries(&top));
        while let Some(path) = pending.pop() {
            match path.is_dir() {
                true => pending.extend(entries(&path)),
                false => sources.push((name.clone(), path.clone(), read(path))),
            }
        }
    }
    sources
}

/// The row that the table in ARCHITECTURE.md gives a directory.
fn row(dir: &str) -> u8 {
    let table = read("ARCHITECTURE.md");
    let row = table.lines().find_map(|line| match line.split('|').collect::<Vec<_>>()[..] {
        ["", row, dirs, ..] if dirs.contains(&format!("`{dir}/`")) => row.trim().parse().ok(),
        _ => None,
    });
    row.unwrap_or_else(|| panic!("`{dir}/` is in no row of ARCHITECTURE.md"))
}

#[test]
fn a_directory_imports_only_from_the_rows_below_it() {
    let mut imports = 0;
    for (dir, path, text) in sources() {
        let code: String = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        let reaches_out = code.contains("super::super::")
            || (path.ends_with(format!("src/{dir}/mod.rs"))
                && code.split("#[cfg(test)]").next().unwrap().contains("super::"));
        assert!(!reaches_out, "{path:?} must name other directories through `crate::`");
        for rest in code.split("crate::").skip(1) {
            let group = rest.strip_prefix('{').and_then(|group| group.split('}').next());
            for item in group.map_or(vec![rest], |group| group.split(',').map(str::trim).collect()) {
                let other: String = item.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
                assert!(other == dir || row(&other) < row(&dir), "{path:?} imports from {other}");
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}

#[test]
fn only_sys_is_unsafe_only_cli_prints_and_only_handover_chowns() {
    for (dir, path, text) in sources() {
        assert!(dir == "sys" || !text.contains("unsafe_code"), "{path:?}");
        assert!(
            dir == "cli" || !["stdout()", "stderr()", "println!"].iter().any(|call| text.contains(call)),
            "{path:?}"
        );
        assert!(dir == "handover" || !text.contains(".chown("), "{path:?}");
    }
}

#[test]
fn every_code_is_in_the_manual_and_in_a_test() {
    let (manual, source) = (read("docs/codes.md"), read("src/model/code.rs"));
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
