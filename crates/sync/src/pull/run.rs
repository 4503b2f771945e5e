//! The state that the steps of one pull share.

use std::collections::BTreeSet;

use boxhome_fs::{AbsPath, RelPath};

use crate::apply::Staging;
use crate::kept_back::KeptBack;
use crate::listing::SyncSide;
use crate::observe::HostWork;
use crate::plan::RepoPullPlan;
use crate::scan::Workspace;
use crate::session::{HostWorkspace, SyncPair};
use crate::{Filter, Log};

/// The state of one pull, from the point where the host has been listed.
pub struct PullRun<'r, 'a> {
    pub host: &'r HostWorkspace<'a>,
    pub workspace: Workspace<'a>,
    pub pair: SyncPair,
    pub filter: &'r Filter,
    pub label: String,
    /// The workspace as the user named it, for findings.
    pub shown: &'r AbsPath,
    /// The programs that the command line names.
    pub own_programs: Vec<AbsPath>,
    pub staging: Staging,
    pub log: &'r mut Log,
}

/// The inputs of a pull's plan and check that have to be read or fetched.
#[derive(Default)]
pub struct PullFacts {
    pub remote: SyncSide,
    pub repos: Vec<RepoPullPlan>,
    pub changed: Vec<RelPath>,
    /// The paths that the new commits change and `--exclude` leaves out.
    pub excluded: Vec<RelPath>,
    pub work: HostWork,
    pub lost: BTreeSet<RelPath>,
    pub unpopulated: Vec<RelPath>,
    /// The paths that the host has to keep back because of the box's commits.
    pub kept_back: KeptBack,
    pub committed_ignored: BTreeSet<RelPath>,
    /// The paths that the checked-out branch's move may change, and that have no uncommitted work.
    pub clean: Vec<RelPath>,
    pub is_live: bool,
    /// Whether the stored baseline differs from the one that the pull builds on, and has to be saved first.
    pub must_save_first: bool,
}
