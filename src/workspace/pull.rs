//! `pull`, on the host: fetch, observe, plan, check, apply, record.
//!
//! Content is fetched into staging first, where it can do nothing. So the plan and the check judge the very bytes that
//! are then moved into the tree.

use std::collections::{BTreeMap, BTreeSet};

use super::apply::pull::Pull;
use super::apply::staging::Staging;
use super::baseline::Direction;
use super::check::{self, CheckedPull};
use super::fetch::Fetch;
use super::git::index::Entry;
use super::git::{Git, Repo};
use super::kept_back::KeptBack;
use super::listing::{self, Side};
use super::observe::{self, Prober, commits, work};
use super::plan::pull::{self as plan, Input, Uncommitted};
use super::plan::pull_refs::{self, Files, Histories, RepoPlan};
use super::scan::Workspace;
use super::session::{Host, Lack, Listed, Pair, Remote, Target};
use super::{Filter, branch, ignores, report};
use crate::model::code::Code;
use crate::model::entry::{RelPath, Shape};
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::travel::{Log, PullRequest};
use crate::transfer::site::{Dial, Site};
use crate::wire::trip::Goal;
use crate::wire::workspace::{Item, ObjectRequest, Outcome, Repository, State};

const MAX_MOVED_REFS: usize = 1000;

/// One pull, from the point where the host has been listed.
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

/// What has been learnt of the box, and of the host's work at the paths that it has changed.
#[derive(Default)]
struct Observed {
    remote: Side,
    repos: Vec<RepoPlan>,
    work: BTreeMap<RelPath, Uncommitted>,
    lost: BTreeSet<RelPath>,
    kept_back: KeptBack,
    committed_ignored: BTreeSet<RelPath>,
    is_live: bool,
}

