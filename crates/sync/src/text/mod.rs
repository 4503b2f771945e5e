//! Files as lines of text: counting, showing and merging their differences as git does. Nothing here touches a disk.

pub mod lines;
pub mod merge;
pub mod patch;
#[cfg(test)]
mod tests;

pub use self::lines::{BINARY_PROBE_BYTES, MAX_TEXT_BYTES, count_lines, is_binary, with_crlf};
pub use self::merge::merge;
