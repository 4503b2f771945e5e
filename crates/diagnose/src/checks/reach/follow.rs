//! Follows a program through symlinks, `#!` lines and its ELF loader, to the first thing that stops the user.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxhome_fs::access::{Operation, READ, Resolution, ResolveEnd, Resolved, SEARCH, Subject};
use boxhome_fs::{AbsPath, Account, Accounts, FileKind};

use crate::program::{Interpreter, ProgramView};

/// The kernel follows no longer a chain of interpreters than this.
const MAX_INTERPRETERS: usize = 5;
/// Past this many lookups on `PATH`, a program that is looked up is assumed to work.
const MAX_LOOKUPS: usize = 50_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObstacleKind {
    /// The user may not pass through a directory on the way.
    ClosedDir,
    /// The user may not execute or read the entry itself.
    ClosedEntry,
    Missing,
    /// `env` finds no program of this name.
    NotOnPath(OsString),
    NotExecutable,
    CarriageReturn,
}

/// The first thing that stops the user.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    /// The path on which it lies: the tool's own, or an interpreter's.
    pub path: AbsPath,
    /// The step of that path's resolution that is to blame.
    pub step: usize,
    pub blocker: AbsPath,
    /// The physical path of the file that names `path`, if that is not the tool's own path.
    pub named_by: Option<AbsPath>,
}

/// What a search of `PATH` gives.
#[derive(Clone)]
pub enum PathLookup {
    Found(AbsPath),
    NotFound,
    /// The limit on lookups was reached.
    Unknown,
}

/// Follows paths for one account. The sibling modules add the checks as methods.
pub struct ToolFollower<'a, V: ProgramView> {
    pub(super) view: &'a V,
    pub(super) accounts: &'a Accounts,
    pub(super) account: &'a Account,
    pub(super) user: Subject<'a>,
    pub(super) search_path: &'a [AbsPath],
    root: Resolved<V::Node>,
    /// Most programs share a few interpreters, so each is followed once.
    interpreters: RefCell<HashMap<AbsPath, Option<Obstacle>>>,
    found_on_path: RefCell<HashMap<OsString, PathLookup>>,
    lookups: Cell<usize>,
}

impl Obstacle {
    fn new(kind: ObstacleKind, path: &AbsPath, resolved: &Resolution, step: usize) -> Self {
        let blocker = if kind == ObstacleKind::Missing { resolved.physical_path() } else { resolved.path_of(step) };
        Self { kind, path: path.clone(), step, blocker, named_by: None }
    }
}

impl<'a, V: ProgramView> ToolFollower<'a, V> {
    /// Fails if `/` cannot be opened.
    pub fn new(
        view: &'a V,
        accounts: &'a Accounts,
        account: &'a Account,
        search_path: &'a [AbsPath],
    ) -> io::Result<Self> {
        Ok(Self {
            view,
            accounts,
            account,
            user: Subject { ids: &account.ids, map: view.id_map() },
            search_path,
            root: Resolved::resolve(view, &AbsPath::root())?,
            interpreters: RefCell::default(),
            found_on_path: RefCell::default(),
            lookups: Cell::new(0),
        })
    }

    pub(super) fn resolve(&self, path: &AbsPath) -> Resolved<V::Node> {
        self.root.join(self.view, path)
    }

    /// Returns what keeps the user from getting to a path. A failure that the model cannot explain is not judged.
    pub(super) fn obstacle_on_the_way(&self, path: &AbsPath, resolved: &Resolution) -> Option<Obstacle> {
        if let Err(blocked) = self.user.check_search(resolved) {
            return Some(Obstacle::new(ObstacleKind::ClosedDir, path, resolved, blocked.step));
        }
        let is_missing = !matches!(resolved.end, ResolveEnd::Found | ResolveEnd::Unreadable(_));
        is_missing.then(|| Obstacle::new(ObstacleKind::Missing, path, resolved, resolved.steps.len()))
    }

    /// Returns what keeps the user from reading a file or a directory.
    pub(super) fn obstacle_to_reading(&self, path: &AbsPath, resolved: &Resolution) -> Option<Obstacle> {
        let is_closed = resolved.is_found() && self.user.check(resolved, Operation::Read).is_err();
        let closed =
            || is_closed.then(|| Obstacle::new(ObstacleKind::ClosedEntry, path, resolved, resolved.last_index));
        self.obstacle_on_the_way(path, resolved).or_else(closed)
    }

    /// Returns what keeps the user from executing a file, whatever it contains.
    pub(super) fn obstacle_to_executing(&self, path: &AbsPath, resolved: &Resolution) -> Option<Obstacle> {
        let on_the_way = self.obstacle_on_the_way(path, resolved);
        if on_the_way.is_some() || !resolved.is_found() {
            return on_the_way;
        }
        let kind = match is_program(resolved) {
            false => ObstacleKind::NotExecutable,
            true if self.lacks(resolved, SEARCH) => ObstacleKind::ClosedEntry,
            true => return None,
        };
        Some(Obstacle::new(kind, path, resolved, resolved.last_index))
    }

