//! The host's side of `pull`: fetch, observe, plan, check, apply and record.
//!
//! Content is first fetched into staging, where it has no effect. So the plan and the check judge exactly the bytes
//! that are then moved into the tree.

mod apply;
mod branch;
mod fetch;
mod gather;
mod run;

use std::collections::{BTreeMap, BTreeSet};

use boxhome_copy::{Connect, Endpoint, Problem, ProblemLog, SourceKind};
use boxhome_fs::{AbsPath, Code, Error, RelPath};

use self::run::{PullFacts, PullRun};
use crate::apply::Staging;
use crate::baseline::{BaselineUpdate, Direction};
use crate::check::{self, Checked, CheckedPull, UnsafeRules};
use crate::git::Git;
use crate::listing::{self, SyncSide};
use crate::messages::ApplyResult;
use crate::observe::{UnlistedReader, incoming_rules, review_rules, unsafe_rules};
use crate::plan::{self, PullInput, RepoPullPlan};
use crate::session::{BothListings, HostWorkspace, NoBaseline, Remote, SyncPair, SyncTarget};
use crate::{Filter, Log, PullMessage, PullOptions, Result, report};

/// Merges the box's changes into the host's workspace, or onto a branch with `--branch`.
pub fn pull(
    endpoint: &Endpoint<'_>,
    request: &PullOptions<'_>,
    target: SyncTarget<'_>,
    connect: Connect<'_, PullMessage>,
    log: &mut Log,
) -> Result<()> {
    log.refs = Some(Vec::new());
    if request.branch.is_some() {
        return branch::pull(endpoint, request, target, connect, log);
    }
    let filter = Filter::new(&[], request.exclude, request.accept)?;
    let destination = endpoint.plan(request.dir, SourceKind::Archive)?;
    let git = Git::find(endpoint.rights()?, endpoint, &destination.physical);
    let host = HostWorkspace::open(&git, destination.physical.clone(), target.deadline)?;
    let message = PullMessage { dir: target.operand.into(), excludes: request.exclude.to_vec(), wants_snapshot: false };
    let BothListings { mut workspace, remote } = host.list_both(&filter, connect, message)?;
    log.extend(workspace.rescued.drain(..));

    let pair = match &remote {
        Ok(remote) => {
            // This creates the directory if it is missing.
            let Ok(_) = endpoint.open(&destination).map_err(|refusal| log.result.add(refusal)) else { return Ok(()) };
            SyncPair::load(&host.state, &workspace, target, remote)?
        }
        Err(error) => SyncPair::find(&host, target).ok_or_else(|| error.clone())?,
    };
    UnlistedReader::new(&mut workspace.tree).read_pending(&pair.baseline.pending);
    let staging = Staging::for_host(endpoint, &host.path);
    let (label, shown, own_programs) = (target.label(), &destination.placement.base, own_programs(endpoint, request));
    let mut run = PullRun { host: &host, workspace, pair, filter: &filter, label, shown, own_programs, staging, log };
    match remote {
        Ok(remote) => run.with_box(remote, target),
        Err(error) => run.without_box(error),
    }
}

/// Returns the files that the command line names as programs. If a box changed one, the next pull would run it.
fn own_programs(endpoint: &Endpoint<'_>, request: &PullOptions<'_>) -> Vec<AbsPath> {
    let named = request.trusted_files.iter().cloned().chain(std::env::current_exe());
    let paths = named.filter_map(|path| endpoint.environment.absolute(&path).ok());
    paths.filter(|path| path.is_file()).collect()
}

impl PullRun<'_, '_> {
    fn with_box(&mut self, mut remote: Remote, target: SyncTarget<'_>) -> Result<()> {
        self.log.extend(remote.faults.drain(..));
        if !matches!(self.pair.no_baseline, Some(NoBaseline::Missing)) || !self.workspace.tree.items().is_empty() {
            let advice = "nothing is deleted or overwritten, and each file that differs is a conflict; resolve those, \
                          and go on as usual, since this pull makes a new one";
            self.log.extend(report::no_baseline(&self.pair, self.shown, target.name, advice));
        }
        // A change of only the generation can be saved at the end.
        let must_save_first = self.pair.is_changed;
        self.pair.set_pairing(remote.info.next_pairing);
        self.gather(&mut remote)?.map_or(Ok(()), |facts| self.finish(PullFacts { must_save_first, ..facts }))
    }

    /// Reports the pending changes, and applies the accepted ones, when the box cannot be reached.
    fn without_box(&mut self, error: Error) -> Result<()> {
        let (baseline, mut is_accepted) = (&self.pair.baseline, self.filter.accepted());
        let unsettled: Vec<_> =
            baseline.pending.iter().filter(|entry| !entry.is_settled(&self.workspace.tree.side)).cloned().collect();
        if !unsettled.iter().any(|entry| is_accepted(&entry.path, false)) {
            self.log.extend(report::pending_faults(self.shown, &unsettled, &self.pair));
            return Err(error);
        }
        let what = format!("took only what was pending for {}", self.shown);
        let advice = "pull again if the box comes back";
        self.log.push(report::warning(Code::SkippedPath, self.shown, what, error.message, advice));
        let remote = SyncSide { items: baseline.items.clone(), ..SyncSide::default() };
        self.finish(PullFacts { remote, ..PullFacts::default() })
    }

