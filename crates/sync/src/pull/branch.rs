//! `pull --branch`: fetches the box's commits, plus one for its uncommitted work. No file or index changes.

use std::time::SystemTime;

use boxhome_copy::{Connect, Endpoint, SourceKind};
use boxhome_fs::{Error, ErrorCode, RelPath, escape};

use super::fetch::Fetch;
use crate::apply::repos::RepoChange;
use crate::apply::staging::Staging;
use crate::git::index::SUBMODULE_MODE;
use crate::git::refs::{self, RefMove};
use crate::git::{Git, Repo};
use crate::journal::{PullRecord, RECORD, UndoJournal};
use crate::kept_back::KeptBack;
use crate::listing::SyncSide;
use crate::log::Log;
use crate::messages::{BoxRepo, HEADS, Oid, RefName};
use crate::observe::commits;
use crate::options::{PullMessage, PullOptions};
use crate::plan::pull_refs;
use crate::scan::Workspace;
use crate::session::{self, BothListings, HostWorkspace, SyncTarget};
use crate::{Filter, report, store};

const WITHOUT_BRANCH: &str = "pull it without --branch before the box is removed";

pub fn pull(
    site: &Endpoint<'_>,
    request: &PullOptions<'_>,
    target: SyncTarget<'_>,
    connect: Connect<'_, PullMessage>,
    log: &mut Log,
) -> Result<(), Error> {
    let branch = parse_branch(request)?;
    let destination = site.plan(request.dir, SourceKind::Archive)?;
    let git = Git::find(site.rights()?, site, &destination.physical);
    let Some(top) = Repo::locate(&git, &destination.physical, RelPath::default()) else {
        let shown = &destination.placement.base;
        return Err(ErrorCode::Usage
            .error(format!("{shown} is not the top of a git repository; name that, or leave out --branch")));
    };
    if is_checked_out(&top.read()?, &branch)? {
        let name = branch.short();
        return Err(
            ErrorCode::Refused.error(format!("`{name}` is checked out; name another branch, or leave out --branch"))
        );
    }
    let lock_name = store::key(&[branch.as_str().as_bytes()]);
    let host = HostWorkspace::open_with_lock(&git, destination.physical.clone(), &lock_name, target.deadline)?;
    let message = PullMessage { dir: target.operand.into(), excludes: Vec::new(), wants_snapshot: true };
    let BothListings { workspace, rescued, remote } = host.list_both(&Filter::new(&[], &[], &[])?, connect, message)?;
    let (Workspace { mut tree, repos, rules, .. }, mut remote) = (workspace, remote?);
    log.receipt.faults.extend(rescued);

    let failed = |why: &str| {
        let (there, name) = (&remote.info.directory, target.name);
        ErrorCode::Io.error(format!("cannot make a branch of {there} in {name}: {why}; or leave out --branch"))
    };
    let pairs = match_repos(&repos, &remote.info.repositories, log);
    let Some((top, theirs)) = pairs.first() else {
        return Err(failed("it is not the top of a git repository; name that"));
    };
    if let Some(why) = pairs.iter().find_map(|(_, theirs)| theirs.git_error.as_ref()) {
        return Err(failed(why));
    }
    if site.dry_run {
        log.moved(report::ref_change(
            &top.history.path,
            branch.as_str(),
            Some(theirs.history.commit().map_or("", Oid::as_str)),
        ));
        return Ok(());
    }

    let mut objects = Vec::new();
    for &(repo, theirs) in &pairs {
        let tips = theirs.history.commit().into_iter().chain(&theirs.snapshot);
        objects.extend(
            repo.request_objects(tips, theirs.history.tips().chain(repo.history.tips()))?
                .map(|request| (repo, request)),
        );
    }
    let mut staging = Staging::read_only_in(host.scratch.directory()?);
    let fetch = Fetch { site, workspace: &host.path, entries: &[], objects: &objects };
    if fetch.run(&mut remote.client.channel, &mut staging, log)?.is_none() {
        return Ok(());
    }

    let origin = format!("Pulled-From: {}:{}", target.name, escape(remote.info.directory.as_os_str()));
    let (known, (kept_back, committed_ignored)) = (KeptBack::load(&host, &repos)?, Default::default());
    let mut observer = commits::CommitObserver {
        tree: &mut tree,
        rules: &rules,
        remote: &SyncSide::default(),
        known: &known,
        kept_back,
        committed_ignored,
    };
    let mut changes = Vec::new();
    // A submodule goes first, since the top's commit names the submodule's.
    for &(repo, theirs) in pairs.iter().rev() {
        let Some(step) = plan_move(repo, theirs, &branch, &origin, &target.label(), log)? else { continue };
        step.new
            .iter()
            .try_for_each(|new| observer.record_unignored(repo, &repo.diff(repo.history.commit(), new)?).map(drop))?;
        changes.push((repo, RepoChange { path: repo.history.path.clone(), refs: vec![step], ..RepoChange::default() }));
    }
    if changes.is_empty() {
        return Ok(());
    }
    observer.kept_back.store(&host)?;
    changes.iter().try_for_each(|(repo, change)| refs::verify_moves(repo, &change.refs))?;
    let record = PullRecord {
        time: SystemTime::now(),
        box_name: target.name.to_string(),
        created: session::creation_time(&host.path),
        finishes: None,
        changes: Default::default(),
        modes: Vec::new(),
        repos: changes.iter().map(|(_, change)| change.clone()).collect(),
        baseline: None,
    };
    store::save(&UndoJournal::new(&host.state).next().join(RECORD), &record)?;
    for (repo, change) in changes {
        refs::update(repo, &change.refs, "boxhome pull --branch")?;
        report::count_refs(&change.path, &change.refs, None, log);
    }
    Ok(())
}

