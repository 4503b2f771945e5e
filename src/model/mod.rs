//! The types that every other folder shares. Nothing here touches the system.

pub mod code;
pub mod contract;
pub mod daemon;
pub mod database;
pub mod error;
pub mod fault;
pub mod id;
pub mod name;
pub mod report;
pub mod request;
pub mod text;
pub mod trial;
pub mod view;
