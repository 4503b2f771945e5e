//! The host's side of `pull`: fetch, observe, plan, check, apply and record.
//!
//! Content is first fetched into staging, where it has no effect. So the plan and the check judge exactly the bytes
//! that are then moved into the tree.

mod branch;
mod fetch;
mod gather;

use std::collections::{BTreeMap, BTreeSet};

use boxhome_copy::{Connect, Endpoint, Problem, ProblemLog, SourceKind};
use boxhome_fs::{AbsPath, Code, Error, RelPath};

use self::gather::PullFacts;
use crate::apply::pull::PullApplier;
use crate::apply::staging::Staging;
use crate::baseline::{BaselineUpdate, Direction};
use crate::check::{self, Checked, CheckedPull};
use crate::git::Git;
use crate::listing::{self, SyncSide};
use crate::log::Log;
use crate::messages::{ApplyResult, SyncItem};
use crate::observe::{self, UnlistedReader};
use crate::options::{PullMessage, PullOptions};
use crate::plan::pull as plan;
use crate::plan::pull::PullInput;
use crate::plan::pull_refs::RepoPullPlan;
use crate::scan::Workspace;
use crate::session::{BothListings, HostWorkspace, NoBaseline, Remote, SyncPair, SyncTarget};
use crate::{Filter, report};

/// The state of one pull, from the point where the host has been listed.
struct PullRun<'r, 'a> {
    site: &'a Endpoint<'a>,
    host: &'r HostWorkspace<'a>,
    workspace: Workspace<'a>,
    pair: SyncPair,
    filter: &'r Filter,
    label: String,
    /// The workspace as the user named it, for findings.
    shown: &'r AbsPath,
    /// The programs that the command line names.
    own_programs: Vec<AbsPath>,
    staging: Staging,
    log: &'r mut Log,
}

/// Merges the box's changes into the host's workspace, or onto a branch with `--branch`.
pub fn pull(
    site: &Endpoint<'_>,
    request: &PullOptions<'_>,
    target: SyncTarget<'_>,
    connect: Connect<'_, PullMessage>,
    log: &mut Log,
) -> Result<(), Error> {
    log.refs = Some(Vec::new());
    if request.branch.is_some() {
        return branch::pull(site, request, target, connect, log);
    }
    let filter = Filter::new(&[], request.exclude, request.accept)?;
    let destination = site.plan(request.dir, SourceKind::Archive)?;
    let git = Git::find(site.rights()?, site, &destination.physical);
    let host = HostWorkspace::open(&git, destination.physical.clone(), target.deadline)?;
    let message = PullMessage { dir: target.operand.into(), excludes: request.exclude.to_vec(), wants_snapshot: false };
    let BothListings { mut workspace, rescued, remote } = host.list_both(&filter, connect, message)?;
    log.receipt.faults.extend(rescued);

    let pair = match &remote {
        Ok(remote) => {
            // This creates the directory if it is missing.
            let Ok(_) = site.open(&destination).map_err(|refusal| log.receipt.add(refusal)) else { return Ok(()) };
            SyncPair::load(&host, &workspace, target, remote)?
        }
        Err(error) => SyncPair::find(&host, target).ok_or_else(|| error.clone())?,
    };
    UnlistedReader::new(&mut workspace.tree).read_pending(&pair.baseline.pending);
    let staging =
        if site.dry_run { Staging::read_only_in(&site.contract.temporary) } else { Staging::for_workspace(&host.path) };
    let (label, shown, own_programs) = (target.label(), &destination.placement.base, own_programs(site, request));
    let mut run =
        PullRun { site, host: &host, workspace, pair, filter: &filter, label, shown, own_programs, staging, log };
    match remote {
        Ok(remote) => run.with_box(remote, target),
        Err(error) => run.without_box(error),
    }
}

/// Returns the files that the command line names as programs. If a box changed one, the next pull would run it.
fn own_programs(site: &Endpoint<'_>, request: &PullOptions<'_>) -> Vec<AbsPath> {
    let named = request.trusted_files.iter().cloned().chain(std::env::current_exe());
    let paths = named.filter_map(|path| site.environment.absolute(&path).ok());
    paths.filter(|path| path.is_file()).collect()
}

impl PullRun<'_, '_> {
    fn with_box(&mut self, mut remote: Remote, target: SyncTarget<'_>) -> Result<(), Error> {
        self.log.receipt.faults.append(&mut remote.faults);
        let is_first =
            matches!(self.pair.no_baseline, Some(NoBaseline::Missing)) && self.workspace.tree.items().is_empty();
        if !is_first {
            let advice = "nothing is deleted or overwritten, and each file that differs is a conflict; resolve those, and go \
                          on as usual, since this pull makes a new one";
            self.log.receipt.faults.extend(report::no_baseline(&self.pair, self.shown, target.name, advice));
        }
        // A change of only the generation can be saved at the end.
        let must_save_first = self.pair.is_changed;
        self.pair.set_pairing(remote.info.next_pairing);
        self.gather(&mut remote)?.map_or(Ok(()), |facts| self.finish(facts, must_save_first))
    }

    /// Reports the pending changes, and applies the accepted ones, when the box cannot be reached.
    fn without_box(&mut self, error: Error) -> Result<(), Error> {
        let (baseline, mut is_accepted) = (&self.pair.baseline, self.filter.accepted());
        let unsettled: Vec<_> =
            baseline.pending.iter().filter(|entry| !entry.is_settled(&self.workspace.tree.side)).cloned().collect();
        if !unsettled.iter().any(|entry| is_accepted(&entry.path, false)) {
            self.log.receipt.faults.extend(report::pending_faults(
                self.shown,
                &unsettled,
                &baseline.from_box,
                &self.pair.pending_store(),
            ));
            return Err(error);
        }
        let what = format!("took only what was pending for {}", self.shown);
        self.log.receipt.faults.push(report::warning(
            Code::SkippedPath,
            self.shown,
            what,
            error.message,
            "pull again if the box comes back",
        ));
        let remote = SyncSide { items: baseline.items.clone(), ..SyncSide::default() };
        self.finish(PullFacts { remote, ..PullFacts::default() }, false)
    }

