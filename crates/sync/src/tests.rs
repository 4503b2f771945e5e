//! Tests of the ignore rules, the listings, the baseline and the wording of findings.

use boxhome_fs::{AbsPath, RelPath};

use crate::baseline::{self, BaselineUpdate, Direction};
use crate::ignores::{IgnoreMatcher, RuleTexts, TopRules};
use crate::kept_back::KeptBack;
use crate::messages::{ApplyResult, PathChange};
use crate::testing::*;
use crate::{Filter, conflict_copy, listing, report};

fn top() -> AbsPath {
    AbsPath::new("/w").unwrap()
}

/// Each pair is a directory below `/w` and the text of its `.gitignore`.
fn rules(files: &[(&str, &str)]) -> RuleTexts {
    let mut rules = RuleTexts::default();
    for (dir, text) in files {
        rules.at(&top().join(dir)).gitignore = text.as_bytes().into();
    }
    rules
}

#[test]
fn ignore_rules_follow_gits_precedence() {
    let rules = rules(&[("", "*.log\nbuild/\n/top\n"), ("keep", "!*.log\n"), ("build", "!inside\n")]);
    for (name, is_dir, is_ignored) in [
        ("a.log", false, true),
        ("deep/a.log", false, true),
        ("keep/a.log", false, false),
        ("keep-not/a.log", false, true),
        ("build", true, true),
        ("build", false, false),
        ("build/inside", false, true),
        ("top", false, true),
        ("deep/top", false, false),
    ] {
        assert_eq!(IgnoreMatcher::new(&top(), &rules).ignores(&path(name), is_dir), is_ignored, "{name}");
    }
}

#[test]
fn a_nested_repository_starts_its_own_rules() {
    let mut rules = rules(&[("", "*.log\n")]);
    rules.at(&top().join("sub")).top = Some(TopRules { text: b"*.tmp\n".into(), ignores_case: true });
    let mut matcher = IgnoreMatcher::new(&top(), &rules);
    let ignored = ["a.TMP", "a.log", "sub/a.TMP", "sub/a.log"].map(|name| matcher.ignores(&path(name), false));
    assert_eq!(ignored, [false, true, true, false]);
}

#[test]
fn only_added_patterns_cannot_loosen_the_rules() {
    let before = rules(&[("", "a\nb\n")]);
    for (text, may_loosen) in
        [("a\nb\nc\n", false), ("# note\na\n\nb\n", false), ("a\n", true), ("b\na\n", true), ("a\nb\n!a\n", true)]
    {
        assert_eq!(before.may_loosen_into(&rules(&[("", text)])), may_loosen, "{text:?}");
    }
}

#[test]
fn what_a_box_stops_ignoring_stays_kept_back() {
    let (before, mut kept_back) = (rules(&[("", "*.key\n*.log\n")]), KeptBack::default());
    kept_back.add_rules(&before, rules(&[("", "*.key\n*.log\n*.tmp\n")]));
    assert!(kept_back.is_empty());
    kept_back.add_rules(&before, rules(&[("", "*.log\n")]));
    let mut is_loosened = kept_back.loosened(&top());
    assert_eq!(["a.key", "a.log", "a.txt"].map(|name| is_loosened(&path(name), false)), [true, false, false]);
}

#[test]
fn a_glob_covers_everything_below_what_it_matches() {
    let filter = Filter::new(&[], &["target".into(), "*.o".into()], &[]).unwrap();
    let mut is_excluded = filter.excluded();
    let excluded = ["a.c", "a.o", "target/deep/x", "targets/x"].map(|name| is_excluded(&path(name), false));
    assert_eq!(excluded, [false, true, true, false]);
}

#[test]
fn the_glob_in_advice_matches_only_its_own_path() {
    for (name, other) in [("a", "d/a"), ("d/*", "d/x"), ("a[1]", "a1"), ("-x", "x"), ("a b", "a"), ("{a,b}", "a")] {
        let globs = shlex::split(&report::glob_for(&path(name))).unwrap();
        let filter = Filter::new(&[], &[], &globs).unwrap();
        assert!(filter.accepted()(&path(name), false) && !filter.accepted()(&path(other), false), "{globs:?}");
    }
}

#[test]
fn findings_past_the_limit_are_counted_in_the_last() {
    let fault = |_| report::conflict(&top(), "x".into(), "why", "advice");
    let faults = report::capped((0..report::MAX_NAMED + 3).map(fault));
    assert_eq!((faults.len(), &faults[faults.len() - 1].what[..]), (report::MAX_NAMED, "x and 3 more"));
}

#[test]
fn names_that_only_start_alike_are_not_below_a_directory() {
    let listing = items(&["a-b=1", "a.c=1", "a/x=1", "a/y/z=1", "a0=1"]);
    let below: Vec<_> = listing::below(&listing, &path("a")).iter().map(|item| item.path.clone()).collect();
    assert_eq!(below, ["a/x", "a/y", "a/y/z"].map(path));
    assert_eq!(listing::below(&listing, &RelPath::default()), listing);

    let side = side(&disk(&["a-b.log=1", "a/deep/x.log=1", "b.log=1", "b/x=1"]));
    assert_eq!(["a", "b"].map(|dir| side.has_unlisted_below(&path(dir))), [true, false]);
}

#[test]
fn amending_a_listing_keeps_it_sorted() {
    let mut listing = items(&["b=1", "c=1", "d=1"]);
    let updates = [("e", None), ("c", None), ("d", Some(file("2"))), ("a", Some(file("1")))];
    listing::amend_items(&mut listing, updates.map(|(name, state)| (path(name), state)));
    assert_eq!(listing, items(&["a=1", "b=1", "d=2"]));
}

#[test]
fn the_name_of_a_conflict_copy_fits_and_is_recognised() {
    let names: Vec<_> = conflict_copy::names(&path("d/a.txt"), "x").take(2).collect();
    assert_eq!(names, ["d/a.txt.boxhome-conflict-x", "d/a.txt.boxhome-conflict-x-2"].map(path));
    for copy in conflict_copy::names(&path(&"\u{e9}".repeat(127)), "box").take(11) {
        let name = str::from_utf8(copy.as_bytes()).unwrap();
        assert!(name.len() <= 255 && conflict_copy::is_copy(name.to_uppercase().as_bytes()), "{name}");
    }
}

#[test]
fn only_applied_changes_enter_the_baseline() {
    let mut baseline = baseline_of(&disk(&["a=1", "b=1", "c=1"]));
    let changes = ["a", "b", "c"].map(|name| PathChange::new(path(name), Some(file("1")), Some(file("2"))));
    let done = baseline::applied(&changes, &[ApplyResult::Done, ApplyResult::Stale, ApplyResult::Skipped]);
    baseline.record(Direction::Pull, &BaselineUpdate::default(), &done);
    assert_eq!(baseline.items, items(&["a=2", "b=1", "c=1"]));
}

#[test]
fn a_replaced_box_leaves_its_pending_content_as_orphans() {
    let (mut host, mut baseline) = (disk(&[".envrc=1"]), baseline_of(&disk(&[".envrc=1"])));
    TestPull::default().run(&mut host, &disk(&[".mcp.json=1"]), &mut baseline);
    assert_eq!(baseline.pending.len(), 2);
    let reset = baseline.reset();
    let orphans: Vec<_> = reset.pending.iter().map(|entry| (entry.path.clone(), entry.is_orphan)).collect();
    assert_eq!((reset.items, orphans), (Vec::new(), vec![(path(".mcp.json"), true)]));
}
