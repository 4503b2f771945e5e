//! Changing the owner of trees to the user, by the rules in `docs/safety.md`.
//!
//! `scope` says which paths may be chowned, `plan` picks the trees to walk, and `walk` decides and changes each entry
//! through a handle.

#[cfg(target_os = "linux")]
pub mod account_files;
pub mod destination;
mod hard_links;
pub mod home;
mod mkdir;
pub mod outcome;
pub mod output_file;
mod plan;
pub mod run_by_root;
pub mod scope;
pub mod special_file;
#[cfg(target_os = "linux")]
pub mod stdio;
mod system_dirs;
mod walk;

use std::sync::Mutex;

use boxhome_fs::account::Accounts;
use boxhome_fs::{Error, LiveView, Uid, lock};

use self::hard_links::HardLinkCounts;
use self::outcome::{ChownLog, ChownOutcome};
use self::plan::ChownPlan;
use self::walk::{ChownPass, ChownWalk};
use crate::contract::Contract;

/// The input of one repair.
pub struct ChownRequest<'a> {
    pub contract: &'a Contract,
    pub accounts: &'a Accounts,
    /// The owners, besides root, whose entries are chowned inside mounts.
    pub from_owners: &'a [Uid],
    /// Whether to leave other users' entries alone in every tree, and not only inside mounts.
    pub keep_others: bool,
    pub dry_run: bool,
}

/// Gives the user the paths that the contract says are theirs. An error means that nothing was changed.
pub fn chown_trees(view: &LiveView, request: &ChownRequest<'_>) -> Result<ChownOutcome, Error> {
    let log = ChownLog::default();
    let plan = ChownPlan::new(view, request, &log)?;
    let hard_links = Mutex::new(HardLinkCounts::new());
    let walk_trees = |pass| -> u64 {
        plan.trees
            .iter()
            .map(|tree| ChownWalk { request, plan: &plan, tree, pass, hard_links: &hard_links, log: &log }.run())
            .sum()
    };
    let scanned = walk_trees(ChownPass::Main);
    // The main pass only counted the files that have several hard links. Most homes have none with a wrong owner, and
    // skip this loop.
    while !lock(&hard_links).is_empty() {
        if lock(&hard_links).restart_if_too_recent() {
            walk_trees(ChownPass::CountLinks);
        }
        lock(&hard_links).end_count();
        walk_trees(ChownPass::ChownLinks);
        if lock(&hard_links).next_round() {
            walk_trees(ChownPass::CountLinks);
        }
    }
    Ok(log.finish(scanned))
}
