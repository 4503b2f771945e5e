//! `undo`: reverts the last pull of a workspace from its record. It does not need the box.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::SystemTime;

use boxhome_copy::{Endpoint, io_error};
use boxhome_fs::{AbsPath, Code, Error, ErrorCode, Fault, RelPath, Stamp, escape, view};
use boxhome_sys::signals;
use rustix::fs::OFlags;

use crate::apply::repos::{self, LockedRepo, RepoChange};
use crate::apply::staging::Staging;
use crate::apply::{backup, files, rescue};
use crate::git::{Git, Repo, oid_lines, refs};
use crate::journal::{self, FILES, PullRecord, UndoJournal};
use crate::listing::{self, SyncSide};
use crate::lock::WorkspaceLock;
use crate::log::Log;
use crate::log::RecordedPull;
use crate::messages::{ApplyResult, PathChange, PathState};
use crate::plan::undo as plan;
use crate::plan::undo::CurrentRepo;
use crate::session::{self, HostWorkspace};
use crate::tree::WorkTree;
use crate::{check, database, report, store};

const REFLOG_MESSAGE: &str = "boxhome undo";
/// The name, in an undone record, for the files that the undo replaced and the commits that it left without a ref.
const PULLED: &str = "pulled";

/// Reverts the last pull, or lists the pulls that can be undone.
pub fn undo(site: &Endpoint<'_>, dir: Option<&Path>, only_lists: bool, log: &mut Log) -> Result<(), Error> {
    let start = site.resolve_source(dir.unwrap_or(".".as_ref()))?;
    let Some(path) = find_workspace(site, &start.physical)? else {
        return Err(ErrorCode::Usage.error(format!(
            "{} is in no directory that has been pushed or pulled; run this where you ran `boxhome pull`",
            start.display_path
        )));
    };
    let git = Git::find(site.rights()?, site, &path);
    let host = HostWorkspace::open(&git, path, None)?;
    let journal = UndoJournal::new(&host.state);
    // Records for an earlier directory at the same path are skipped.
    let created = session::creation_time(&host.path);
    let load = |directory| Some((UndoJournal::load(&directory).transpose()?, directory));
    let mut records = journal
        .records()
        .into_iter()
        .filter_map(load)
        .filter(|(record, _)| record.as_ref().map_or(true, |record| record.created == created));
    if only_lists {
        let pulls = log.pulls.insert(Vec::new());
        for (record, directory) in records {
            match record {
                Ok(record) => pulls.push(describe(&record)),
                Err(error) => log.receipt.faults.push(report::warning(
                    Code::SkippedPath,
                    &directory,
                    "left out a record".into(),
                    "it cannot be used",
                    error.message,
                )),
            }
        }
        return Ok(());
    }

    let (record, directory) = records
        .next()
        .ok_or_else(|| ErrorCode::Refused.error(format!("{} has no pull that is left to undo", host.path)))?;
    let mut next = Some((record?, directory));
    (log.refs, log.pulls) = (Some(Vec::new()), Some(Vec::new()));
    while let Some((record, directory)) = next.take() {
        log.pulls.get_or_insert_default().push(describe(&record));
        let is_finished =
            UndoRun { site, host: &host, record: &record, directory: &directory, journal: &journal }.run(log)?;
        // An interrupted pull and the one that finished its work are undone together.
        if let Some(name) = record.finishes.as_ref().filter(|_| is_finished)
            && let Some((earlier, directory)) = records.next().filter(|(_, directory)| directory.ends_with(name))
        {
            next = Some((earlier?, directory));
        }
    }
    Ok(())
}

/// Returns the nearest directory, from `start` upwards, that has been pushed or pulled.
fn find_workspace(site: &Endpoint<'_>, start: &AbsPath) -> Result<Option<AbsPath>, Error> {
    for directory in std::iter::successors(Some(start.clone()), AbsPath::parent) {
        let entries = fs::read_dir(store::directory_for(site, &directory)?).into_iter().flatten().flatten();
        let mut names = entries.map(|entry| entry.path());
        if names.any(|name| name.ends_with("undo") || name.extension().is_some_and(|extension| extension == "baseline"))
        {
            return Ok(Some(directory));
        }
    }
    Ok(None)
}

