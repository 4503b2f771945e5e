//! What a host asks of the helper in a box, and what the helper answers.

use std::ffi::OsString;

use boxhome_copy::{CopyResult, CopyRules, SourceInfo, SourceKind};
use boxhome_diagnose::Sandbox;
use boxhome_fs::{AbsPath, Account, Error, Fault, sanitize};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::trip::Trip;
use crate::model::report::{Change, Summary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoxRequest {
    pub user: Option<String>,
    /// The host's `--config`: where it is there, and its text.
    pub contract: Option<(AbsPath, Vec<u8>)>,
    pub no_root: bool,
    /// Whether the host can start the helper again, as a user that it names.
    pub can_choose_user: bool,
    pub task: BoxTask,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BoxTask {
    Doctor(CheckScope),
    Fix { scope: CheckScope, dry_run: bool, from_owners: Vec<String>, keep_others: bool },
    Receive { destination: OsString, is_several: bool, tops: Vec<SourceInfo>, rules: CopyRules },
    Send { sources: Vec<OsString>, follow_link: bool, rules: CopyRules },
    Travel(Trip),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CheckScope {
    pub profiles: Vec<String>,
    pub paths: Vec<OsString>,
    pub sqlite: Vec<OsString>,
    pub exclude: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum BoxReply {
    /// For a trip, its own exchange follows, unless the verdict has an error.
    Done(CommandResult),
    /// This root cannot become the user, whom the host must ask its engine for.
    RestartAs(String),
    /// A stream may follow. The verdict has the user, and what was wrong with the contract.
    Receiving(CommandResult, Result<AbsPath, CopyResult>),
    /// A stream follows, of sources with these shapes; and after it, the sender's own faults.
    Sending(CommandResult, Vec<SourceKind>),
}

/// A command's outcome, before it is addressed to a caller.
#[derive(Debug, Serialize, Deserialize)]
pub struct CommandResult {
    pub chosen: Option<ChosenUser>,
    pub faults: Vec<Fault>,
    #[serde(serialize_with = "send_summary", deserialize_with = "receive_summary")]
    pub summary: Summary,
    pub error: Option<Error>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChosenUser {
    pub user: Account,
    pub because: String,
    pub sandbox: Option<Sandbox>,
    /// Whether the command had root.
    pub has_root: bool,
}

impl CommandResult {
    pub fn failed(error: Error) -> Self {
        Self { chosen: None, faults: Vec::new(), summary: Summary::Nothing {}, error: Some(error) }
    }

    /// Makes the text that came from a box fit for a terminal.
    pub fn sanitized(mut self) -> Self {
        self.faults.iter_mut().for_each(Fault::sanitize);
        self.error.iter_mut().for_each(|error| sanitize(&mut error.message));
        if let Some(ChosenUser { because, sandbox, .. }) = &mut self.chosen {
            sandbox.iter_mut().flat_map(|sandbox| &mut sandbox.mode).chain([because]).for_each(sanitize);
        }
        match &mut self.summary {
            Summary::Doctor { profiles, .. } => profiles.iter_mut().for_each(sanitize),
            Summary::Fix { changes, .. } => changes.iter_mut().for_each(|change| sanitize(&mut change.description)),
            _ => {}
        }
        self
    }
}

/// A [`Summary`] as it travels: in JSON it has no tag, and its paths are text.
#[derive(Serialize, Deserialize)]
enum WireSummary {
    Nothing,
    Doctor(Vec<String>, [u64; 3]),
    Fix(bool, [u64; 3], Vec<(OsString, u64, String)>),
}

fn send_summary<S: Serializer>(summary: &Summary, to: S) -> Result<S::Ok, S::Error> {
    let counts = match summary.clone() {
        Summary::Doctor { profiles, checked, scanned, ignored } => {
            WireSummary::Doctor(profiles, [checked, scanned, ignored])
        }
        Summary::Fix { dry_run, scanned, changed, skipped, changes } => {
            let changes = changes.into_iter().map(|change| (change.path.into(), change.entries, change.description));
            WireSummary::Fix(dry_run, [scanned, changed, skipped], changes.collect())
        }
        _ => WireSummary::Nothing,
    };
    counts.serialize(to)
}

fn receive_summary<'a, D: Deserializer<'a>>(from: D) -> Result<Summary, D::Error> {
    Ok(match WireSummary::deserialize(from)? {
        WireSummary::Nothing => Summary::Nothing {},
        WireSummary::Doctor(profiles, [checked, scanned, ignored]) => {
            Summary::Doctor { profiles, checked, scanned, ignored }
        }
        WireSummary::Fix(dry_run, [scanned, changed, skipped], changes) => {
            let change =
                |(path, entries, description): (OsString, _, _)| Change { path: path.into(), entries, description };
            Summary::Fix { dry_run, scanned, changed, skipped, changes: changes.into_iter().map(change).collect() }
        }
    })
}
