//! Applies a push in the box. Every check that can refuse the push runs before the first change.

use std::io;

use boxhome_copy::io_error;
use boxhome_fs::cursor::DirCursor;
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, Handle, RelPath};
use rustix::fs::Mode;

use super::backup::CreateDirs;
use super::files::{self, ApplyOptions};
use super::repos::{LockedRepo, RepoChange};
use super::staging::{Staging, StagingSlot};
use super::swap::{self, NameAt, SwapResult};
use crate::check::Checked;
use crate::git::Repo;
use crate::git::export::INDEX;
use crate::git::lock::GitLock;
use crate::git::refs::{self, RefMove};
use crate::listing::{self, AncestorSearch};
use crate::messages::{ApplyResult, PathChange, PathState, PushHeader, RepoUpdate};
use crate::scan::Workspace;
use crate::tree::WorkTree;

const REFLOG_MESSAGE: &str = "boxhome push";

pub struct PushApplier<'p, 'a> {
    pub workspace: &'p mut Workspace<'a>,
    pub staging: &'p mut Staging,
    pub header: &'p PushHeader,
    pub checked: &'p Checked,
    /// For each update, the files of its git directory.
    pub git_files: &'p [Vec<(RelPath, StagingSlot)>],
    pub outcomes: &'p mut [ApplyResult],
    pub faults: &'p mut Vec<Fault>,
}

/// Whether a file of a git directory only adds objects, and so has no visible effect.
fn is_object(name: &RelPath) -> bool {
    name.as_bytes().starts_with(b"objects/") || name.as_bytes().starts_with(b"lfs/")
}

impl PushApplier<'_, '_> {
    /// Applies the push. The caller holds the workspace lock. `before_first_change` runs once every check has passed.
    /// Returns whether the repositories were updated, which happens only if all files were written.
    pub fn apply(self, before_first_change: impl FnOnce(&mut WorkTree) -> Result<(), Error>) -> Result<bool, Error> {
        let Self { workspace: Workspace { tree, repos, .. }, staging, header, checked, git_files, outcomes, faults } =
            self;
        let changes = checked.changes();
        let mut locked = Vec::new();
        let ready = (|| {
            for repo in repos.iter() {
                let update = header.updates.iter().position(|update| update.path == repo.history.path);
                if update.is_some()
                    || !listing::below(changes, &repo.history.path, |change| change.path.as_bytes()).is_empty()
                {
                    locked.push((lock_unchanged(repo, update.map(|at| &header.updates[at]))?, update));
                }
            }
            if !header.force {
                refuse_if_stale(changes, outcomes, tree)?;
            }
            let mut added = Vec::new();
            let prepared = locked.iter_mut().try_for_each(|(repo, update)| {
                update.map_or(Ok(()), |at| prepare(repo, &header.updates[at], &git_files[at], staging, &mut added))
            });
            // Objects that no ref leads to would do no harm, but a refused push leaves nothing.
            prepared.inspect_err(|_| added.iter().rev().for_each(|file| drop(std::fs::remove_file(file))))?;
            before_first_change(tree)
        })();
        if ready.is_err() {
            outcomes
                .iter_mut()
                .filter(|outcome| **outcome == ApplyResult::Done)
                .for_each(|outcome| *outcome = ApplyResult::Skipped);
            return ready.map(|()| false);
        }

        let applied =
            files::apply(checked, outcomes, tree, staging, ApplyOptions { force: header.force, keeps_modes: false });
        faults.extend(
            applied
                .inspect_err(|_| outcomes.fill(ApplyResult::Skipped))
                .map_err(|error| io_error("write in", &tree.path, &error))?,
        );
        if faults.iter().any(Fault::is_error) {
            return Ok(false);
        }
        for (at, (update, files)) in header.updates.iter().zip(git_files).enumerate() {
            match locked.iter().find(|(_, update)| *update == Some(at)) {
                Some((repo, _)) => commit(repo, update, files, staging)?,
                None => create(tree, update, files, staging)?,
            }
        }
        Ok(true)
    }
}