fn parse_branch(request: &PullOptions<'_>) -> Result<RefName, Error> {
    let typed = request.branch.unwrap_or_default().trim();
    let branch = RefName::parse(format!("{HEADS}{}", typed.strip_prefix(HEADS).unwrap_or(typed)).as_bytes());
    let why = match branch.filter(|branch| !branch.short().starts_with('-') && branch.short() != "HEAD") {
        None => format!("`{}` cannot be a branch's name; see git-check-ref-format(1)", escape(typed)),
        Some(_) if !request.exclude.is_empty() => {
            "--branch takes all that git does not ignore; leave out --exclude".into()
        }
        Some(_) if !request.accept.is_empty() => {
            "--branch changes no file, so it has nothing to accept; leave out --accept".into()
        }
        Some(branch) => return Ok(branch),
    };
    Err(ErrorCode::Usage.error(why))
}

fn is_checked_out(repo: &Repo<'_>, branch: &RefName) -> Result<bool, Error> {
    Ok(repo.history.head.branch() == Some(branch) || repo.busy_branches()?.contains(branch))
}

/// Pairs the top repository of both sides, followed by those that the host's own index has as submodules. The box's
/// other repositories are reported.
fn match_repos<'r, 'a>(ours: &'r [Repo<'a>], theirs: &'r [BoxRepo], log: &mut Log) -> Vec<(&'r Repo<'a>, &'r BoxRepo)> {
    let mut pairs: Vec<(&Repo<'_>, _)> = Vec::new();
    let Some(top) = ours.first().filter(|_| theirs.first().is_some_and(|first| first.history.path.is_empty())) else {
        return pairs;
    };
    for theirs in theirs {
        let path = &theirs.history.path;
        let is_submodule = |above: &Repo<'_>| {
            let entry = path.strip_prefix(&above.history.path).and_then(|inside| above.index.get(&inside));
            entry.is_some_and(|entry| entry.mode == SUBMODULE_MODE)
        };
        let is_ours = path.is_empty() || pairs.iter().any(|(above, _)| is_submodule(above));
        match ours.iter().find(|repo| is_ours && repo.history.path == *path) {
            Some(repo) => pairs.push((repo, theirs)),
            None if log.receipt.faults.len() < report::MAX_NAMED => {
                let why = "it is a repository of its own, and no submodule that is checked out here";
                log.receipt.faults.push(report::left_in_box("the work", &top.top.join(path), why, WITHOUT_BRANCH));
            }
            None => {}
        }
    }
    for (repo, _) in pairs.iter().filter(|(_, theirs)| !theirs.stashes.is_empty()) {
        log.receipt.faults.push(report::left_in_box(
            "the stash",
            &repo.top,
            "--branch writes only that branch",
            WITHOUT_BRANCH,
        ));
    }
    pairs
}

/// Commits the box's uncommitted work, and returns the ref update for that commit. The branch only moves forward, so an
/// earlier pull's commit of uncommitted work becomes a parent.
fn plan_move(
    repo: &Repo<'_>,
    theirs: &BoxRepo,
    branch: &RefName,
    origin: &str,
    label: &str,
    log: &mut Log,
) -> Result<Option<RefMove>, Error> {
    let (old, head) = (repo.history.refs.get(branch), theirs.history.commit());
    let tree = theirs
        .snapshot
        .as_ref()
        .ok_or_else(|| ErrorCode::ConnectionLost.error("the box sent no tree for the branch"))?;
    repo.check_connected(head.into_iter().chain([tree]))?;
    let text_of = |commit: &Oid| repo.git(&["cat-file", "commit", commit.as_str()])?.output(b"");
    let leave = |why, log: &mut Log| {
        log.receipt.faults.push(report::conflict(
            &repo.top,
            format!("did not move `{}` in {}", branch.short(), repo.top),
            why,
            "name another branch",
        ));
        Ok(None)
    };
    let ancestry = repo.ancestry(old.zip(head))?;
    let mut parents: Vec<_> = head.into_iter().collect();
    if let Some(old) = old.filter(|old| !head.is_some_and(|head| ancestry.contains(head, old))) {
        if !text_of(old)?.ends_with(format!("\n{origin}\n").as_bytes()) {
            return leave("it has commits that are not this box's", log);
        }
        parents.retain(|head| !ancestry.contains(old, head));
        parents.insert(0, old);
    }
    let new = match parents[..] {
        [only] if text_of(only)?.starts_with(format!("tree {tree}\n").as_bytes()) => only.clone(),
        _ => {
            let run = repo
                .git(&["commit-tree", tree.as_str()])?
                .args(parents.iter().flat_map(|parent| ["-p", parent.as_str()]));
            run.with_identity().oid(format!("Add the box's uncommitted work\n\n{origin}\n").as_bytes())?
        }
    };
    let is_an_untouched_submodule = !repo.history.path.is_empty() && repo.history.commit() == Some(&new);
    if old == Some(&new) || is_an_untouched_submodule {
        return Ok(None);
    }
    if is_checked_out(repo, branch)? {
        return leave("it is checked out", log);
    }
    let Some(rejection) = commits::check_filters(repo, theirs, &new)? else {
        return Ok(Some(RefMove { name: branch.to_string(), old: old.cloned(), new: Some(new) }));
    };
    let name = format!("{}unfiltered/{new:.10}", pull_refs::kept_prefix(label));
    log.receipt.faults.push(report::kept_ref(&repo.top, branch.as_str(), &name, &rejection));
    let old = refs::list(repo, &[&name])?.remove(&name);
    Ok(Some(RefMove { name, old, new: Some(new) }))
}
