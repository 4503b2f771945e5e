//! The mode and modification time that a copy preserves.

use serde::{Deserialize, Serialize};

/// Stands for the ctime of a SQLite database that is in use. Its size and times say nothing about its content.
pub const LIVE_DATABASE: i64 = i64::MAX - 1;

/// What is kept of an inode, besides its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub mode: u16,
    /// In nanoseconds since 1970.
    pub modified: i64,
}
