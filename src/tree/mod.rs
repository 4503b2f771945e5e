//! The live file tree, reached through handles.

pub mod case;
pub mod cursor;
pub mod entry;
pub mod globs;
pub mod handle;
pub mod live;
pub mod mounts;
pub mod queue;
pub mod reader;
pub mod snapshot;
pub mod staged;
pub mod walk;
pub mod writer;
