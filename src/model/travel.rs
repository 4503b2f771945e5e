//! What is asked of `seed`, `teleport`, `push`, `pull` and `undo`, and what they report.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::PathBuf;

use boxhome_agents::teleport::agent::Agent;
use boxhome_fs::Severity;
use boxhome_remote::Connection;
use boxhome_sync::{RecordedPull, RefChange};
use serde::Serialize;

use super::report::CopyChange;

/// What [`seed`](crate::seed), [`teleport`](crate::teleport), [`push`](crate::push) and [`pull`](crate::pull) all take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TravelOptions {
    /// Who reads and writes in the box, chosen there by default. On this machine it is always the caller.
    pub user: Option<String>,
    /// The contract file, in place of the box's `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// As [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
    /// How the box is reached.
    pub connection: Connection,
}

/// The request for [`seed`](crate::seed).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SeedRequest {
    /// The tools whose settings are sent, such as `codex` and `git`.
    pub profiles: Vec<String>,
    /// The box, as in `docker:NAME`.
    pub to: String,
    /// Send their credentials too.
    pub credentials: bool,
    /// Globs, in gitignore's syntax, for settings to leave out.
    pub exclude: Vec<String>,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}

/// The request for [`teleport`](crate::teleport).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TeleportRequest {
    /// Whose conversation it is.
    pub agent: Agent,
    /// Its id, or a beginning that only it has. By default, the newest of the directory that it leaves.
    pub id: Option<String>,
    /// Its directory on this machine. By default, the working directory.
    pub folder: Option<PathBuf>,
    /// Its directory in the box, as `BOX:DIR`.
    pub place: OsString,
    /// Bring it from the box, and not to it.
    pub from_box: bool,
    /// Whose it is in the box, and how the box is reached.
    pub options: TravelOptions,
}

/// The request for [`push`](crate::push).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PushRequest {
    /// The workspace on this machine.
    pub folder: PathBuf,
    /// The workspace in the box, as `BOX:DIR`.
    pub to: OsString,
    /// Globs, in gitignore's syntax, for what is sent although git ignores it.
    pub include: Vec<String>,
    /// The same, for what is left alone on both sides.
    pub exclude: Vec<String>,
    /// Give a new repository only this many commits, of the current branch.
    pub depth: Option<NonZeroU32>,
    /// Overwrite work that has not been pulled.
    pub force: bool,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}

/// The request for [`pull`](crate::pull).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PullRequest {
    /// The workspace in the box, as `BOX:DIR`.
    pub from: OsString,
    /// The workspace on this machine.
    pub folder: PathBuf,
    /// Write only this branch, with the box's commits and its uncommitted work.
    pub branch: Option<String>,
    /// Globs, in gitignore's syntax, for what is left alone on both sides.
    pub exclude: Vec<String>,
    /// The same, for the paths at which the box's side wins: conflicts, and what would be held back.
    pub accept: Vec<String>,
    /// Who reads, and how the box is reached.
    pub options: TravelOptions,
}

/// The request for [`undo`](crate::undo).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoRequest {
    /// The workspace, or any directory in it. By default, the working directory.
    pub folder: Option<PathBuf>,
    /// Only list the pulls that can be taken back.
    pub list: bool,
    /// Report what would change, and change nothing.
    pub dry_run: bool,
    /// The least severity that fails the run.
    pub fail_on: Severity,
}

/// What one of these commands did.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TravelSummary {
    /// Whether the changes were only counted.
    pub dry_run: bool,
    /// The files and links written. Those in git's own directory are not counted.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
    /// The files and links that did not have to be sent.
    pub unchanged: u64,
    /// The files and links deleted.
    pub deleted: u64,
    /// Up to 100 of the paths that were written or deleted, or would be.
    pub changes: Vec<CopyChange>,
    /// From `push`, `pull` and `undo`: up to 100 of the refs that moved, or would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refs: Option<Vec<RefChange>>,
    /// From `seed`: the entries whose owner or mode was repaired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<u64>,
    /// From `teleport`: the conversation's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// From `teleport`: the argv that resumes it, on the side where it has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Vec<String>>,
    /// From `undo`: the pull that it took back or, when it lists, each that it could take back, newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pulls: Option<Vec<RecordedPull>>,
    #[serde(skip)]
    pub(crate) is_from_box: bool,
}
