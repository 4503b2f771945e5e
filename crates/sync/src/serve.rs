//! The box's side of `push` and `pull`. It runs as the user, and needs git only to send commits to the host.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use boxhome_copy::channel_stream::FarSink;
use boxhome_copy::{Cause, Notes, Receipt, Shape, Sink, Site, as_error, cannot, channel_stream as stream};
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, RelPath, view};
use boxhome_protocol::Channel;
use boxhome_sys::signals;

use crate::apply::push::Push;
use crate::apply::receive::{Expected, Receiving};
use crate::apply::staging::Staging;
use crate::baseline::Direction;
use crate::git::{Git, Repo};
use crate::lock::Lock;
use crate::messages::{Change, ObjectRequest, Outcome, Pairing, PushOrder, PushResult, Repository, State, Survey};
use crate::scan::Workspace;
use crate::send::{GitFiles, Sender};
use crate::tree::{HashCache, Tree};
use crate::{Filter, check, database, listing, session, store};

/// The operation that the host requested.
#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Push,
    Pull,
    /// `pull --branch`.
    Snapshot,
}

/// The listing that a box stores between runs. It also holds the box's pairing.
struct Listing<'l> {
    git: &'l Git<'l>,
    workspace: &'l AbsPath,
}

impl Listing<'_> {
    /// Returns the paths at which the listing may be stored, best first. One in `.git` is removed with the repository.
    fn files(&self) -> Vec<AbsPath> {
        let in_git =
            Repo::locate(self.git, self.workspace, RelPath::default()).map(|repo| repo.own.join("boxhome-listing"));
        let in_state = store::directory_for(self.git.site, self.workspace).ok().map(|state| state.join("box-listing"));
        in_git.into_iter().chain(in_state).collect()
    }

    fn load(&self) -> HashCache {
        self.files().iter().find_map(|file| store::load(file).ok().flatten()).unwrap_or_default()
    }

    /// Returns a value that changes whenever another run stores the listing.
    fn version(&self) -> Vec<(u64, u64, i64, i64)> {
        let found = self.files().into_iter().filter_map(|file| fs::metadata(file).ok());
        found.map(|found| (found.ino(), found.size(), found.mtime(), found.mtime_nsec())).collect()
    }

    fn save(&self, tree: &mut Tree, pairing: Pairing) -> Result<(), Error> {
        let files = self.files();
        let nowhere = || {
            self.git.site.state_folder().err().unwrap_or(cannot(
                "remember",
                self.workspace,
                &io::ErrorKind::NotFound.into(),
            ))
        };
        let (best, others) = files.split_first().ok_or_else(nowhere)?;
        tree.with_cache(Some(pairing), |cache| store::save(best, cache))?;
        // A listing at one of the other paths would be out of date. Usually there is none.
        others.iter().for_each(|other| drop(fs::remove_file(other)));
        Ok(())
    }
}

fn new_pairing() -> Pairing {
    let seed = [0, 1].map(|_| RandomState::new().hash_one(view::now()).to_le_bytes());
    Pairing { id: listing::hash_of(seed.as_flattened()), age: 0 }
}

/// Sends the box's first messages: its repositories, its listing and its faults.
fn survey(
    site: &Site<'_>,
    workspace: &Workspace<'_>,
    [pairing, next_pairing]: [Option<Pairing>; 2],
    operation: Operation,
    rescued: Vec<Fault>,
    channel: &mut Channel,
) -> Result<(), Error> {
    let describe = |repo: &Repo<'_>| {
        let wants_snapshot = operation == Operation::Snapshot && !site.dry_run && repo.git_error.is_none();
        let snapshot = wants_snapshot.then(|| repo.snapshot()).transpose();
        Ok(Repository {
            history: repo.history.clone(),
            shallow: repo.shallow(),
            stashes: if operation == Operation::Push { Vec::new() } else { repo.stashes()? },
            git_error: repo.git_error.clone().or(snapshot.as_ref().err().map(|error| error.message.clone())),
            snapshot: snapshot.ok().flatten(),
            is_midway: repo.is_midway(),
            resets: if operation == Operation::Pull { repo.resets() } else { 0 },
            filters: repo.filters().into_iter().collect(),
            exclude: if operation == Operation::Push { repo.exclude() } else { Vec::new() },
        })
    };
    let tree = &workspace.tree;
    channel.say(&Survey {
        directory: tree.path.clone(),
        pairing,
        next_pairing,
        repositories: workspace.repos.iter().map(describe).collect::<Result<_, Error>>()?,
        has_lfs: site.command("git-lfs").is_some(),
        ignores_case: tree.side.ignores_case,
        databases: tree.side.databases.clone(),
    })?;
    channel.say_list(tree.items().iter().filter(|_| operation != Operation::Snapshot))?;
    channel.say(&[workspace.notes.faults(), rescued].concat())
}