    /// Adds the accepted versions that only the host still has to the box's listing and to staging. Returns the paths
    /// of those that the box's current workspace never had.
    fn stage_accepted(&mut self, remote: &mut SyncSide, is_live: bool) -> Result<BTreeSet<RelPath>, Error> {
        let (baseline, store, tree) = (&self.pair.baseline, self.pair.pending_store(), &mut self.workspace.tree);
        let (mut is_accepted, mut newest) = (self.filter.accepted(), BTreeMap::new());
        for entry in
            baseline.pending.iter().filter(|entry| !entry.is_settled(&tree.side) && is_accepted(&entry.path, false))
        {
            // If the box has changed the path since, its version is newer than the stored one.
            if !is_live || (entry.is_orphan && remote.get(&entry.path) == listing::find(&baseline.items, &entry.path)) {
                newest.insert(&entry.path, entry);
            }
        }
        for entry in newest.values() {
            store.stage(entry, tree, &mut self.staging)?;
        }
        remote.amend(newest.values().map(|entry| (entry.path.clone(), entry.theirs.clone())).collect());
        let mut reader = UnlistedReader::new(tree);
        newest.keys().for_each(|path| reader.read_for_write(path, remote, &self.label));
        Ok(newest.into_values().filter(|entry| entry.is_orphan).map(|entry| entry.path.clone()).collect())
    }

    /// Plans the files, checks the plan, and applies it unless this is a dry run.
    fn finish(&mut self, mut facts: PullFacts, must_save_first: bool) -> Result<(), Error> {
        let orphans = &self.stage_accepted(&mut facts.remote, facts.is_live)?;
        let PullFacts {
            remote,
            repos,
            changed,
            work,
            lost,
            unpopulated,
            mut kept_back,
            committed_ignored,
            clean,
            is_live,
        } = facts;
        let (site, workspace, baseline) = (self.site, &self.workspace, &self.pair.baseline);
        let host = &workspace.tree.side;
        let plan = plan::plan(&PullInput {
            host,
            remote: &remote,
            baseline,
            repos: &repos,
            changed: &changed,
            work: &work.uncommitted,
            outdated: &work.outdated,
            unpopulated: &unpopulated,
            lost: &lost,
            orphans,
            filter: self.filter,
            label: &self.label,
            is_live,
        });

        let unsafe_rules = if plan.changes.is_empty() {
            Default::default()
        } else {
            observe::git_programs::unsafe_rules(site, workspace)
        };
        let review = observe::settings::review_rules(
            site,
            workspace,
            &self.staging,
            &plan.changes,
            &self.own_programs,
            committed_ignored,
        );
        let CheckedPull { checked, mut update, unsafe_entries } =
            check::pull(plan, host, &remote, &unsafe_rules, &review);
        let is_unchanged = |path: &RelPath| checked.changes().binary_search_by(|change| change.path.cmp(path)).is_err();
        update.left_behind = clean.into_iter().filter(is_unchanged).collect();

        let mut notes = ProblemLog::default();
        unsafe_entries.iter().for_each(|(path, why)| notes.add(Problem::Unsafe((*why).into()), self.shown.join(path)));
        self.log.receipt.faults.extend(notes.faults());
        let differs = |SyncItem { path, state }: &&SyncItem| {
            listing::find(&baseline.items, path) != Some(state) && host.get(path) != Some(state)
        };
        let touched = remote.items.iter().filter(|item| item.state.is_content()).filter(differs).count();
        report::count_unchanged(&remote.items, touched, self.log);
        drop((remote, changed));

        let (rules, applied) = (&workspace.rules, observe::settings::incoming_rules(&self.staging, checked.changes()));
        kept_back
            .add_rules(rules, rules.with_files(&self.host.path, applied.iter().map(|(path, text)| (path, &text[..]))));
        let result = if site.dry_run {
            self.report_dry_run(&checked, &update, &repos);
            Ok(())
        } else {
            let Self { host, workspace, pair, shown, staging, log, .. } = self;
            let (repos, work) = (&repos, &work.uncommitted);
            PullApplier { site, host, workspace, pair, shown, staging, repos, work, kept_back, must_save_first }
                .apply(&checked, update, log)
        };
        self.log.receipt.faults.extend(report::pending_faults(
            self.shown,
            &self.pair.baseline.pending,
            &self.pair.baseline.from_box,
            &self.pair.pending_store(),
        ));
        self.host.save_cache(&mut self.workspace.tree);
        result
    }

    /// Reports a plan as if it had been applied.
    fn report_dry_run(&mut self, checked: &Checked, update: &BaselineUpdate, repos: &[RepoPullPlan]) {
        let outcomes = vec![ApplyResult::Done; checked.changes().len()];
        report::count_changes(self.shown, checked.changes(), &outcomes, "", self.log);
        for plan in repos {
            let is_switched =
                |head: &&_| self.workspace.repo(&plan.path).is_some_and(|repo| repo.history.head != **head);
            report::count_refs(&plan.path, &plan.moves, Some(&plan.head).filter(is_switched), self.log);
            self.log.receipt.faults.extend(report::kept_refs(self.shown, plan));
        }
        self.pair.baseline.record(Direction::Pull, update, checked.changes(), &outcomes);
    }
}
