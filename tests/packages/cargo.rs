//! What cargo builds when it is given no flags.

use std::env;

use crate::installed::*;
use crate::shell::*;

/// build.rs sees to this. `cargo test` and `cargo install` link alike.
#[test]
fn a_plain_build_needs_no_library() {
    crate::boxed::run(&[env!("CARGO_BIN_EXE_boxhome").into()], &[], || {
        assert_eq!(sh("chroot /opt/bin /boxhome --version"), format!("boxhome {VERSION}"));
    });
}

/// `BOXHOME_TEST_INSTALLS` has a root of `cargo install` for each source.
fn gave_a_working_boxhome(source: &str) {
    let installs = env::var("BOXHOME_TEST_INSTALLS").unwrap_or_default();
    let files = [format!("{installs}/{source}/bin/boxhome").into(), format!("{TOP}/scripts/engine").into()];
    crate::boxed::run(&files, &["busybox"], || {
        // Out of sight of `engine`, which would put its libraries into the busybox root.
        sh("cp /opt/bin/boxhome /usr/local/bin; umount /opt/bin/boxhome");
        finds_repairs_and_reaches_a_bare_box("/usr/local/bin/boxhome");
    });
}

#[test]
#[ignore = "scripts/release runs it"]
fn the_packaged_crate_installs_a_working_boxhome() {
    gave_a_working_boxhome("crate");
}

#[test]
#[ignore = "scripts/release runs it"]
fn a_git_url_installs_a_working_boxhome() {
    gave_a_working_boxhome("git");
}
