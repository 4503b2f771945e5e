//! Applies a checked pull on the host, and records it.
//!
//! The order makes it safe to kill the process at any point: first the locks, then everything that can still be
//! refused, then the backups and the record, and only then the files, the index and the refs.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::SystemTime;

use boxhome_copy::{Endpoint, io_error};
use boxhome_fs::{AbsPath, Error, Fault, RelPath};
use boxhome_sys::signals;

use super::repos::{self, LockedRepo, RepoChange};
use super::staging::Staging;
use super::{backup, files};
use crate::baseline::{BaselineUpdate, Direction, PendingChange};
use crate::check::Checked;
use crate::git::objects::blob_id;
use crate::journal::{BaselineRecord, FILES, PullRecord, RECORD, UndoJournal};
use crate::kept_back::KeptBack;
use crate::lock::WorkspaceLock;
use crate::log::Log;
use crate::messages::{ApplyResult, PathChange};
use crate::plan::pull::Uncommitted;
use crate::plan::pull_refs::RepoPullPlan;
use crate::scan::Workspace;
use crate::session::{self, HostWorkspace, SyncPair};
use crate::{database, listing, report, store};

const REFLOG_MESSAGE: &str = "boxhome pull";

pub struct PullApplier<'p, 'a> {
    pub site: &'p Endpoint<'a>,
    pub host: &'p HostWorkspace<'a>,
    pub workspace: &'p mut Workspace<'a>,
    pub pair: &'p mut SyncPair,
    /// The workspace as the user named it, for findings.
    pub shown: &'p AbsPath,
    pub staging: &'p mut Staging,
    pub repos: &'p [RepoPullPlan],
    pub work: &'p BTreeMap<RelPath, Uncommitted>,
    /// The paths that the host has to keep back because of this pull.
    pub kept_back: KeptBack,
    /// Whether the stored baseline differs from the one that the pull builds on, and has to be saved first.
    pub must_save_first: bool,
}

impl PullApplier<'_, '_> {
    pub fn apply(self, checked: &Checked, mut update: BaselineUpdate, log: &mut Log) -> Result<(), Error> {
        let Self { site, host, workspace: Workspace { tree, repos, .. }, pair, shown, staging, .. } = self;
        let changes = checked.changes();
        let _directory = WorkspaceLock::on_directory(&host.path, host.deadline)?;
        let _signals = signals::DeferredSignals::new();

        let mut locked = Vec::new();
        for repo in repos.iter() {
            let (path, plan) = (&repo.history.path, self.repos.iter().find(|plan| plan.path == repo.history.path));
            let moves = plan.is_some_and(|plan| !plan.moves.is_empty() || plan.head != repo.history.head);
            if !moves && listing::below(changes, path, |change| change.path.as_bytes()).is_empty() {
                continue;
            }
            let mut repo = LockedRepo::take(repo)?;
            if repo.has_moved() {
                log.receipt.faults.push(moved_meanwhile(&shown.join(path), &repo));
                return Ok(());
            }
            let change = plan
                .map(|plan| repo_change(&repo, plan, changes, self.work, &update.pending))
                .transpose()?
                .unwrap_or_default();
            repo.prepare(&change)?;
            locked.push((repo, change));
        }

        self.kept_back.store(host)?;
        pair.pending_store().save(&update.pending, staging)?;
        let mut outcomes = vec![ApplyResult::Done; changes.len()];
        let journal = UndoJournal::new(&host.state);
        if changes.is_empty() && locked.is_empty() {
            journal.clear_unfinished();
            pair.is_changed |= pair.baseline.differs_from(&update);
            pair.baseline.record(Direction::Pull, &update, changes, &outcomes);
            self.repos.iter().for_each(|plan| log.receipt.faults.extend(report::kept_refs(shown, plan)));
            return pair.save();
        }
        if self.must_save_first {
            pair.save()?;
        }

        database::checkpoint_all(tree, changes, &site.contract.temporary);
        let saved = journal.current().join(FILES);
        let modes = backup::save(changes, &mut outcomes, tree, &saved)
            .map_err(|error| io_error("save what the pull replaces in", &saved, &error))?;
        let file_name = pair.file.file_name().unwrap_or_default().to_string_lossy().into();
        let record = PullRecord {
            time: SystemTime::now(),
            box_name: pair.baseline.identity.box_name.clone(),
            created: session::creation_time(&host.path),
            finishes: journal.unfinished(),
            changes: Cow::Borrowed(changes),
            modes,
            repos: locked.iter().map(|(_, change)| change.clone()).filter(|change| !change.is_empty()).collect(),
            baseline: Some(BaselineRecord::new(file_name, &pair.baseline, update.clone(), changes)),
        };
        store::save(&journal.current().join(RECORD), &record)?;

        let options = files::ApplyOptions { force: false, keeps_modes: true };
        let faults = files::apply(checked, &mut outcomes, tree, staging, options)
            .map_err(|error| io_error("write in", shown, &error))?;
        // The refs move only if all files were written, or git would show the missing ones as the user's changes.
        let has_all_files = !faults.iter().any(Fault::is_error);
        log.receipt.faults.extend((site.explain)(faults));
        report::count_changes(shown, changes, &outcomes, "pull again, which writes the box's version beside it", log);
        let (mut result, mut has_moved_refs) = (Ok(()), false);
        for plan in self.repos {
            let change = locked.iter().find(|(_, change)| change.path == plan.path && !change.is_empty());
            if has_all_files && result.is_ok() {
                has_moved_refs |= change.is_some();
                result = change.map_or(Ok(()), |(repo, change)| repo.commit(change, REFLOG_MESSAGE));
            }
            if has_all_files && result.is_ok() {
                change
                    .into_iter()
                    .for_each(|(_, change)| report::count_refs(&change.path, &change.refs, change.switch(), log));
                log.receipt.faults.extend(report::kept_refs(shown, plan));
            } else {
                update.repos.retain(|repo| repo.history.path != plan.path);
            }
        }
        drop(locked);

        pair.baseline.record(Direction::Pull, &update, changes, &outcomes);
        pair.is_changed = true;
        pair.save()?;
        pair.pending_store().prune(&pair.baseline.pending);
        journal.close(record, |at| outcomes[at] == ApplyResult::Done, has_moved_refs)?;
        journal.clear_unfinished();
        result
    }
}

