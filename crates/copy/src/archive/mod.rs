//! Tar archives as a source and as a sink of entries. Nothing in this module touches a file tree.

pub mod compression;
pub mod read;
pub mod tape;
pub mod write;

const BLOCK: usize = 512;
