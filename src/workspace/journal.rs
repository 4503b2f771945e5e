//! The record of each pull: all that it is about to do, and a copy of all that it replaces.
//!
//! A record is on disk before the pull changes anything. It serves twice. If the pull is killed, the next run reads it
//! to learn which files are the pull's. Once the pull has ended, it is what `undo` goes by.
//!
//! | In the workspace's state directory | What it is |
//! | --- | --- |
//! | `undo/current/` | the record of a pull that has not ended |
//! | `undo/TIME/` | that of one which has: the file `record`, and what it replaced under `files/` |
//! | `undone/TIME/` | one that has been undone, with what the undo itself replaced under `pulled/` |

use std::borrow::Cow;
use std::fs;
use std::io;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::apply::repos::RepoChange;
use super::baseline::{self, Baseline, BaselineUpdate, Direction, Pending, RepoBase};
use super::git::{Git, Repo, refs};
use super::listing;
use super::store::{self, Stored};
use super::tree::Tree;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;
use crate::transfer::site::cannot;
use crate::wire::workspace::{Change, Hash, Item, Outcome};

/// The newest records are kept whatever their age, and no record is dropped before it is this old.
const MIN_KEPT: usize = 20;
pub const MIN_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
pub const RECORD: &str = "record";
pub const FILES: &str = "files";

#[derive(Debug, Serialize, Deserialize)]
pub struct Record<'a> {
    pub time: SystemTime,
    pub box_name: String,
    /// When the host's directory was made, if its filesystem tells.
    pub born: Option<SystemTime>,
    /// Whether the pull was killed, so that the next one finished its work.
    pub was_cut: bool,
    pub changes: Cow<'a, [Change]>,
    /// For each change, the mode of what it replaces.
    pub modes: Vec<u16>,
    pub repos: Vec<RepoChange>,
    /// A pull to a branch has none.
    pub baseline: Option<BaselineRecord>,
}

/// What a pull does to its baseline.
#[derive(Debug, Serialize, Deserialize)]
pub struct BaselineRecord {
    pub file_name: String,
    pub pairing: Option<Hash>,
    pub update: BaselineUpdate,
    /// What the baseline had before, for the paths that the pull touches.
    items: Vec<Item>,
    from_box: Vec<RelPath>,
    repos: Vec<RepoBase>,
    pending: Vec<Pending>,
}

impl Stored for Record<'_> {
    const KIND: &'static str = "undo";
    const VERSION: u32 = 1;
}

impl BaselineRecord {
    pub fn new(file_name: String, before: &Baseline, update: BaselineUpdate, changes: &[Change]) -> Self {
        let paths = || update.agreed.iter().map(|(path, _)| path).chain(changes.iter().map(Change::source));
        let old_item = |path| listing::position(&before.items, path).map(|at| before.items[at].clone());
        let mut items: Vec<_> = paths().filter_map(old_item).collect();
        items.sort_by(|one, other| one.path.cmp(&other.path));
        let mut from_box: Vec<_> = paths().filter(|path| before.from_box.contains(path)).cloned().collect();
        from_box.sort();
        let (pairing, repos, pending) = (pairing_of(before), before.repos.clone(), before.pending.clone());
        Self { file_name, pairing, update, items, from_box, repos, pending }
    }

    /// Loads the baseline, unless it has been replaced or cannot be used.
    pub fn load(&self, state: &AbsPath) -> Result<Option<Baseline>, Error> {
        let file = state.join(&self.file_name);
        match store::load::<Baseline>(&file) {
            Err(store::Unusable::Read(error)) => Err(cannot("read", &file, &error)),
            loaded => Ok(loaded.ok().flatten().filter(|baseline| pairing_of(baseline) == self.pairing)),
        }
    }

