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

mod access;
mod account;
mod archive;
mod audit;
mod checks;
mod cli;
mod contract;
#[cfg(target_os = "linux")]
mod daemon;
mod dispatch;
mod doctor;
mod handover;
mod image;
#[cfg(target_os = "linux")]
mod init;
mod model;
mod probe;
mod process;
mod remote;
mod repair;
mod seed;
mod sys;
mod teleport;
mod transfer;
mod tree;
#[cfg(target_os = "linux")]
mod why;
mod wire;
mod workspace;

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
pub use model::code::{Code, Severity};
pub use model::daemon::{DaemonAction, DaemonRequest, DaemonState, DaemonStatus, SocketHealth};
pub use model::error::{Error, ErrorCode};
pub use model::report::{Change, CopyChange, Finding, Remedy, Report, Sandbox, SandboxKind, Summary, User};
pub use model::request::{
    Connection, CpRequest, DoctorRequest, FixRequest, Fleet, Options, PackRequest, TransferOptions, UnpackRequest,
};
pub use model::travel::{
    Agent, PullRequest, PushRequest, RecordedPull, RefChange, SeedRequest, TeleportRequest, TravelOptions,
    TravelSummary, UndoRequest,
};
pub use model::why::{Refused, WhyRequest, WhySummary};

#[cfg(test)]
#[path = "../tests/kernel/oracle.rs"]
mod kernel_oracle;

#[cfg(any(test, fuzzing))]
#[path = "../tests/parsers/mod.rs"]
pub mod parsers;
