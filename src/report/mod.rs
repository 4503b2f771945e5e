//! What a command returns, and how that is printed: for a person, as JSON or as SARIF. No other module prints.

pub mod console;
pub mod diff;
mod document;
pub mod emit;
mod finding;
mod flags;
pub mod human;
mod json;
mod sarif;
mod summary;
#[cfg(test)]
mod tests;
mod travel_summary;
mod trip_summary;

pub use self::console::Console;
pub use self::document::{Report, User};
pub use self::emit::Stdout;
pub use self::finding::{BuildStep, Finding, Remedy};
pub use self::flags::{FailOn, Format, OutputFlags};
pub use self::human::Phrases;
pub use self::summary::{AuditSummary, Change, Summary, WhySummary};
pub use self::travel_summary::{CopyChange, TravelSummary};
pub use self::trip_summary::{
    AgentWork, ConversationChange, HandbackSummary, HandoffDetails, HandoffSummary, StatusSummary,
};
