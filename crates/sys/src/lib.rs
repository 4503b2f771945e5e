//! Safe wrappers for the system calls that rustix and the standard library lack. This is the only code with `unsafe`.
#![allow(unsafe_code)]

#[cfg(target_os = "linux")]
pub mod arch;
#[cfg(target_os = "linux")]
pub mod inherited_socket;
#[cfg(target_os = "linux")]
pub mod landlock;
pub mod locks;
#[cfg(not(target_os = "linux"))]
pub mod macos_account;
#[cfg(target_os = "linux")]
pub mod memory;
#[cfg(target_os = "linux")]
pub mod namespace;
#[cfg(target_os = "linux")]
pub mod peer;
#[cfg(target_os = "linux")]
pub mod ptrace;
pub mod resolver;
#[cfg(target_os = "linux")]
pub mod seccomp;
#[cfg(target_os = "linux")]
pub mod signal_relay;
pub mod signals;
pub mod startup;
#[cfg(target_os = "linux")]
pub mod terminal;
#[cfg(target_os = "linux")]
pub mod xattr;

use std::io;

/// Turns the C convention, -1 and `errno`, into a `Result`.
fn check_errno<T: From<i8> + PartialEq>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}
