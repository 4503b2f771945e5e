//! What `cp`, `pack` and `unpack` share. Each sends one source into one sink, and either end may be in a box.

pub mod flags;
pub mod in_box;
mod local;
mod remote;
pub mod run;
pub mod spec;
mod tar_fallback;