fn describe(record: &PullRecord<'_>) -> RecordedPull {
    RecordedPull {
        time: record.time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs()),
        box_name: record.box_name.clone(),
        files: record.changes.iter().filter(|change| change.touches_content()).count() as u64,
        refs: record.repos.iter().map(|repo| repo.refs.len() as u64).sum(),
        saved_in: None,
    }
}

struct UndoRun<'u, 'a> {
    site: &'a Endpoint<'a>,
    host: &'u HostWorkspace<'a>,
    record: &'u PullRecord<'u>,
    directory: &'u AbsPath,
    journal: &'u UndoJournal,
}

impl UndoRun<'_, '_> {
    /// Undoes one record. Returns false if a file could not be restored, in which case the record is kept.
    fn run(&self, log: &mut Log) -> Result<bool, Error> {
        let Self { site, host, record, directory, journal } = *self;
        let _directory = WorkspaceLock::on_directory(&host.path, None)?;
        let _signals = signals::DeferredSignals::new();
        if !site.dry_run {
            log.receipt.faults.extend(rescue::clear_stale(&host.path));
        }
        let mut tree = WorkTree::new(host.path.clone(), Default::default());
        let undone = journal.undone(directory);

        let located = record
            .repos
            .iter()
            .map(|change| Repo::locate(host.git, &host.path.join(&change.path), change.path.clone()));
        let repos = located.map(|repo| repo.map(Repo::read).transpose()).collect::<Result<Vec<_>, _>>()?;
        let (mut locked, mut left_refs, mut committed, mut findings) =
            (Vec::new(), BTreeMap::new(), BTreeSet::new(), Vec::new());
        for (done, repo) in record.repos.iter().zip(&repos) {
            let top = host.path.join(&done.path);
            let Some(repo) = repo else {
                left_refs.insert(&done.path, done.refs.iter().map(|step| step.name.clone()).collect());
                findings.push(report::conflict(
                    &top,
                    format!("left the refs of {top}"),
                    "it is no repository any more",
                    "nothing needs doing",
                ));
                continue;
            };
            let mut repo = if site.dry_run { LockedRepo::unlocked(repo) } else { LockedRepo::take(repo)? };
            let (change, left) = plan_repo(repo.current(), done)?;
            findings.extend(left.iter().map(|name| ref_conflict(&top, done, name)));
            left_refs.insert(&done.path, left);
            // If the pull's commits stay checked out, their files stay too.
            if done.head.is_some() && change.head.is_none() {
                committed.extend(done.index.iter().map(|edit| done.path.join(&edit.path)));
            }
            if !site.dry_run {
                repo.prepare(&change)?;
            }
            locked.push((repo, change));
        }

        if !site.dry_run {
            database::checkpoint_all(&mut tree, &record.changes, &site.contract.temporary);
        }
        let done: Cow<'_, [PathChange]> = match committed.is_empty() {
            true => Cow::Borrowed(&record.changes),
            false => record.changes.iter().filter(|change| !committed.contains(&change.path)).cloned().collect(),
        };
        let side = observe(&mut tree, &done)?;
        let (checked, conflicts) = check::undo(plan::plan(&done, &side)).ok_or_else(|| {
            journal::damaged(directory, &directory.join(journal::RECORD), "it names a path that no pull writes")
        })?;
        let changes = checked.changes();
        findings.extend(report::capped(conflicts.iter().map(|path| self.file_conflict(path, &undone))));
        let mut staging = if site.dry_run {
            Staging::read_only_in(&site.contract.temporary)
        } else {
            Staging::for_workspace(&host.path)
        };
        self.stage(changes, &mut staging)?;
        let mut outcomes = vec![ApplyResult::Done; changes.len()];
        if site.dry_run {
            report::count_changes(&host.path, changes, &outcomes, "", log);
            locked.iter().for_each(|(_, change)| report::count_refs(&change.path, &change.refs, change.switch(), log));
            log.receipt.faults.extend(findings);
            return Ok(true);
        }

