//! What a command returns. Serialized, it is the document that `--json` prints.

mod json;

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_agents::daemon::state::DaemonStatus;
use boxhome_diagnose::Refused;
use boxhome_diagnose::Sandbox;
use boxhome_fs::{Advice, Fault};
use boxhome_fs::{Code, DiagramLine, Error, Severity};
use serde::Serialize;

use super::audit::{AuditSummary, BuildStep};
use super::travel::TravelSummary;
use super::why::WhySummary;

/// The outcome of one command.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The version of the JSON document. Fields are added under the same version, never removed.
    pub schema: u32,
    /// The command's name.
    pub command: &'static str,
    /// The box that it ran in or copied with, as in `docker:NAME`.
    #[serde(rename = "box", skip_serializing_if = "Option::is_none")]
    pub box_name: Option<String>,
    /// Whether the exit status is 0.
    pub ok: bool,
    /// Set where the command itself failed.
    pub error: Option<Error>,
    /// Who was chosen, unless the command failed before that.
    pub user: Option<User>,
    /// The sandbox that the command ran in, if one was seen.
    pub sandbox: Option<Sandbox>,
    /// One for each cause, errors first.
    pub findings: Vec<Finding>,
    /// What was checked or done.
    pub summary: Summary,
    /// For a fleet, one report for each box.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub boxes: Vec<Report>,
}

impl Report {
    pub(crate) fn new(command: &'static str) -> Self {
        Self {
            schema: 1,
            command,
            box_name: None,
            ok: true,
            error: None,
            user: None,
            sandbox: None,
            findings: Vec::new(),
            summary: Summary::Nothing {},
            boxes: Vec::new(),
        }
    }

    pub(crate) fn failed(command: &'static str, error: Error) -> Self {
        Self { ok: false, error: Some(error), ..Self::new(command) }
    }

    pub(crate) fn fail(&mut self, error: Error) {
        self.ok = false;
        self.error = Some(error);
    }

    /// 0 if all is well, 1 for a finding or a failed operation, 2 for a bad or refused request, 3 for a box that
    /// could not be reached. For a fleet, the highest. For [`why`](crate::why()), the command's own, unless that is 0.
    pub fn exit_status(&self) -> u8 {
        if let Summary::Why(WhySummary { status: status @ 1.., .. }) = self.summary {
            return status;
        }
        let own = self.error.as_ref().map_or(u8::from(!self.ok), |error| error.code.exit_status());
        self.boxes.iter().map(Self::exit_status).fold(own, u8::max)
    }
}

/// The user that a command acted for.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "json::User")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "json::User", !into))]
#[non_exhaustive]
pub struct User {
    /// `None` for a uid that passwd does not list.
    pub name: Option<String>,
    /// The user id.
    pub uid: u32,
    /// The primary group id.
    pub gid: u32,
    /// The home that passwd gives.
    pub home: Option<PathBuf>,
    pub(crate) chosen_because: String,
}

/// One cause of failure, with its remedy.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "json::Finding")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "json::Finding", !into))]
#[non_exhaustive]
pub struct Finding {
    /// The stable kind.
    pub code: Code,
    /// Whether it breaks the contract.
    pub severity: Severity,
    /// The path as the user knows it, made absolute.
    pub path: PathBuf,
    /// The same with every link resolved.
    pub physical_path: PathBuf,
    /// The one directory, file or mount point that causes it.
    pub blocker: PathBuf,
    /// What to do about it.
    pub remedy: Remedy,
    /// From [`audit`](crate::audit): the step of the image's build that made the blocker.
    pub step: Option<BuildStep>,
    /// From [`why`](crate::why()), the call that was refused.
    pub refused: Option<Refused>,
    pub(crate) what: String,
    pub(crate) why: String,
    pub(crate) diagram: Vec<DiagramLine>,
}

impl From<&Fault> for Finding {
    /// The remedy has the advice's text, and no command.
    fn from(fault: &Fault) -> Self {
        Self {
            code: fault.code,
            severity: fault.severity,
            path: fault.path.to_path_buf(),
            physical_path: fault.physical_path.to_path_buf(),
            blocker: fault.blocker.to_path_buf(),
            remedy: Remedy::from(&fault.advice),
            step: None,
            refused: None,
            what: fault.what.clone(),
            why: fault.why.clone(),
            diagram: fault.diagram.clone(),
        }
    }
}

impl From<&Advice> for Remedy {
    fn from(advice: &Advice) -> Self {
        Self { text: advice.text.clone(), command: None, needs_root: advice.needs_root, containerfile: Vec::new() }
    }
}

impl Finding {
    /// What fails and why, with names escaped. The wording may change between releases.
    pub fn message(&self) -> String {
        let step = self.step.as_ref().map(|step| format!(" (from {step})")).unwrap_or_default();
        format!("{}: {}{step}", self.what, self.why)
    }
}

/// What to do about a [`Finding`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remedy {
    /// Advice for a person.
    pub text: String,
    /// An argv that cures it, ready to run for the caller. `None` where a person has to decide.
    /// In JSON it is also null if an argument is not UTF-8.
    #[serde(serialize_with = "json::argv")]
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    pub command: Option<Vec<OsString>>,
    /// Whether the remedy takes root.
    pub needs_root: bool,
    /// From [`audit`](crate::audit): lines that cure it, to add at the end of the Containerfile.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub containerfile: Vec<String>,
}

/// What a command checked or did.
#[derive(Clone, Debug, Serialize)]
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
        /// The files and links written.
        files: u64,
        /// The size of those files.
        bytes: u64,
        /// The files and links that were there already, and were not sent.
        unchanged: u64,
        /// The files, links and directories deleted.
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
    /// From [`seed`](crate::seed), [`teleport`](crate::teleport), [`push`](crate::push), [`pull`](crate::pull) and
    /// [`undo`](crate::undo).
    Travel(TravelSummary),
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

/// A path that a copy would change.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "json::CopyChange")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "json::CopyChange", !into))]
#[non_exhaustive]
pub struct CopyChange {
    /// Where it lies in the destination.
    pub path: PathBuf,
    /// Whether it would be deleted, and not written.
    pub deleted: bool,
}

/// Something that [`fix`](crate::fix) changed, or would change.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "json::Change")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "json::Change", !into))]
#[non_exhaustive]
pub struct Change {
    /// The topmost entry.
    pub path: PathBuf,
    /// How many entries changed at and below it.
    pub entries: u64,
    pub(crate) description: String,
}
