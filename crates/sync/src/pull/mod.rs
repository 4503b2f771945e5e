//! The host's side of `pull`: fetch, observe, plan, check, apply and record.
//!
//! Content is first fetched into staging, where it has no effect. So the plan and the check judge exactly the bytes
//! that are then moved into the tree.

mod branch;
mod fetch;
mod gather;

use std::collections::{BTreeMap, BTreeSet};

use boxhome_copy::{Cause, Dial, Notes, Shape, Site};
use boxhome_fs::{AbsPath, Code, Error, RelPath};

use self::gather::Gathered;
use crate::apply::pull::Pull;
use crate::apply::staging::Staging;
use crate::baseline::{BaselineUpdate, Direction};
use crate::check::{self, Checked, CheckedPull};
use crate::git::Git;
use crate::listing::{self, Side};
use crate::log::Log;
use crate::messages::{Item, Outcome};
use crate::observe::{self, Prober};
use crate::options::{PullOptions, SyncMessage};
use crate::plan::pull as plan;
use crate::plan::pull::Input;
use crate::plan::pull_refs::RepoPlan;
use crate::scan::Workspace;
use crate::session::{Host, Lack, Listed, Pair, Remote, Target};
use crate::{Filter, report};

/// The state of one pull, from the point where the host has been listed.
struct Run<'r, 'a> {
    site: &'a Site<'a>,
    host: &'r Host<'a>,
    workspace: Workspace<'a>,
    pair: Pair,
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
    site: &Site<'_>,
    request: &PullOptions<'_>,
    target: Target<'_>,
    dial: Dial<'_, SyncMessage>,
    log: &mut Log,
) -> Result<(), Error> {
    log.refs = Some(Vec::new());
    if request.branch.is_some() {
        return branch::pull(site, request, target, dial, log);
    }
    let filter = Filter::new(&[], request.exclude, request.accept)?;
    let destination = site.plan(request.dir, Shape::Archive)?;
    let git = Git::find(site, &destination.physical);
    let host = Host::open(&git, destination.physical.clone(), target.deadline)?;
    let goal =
        SyncMessage::Pull { dir: target.operand.into(), excludes: request.exclude.to_vec(), wants_snapshot: false };
    let Listed { mut workspace, rescued, remote } = host.list_both(&filter, dial, goal)?;
    log.receipt.faults.extend(rescued);

    let pair = match &remote {
        Ok(remote) => {
            // This creates the directory if it is missing.
            let Ok(_) = site.open(&destination).map_err(|refusal| log.receipt.add(refusal)) else { return Ok(()) };
            Pair::load(&host, &workspace, target, remote)?
        }
        Err(error) => Pair::find(&host, target).ok_or_else(|| error.clone())?,
    };
    Prober::new(&mut workspace.tree).read_pending(&pair.baseline.pending);
    let staging =
        if site.dry_run { Staging::apart(&site.contract.temporary) } else { Staging::for_workspace(&host.path) };
    let (label, shown, own_programs) = (target.label(), &destination.landing.base, own_programs(site, request));
    let mut run = Run { site, host: &host, workspace, pair, filter: &filter, label, shown, own_programs, staging, log };
    match remote {
        Ok(remote) => run.with_box(remote, target),
        Err(error) => run.without_box(error),
    }
}

/// Returns the files that the command line names as programs. If a box changed one, the next pull would run it.
fn own_programs(site: &Site<'_>, request: &PullOptions<'_>) -> Vec<AbsPath> {
    let named = request.trusted_files.iter().cloned().chain(std::env::current_exe());
    let paths = named.filter_map(|path| site.environment.absolute(&path).ok());
    paths.filter(|path| path.is_file()).collect()
}

impl Run<'_, '_> {
    fn with_box(&mut self, mut remote: Remote, target: Target<'_>) -> Result<(), Error> {
        self.log.receipt.faults.append(&mut remote.faults);
        let is_first = matches!(self.pair.lack, Some(Lack::Missing)) && self.workspace.tree.items().is_empty();
        if !is_first {
            let advice = "nothing is deleted or overwritten, and each file that differs is a conflict; resolve those, and go \
                          on as usual, since this pull makes a new one";
            self.log.receipt.faults.extend(report::no_baseline(&self.pair, self.shown, target.name, advice));
        }
        // A change of only the generation can be saved at the end.
        let must_save_first = self.pair.is_changed;
        self.pair.set_pairing(remote.survey.next_pairing);
        self.gather(&mut remote)?.map_or(Ok(()), |gathered| self.finish(gathered, must_save_first))
    }

