//! The three-way merge, by whole files. It is the same in both directions, and touches nothing.

use std::collections::{HashMap, HashSet};
use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;

use super::items::{self, content};
use super::tree::Tree;
use crate::model::database::{self, COMPANIONS};
use crate::model::entry::RelPath;
use crate::tree::case;
use crate::tree::globs::Globs;
use crate::wire::workspace::{Change, Item, State};

pub trait Side {
    fn items(&self) -> &[Item];
    /// What it has at a path, listed or not.
    fn state(&mut self, path: &RelPath) -> Option<State>;
    /// Whether a folder is known to hold something that is not listed.
    fn hides_some(&mut self, _folder: &RelPath) -> bool {
        false
    }
    /// Where case is ignored, each listed path by its folded name.
    fn spellings(&self) -> Option<&HashMap<String, RelPath>> {
        None
    }
}

impl Side for Vec<Item> {
    fn items(&self) -> &[Item] {
        self
    }

    fn state(&mut self, path: &RelPath) -> Option<State> {
        items::find(self, path).cloned().or_else(|| items::is_unknown(self, path).then_some(State::Unknown))
    }
}

impl Side for Tree<'_> {
    fn items(&self) -> &[Item] {
        self.items()
    }

    fn state(&mut self, path: &RelPath) -> Option<State> {
        self.state(path)
    }

    fn hides_some(&mut self, folder: &RelPath) -> bool {
        let inside = items::below(self.items(), folder, |item| item.path.as_bytes()).iter();
        let folders: Vec<_> = inside.filter(|item| item.state == State::Folder).map(|item| item.path.clone()).collect();
        folders.iter().chain([folder]).any(|folder| {
            let is_listed = |tree: &Self, name: &CString| {
                folder.child(name.to_bytes()).is_ok_and(|path| items::find(tree.items(), &path).is_some())
            };
            self.names(folder).is_ok_and(|names| !names.iter().all(|name| is_listed(self, name)))
        })
    }

    fn spellings(&self) -> Option<&HashMap<String, RelPath>> {
        self.spellings.as_ref()
    }
}

pub enum Reason {
    BothChanged,
    /// The receiving side has changed another file of the same SQLite database.
    Database,
    /// It has a file here where a folder is needed, or the reverse.
    InTheWay(RelPath),
    /// It has this name, and does not tell the two apart.
    Spelling(RelPath),
}

#[derive(Default)]
pub struct Merge {
    pub changes: Vec<Change>,
    pub clashes: Vec<(Change, Reason)>,
    /// Where both sides have come to the same by themselves.
    pub agreed: Vec<(RelPath, Option<State>)>,
}

pub struct Sides<'a> {
    pub source: &'a mut dyn Side,
    pub target: &'a mut dyn Side,
    pub base: &'a [Item],
    pub excludes: &'a Globs,
    /// The source wins wherever it has, or had, something.
    pub force: bool,
}

