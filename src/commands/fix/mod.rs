//! `fix`.

pub mod repair;
