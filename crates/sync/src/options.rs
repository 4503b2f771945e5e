//! What a push or pull is asked to do. The fields mean the same as those of the library's requests.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub struct PushOptions<'a> {
    pub dir: &'a Path,
    pub include: &'a [String],
    pub exclude: &'a [String],
    pub depth: Option<NonZeroU32>,
    pub force: bool,
}

pub struct PullOptions<'a> {
    pub dir: &'a Path,
    pub branch: Option<&'a str>,
    pub exclude: &'a [String],
    pub accept: &'a [String],
    /// The files that the command line names as programs or settings. A box must not change them, since the next
    /// pull would run or obey the result.
    pub trusted_files: Vec<PathBuf>,
}

/// What the host asks of a box. `dir` is the box's workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum SyncMessage {
    Push { dir: OsString, includes: Vec<String>, excludes: Vec<String> },
    Pull { dir: OsString, excludes: Vec<String>, wants_snapshot: bool },
}
