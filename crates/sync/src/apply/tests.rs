//! Applies changes to real temporary directories.

use std::fs;

use boxhome_fs::{AbsPath, Handle};

use super::rescue::{self, SwapLog, SwapRecord};
use super::swap::{self, NameAt, SwapResult};
use super::{ApplyOptions, Staging, files};
use crate::messages::{ApplyResult, PathChange};
use crate::plan::UndoPlan;
use crate::testing::*;
use crate::tree::{HashCache, WorkTree};
use crate::{check, store};

struct Fixture {
    top: AbsPath,
    _dir: tempfile::TempDir,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let top = AbsPath::new(fs::canonicalize(dir.path()).unwrap()).unwrap();
        files.iter().for_each(|(name, content)| fs::write(top.join(name), content).unwrap());
        Self { top, _dir: dir }
    }

    /// Each change is a name with its expected and its new content. `staged` is the content that has arrived.
    fn apply(&self, changes: &[(&str, Option<&str>, Option<&str>)], staged: &str) -> Vec<ApplyResult> {
        let mut staging = Staging::for_workspace(&self.top);
        let mut plan = UndoPlan::default();
        for &(name, from, to) in changes {
            staging.add(&path(name), 0o644, staged.as_bytes()).unwrap();
            plan.changes.push(PathChange::new(path(name), from.map(file), to.map(file)));
        }
        let (checked, _) = check::undo(plan).unwrap();
        let mut outcomes = vec![ApplyResult::Done; changes.len()];
        let mut tree = WorkTree::new(self.top.clone(), HashCache::default());
        let options = ApplyOptions { force: false, keeps_modes: true };
        assert!(files::apply(&checked, &mut outcomes, &mut tree, &mut staging, options).unwrap().is_empty());
        outcomes
    }

    /// Returns `NAME=CONTENT` for each entry, and panics if a directory was left behind.
    fn contents(&self) -> Vec<String> {
        let read = |name| format!("{name}={}", fs::read_to_string(self.top.join(&name)).unwrap());
        let mut all: Vec<_> = store::names_in(&self.top).map(|name| name.into_string().unwrap()).map(read).collect();
        all.sort();
        all
    }
}

#[test]
fn files_are_created_replaced_and_deleted() {
    let fixture = Fixture::new(&[("b", "old"), ("c", "old")]);
    let changes = [("a", None, Some("new")), ("b", Some("old"), Some("new")), ("c", Some("old"), None)];
    assert_eq!(fixture.apply(&changes, "new"), [ApplyResult::Done; 3]);
    assert_eq!(fixture.contents(), ["a=new", "b=new"]);
}

#[test]
fn a_path_that_has_changed_since_the_plan_is_left_alone() {
    let fixture = Fixture::new(&[("a", "edit"), ("b", "edit"), ("c", "edit")]);
    let changes = [("a", None, Some("new")), ("b", Some("old"), Some("new")), ("c", Some("old"), None)];
    assert_eq!(fixture.apply(&changes, "new"), [ApplyResult::Stale; 3]);
    assert_eq!(fixture.contents(), ["a=edit", "b=edit", "c=edit"]);
}

#[test]
fn content_that_differs_from_what_was_checked_is_not_written() {
    let fixture = Fixture::new(&[("a", "old")]);
    assert_eq!(fixture.apply(&[("a", Some("old"), Some("new"))], "other"), [ApplyResult::Skipped]);
    assert_eq!(fixture.contents(), ["a=old"]);
}

#[test]
fn a_swap_that_finds_an_edit_puts_it_back() {
    let fixture = Fixture::new(&[("new", "new"), ("target", "edit")]);
    let dir = &Handle::open_physical(&fixture.top).unwrap();
    let [new, target] = ["new", "target"].map(|name| NameAt { dir, name: name.as_ref() });
    assert_eq!(swap::replace(new, target, Some(&file("old"))).unwrap(), SwapResult::Stale);
    assert_eq!(fixture.contents(), ["new=new", "target=edit"]);
}

#[test]
fn an_edit_left_in_staging_is_rescued_and_a_known_version_is_not() {
    let (fixture, staging) = (Fixture::new(&[]), Fixture::new(&[("1", "edit"), ("2", "old")]));
    let staging = &Handle::open_physical(&staging.top).unwrap();
    let swap = |(slot, name): (&str, &str)| SwapRecord {
        slot: slot.into(),
        path: path(name),
        from: Some(file("old")),
        to: Some(file("new")),
    };
    SwapLog([("1", "a"), ("2", "b")].map(swap).into()).store_in(staging).unwrap();
    let mut faults = Vec::new();
    rescue::rescue(&fixture.top, staging, &mut faults).unwrap();
    assert_eq!((fixture.contents(), faults.len()), (vec!["a.boxhome-conflict-rescued=edit".to_string()], 1));
}