/// Serves a push: sends the listing, receives the changes into staging, and applies them.
pub fn push(
    site: &Site<'_>,
    directory: &Path,
    includes: &[String],
    excludes: &[String],
    channel: &mut Channel,
) -> Result<(), Error> {
    let destination = site.plan(directory, Shape::Archive)?;
    // This creates the directory if it is missing.
    site.open(&destination).map_err(as_error)?;
    let (path, filter) = (&destination.physical, Filter::new(includes, excludes, &[])?);
    let git = Git::find(site, path);
    let listing = Listing { git: &git, workspace: path };
    let lock = Lock::on_directory(path, None)?;
    let (version, cache) = (listing.version(), listing.load());
    let (found, fresh) = (cache.pairing, new_pairing());
    let (mut workspace, rescued) = session::list(&git, path, cache, &filter)?;
    drop(lock);
    survey(site, &workspace, [found, Some(fresh)], Operation::Push, rescued, channel)?;

    let (order, changes): (PushOrder, Vec<Change>) = (channel.hear()?, channel.hear_list()?);
    let (checked, forbidden) =
        check::in_box(changes, &destination.landing).ok_or_else(|| channel.untrue("its changes are out of order"))?;
    let changes = checked.changes();
    let is_sent = |state: &&State| matches!(state, State::File { .. } | State::Directory);
    let entries: Vec<_> =
        changes.iter().filter_map(|change| Some((&change.path, change.to.as_ref().filter(is_sent)?))).collect();
    let mut staging = Staging::for_workspace(path);
    let expected =
        Expected { site, workspace: path, entries: &entries, git_sources: order.updates.len(), is_git_file: |_| true };
    let mut receiving = Receiving::new(expected, &mut staging);
    stream::relay(channel, &mut receiving);
    if !receiving.is_whole {
        return Ok(());
    }
    let received = receiving.received;

    let (mut outcomes, mut notes) = (vec![Outcome::Done; changes.len()], Notes::default());
    for (at, _) in received.newer {
        notes.add(Cause::Vanished, path.join(entries[at].0));
    }
    for at in forbidden {
        outcomes[at] = Outcome::Skipped;
        notes.add(Cause::Unsafe("the contract protects it".into()), path.join(&changes[at].path));
    }
    let in_git = order.updates.iter().zip(&received.git_files).flat_map(|(update, files)| {
        files.iter().filter_map(|(name, _)| Some(update.path.child(b".git").ok()?.join(name)))
    });
    for name in in_git.filter(|name| destination.landing.is_fenced(name, false)) {
        notes.add(Cause::Unsafe("the contract protects it".into()), path.join(name));
    }
    drop(entries);

    let mut pairing = found.filter(|_| order.is_paired).unwrap_or(fresh);
    let mut faults = notes.faults();
    let mut commit = || {
        let _lock = Lock::on_directory(path, None)?;
        let _signals = signals::Held::new();
        if listing.version() != version {
            outcomes.fill(Outcome::Skipped);
            return Err(ErrorCode::Refused.for_now(format!(
                "another push or pull reached {path} first, so this one changed nothing; run it again"
            )));
        }
        database::fold_logs(&mut workspace.tree, changes, &site.contract.temporary);
        // The pairing is stored before the first change, so that the host recognises the workspace after an interrupted
        // run. If the home is read-only, that has to wait for the `.git` that this push creates.
        let brings_git = order.updates.iter().any(|update| update.path.is_empty());
        let pair_first = |tree: &mut Tree| match found == Some(pairing) {
            true => Ok(()),
            false => listing.save(tree, pairing).or_else(|error| if brings_git { Ok(()) } else { Err(error) }),
        };
        let (git_files, staging, outcomes, faults) = (&received.git_files, &mut staging, &mut outcomes, &mut faults);
        let applied =
            Push { workspace: &mut workspace, staging, order: &order, checked: &checked, git_files, outcomes, faults }
                .apply(pair_first);
        let has_changed = outcomes.contains(&Outcome::Done)
            || (applied.is_ok() && (workspace.tree.unsaved > 0 || !order.updates.is_empty()));
        if has_changed {
            let older = Pairing { age: pairing.age + 1, ..pairing };
            listing.save(&mut workspace.tree, older)?;
            pairing = older;
        }
        applied
    };
    let committed = commit();
    let faults = (site.explain)(faults);
    let (has_updated, receipt) =
        (matches!(committed, Ok(true)), Receipt { faults, error: committed.err(), ..Receipt::default() });
    drop(staging);
    channel.say(&PushResult { pairing, has_updated, receipt })?;
    channel.say_list(&outcomes)
}

/// Serves a pull: sends the listing, and then the files and objects that the host asks for.
pub fn pull(
    site: &Site<'_>,
    directory: &Path,
    excludes: &[String],
    wants_snapshot: bool,
    channel: &mut Channel,
) -> Result<(), Error> {
    let path = &site.find(&directory.join("."))?.physical;
    let git = Git::find(site, path);
    let listing = Listing { git: &git, workspace: path };
    let lock = Lock::on_directory(path, None)?;
    let cache = listing.load();
    let found = cache.pairing;
    let (mut workspace, rescued) = session::list(&git, path, cache, &Filter::new(&[], excludes, &[])?)?;
    let mut next = found;
    if !site.dry_run && !wants_snapshot && (workspace.tree.unsaved > 0 || found.is_none()) {
        // The new generation keeps a box that is restored to before this pull from seeming to have undone its work.
        let older = found.map_or_else(new_pairing, |old| Pairing { age: old.age + 1, ..old });
        // A box that cannot be written can still be pulled from.
        next = listing.save(&mut workspace.tree, older).map_or(found, |()| Some(older));
    }
    drop(lock);
    let operation = if wants_snapshot { Operation::Snapshot } else { Operation::Pull };
    survey(site, &workspace, [found, next], operation, rescued, channel)?;

    let (requests, paths): (Vec<ObjectRequest>, Vec<RelPath>) = (channel.hear()?, channel.hear_list()?);
    let answer = |request: &ObjectRequest| {
        workspace.repo(&request.path).map_or(Ok(GitFiles::new()), |repo| repo.answer(request))
    };
    let git_files = requests.iter().map(answer).collect::<Result<_, _>>()?;
    channel.say(&())?;
    let mut sink = FarSink::new(channel);
    let mut sender = Sender::new(&mut sink, Direction::Pull);
    let flow = sender.send(&mut workspace.tree, &paths, git_files);
    let faults = sender.notes.faults();
    sink.finish(flow.is_ok() && !faults.iter().any(Fault::is_error));
    channel.say(&faults)
}
