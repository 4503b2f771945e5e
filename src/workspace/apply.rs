//! The receiving end of a push or a pull. It takes only the changes that were decided on, and each only while its
//! path still holds what the decision went by. The one writer does the writing.

use std::collections::HashSet;
use std::io;

use rustix::fs::AtFlags;

use super::items::{self, content};
use super::tree::{self, Tree};
use super::watched::Watched;
use crate::model::code::Code;
use crate::model::entry::{Body, Entry, Name, RelPath, Shape, Stamp};
use crate::model::landing::Landing;
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::stream::{Content, Receipt, Sink, Stop, Want};
use crate::model::view::{self, Kind};
use crate::transfer::receiver::Receiver;
use crate::wire::workspace::{Change, Fate, Item, State};

const UNASKED: &str = "it is not what was asked for";
/// A hole costs its sender nothing, and takes time to hash.
const MOST_FILE_BYTES: u64 = 64 << 30;

pub struct Applier<'a, 't> {
    pub tree: &'t mut Tree<'a>,
    pub landing: &'t Landing,
    pub writer: Receiver,
    /// Sorted by path.
    pub changes: &'t [Change],
    pub force: bool,
    /// The folder for each further source of the stream, and which names it takes.
    pub holds: Vec<AbsPath>,
    pub is_cargo: fn(&RelPath) -> bool,
}

pub struct Applying<'a, 't> {
    with: Applier<'a, 't>,
    pub fates: Vec<Fate>,
    /// What was handed to the writer: the change, its state, and its time.
    handed: Vec<(usize, State, i64)>,
    hold: Option<(usize, Receiver)>,
    held: Receipt,
    notes: Notes,
}

impl Change {
    pub fn place(&self) -> &RelPath {
        self.beside.as_ref().unwrap_or(&self.path)
    }

    /// Whether something has to be removed, and not only renamed over.
    fn removes(&self) -> bool {
        let is_folder = |state: &State| *state == State::Folder;
        self.from.as_ref().is_some_and(|from| self.to.as_ref().is_none_or(|to| is_folder(from) != is_folder(to)))
    }
}

impl<'a, 't> Applier<'a, 't> {
    /// Removes what stands where something else is to come. All else is removed only after a whole stream.
    pub fn begin(self) -> Applying<'a, 't> {
        let (changes, ignores_case) = (self.changes, self.tree.spellings.is_some());
        let (fates, (handed, held, notes)) = (vec![Fate::Missed; changes.len()], Default::default());
        let mut applying = Applying { with: self, fates, handed, hold: None, held, notes };
        let replaced: HashSet<_> =
            changes.iter().filter(|one| one.removes() && one.to.is_some()).map(|one| &one.path).collect();
        applying.remove(|change| {
            let is_needed = |one: &Change| one.to.is_some();
            ignores_case
                || replaced.contains(&change.path)
                || items::above(&change.path).any(|folder| replaced.contains(&folder))
                || items::below(changes, &change.path, |one| one.path.as_bytes()).iter().any(is_needed)
        });
        applying
    }
}

impl Applying<'_, '_> {
    fn remove(&mut self, is_due: impl Fn(&Change) -> bool) {
        let Applier { tree, landing, changes, force, .. } = &mut self.with;
        for (change, fate) in changes.iter().zip(&mut self.fates).rev() {
            if !change.removes() || *fate != Fate::Missed || !is_due(change) {
                continue;
            }
            let ((folder, name), is_folder) = (change.path.split(), change.from == Some(State::Folder));
            let now = tree.look(&change.path);
            let removed = match now {
                None => Ok(()),
                _ if now != change.from && !*force => {
                    *fate = if is_folder { Fate::Missed } else { Fate::Overtaken };
                    continue;
                }
                _ if landing.is_fenced(&change.path, is_folder) => Err(io::Error::other("the contract protects it")),
                _ => {
                    let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                    tree.folder(&folder).and_then(|folder| Ok(rustix::fs::unlinkat(folder, name, flags)?))
                }
            };
            match removed {
                Err(error) if !is_folder => self.notes.add(Cause::Undeleted(error), tree.path.join(&change.path)),
                // A folder that holds something else stays.
                _ if change.to.is_none() => *fate = Fate::Done,
                _ => {}
            }
        }
        tree.forget_folders();
    }

