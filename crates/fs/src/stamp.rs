//! The mode and modification time that a copy preserves.

use serde::{Deserialize, Serialize};

/// A sentinel ctime that marks a SQLite database in use, whose size and times say nothing about its content.
pub const LIVE_DATABASE_CTIME: i64 = i64::MAX - 1;

/// The metadata that a copy preserves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub mode: u16,
    /// In nanoseconds since the Unix epoch.
    pub mtime: i64,
}
