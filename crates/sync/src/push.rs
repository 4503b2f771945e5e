//! The host's side of `push`: plan, check, store the intent, let the box apply, and record.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::channel_stream::RemoteSink;
use boxhome_copy::{Connect, CopyResult, Endpoint, ProgressSink};
use boxhome_fs::{AbsPath, Code, Error, ErrorCode, Fault, RelPath, escape, text};

use crate::baseline::{ConflictReason, Direction, PushIntent};
use crate::git::export::RepoExport;
use crate::git::{Git, Repo, filters};
use crate::kept_back::KeptBack;
use crate::log::Log;
use crate::messages::{ApplyResult, Oid, PathChange, PathState, PushHeader, PushResult};
use crate::observe::UnlistedReader;
use crate::observe::outgoing::{self, FilteredFiles};
use crate::options::{PushMessage, PushOptions};
use crate::plan::merge::OpaqueLookup;
use crate::plan::push as plan;
use crate::plan::push::PushPlan;
use crate::plan::push_refs::{self, RepoPushPlan};
use crate::scan::Workspace;
use crate::send::{GitFileSource, GitFiles, SyncSender};
use crate::session::{BothListings, HostWorkspace, NoBaseline, Remote, SyncPair, SyncTarget};
use crate::{Filter, check, listing, report, store};

const PULL_FIRST: &str = "pull first, or overwrite it with --force";

