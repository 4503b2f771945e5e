//! The host's side of `push`: plan, check, store the intent, let the box apply, and record.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{Connect, CopyResult, Endpoint, ProgressSink, RemoteSink};
use boxhome_fs::{AbsPath, Code, Error, ErrorCode, Fault, RelPath, escape, text};

use crate::baseline::{self, ConflictReason, Direction, PushIntent};
use crate::git::{Git, GitFileSource, GitFiles, Repo, RepoExport, filters};
use crate::kept_back::KeptBack;
use crate::listing::{self, SyncSide};
use crate::messages::{ApplyResult, Oid, PathChange, PathState, PushHeader, PushResult};
use crate::observe::{FilteredFiles, UnlistedReader, outgoing};
use crate::plan::{self, OpaqueLookup, PushInput, PushPlan, PushRefsInput, RepoPushPlan, push_refs};
use crate::scan::Workspace;
use crate::send::SyncSender;
use crate::session::{BothListings, HostWorkspace, NoBaseline, Remote, SyncPair, SyncTarget};
use crate::{Filter, Log, PushMessage, PushOptions, Result, check, report, store};

const PULL_FIRST: &str = "pull first, or overwrite it with --force";

/// Sends the host's changes to the box. The whole push is refused if it would overwrite work there.
pub fn push(
    endpoint: &Endpoint<'_>,
    request: &PushOptions<'_>,
    target: SyncTarget<'_>,
    connect: Connect<'_, PushMessage>,
    log: &mut Log,
) -> Result<()> {
    let filter = Filter::new(request.include, request.exclude, &[])?;
    let root = endpoint.resolve_source(request.dir)?;
    let here = &root.display_path;
    if !root.inode.is_dir() {
        return Err(ErrorCode::Usage.error(format!("{here} is no directory; send a file with `boxhome cp`")));
    }
    let git = Git::find(endpoint.rights()?, endpoint, &root.physical);
    let host = HostWorkspace::open(&git, root.physical.clone(), target.deadline)?;
    let (includes, excludes) = (request.include.to_vec(), request.exclude.to_vec());
    let message = PushMessage { dir: target.operand.into(), includes, excludes };
    let BothListings { mut workspace, remote } = host.list_both(&filter, connect, message)?;
    let mut remote = remote?;
    log.refs = Some(Vec::new());
    log.extend(workspace.faults.drain(..).chain(workspace.rescued.drain(..)));
    log.extend(remote.faults.drain(..).filter(|fault| fault.code == Code::Conflict));

    let known = KeptBack::load(&host, &workspace.repos)?;
    let mut kept_back = outgoing::kept_back(&workspace, &known, &filter)?;
    let filtered = outgoing::substitute_encrypted(&mut workspace, &remote.info.repositories, &filter, &host.scratch)?;
    kept_back.extend(filtered.unsendable.iter().cloned());
    let mut pair = SyncPair::load(&host.state, &workspace, target, &remote)?;
    pair.adopt_checkouts(&workspace, &remote)?;
    observe_unlisted(&mut workspace, &pair);
    let mut unpopulated = pair.unpopulated(&workspace.tree.side, |path| workspace.repo(path).is_some());
    unpopulated.extend(pair.unpopulated(&remote.side, |path| request.force || remote.repository(path).is_some()));
    workspace.repos.retain(|repo| !unpopulated.iter().any(|path| repo.history.path.starts_with(path)));

    let repos =
        workspace.repos.iter().map(|repo| plan_repo(repo, &remote, &pair, request)).collect::<Result<Vec<_>, _>>()?;
    let (baseline, force) = (&pair.baseline, request.force);
    let plan = plan::push::plan(&PushInput {
        host: &workspace.tree.side,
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
        log.extend(report::no_baseline(&pair, here, target.name, advice));
    }
    let there = remote.info.dir.clone();
    let (checked, plan) = checked.map_err(|plan| refuse(&plan, &repos, [here, &there], target.name, log))?;
    let changes = checked.into_changes();
    log.extend(kept_back_warnings(here, &plan.kept_back, &filtered));
    let written = changes.iter().filter(|change| change.writes_content()).count();
    report::count_unchanged(workspace.tree.items(), written + plan.kept_back.len(), log);

    let repos: Vec<_> = workspace.repos.iter().zip(repos).filter(|(_, plan)| plan.changes_something()).collect();
    let count_refs = |log: &mut Log, remote: &Remote| {
        for (_, RepoPushPlan { update, .. }) in &repos {
            for (name, oid) in &update.refs {
                log.moved(&update.path, name.as_str(), oid.as_ref().map(Oid::as_str));
            }
            let old = remote.repository(&update.path).map(|theirs| &theirs.history.head);
            report::count_refs(&update.path, &[], update.head.as_ref().filter(|&head| old != Some(head)), log);
        }
    };
    if endpoint.dry_run {
        count_refs(log, &remote);
        report::count_changes(&there, &changes, &vec![ApplyResult::Done; changes.len()], PULL_FIRST, log);
        return Ok(());
    }

    let mut git_files = Vec::new();
    for (at, (repo, plan)) in repos.iter().enumerate() {
        let (path, depth, box_has_lfs) = (&repo.history.path, request.depth, remote.info.has_lfs);
        let theirs = remote.repository(path);
        let last_synced = pair.baseline.repo(path).filter(|_| theirs.is_some() && !force).map(|base| &base.history);
        let omitted = omitted_paths(repo, [&workspace.tree.side, &remote.side], &changes, &kept_back);
        let export = RepoExport { repo, theirs, last_synced, depth, box_has_lfs, omitted };
        let mut files = export.files(&plan.update, &host.scratch.dir()?.join(at.to_string()))?;
        files.extend(plan.exclude.clone().map(|text| ("info/exclude".into(), GitFileSource::Bytes(text))));
        log.extend(repo_warnings(repo, plan, &files, box_has_lfs));
        git_files.push(files);
    }

    // Without a baseline, the box takes a new pairing, so that no other checkout's baseline matches it any more.
    if pair.no_baseline.is_some() {
        pair.set_pairing(remote.info.next_pairing);
    }
    pair.save()?;
    let pairing = pair.baseline.identity.pairing.map(|pairing| pairing.id).unwrap_or_default();
    let intent = PushIntent { pairing, changes, update: plan.update };
    let has_work = !intent.changes.is_empty() || !repos.is_empty();
    if has_work {
        store::save(&pair.intent_file(), &intent)?;
        pair.has_intent = true;
    }
    let PushIntent { changes, mut update, .. } = intent;

    let updates = repos.iter().map(|(_, plan)| plan.update.clone()).collect();
    let channel = &mut remote.client.channel;
    channel.queue_message(&PushHeader { is_paired: pair.no_baseline.is_none(), force, updates })?;
    channel.queue_list(&changes)?;
    let total = changes.iter().flat_map(|change| &change.to).map(PathState::size).fold(0, u64::saturating_add);
    endpoint.progress.total_bytes.store(total, Relaxed);
    let mut remote_sink = RemoteSink::new(channel);
    let mut sink = ProgressSink::new(&mut remote_sink, None, endpoint.progress);
    let mut sender = SyncSender::new(&mut sink, Direction::Push);
    let is_sent = |change: &&PathChange| matches!(change.to, Some(PathState::File { .. } | PathState::Dir));
    let paths: Vec<_> = changes.iter().filter(is_sent).map(|change| &change.path).collect();
    let flow = sender.send(&mut workspace.tree, &paths, git_files);
    let faults = sender.problems.faults();
    let sent = CopyResult::finish_stream(&mut sink, flow, faults);
    let is_whole = sent.is_success();
    log.result.add(sent);
    if !is_whole {
        return Ok(());
    }

    let PushResult { pairing, has_updated, result } = channel.receive_message()?;
    let mut outcomes: Vec<ApplyResult> = channel.receive_list()?;
    // Closing the channel lets the box exit while the baseline is written.
    let _ = channel.close_output();
    outcomes.resize(changes.len(), ApplyResult::Skipped);
    report::count_changes(&there, &changes, &outcomes, PULL_FIRST, log);
    let CopyResult { faults, error, .. } = result.sanitized();
    let is_recorded = error.is_none();
    log.result.add(CopyResult { faults, error, ..CopyResult::default() });
    if has_updated {
        count_refs(log, &remote);
    } else {
        update.repos.clear();
    }
    // After an error, the next run uses the stored intent to find out what was applied.
    if is_recorded {
        pair.is_changed = has_work || pair.baseline.differs_from(&update);
        pair.baseline.record(Direction::Push, &update, &baseline::applied(&changes, &outcomes));
        pair.set_pairing(Some(pairing));
        pair.save()?;
    }
    host.save_cache(&mut workspace.tree);
    let mut is_included = filter.included();
    let is_released = |name: &AbsPath| {
        let Ok(inside) = name.strip_prefix(&host.path) else { return false };
        RelPath::new(inside.as_os_str().as_encoded_bytes()).is_ok_and(|inside| is_included(&inside, name.is_dir()))
    };
    KeptBack::release(&host, &workspace.repos, &known.names.into_iter().filter(is_released).collect())
}

/// Looks up the baseline's paths that are no longer listed, since they may only be ignored, and the pending paths.
fn observe_unlisted(workspace: &mut Workspace<'_>, pair: &SyncPair) {
    let pairs = listing::zip_by_path(workspace.tree.items(), &pair.baseline.items);
    let paths: Vec<_> = pairs.filter(|(_, now, _)| now.is_none()).map(|(path, ..)| path.clone()).collect();
    let mut reader = UnlistedReader::new(&mut workspace.tree);
    paths.iter().for_each(|path| reader.peek(path));
    reader.read_pending(&pair.baseline.pending);
}

fn plan_repo(repo: &Repo<'_>, remote: &Remote, pair: &SyncPair, request: &PushOptions<'_>) -> Result<RepoPushPlan> {
    let (path, own_shallow) = (&repo.history.path, repo.shallow());
    let theirs = remote.repository(path);
    let is_shallow = match theirs.filter(|theirs| theirs.history.tips().next().is_some()) {
        Some(theirs) => theirs.shallow.iter().any(|oid| !own_shallow.contains(oid)),
        None => request.depth.is_some(),
    };
    let (base, exclude) = (pair.baseline.repo(path), &repo.exclude());
    let input = PushRefsInput { ours: &repo.history, theirs, base, exclude, is_shallow, force: request.force };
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
    sides: [&SyncSide; 2],
    changes: &[PathChange],
    kept_back: &BTreeSet<RelPath>,
) -> BTreeSet<RelPath> {
    if kept_back.is_empty() && !sides.iter().flat_map(|side| &side.items).any(|item| item.state == PathState::Sparse) {
        return BTreeSet::new();
    }
    let (mut here, mut there) = (OpaqueLookup::default(), OpaqueLookup::default());
    let mut is_left_out = |inside: &RelPath| {
        let path = repo.history.path.join(inside);
        let (ours, theirs) = (here.state(sides[0], &path), there.state(sides[1], &path));
        let is_sparse = ours == Some(&PathState::Sparse) || theirs == Some(&PathState::Sparse);
        let is_written = listing::contains(changes, &path);
        (is_sparse || kept_back.contains(&path)) && !is_written && matches!(theirs, None | Some(PathState::Sparse))
    };
    repo.index.paths().filter(|inside| repo.index.get(inside).is_some() && is_left_out(inside)).collect()
}

/// Reports each conflict, and returns the error for the whole push. `here` and `there` are the two workspaces.
fn refuse(plan: &PushPlan, repos: &[RepoPushPlan], [here, there]: [&AbsPath; 2], name: &str, log: &mut Log) -> Error {
    let overwrites = |path: &RelPath, why: String, advice: &str| {
        let path = there.join(path);
        report::conflict(&path, format!("a push would overwrite work at {path}"), why, advice)
    };
    let reasons = repos.iter().flat_map(|repo| repo.conflicts.iter().map(|why| (&repo.update.path, why)));
    let of_repos = reasons.map(|(path, why)| overwrites(path, format!("in the box, {why}"), PULL_FIRST));
    let of_files = plan.conflicts.iter().map(|(change, reason)| {
        let (why, advice) = match reason {
            ConflictReason::Blocked(path) => (format!("the box's {} is in the way", escape(path.as_ref())), PULL_FIRST),
            ConflictReason::Alias(path) => {
                let advice = "rename one, or leave it out with --exclude";
                (format!("the box's filesystem takes it for {}", escape(path.as_ref())), advice)
            }
            ConflictReason::DatabaseInUse => {
                let advice = "stop the program that has it open, or leave it out with --exclude";
                ("this database is in use in the box".into(), advice)
            }
            ConflictReason::BothChanged if change.from.is_none() => ("the box has deleted it".into(), PULL_FIRST),
            ConflictReason::BothChanged => ("the box has another version of it".into(), PULL_FIRST),
        };
        overwrites(&change.path, why, advice)
    });
    let of_pending = plan.unsettled.iter().filter_map(|entry| {
        let advice = format!("take what you want from {}, and delete it", here.join(entry.copy()?));
        Some(overwrites(&entry.path, "its conflict has not been settled".into(), &advice))
    });
    let all: Vec<_> = of_repos.chain(of_files).chain(of_pending).collect();
    let count = text::count(all.len() as u64, "conflict", "conflicts");
    let (state, advice) = match all.len() == plan.unsettled.len() {
        true => ("that is still in conflict with this side's", "settle that first, or overwrite it with --force"),
        false => ("that has not been pulled", PULL_FIRST),
    };
    log.extend(report::capped(all.into_iter()));
    let why = format!("refusing to push, since {there} in {name} has work {state} ({count}); {advice}");
    ErrorCode::Refused.error(why)
}

fn kept_back_warnings(here: &AbsPath, kept_back: &[RelPath], filtered: &FilteredFiles) -> Vec<Fault> {
    let warn = |paths: Vec<&RelPath>, why: &str, condition: &str| {
        let advice = format!("{condition}, push with --include {}", report::glob_for(paths.first()?));
        let what = format!("kept back {}", report::path_list(paths.iter().copied()));
        Some(report::warning(Code::SkippedPath, &here.join(paths[0]), what, why, advice))
    };
    let unignored = kept_back.iter().filter(|path| !filtered.unsendable.contains(path)).collect();
    let why = "git ignored it until a box changed a .gitignore or committed that name";
    let of_ignored = warn(unignored, why, "if it is not private");
    let unlocked = kept_back.iter().filter(|path| filtered.unlocked_in_box.contains(path)).collect();
    let of_unlocked = warn(unlocked, "the repository encrypts it", "if the box is to read it");
    let of_filters = filtered.by_filter.iter().map(|(name, (first, count))| {
        let (files, filter) = (text::count(*count, "file", "files"), escape(name));
        let (how, advice) = if filters::encrypts(name) {
            let advice = "if the box is to read them, push with --include; its commits of them are then not merged";
            ("only as the index has them, encrypted", advice)
        } else {
            ("without their filter", "set that filter up in the box, or its commits of them are not merged")
        };
        let why = format!("the box's git lacks the filter `{filter}`");
        report::warning(Code::UnsupportedOperation, &here.join(first), format!("sent {files} {how}"), why, advice)
    });
    of_ignored.into_iter().chain(of_unlocked).chain(of_filters).collect()
}

/// Returns warnings about the ways in which the box's repository will differ from the host's.
fn repo_warnings(repo: &Repo<'_>, plan: &RepoPushPlan, files: &GitFiles, box_has_lfs: bool) -> Vec<Fault> {
    let top = &repo.top;
    let mid_merge = (plan.update.head.is_some() && repo.is_mid_merge()).then(|| {
        let what = format!("left the merge or rebase that is under way in {top} here");
        let why = "the box has its files and its index, and cannot finish it";
        report::warning(Code::SkippedRef, top, what, why, "finish it here, and push again")
    });
    let without_lfs = (!box_has_lfs && files.iter().any(|(name, _)| name.starts_with("lfs/"))).then(|| {
        let why = "the box has no git-lfs, so git there takes the large files for changed, and its commits of them are \
                   not merged";
        let advice = "install git-lfs in the box, and run `git lfs install` there";
        let what = format!("sent the LFS content of {top}, and no filter");
        report::warning(Code::UnsupportedOperation, top, what, why, advice)
    });
    mid_merge.into_iter().chain(without_lfs).collect()
}
