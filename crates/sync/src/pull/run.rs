//! The state that the steps of one pull share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use boxhome_fs::{AbsPath, RelPath};

use crate::apply::Staging;
use crate::kept_back::KeptBack;
use crate::listing::SyncSide;
use crate::observe::{HostWork, UnlistedReader};
use crate::pair::SyncPair;
use crate::plan::{LineMerge, RepoPullPlan, WorktreeDirs};
use crate::scan::Workspace;
use crate::session::{HostWorkspace, SyncTarget};
use crate::{Filter, Log};

/// The state of one pull, from the point where the host has been listed.
pub struct PullRun<'r, 'a> {
    pub host: &'r HostWorkspace<'a>,
    pub workspace: Workspace<'a>,
    pub pair: SyncPair,
    pub filter: &'r Filter,
    pub box_name: &'r str,
    pub label: String,
    /// The workspace as the user named it, for findings.
    pub shown: &'r AbsPath,
    /// The programs that the command line names.
    pub own_programs: Vec<AbsPath>,
    pub staging: Staging,
    /// The files that both sides have changed, and whose merge is in staging.
    pub merges: BTreeMap<RelPath, LineMerge>,
    /// Whether a dry run fetches every file that can be shown as text, and not only those that its plan depends on.
    pub fetches_all_text: bool,
    pub log: &'r mut Log,
}

/// What is known of a pull before either side is listed.
pub struct PullSetup<'r, 'a> {
    pub host: &'r HostWorkspace<'a>,
    pub filter: &'r Filter,
    pub target: SyncTarget<'r>,
    pub shown: &'r AbsPath,
    /// The files that the command line names as programs. If a box changed one, the next pull would run it.
    pub trusted_files: &'r [PathBuf],
}

impl<'r, 'a> PullRun<'r, 'a> {
    pub fn new(setup: PullSetup<'r, 'a>, mut workspace: Workspace<'a>, pair: SyncPair, log: &'r mut Log) -> Self {
        let PullSetup { host, filter, target, shown, trusted_files } = setup;
        let endpoint = host.git.endpoint;
        UnlistedReader::new(&mut workspace.tree).read_pending(&pair.baseline.pending);
        let named = trusted_files.iter().cloned().chain(std::env::current_exe());
        let named = named.filter_map(|path| endpoint.environment.absolute(&path).ok());
        Self {
            host,
            workspace,
            pair,
            filter,
            box_name: target.name,
            label: target.label(),
            shown,
            own_programs: named.filter(|path| path.is_file()).collect(),
            staging: Staging::for_host(endpoint, &host.path),
            merges: BTreeMap::new(),
            fetches_all_text: false,
            log,
        }
    }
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
    /// The listed files that the box did not send, most often because they were being written.
    pub unsent: Vec<RelPath>,
    /// The box's repositories with commits that the host cannot fetch.
    pub unfetched_repos: Vec<RelPath>,
    /// The box's linked worktrees whose work the host cannot fetch.
    pub unfetched_worktrees: Vec<AbsPath>,
    pub worktree_dirs: WorktreeDirs,
    pub is_live: bool,
    /// Whether the stored baseline differs from the one that the pull builds on, and has to be saved first.
    pub must_save_first: bool,
}
