//! What `seed`, `teleport`, `push` and `pull` share. Each has one connection to one box.

pub mod flags;
pub mod host;
pub mod in_box;