        // The box may be gone, so what the undo removes is saved too.
        let pulled = directory.join(PULLED);
        backup::save(changes, &mut outcomes, &mut tree, &pulled)
            .map_err(|error| io_error("save what the undo replaces in", &pulled, &error))?;
        for (at, (repo, change)) in locked.iter().enumerate() {
            save_commits(repo.current(), change, &directory.join(format!("{PULLED}-{at}.bundle")))?;
        }
        // The baseline is reverted first. If the undo is then interrupted, a file that the pull wrote just agrees with
        // the box. In the other order, a push would take a restored file for an edit, and overwrite the box's work.
        if let Some(recorded) = &record.baseline
            && let Some(mut baseline) = recorded.load(&host.state)?
        {
            let reverted = done.iter().filter(|change| conflicts.binary_search(&change.path).is_err());
            recorded.revert(&mut baseline, reverted, |repo| left_refs.get(repo).map_or(&[], Vec::as_slice));
            store::save(&host.state.join(&recorded.file_name), &baseline)?;
        }
        let options = files::ApplyOptions { force: false, keeps_modes: false };
        let faults = files::apply(&checked, &mut outcomes, &mut tree, &mut staging, options)
            .map_err(|error| io_error("write in", &host.path, &error))?;
        let has_all_files = !faults.iter().any(Fault::is_error);
        log.receipt.faults.extend((site.explain)(faults));
        report::count_changes(
            &host.path,
            changes,
            &outcomes,
            &format!("the earlier version is under {}", undone.join(FILES)),
            log,
        );
        if !has_all_files {
            return Ok(false);
        }
        for (repo, change) in &locked {
            repo.commit(change, REFLOG_MESSAGE)?;
            report::count_refs(&change.path, &change.refs, change.switch(), log);
        }
        let retire = undone
            .parent()
            .map_or(Ok(()), |parent| store::make_directory(&parent))
            .and_then(|()| fs::rename(directory, &undone));
        retire.map_err(|error| io_error("rename", directory, &error))?;
        log.receipt.faults.extend(findings);
        if let Some(pull) = log.pulls.as_mut().and_then(|pulls| pulls.last_mut()) {
            pull.saved_in = Some(undone.to_string_lossy().into());
        }
        Ok(true)
    }

    /// Stages the backup of each file and the mode of each directory that is restored. A backup that does not match the
    /// record stops the undo before it changes anything.
    fn stage(&self, changes: &[PathChange], staging: &mut Staging) -> Result<(), Error> {
        let files = self.directory.join(FILES);
        let mut saved = WorkTree::new(files.clone(), Default::default());
        for (change, to) in changes.iter().filter_map(|change| Some((change, change.to.as_ref()?))) {
            let recorded = self.record.changes.binary_search_by(|done| done.path.cmp(&change.path));
            let Some(&mode) = recorded.ok().and_then(|at| self.record.modes.get(at)).filter(|mode| **mode != 0) else {
                continue;
            };
            let stamp = Stamp { mode: mode & 0o1777, mtime: view::now_nanos() };
            if to.is_directory() {
                let slot = staging.new_slot(stamp);
                staging.register(&change.path, to, slot);
            } else if matches!(to, PathState::File { .. }) {
                let damaged = |why: &str| journal::damaged(self.directory, &files.join(&change.path), why);
                let file = saved.open(&change.path).and_then(|file| file.reopen(OFlags::RDONLY));
                let file = file.map_err(|error| {
                    damaged(&format!("it cannot be read ({})", boxhome_fs::text::error_reason(&error)))
                })?;
                let state = staging
                    .add(&change.path, stamp, file)
                    .map_err(|error| io_error("write in", &self.host.path, &error))?;
                if state != *to {
                    return Err(damaged("it is damaged"));
                }
            }
        }
        Ok(())
    }

    fn file_conflict(&self, path: &RelPath, undone: &AbsPath) -> Fault {
        let done =
            self.record.changes.binary_search_by(|done| done.path.cmp(path)).ok().map(|at| &self.record.changes[at]);
        let advice = match done.and_then(|done| done.from.as_ref()).is_some_and(PathState::is_content) {
            true => format!("what it was before the pull is in {}", undone.join(FILES).join(path)),
            false => "the pull made it; delete it if you do not want it".into(),
        };
        let path = self.host.path.join(path);
        report::conflict(&path, format!("left {path} as it is"), "it has changed since the pull", advice)
    }
}

