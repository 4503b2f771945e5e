//! Each agent's side of `boxhome hook`: the events that it sends after a tool call, and the settings that make it send them.

mod agent;
#[cfg(target_os = "linux")]
pub mod event;
mod install;
#[cfg(test)]
mod tests;

pub use self::agent::HookAgent;
pub use self::install::{InstalledHook, install, install_after_seed};