/// Sends the host's changes to the box. The whole push is refused if it would overwrite work there.
pub fn push(
    site: &Endpoint<'_>,
    request: &PushOptions<'_>,
    target: SyncTarget<'_>,
    connect: Connect<'_, PushMessage>,
    log: &mut Log,
) -> Result<(), Error> {
    let filter = Filter::new(request.include, request.exclude, &[])?;
    let root = site.resolve_source(request.dir)?;
    if !root.inode.is_dir() {
        return Err(
            ErrorCode::Usage.error(format!("{} is no directory; send a file with `boxhome cp`", root.display_path))
        );
    }
    let git = Git::find(site.rights()?, site, &root.physical);
    let host = HostWorkspace::open(&git, root.physical.clone(), target.deadline)?;
    let (includes, excludes) = (request.include.to_vec(), request.exclude.to_vec());
    let BothListings { mut workspace, rescued, remote } =
        host.list_both(&filter, connect, PushMessage { dir: target.operand.into(), includes, excludes })?;
    let mut remote = remote?;
    log.refs = Some(Vec::new());
    log.receipt.faults.extend(workspace.notes.faults().into_iter().chain(rescued));
    log.receipt.faults.extend(remote.faults.drain(..).filter(|fault| fault.code == Code::Conflict));

    let known = KeptBack::load(&host, &workspace.repos)?;
    let mut kept_back = outgoing::kept_back(&workspace, &known, &filter)?;
    let filtered = outgoing::substitute_encrypted(&mut workspace, &remote.info.repositories, &filter, &host.scratch)?;
    kept_back.extend(filtered.unsendable.iter().cloned());
    let mut pair = SyncPair::load(&host, &workspace, target, &remote)?;
    pair.adopt_checkouts(&workspace, &remote)?;
    observe_unlisted(&mut workspace, &pair);
    let mut unpopulated = pair.unpopulated(&workspace.tree.side, |path| workspace.repo(path).is_some());
    unpopulated.extend(pair.unpopulated(&remote.side, |path| request.force || remote.repository(path).is_some()));
    workspace.repos.retain(|repo| !unpopulated.iter().any(|path| repo.history.path.starts_with(path)));

    let repos =
        workspace.repos.iter().map(|repo| plan_repo(repo, &remote, &pair, request)).collect::<Result<Vec<_>, _>>()?;
    let (host_side, baseline, force) = (&workspace.tree.side, &pair.baseline, request.force);
    let plan = plan::plan(&plan::PushInput {
        host: host_side,
        remote: &remote.side,
        baseline,
        repos: &repos,
        kept_back: &kept_back,
        unpopulated: &unpopulated,
        filter: &filter,
        force,
    });
    let checked = check::push(plan, repos.iter().any(|repo| !repo.conflicts.is_empty()));
    if checked.is_err() || (matches!(pair.no_baseline, Some(NoBaseline::Unusable(_))) && !remote.side.items.is_empty())
    {
        let advice =
            "no work of the box's is deleted or overwritten without --force; a push or pull that ends makes a new one";
        log.receipt.faults.extend(report::no_baseline(&pair, &root.display_path, target.name, advice));
    }
    let there = remote.info.directory.clone();
    let (checked, plan) = checked.map_err(|plan| refuse(&plan, &repos, [&root.display_path, &there], target, log))?;
    let changes = checked.into_changes();
    log.receipt.faults.extend(kept_back_warnings(&root.display_path, &plan.kept_back, &filtered));
    report::count_unchanged(
        workspace.tree.items(),
        changes.iter().filter(|change| change.to.as_ref().is_some_and(PathState::is_content)).count()
            + plan.kept_back.len(),
        log,
    );

    let repos: Vec<_> = workspace.repos.iter().zip(repos).filter(|(_, plan)| plan.changes_something()).collect();
    let count_refs = |log: &mut Log, remote: &Remote| {
        for (_, RepoPushPlan { update, .. }) in &repos {
            update.refs.iter().for_each(|(name, oid)| {
                log.moved(report::ref_change(&update.path, name.as_str(), oid.as_ref().map(Oid::as_str)))
            });
            let is_switched =
                |head: &&_| remote.repository(&update.path).is_none_or(|theirs| theirs.history.head != **head);
            report::count_refs(&update.path, &[], update.head.as_ref().filter(is_switched), log);
        }
    };
    if site.dry_run {
        count_refs(log, &remote);
        report::count_changes(&there, &changes, &vec![ApplyResult::Done; changes.len()], PULL_FIRST, log);
        return Ok(());
    }

    let mut git_files = Vec::new();
    for (at, (repo, plan)) in repos.iter().enumerate() {
        let theirs = remote.repository(&repo.history.path);
        let last_synced =
            pair.baseline.repo(&repo.history.path).filter(|_| theirs.is_some() && !force).map(|base| &base.history);
        let omitted = omitted_paths(repo, &workspace, &remote, &changes, &kept_back);
        let export =
            RepoExport { repo, theirs, last_synced, depth: request.depth, box_has_lfs: remote.info.has_lfs, omitted };
        let mut files = export.files(&plan.update, &host.scratch.directory()?.join(at.to_string()))?;
        files.extend(plan.exclude.clone().map(|text| ("info/exclude".into(), GitFileSource::Bytes(text))));
        log.receipt.faults.extend(repo_warnings(repo, plan, &files, remote.info.has_lfs));
        git_files.push(files);
    }

    // Without a baseline, the box takes a new pairing, so that no other checkout's baseline matches it any more.
    if pair.no_baseline.is_some() {
        pair.set_pairing(remote.info.next_pairing);
    }
    pair.save()?;
    let intent = PushIntent {
        pairing: pair.baseline.identity.pairing.map(|pairing| pairing.id).unwrap_or_default(),
        changes,
        update: plan.update,
    };
    let has_work = !intent.changes.is_empty() || !repos.is_empty();
    if has_work {
        store::save(&pair.intent_file(), &intent)?;
        pair.has_intent = true;
    }
    let PushIntent { changes, mut update, .. } = intent;

    let header = PushHeader {
        is_paired: pair.no_baseline.is_none(),
        force,
        updates: repos.iter().map(|(_, plan)| plan.update.clone()).collect(),
    };
    let channel = &mut remote.client.channel;
    channel.queue_message(&header)?;
    channel.queue_list(&changes)?;
    site.progress
        .total_bytes
        .store(changes.iter().flat_map(|change| &change.to).map(PathState::size).fold(0, u64::saturating_add), Relaxed);
    let mut sink = RemoteSink::new(channel);
    let mut gate = ProgressSink::new(&mut sink, None, site.progress);
    let mut sender = SyncSender::new(&mut gate, Direction::Push);
    let is_sent = |change: &&PathChange| matches!(change.to, Some(PathState::File { .. } | PathState::Directory));
    let flow = sender.send(&mut workspace.tree, changes.iter().filter(is_sent).map(|change| &change.path), git_files);
    let faults = sender.notes.faults();
    let receipt = CopyResult::finish_stream(&mut gate, flow, faults);
    let is_whole = receipt.is_success();
    log.receipt.add(receipt);
    if !is_whole {
        return Ok(());
    }

    let (PushResult { pairing, has_updated, receipt }, mut outcomes): (_, Vec<ApplyResult>) =
        (channel.receive_message()?, channel.receive_list()?);
    // Closing the channel lets the box exit while the baseline is written.
    let _ = channel.close_output();
    outcomes.resize(changes.len(), ApplyResult::Skipped);
    report::count_changes(&there, &changes, &outcomes, PULL_FIRST, log);
    let CopyResult { faults, error, .. } = receipt.sanitized();
    let is_recorded = error.is_none();
    log.receipt.add(CopyResult { faults, error, ..CopyResult::default() });
    if has_updated {
        count_refs(log, &remote);
    } else {
        update.repos.clear();
    }
    // After an error, the next run uses the stored intent to find out what was applied.
    if is_recorded {
        pair.is_changed = has_work || pair.baseline.differs_from(&update);
        pair.baseline.record(Direction::Push, &update, &changes, &outcomes);
        pair.set_pairing(Some(pairing));
        pair.save()?;
    }
    host.save_cache(&mut workspace.tree);
    let mut is_included = filter.included();
    let is_released = |name: &AbsPath| {
        let inside = name
            .strip_prefix(&host.path)
            .ok()
            .and_then(|inside| RelPath::new(inside.as_os_str().as_encoded_bytes()).ok());
        inside.is_some_and(|inside| is_included(&inside, name.is_dir()))
    };
    KeptBack::release(&host, &workspace.repos, &known.names.into_iter().filter(is_released).collect())
}

