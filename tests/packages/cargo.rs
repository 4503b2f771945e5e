//! What cargo builds when it is given no flags.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use crate::installed::*;
use crate::shell::*;

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// build.rs sees to this. `cargo test` and `cargo install` link alike.
#[test]
fn a_plain_build_needs_no_library() {
    crate::boxed::run(&[env!("CARGO_BIN_EXE_boxhome").into()], &[], || {
        assert_eq!(sh("chroot /opt/bin /boxhome --version"), format!("boxhome {VERSION}"));
    });
}

/// `install` is a script, which runs outside the box and the checkout.
fn installs_a_working_boxhome(name: &str, install: &str) {
    let root = env::temp_dir().join(format!("boxhome-{name}-{}", std::process::id()));
    if !Path::new("/opt/bin/as-agent").exists() {
        fs::create_dir(&root).unwrap();
        let mut bash = Command::new("bash");
        // The dependencies of the debug build are there already.
        bash.env("CARGO_TARGET_DIR", Path::new(SCRATCH).parent().unwrap()).env("TOP", TOP).current_dir(&root);
        assert!(bash.args(["-ec", &format!("{install} --locked --debug --root .")]).status().unwrap().success());
    }
    let files = [root.join("bin/boxhome").into(), format!("{TOP}/scripts/engine").into()];
    crate::boxed::run(&files, &["busybox"], || {
        // Out of sight of `engine`, which would put its libraries into the busybox root.
        sh("cp /opt/bin/boxhome /usr/local/bin; umount /opt/bin/boxhome");
        finds_repairs_and_reaches_a_bare_box("/usr/local/bin/boxhome");
    });
    let _ = fs::remove_dir_all(root);
}

#[test]
#[ignore = "scripts/release runs it"]
fn the_packaged_crate_installs_a_working_boxhome() {
    installs_a_working_boxhome("crate", &format!("tar -xf \"${PACKAGES}\"/*.crate; cargo install --path boxhome-*"));
}

#[test]
#[ignore = "scripts/release runs it"]
fn a_git_url_installs_a_working_boxhome() {
    installs_a_working_boxhome(
        "git",
        "cargo install --git \"file://$TOP\" --rev \"$(git -C \"$TOP\" rev-parse HEAD)\"",
    );
}
