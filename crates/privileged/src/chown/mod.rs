//! Chowns trees to the user.
//!
//! `scope` says which paths may be chowned, `plan` picks the trees to walk, and `walk` decides and changes each entry
//! through a handle.

mod hard_links;
pub mod outcome;
mod plan;
pub mod run_by_root;
pub mod scope;
pub mod special_file;
pub(crate) mod system_dirs;
mod walk;

use std::sync::Mutex;

use boxhome_fs::{Error, LiveView, lock};

use self::hard_links::HardLinkCounts;
use self::outcome::{ChownLog, ChownOutcome};
use self::plan::ChownPlan;
pub use self::plan::ChownRequest;
pub(crate) use self::walk::chown_to_user;
use self::walk::{ChownPass, ChownWalk};

/// Gives the user the paths that the contract says are theirs. An error means that nothing was changed.
pub fn chown_trees(view: &LiveView, request: &ChownRequest<'_>) -> Result<ChownOutcome, Error> {
    let log = ChownLog::default();
    let plan = ChownPlan::new(view, request, &log)?;
    let hard_links = Mutex::new(HardLinkCounts::new());
    let walk_trees = |pass| -> u64 {
        let walk = |tree| ChownWalk { request, plan: &plan, tree, pass, hard_links: &hard_links, log: &log }.run();
        plan.trees.iter().map(walk).sum()
    };
    let scanned = walk_trees(ChownPass::Main);
    // The main pass only counted the files with several hard links. Most homes have no such file to chown.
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