/// Locks a repository's index. Fails if git has changed something that the push depends on.
fn lock_unchanged<'r, 'a>(repo: &'r Repo<'a>, update: Option<&RepoUpdate>) -> Result<LockedRepo<'r, 'a>, Error> {
    let locked = LockedRepo::take(repo)?;
    let (then, now) = (&repo.history, &locked.current().history);
    let has_switched = then.head.branch() != now.head.branch();
    let replaces_index = update.is_some_and(|update| update.head.is_some());
    if has_switched || (replaces_index && (locked.has_moved() || then.index != now.index)) {
        let top = &repo.top;
        return Err(ErrorCode::Refused.retryable_error(format!(
            "git was at work in {top} during the push, which changed nothing; pull, and push again"
        )));
    }
    Ok(locked)
}

/// Marks each change whose path is no longer as the host expects, and refuses the whole push if there is one.
fn refuse_if_stale(changes: &[PathChange], outcomes: &mut [ApplyResult], tree: &mut WorkTree) -> Result<(), Error> {
    tree.close_directories();
    let is_planned = |path: &RelPath| changes.binary_search_by(|change| change.path.cmp(path)).is_ok();
    // Below a directory that is still to be made there is nothing to look at.
    let (mut unmade, mut search) = (std::collections::HashSet::new(), AncestorSearch::default());
    for (change, outcome) in
        changes.iter().zip(outcomes.iter_mut()).filter(|(_, outcome)| **outcome == ApplyResult::Done)
    {
        if change.from.is_none() && search.find(&change.path, |above| unmade.contains(above).then_some(())).is_some() {
            continue;
        }
        // An unreadable entry is reported when its change is applied.
        let Ok(found) = tree.current_state(&change.path) else { continue };
        let mut is_fine = found == change.from
            || change.has_result(found.as_ref())
            || (!change.touches_content() && change.to.is_none());
        if is_fine && found == Some(PathState::Directory) && change.to.as_ref().is_some_and(PathState::is_content) {
            let inside = listing::below(changes, &change.path, |other| other.path.as_bytes()).iter();
            let directories = inside.filter(|other| other.from == Some(PathState::Directory)).map(|other| &other.path);
            is_fine = directories.chain([&change.path]).all(|directory| {
                let names = tree.names(directory).unwrap_or_default();
                names.iter().all(|name| directory.child(name.to_bytes()).is_ok_and(|path| is_planned(&path)))
            });
        }
        if found.is_none() && change.to == Some(PathState::Directory) {
            unmade.insert(&change.path);
        }
        if !is_fine {
            *outcome = ApplyResult::Stale;
        }
    }
    match outcomes.contains(&ApplyResult::Stale) {
        true => Err(ErrorCode::Refused.error(format!(
            "refusing to push, since {} has files in the way that changed meanwhile or that git ignores there; pull first, \
             or overwrite them with --force",
            tree.path
        ))),
        false => Ok(()),
    }
}

fn repo_change(repo: &Repo<'_>, update: &RepoUpdate) -> RepoChange {
    let to_move = |(name, new): &(_, Option<_>)| RefMove {
        name: format!("{name}"),
        old: repo.history.refs.get(name).cloned(),
        new: new.clone(),
    };
    let head = update.head.clone().map(|head| (repo.history.head.clone(), head));
    RepoChange { path: update.path.clone(), index: Vec::new(), refs: update.refs.iter().map(to_move).collect(), head }
}