    /// Adds the accepted versions that only the host still has to the box's listing and to staging. Returns the paths
    /// of those that the box's current workspace never had.
    fn stage_accepted(&mut self, remote: &mut SyncSide, is_live: bool) -> Result<BTreeSet<RelPath>> {
        let (baseline, store, tree) = (&self.pair.baseline, self.pair.pending_store(), &mut self.workspace.tree);
        let (mut is_accepted, mut newest) = (self.filter.accepted(), BTreeMap::new());
        let unsettled = baseline.pending.iter().filter(|entry| !entry.is_settled(&tree.side));
        for entry in unsettled.filter(|entry| is_accepted(&entry.path, false)) {
            // If the box has changed the path since, its version is newer than the stored one.
            if !is_live || (entry.is_orphan && remote.get(&entry.path) == listing::find(&baseline.items, &entry.path)) {
                newest.insert(&entry.path, entry);
            }
        }
        for entry in newest.values() {
            store.stage(entry, tree, &mut self.staging)?;
        }
        let versions = newest.values().map(|entry| (entry.path.clone(), entry.theirs.clone()));
        listing::amend_items(&mut remote.items, versions);
        let mut reader = UnlistedReader::new(tree);
        newest.keys().for_each(|path| reader.read_for_write(path, remote, &self.label));
        Ok(newest.into_values().filter(|entry| entry.is_orphan).map(|entry| entry.path.clone()).collect())
    }

    /// Plans the files, checks the plan, and applies it unless this is a dry run.
    fn finish(&mut self, mut facts: PullFacts) -> Result<()> {
        let orphans = &self.stage_accepted(&mut facts.remote, facts.is_live)?;
        let (endpoint, workspace, baseline) = (self.host.git.endpoint, &self.workspace, &self.pair.baseline);
        let (host, remote) = (&workspace.tree.side, facts.remote);
        let plan = plan::pull::plan(&PullInput {
            host,
            remote: &remote,
            baseline,
            repos: &facts.repos,
            changed: &facts.changed,
            work: &facts.work.uncommitted,
            outdated: &facts.work.outdated,
            unpopulated: &facts.unpopulated,
            lost: &facts.lost,
            orphans,
            filter: self.filter,
            label: &self.label,
            is_live: facts.is_live,
        });

        let rules = if plan.changes.is_empty() { UnsafeRules::default() } else { unsafe_rules(workspace) };
        let review = review_rules(workspace, &self.staging, &plan.changes, &self.own_programs, facts.committed_ignored);
        let CheckedPull { checked, mut update, unsafe_entries } = check::pull(plan, [host, &remote], &rules, &review);
        update.left_behind =
            facts.clean.into_iter().filter(|path| !listing::contains(checked.changes(), path)).collect();

        let mut problems = ProblemLog::default();
        for (path, why) in unsafe_entries {
            problems.add(Problem::Unsafe(why.into()), self.shown.join(path));
        }
        self.log.extend(problems.faults());
        let files = remote.items.iter().filter(|item| item.state.is_content());
        let changed = files.filter(|item| listing::find(&baseline.items, &item.path) != Some(&item.state));
        let touched = changed.filter(|item| host.get(&item.path) != Some(&item.state)).count();
        report::count_unchanged(&remote.items, touched, self.log);
        drop((remote, facts.changed));

        let new_rules = workspace.rules.with_files(&self.host.path, &incoming_rules(&self.staging, checked.changes()));
        facts.kept_back.add_rules(&workspace.rules, new_rules);
        let result = if endpoint.dry_run {
            self.report_dry_run(&checked, &update, &facts.repos);
            Ok(())
        } else {
            self.apply(&checked, update, &facts.repos, &facts.work, facts.kept_back, facts.must_save_first)
        };
        self.log.extend(report::pending_faults(self.shown, &self.pair.baseline.pending, &self.pair));
        self.host.save_cache(&mut self.workspace.tree);
        result
    }

    fn report_dry_run(&mut self, checked: &Checked, update: &BaselineUpdate, repos: &[RepoPullPlan]) {
        let outcomes = vec![ApplyResult::Done; checked.changes().len()];
        report::count_changes(self.shown, checked.changes(), &outcomes, "", self.log);
        for plan in repos {
            let old = self.workspace.repo(&plan.path).map(|repo| &repo.history.head);
            let new = Some(&plan.head).filter(|&new| old.is_some_and(|old| old != new));
            report::count_refs(&plan.path, &plan.moves, new, self.log);
            self.log.extend(report::kept_refs(self.shown, plan));
        }
        self.pair.baseline.record(Direction::Pull, update, &Vec::from_iter(checked.changes()));
    }
}
