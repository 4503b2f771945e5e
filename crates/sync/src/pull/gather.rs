//! Collects the inputs for a pull's plan: the box's content and commits, the plan for each repository, and the host's
//! own work at the paths that the box has changed.

use std::collections::{BTreeMap, BTreeSet};

use boxhome_fs::{Error, ErrorCode, RelPath};

use super::PullRun;
use super::fetch::Fetch;
use crate::git::Repo;
use crate::git::index::GitEntry;
use crate::kept_back::KeptBack;
use crate::listing::{self, SyncSide};
use crate::messages::{BoxRepo, ObjectRequest, PathState, SyncItem};
use crate::observe::uncommitted::{self, HostWork};
use crate::observe::{UnlistedReader, commits};
use crate::plan::pull::repo_at;
use crate::plan::pull_refs::{self, FileSource, Histories, RepoPullPlan};
use crate::scan::Workspace;
use crate::session::Remote;
use crate::{check, ignores, report};

const MAX_MOVED_REFS: usize = 1000;

/// The inputs of a pull's plan and check that have to be read or fetched.
#[derive(Default)]
pub struct PullFacts {
    pub remote: SyncSide,
    pub repos: Vec<RepoPullPlan>,
    pub changed: Vec<RelPath>,
    pub work: HostWork,
    pub lost: BTreeSet<RelPath>,
    pub unpopulated: Vec<RelPath>,
    /// The paths that the host has to keep back because of the box's commits.
    pub kept_back: KeptBack,
    pub committed_ignored: BTreeSet<RelPath>,
    /// The paths that the checked-out branch's move may change, and that have no uncommitted work.
    pub clean: Vec<RelPath>,
    pub is_live: bool,
}

impl PullRun<'_, '_> {
    /// Fetches and reads the plan's inputs. Returns `None` if the transfer failed, in which case the log says why.
    pub(super) fn gather(&mut self, remote: &mut Remote) -> Result<Option<PullFacts>, Error> {
        let mut changed = self.changed_paths(&remote.side, &self.rewound_repos(remote)?);
        let lost = self.lost_paths(&remote.side);
        let mut committed = self.read_host_state(&changed, &lost, &remote.side)?;
        if self.site.dry_run {
            for (at, repo) in self.workspace.repos.iter_mut().enumerate() {
                repo.quarantine_in(self.host.scratch.directory()?.join(at.to_string()))?;
            }
        }
        let Some(shared) = self.fetch(remote, &changed, &committed)? else { return Ok(None) };

        let unpopulated = self.pair.unpopulated(&remote.side, |path| remote.repository(path).is_some());
        let theirs: Vec<_> =
            remote.info.repositories.iter().filter(|repo| shared.contains(&repo.history.path)).collect();
        let mut facts = PullFacts {
            remote: std::mem::take(&mut remote.side),
            lost,
            unpopulated,
            is_live: true,
            ..PullFacts::default()
        };
        self.plan_refs(&theirs, &mut facts)?;
        if facts.repos.iter().any(|plan| plan.files == FileSource::FromCommit) {
            changed = self.changed_paths(&facts.remote, &[]);
            committed = self.read_host_state(&changed, &facts.lost, &facts.remote)?;
        }
        facts.changed = changed;
        let excluded = self.excluded_from_commits(&facts.repos)?;
        committed.extend(uncommitted::committed_entries(&self.workspace.repos, excluded.iter(), |repo| {
            repo.history.commit()
        })?);
        facts.work = self.observe_work(&theirs, &committed, &excluded, &facts)?;

        let moves = |plan: &RepoPullPlan| {
            self.workspace.repo(&plan.path).is_some_and(|repo| repo.history.commit() != plan.commit.as_ref())
        };
        let is_clean = |path: &&RelPath| {
            repo_at(&facts.repos, path).is_some_and(moves) && !facts.work.uncommitted.contains_key(path)
        };
        facts.clean = facts.changed.iter().chain(&excluded).filter(is_clean).cloned().collect();
        Ok(Some(facts))
    }

