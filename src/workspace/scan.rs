//! Listing a workspace: all that git tracks or does not ignore, through its submodules, and through no link.
//!
//! A few threads share the folders. An entry that is as it was remembered is only ticked off.

use std::ffi::{CStr, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{io, thread};

use super::git::{Contents, Repo};
use super::ignores::{self, Ignores};
use super::items;
use super::store::Memory;
use super::tree::Tree;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::view::{Inode, Kind};
use crate::transfer::site::{Site, cannot};
use crate::tree::cursor::Cursor;
use crate::tree::globs::Globs;
use crate::tree::handle::Handle;
use crate::tree::queue::Queue;
use crate::tree::staged;
use crate::wire::trip::MOST_IN_LIST;
use crate::wire::workspace::{Item, State};

/// In the name of the box's side of a conflict. Such a file stays where it is.
pub const CONFLICT: &str = ".boxhome-conflict-";
const MOST_THREADS: usize = 4;

pub struct Filter {
    pub includes: Globs,
    pub excludes: Globs,
}

/// A folder that is to be listed.
#[derive(Default)]
struct Level<'a> {
    path: RelPath,
    ignores: Ignores,
    is_ignored: bool,
    /// The innermost.
    repo: Option<Arc<Opened<'a>>>,
}

/// A repository whose refs and index one thread reads while the others list.
struct Opened<'a> {
    repo: Repo<'a>,
    contents: OnceLock<Result<Contents, Error>>,
}

#[derive(Default)]
struct Found<'a> {
    /// What is not as it was remembered, each with its sign.
    news: Vec<(Item, u64)>,
    /// Folders that are listed only if something below them is.
    doubtful: Vec<RelPath>,
    repos: Vec<Arc<Opened<'a>>>,
    notes: Notes,
    error: Option<Error>,
}

struct Scan<'a, 't> {
    tree: &'t Tree<'a>,
    filter: &'t Filter,
    queue: Queue<Level<'a>>,
    /// For each remembered item, whether it was found again as it was.
    ticks: Vec<AtomicBool>,
    listed: AtomicUsize,
    found: Mutex<Found<'a>>,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, Error> {
        Ok(Self { includes: Globs::new(includes)?, excludes: Globs::new(excludes)? })
    }
}

impl Opened<'_> {
    fn contents(&self) -> Option<&Contents> {
        self.contents.get_or_init(|| self.repo.contents()).as_ref().ok()
    }
}

/// A folder that is missing has no entries.
pub fn scan<'a>(site: &'a Site<'a>, folder: AbsPath, memory: Memory, filter: &Filter) -> Result<Tree<'a>, Error> {
    let mut tree = Tree::new(site, folder, memory);
    let top = match Handle::at(&tree.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Tree::new(site, tree.path, Memory::default()).relisted(Vec::new()));
        }
        top => top.map_err(|error| cannot("list", &tree.path, &error))?,
    };
    let is_top = Repo::locate(site, &tree.path, RelPath::default()).is_some();
    tree.around = if is_top || !site.is_host { None } else { Repo::around(site, &tree.path) };
    let ignores = if is_top { Ignores::default() } else { Ignores::from_above(site, &tree.path, tree.around.as_ref()) };
    // What is passed over this time is still known next time.
    let is_excluded = |item: &Item| filter.excludes.covers_below(&item.path, item.state == State::Folder).into();
    let (queue, ticks) =
        (Queue::new(Level { ignores, ..Level::default() }), tree.items().iter().map(is_excluded).collect());
    let scan = Scan { tree: &tree, filter, queue, ticks, listed: 0.into(), found: Mutex::default() };
    let work = || top.child(c".").map(|top| scan.work(Cursor::new(top)));
    let worked = thread::scope(|scope| {
        // The threads that can be had do all of it.
        for _ in 1..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work()
    });
    worked.map_err(|error| cannot("list", &tree.path, &error))?;
    scan.keep_folders_that_hold_some();
    let Found { news, mut repos, notes, error, .. } = std::mem::take(&mut *scan.found());
    error.map_or(Ok(()), Err)?;

    for at in news.iter().filter_map(|(item, _)| items::position(tree.items(), &item.path)) {
        scan.ticks[at].store(true, Relaxed);
    }
    let unticked = tree.items().iter().zip(&scan.ticks).filter(|(_, tick)| !tick.load(Relaxed));
    let news = news.into_iter().map(|new| (new.0.path.clone(), Some(new)));
    let news = unticked.map(|(item, _)| (item.path.clone(), None)).chain(news).collect();
    drop(scan);
    repos.sort_by(|one, other| one.repo.history.path.as_bytes().cmp(other.repo.history.path.as_bytes()));
    for Opened { repo, contents } in repos.into_iter().filter_map(Arc::into_inner) {
        let contents = contents.into_inner().unwrap_or_else(|| repo.contents());
        tree.repos.push(repo.with_contents(contents)?);
    }
    tree.notes = notes;
    Ok(tree.relisted(news))
}