/// Looks up the baseline's paths that are no longer listed, since they may only be ignored, and the pending paths.
fn observe_unlisted(workspace: &mut Workspace<'_>, pair: &SyncPair) {
    let unlisted =
        listing::zip_by_path(workspace.tree.items(), &pair.baseline.items).filter(|(_, now, _)| now.is_none());
    let paths: Vec<_> = unlisted.map(|(path, ..)| path.clone()).collect();
    let mut prober = UnlistedReader::new(&mut workspace.tree);
    paths.iter().for_each(|path| prober.peek(path));
    prober.read_pending(&pair.baseline.pending);
}

fn plan_repo(
    repo: &Repo<'_>,
    remote: &Remote,
    pair: &SyncPair,
    request: &PushOptions<'_>,
) -> Result<RepoPushPlan, Error> {
    let (path, own_shallow) = (&repo.history.path, repo.shallow());
    let theirs = remote.repository(path);
    let is_shallow = match theirs.filter(|theirs| theirs.history.tips().next().is_some()) {
        Some(theirs) => theirs.shallow.iter().any(|oid| !own_shallow.contains(oid)),
        None => request.depth.is_some(),
    };
    let (base, exclude) = (pair.baseline.repo(path), &repo.exclude());
    let input =
        push_refs::PushRefsInput { ours: &repo.history, theirs, base, exclude, is_shallow, force: request.force };
    let mut plan = push_refs::plan(input, &repo.ancestry(input.ancestry_queries())?);
    if plan.update.head.is_some() {
        plan.base.staged = repo.staged_entries()?;
    }
    Ok(plan)
}

/// Returns the tracked paths that the box will have no file for, because a sparse checkout on either side leaves them
/// out or because they are kept back. The paths are relative to the repository's top.
fn omitted_paths(
    repo: &Repo<'_>,
    workspace: &Workspace<'_>,
    remote: &Remote,
    changes: &[PathChange],
    kept_back: &BTreeSet<RelPath>,
) -> BTreeSet<RelPath> {
    let sides = [&workspace.tree.side, &remote.side];
    if kept_back.is_empty() && !sides.iter().flat_map(|side| &side.items).any(|item| item.state == PathState::Sparse) {
        return BTreeSet::new();
    }
    let (mut here, mut there) = (OpaqueLookup::default(), OpaqueLookup::default());
    let mut is_left_out = |inside: &RelPath| {
        let path = repo.history.path.join(inside);
        let (ours, theirs) = (here.state(sides[0], &path), there.state(sides[1], &path));
        let is_sparse = ours == Some(&PathState::Sparse) || theirs == Some(&PathState::Sparse);
        let is_written = changes.binary_search_by(|change| change.path.cmp(&path)).is_ok();
        (is_sparse || kept_back.contains(&path)) && !is_written && matches!(theirs, None | Some(PathState::Sparse))
    };
    let tracked =
        repo.index.paths_below(&RelPath::default()).filter_map(|path| RelPath::new(path).ok()).collect::<Vec<_>>();
    tracked.into_iter().filter(|inside| repo.index.get(inside).is_some() && is_left_out(inside)).collect()
}

