//! The types that every other folder shares. Nothing here touches the system.

pub mod audit;
pub mod chmod;
pub mod code;
pub mod contract;
pub mod daemon;
pub mod database;
pub mod entry;
pub mod error;
pub mod fault;
pub mod id;
pub mod landing;
pub mod name;
pub mod notes;
pub mod place;
pub mod report;
pub mod request;
pub mod stream;
pub mod text;
pub mod travel;
pub mod trial;
pub mod view;
pub mod why;
