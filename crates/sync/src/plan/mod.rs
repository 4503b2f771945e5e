//! The first step of a run: deciding each change, conflict and warning.
//!
//! Everything here is a pure function of what both sides have and of the baseline.

mod line_merges;
pub mod merge;
pub mod pull;
pub mod pull_refs;
pub mod push;
pub mod push_refs;
mod ref_facts;
#[cfg(test)]
mod tests;
pub mod undo;

pub use self::line_merges::{LineMerge, PushedWork};
pub use self::merge::{OpaqueLookup, WorktreeDirs};
pub use self::pull::{PullInput, PullPlan, Uncommitted, WorkInBox, repo_at};
pub use self::pull_refs::{CheckoutMismatch, FileSource, RepoPullPlan};
pub use self::push::{PushInput, PushPlan};
pub use self::push_refs::{PushRefsInput, RepoPushPlan};
pub use self::ref_facts::{Histories, RefRejection, RepoFacts, WorktreeCommit};
pub use self::undo::{CurrentRepo, UndoPlan};
