//! Globs, as `--exclude` takes them.

use boxhome_fs::{ErrorCode, Globs, anchored_at};

use crate::{abs, rel};

fn strings(globs: &[&str]) -> Vec<String> {
    globs.iter().map(|&glob| glob.into()).collect()
}

#[test]
fn a_glob_covers_what_lies_below_a_matching_directory() {
    let globs = Globs::new(&strings(&["*.log", "!keep.log", "build/", "./top"])).unwrap();
    for (file, is_covered) in [
        ("a/x.log", true),
        ("a/keep.log", false),
        ("a/build/x", true),
        ("a/build", false),
        ("top/x", true),
        ("a/top", false),
    ] {
        assert_eq!(globs.covers_relative(&rel(file), false), is_covered, "{file}");
        assert_eq!(globs.covers(&abs("/w"), &abs("/w").join(file), false), is_covered, "{file}");
    }
}

#[test]
fn anchored_globs_match_the_same_entries_from_a_deeper_base() {
    let top = abs("/w[1]");
    let globs = Globs::new(&anchored_at(&strings(&["a/cache", "*.log"]), &top)).unwrap();
    for (file, is_match) in [("a/cache", true), ("a/a/cache", false), ("a/x.log", true)] {
        assert_eq!(globs.matches(&top.join("a"), &top.join(file), false), is_match, "{file}");
    }
}

#[test]
fn a_malformed_glob_is_a_usage_error() {
    assert_eq!(Globs::new(&strings(&["[a"])).err().unwrap().code, ErrorCode::Usage);
}
