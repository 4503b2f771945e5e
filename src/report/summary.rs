//! What each command checked or did.
//!
//! These types are not beside their commands, because the library's [`Summary`] is one enum of them all.

use std::path::PathBuf;

use boxhome_agents::daemon_state::DaemonStatus;
use serde::Serialize;

use super::json::JsonPath;
use super::travel_summary::{CopyChange, TravelSummary};
use super::trip_summary::{HandbackSummary, HandoffSummary, StatusSummary};

/// What a command checked or did.
#[derive(Clone, Debug, Serialize)]
#[allow(clippy::large_enum_variant, reason = "a run has one summary, and callers match on `Travel` as it is")]
#[serde(untagged)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum Summary {
    /// The command failed before it began.
    #[cfg_attr(test, schemars(title = "NoSummary", extend("maxProperties" = 0)))]
    Nothing {},
    /// From [`doctor`](crate::doctor).
    #[cfg_attr(test, schemars(title = "DoctorSummary"))]
    #[non_exhaustive]
    Doctor {
        /// The profiles that applied.
        profiles: Vec<String>,
        /// The contract's paths that were checked.
        checked: u64,
        /// The entries looked at below them.
        scanned: u64,
        /// The findings that the contract's `ignore` rules hid.
        ignored: u64,
    },
    /// From [`fix`](crate::fix).
    #[cfg_attr(test, schemars(title = "FixSummary"))]
    #[non_exhaustive]
    Fix {
        /// Whether the changes were only counted.
        dry_run: bool,
        /// The entries looked at.
        scanned: u64,
        /// The entries whose owner or mode changed.
        changed: u64,
        /// The entries that `skipped-…` findings cover.
        skipped: u64,
        /// Up to 100 of the changes, each at its topmost entry.
        changes: Vec<Change>,
    },
    /// From [`cp`](crate::cp), [`pack`](crate::pack) and [`unpack`](crate::unpack).
    #[cfg_attr(test, schemars(title = "CopySummary"))]
    #[non_exhaustive]
    Copy {
        /// Whether the changes were only counted.
        dry_run: bool,
        /// The files and symlinks written.
        files: u64,
        /// The size of those files.
        bytes: u64,
        /// The files and symlinks that were there already, and were not sent.
        unchanged: u64,
        /// The files, symlinks and directories deleted.
        deleted: u64,
        /// In a dry run, up to 100 of the paths that would be written or deleted.
        changes: Vec<CopyChange>,
    },
    /// From [`why`](crate::why()).
    Why(WhySummary),
    /// From [`daemon`](crate::daemon).
    Daemon(DaemonStatus),
    /// From [`audit`](crate::audit).
    Audit(AuditSummary),
    /// From [`seed`](crate::seed), [`teleport`](crate::teleport), [`push`](crate::push), [`pull`](crate::pull),
    /// [`undo`](crate::undo) and [`forget`](crate::forget).
    Travel(TravelSummary),
    /// From [`handoff`](crate::handoff).
    Handoff(HandoffSummary),
    /// From [`handback`](crate::handback).
    Handback(HandbackSummary),
    /// From [`status`](crate::status) for one box.
    Status(StatusSummary),
    /// From [`hook`](crate::hook()).
    #[cfg_attr(test, schemars(title = "HookSummary"))]
    #[non_exhaustive]
    Hook {
        /// The settings file that names the hook.
        settings: String,
        /// The shell line that runs the hook.
        command: String,
        /// Whether a file was written.
        changed: bool,
    },
    /// From a command that ran in several boxes.
    #[cfg_attr(test, schemars(title = "FleetSummary"))]
    #[non_exhaustive]
    Fleet {
        /// How many boxes there were.
        boxes: u64,
        /// How many of them are not `ok`.
        failed: u64,
    },
}

/// Something that [`fix`](crate::fix) changed, or would change.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "JsonChange")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "JsonChange", !into))]
#[non_exhaustive]
pub struct Change {
    /// The topmost entry.
    pub path: PathBuf,
    /// How many entries changed at and below it.
    pub entries: u64,
    pub(crate) description: String,
}

/// What [`audit`](crate::audit) checked.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AuditSummary {
    /// The image as it was named.
    pub image: String,
    /// The image's platform, such as `linux/amd64`. A root directory has none.
    pub platform: Option<String>,
    /// The number of layers in the image.
    pub layers: u64,
    /// The number of entries in those layers.
    pub entries: u64,
    /// The contract file that applied, on this machine or in the image.
    pub contract: Option<String>,
    /// The sandbox policy file that applied, on this machine or in the image.
    pub policy: Option<String>,
    /// The Containerfile that was given.
    pub containerfile: Option<String>,
    /// The profiles that applied.
    pub profiles: Vec<String>,
    /// The number of the contract's paths that were checked.
    pub checked: u64,
    /// The number of entries examined below those paths.
    pub scanned: u64,
    /// The number of findings that the contract's `ignore` rules hid.
    pub ignored: u64,
}

/// The outcome of a traced command.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WhySummary {
    /// The exit status as a shell gives it: 128 plus the signal that ended the command, or 125 to 127 if it did not
    /// start.
    pub status: u8,
    /// The signal that ended the command.
    pub signal: Option<i32>,
    /// Whether the command was traced from start to end.
    pub traced: bool,
    /// Whether the command left processes running, whose later refusals are not reported.
    pub left_running: bool,
    /// The number of file operations that were refused.
    pub refusals: u64,
    /// The number of those refusals that a healthy program meets too.
    pub harmless: u64,
    /// The number of findings that the contract's `ignore` rules hid.
    pub ignored: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct JsonChange {
    #[serde(flatten)]
    path: JsonPath,
    /// How many entries changed at and below `path`.
    entries: u64,
}

impl From<Change> for JsonChange {
    fn from(change: Change) -> Self {
        Self { path: JsonPath::new(&change.path), entries: change.entries }
    }
}
