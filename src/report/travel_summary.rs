//! What the commands that move a workspace, settings or a conversation did, and the changes that they list.

use std::path::PathBuf;

use boxhome_agents::seed::SeededTool;
use boxhome_copy::CopyAction;
use boxhome_fs::AbsPath;
use boxhome_sync::{
    ChangeDirection, ChangeKind, ChangeTotals, CommitChange, FileChange, LineCounts, RecordedPull, RefChange,
};
use serde::Serialize;

use super::json::{self, JsonPath};

/// What `seed`, `teleport`, `push`, `pull`, `undo` or `forget` did.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct TravelSummary {
    /// Whether the changes were only counted.
    pub dry_run: bool,
    /// The files and symlinks written. Those in git's own directory are not counted.
    pub files: u64,
    /// The size of those files.
    pub bytes: u64,
    /// The files and symlinks that did not have to be sent.
    pub unchanged: u64,
    /// The files and symlinks deleted.
    pub deleted: u64,
    /// Up to 100 of the paths that were written or deleted, or would be, in each direction. Those of a workspace include
    /// its conflicts and what is held back.
    pub changes: Vec<CopyChange>,
    /// From `push`, `pull` and `undo`: up to 100 of the refs that moved, or would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refs: Option<Vec<RefChange>>,
    /// For a workspace: up to 100 of the commits that travelled, or would, in each direction, newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commits: Option<Vec<CommitChange>>,
    /// For a workspace: the exact counts of what comes from the box.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incoming: Option<ChangeTotals>,
    /// For a workspace: the exact counts of what goes to the box.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outgoing: Option<ChangeTotals>,
    /// From `seed` and `handoff`: the entries whose owner or mode was repaired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repaired: Option<u64>,
    /// From `seed` and `handoff`: what was sent for each tool, and whether the tool accepts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<SeededTool>>,
    /// From `teleport`, `handoff` and `handback`: the conversation's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// The argv that resumes that conversation, on the side where it has arrived.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Vec<String>>,
    /// From `undo`: the pull that it took back or, when it lists, each that it could take back, newest first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pulls: Option<Vec<RecordedPull>>,
    #[serde(skip)]
    pub(crate) is_from_box: bool,
}

/// A path that a copy changed, or would change.
#[derive(Clone, Debug, Serialize)]
#[serde(into = "JsonCopyChange")]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(with = "JsonCopyChange", !into))]
#[non_exhaustive]
pub struct CopyChange {
    /// Where it lies in the destination.
    pub path: PathBuf,
    /// Whether it would be deleted, and not written.
    pub deleted: bool,
    /// In a workspace, its path from the project's top.
    pub name: Option<PathBuf>,
    /// In a workspace, whether the change comes from the box or goes to it.
    pub direction: Option<ChangeDirection>,
    /// In a workspace, what happens to it.
    pub kind: Option<ChangeKind>,
    /// For a text file in a workspace, how many of its lines change.
    pub lines: Option<LineCounts>,
}

impl TravelSummary {
    pub(crate) fn totals(&self, direction: ChangeDirection) -> Option<&ChangeTotals> {
        if direction == ChangeDirection::In { self.incoming.as_ref() } else { self.outgoing.as_ref() }
    }
}

impl CopyChange {
    pub(crate) fn new((action, path): (CopyAction, AbsPath)) -> Self {
        let deleted = action == CopyAction::Delete;
        Self { path: path.to_path_buf(), deleted, name: None, direction: None, kind: None, lines: None }
    }

    pub(crate) fn in_workspace(FileChange { path, name, direction, kind, deleted, lines }: FileChange) -> Self {
        let name = Some(PathBuf::from(name.as_ref()));
        Self { path: path.to_path_buf(), deleted, name, direction: Some(direction), kind: Some(kind), lines }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
struct JsonCopyChange {
    #[serde(flatten)]
    path: JsonPath,
    /// Whether it is deleted, and not written.
    deleted: bool,
    /// In a workspace, its path from the project's top.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// The bytes of `name`, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    name_base64: Option<String>,
    /// In a workspace, whether the change comes from the box or goes to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<ChangeDirection>,
    /// In a workspace, what happens to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<ChangeKind>,
    /// For a text file in a workspace, how many of its lines change.
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<LineCounts>,
}

impl From<CopyChange> for JsonCopyChange {
    fn from(CopyChange { path, deleted, name, direction, kind, lines }: CopyChange) -> Self {
        let (name, name_base64) = (name.as_deref().map(json::text), name.as_deref().and_then(json::bytes));
        Self { path: JsonPath::new(&path), deleted, name, name_base64, direction, kind, lines }
    }
}
