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

// Much of what the Linux commands share with the rest is theirs alone.
#![cfg_attr(not(target_os = "linux"), allow(dead_code, unused_imports))]

mod cli;
mod commands;
mod dispatch;
mod model;
mod wire;

#[cfg(target_os = "linux")]
pub use boxhome_agents::daemon::state::{DaemonAction, DaemonState, DaemonStatus, SocketHealth};
pub use boxhome_agents::teleport::agent::Agent;
pub use boxhome_diagnose::{Refused, Sandbox, SandboxKind};
pub use boxhome_fs::{Code, Error, ErrorCode, Severity};
pub use boxhome_remote::Connection;
pub use boxhome_sync::{RecordedPull, RefChange};
/// The binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
pub use cli::main as __main;
pub use dispatch::audit::audit;
#[cfg(target_os = "linux")]
pub use dispatch::daemon::daemon;
pub use dispatch::travel::{pull, push, seed, teleport, undo};
#[cfg(target_os = "linux")]
pub use dispatch::why::why;
pub use dispatch::{cp, doctor, fix, pack, unpack};
pub use model::audit::{AuditRequest, AuditSummary, BuildStep};
pub use model::daemon::DaemonRequest;
pub use model::report::{Change, CopyChange, Finding, Remedy, Report, Summary, User};
pub use model::request::{
    CpRequest, DoctorRequest, FixRequest, Fleet, Options, PackRequest, TransferOptions, UnpackRequest,
};
pub use model::travel::{
    PullRequest, PushRequest, SeedRequest, TeleportRequest, TravelOptions, TravelSummary, UndoRequest,
};
pub use model::why::{WhyRequest, WhySummary};

#[cfg(any(test, fuzzing))]
#[path = "../tests/parsers/mod.rs"]
pub mod parsers;
