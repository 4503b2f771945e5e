//! Tar, as a source and as a sink of entries. Nothing here touches a tree.

pub mod compression;
pub mod read;
pub mod tape;
pub mod write;

const BLOCK: usize = 512;
