//! Applies a checked pull on the host, and records it.
//!
//! The order makes it safe to kill the process at any point: first the locks, then everything that can still be
//! refused, then the backups and the record, and only then the files, the index and the refs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use boxhome_fs::{AbsPath, Fault, RelPath};
use boxhome_sys::signals::DeferredSignals;

use super::run::{PullFacts, PullRun};
use crate::apply::{ApplyOptions, backup, files};
use crate::baseline::{self, BaselineUpdate, Direction, PendingChange};
use crate::box_commits::{BoxCommitsFile, MAX_BOX_COMMITS};
use crate::check::{Checked, CheckedPull};
use crate::git::{LockedRepo, RepoChange, applicable_edits, blob_id, merge_staged, unless_refused};
use crate::journal::{BaselineRecord, FILES, PullRecord, RECORD};
use crate::lock::WorkspaceLock;
use crate::messages::{ApplyResult, ChangeRole, PathChange};
use crate::plan::{RepoPullPlan, Uncommitted};
use crate::scan::Workspace;
use crate::{IoContext, Result, bases, database, listing, report, store};

const REFLOG_MESSAGE: &str = "boxhome pull";

/// How far a pull came, even if it then failed.
#[derive(Default)]
struct AppliedPull {
    /// The result of each change. It is empty if no file was touched.
    outcomes: Vec<ApplyResult>,
    /// The repositories whose refs have moved as planned.
    repos: Vec<RelPath>,
}

impl PullRun<'_, '_> {
    pub(super) fn apply(&mut self, pull: CheckedPull, facts: PullFacts) -> Result<()> {
        let CheckedPull { checked, update, .. } = pull;
        let details = self.read_details(checked.changes(), &update.pending, &facts.repos)?;
        let written = self.store_bases(checked.changes(), &update, &facts)?;
        self.record_box_commits(&facts.repos)?;
        let mut applied = AppliedPull::default();
        let result = self.apply_locked(&checked, update, facts, &mut applied);
        let done = baseline::applied(checked.changes(), &applied.outcomes);
        self.list(&done, &details, |repo| applied.repos.contains(repo));
        result.inspect(|()| bases::prune(&self.host.state, written))
    }

    /// Notes which commits are the box's own. Once a ref here reaches them, nothing else tells them from the host's.
    fn record_box_commits(&self, plans: &[RepoPullPlan]) -> Result<()> {
        let mut new = Vec::new();
        for (plan, repo) in plans.iter().filter_map(|plan| Some((plan, self.workspace.repo(&plan.path)?))) {
            let head = plan.commit.as_ref().filter(|&commit| Some(commit) != repo.history.commit());
            let tips: Vec<_> = plan.moves.iter().flat_map(|step| &step.new).chain(head).collect();
            let pushed: Vec<_> =
                self.pair.baseline.repo(&plan.path).iter().flat_map(|base| base.history.tips()).collect();
            new.extend(unless_refused(repo.commits_never_had(&pushed, &tips, MAX_BOX_COMMITS))?.unwrap_or_default());
        }
        BoxCommitsFile::of(&self.pair).record(new)
    }

