//! Finding out why the user cannot write: the contract and profiles, checks, probes, images and tracing.

pub mod checks;
pub mod contract;
pub mod copy_failures;
pub mod image;
pub mod live_check;
pub mod probe;
pub mod prober;
mod refused;
mod sandbox;
#[cfg(target_os = "linux")]
pub mod trace;

pub use self::refused::Refused;
pub use self::sandbox::{Sandbox, SandboxKind};
