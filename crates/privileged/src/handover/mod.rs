//! Changing the owner of trees to the user, by the rules in `docs/safety.md`.
//!
//! `scope` says which paths may be chowned, `plan` picks the trees to walk, and `walk` decides and changes each entry
//! through a handle.

#[cfg(target_os = "linux")]
pub mod account_files;
pub mod destination;
mod folder;
pub mod home;
mod ledger;
pub mod outcome;
pub mod output;
mod plan;
pub mod run_by_root;
pub mod special_file;
#[cfg(target_os = "linux")]
pub mod streams;
mod sweep;
mod system;
pub mod territory;

use std::sync::Mutex;

use boxhome_fs::account::Accounts;
use boxhome_fs::{Error, Live, Uid, lock};

use self::ledger::Ledger;
use self::outcome::{Outcome, Tally};
use self::plan::Plan;
use self::sweep::{Pass, Sweep};
use crate::contract::Contract;

/// The input of one repair.
pub struct Order<'a> {
    pub contract: &'a Contract,
    pub accounts: &'a Accounts,
    /// The owners, besides root, whose entries are chowned inside mounts.
    pub from_owners: &'a [Uid],
    /// Whether to leave other users' entries alone in every tree, and not only inside mounts.
    pub keeps_others: bool,
    pub dry_run: bool,
}

/// Gives the user the paths that the contract says are theirs. An error means that nothing was changed.
pub fn hand_over(view: &Live, order: &Order<'_>) -> Result<Outcome, Error> {
    let tally = Tally::default();
    let plan = Plan::make(view, order, &tally)?;
    let ledger = Mutex::new(Ledger::new());
    let sweep = |pass| -> u64 {
        plan.trees
            .iter()
            .map(|tree| Sweep { order, plan: &plan, tree, pass, ledger: &ledger, tally: &tally }.run())
            .sum()
    };
    let scanned = sweep(Pass::Main);
    // The main pass only counted the files that have several hard links. Most homes have none with a wrong owner, and
    // skip this loop.
    while !lock(&ledger).is_empty() {
        if lock(&ledger).restart_if_too_fresh() {
            sweep(Pass::CountLinks);
        }
        lock(&ledger).close();
        sweep(Pass::TakeLinks);
        if lock(&ledger).advance() {
            sweep(Pass::CountLinks);
        }
    }
    Ok(tally.finish(scanned))
}
