//! `push` and `pull`: one folder on each side, and a baseline on the host that says what both last had.
//!
//! Each side lists its files, the host decides, and one stream carries what is to change. The box's end is [`serve`].

mod apply;
mod beside;
mod branch;
mod git;
mod guard;
mod ignores;
mod items;
mod meeting;
mod merge;
mod pull;
mod push;
mod review;
mod scan;
mod send;
pub mod serve;
mod store;
mod tree;
mod watched;

pub use self::pull::pull;
pub use self::push::push;
