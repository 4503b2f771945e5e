//! Listing a workspace: all that git tracks or does not ignore, through its submodules, and through no link.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::git::Repo;
use super::ignores::{self, Ignores};
use super::items;
use super::store::Memory;
use super::tree::Tree;
use crate::model::entry::RelPath;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::AbsPath;
use crate::model::notes::Cause;
use crate::model::view::Kind;
use crate::transfer::site::{Site, cannot};
use crate::tree::globs::Globs;
use crate::tree::handle::Handle;
use crate::tree::staged;
use crate::wire::trip::MOST_IN_LIST;
use crate::wire::workspace::{Item, State};

/// In the name of the box's side of a conflict. Such a file stays where it is.
pub const CONFLICT: &str = ".boxhome-conflict-";

pub struct Filter {
    pub includes: Globs,
    pub excludes: Globs,
}

struct Level {
    path: RelPath,
    ignores: Ignores,
    is_ignored: bool,
    /// The innermost repository, by its place among the tree's.
    repo: Option<usize>,
}

enum Step {
    Enter(Level),
    /// A folder that holds only what is not listed is not listed either. This many entries were found before it.
    Leave(usize),
}

struct Scan<'a, 't> {
    tree: &'t mut Tree<'a>,
    filter: &'t Filter,
    found: Vec<(Item, u64)>,
    steps: Vec<Step>,
}

impl Filter {
    pub fn new(includes: &[String], excludes: &[String]) -> Result<Self, Error> {
        Ok(Self { includes: Globs::new(includes)?, excludes: Globs::new(excludes)? })
    }
}

/// A folder that is missing has no entries.
pub fn scan<'a>(site: &'a Site<'a>, folder: AbsPath, memory: Memory, filter: &Filter) -> Result<Tree<'a>, Error> {
    let mut tree = Tree::new(site, folder, memory);
    match Handle::at(&tree.path).and_then(|top| top.for_listing()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(tree.relisted(Vec::new())),
        top => top.map_err(|error| cannot("list", &tree.path, &error))?,
    };
    let is_top = Repo::locate(site, &tree.path, RelPath::default()).is_some();
    tree.around = if is_top || !site.is_host { None } else { Repo::around(site, &tree.path) };
    let ignores = if is_top { Ignores::default() } else { Ignores::from_above(site, &tree.path, tree.around.as_ref()) };
    let top = Level { path: RelPath::default(), ignores, is_ignored: false, repo: None };
    let mut scan = Scan { tree: &mut tree, filter, found: Vec::new(), steps: vec![Step::Enter(top)] };
    while let Some(step) = scan.steps.pop() {
        match step {
            Step::Enter(level) => scan.enter(level)?,
            Step::Leave(before) if scan.found.len() == before + 1 => scan.found.truncate(before),
            Step::Leave(_) => {}
        }
    }
    let mut found = scan.found;
    // What is passed over this time is still known next time.
    let remembered = tree.memory.items.iter().filter(|_| !filter.excludes.is_empty());
    let excluded = remembered.filter(|item| filter.excludes.covers_below(&item.path, item.state == State::Folder));
    found.extend(excluded.map(|item| (item.clone(), 0)));
    found.sort_by(|(one, _), (other, _)| one.path.as_bytes().cmp(other.path.as_bytes()));
    found.dedup_by(|(one, _), (other, _)| one.path == other.path);
    Ok(tree.relisted(found))
}