    fn apply_locked(
        &mut self,
        checked: &Checked,
        mut update: BaselineUpdate,
        facts: PullFacts,
        applied: &mut AppliedPull,
    ) -> Result<()> {
        let PullFacts { repos: plans, work, kept_back, must_save_first, .. } = facts;
        let Self { host, workspace: Workspace { tree, repos, .. }, pair, shown, staging, log, .. } = self;
        let endpoint = host.git.endpoint;
        let changes = checked.changes();
        let _lock = WorkspaceLock::on_dir(&host.path, host.deadline)?;
        let _signals = DeferredSignals::begin();

        let mut locked = Vec::new();
        for repo in repos.iter() {
            let (path, plan) = (&repo.history.path, plans.iter().find(|plan| plan.path == repo.history.path));
            let moves = plan.is_some_and(|plan| !plan.moves.is_empty() || plan.head != repo.history.head);
            if !moves && listing::below(changes, path).is_empty() {
                continue;
            }
            let mut repo = LockedRepo::take(repo)?;
            if repo.has_moved() {
                log.push(moved_meanwhile(&shown.join(path), &repo));
                return Ok(());
            }
            let change = plan.map(|plan| repo_change(&repo, plan, changes, &work.uncommitted, &update.pending));
            let change = change.transpose()?.unwrap_or_default();
            repo.prepare(&change)?;
            locked.push((repo, change));
        }

        kept_back.store(host)?;
        pair.pending_store().save(&update.pending, staging)?;
        let mut outcomes = vec![ApplyResult::Done; changes.len()];
        let journal = &host.journal;
        if changes.is_empty() && locked.is_empty() {
            journal.clear_unfinished();
            pair.is_changed |= pair.baseline.differs_from(&update);
            pair.baseline.record(Direction::Pull, &update, &[]);
            plans.iter().for_each(|plan| log.extend(report::kept_refs(shown, plan)));
            return pair.save();
        }
        if must_save_first {
            pair.save()?;
        }

        database::checkpoint_all(tree, changes, &endpoint.contract.temporary);
        let saved = journal.current().join(FILES);
        let modes =
            backup::save(changes, &mut outcomes, tree, &saved).context("save what the pull replaces in", &saved)?;
        let file_name = pair.file.file_name().unwrap_or_default().to_string_lossy().into();
        let moved = locked.iter().map(|(_, change)| change.clone()).filter(|change| !change.is_empty()).collect();
        let mut record = PullRecord::new(&pair.baseline.identity.box_name, &host.path, moved);
        (record.finishes, record.changes, record.modes) = (journal.unfinished(), Cow::Borrowed(changes), modes);
        record.baseline = Some(BaselineRecord::new(file_name, &pair.baseline, update.clone(), changes));
        store::save(&journal.current().join(RECORD), &record)?;

        let options = ApplyOptions { force: false, keeps_modes: true };
        let faults = files::apply(checked, &mut outcomes, tree, staging, options).context("write in", shown)?;
        // The refs move only if all files were written, or git would show the missing ones as the user's changes.
        let has_all_files = !faults.iter().any(Fault::is_error);
        log.extend((endpoint.explain)(faults));
        report::count_changes(shown, changes, &outcomes, "pull again, which writes the box's version beside it", log);
        let (mut result, mut has_moved_refs) = (Ok(()), false);
        applied.outcomes.clone_from(&outcomes);
        for plan in &plans {
            let change = locked.iter().find(|(_, change)| change.path == plan.path && !change.is_empty());
            if has_all_files && result.is_ok() {
                has_moved_refs |= change.is_some();
                result = change.map_or(Ok(()), |(repo, change)| repo.commit(change, REFLOG_MESSAGE));
            }
            if has_all_files && result.is_ok() {
                change.into_iter().for_each(|(_, change)| report::count_repo(change, log));
                log.extend(report::kept_refs(shown, plan));
                applied.repos.push(plan.path.clone());
            } else {
                update.repos.retain(|repo| repo.history.path != plan.path);
            }
        }
        drop(locked);

        pair.baseline.record(Direction::Pull, &update, &baseline::applied(changes, &outcomes));
        pair.is_changed = true;
        pair.save()?;
        pair.pending_store().prune(&pair.baseline.pending);
        let done: Vec<_> = (0..outcomes.len()).filter(|&at| outcomes[at] == ApplyResult::Done).collect();
        journal.close(record, &done, has_moved_refs)?;
        journal.clear_unfinished();
        result
    }
}

fn moved_meanwhile(top: &AbsPath, repo: &LockedRepo<'_, '_>) -> Fault {
    let (then, now) = (&repo.listed.history.head, &repo.current().history.head);
    if then.branch() != now.branch() {
        return report::host_switched(top, now, then);
    }
    report::conflict(top, format!("merged no files into {top}"), "its commit changed during the pull", "pull again")
}

/// Returns what the plan does to a repository, given the index as it is under the lock.
///
/// Each index entry follows the new commit, unless something else is staged there. A staged version that was pushed,
/// and that the box has since committed changes to, follows too: left in the index, it would revert that commit.
/// For the same reason, any other staged version is merged with the commit where it can be.
fn repo_change(
    repo: &LockedRepo<'_, '_>,
    plan: &RepoPullPlan,
    changes: &[PathChange],
    work: &BTreeMap<RelPath, Uncommitted>,
    pending: &[PendingChange],
) -> Result<RepoChange> {
    let (listed, now) = (repo.listed, repo.current());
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
        let role = listing::position(changes, &path).map(|at| &changes[at].role);
        let is_replaced = role.is_some();
        let is_pending = || pending.iter().any(|entry| entry.path == path);
        let was_pushed = plan.base.staged.get(&edit.path) == Some(&staged) && !is_pending();
        let is_superseded = was_pushed || (is_replaced && work.get(&path).is_some_and(|work| work.is_staged));
        // `git add --intent-to-add` stages no content.
        let is_only_intended = edit.old.is_none() && staged.as_ref().is_some_and(|entry| entry.oid.as_str() == empty);
        let stays_staged = !is_superseded || (!was_pushed && matches!(role, Some(ChangeRole::Merged(_))));
        if let Some(entry) = staged.as_ref().filter(|_| stays_staged && staged != edit.old && !is_pending())
            && let Some(merged) = merge_staged(now, edit, entry)?
        {
            (edit.old, edit.new) = (staged, Some(merged));
        } else if is_superseded || is_only_intended {
            edit.old = staged;
        }
        edit.was_skipped = now.index.is_skipped(&edit.path);
        edit.is_skipped = edit.was_skipped && !is_replaced;
    }
    edits.retain(|edit| edit.old != edit.new);
    change.index = applicable_edits(&now.index, edits);
    Ok(change)
}
