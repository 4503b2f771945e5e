//! Names and repairs what a coding agent cannot write in its container, VM or sandbox.
//!
//! Each command of the `boxhome` binary is one function here. It takes a request, prints nothing,
//! and returns the [`Report`] that `--json` would print.
//!
//! ```no_run
//! let mut request = boxhome::DoctorRequest::default();
//! request.options.user = Some("agent".into());
//! request.options.paths.push("/workspace".into());
//!
//! let report = boxhome::doctor(&request);
//! for finding in &report.findings {
//!     println!("{}: {}", finding.code, finding.message());
//! }
//! std::process::exit(report.exit_status().into());
//! ```

// Some shared code is used only by the Linux-only commands, so it is unused on other systems.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod commands;
mod entry;
#[cfg(test)]
mod generate;
mod help;
mod options;
mod report;
mod rpc;

pub use boxhome_agents::daemon_state::{DaemonAction, DaemonState, DaemonStatus, SocketHealth};
pub use boxhome_agents::seed::{SeededTool, ToolCheck};
pub use boxhome_agents::teleport::agent::Agent;
pub use boxhome_diagnose::{Refused, Sandbox, SandboxKind};
pub use boxhome_fs::{Code, Error, ErrorCode, Severity};
pub use boxhome_remote::Connection;
pub use boxhome_sync::{
    ChangeDirection, ChangeKind, ChangeTotals, CommitChange, LineCounts, RecordedPull, RefChange, UnpulledKind,
    UnpulledWork,
};

pub use self::commands::audit::{AuditRequest, audit};
pub use self::commands::copy::TransferOptions;
pub use self::commands::cp::{CpRequest, cp};
#[cfg(target_os = "linux")]
pub use self::commands::daemon::{DaemonRequest, daemon};
pub use self::commands::doctor::{DoctorRequest, doctor};
pub use self::commands::fix::{FixRequest, fix};
pub use self::commands::forget::{ForgetRequest, forget};
pub use self::commands::handback::{HandbackRequest, handback};
pub use self::commands::handoff::{HandoffRequest, handoff};
#[cfg(target_os = "linux")]
pub use self::commands::hook::{HookRequest, hook};
pub use self::commands::pack::{PackRequest, pack};
pub use self::commands::pull::{PullRequest, pull};
pub use self::commands::push::{PushRequest, push};
pub use self::commands::seed::{SeedRequest, seed};
pub use self::commands::status::{StatusRequest, status};
pub use self::commands::teleport::{TeleportRequest, teleport};
pub use self::commands::travel::{ProjectBox, TravelOptions};
pub use self::commands::undo::{UndoRequest, undo};
pub use self::commands::unpack::{UnpackRequest, unpack};
#[cfg(target_os = "linux")]
pub use self::commands::why::{WhyRequest, why};
/// The binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
pub use self::entry::main as __main;
pub use self::options::{Fleet, Options};
pub use self::report::{
    AgentWork, AuditSummary, BuildStep, Change, ConversationChange, CopyChange, Finding, HandbackSummary,
    HandoffSummary, Remedy, Report, StatusSummary, Summary, TravelSummary, User, WhySummary,
};

#[cfg(any(test, fuzzing))]
#[path = "../tests/parsers/mod.rs"]
pub mod parsers;

#[cfg(doctest)]
#[doc = include_str!("../tests/own_rights.md")]
mod own_rights {}
