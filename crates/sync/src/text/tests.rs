//! Compares the merge and the diff with the real git's, on seeded random edits.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use super::patch::{self, PatchSide};
use super::{count_lines, merge};
use crate::messages::PathState;
use crate::testing::*;

fn git(dir: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    command.env("GIT_CEILING_DIRECTORIES", dir.parent().unwrap());
    command.current_dir(dir).args(arguments).output().expect("this test needs git")
}

/// Makes texts whose lines repeat, so that their differences can be aligned in several ways.
struct RandomTexts {
    random: fastrand::Rng,
    distinct_lines: u32,
    ending: &'static str,
}

impl RandomTexts {
    fn new(seed: u64) -> Self {
        let (distinct_lines, ending) =
            ([3, 8, 1000][seed as usize % 3], if seed.is_multiple_of(5) { "\r\n" } else { "\n" });
        Self { random: fastrand::Rng::with_seed(seed), distinct_lines, ending }
    }

    fn lines(&mut self, most: usize) -> Vec<String> {
        let count = self.random.usize(..=most);
        (0..count).map(|_| format!("{}{}", self.random.u32(..self.distinct_lines), self.ending)).collect()
    }

    fn edited(&mut self, mut lines: Vec<String>, most: usize) -> Vec<String> {
        for _ in 0..self.random.usize(..=most) {
            let start = self.random.usize(..=lines.len());
            let end = lines.len().min(start + self.random.usize(..3));
            lines.splice(start..end, self.lines(2));
        }
        lines
    }

    /// Returns a base and two edits of it. Those may share changes, and any of the three may lack its last newline.
    fn versions(&mut self) -> [String; 3] {
        let base = self.lines(40);
        let shared = self.edited(base.clone(), 1);
        let (ours, theirs) = (self.edited(shared.clone(), 3), self.edited(shared, 3));
        let is_cut = self.random.u8(..6) == 0;
        [base, ours, theirs].map(|lines| match is_cut != (self.random.u8(..12) == 0) {
            true => lines.concat().trim_end().into(),
            false => lines.concat(),
        })
    }
}

#[test]
fn the_merge_agrees_with_git_merge_file() {
    let (dir, mut clean) = (tempfile::tempdir().unwrap(), 0);
    let seeds = std::env::var("BOXHOME_MERGE_SEEDS").map_or(600, |number| number.parse().unwrap());
    for seed in 0..seeds {
        let [base, ours, theirs] = RandomTexts::new(seed).versions();
        for (name, text) in [("base", &base), ("ours", &ours), ("theirs", &theirs)] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let output = git(dir.path(), &["merge-file", "--stdout", "ours", "base", "theirs"]);
        let expected = output.status.success().then(|| String::from_utf8(output.stdout).unwrap());
        let merged = merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
        clean += u64::from(merged.is_some());
        assert_eq!(merged.map(|text| String::from_utf8(text).unwrap()), expected, "{:?}", [base, ours, theirs]);
    }
    assert!((seeds / 4..seeds * 9 / 10).contains(&clean), "{clean} of {seeds} merges were clean");
}

#[test]
fn binary_files_and_endless_lines_are_not_merged() {
    assert_eq!(merge(b"1\n2\n3\n", b"a\n2\n3\n", b"1\n2\nb\n").unwrap(), b"a\n2\nb\n");
    assert_eq!(merge(b"1\n\0\n3\n", b"a\n\0\n3\n", b"1\n\0\nb\n"), None);
    assert_eq!(merge(b"1\n2\n3\n", b"a\n2\n3\n", &[&b"1\n2\n3"[..], &[b'\n'; 300_000]].concat()), None);
}

#[test]
fn git_applies_the_diff_and_counts_the_same_lines() {
    let (dir, mut diff, mut expected, mut counts) = (tempfile::tempdir().unwrap(), Vec::new(), Vec::new(), Vec::new());
    for seed in 0..300 {
        let name = format!("{}{seed}", ["plain", "a space ", "\u{e9}\t\"\\\u{1b}\n"][seed as usize % 7 % 3]);
        let [old, new, _] = RandomTexts::new(seed).versions();
        let (old, new) = ((seed % 10 != 1).then_some(old), (seed % 10 != 2).then_some(new));
        if old == new {
            continue;
        }
        old.iter().for_each(|old| fs::write(dir.path().join(&name), old).unwrap());
        let [old_state, new_state] = [&old, &new].map(|text| text.as_deref().map(file));
        let [old_text, new_text] = [&old, &new].map(|text| text.as_deref().unwrap_or_default().as_bytes());
        let old_side = old_state.as_ref().map(|state| PatchSide { state, text: Some(old_text) });
        let new_side = new_state.as_ref().map(|state| PatchSide { state, text: Some(new_text) });
        patch::write(&mut diff, &path(&name), old_side, new_side).unwrap();
        let lines = count_lines(old_text, new_text).unwrap();
        counts.push(format!("{}\t{}\t{name}\0", lines.added, lines.removed));
        expected.push((name, new));
    }
    fs::write(dir.path().join("diff"), diff).unwrap();
    let listed = git(dir.path(), &["apply", "--numstat", "-z", "diff"]);
    assert_eq!(String::from_utf8(listed.stdout).unwrap(), counts.concat());
    let applied = git(dir.path(), &["apply", "diff"]);
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    for (name, new) in expected {
        assert_eq!(fs::read_to_string(dir.path().join(&name)).ok(), new, "{name}");
    }
}

#[test]
fn modes_symlinks_and_binary_files_are_shown_as_git_shows_them() {
    let shown = |old: &PathState, new: &PathState, text: Option<&[u8]>| {
        let mut diff = Vec::new();
        let [old, new] = [old, new].map(|state| Some(PatchSide { state, text }));
        patch::write(&mut diff, &path("f"), old, new).unwrap();
        String::from_utf8(diff).unwrap().replace("diff --git a/f b/f\n", "#")
    };
    let executable = disk(&["f*1"]).remove(&path("f")).unwrap();
    assert_eq!(shown(&file("1"), &executable, None), "#old mode 100644\nnew mode 100755\n");
    assert_eq!(shown(&file("1"), &file("2"), None), "#Binary files a/f and b/f differ\n");
    let replaced = shown(&file("1"), &PathState::Symlink(b"1".into()), Some(b"1"));
    assert!(replaced.starts_with("#deleted file mode 100644\n") && replaced.contains("#new file mode 120000\n"));
}
