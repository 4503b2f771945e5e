//! `seed`: gives a box the settings of some tools, so that they work there as they do on the host.
//!
//! | Side | Step | Modules |
//! | --- | --- | --- |
//! | host | list and read the files, without secrets and other projects | `gather`, `listing`, `content`, `secrets`, `selection` |
//! | host | find what they name, and add the files among that | `references`, `dependencies`, `shell`, `plugins` |
//! | both | ask the box where its places are, and which programs it has | `questions`, `answers` |
//! | host | rewrite paths, and leave out what cannot work | `adapt`, `path_map` |
//! | box | merge with its own files and its record of earlier seeds, and write | `receiver`, `plan`, `merge`, `seed_baseline` |
//! | box | have each tool load the result | `verify`, `check` |
//!
//! `send` and `receive` run those steps in order. The host has chosen its files before it hears from the box, so a box
//! cannot make it send more. Both sides treat a settings file as a tree of keys (`document`), and a change to such a
//! file as a list of edits.

mod adapt;
mod answers;
mod check;
pub(crate) mod codex_hooks;
mod content;
mod dependencies;
pub(crate) mod destination;
pub(crate) mod document;
mod findings;
mod gather;
mod gathered;
mod listing;
mod logins;
mod manifest;
mod markdown;
mod merge;
mod outcome;
mod path_map;
pub(crate) mod places;
pub(crate) mod plan;
mod plugins;
mod private_paths;
mod project_git;
mod questions;
mod receive;
mod receiver;
mod references;
pub mod request;
pub(crate) mod rules;
mod script_text;
mod secrets;
mod selection;
mod send;
mod shell;
#[cfg(test)]
mod tests;
mod verify;

pub use self::check::ToolCheck;
pub use self::outcome::{SeedOutcome, SeededTool};
pub use self::receive::receive;
pub use self::secrets::has_secret;
pub use self::send::seed;