/// Reports each conflict, and returns the error for the whole push. `here` and `there` are the two workspaces.
fn refuse(
    plan: &PushPlan,
    repos: &[RepoPushPlan],
    [here, there]: [&AbsPath; 2],
    target: SyncTarget<'_>,
    log: &mut Log,
) -> Error {
    let overwrites = |path: &RelPath, why: String, advice: String| {
        let path = there.join(path);
        report::conflict(&path, format!("a push would overwrite work at {path}"), why, advice)
    };
    let of_repos = repos.iter().flat_map(|repo| {
        repo.conflicts.iter().map(|why| overwrites(&repo.update.path, format!("in the box, {why}"), PULL_FIRST.into()))
    });
    let of_files = plan.conflicts.iter().map(|(change, reason)| {
        let (why, advice) = match (reason, &change.from) {
            (ConflictReason::Blocked(path), _) => {
                (format!("the box's {} is in the way", escape(path.as_ref())), PULL_FIRST)
            }
            (ConflictReason::Alias(path), _) => (
                format!("the box's filesystem takes it for {}", escape(path.as_ref())),
                "rename one, or leave it out with --exclude",
            ),
            (ConflictReason::DatabaseInUse, _) => (
                "this database is in use in the box".into(),
                "stop the program that has it open, or leave it out with --exclude",
            ),
            (ConflictReason::BothChanged, None) => ("the box has deleted it".into(), PULL_FIRST),
            (ConflictReason::BothChanged, Some(_)) => ("the box has another version of it".into(), PULL_FIRST),
        };
        overwrites(&change.path, why, advice.into())
    });
    let of_pending = plan.unsettled.iter().filter_map(|entry| {
        let advice = format!("take what you want from {}, and delete it", here.join(entry.copy()?));
        Some(overwrites(&entry.path, "its conflict has not been settled".into(), advice))
    });
    let all: Vec<_> = of_repos.chain(of_files).chain(of_pending).collect();
    let count = text::count(all.len() as u64, "conflict", "conflicts");
    let (state, advice) = match all.len() == plan.unsettled.len() {
        true => ("that is still in conflict with this side's", "settle that first, or overwrite it with --force"),
        false => ("that has not been pulled", PULL_FIRST),
    };
    log.receipt.faults.extend(report::capped(all.into_iter()));
    ErrorCode::Refused
        .error(format!("refusing to push, since {there} in {} has work {state} ({count}); {advice}", target.name))
}

fn kept_back_warnings(here: &AbsPath, kept_back: &[RelPath], filtered: &FilteredFiles) -> Vec<Fault> {
    let unignored: Vec<_> = kept_back.iter().filter(|path| !filtered.unsendable.contains(path)).collect();
    let of_ignored = unignored.first().map(|first| {
        let why = "git ignored it until a box changed a .gitignore or committed that name";
        let advice = format!("if it is not private, push with --include {}", report::glob_for(first));
        report::warning(
            Code::SkippedPath,
            &here.join(first),
            format!("kept back {}", report::path_list(unignored.iter().copied())),
            why,
            advice,
        )
    });
    let of_filters = filtered.by_filter.iter().map(|(name, (first, count))| {
        let (files, filter) = (text::count(*count, "file", "files"), escape(name));
        let (what, advice) = match filters::encrypts(name) {
            true => (
                format!("sent {files} only as the index has them, encrypted"),
                "if the box is to read them, push with --include; its commits of them are then not merged",
            ),
            false => (
                format!("sent {files} without their filter"),
                "set that filter up in the box, or its commits of them are not merged",
            ),
        };
        report::warning(
            Code::UnsupportedOperation,
            &here.join(first),
            what,
            format!("the box's git lacks the filter `{filter}`"),
            advice,
        )
    });
    let unlocked: Vec<_> = kept_back.iter().filter(|path| filtered.unlocked_in_box.contains(path)).collect();
    let of_unlocked = unlocked.first().map(|first| {
        let what = format!("kept back {}", report::path_list(unlocked.iter().copied()));
        let advice = format!("if the box is to read it, push with --include {}", report::glob_for(first));
        report::warning(Code::SkippedPath, &here.join(first), what, "the repository encrypts it", advice)
    });
    of_ignored.into_iter().chain(of_unlocked).chain(of_filters).collect()
}

/// Returns warnings about the ways in which the box's repository will differ from the host's.
fn repo_warnings(repo: &Repo<'_>, plan: &RepoPushPlan, files: &GitFiles, box_has_lfs: bool) -> Vec<Fault> {
    let top = &repo.top;
    let midway = (plan.update.head.is_some() && repo.is_mid_merge()).then(|| {
        let what = format!("left the merge or rebase that is under way in {top} here");
        let why = "the box has its files and its index, and cannot finish it";
        report::warning(Code::SkippedRef, top, what, why, "finish it here, and push again")
    });
    let without_lfs = (!box_has_lfs && files.iter().any(|(name, _)| name.starts_with("lfs/"))).then(|| {
        let why = "the box has no git-lfs, so git there takes the large files for changed, and its commits of them are not merged";
        let advice = "install git-lfs in the box, and run `git lfs install` there";
        report::warning(Code::UnsupportedOperation, top, format!("sent the LFS content of {top}, and no filter"), why, advice)
    });
    midway.into_iter().chain(without_lfs).collect()
}
