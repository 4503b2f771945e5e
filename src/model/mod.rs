//! The types that every other directory shares. Nothing here touches the system.

pub mod audit;
pub mod daemon;
pub mod report;
pub mod request;
pub mod travel;
pub mod why;
