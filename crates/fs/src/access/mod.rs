//! A model of the kernel's path resolution and access check, over any [`View`](crate::model::view::View).

pub mod control;
pub mod operation;
pub mod rights;
pub mod trail;