    /// Reports the pending changes, and applies the accepted ones, when the box cannot be reached.
    fn without_box(&mut self, error: Error) -> Result<(), Error> {
        let (baseline, mut is_accepted) = (&self.pair.baseline, self.filter.accepted());
        let unsettled: Vec<_> =
            baseline.pending.iter().filter(|one| !one.is_settled(&self.workspace.tree.side)).cloned().collect();
        if !unsettled.iter().any(|one| is_accepted(&one.path, false)) {
            self.log.receipt.faults.extend(report::pending(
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
        let remote = Side { items: baseline.items.clone(), ..Side::default() };
        self.finish(Gathered { remote, ..Gathered::default() }, false)
    }

    /// Adds the accepted versions that only the host still has to the box's listing and to staging. Returns the paths
    /// of those that the box's current workspace never had.
    fn stage_accepted(&mut self, remote: &mut Side, is_live: bool) -> Result<BTreeSet<RelPath>, Error> {
        let (baseline, store, tree) = (&self.pair.baseline, self.pair.pending_store(), &mut self.workspace.tree);
        let (mut is_accepted, mut newest) = (self.filter.accepted(), BTreeMap::new());
        for one in baseline.pending.iter().filter(|one| !one.is_settled(&tree.side) && is_accepted(&one.path, false)) {
            // If the box has changed the path since, its version is newer than the stored one.
            if !is_live || (one.is_orphan && remote.get(&one.path) == listing::find(&baseline.items, &one.path)) {
                newest.insert(&one.path, one);
            }
        }
        for one in newest.values() {
            store.stage(one, tree, &mut self.staging)?;
        }
        remote.amend(newest.values().map(|one| (one.path.clone(), one.theirs.clone())).collect());
        let mut prober = Prober::new(tree);
        newest.keys().for_each(|path| prober.read_around(path, remote, &self.label));
        Ok(newest.into_values().filter(|one| one.is_orphan).map(|one| one.path.clone()).collect())
    }

    /// Plans the files, checks the plan, and applies it unless this is a dry run.
    fn finish(&mut self, mut gathered: Gathered, must_save_first: bool) -> Result<(), Error> {
        let orphans = &self.stage_accepted(&mut gathered.remote, gathered.is_live)?;
        let Gathered {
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
        } = gathered;
        let (site, workspace, baseline) = (self.site, &self.workspace, &self.pair.baseline);
        let host = &workspace.tree.side;
        let plan = plan::plan(&Input {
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

        let mut notes = Notes::default();
        unsafe_entries.iter().for_each(|(path, why)| notes.add(Cause::Unsafe((*why).into()), self.shown.join(path)));
        self.log.receipt.faults.extend(notes.faults());
        let differs = |Item { path, state }: &&Item| {
            listing::find(&baseline.items, path) != Some(state) && host.get(path) != Some(state)
        };
        let touched = remote.items.iter().filter(|item| item.state.is_content()).filter(differs).count();
        report::count_unchanged(&remote.items, touched, self.log);
        drop((remote, changed));

        let (rules, applied) = (&workspace.rules, observe::settings::incoming_rules(&self.staging, checked.changes()));
        kept_back
            .add_rules(rules, rules.with_files(&self.host.path, applied.iter().map(|(path, text)| (path, &text[..]))));
        let result = if site.dry_run {
            self.foretell(&checked, &update, &repos);
            Ok(())
        } else {
            let Self { host, workspace, pair, shown, staging, log, .. } = self;
            let (repos, work) = (&repos, &work.uncommitted);
            Pull { site, host, workspace, pair, shown, staging, repos, work, kept_back, must_save_first }
                .apply(&checked, update, log)
        };
        self.log.receipt.faults.extend(report::pending(
            self.shown,
            &self.pair.baseline.pending,
            &self.pair.baseline.from_box,
            &self.pair.pending_store(),
        ));
        self.host.save_cache(&mut self.workspace.tree);
        result
    }

    /// Reports a plan as if it had been applied.
    fn foretell(&mut self, checked: &Checked, update: &BaselineUpdate, repos: &[RepoPlan]) {
        let outcomes = vec![Outcome::Done; checked.changes().len()];
        report::count(self.shown, checked.changes(), &outcomes, "", self.log);
        for plan in repos {
            let is_switched =
                |head: &&_| self.workspace.repo(&plan.path).is_some_and(|repo| repo.history.head != **head);
            report::count_refs(&plan.path, &plan.moves, Some(&plan.head).filter(is_switched), self.log);
            self.log.receipt.faults.extend(report::kept_refs(self.shown, plan));
        }
        self.pair.baseline.record(Direction::Pull, update, checked.changes(), &outcomes);
    }
}