fn moved_meanwhile(top: &AbsPath, repo: &LockedRepo<'_, '_>) -> Fault {
    let (then, now) = (&repo.listed().history.head, &repo.current().history.head);
    match then.branch() == now.branch() {
        true => report::conflict(
            top,
            format!("merged no files into {top}"),
            "its commit changed during the pull",
            "pull again",
        ),
        false => report::host_switched(top, now, then),
    }
}

/// Returns what the plan does to a repository, given the index as it is under the lock.
///
/// Each index entry follows the new commit, unless something else is staged there. A staged version that was pushed,
/// and that the box has since committed changes to, follows too: left in the index, it would revert that commit.
fn repo_change(
    repo: &LockedRepo<'_, '_>,
    plan: &RepoPullPlan,
    changes: &[PathChange],
    work: &BTreeMap<RelPath, Uncommitted>,
    pending: &[PendingChange],
) -> Result<RepoChange, Error> {
    let (listed, now) = (repo.listed(), repo.current());
    let head = Some((listed.history.head.clone(), plan.head.clone()));
    let mut change = RepoChange { path: plan.path.clone(), index: Vec::new(), refs: plan.moves.clone(), head };
    let Some(new) = plan.commit.as_ref().filter(|&new| Some(new) != listed.history.commit()) else {
        change.head = change.head.filter(|(old, new)| old != new);
        return Ok(change);
    };
    let empty = blob_id(&b""[..], 0, now.is_sha256()).unwrap_or_default();
    let mut edits = now.diff(listed.history.commit(), new)?;
    for edit in &mut edits {
        let (path, staged) = (plan.path.join(&edit.path), listed.index.get(&edit.path));
        let is_replaced = changes.binary_search_by(|change| change.path.cmp(&path)).is_ok();
        let was_pushed =
            plan.base.staged.get(&edit.path) == Some(&staged) && pending.iter().all(|entry| entry.path != path);
        let is_superseded = was_pushed || (is_replaced && work.get(&path).is_some_and(|work| work.is_staged));
        // `git add --intent-to-add` stages no content.
        let is_only_intended = edit.old.is_none() && staged.as_ref().is_some_and(|entry| entry.oid.as_str() == empty);
        if is_superseded || is_only_intended {
            edit.old = staged;
        }
        edit.was_skipped = now.index.is_skipped(&edit.path);
        edit.is_skipped = edit.was_skipped && !is_replaced;
    }
    edits.retain(|edit| edit.old != edit.new);
    change.index = repos::applicable(&now.index, edits);
    Ok(change)
}
