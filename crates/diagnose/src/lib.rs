//! Finds out why the user cannot write.
//!
//! [`contract`] resolves what the user needs, and [`checks`] compares that with a file tree: the running system, where
//! [`probe`] tries real operations, or the layers of an [`image`]. `trace` watches a running program instead, and
//! `refusals` reads the output of one that has ended.

pub mod checks;
pub mod contract;
pub mod copy_failures;
pub mod image;
pub mod live_check;
pub mod probe;
pub mod prober;
pub mod program;
#[cfg(target_os = "linux")]
pub mod refusals;
mod refused;
mod sandbox;
#[cfg(target_os = "linux")]
pub mod trace;

pub use self::refused::Refused;
pub use self::sandbox::{Sandbox, SandboxKind};