/// Adds the objects, and has git check them and the refs. The paths of new files are appended to `added`.
fn prepare(
    repo: &mut LockedRepo<'_, '_>,
    update: &RepoUpdate,
    files: &[(RelPath, StagingSlot)],
    staging: &mut Staging,
    added: &mut Vec<AbsPath>,
) -> Result<(), Error> {
    let listed = repo.listed();
    for (name, slot) in files.iter().filter(|(name, _)| is_object(name)) {
        if install(Handle::open_physical(&listed.common_dir), &listed.common_dir, name, *slot, staging)? {
            added.push(listed.common_dir.join(name));
        }
    }
    if let Some((name, slot)) = files.iter().find(|(name, _)| name.as_bytes() == INDEX.as_bytes()) {
        repo.expect_index()?;
        install(Handle::open_physical(&listed.git_dir), &listed.git_dir, name, *slot, staging)?;
    }
    if listed.git_error.is_none() && staging.can_rename() {
        let shallow = files.iter().find(|(name, _)| name.as_bytes() == b"shallow").map(|(_, slot)| *slot);
        let shallow = shallow
            .map(|slot| staging.path_of(slot))
            .transpose()
            .map_err(|error| io_error("read in", &listed.git_dir, &error))?;
        let with_advice = |error: Error| match error.retryable {
            true => error,
            false => ErrorCode::Io
                .error(format!("the box lacks commits that it was sent before; push with --force ({error})")),
        };
        listed
            .check_connected_within(update.refs.iter().flat_map(|(_, oid)| oid), shallow.as_ref())
            .map_err(with_advice)?;
        repo.prepare(&repo_change(listed, update))?;
    }
    Ok(())
}

fn commit(
    repo: &LockedRepo<'_, '_>,
    update: &RepoUpdate,
    files: &[(RelPath, StagingSlot)],
    staging: &mut Staging,
) -> Result<(), Error> {
    let listed = repo.listed();
    for (name, slot) in files.iter().filter(|(name, _)| !is_object(name) && name.as_bytes() != INDEX.as_bytes()) {
        install(Handle::open_physical(&listed.common_dir), &listed.common_dir, name, *slot, staging)?;
    }
    let change = repo_change(listed, update);
    if listed.git_error.is_none() && staging.can_rename() {
        return repo.commit(&change, REFLOG_MESSAGE);
    }
    repo.commit_index()?;
    refs::write_files(&listed.common_dir, &listed.git_dir, &change.refs, change.switch())
}

/// Creates a new repository, without running git.
fn create(
    tree: &mut WorkTree,
    update: &RepoUpdate,
    files: &[(RelPath, StagingSlot)],
    staging: &mut Staging,
) -> Result<(), Error> {
    let (top, git) = (tree.path.join(&update.path), RelPath::new(b".git").unwrap_or_default());
    for (name, slot) in files {
        let directory = tree.directory(&update.path).and_then(|directory| directory.child(c"."));
        install(directory, &top, &git.join(name), *slot, staging)?;
    }
    let own = top.join(&git);
    if let Some(lock) = update.head.as_ref().map(|_| GitLock::take(&own.join("index"))).transpose()?.flatten() {
        lock.replace_with(&own.join(INDEX))?;
    }
    let to_move = |(name, new): &(_, Option<_>)| RefMove { name: format!("{name}"), old: None, new: new.clone() };
    refs::write_files(&own, &own, &update.refs.iter().map(to_move).collect::<Vec<_>>(), update.head.as_ref())
}

/// Moves a staged file to `name` below `directory`, whose path is `shown`. Returns whether the name is new.
fn install(
    directory: io::Result<Handle>,
    shown: &AbsPath,
    name: &RelPath,
    slot: StagingSlot,
    staging: &mut Staging,
) -> Result<bool, Error> {
    let install = || {
        let (mut cursor, (parent, file), slot_name) = (DirCursor::new(directory?), name.split(), slot.name());
        let target =
            NameAt { directory: cursor.move_with(&parent, &mut CreateDirs(Mode::from_raw_mode(0o777)))?, name: file };
        let new = NameAt { directory: staging.directory()?, name: &slot_name };
        match swap::create(new, target)? {
            SwapResult::Stale => swap::replace(new, target, None).map(|_| false),
            _ => Ok(true),
        }
    };
    install().map_err(|error: io::Error| io_error("write", &shown.join(name), &error))
}
