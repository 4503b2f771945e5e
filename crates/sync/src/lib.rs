//! `push`, `pull` and `undo`: one directory on each side, and a baseline on the host that says what both last had.
//!
//! A run has four steps. [`plan`] decides and [`check`] holds the plan to the rules, both as pure functions of what
//! [`scan`] and [`observe`] have read. [`apply`] takes only a checked plan, and [`baseline`] records what was really
//! done. The box's end is [`serve`].

mod apply;
mod baseline;
mod check;
mod database;
mod filter;
mod git;
mod ignores;
mod journal;
mod kept_back;
mod listing;
mod lock;
mod log;
mod messages;
mod observe;
mod options;
mod pending;
mod plan;
mod pull;
mod push;
mod report;
mod scan;
mod scratch;
mod send;
pub mod serve;
mod session;
mod store;
#[cfg(test)]
mod testing;
mod tree;
mod undo;

use self::filter::Filter;
pub use self::log::{Log, RecordedPull, RefChange};
pub use self::options::{PullMessage, PullOptions, PushMessage, PushOptions};
pub use self::pull::pull;
pub use self::push::push;
pub use self::session::SyncTarget;
pub use self::undo::undo;
