//! The box's end of a push and of a pull. It runs as the user. Only commits that leave the box need git there.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

use super::apply::Applier;
use super::git::export::INDEX;
use super::git::import::PACK;
use super::git::refs::{self, Move};
use super::git::{Repo, lines, listed};
use super::items;
use super::scan::{self, Filter};
use super::send::{Cargo, Load, Sender};
use super::store::{self, Memory};
use super::tree::Tree;
use crate::model::entry::{RelPath, Shape};
use crate::model::error::{Error, ErrorCode};
use crate::model::fault::Fault;
use crate::model::name::AbsPath;
use crate::model::stream::{Receipt, Sink};
use crate::model::view;
use crate::transfer::site::{Site, as_error, cannot};
use crate::tree::staged;
use crate::wire::channel::Channel;
use crate::wire::stream::{self, FarSink};
use crate::wire::workspace::{Change, Delivery, MOST_STASHES, Oid, Pairing, Repository, Survey, Update, Wish};

const WHY: &str = "boxhome push";

/// Where the box's memory of a folder may be, the best place first. In a repository it lives and dies with `.git`.
fn memory_files(site: &Site<'_>, folder: &AbsPath) -> Vec<AbsPath> {
    let in_git = Repo::locate(site, folder, RelPath::default()).map(|repo| repo.own.join("boxhome-listing"));
    in_git.into_iter().chain(store::folder_for(site, folder).ok().map(|state| state.join("box-listing"))).collect()
}

fn open<'a>(site: &'a Site<'a>, folder: &AbsPath, filter: &Filter) -> Result<Tree<'a>, Error> {
    let stored = memory_files(site, folder).iter().find_map(|file| store::load::<Memory>(file).ok().flatten());
    scan::scan(site, folder.clone(), stored.unwrap_or_default(), filter)
}

fn save(tree: &Tree<'_>) -> Result<(), Error> {
    let files = memory_files(tree.site, &tree.path);
    let (best, others) = files.split_first().ok_or_else(|| {
        tree.site.state_folder().err().unwrap_or(cannot("remember", &tree.path, &io::ErrorKind::NotFound.into()))
    })?;
    store::save(best, &tree.memory)?;
    // It could only mislead, and most often there is none.
    others.iter().for_each(|other| drop(fs::remove_file(other)));
    Ok(())
}

fn new_pairing() -> Pairing {
    let seed = [0, 1].map(|_| RandomState::new().hash_one(view::now()).to_le_bytes());
    Pairing { id: items::mark_of(seed.as_flattened()), age: 0 }
}

/// What the host has come for.
#[derive(Clone, Copy, PartialEq)]
enum Errand {
    Push,
    Pull,
    Snapshot,
}

/// `pairing` is the one that was found.
fn survey(tree: &Tree<'_>, pairing: Option<Pairing>, errand: Errand, channel: &mut Channel) -> Result<(), Error> {
    let describe = |repo: &Repo<'_>| {
        let is_wanted = errand == Errand::Snapshot && !tree.site.dry_run && repo.trouble.is_none();
        let made = is_wanted.then(|| snapshot(repo)).transpose();
        Repository {
            history: repo.history.clone(),
            shallow: repo.shallow(),
            stashes: if errand == Errand::Push { Vec::new() } else { stashes(repo) },
            trouble: repo.trouble.clone().or(made.as_ref().err().map(|error| error.message.clone())),
            snapshot: made.ok().flatten(),
        }
    };
    let (repositories, has_lfs) = (tree.repos.iter().map(describe).collect(), tree.site.command("git-lfs").is_some());
    let (folder, next_pairing) = (tree.path.clone(), tree.memory.pairing);
    channel.say(&Survey { folder, pairing, next_pairing, repositories, has_lfs })?;
    channel.say_list(tree.items().iter().filter(|_| errand != Errand::Snapshot))?;
    channel.say(&tree.notes.faults())
}