impl<'a> Scan<'a, '_> {
    fn found(&self) -> MutexGuard<'_, Found<'a>> {
        self.found.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn work(&self, mut cursor: Cursor<Handle>) {
        self.queue.work(|level| {
            let has_failed = self.found().error.is_some();
            if !has_failed && let Err(error) = self.enter(&mut cursor, level) {
                self.found().error.get_or_insert(error);
            }
        });
    }

    fn enter(&self, cursor: &mut Cursor<Handle>, mut level: Level<'a>) -> Result<(), Error> {
        let (whole, mut names) = (self.tree.path.join(&level.path), Vec::new());
        let read = cursor.go(&level.path).and_then(|folder| {
            folder.list(|entry| names.push(entry.name))?;
            // Without its rules, what it is to keep private would be sent.
            let has_rules = names.iter().any(|name| name.as_c_str() == c".gitignore");
            Ok((has_rules.then(|| ignores::read(folder)).transpose()?, folder))
        });
        let (rules, folder) = match read {
            Ok(read) => read,
            Err(error) if level.path.is_empty() => {
                return Err(cannot("list, or read the .gitignore of,", &whole, &error));
            }
            Err(error) => {
                self.unread(level.path, error);
                return Ok(());
            }
        };
        let has_git = names.iter().any(|name| name.as_c_str() == c".git");
        let is_top = !level.is_ignored && has_git && self.enter_repository(&mut level, &whole)?;
        if let Some(rules) = rules {
            level.ignores = level.ignores.with(&whole, &rules);
        }
        let files = self.visit_all(&level, folder, &whole, names.iter().map(AsRef::as_ref));
        if is_top && let Some(opened) = &level.repo {
            opened.contents();
        }
        match is_top || files > 0 || (names.is_empty() && !level.is_ignored) {
            _ if level.path.is_empty() => {}
            true => self.add(level.path, State::Folder, 0),
            false => self.found().doubtful.push(level.path),
        }
        if self.listed.fetch_add(files + 1, Relaxed) + files > MOST_IN_LIST {
            return Err(ErrorCode::Refused.because(format!(
                "{} has more than {MOST_IN_LIST} entries that git does not ignore; leave some out with --exclude",
                self.tree.path
            )));
        }
        Ok(())
    }

    /// Returns whether there is one. The rules from above it do not reach into it.
    fn enter_repository(&self, level: &mut Level<'a>, whole: &AbsPath) -> Result<bool, Error> {
        let Some(repo) = Repo::locate(self.tree.site, whole, level.path.clone()) else { return Ok(false) };
        let opened = Arc::new(Opened { repo: repo.with_settings()?, contents: OnceLock::new() });
        level.ignores = Ignores::at_top(self.tree.site, whole, Some(&opened.repo));
        self.found().repos.push(Arc::clone(level.repo.insert(opened)));
        Ok(true)
    }

    /// Returns how many were listed, folders aside.
    fn visit_all<'n>(
        &self,
        level: &Level<'a>,
        folder: &Handle,
        whole: &AbsPath,
        names: impl Iterator<Item = &'n CStr>,
    ) -> usize {
        let inside = items::span(self.tree.items(), &level.path, |item| item.path.as_bytes());
        let mut path = [whole.as_os_str().as_bytes(), b"/"].concat();
        let (start, mut files, mut matched) = (path.len(), 0, Vec::new());
        for name in names.filter(|name| !is_passed_over(name.to_bytes())) {
            let child = || level.path.child(name.to_bytes());
            let inode = match folder.peek(name) {
                Ok(inode) => inode,
                Err(error) => {
                    child().into_iter().zip([error]).for_each(|(path, error)| self.unread(path, error));
                    continue;
                }
            };
            let excludes = &self.filter.excludes;
            if !excludes.is_empty() && child().is_ok_and(|path| excludes.matches_below(&path, inode.is_folder())) {
                continue;
            }
            path.truncate(start);
            path.extend(name.to_bytes());
            let at = self.position(inside.clone(), &level.path, name.to_bytes());
            // In a box, a file that has once been pushed or pulled must not seem deleted because it is ignored now.
            let is_known = at.is_some() && !inode.is_folder() && !self.tree.site.is_host;
            let is_matched = !is_known
                && (level.is_ignored || level.ignores.has(Path::new(OsStr::from_bytes(&path)), inode.is_folder()));
            match at.filter(|&at| !is_matched && self.tree.is_unchanged(at, &inode)) {
                Some(at) => {
                    self.ticks[at].store(true, Relaxed);
                    files += 1;
                }
                // These wait for the index, so the other threads are given the folders first.
                None if is_matched => matched.push((name, inode)),
                None => files += usize::from(self.visit(level, folder, name, &inode, false)),
            }
        }
        files + matched.iter().filter(|(name, inode)| self.visit(level, folder, name, inode, true)).count()
    }

    /// Where a folder's entry is remembered. `inside` has all that is remembered below that folder.
    fn position(&self, inside: Range<usize>, folder: &RelPath, name: &[u8]) -> Option<usize> {
        let start = if folder.is_empty() { 0 } else { folder.as_bytes().len() + 1 };
        let order = |item: &Item| item.path.as_bytes().get(start..).cmp(&Some(name));
        Some(inside.start + self.tree.items().get(inside)?.binary_search_by(order).ok()?)
    }

    /// `is_matched` by a rule that ignores. Returns whether it is listed, and no folder.
    fn visit(&self, level: &Level<'a>, folder: &Handle, name: &CStr, inode: &Inode, is_matched: bool) -> bool {
        let Ok(path) = level.path.child(name.to_bytes()) else {
            let too_long = io::Error::from_raw_os_error(libc::ENAMETOOLONG);
            self.found().notes.add(Cause::Unread(too_long), self.tree.path.join(&level.path));
            return false;
        };
        let includes = &self.filter.includes;
        let in_repo = || {
            let opened = level.repo.as_ref()?;
            Some((&opened.contents()?.index, path.below(&opened.repo.history.path)?))
        };
        let is_ignored = is_matched
            && !includes.covers_below(&path, inode.is_folder())
            && !in_repo().is_some_and(|(index, inside)| index.has(inside.as_bytes()));
        if inode.is_folder() {
            let known = if self.tree.site.is_host { &[][..] } else { self.tree.items() };
            let may_hold_some = || {
                !includes.is_empty()
                    || in_repo().is_some_and(|(index, inside)| index.has_below(&inside))
                    || !items::below(known, &path, |item| item.path.as_bytes()).is_empty()
            };
            let is_kernels = inode.mount != folder.inode().mount
                && folder.child(name).is_ok_and(|mounted| mounted.mount().is_virtual());
            if !is_kernels && (!is_ignored || may_hold_some()) {
                self.queue.push(Level { path, ignores: level.ignores.clone(), is_ignored, repo: level.repo.clone() });
            }
        } else if !is_ignored {
            if !matches!(inode.kind, Kind::File | Kind::Link) {
                self.found().notes.add(Cause::Special(inode.kind), self.tree.path.join(&path));
            }
            match self.tree.judge(folder, &path, inode) {
                Ok((state, sign)) => self.add(path, state, sign),
                Err(error) => self.unread(path, error),
            }
        }
        !is_ignored && !inode.is_folder()
    }

    fn add(&self, path: RelPath, state: State, sign: u64) {
        let Memory { items, signs, .. } = &self.tree.memory;
        match items::position(items, &path).filter(|&at| (&items[at].state, signs.get(at)) == (&state, Some(&sign))) {
            Some(at) => self.ticks[at].store(true, Relaxed),
            None => self.found().news.push((Item { path, state }, sign)),
        }
    }

    fn unread(&self, path: RelPath, error: io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.found().notes.add(Cause::Unread(error), self.tree.path.join(&path));
            self.add(path, State::Unknown, 0);
        }
    }

    fn keep_folders_that_hold_some(&self) {
        let mut found = self.found();
        found.news.sort_unstable_by(|(one, _), (other, _)| one.path.as_bytes().cmp(other.path.as_bytes()));
        let mut folders = std::mem::take(&mut found.doubtful);
        folders.retain(|folder| {
            items::span(self.tree.items(), folder, |item| item.path.as_bytes()).any(|at| self.ticks[at].load(Relaxed))
                || !items::below(&found.news, folder, |(item, _)| item.path.as_bytes()).is_empty()
        });
        drop(found);
        folders.into_iter().for_each(|folder| self.add(folder, State::Folder, 0));
    }
}

fn is_passed_over(name: &[u8]) -> bool {
    name == b".git"
        || name.windows(CONFLICT.len()).any(|part| part == CONFLICT.as_bytes())
        || staged::is_temporary(OsStr::from_bytes(name))
}
