//! What agents keep: their settings and secrets ([`seed`]), their conversations ([`teleport`]), their hooks
//! ([`hook`]), and Codex's daemon.

pub mod bounded;
#[cfg(target_os = "linux")]
pub mod daemon;
pub mod daemon_state;
pub mod hook;
mod pattern;
mod profile_path;
pub mod seed;
mod seed_baseline;
pub mod teleport;
#[cfg(test)]
mod testing;