fn stashes(repo: &Repo<'_>) -> Vec<Oid> {
    // git is started only where there may be one.
    let may_have = ["logs/refs/stash", "reftable"].iter().any(|name| repo.common.join(name).exists());
    let limit = format!("--max-count={MOST_STASHES}");
    let list = || repo.git(&["rev-list", "--walk-reflogs", &limit, "refs/stash", "--"])?.output(b"");
    may_have.then(list).and_then(Result::ok).map_or_else(Vec::new, |text| lines(&text))
}

/// The tree that `git add -A` would make. The box's own index stays as it is.
fn snapshot(repo: &Repo<'_>) -> Result<Oid, Error> {
    // The name is new: one that a killed run has left is the index itself, and a copy onto it would empty that.
    let (index, copy) = (repo.own.join("index"), repo.own.join(staged::temporary_name()));
    let run = |arguments| Ok::<_, Error>(repo.git_with(Vec::new(), arguments)?.env("GIT_INDEX_FILE", copy.as_os_str()));
    // A link keeps the index's time, by which git knows which of its entries to doubt.
    if index.exists() {
        fs::hard_link(&index, &copy)
            .or_else(|_| fs::copy(&index, &copy).map(drop))
            .map_err(|error| cannot("write", &copy, &error))?;
    }
    let tree = run(&["add", "--all"]).and_then(|add| add.output(b"")).and_then(|_| run(&["write-tree"])?.oid(b""));
    // git has no use for a file of that name.
    let _ = fs::remove_file(&copy);
    tree
}

pub fn push(
    site: &Site<'_>,
    folder: &Path,
    (includes, excludes): (&[String], &[String]),
    channel: &mut Channel,
) -> Result<(), Error> {
    let plan = site.plan(folder, Shape::Archive)?;
    let writer = site.open(&plan).map_err(as_error)?;
    let mut tree = open(site, &plan.physical, &Filter::new(includes, excludes)?)?;
    survey(&tree, tree.memory.pairing, Errand::Push, channel)?;
    let (Delivery { is_paired, force, updates }, changes): (_, Vec<Change>) = (channel.hear()?, channel.hear_list()?);

    // Objects go where all worktrees find them.
    let git_folder = |update: &Update| {
        tree.repo(&update.path).map_or_else(|| tree.path.join(&update.path).join(".git"), |repo| repo.common.clone())
    };
    let holds: Vec<_> = updates.iter().map(git_folder).collect();
    let applier = Applier {
        tree: &mut tree,
        landing: &plan.landing,
        writer,
        changes: &changes,
        force,
        holds: holds.clone(),
        is_cargo: |_| true,
    };
    let mut applying = applier.begin();
    let receipt = stream::relay(channel, &mut applying);
    let fates = std::mem::take(&mut applying.fates);
    drop(applying);
    let settle_all = || {
        updates.iter().zip(&holds).fold(Receipt::default(), |all, (update, hold)| {
            all.and(settle(&tree, update, hold).unwrap_or_else(Receipt::from))
        })
    };
    let settled = receipt.is_success().then(settle_all);

    let old = tree.memory.pairing.filter(|_| is_paired).unwrap_or_else(new_pairing);
    let pairing = Pairing { age: old.age + u64::from(tree.unsaved > 0 || !updates.is_empty()), ..old };
    if tree.memory.pairing.replace(pairing) != Some(pairing) {
        save(&tree)?;
    }
    channel.say(&(pairing, settled))?;
    channel.say_list(&fates)
}

