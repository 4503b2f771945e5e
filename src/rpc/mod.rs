//! Running a command: in this process, in a worker that has dropped to the user, in a box, or in a fleet of boxes.
//!
//! Nothing here knows a particular command. What a command does in a box is its [`task::BoxTask`].

pub mod connector;
pub mod fleet;
pub mod helper;
pub mod local;
pub mod messages;
pub mod program;
pub mod report_builder;
pub mod session;
pub mod task;
pub mod worker;
