//! The first step of a run: deciding each change, conflict and warning.
//!
//! Everything here is a pure function of what both sides have and of the baseline.

pub mod conflict_copy;
pub mod merge;
pub mod pull;
pub mod pull_refs;
pub mod push;
pub mod push_refs;
#[cfg(test)]
mod tests;
pub mod undo;
