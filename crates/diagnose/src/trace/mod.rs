//! Runs a command under ptrace and explains the file operations that it was denied. This is the core of `why`.
//!
//! There are three processes. The caller's process is the command's parent and forwards signals to it ([`run`]). The
//! command starts as a [`launcher`], which installs the seccomp filter. The [`tracer_process`] is the command's
//! sibling, so that it can stay behind for a daemon that outlives the command.
//!
//! The tracer decodes each call (`syscalls`, `call_path`) and resolves its path as the calling process would
//! (`process_context`). A denial then waits in `pending_denials` until the program's reaction shows whether it
//! mattered, and is finally counted in the `denial_log`.

mod analyzer;
mod call_path;
mod denial_log;
mod evidence;
pub mod launcher;
mod pathless_denials;
mod pending_denials;
mod process_context;
mod relevance;
pub mod run;
mod sampling;
mod signal_forwarding;
mod spin_wait;
mod syscalls;
#[cfg(test)]
mod tests;
mod tracee;
mod tracer;
pub mod tracer_process;

use std::ffi::OsString;

use boxhome_fs::{AbsPath, Advice, Code, Credentials, Fault, Uid};
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

use crate::{Refused, Sandbox};

/// The tracer's input: the command, and the contract to judge its denials by.
#[derive(Serialize, Deserialize)]
pub struct TraceJob {
    pub command: Vec<OsString>,
    /// The ids that the command and the tracer switch to. `None` keeps the caller's.
    pub ids: Option<Credentials>,
    pub contract: Contract,
    /// The options that selected the contract, used to load it again when a process switches to another user.
    pub config: Option<OsString>,
    pub profiles: Vec<String>,
    /// Whether Landlock confines the caller.
    pub landlock: bool,
    /// Whether to report harmless denials too.
    pub all: bool,
}

/// The tracer's output, sent when the command has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct TraceResult {
    /// One entry per cause, with the likeliest cause of a failure first. Each is sent as a message of its own.
    #[serde(skip)]
    pub causes: Vec<TracedFault>,
    pub refusals: u64,
    pub harmless: u64,
    pub ignored: u64,
    /// Whether some of the command's processes are still running.
    pub left_running: bool,
    /// The first sandbox that caused a denial.
    pub sandbox: Option<Sandbox>,
}

/// A fault that tracing found.
#[derive(Serialize, Deserialize)]
pub struct TracedFault {
    /// The user whom the remedy is for.
    pub user: Uid,
    pub fault: Fault,
    /// The denied call. `None` if the fault is about the tracing itself.
    pub refused: Option<Refused>,
}

/// Builds the warning for something that could not be traced or explained.
pub fn not_traced(what: String, why: String, advice: &str) -> Fault {
    let dir = std::env::current_dir().unwrap_or_else(|_| "/".into());
    Fault::warning(Code::NotTraced, &AbsPath::root().join(dir), what, why, Advice::for_user(advice))
}