impl Scan<'_, '_> {
    fn enter(&mut self, mut level: Level) -> Result<(), Error> {
        let whole = self.tree.path.join(&level.path);
        let mut read = || {
            let (names, folder) = (self.tree.names(&level.path)?, self.tree.folder(&level.path)?.child(c".")?);
            // Without its rules, what it is to keep private would be sent.
            let has_rules = names.iter().any(|name| name.as_c_str() == c".gitignore");
            io::Result::Ok((has_rules.then(|| ignores::read(&folder)).transpose()?, names, folder))
        };
        let (rules, names, folder) = match read() {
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
        if !level.path.is_empty() {
            let may_be_bare = !is_top && (level.is_ignored || !names.is_empty());
            self.steps.extend(may_be_bare.then_some(Step::Leave(self.found.len())));
            self.found.push((Item { path: level.path.clone(), state: State::Folder }, 0));
        }
        let mut path = whole.to_path_buf();
        for name in &names {
            let name = OsStr::from_bytes(name.to_bytes());
            let is_a_conflict = name.as_bytes().windows(CONFLICT.len()).any(|part| part == CONFLICT.as_bytes());
            if name != ".git" && !is_a_conflict && !staged::is_temporary(name) {
                path.push(name);
                self.visit(&level, &folder, name, &path);
                path.pop();
            }
        }
        if self.found.len() > MOST_IN_LIST {
            return Err(ErrorCode::Refused.because(format!(
                "{} has more than {MOST_IN_LIST} entries that git does not ignore; leave some out with --exclude",
                self.tree.path
            )));
        }
        Ok(())
    }

    /// Returns whether there is one. The rules from above it do not reach into it.
    fn enter_repository(&mut self, level: &mut Level, whole: &AbsPath) -> Result<bool, Error> {
        let Some(repo) = Repo::locate(self.tree.site, whole, level.path.clone()) else { return Ok(false) };
        let repo = repo.read()?;
        level.ignores = Ignores::at_top(self.tree.site, whole, Some(&repo));
        level.repo = Some(self.tree.repos.len());
        self.tree.repos.push(repo);
        Ok(true)
    }

    fn visit(&mut self, level: &Level, folder: &Handle, name: &OsStr, whole: &Path) {
        let Ok(path) = level.path.child(name.as_bytes()) else {
            let too_long = io::Error::from_raw_os_error(libc::ENAMETOOLONG);
            return self.tree.notes.add(Cause::Unread(too_long), AbsPath::root().join(whole));
        };
        let inode = match folder.peek(name) {
            Ok(inode) => inode,
            Err(error) => return self.unread(path, error),
        };
        let (is_folder, Filter { includes, excludes }) = (inode.is_folder(), self.filter);
        if excludes.matches_below(&path, is_folder) {
            return;
        }
        let is_matched = level.is_ignored || (!level.ignores.is_empty() && level.ignores.has(whole, is_folder));
        let repo = level.repo.map(|at| &self.tree.repos[at]);
        let in_repo = || repo.and_then(|repo| Some((&repo.index, path.below(&repo.history.path)?)));
        let is_ignored = is_matched
            && !includes.covers_below(&path, is_folder)
            && !in_repo().is_some_and(|(index, inside)| index.has(inside.as_bytes()));
        // In a box, a file that has once been pushed or pulled must not seem deleted because it is ignored now.
        let known = if self.tree.site.is_host { &[][..] } else { &self.tree.memory.items };
        if is_folder {
            let may_hold_some = || {
                !includes.is_empty()
                    || in_repo().is_some_and(|(index, inside)| index.has_below(&inside))
                    || !items::below(known, &path, |item| item.path.as_bytes()).is_empty()
            };
            let is_kernels = inode.mount != folder.inode().mount
                && folder.child(name).is_ok_and(|mounted| mounted.mount().is_virtual());
            if !is_kernels && (!is_ignored || may_hold_some()) {
                self.steps.push(Step::Enter(Level { path, ignores: level.ignores.clone(), is_ignored, ..*level }));
            }
        } else if !is_ignored || items::find(known, &path).is_some() {
            if !matches!(inode.kind, Kind::File | Kind::Link) {
                self.tree.notes.add(Cause::Special(inode.kind), self.tree.path.join(&path));
            }
            match self.tree.judge(folder, &path, &inode) {
                Ok((state, sign)) => self.found.push((Item { path, state }, sign)),
                Err(error) => self.unread(path, error),
            }
        }
    }

    fn unread(&mut self, path: RelPath, error: io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.tree.notes.add(Cause::Unread(error), self.tree.path.join(&path));
            self.found.push((Item { path, state: State::Unknown }, 0));
        }
    }
}
