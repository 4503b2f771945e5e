//! A model of the kernel's path resolution and access check, over any [`View`](crate::View).

pub mod adversary;
pub mod operation;
pub mod permission;
pub mod resolve;

pub use self::adversary::{Adversary, PathControl};
pub use self::operation::Operation;
pub use self::permission::{Blocked, Denial, READ, SEARCH, Subject, WRITE};
pub use self::resolve::{MAX_SYMLINKS, PathStep, Resolution, ResolveEnd, Resolved};