    /// The change that an entry is, unless it is something else than was listed.
    fn change_for(&self, entry: &Entry) -> Option<usize> {
        let changes = self.with.changes;
        let at = changes.binary_search_by(|one| one.path.as_bytes().cmp(entry.name.path.as_bytes())).ok()?;
        let is_as_listed = match (changes[at].to.as_ref()?, &entry.body) {
            (State::File { .. }, Body::File { .. }) | (State::Folder, Body::Folder) => true,
            (State::Link(listed), Body::Link(target)) => listed == target,
            _ => false,
        };
        // In order, so that none comes twice.
        (is_as_listed && self.handed.last().is_none_or(|&(last, ..)| last < at)).then_some(at)
    }

    /// A file that is replaced gets the time of now, or `make` would miss it. A box does not say who may read the
    /// host's files.
    fn stamp(&mut self, path: &RelPath, entry: &Entry) -> Stamp {
        let (Stamp { mode, modified }, tree) = (entry.stamp, &mut *self.with.tree);
        let old = tree.peek(path).ok().filter(|old| old.kind == Kind::File && !entry.is_folder());
        let mode = match old.map(|old| old.mode & 0o777) {
            _ if !tree.site.is_host => mode,
            Some(old) if (old ^ mode) & 0o100 == 0 => old,
            Some(old) if mode & 0o100 == 0 => old & 0o666,
            Some(old) => old | 0o100 | (old & 0o044) >> 2,
            None if entry.is_folder() => mode & 0o755 | 0o700,
            None => mode & 0o755 | 0o400,
        };
        Stamp { mode, modified: if old.is_some() { view::now() } else { modified } }
    }

    fn put_in_tree(&mut self, entry: &Entry, source: &mut dyn Content) -> Result<(), Stop> {
        let Some(at) = self.change_for(entry) else {
            self.notes.add(Cause::Unsafe(UNASKED.into()), self.with.tree.path.join(&entry.name.path));
            return Ok(());
        };
        let change = &self.with.changes[at];
        let stamp = self.stamp(change.place(), entry);
        let entry = Entry { name: Name { top: 0, path: change.place().clone() }, body: entry.body.clone(), stamp };
        let Applier { tree, writer, force, .. } = &mut self.with;
        // No one is at work in a box's workspace before its first push.
        let is_urgent = tree.site.is_host || !tree.items().is_empty();
        let mut is_free = || {
            let now = tree.look(change.place());
            *force || content(now.as_ref()).is_none() || now == change.from || now == change.to
        };
        let state = match entry.body {
            Body::File { size, .. } if size > MOST_FILE_BYTES => {
                let too_large = io::Error::other("a workspace's file may have 64 GiB; `boxhome cp` has no limit");
                self.notes.add(Cause::Unwritten(too_large), self.with.tree.path.join(change.place()));
                return Ok(());
            }
            Body::File { size, .. } => {
                let mut watched = Watched {
                    source,
                    hasher: blake3::Hasher::new(),
                    size,
                    is_free: &mut is_free,
                    is_urgent,
                    end: None,
                };
                writer.put(&entry, &mut watched)?;
                let (size, mark) = (watched.hasher.count(), items::mark(&watched.hasher));
                let Some(is_free) = watched.end else { return Ok(()) };
                is_free.then_some(State::File { size, mark, is_executable: stamp.mode & 0o100 != 0 })
            }
            _ if is_free() => writer.put(&entry, source).map(|()| change.to.clone())?,
            _ => None,
        };
        match state {
            Some(state) => self.handed.push((at, state, stamp.modified)),
            None => self.fates[at] = Fate::Overtaken,
        }
        Ok(())
    }

