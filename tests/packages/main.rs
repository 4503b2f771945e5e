//! Each package, installed in a throw-away box that has no other boxhome.
//!
//! `BOXHOME_TEST_PACKAGES` names the directory that holds them. The ignored tests need what only `scripts/release` builds.

#[allow(dead_code)]
#[path = "../support/boxed.rs"]
mod boxed;
#[allow(dead_code)]
#[path = "../support/shell.rs"]
mod shell;

mod archives;
mod bindings;
mod cargo;
mod containers;
mod installed;