    /// Takes the pull out of the baseline: the `undone` changes, and the repositories that `is_undone` names. What a later
    /// push has set stays.
    pub fn revert<'c>(
        &self,
        baseline: &mut Baseline,
        undone: impl Iterator<Item = &'c Change>,
        is_undone: impl Fn(&RelPath) -> bool,
    ) {
        let agreed = self.update.agreed.iter().map(|(path, state)| (path, state.as_ref()));
        let mut reverted = std::collections::BTreeMap::new();
        let mut revert = |path: &RelPath, after: Option<&_>| {
            if listing::find(&baseline.items, path) == after {
                reverted.insert(path.clone(), listing::find(&self.items, path).cloned());
            }
        };
        agreed.for_each(|(path, after)| revert(path, after));
        undone.filter_map(baseline::entry_after).for_each(|(path, after)| revert(path, after));
        for path in reverted.keys() {
            match self.from_box.binary_search(path) {
                Ok(_) => baseline.from_box.insert(path.clone()),
                Err(_) => baseline.from_box.remove(path),
            };
        }
        listing::amend_items(&mut baseline.items, reverted);
        for path in self.update.repos.iter().map(|repo| &repo.history.path).filter(|path| is_undone(path)) {
            match self.repos.iter().find(|repo| repo.history.path == *path) {
                Some(before) => baseline.set_repo(before.clone()),
                None => baseline.repos.retain(|repo| repo.history.path != *path),
            }
        }
        // A conflict of this pull's lasts as long as its copy, which the undo removes unless it has been edited.
        baseline.pending.retain(|one| one.copy().is_some() && !self.pending.contains(one));
        baseline.pending.extend(self.pending.iter().cloned());
    }
}

fn pairing_of(baseline: &Baseline) -> Option<Hash> {
    baseline.identity.pairing.map(|pairing| pairing.id)
}

/// The records of one workspace.
pub struct Journal {
    state: AbsPath,
}

impl Journal {
    pub fn new(state: &AbsPath) -> Self {
        Self { state: state.clone() }
    }

    /// The directory for the record of the pull that holds the workspace's lock.
    pub fn current(&self) -> AbsPath {
        self.state.join("undo/current")
    }

    /// The directories of the pulls that can be undone, newest first.
    pub fn records(&self) -> Vec<AbsPath> {
        numbered(&self.state.join("undo")).into_iter().map(|(_, directory)| directory).collect()
    }

