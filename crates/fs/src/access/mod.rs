//! A model of the kernel's path resolution and access check, over any [`View`](crate::View).

pub mod adversary;
pub mod operation;
pub mod permission;
pub mod resolve;
