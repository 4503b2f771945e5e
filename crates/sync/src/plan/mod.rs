//! The first step of a run: deciding each change, conflict and warning.
//!
//! Everything here is a pure function of what both sides have and of the baseline.

pub mod merge;
pub mod pull;
pub mod pull_refs;
pub mod push;
pub mod push_refs;
#[cfg(test)]
mod tests;
pub mod undo;

pub use self::merge::OpaqueLookup;
pub use self::pull::{PullInput, PullPlan, Uncommitted, WorkInBox, repo_at};
pub use self::pull_refs::{CheckoutMismatch, FileSource, Histories, RefRejection, RepoFacts, RepoPullPlan};
pub use self::push::{PushInput, PushPlan};
pub use self::push_refs::{PushRefsInput, RepoPushPlan};
pub use self::undo::{CurrentRepo, UndoPlan};
