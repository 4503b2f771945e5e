//! What a push, pull or undo has done, for its summary.

use boxhome_copy::{CopyResult, MAX_DRY_RUN_PATHS};
use boxhome_fs::{Fault, RelPath};
use serde::Serialize;

/// The results of a run so far. The caller owns the log, so it can report them even if the run fails.
#[derive(Default)]
pub struct Log {
    pub result: CopyResult,
    pub refs: Option<Vec<RefChange>>,
    pub pulls: Option<Vec<RecordedPull>>,
}

impl Log {
    pub(crate) fn push(&mut self, fault: Fault) {
        self.result.faults.push(fault);
    }

    pub(crate) fn extend(&mut self, faults: impl IntoIterator<Item = Fault>) {
        self.result.faults.extend(faults);
    }

    /// Records that the ref `name` of the repository at `repo` was set to `target`, or deleted.
    pub(crate) fn moved(&mut self, repo: &RelPath, name: &str, target: Option<&str>) {
        let refs = self.refs.get_or_insert_default();
        if refs.len() < MAX_DRY_RUN_PATHS {
            let repository = String::from_utf8_lossy(repo.as_bytes()).into();
            refs.push(RefChange { repository, name: name.into(), target: target.map(Into::into) });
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