    fn put_in_hold(&mut self, entry: &Entry, source: &mut dyn Content) -> Result<(), Stop> {
        let (Name { top, path }, site) = (&entry.name, self.with.tree.site);
        let is_fit = matches!(entry.body, Body::File { .. }) && (self.with.is_cargo)(path);
        let Some(folder) = self.with.holds.get(top - 1).filter(|_| is_fit).cloned() else {
            self.notes.add(Cause::Unsafe(UNASKED.into()), self.with.tree.path.join(path));
            return Ok(());
        };
        if self.hold.as_ref().is_none_or(|(open, _)| open != top) {
            self.close_hold();
            let opened = site.plan(&folder, Shape::Archive).map_err(Receipt::from).and_then(|plan| site.open(&plan));
            self.hold = opened
                .map_err(|refusal| self.held = std::mem::take(&mut self.held).and(refusal))
                .ok()
                .map(|writer| (*top, writer));
        }
        let stamp = Stamp { mode: if site.is_host { 0o644 } else { entry.stamp.mode }, ..entry.stamp };
        let entry = Entry { name: Name { top: 0, path: path.clone() }, body: entry.body.clone(), stamp };
        self.hold.as_mut().ok_or(Stop::Sink)?.1.put(&entry, source)
    }

    fn close_hold(&mut self) {
        if let Some((_, mut writer)) = self.hold.take() {
            self.held = std::mem::take(&mut self.held).and(writer.finish(true));
        }
    }

    /// The writer reports by cause and not by name, so each name is looked at.
    fn confirm(&mut self, is_clean: bool) {
        let Applier { tree, changes, .. } = &mut self.with;
        tree.forget_folders();
        let mut news = Vec::new();
        for (at, state, modified) in std::mem::take(&mut self.handed) {
            let (change, path) = (&changes[at], changes[at].place());
            let is_untouched = |inode: &view::Inode| {
                is_clean && inode.kind == Kind::File && (inode.size, inode.modified) == (items::size(&state), modified)
            };
            let sign = tree.peek(path).ok().filter(is_untouched).map(|inode| tree::sign(&inode));
            let mut has_arrived = || match (tree.look(path), &state) {
                // A filesystem may have modes of its own.
                (Some(State::File { mark: found, .. }), State::File { mark, .. }) => found == *mark,
                (found, _) => found.as_ref() == Some(&state),
            };
            if sign.is_some() || has_arrived() {
                self.fates[at] =
                    if change.to.as_ref() == Some(&state) { Fate::Done } else { Fate::Newer(state.clone()) };
                let item = (Item { path: path.clone(), state }, sign.unwrap_or(0));
                news.extend(change.beside.is_none().then(|| (path.clone(), Some(item))));
            } else if is_clean {
                self.fates[at] = Fate::Overtaken;
            }
        }
        let gone = changes.iter().zip(&self.fates).filter(|(change, fate)| change.to.is_none() && **fate == Fate::Done);
        news.extend(gone.map(|(change, _)| (change.path.clone(), None)));
        tree.remember(news);
    }
}

impl Sink for Applying<'_, '_> {
    fn offer(&mut self, _: &[Entry]) -> Result<(), Stop> {
        self.notes.add(Cause::Unsafe(UNASKED.into()), self.with.tree.path.clone());
        Err(Stop::Sink)
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        Err(Stop::Sink)
    }

    fn put(&mut self, entry: &Entry, source: &mut dyn Content) -> Result<(), Stop> {
        if entry.name.top == 0 { self.put_in_tree(entry, source) } else { self.put_in_hold(entry, source) }
    }

    /// It counts nothing: the fates say what was done.
    fn finish(&mut self, is_whole: bool) -> Receipt {
        self.close_hold();
        let receipt = self.with.writer.finish(is_whole).and(std::mem::take(&mut self.held));
        let is_clean = receipt.is_success();
        if is_whole && is_clean {
            self.with.tree.forget_folders();
            self.remove(|change| change.to.is_none());
        }
        self.confirm(is_clean);
        // The host's own links are the host's business, and the box's have been judged.
        let faults = receipt.faults.into_iter().filter(|fault| fault.code != Code::OutsideLink);
        let mut faults: Vec<_> = faults.chain(self.notes.faults()).collect();
        if !is_whole && receipt.error.is_none() && is_clean && !self.notes.has_errors() {
            let (mut notes, why) = (Notes::default(), io::Error::other("the other side did not send all of it"));
            notes.add(Cause::Unwritten(why), self.with.tree.path.clone());
            faults.extend(notes.faults());
        }
        Receipt { faults, error: receipt.error, ..Receipt::default() }
    }
}