/// Once the objects are there: the index, then the refs, then `HEAD`.
fn settle(tree: &Tree<'_>, update: &Update, hold: &AbsPath) -> Result<Receipt, Error> {
    let repo = tree.repo(&update.path);
    let working = repo.filter(|repo| repo.trouble.is_none());
    if let Some(repo) = working {
        let with_advice = |error| {
            ErrorCode::Io.because(format!("the box lacks commits that it was sent before; push with --force ({error})"))
        };
        repo.check_whole(update.refs.iter().flat_map(|(_, oid)| oid)).map_err(with_advice)?;
        let now = Repo::locate(tree.site, &repo.top, update.path.clone()).map(Repo::read).transpose()?;
        if update.head.is_some()
            && now.is_none_or(|now| {
                (&now.history.head, now.history.commit(), now.history.index)
                    != (&repo.history.head, repo.history.commit(), repo.history.index)
            })
        {
            return Err(
                ErrorCode::Io.for_now(format!("git was at work in {} during the push; pull, and push again", repo.top))
            );
        }
    }
    if update.head.is_some() {
        let index = repo.map_or(hold, |repo| &repo.own).join("index");
        fs::rename(hold.join(INDEX), &index).map_err(|error| cannot("write", &index, &error))?;
    }
    let Some(repo) = working else { return Ok(refs::write_files(tree.site, hold, &update.refs, update.head.as_ref())) };
    let moves = update.refs.iter().map(|(name, new)| (name.as_str(), Some(repo.history.refs.get(name)), new.as_ref()));
    // One branch may be making way for another that has its name as a folder.
    let (made, deleted): (Vec<Move<'_>>, Vec<_>) = moves.partition(|(.., new)| new.is_some());
    refs::update(repo, &deleted, WHY).and_then(|()| refs::update(repo, &made, WHY))?;
    update
        .head
        .iter()
        .filter(|&head| *head != repo.history.head)
        .try_for_each(|head| refs::set_head(repo, head, WHY))?;
    Ok(Receipt::default())
}

pub fn pull(
    site: &Site<'_>,
    folder: &Path,
    excludes: &[String],
    wants_snapshot: bool,
    channel: &mut Channel,
) -> Result<(), Error> {
    let mut tree = open(site, &site.find(&folder.join("."))?.physical, &Filter::new(&[], excludes)?)?;
    let found = tree.memory.pairing;
    if !site.dry_run && !wants_snapshot && (tree.unsaved > 0 || found.is_none()) {
        // A box that is restored to before this pull must not seem to have undone its work.
        tree.memory.pairing = Some(found.map_or_else(new_pairing, |old| Pairing { age: old.age + 1, ..old }));
        // One that cannot be written can still be pulled from.
        if save(&tree).is_err() {
            tree.memory.pairing = found;
        }
    }
    survey(&tree, found, if wants_snapshot { Errand::Snapshot } else { Errand::Pull }, channel)?;
    let (wishes, paths): (Vec<Wish>, Vec<RelPath>) = (channel.hear()?, channel.hear_list()?);
    let load = |wish: &Wish| tree.repo(&wish.path).map_or(Ok(Load::new()), |repo| pack(repo, wish));
    let loads = wishes.iter().map(load).collect::<Result<_, _>>()?;
    channel.say(&())?;
    let mut sink = FarSink::new(channel);
    let mut sender = Sender::new(&mut sink);
    let flow = sender.send(&mut tree, &paths, loads);
    let faults = sender.notes.faults();
    sink.finish(flow.is_ok() && !faults.iter().any(Fault::is_error));
    channel.say(&faults)
}

fn pack(repo: &Repo<'_>, wish: &Wish) -> Result<Load, Error> {
    let (revisions, file) =
        ([listed("", &wish.wants), listed("^", &repo.known(&wish.haves)?)].concat(), repo.site.temporary_file()?);
    let mut run = repo.git(&["pack-objects", "--revs", "--thin", "--quiet", "--delta-base-offset", "--stdout"])?;
    run.command.stdout(file.try_clone().map_err(|error| cannot("make a pack of", &repo.top, &error))?);
    run.output(&revisions)?;
    Ok([(PACK.into(), Cargo::Open(file))].into_iter().chain(repo.lfs_load(&revisions, None)?).collect())
}