    /// Returns the paths that the new commits change and `--exclude` leaves out, and reads their state on the host.
    fn excluded_from_commits(&mut self, plans: &[RepoPullPlan]) -> Result<Vec<RelPath>, Error> {
        let (mut paths, mut is_excluded) = (Vec::new(), self.filter.excluded());
        for plan in plans.iter().filter(|_| !self.filter.excludes.is_empty()) {
            let Some((repo, commit)) = self.workspace.repo(&plan.path).zip(plan.commit.as_ref()) else { continue };
            let changed = repo.diff(repo.history.commit(), commit)?.into_iter().map(|edit| plan.path.join(&edit.path));
            paths.extend(changed.filter(|path| is_excluded(path, false)));
        }
        let mut reader = UnlistedReader::new(&mut self.workspace.tree);
        paths.iter().for_each(|path| reader.read(path));
        Ok(paths)
    }

    /// Returns the repositories in which the host has dropped shared commits while the box has added more. If the
    /// branch then moves forward, the files of the dropped commits have to be fetched again.
    fn rewound_repos(&self, remote: &Remote) -> Result<Vec<RelPath>, Error> {
        let mut rewound = Vec::new();
        for repo in &self.workspace.repos {
            let (path, ours) = (&repo.history.path, repo.history.commit());
            let merged = self.pair.baseline.repo(path).and_then(|base| base.box_commit.as_ref());
            let has_advanced = remote.repository(path).is_some_and(|theirs| theirs.history.commit() != merged);
            if let Some((ours, merged)) = ours.zip(merged).filter(|(ours, merged)| ours != merged && has_advanced) {
                rewound.extend(repo.ancestry([(ours, merged)])?.contains(merged, ours).then(|| path.clone()));
            }
        }
        Ok(rewound)
    }

    /// Returns the paths at which the box differs from the baseline, those that are pending and accepted, and those at
    /// which the box differs from the host in one of the `rewound` repositories.
    fn changed_paths(&self, remote: &SyncSide, rewound: &[RelPath]) -> Vec<RelPath> {
        let (baseline, mut is_excluded, mut is_accepted) =
            (&self.pair.baseline, self.filter.excluded(), self.filter.accepted());
        let differing = |a, b| listing::zip_by_path(a, b).filter(|(_, a, b)| a != b).map(|(path, ..)| path);
        let accepted = baseline.pending.iter().map(|entry| &entry.path).filter(|path| is_accepted(path, false));
        let mut paths: Vec<_> = differing(&remote.items, &baseline.items).chain(accepted).cloned().collect();
        for repo in rewound {
            let [theirs, ours] = [&remote.items, &self.workspace.tree.side.items]
                .map(|items| listing::below(items, repo, |item| item.path.as_bytes()));
            paths.extend(differing(theirs, ours).cloned());
        }
        paths.sort();
        paths.dedup();
        paths.retain(|path| !is_excluded(path, remote.get(path).is_some_and(PathState::is_directory)));
        paths
    }