impl Sides<'_> {
    pub fn merge(mut self) -> Merge {
        let is_excluded = |path, states: [Option<&State>; 2]| {
            states.iter().flatten().any(|state| self.excludes.covers_below(path, **state == State::Folder))
        };
        let differences: Vec<_> = items::pairs(self.source.items(), self.base)
            .filter(|&(path, to, was)| to != was || (self.force && to != items::find(self.target.items(), path)))
            .filter(|&(path, to, was)| to != Some(&State::Unknown) && !is_excluded(path, [to, was]))
            .map(|(path, to, _)| (path.clone(), to.cloned()))
            .collect();
        let mut merge = Merge::default();
        for (path, to) in differences {
            // What is merely ignored now, or cannot be read, has not been deleted.
            if to.is_none() && self.source.state(&path).is_some() {
                continue;
            }
            let (was, from) = (items::find(self.base, &path), self.target.state(&path));
            let [old, ours, new] = [was, from.as_ref(), to.as_ref()].map(content);
            let is_about_a_folder = new.is_none() && old.is_none();
            if from == to || (to.is_none() && (ours.is_some() == is_about_a_folder || from.is_none())) {
                merge.agreed.push((path, to));
            } else if is_about_a_folder && ours.is_some() && !self.force {
                // Each file that was to go into it is a clash of its own.
            } else if ours != old && ours != new && !self.force {
                merge.clashes.push((Change { path, from, to, beside: None }, Reason::BothChanged));
            } else if !self.force && self.splits_a_database(&path) {
                merge.clashes.push((Change { path, from, to, beside: None }, Reason::Database));
            } else {
                merge.changes.push(Change { path, from, to, beside: None });
            }
        }
        self.find_obstacles(&mut merge);
        merge
    }

    /// A database and its log are one thing, and half of each side's would be neither's.
    fn splits_a_database(&mut self, path: &RelPath) -> bool {
        let (name, endings) = (path.as_bytes(), COMPANIONS.into_iter().filter(|&ending| ending != "-shm"));
        let stem = COMPANIONS.iter().find_map(|ending| name.strip_suffix(ending.as_bytes()));
        let has_a_log = || {
            let log = RelPath::new(&[stem.unwrap_or(name), b"-wal"].concat()).unwrap_or_default();
            [self.source.items(), self.target.items()].iter().any(|items| items::find(items, &log).is_some())
        };
        let is_one = || database::is_named_like_one(OsStr::from_bytes(stem.unwrap_or(name))) || has_a_log();
        if (self.base.is_empty() && self.target.items().is_empty()) || !is_one() {
            return false;
        }
        let family =
            endings.chain([""]).filter_map(|end| RelPath::new(&[stem.unwrap_or(name), end.as_bytes()].concat()).ok());
        family.filter(|other| other != path).any(|other| {
            let ours = self.target.state(&other);
            ours.as_ref() != items::find(self.base, &other) && ours.as_ref() != items::find(self.source.items(), &other)
        })
    }

    fn find_obstacles(&mut self, merge: &mut Merge) {
        let is_leaving = |change: &&Change| change.from.is_some() && content(change.to.as_ref()).is_none();
        let mut leaving: HashSet<_> = merge.changes.iter().filter(is_leaving).map(|one| one.path.clone()).collect();
        let (mut clear, mut arriving) = (RelPath::default(), HashMap::new());
        for change in std::mem::take(&mut merge.changes) {
            let mut obstacles = Vec::new();
            if change.to.is_some() {
                for folder in items::above(&change.path).filter(|folder| !clear.is_in(folder)) {
                    let there = self.target.state(&folder).filter(|_| !leaving.contains(&folder));
                    obstacles.extend(there.filter(|state| *state != State::Folder).map(|state| (folder, state)));
                }
                if obstacles.is_empty() {
                    clear = change.path.split().0;
                }
            }
            if change.from == Some(State::Folder) && change.to.is_some() {
                let inside = items::below(self.target.items(), &change.path, |item| item.path.as_bytes());
                let staying = inside.iter().filter(|item| !leaving.contains(&item.path));
                obstacles.extend(staying.map(|item| (item.path.clone(), item.state.clone())));
                obstacles.extend(self.target.hides_some(&change.path).then(|| (change.path.clone(), State::Folder)));
            }
            let twin =
                self.target.spellings().filter(|_| change.from.is_none() && change.to.is_some()).and_then(|known| {
                    let name = case::folded(&change.path);
                    let listed = known.get(&name).filter(|twin| !leaving.contains(twin)).cloned();
                    listed.or_else(|| arriving.insert(name, change.path.clone()))
                });
            match (obstacles.first(), twin) {
                (Some(_), _) if self.force => {
                    leaving.extend(obstacles.iter().map(|(path, _)| path.clone()));
                    let removal = |(path, state)| Change { path, from: Some(state), to: None, beside: None };
                    merge.changes.extend(obstacles.into_iter().map(removal).chain([change]));
                }
                (None, None) => merge.changes.push(change),
                _ if change.to == Some(State::Folder) => {}
                (Some((path, _)), _) => {
                    let blocker = if path.is_in(&change.path) { change.path.clone() } else { path.clone() };
                    merge.clashes.push((change, Reason::InTheWay(blocker)));
                }
                (None, Some(twin)) => merge.clashes.push((change, Reason::Spelling(twin))),
            }
        }
        merge.changes.sort_by(|one, other| one.path.as_bytes().cmp(other.path.as_bytes()));
    }
}
