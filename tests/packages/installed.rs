//! What every way of installing boxhome has to give.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::shell::*;

pub const TOP: &str = env!("CARGO_MANIFEST_DIR");
pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const PACKAGES: &str = "BOXHOME_TEST_PACKAGES";

/// The packages appear in /opt/bin, with those `files` of the checkout. The working directory has symlinks to them.
pub fn with_packages(files: &[&str], tools: &[&str], test: impl FnOnce()) {
    let dir = env::var_os(PACKAGES);
    let packages = dir.iter().flat_map(|dir| fs::read_dir(dir).unwrap()).map(|entry| entry.unwrap().path());
    let ours = files.iter().chain(&["scripts/engine"]).map(|file| Path::new(TOP).join(file));
    let files: Vec<OsString> = packages.chain(ours).map(PathBuf::into).collect();
    let lacking = if dir.is_none() { &[PACKAGES][..] } else { &[] };
    crate::boxed::run(&files, &[lacking, &["busybox"], tools].concat(), || {
        sh("ln -s /opt/bin/* .; if type boxhome; then exit 1; fi");
        test();
    });
}

/// The block of a page that follows these words.
pub fn example<'a>(page: &'a str, after: &str) -> &'a str {
    let block = page.split_once(after).unwrap().1.split_once("```").unwrap().1;
    block.split_once('\n').unwrap().1.split_once("```").unwrap().0
}

/// Runs the lines that the manual gives for one way of installing.
#[track_caller]
pub fn install_as_under(heading: &str) {
    sh(example(include_str!("../../docs/install.md"), &format!("## {heading}\n")));
}

/// `boxhome` is a command line.
pub fn finds_repairs_and_reaches_a_bare_box(boxhome: &str) {
    assert_eq!(sh(&format!("{boxhome} --version")), format!("boxhome {VERSION}"));
    sh("mkdir $H/.codex");
    report(&format!("{boxhome} doctor --json --user agent"), 1).only_error("wrong-owner", "~/.codex");
    assert_eq!(report(&format!("{boxhome} fix --json --user agent"), 0).count("changed"), 1);
    report(&format!("{boxhome} doctor --json --user agent"), 0);
    reaches_a_bare_box(boxhome);
}

pub fn reaches_a_bare_box(boxhome: &str) {
    sh("engine chroot bare 1001; echo hello > note");
    assert_eq!(report(&format!("{boxhome} cp --json --rsh enter note cmd:bare:"), 0).count("files"), 1);
    assert_eq!((sh("cat bare/$H/note"), owner("bare/home/agent/note")), ("hello".into(), 1001));
    // A copy could have done with the box's tar. This takes a helper.
    report(&format!("{boxhome} doctor --json --rsh enter --box cmd:bare"), 0);
}

/// Each Linux binary of the release is in the directory once, as `boxhome` or under its own name.
#[track_caller]
pub fn has_each_helper_once(dir: &str) {
    let found = sh(&format!(
        "for binary in /opt/bin/boxhome-linux-*; do
            for file in {dir}/boxhome*; do
                if test -x $file && cmp -s $binary $file; then basename $file | sed \"s/^boxhome$/boxhome-linux-$(uname -m)/\"; fi
            done
        done"
    ));
    assert_eq!(found, sh("cd /opt/bin; ls boxhome-linux-*"));
}