    /// Returns the paths whose pushed state the box lost when it replaced its workspace with a clone.
    fn lost_paths(&self, remote: &SyncSide) -> BTreeSet<RelPath> {
        let (pushed, host) = (&self.pair.before_clone, &self.workspace.tree.side);
        let is_lost = |SyncItem { path, state }: &&SyncItem| {
            state.is_content() && host.get(path) == Some(state) && remote.get(path) != Some(state)
        };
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

    /// Reads the host's unlisted entries around the changed paths. Returns the entries of its `HEAD` at those paths.
    fn read_host_state(
        &mut self,
        changed: &[RelPath],
        lost: &BTreeSet<RelPath>,
        remote: &SyncSide,
    ) -> Result<BTreeMap<RelPath, GitEntry>, Error> {
        let mut reader = UnlistedReader::new(&mut self.workspace.tree);
        changed.iter().for_each(|path| reader.read_for_write(path, remote, &self.label));
        let pending = self.pair.baseline.pending.iter().map(|entry| &entry.path);
        uncommitted::committed_entries(&self.workspace.repos, changed.iter().chain(lost).chain(pending), |repo| {
            repo.history.commit()
        })
    }

    /// Fetches the changed files and the new objects, and updates the box's listing to what has arrived. Returns the
    /// paths of the repositories whose commits the host now has, or `None` if the transfer failed.
    fn fetch(
        &mut self,
        remote: &mut Remote,
        changed: &[RelPath],
        committed: &BTreeMap<RelPath, GitEntry>,
    ) -> Result<Option<BTreeSet<RelPath>>, Error> {
        let (workspace, baseline) = (&self.workspace, &self.pair.baseline);
        let (mut shared, mut objects, mut left) = (BTreeSet::new(), Vec::new(), Vec::new());
        for theirs in &remote.info.repositories {
            let path = &theirs.history.path;
            let (base, mut leave) = (baseline.repo(path), |why: &str, advice| {
                left.push(report::left_in_box("the commits", &self.shown.join(path), why, advice))
            });
            let Some(repo) = workspace.repo(path) else {
                if base
                    .is_none_or(|base| theirs.history.tips().any(|tip| base.history.tips().all(|known| known != tip)))
                {
                    leave(
                        "there is no repository here, and a box's own is never fetched",
                        "run `git init` there, and pull again",
                    );
                }
                continue;
            };
            match (object_request(repo, Histories { ours: &repo.history, theirs, base })?, &theirs.git_error) {
                (Some(_), Some(why)) => leave(why, "mend that, and pull again"),
                (request, _) => {
                    shared.insert(path.clone());
                    objects.extend(request.map(|request| (repo, request)));
                }
            }
        }
        self.log.receipt.faults.extend(report::capped(left.into_iter()));

        // A dry run fetches only the files whose content its plan depends on.
        let host = &workspace.tree.side;
        let is_needed = |path: &RelPath, state: &PathState| {
            let is_compared = committed.contains_key(path) || (!workspace.repos.is_empty() && host.get(path).is_some());
            !self.site.dry_run
                || ignores::is_ignore_file(path)
                || (is_compared && state.size() <= uncommitted::MAX_TEXT_BYTES)
        };
        let listed = changed.iter().filter_map(|path| Some((path, listing::find(&remote.side.items, path)?)));
        let is_wanted = |&(path, state): &(&RelPath, &PathState)| {
            matches!(state, PathState::File { .. } | PathState::Directory)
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
        let missing = missing.map(|((path, _), _)| (RelPath::clone(path), Some(PathState::Unknown)));
        let newer = received.newer.into_iter().map(|(at, state)| (entries[at].0.clone(), Some(state)));
        let updates = missing.chain(newer).collect();
        remote.side.amend(updates);
        Ok(Some(shared))
    }

    fn plan_refs(&mut self, theirs: &[&BoxRepo], facts: &mut PullFacts) -> Result<(), Error> {
        let Workspace { tree, repos, rules, .. } = &mut self.workspace;
        let (baseline, known) = (&self.pair.baseline, KeptBack::load(self.host, repos)?);
        let (kept_back, committed_ignored) = Default::default();
        let mut observer =
            commits::CommitObserver { tree, rules, remote: &facts.remote, known: &known, kept_back, committed_ignored };
        for repo in repos.iter() {
            let Some(theirs) = theirs.iter().find(|theirs| theirs.history.path == repo.history.path) else { continue };
            let sides = Histories { ours: &repo.history, theirs, base: baseline.repo(&repo.history.path) };
            facts.repos.push(pull_refs::plan(sides, &observer.facts(repo, sides, &self.label)?, &self.label));
        }
        (facts.kept_back, facts.committed_ignored) = (observer.kept_back, observer.committed_ignored);

        for plan in facts.repos.iter().filter(|plan| plan.files != FileSource::Merge) {
            let [now, was] = [&facts.remote.items, &baseline.items]
                .map(|items| listing::below(items, &plan.path, |item| item.path.as_bytes()));
            if now != was {
                self.log.receipt.faults.extend(report::unmerged_files(&self.shown.join(&plan.path), plan));
            }
        }
        for plan in facts.repos.iter().filter(|plan| plan.files == FileSource::FromCommit) {
            if let Some((repo, commit)) = self.workspace.repo(&plan.path).zip(plan.commit.as_ref()) {
                commits::take_files_from(repo, commit, &baseline.items, &mut facts.remote, &mut self.staging)?;
            }
        }
        Ok(())
    }

    fn observe_work(
        &mut self,
        theirs: &[&BoxRepo],
        committed: &BTreeMap<RelPath, GitEntry>,
        excluded: &[RelPath],
        facts: &PullFacts,
    ) -> Result<HostWork, Error> {
        let (Workspace { tree, repos, .. }, baseline) = (&mut self.workspace, &self.pair.baseline);
        let plan_of = |repo: &Repo<'_>| facts.repos.iter().find(|plan| plan.path == repo.history.path);
        // If the host does not end on the box's commit, it has commits of its own since the last merge.
        let merged = |repo: &Repo<'_>| {
            let commit = baseline.repo(&repo.history.path)?.box_commit.as_ref();
            commit.filter(|&commit| {
                Some(commit) != repo.history.commit() && plan_of(repo).is_some_and(|plan| !plan.has_caught_up)
            })
        };
        let mut ahead = BTreeMap::new();
        for (repo, commit) in repos.iter().filter_map(|repo| Some((repo, merged(repo)?))) {
            ahead
                .extend(repo.existing_commits([commit])?.pop_first().map(|commit| (repo.history.path.clone(), commit)));
        }
        let is_compared = |path: &&RelPath| {
            let (stays, ours) = (
                repo_at(&facts.repos, path).is_some_and(|repo| repo.files == FileSource::Unchanged),
                tree.side.get(path),
            );
            !stays
                && ours != facts.remote.get(path)
                && (ours.is_some() || committed.contains_key(path) || !ahead.is_empty())
        };
        let pending = baseline.pending.iter().map(|entry| &entry.path);
        let paths: BTreeSet<_> =
            facts.changed.iter().filter(is_compared).chain(&facts.lost).chain(pending).chain(excluded).collect();
        let box_commits =
            theirs.iter().filter_map(|repo| Some((repo.history.path.clone(), repo.history.commit()?.clone())));
        let observer = uncommitted::WorkObserver {
            committed_then: uncommitted::committed_entries(repos, paths.iter().copied(), |repo| {
                ahead.get(&repo.history.path)
            })?,
            ahead: ahead.keys().cloned().collect(),
            tree,
            repos,
            plans: &facts.repos,
            remote: &facts.remote,
            staging: &mut self.staging,
            scratch: &self.host.scratch,
            committed,
            box_commits: box_commits.collect(),
            as_cloned: &self.pair.as_cloned,
        };
        observer.observe(paths.into_iter())
    }
}

fn object_request(repo: &Repo<'_>, sides: Histories<'_>) -> Result<Option<ObjectRequest>, Error> {
    if sides.moved().count() > MAX_MOVED_REFS {
        return Err(ErrorCode::Refused.error(format!(
            "the box has moved more than {MAX_MOVED_REFS} branches and tags of {}; pull its work with --branch",
            repo.top
        )));
    }
    let theirs = &sides.theirs.history;
    let shared = sides.base.iter().flat_map(|base| base.history.tips()).chain(theirs.tips());
    repo.request_objects(sides.tips().chain(theirs.commit()).chain(&sides.theirs.stashes), shared)
}
