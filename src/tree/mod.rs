//! The live file tree, reached through handles.

pub mod entry;
pub mod globs;
pub mod handle;
pub mod live;
mod mounts;
mod queue;
mod stat;
pub mod walk;