fn ref_conflict(top: &AbsPath, done: &RepoChange, name: &str) -> Fault {
    let before = done.refs.iter().find(|step| step.name == name).map(|step| step.old.as_ref().map(ToString::to_string));
    let advice = match before.or_else(|| done.head.as_ref().map(|(old, _)| Some(report::head_name(old)))).flatten() {
        Some(old) => format!("before the pull it was at {old}"),
        None => "the pull made it; delete it if you do not want it".into(),
    };
    report::conflict(
        top,
        format!("left {} in {top} as it is", escape(name)),
        "it has moved, or another branch is checked out, since the pull; the files of its commits stay too",
        advice,
    )
}

fn plan_repo(repo: &Repo<'_>, done: &RepoChange) -> Result<(RepoChange, Vec<String>), Error> {
    let refs = &refs::list(repo, &["refs/heads", "refs/boxhome"])?;
    let busy: Vec<_> = repo.busy_branches()?.iter().map(ToString::to_string).collect();
    let (mut change, left) = plan::plan_repo(
        done,
        &CurrentRepo { history: &repo.history, refs, busy: &busy, is_mid_merge: repo.is_mid_merge() },
    );
    change.index = repos::applicable(&repo.index, change.index);
    Ok((change, left))
}

/// Reads each path that a pull changed, its ancestors, and the entries of each directory that the pull created.
fn observe(tree: &mut WorkTree, done: &[PathChange]) -> Result<SyncSide, Error> {
    let (mut side, mut seen, mut found) = (SyncSide::default(), BTreeSet::new(), Vec::new());
    let is_done = |path: &RelPath| done.binary_search_by(|change| change.path.cmp(path)).is_ok();
    for change in done {
        let mut path = change.path.clone();
        while !path.is_empty() && seen.insert(path.clone()) {
            let mut state =
                tree.current_state(&path).map_err(|error| io_error("read", &tree.path.join(&path), &error))?;
            let (parent, name) = path.split();
            if matches!(state, Some(PathState::File { .. }))
                && tree.directory(&parent).is_ok_and(|directory| database::is_in_use(directory, name))
            {
                state = Some(PathState::Unknown);
            }
            found.extend(state.map(|state| (path.clone(), Some(state))));
            path = parent;
        }
        if change.to == Some(PathState::Directory) {
            let names = tree.names(&change.path).unwrap_or_default();
            let inside = names.iter().filter_map(|name| change.path.child(name.to_bytes()).ok());
            side.unlisted.extend(inside.filter(|path| !is_done(path)).map(|path| (path, PathState::Unknown)));
        }
    }
    listing::amend_items(&mut side.items, found);
    Ok(side)
}

/// Saves in a bundle the commits that no ref will reach after the undo, since git would prune them in time.
fn save_commits(repo: &Repo<'_>, change: &RepoChange, bundle: &AbsPath) -> Result<(), Error> {
    let mut staying = refs::list(repo, &[])?;
    for step in &change.refs {
        staying.remove(&step.name);
    }
    let leaving = change.refs.iter().filter(|step| step.old.is_some()).map(|step| &step.name[..]);
    let leaving = leaving.chain(change.switch().and(repo.history.head.branch().is_none().then_some("HEAD")));
    let restored = change.refs.iter().flat_map(|step| &step.new);
    let names: String = leaving.map(|name| format!("{name}\n")).collect();
    let revisions = [names.clone().into_bytes(), oid_lines("^", staying.values().chain(restored))].concat();
    if names.is_empty() || repo.git(&["rev-list", "--max-count=1", "--stdin"])?.output(&revisions)?.is_empty() {
        return Ok(());
    }
    let file = fs::File::create(bundle).map_err(|error| io_error("write", bundle, &error))?;
    let mut run = repo.git(&["bundle", "create", "--quiet", "-", "--stdin"])?;
    run.command.stdout(file);
    run.output(&revisions).map(drop)
}