    /// A name for a new record that comes after all others, even if the clock has been set back.
    pub fn next(&self) -> AbsPath {
        let now = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos());
        let newest = ["undo", "undone"].iter().filter_map(|name| Some(numbered(&self.state.join(name)).first()?.0 + 1));
        self.state.join("undo").join(newest.fold(now, u128::max).to_string())
    }

    /// Where a record goes once it has been undone.
    pub fn undone(&self, record: &AbsPath) -> AbsPath {
        self.state.join("undone").join(record.file_name().unwrap_or_default())
    }

    pub fn load(directory: &AbsPath) -> Result<Option<Record<'static>>, Error> {
        store::load(&directory.join(RECORD)).map_err(|why| damaged(directory, &directory.join(RECORD), &why.reason()))
    }

    /// Ends the current record. It keeps only the changes that were made, and goes if there are none.
    pub fn close(&self, mut record: Record<'_>, outcomes: &[Outcome], has_moved_refs: bool) -> Result<(), Error> {
        let current = self.current();
        let is_done = |at: &usize| outcomes[*at] == Outcome::Done;
        if !has_moved_refs && !outcomes.contains(&Outcome::Done) {
            return remove(&current);
        }
        if record.was_cut || !(0..outcomes.len()).all(|at| is_done(&at)) {
            record.modes = (0..outcomes.len()).filter(is_done).map(|at| record.modes[at]).collect();
            record.changes = (0..outcomes.len()).filter(is_done).map(|at| record.changes[at].clone()).collect();
            store::save(&current.join(RECORD), &record)?;
        }
        fs::rename(&current, self.next()).map_err(|error| cannot("rename", &current, &error))?;
        self.prune();
        Ok(())
    }

    /// Finishes the record of a pull that was killed. Whatever it had changed goes into the baseline, so that it is not
    /// taken for the user's own work.
    pub fn recover(&self, git: &Git<'_>, workspace: &AbsPath) -> Result<(), Error> {
        let current = self.current();
        if !current.exists() {
            return Ok(());
        }
        // Without its record, the pull had not begun to change anything.
        let Some(mut record) = Self::load(&current)? else { return remove(&current) };
        let mut tree = Tree::new(workspace.clone(), Default::default());
        let mut outcomes = Vec::new();
        for change in record.changes.iter() {
            let found =
                tree.look(&change.path).map_err(|error| cannot("read", &workspace.join(&change.path), &error))?;
            outcomes.push(if change.has_result(found.as_ref()) { Outcome::Done } else { Outcome::Skipped });
        }
        let mut moved = Vec::new();
        for change in record.repos.iter().filter(|change| !change.is_empty()) {
            moved.extend(has_been_made(git, workspace, change)?.then_some(&change.path));
        }
        let has_moved_refs = !moved.is_empty();
        if let Some(recorded) = &record.baseline
            && let Some(mut baseline) = recorded.load(&self.state)?
        {
            let is_complete = outcomes.iter().all(|outcome| *outcome == Outcome::Done);
            let has_no_moves =
                |path: &RelPath| record.repos.iter().all(|change| change.path != *path || change.is_empty());
            let mut update = recorded.update.clone();
            update.repos.retain(|repo| {
                moved.contains(&&repo.history.path) || (is_complete && has_no_moves(&repo.history.path))
            });
            baseline.record(Direction::Pull, &update, &record.changes, &outcomes);
            store::save(&self.state.join(&recorded.file_name), &baseline)?;
        }
        record.was_cut = true;
        self.close(record, &outcomes, has_moved_refs)
    }

    pub fn prune(&self) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        for (name, kept) in [("undo", MIN_KEPT), ("undone", 0)] {
            for (time, directory) in numbered(&self.state.join(name)).into_iter().skip(kept) {
                // A directory's own time is that of its undo, from which an undone record's age counts.
                let touched = directory.metadata().and_then(|found| found.modified()).ok();
                let touched = touched.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok()).unwrap_or(now);
                if touched.as_nanos().max(time) + MIN_AGE.as_nanos() < now.as_nanos() {
                    // The next pull tries again.
                    let _ = remove(&directory);
                }
            }
        }
    }
}

fn has_been_made(git: &Git<'_>, workspace: &AbsPath, change: &RepoChange) -> Result<bool, Error> {
    let Some(repo) = Repo::locate(git, &workspace.join(&change.path), change.path.clone()) else { return Ok(false) };
    let repo = repo.read()?;
    let found = refs::list(&repo, &["refs/heads", "refs/boxhome"])?;
    let has_switched = change.switch().is_none_or(|head| *head == repo.history.head);
    Ok(has_switched && change.refs.iter().all(|one| found.get(&one.name) == one.new.as_ref()))
}

/// The directories whose names are numbers, the largest first.
fn numbered(parent: &AbsPath) -> Vec<(u128, AbsPath)> {
    let number =
        |entry: fs::DirEntry| Some((entry.file_name().to_str()?.parse().ok()?, parent.join(entry.file_name())));
    let mut found: Vec<_> = fs::read_dir(parent).into_iter().flatten().flatten().filter_map(number).collect();
    found.sort_by(|one, other| other.cmp(one));
    found
}

/// The record goes first, so that one which is half removed is none.
fn remove(directory: &AbsPath) -> Result<(), Error> {
    let unless_gone = |result: io::Result<()>| {
        result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
    };
    let removed =
        unless_gone(fs::remove_file(directory.join(RECORD))).and_then(|()| unless_gone(fs::remove_dir_all(directory)));
    removed.map_err(|error| cannot("remove", directory, &error))
}

/// The error for a record, or a file of one, that cannot be used.
pub fn damaged(directory: &AbsPath, file: &AbsPath, why: &str) -> Error {
    ErrorCode::Io.because(format!(
        "cannot use {file}, since {why}; nothing was changed. Copy what you need from {}, and delete {directory} to go on",
        directory.join(FILES)
    ))
}