pub fn pull(
    site: &Site<'_>,
    request: &PullRequest,
    target: Target<'_>,
    dial: Dial<'_>,
    log: &mut Log,
) -> Result<(), Error> {
    log.refs = Some(Vec::new());
    if request.branch.is_some() {
        return branch::pull(site, request, target, dial, log);
    }
    let filter = Filter::new(&[], &request.exclude, &request.accept)?;
    let destination = site.plan(&request.folder, Shape::Archive)?;
    let git = Git::find(site, &destination.physical);
    let host = Host::open(&git, destination.physical.clone(), target.deadline)?;
    let goal = Goal::Pull { folder: target.operand.into(), excludes: request.exclude.clone(), wants_snapshot: false };
    let Listed { mut workspace, rescued, remote } = host.list_both(&filter, dial, goal)?;
    log.receipt.faults.extend(rescued);

    let pair = match &remote {
        Ok(remote) => {
            // This makes the directory if it is missing.
            let Ok(_) = site.open(&destination).map_err(|refusal| log.add(refusal)) else { return Ok(()) };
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

/// The files that the command line names as programs. A box that could change one would be run by the next pull.
fn own_programs(site: &Site<'_>, request: &PullRequest) -> Vec<AbsPath> {
    let connection = &request.options.connection;
    let words = connection.rsh.iter().flat_map(|line| shlex::split(line).unwrap_or_default()).map(Into::into);
    let named =
        words.chain(connection.adapter.clone()).chain(connection.helper.clone()).chain(request.options.config.clone());
    let paths = named.chain(std::env::current_exe()).filter_map(|path| site.environment.absolute(&path).ok());
    paths.filter(|path| path.is_file()).collect()
}

impl<'a> Run<'_, 'a> {
    fn with_box(&mut self, mut remote: Remote, target: Target<'_>) -> Result<(), Error> {
        self.log.receipt.faults.append(&mut remote.faults);
        if self
            .pair
            .lack
            .as_ref()
            .is_some_and(|lack| !matches!(lack, Lack::Missing) || !self.workspace.tree.items().is_empty())
        {
            let advice = "nothing is deleted or overwritten, and each file that differs is a conflict; resolve those, and go \
                          on as usual, since this pull makes a new one";
            self.log.receipt.faults.extend(report::no_baseline(&self.pair, self.shown, target.name, advice));
        }
        let is_paired_anew =
            self.pair.baseline.identity.pairing.map(|old| old.id) != remote.survey.next_pairing.map(|new| new.id);
        let was_changed = self.pair.is_changed;
        self.pair.set_pairing(remote.survey.next_pairing);
        let must_save_first = was_changed || is_paired_anew;

        let changed = self.changed_paths(&remote.side);
        let lost = self.lost_paths(&remote.side);
        let mut prober = Prober::new(&mut self.workspace.tree);
        changed.iter().for_each(|path| prober.read_around(path, &remote.side, &self.label));
        let pending = self.pair.baseline.pending.iter().map(|one| &one.path);
        let committed = work::committed(&self.workspace.repos, changed.iter().chain(&lost).chain(pending))?;
        if self.site.dry_run {
            for (at, repo) in self.workspace.repos.iter_mut().enumerate() {
                repo.quarantine_in(self.host.scratch.directory()?.join(at.to_string()))?;
            }
        }
        let Some(shared) = self.fetch(&mut remote, &changed, &committed)? else { return Ok(()) };
        drop(changed);

        let Remote { survey, side, client, .. } = remote;
        let theirs: Vec<_> = survey.repositories.iter().filter(|one| shared.contains(&one.history.path)).collect();
        let mut observed = Observed { remote: side, lost, is_live: true, ..Observed::default() };
        self.plan_refs(&theirs, &mut observed)?;
        self.observe_work(&theirs, committed, &mut observed)?;
        let finished = self.finish(observed, must_save_first);
        drop(client);
        finished
    }

    /// What is pending is reported, and can be accepted, although the box is gone.
    fn without_box(&mut self, error: Error) -> Result<(), Error> {
        let baseline = &self.pair.baseline;
        let mut is_accepted = self.filter.accepted();
        let unsettled: Vec<_> =
            baseline.pending.iter().filter(|one| !one.is_settled(&self.workspace.tree.side)).cloned().collect();
        if !unsettled.iter().any(|one| is_accepted(&one.path, false)) {
            self.log.receipt.faults.extend(report::pending(self.shown, &unsettled, &self.pair.pending_store()));
            return Err(error);
        }
        let what = format!("took only what was pending for {}", self.shown);
        self.log.find(report::warning(
            Code::SkippedPath,
            self.shown,
            what,
            error.message,
            "pull again if the box comes back",
        ));
        self.finish(
            Observed { remote: Side { items: baseline.items.clone(), ..Side::default() }, ..Observed::default() },
            false,
        )
    }

    /// The paths at which the box differs from the baseline, or that are pending and accepted.
    fn changed_paths(&self, remote: &Side) -> Vec<RelPath> {
        let (baseline, mut is_excluded, mut is_accepted) =
            (&self.pair.baseline, self.filter.excluded(), self.filter.accepted());
        let changed = listing::pairs(&remote.items, &baseline.items).filter(|(_, now, was)| now != was);
        let accepted = baseline.pending.iter().map(|one| &one.path).filter(|path| is_accepted(path, false));
        let mut paths: Vec<_> = changed.map(|(path, ..)| path).chain(accepted).cloned().collect();
        paths.sort();
        paths.dedup();
        paths.retain(|path| !is_excluded(path, remote.get(path).is_some_and(State::is_directory)));
        paths
    }

    /// The paths at which the host still has what it had pushed to a workspace that the box has replaced with a clone.
    fn lost_paths(&self, remote: &Side) -> BTreeSet<RelPath> {
        let is_lost = |item: &&Item| {
            let state = Some(&item.state);
            item.state.is_content()
                && self.workspace.tree.side.get(&item.path) == state
                && remote.get(&item.path) != state
        };
        let (pushed, host) = (&self.pair.before_clone, &self.workspace.tree.side);
        let is_back =
            |path: &&RelPath| !pushed.is_empty() && listing::find(pushed, path).is_none() && host.get(path).is_none();
        pushed
            .iter()
            .filter(is_lost)
            .map(|item| &item.path)
            .chain(self.pair.as_cloned.iter().filter(is_back))
            .cloned()
            .collect()
    }

    /// Fetches the changed files and the new objects, and makes the box's listing say what has arrived. Returns the paths
    /// of the repositories whose commits are now here, or `None` if the transfer failed.
    fn fetch(
        &mut self,
        remote: &mut Remote,
        changed: &[RelPath],
        committed: &BTreeMap<RelPath, Entry>,
    ) -> Result<Option<BTreeSet<RelPath>>, Error> {
        let (workspace, baseline) = (&self.workspace, &self.pair.baseline);
        let (mut shared, mut objects) = (BTreeSet::new(), Vec::new());
        for (at, theirs) in remote.survey.repositories.iter().enumerate() {
            let (path, top) = (&theirs.history.path, self.shown.join(&theirs.history.path));
            let Some(repo) = workspace.repo(path) else {
                if baseline.repo(path).is_none() && at < report::MAX_NAMED {
                    let why = "there is no repository here, and a box's own is never fetched";
                    self.log.find(report::left_in_box(
                        "the commits",
                        &top,
                        why,
                        "run `git init` there, and pull again",
                    ));
                }
                continue;
            };
            let sides = Histories { ours: &repo.history, theirs, base: baseline.repo(path) };
            match (request_objects(repo, sides)?, &theirs.git_error) {
                (Some(_), Some(why)) => {
                    self.log.find(report::left_in_box("the commits", &top, why, "mend that, and pull again"))
                }
                (request, _) => {
                    shared.insert(path.clone());
                    objects.extend(request.map(|request| (repo, request)));
                }
            }
        }

        // A dry run fetches only the files whose content its plan goes by.
        let host = &workspace.tree.side;
        let is_needed = |path: &RelPath, state: &State| {
            let is_compared = committed.contains_key(path) || (!workspace.repos.is_empty() && host.get(path).is_some());
            !self.site.dry_run || ignores::is_ignore_file(path) || (is_compared && state.size() <= work::MAX_TEXT_BYTES)
        };
        let listed = changed.iter().filter_map(|path| Some((path, listing::find(&remote.side.items, path)?)));
        let is_wanted = |&(path, state): &(&RelPath, &State)| {
            matches!(state, State::File { .. } | State::Directory)
                && host.get(path) != Some(state)
                && !check::has_git_directory(path)
                && is_needed(path, state)
        };
        let entries: Vec<_> = listed.filter(is_wanted).collect();
        let fetch = Fetch { site: self.site, workspace: self.shown, entries: &entries, objects: &objects };
        let Some(received) = fetch.run(&mut remote.client.channel, &mut self.staging, self.log)? else {
            return Ok(None);
        };

        let missing = entries
            .iter()
            .zip(&received.has_arrived)
            .filter(|((_, state), has_arrived)| !**has_arrived && state.is_content());
        let missing = missing.map(|((path, _), _)| (RelPath::clone(path), Some(State::Unknown)));
        let newer = received.newer.into_iter().map(|(at, state)| (entries[at].0.clone(), Some(state)));
        let updates = missing.chain(newer).collect();
        remote.side.amend(updates);
        Ok(Some(shared))
    }

    fn plan_refs(&mut self, theirs: &[&Repository], observed: &mut Observed) -> Result<(), Error> {
        let Workspace { tree, repos, rules, .. } = &mut self.workspace;
        let (baseline, known) = (&self.pair.baseline, KeptBack::load(&self.host.state)?);
        let (kept_back, committed_ignored) = Default::default();
        let mut observer =
            commits::Observer { tree, rules, remote: &observed.remote, known: &known, kept_back, committed_ignored };
        for repo in repos.iter() {
            let Some(theirs) = theirs.iter().find(|theirs| theirs.history.path == repo.history.path) else { continue };
            let sides = Histories { ours: &repo.history, theirs, base: baseline.repo(&repo.history.path) };
            observed.repos.push(pull_refs::plan(sides, &observer.facts(repo, sides, &self.label)?, &self.label));
        }
        (observed.kept_back, observed.committed_ignored) = (observer.kept_back, observer.committed_ignored);

        for plan in observed.repos.iter().filter(|plan| plan.files != Files::Merge) {
            let [now, was] = [&observed.remote.items, &baseline.items]
                .map(|items| listing::below(items, &plan.path, |item| item.path.as_bytes()));
            if now != was {
                self.log.receipt.faults.extend(report::files_left(&self.shown.join(&plan.path), plan));
            }
        }
        for plan in observed.repos.iter().filter(|plan| plan.files == Files::FromCommit) {
            if let Some((repo, commit)) = self.workspace.repo(&plan.path).zip(plan.commit.as_ref()) {
                commits::take_files_from(repo, commit, &baseline.items, &mut observed.remote, &mut self.staging)?;
            }
        }
        Ok(())
    }

    fn observe_work(
        &mut self,
        theirs: &[&Repository],
        mut committed: BTreeMap<RelPath, Entry>,
        observed: &mut Observed,
    ) -> Result<(), Error> {
        let mut paths = self.changed_paths(&observed.remote);
        if observed.repos.iter().any(|plan| plan.files == Files::FromCommit) {
            let mut prober = Prober::new(&mut self.workspace.tree);
            paths.iter().for_each(|path| prober.read_around(path, &observed.remote, &self.label));
            committed.extend(work::committed(&self.workspace.repos, paths.iter())?);
        }
        let Workspace { tree, repos, .. } = &mut self.workspace;
        paths.retain(|path| {
            let stays = plan::repo_at(&observed.repos, path).is_some_and(|repo| repo.files == Files::Stay);
            let ours = tree.side.get(path);
            !stays && ours != observed.remote.get(path) && (ours.is_some() || committed.contains_key(path))
        });
        let pending = self.pair.baseline.pending.iter().map(|one| &one.path);
        let paths: BTreeSet<_> = paths.iter().chain(&observed.lost).chain(pending).collect();
        let box_commits =
            theirs.iter().filter_map(|one| Some((one.history.path.clone(), one.history.commit()?.clone())));
        let observer = work::Observer {
            tree,
            repos,
            remote: &observed.remote,
            staging: &mut self.staging,
            scratch: &self.host.scratch,
            committed: &committed,
            box_commits: box_commits.collect(),
            as_cloned: &self.pair.as_cloned,
        };
        observed.work = observer.observe(paths.into_iter())?;
        Ok(())
    }

    /// Puts into the box's listing, and into staging, the accepted versions that only the host still has. Returns those
    /// that the box's present workspace never had.
    fn stage_accepted(&mut self, remote: &mut Side, is_live: bool) -> Result<BTreeSet<RelPath>, Error> {
        let (baseline, store, tree) = (&self.pair.baseline, self.pair.pending_store(), &mut self.workspace.tree);
        let (mut is_accepted, mut newest) = (self.filter.accepted(), BTreeMap::new());
        for one in baseline.pending.iter().filter(|one| !one.is_settled(&tree.side) && is_accepted(&one.path, false)) {
            // What the box has changed since is newer than what is stored.
            if !is_live || (one.is_orphan && remote.get(&one.path) == listing::find(&baseline.items, &one.path)) {
                newest.insert(&one.path, one);
            }
        }
        for one in newest.values() {
            store.stage(one, tree, &mut self.staging)?;
        }
        remote.amend(newest.values().map(|one| (one.path.clone(), one.theirs.clone())).collect());
        newest.keys().for_each(|path| Prober::new(tree).read_around(path, remote, &self.label));
        Ok(newest.into_values().filter(|one| one.is_orphan).map(|one| one.path.clone()).collect())
    }

    /// Plans the files, checks the plan, and applies it unless this is a dry run.
    fn finish(&mut self, mut observed: Observed, must_save_first: bool) -> Result<(), Error> {
        let orphans = self.stage_accepted(&mut observed.remote, observed.is_live)?;
        let Observed { remote, repos, work, lost, mut kept_back, committed_ignored, is_live } = observed;
        let (workspace, baseline, host) = (&self.workspace, &self.pair.baseline, &self.workspace.tree.side);
        let (filter, label) = (self.filter, &self.label);
        let input = Input {
            host,
            remote: &remote,
            baseline,
            repos: &repos,
            work: &work,
            lost: &lost,
            orphans: &orphans,
            filter,
            label,
            is_live,
        };
        let plan = plan::plan(&input);

        let unsafe_rules = if plan.changes.is_empty() {
            Default::default()
        } else {
            observe::git_programs::unsafe_rules(self.site, workspace)
        };
        let review = observe::settings::review_rules(
            self.site,
            workspace,
            &self.staging,
            &plan.changes,
            &self.own_programs,
            committed_ignored,
        );
        let CheckedPull { checked, update, unsafe_entries } = check::pull(plan, host, &remote, &unsafe_rules, &review);

        let mut notes = Notes::default();
        unsafe_entries.iter().for_each(|(path, why)| notes.add(Cause::Unsafe((*why).into()), self.shown.join(path)));
        self.log.receipt.faults.extend(notes.faults());
        let differs = |item: &&Item| {
            item.state.is_content()
                && listing::find(&baseline.items, &item.path) != Some(&item.state)
                && host.get(&item.path) != Some(&item.state)
        };
        report::count_unchanged(&remote.items, remote.items.iter().filter(differs).count(), self.log);
        drop(remote);

        let applied = observe::settings::incoming_rules(&self.staging, checked.changes());
        let rules = &workspace.rules;
        kept_back
            .add_rules(rules, rules.with_files(&self.host.path, applied.iter().map(|(path, text)| (path, &text[..]))));

        let result = if self.site.dry_run {
            let outcomes = vec![Outcome::Done; checked.changes().len()];
            report::count(self.shown, checked.changes(), &outcomes, "", self.log);
            for plan in &repos {
                let is_switched =
                    |head: &&_| workspace.repo(&plan.path).is_some_and(|repo| repo.history.head != **head);
                report::count_refs(&plan.path, &plan.moves, Some(&plan.head).filter(is_switched), self.log);
                self.log.receipt.faults.extend(report::kept_refs(self.shown, plan));
            }
            self.pair.baseline.record(Direction::Pull, &update, checked.changes(), &outcomes);
            Ok(())
        } else {
            let Self { site, host, workspace, pair, shown, staging, log, .. } = self;
            let pull = Pull {
                site,
                host,
                workspace,
                pair,
                shown,
                staging,
                repos: &repos,
                work: &work,
                kept_back,
                must_save_first,
            };
            pull.apply(&checked, update, log)
        };
        self.log.receipt.faults.extend(report::pending(
            self.shown,
            &self.pair.baseline.pending,
            &self.pair.pending_store(),
        ));
        self.host.save_cache(&mut self.workspace.tree);
        result
    }
}

fn request_objects(repo: &Repo<'_>, sides: Histories<'_>) -> Result<Option<ObjectRequest>, Error> {
    if sides.moved().count() > MAX_MOVED_REFS {
        return Err(ErrorCode::Refused.because(format!(
            "the box has moved more than {MAX_MOVED_REFS} branches and tags of {}; pull its work with --branch",
            repo.top
        )));
    }
    let theirs = &sides.theirs.history;
    let shared = sides.base.iter().flat_map(|base| base.history.tips()).chain(theirs.tips());
    repo.request(sides.tips().chain(theirs.commit()).chain(&sides.theirs.stashes), shared)
}
