//! Tar archives as a source and as a sink of entries. Nothing in this module touches a file tree.

pub mod compression;
pub mod reader;
pub mod sink;
pub mod source;

const BLOCK_BYTES: usize = 512;
