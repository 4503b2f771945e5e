//! One side's workspace: its listing, and a fresh look at any path in it.

use std::collections::HashMap;
use std::ffi::{CString, OsStr};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::OFlags;

use super::git::Repo;
use super::items;
use super::store::Memory;
use crate::model::entry::RelPath;
use crate::model::name::AbsPath;
use crate::model::notes::Notes;
use crate::model::view::{self, Inode, Kind};
use crate::transfer::site::Site;
use crate::tree::case;
use crate::tree::cursor::Cursor;
use crate::tree::handle::Handle;
use crate::wire::workspace::{Item, State};

/// To open a file takes about as long as to hash this many bytes.
const LEAST_COST: u64 = 16 << 10;

pub struct Tree<'a> {
    pub site: &'a Site<'a>,
    /// With every link resolved.
    pub path: AbsPath,
    pub memory: Memory,
    /// About how many bytes a run would have to read again, were the memory not stored. 0 if it is as it was stored.
    pub unsaved: u64,
    pub repos: Vec<Repo<'a>>,
    /// The repository that it lies in, if it is not the top of one.
    pub around: Option<Repo<'a>>,
    /// What could not be listed.
    pub notes: Notes,
    /// Where the filesystem ignores case, each listed path by its folded name.
    pub spellings: Option<HashMap<String, RelPath>>,
    cursor: Option<Cursor<Handle>>,
}

/// It changes with any write to the file, or else is 0.
pub fn sign(inode: &Inode) -> u64 {
    let now = view::now();
    if view::could_hide_a_change(inode.modified, now..=now) { 0 } else { hash(inode) }
}

/// A change in any one of its parts changes it.
fn hash(inode: &Inode) -> u64 {
    let parts = [inode.id.inode, inode.size, inode.modified as u64, inode.changed as u64, inode.mode.into()];
    parts.iter().fold(0, |hash: u64, part| (hash.rotate_left(27) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

impl<'a> Tree<'a> {
    pub fn new(site: &'a Site<'a>, path: AbsPath, memory: Memory) -> Self {
        let (repos, notes) = Default::default();
        Self { site, path, memory, unsaved: 0, repos, around: None, notes, spellings: None, cursor: None }
    }

    pub fn relisted(mut self, news: Vec<(RelPath, Option<(Item, u64)>)>) -> Self {
        self.remember(news);
        if self.site.is_host && case::is_ignored_in(&self.path) {
            self.spellings =
                Some(self.items().iter().map(|item| (case::folded(&item.path), item.path.clone())).collect());
        }
        self
    }

    pub fn items(&self) -> &[Item] {
        &self.memory.items
    }

    pub fn repo(&self, path: &RelPath) -> Option<&Repo<'a>> {
        self.repos.iter().find(|repo| repo.history.path == *path)
    }

    pub fn folder(&mut self, path: &RelPath) -> io::Result<&Handle> {
        match &mut self.cursor {
            Some(cursor) => cursor,
            none => none.insert(Cursor::new(Handle::at(&self.path)?)),
        }
        .go(path)
    }

    /// In order.
    pub fn names(&mut self, folder: &RelPath) -> io::Result<Vec<CString>> {
        let mut names = Vec::new();
        self.folder(folder)?.list(|entry| names.push(entry.name))?;
        names.sort_unstable();
        Ok(names)
    }

    /// For when folders may have been removed or made.
    pub fn forget_folders(&mut self) {
        self.cursor = None;
    }

    /// Whether an item is still what is remembered, by its inode.
    pub fn is_unchanged(&self, at: usize, inode: &Inode) -> bool {
        self.memory.signs.get(at) == Some(&hash(inode))
    }

    /// What an entry is. A file is read unless the memory has it with this inode.
    pub fn judge(&self, folder: &Handle, path: &RelPath, inode: &Inode) -> io::Result<(State, u64)> {
        let remembered = items::position(self.items(), path);
        if let Some(at) = remembered.filter(|&at| self.is_unchanged(at, inode)) {
            return Ok((self.items()[at].state.clone(), self.memory.signs[at]));
        }
        let entry = folder.child(path.split().1)?;
        let (inode, sign) = (entry.inode(), sign(entry.inode()));
        let state = match inode.kind {
            Kind::File => {
                let mut hasher = blake3::Hasher::new();
                hasher.update_reader(entry.reopen(OFlags::RDONLY)?.take(inode.size))?;
                State::File { size: hasher.count(), mark: items::mark(&hasher), is_executable: inode.mode & 0o100 != 0 }
            }
            Kind::Link => State::Link(entry.link_target()?.into_os_string().into_vec()),
            Kind::Folder => State::Folder,
            _ => State::Unknown,
        };
        Ok((state, sign))
    }

    pub fn peek(&mut self, path: &RelPath) -> io::Result<Inode> {
        let (folder, name) = path.split();
        self.folder(&folder)?.peek(name)
    }

    /// What is there now.
    pub fn look(&mut self, path: &RelPath) -> Option<State> {
        let mut judge = || {
            let inode = self.peek(path)?;
            let folder = self.folder(&path.split().0)?.child(c".")?;
            self.judge(&folder, path, &inode)
        };
        match judge() {
            Ok((state, _)) => Some(state),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => None,
            Err(_) => Some(State::Unknown),
        }
    }

    /// What is listed under exactly this name, or is there although it is not listed.
    pub fn state(&mut self, path: &RelPath) -> Option<State> {
        let listed = items::find(self.items(), path).cloned();
        listed.or_else(|| if self.is_spelled_otherwise(path) { None } else { self.look(path) })
    }

    /// Whether the filesystem would take a path that is not listed for another. Where it ignores case it may also
    /// ignore how an accent is encoded, and only the folder's own names tell.
    fn is_spelled_otherwise(&mut self, path: &RelPath) -> bool {
        let Some(spellings) = &self.spellings else { return false };
        let is_in_another_case = spellings.contains_key(&case::folded(path));
        let is_absent = |(name, end): (&OsStr, usize)| {
            let lacks_it = |names: Vec<CString>| names.iter().all(|other| other.to_bytes() != name.as_bytes());
            let step = path.up_to(end);
            !name.is_ascii() && self.peek(&step).is_ok() && self.names(&step.split().0).is_ok_and(lacks_it)
        };
        is_in_another_case || path.steps().any(is_absent)
    }

    /// Sets or removes items, each with its sign.
    pub fn remember(&mut self, mut news: Vec<(RelPath, Option<(Item, u64)>)>) {
        let Memory { items, signs, .. } = &mut self.memory;
        let cost = |(_, new): &(_, Option<(Item, _)>)| new.as_ref().map_or(0, |(item, _)| items::size(&item.state));
        self.unsaved = news.iter().map(cost).fold(self.unsaved, |sum, size| sum.saturating_add(size.max(LEAST_COST)));
        signs.resize(items.len(), 0);
        // Most often a few files have changed, and nothing has to move.
        news.retain_mut(|(path, new)| {
            let Some((at, new)) = items::position(items, path).and_then(|at| Some((at, new.take()?))) else {
                return true;
            };
            (items[at], signs[at]) = new;
            false
        });
        if !news.is_empty() {
            let mut both: Vec<_> = items.drain(..).zip(signs.drain(..)).collect();
            items::amend(&mut both, news, |(item, _)| &item.path);
            (*items, *signs) = both.into_iter().unzip();
        }
    }
}
