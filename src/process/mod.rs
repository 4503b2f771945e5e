//! Who this process is, how work is done as someone else, and how other programs are run and traced.

#[cfg(target_os = "linux")]
pub mod bounded;
#[cfg(target_os = "linux")]
pub mod companion;
#[cfg_attr(not(target_os = "linux"), path = "caller.rs")]
pub mod identity;
#[cfg(target_os = "linux")]
pub mod launcher;
pub mod lookup;
#[cfg(target_os = "linux")]
pub mod supervisor;
#[cfg(target_os = "linux")]
pub mod tracee;
#[cfg(target_os = "linux")]
pub mod tracer;
#[cfg(target_os = "linux")]
mod vigil;
pub mod worker;
