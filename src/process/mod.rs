//! Who this process is, and how work is done as someone else.

pub mod identity;
pub mod worker;
