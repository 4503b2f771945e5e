//! `why`: a command runs under a tracer, and what it was refused goes to the model.
//!
//! There are three processes. The caller's own is the command's parent, and stands in for it ([`run`]). The command
//! begins as a launcher, which puts on the filter. The [`tracer`] is a sibling, so that it can stay behind for a
//! daemon that outlives the command.
//!
//! In the tracer, a call is read by [`calls`] and [`place`], and resolved in its process's [`scene`]. It then waits
//! among the [`attempts`] for a sign of whether it mattered, and is counted in the [`ledger`]. What has no path
//! is among the [`asides`].

mod asides;
mod attempts;
pub mod calls;
mod companion;
mod evidence;
mod floods;
pub mod launcher;
mod ledger;
mod place;
pub mod run;
mod scene;
mod standing;
mod tracee;
mod tracer;
pub mod tracer_process;
mod vigil;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_fs::{AbsPath, Advice, Code, Credentials, Fault, Uid};
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

use crate::refused::Refused;
use crate::sandbox::Sandbox;

/// What a tracer is told.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsString>,
    /// Whom the command and its tracer become, where that is not the caller.
    pub ids: Option<Credentials>,
    pub contract: Contract,
    /// How the contract was found, for a process that becomes yet another user.
    pub config: Option<OsString>,
    pub profiles: Vec<String>,
    /// Whether Landlock confines the caller.
    pub landlock: bool,
    pub all: bool,
}

/// What a tracer tells when the command has ended.
#[derive(Default, Serialize, Deserialize)]
pub struct Conclusion {
    /// The likeliest cause of a failure first.
    pub causes: Vec<Explained>,
    pub refusals: u64,
    pub harmless: u64,
    pub ignored: u64,
    /// Whether some of the command's processes are still running.
    pub lingers: bool,
    /// The first sandbox that was a cause.
    pub sandbox: Option<Sandbox>,
}

#[derive(Serialize, Deserialize)]
pub struct Explained {
    /// Whom the remedy is for.
    pub user: Uid,
    pub fault: Fault,
    /// `None` for a fault of the tracing itself.
    pub refused: Option<Refused>,
}

/// The warning for what could not be watched or explained.
pub fn not_traced(what: String, why: String, advice: &str) -> Fault {
    let folder = std::env::current_dir().unwrap_or_else(|_| PathBuf::from("/"));
    Fault::warning(Code::NotTraced, &AbsPath::root().join(folder), what, why, Advice::for_user(advice))
}
