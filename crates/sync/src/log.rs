//! What a push, pull or undo has done, for its summary.

use boxhome_copy::{CopyResult, MAX_DRY_RUN_PATHS};
use serde::Serialize;

/// What has been done so far. It outlives an error.
#[derive(Default)]
pub struct Log {
    pub receipt: CopyResult,
    pub refs: Option<Vec<RefChange>>,
    pub pulls: Option<Vec<RecordedPull>>,
}

impl Log {
    pub fn moved(&mut self, change: RefChange) {
        let refs = self.refs.get_or_insert_default();
        if refs.len() < MAX_DRY_RUN_PATHS {
            refs.push(change);
        }
    }
}

/// A pull that [`undo`](crate::undo) has a record of.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RecordedPull {
    /// When it was made, in seconds since 1970.
    pub time: u64,
    /// The box that it came from.
    #[serde(rename = "box")]
    pub box_name: String,
    /// The files and symlinks that it wrote or deleted.
    pub files: u64,
    /// The refs that it moved.
    pub refs: u64,
    /// Once it is undone, the directory that has what it had brought.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub saved_in: Option<String>,
}

/// A git ref that moved.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct RefChange {
    /// The repository's path in the workspace: empty for the top, and else a submodule's.
    pub repository: String,
    /// As in `refs/heads/main`, or `HEAD`.
    pub name: String,
    /// The object or, for `HEAD`, the branch that it names now. `None` if it was deleted.
    pub target: Option<String>,
}