    /// Returns what keeps a program or one of its interpreters from starting.
    pub(super) fn obstacle_to_running(&self, path: &AbsPath, resolved: &Resolved<V::Node>) -> Option<Obstacle> {
        self.follow(path, resolved, 0)
    }

    /// Finds the program that a shell would run for a name. It passes over what the user cannot execute.
    pub(super) fn find_on_path(&self, name: &OsStr) -> PathLookup {
        if let Some(known) = self.found_on_path.borrow().get(name) {
            return known.clone();
        }
        self.lookups.set(self.lookups.get() + self.search_path.len());
        if self.lookups.get() > MAX_LOOKUPS {
            return PathLookup::Unknown;
        }
        let is_executable = |path: &AbsPath| {
            let resolved = self.resolve(path);
            resolved.is_found() && self.obstacle_to_executing(path, &resolved).is_none()
        };
        let found = self.search_path.iter().map(|dir| dir.join(name)).find(is_executable);
        let lookup = found.map_or(PathLookup::NotFound, PathLookup::Found);
        self.found_on_path.borrow_mut().insert(name.into(), lookup.clone());
        lookup
    }

    /// Returns the first entry of that name on `PATH`, whether or not the user can run it.
    pub(super) fn first_entry_on_path(&self, name: &OsStr) -> Option<AbsPath> {
        let is_there = |path: &AbsPath| {
            let Some(dir) = path.parent().map(|dir| self.resolve(&dir)) else { return false };
            dir.is(FileKind::Dir) && self.view.child(&dir.node, name).is_ok()
        };
        self.lookups.set(self.lookups.get() + self.search_path.len());
        let dirs = self.search_path.iter().filter(|_| self.lookups.get() <= MAX_LOOKUPS);
        dirs.map(|dir| dir.join(name)).find(is_there)
    }

    fn lacks(&self, resolved: &Resolution, bits: u8) -> bool {
        let entry = resolved.last();
        self.user.check_mode(&entry.inode, || entry.acl.clone(), bits).is_err()
    }

    fn follow(&self, path: &AbsPath, resolved: &Resolved<V::Node>, depth: usize) -> Option<Obstacle> {
        let own = self.obstacle_to_executing(path, resolved);
        if own.is_some() || !resolved.is_found() || depth == MAX_INTERPRETERS {
            return own;
        }
        let here = |kind| Some(Obstacle::new(kind, path, resolved, resolved.last_index));
        let through = |next: AbsPath| {
            let obstacle = self.follow_interpreter(next, depth + 1)?;
            Some(Obstacle {
                named_by: obstacle.named_by.clone().or_else(|| Some(resolved.physical_path())),
                ..obstacle
            })
        };
        // A relative interpreter depends on where the program is started, so it is not judged.
        let (program, argument) = match self.view.interpreter(&resolved.node)? {
            Interpreter::Loader(loader) => return through(AbsPath::new(loader)?),
            Interpreter::Script { program, argument } => (program, argument),
        };
        if self.lacks(resolved, READ) {
            return here(ObstacleKind::ClosedEntry);
        }
        let is_env = Path::new(&program).ends_with("env");
        // Perl and `env -S` accept a CR after an option. The kernel, a plain `env` and the shells do not.
        let is_strict = program.as_bytes().ends_with(b"sh") || (is_env && !argument.as_bytes().starts_with(b"-"));
        if program.as_bytes().ends_with(b"\r") || (is_strict && argument.as_bytes().ends_with(b"\r")) {
            return here(ObstacleKind::CarriageReturn);
        }
        if let Some(obstacle) = through(AbsPath::new(&program)?) {
            return Some(obstacle);
        }
        let name = env_operand(&argument).filter(|_| is_env)?;
        if name.as_bytes().contains(&b'/') {
            return through(AbsPath::new(name)?);
        }
        match self.find_on_path(name) {
            PathLookup::Found(next) => through(next),
            PathLookup::NotFound => match self.first_entry_on_path(name) {
                Some(next) => through(next),
                None => here(ObstacleKind::NotOnPath(name.into())),
            },
            PathLookup::Unknown => None,
        }
    }

    fn follow_interpreter(&self, path: AbsPath, depth: usize) -> Option<Obstacle> {
        if let Some(known) = self.interpreters.borrow().get(&path) {
            return known.clone();
        }
        let obstacle = self.follow(&path, &self.resolve(&path), depth);
        self.interpreters.borrow_mut().insert(path, obstacle.clone());
        obstacle
    }
}

pub fn is_program(resolved: &Resolution) -> bool {
    resolved.is(FileKind::File) && resolved.last().inode.mode & 0o111 != 0
}

/// Returns the program that `env` runs for the argument of a `#!` line. `None` if options or quoting make that unclear.
fn env_operand(argument: &OsStr) -> Option<&OsStr> {
    let text = argument.as_bytes();
    let mut words = text.strip_prefix(b"-S").unwrap_or(text).split(u8::is_ascii_whitespace);
    let word = words.find(|word| !word.is_empty() && (!word.contains(&b'=') || word.starts_with(b"PATH=")))?;
    let is_plain = !word.starts_with(b"-") && !word.iter().any(|byte| b"=$'\"\\".contains(byte));
    is_plain.then(|| OsStr::from_bytes(word))
}
