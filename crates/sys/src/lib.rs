//! Safe wrappers for the system calls that rustix and the standard library lack. This is the only code with `unsafe`.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub mod attributes;
#[cfg(not(target_os = "linux"))]
pub mod directory;
#[cfg(target_os = "linux")]
pub mod inheritance;
#[cfg(target_os = "linux")]
pub mod landlock;
pub mod locks;
#[cfg(target_os = "linux")]
pub mod machine;
#[cfg(target_os = "linux")]
pub mod memory;
#[cfg(target_os = "linux")]
pub mod namespace;
#[cfg(target_os = "linux")]
pub mod peer;
#[cfg(target_os = "linux")]
pub mod ptrace;
#[cfg(target_os = "linux")]
pub mod relay;
pub mod resolver;
#[cfg(target_os = "linux")]
pub mod seccomp;
pub mod signals;
pub mod startup;
#[cfg(target_os = "linux")]
pub mod terminal;

use std::io;

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
