//! The system calls that have no safe wrapper. This is the only folder with `unsafe`.
#![allow(unsafe_code)]

pub mod attributes;
pub mod inheritance;
pub mod landlock;
pub mod machine;
pub mod memory;
pub mod namespace;
pub mod peer;
pub mod ptrace;
pub mod relay;
pub mod resolver;
pub mod seccomp;
pub mod signals;
pub mod startup;
pub mod terminal;

use std::io;

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
