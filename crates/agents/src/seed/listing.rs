//! Lists one seeded file or directory of the host, and follows the symlinks in it that may be followed.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{io, iter};

use boxhome_copy::{Endpoint, Problem, ProblemLog};
use boxhome_fs::ordered_walk::{OrderedWalk, SortedNames};
use boxhome_fs::{AbsPath, Error, Fault, FileKind, Globs, Handle, Inode, RelPath, Stamp, staged};

use super::dependencies::is_system_path;
use super::findings::{self, SymlinkRefusal};
use super::places::normalized;
use super::private_paths::PrivatePaths;
use super::script_text::is_log;

const MAX_DEPTH: usize = 64;
/// The limits for one seeded directory. Through symlinks, a small one can stand for a very large one.
const MAX_ENTRIES: usize = 100_000;
const MAX_BYTES: u64 = 1 << 30;
/// Globs for what is never sent from a settings directory: history, what a tool installs there by itself, and the
/// backups left by seeds into this machine.
const ALWAYS_EXCLUDED: [&str; 8] =
    ["*-wal", "*-shm", ".git", "/.system", "/.in_use", "__pycache__", ".DS_Store", "*.boxhome-*.bak"];
const DATABASE_EXTENSIONS: [&str; 3] = ["sqlite", "sqlite3", "db"];

/// A file, directory or symlink of the host.
pub struct HostEntry {
    /// The path below the seeded path, and the whole path as the tool spells it.
    pub below: RelPath,
    pub path: AbsPath,
    pub physical: AbsPath,
    pub stamp: Stamp,
    pub kind: HostEntryKind,
}

#[derive(PartialEq, Eq)]
pub enum HostEntryKind {
    Directory,
    File,
    /// A symlink that is sent as one, with its text.
    Symlink(Vec<u8>),
}

pub struct SeedLister<'a> {
    endpoint: &'a Endpoint<'a>,
    project: Option<&'a AbsPath>,
    excludes: Globs,
    always_excluded: Globs,
    /// It is loaded when the first symlink or named file is met.
    private: std::cell::OnceCell<PrivatePaths>,
    /// The resolved paths of all that is seeded in its own right.
    pub seeded: Vec<AbsPath>,
    pub problems: ProblemLog,
    pub faults: Vec<Fault>,
}

/// A directory that the walk is in.
struct OpenDir {
    handle: Handle,
    physical: AbsPath,
    /// The resolved paths of the directories that the walk has entered through a symlink, and of its top.
    entered: Vec<AbsPath>,
}

/// A symlink that the walk has met.
#[derive(Clone, Copy)]
struct SymlinkOrigin<'a> {
    /// The symlink's own resolved path, and its text.
    path: &'a AbsPath,
    text: &'a Path,
    /// The seeded directory, and the symlink's path below it.
    listed: &'a Path,
    below: &'a RelPath,
    /// Whether only the user puts entries directly in the seeded directory.
    is_users: bool,
}

impl<'a> SeedLister<'a> {
    pub fn new(endpoint: &'a Endpoint<'a>, excludes: &[String], project: Option<&'a AbsPath>) -> Result<Self, Error> {
        let (excludes, always_excluded) = (Globs::new(excludes)?, Globs::new(&ALWAYS_EXCLUDED.map(String::from))?);
        let (private, seeded, problems, faults) = Default::default();
        Ok(Self { endpoint, project, excludes, always_excluded, private, seeded, problems, faults })
    }

    fn private(&self) -> &PrivatePaths {
        self.private.get_or_init(|| PrivatePaths::of(self.endpoint))
    }

    /// Whether a path is private, or cannot be resolved.
    pub fn is_private(&self, path: &AbsPath) -> bool {
        path.canonicalize().ok().and_then(AbsPath::new).is_none_or(|physical| self.private().covers(&physical))
    }

    /// Whether a box may have made a symlink, to reach a file that the project keeps back. A pull brings no symlink
    /// that leads out of the project.
    fn is_within_project(&self, symlink: &AbsPath, target: &AbsPath) -> bool {
        self.project.is_some_and(|dir| symlink != target && symlink.starts_with(dir) && target.starts_with(dir))
    }

    fn is_excluded(&self, below: &RelPath, is_dir: bool) -> bool {
        self.excludes.matches_relative(below, is_dir) || self.always_excluded.matches_relative(below, is_dir)
    }

    /// Resolves a path that is to be seeded. `None` means that it is missing, excluded or refused, and the last is
    /// reported. The path is exempt from the check for private paths if `is_exempt` says so of its resolved path.
    pub fn resolve_top(&mut self, path: &AbsPath, is_exempt: impl Fn(&AbsPath) -> bool) -> Option<AbsPath> {
        let name = RelPath::new(path.file_name()?.as_bytes()).ok()?;
        if path.symlink_metadata().is_err() || self.is_excluded(&name, path.is_dir()) {
            return None;
        }
        let resolved = self.resolve(path).and_then(|(physical, _)| {
            if self.is_within_project(path, &physical) {
                Err(SymlinkRefusal::Foreign(physical))
            } else if is_database(&physical) || (!is_exempt(&physical) && self.private().covers(&physical)) {
                Err(SymlinkRefusal::Private(physical))
            } else {
                Ok(physical)
            }
        });
        resolved.map_err(|why| self.faults.push(findings::not_followed(path, &why))).ok()
    }

    fn resolve(&self, path: &AbsPath) -> Result<(AbsPath, Inode), SymlinkRefusal> {
        match path.metadata() {
            Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(SymlinkRefusal::Loop),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(SymlinkRefusal::Dangling),
            _ => {
                let source =
                    self.endpoint.resolve_source(path).map_err(|error| SymlinkRefusal::Other(error.message))?;
                Ok((source.physical, source.inode))
            }
        }
    }

    /// Lists `path`, which resolves to `physical`. Each directory's entries follow it directly, as the box expects.
    /// `is_users` says that only the user puts entries directly in that directory.
    pub fn list(&mut self, path: &AbsPath, physical: &AbsPath, is_users: bool) -> Vec<HostEntry> {
        let (mut walk, mut entries, mut bytes) = (OrderedWalk::<OpenDir>::new(RelPath::default()), Vec::new(), 0);
        while let Some(below) = walk.next_path() {
            let shown = path.join(&below);
            match self.visit(&mut walk, below, &shown, physical, is_users) {
                Ok(Some((entry, size))) => {
                    bytes += size;
                    entries.push(entry);
                }
                Ok(None) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => self.problems.add(Problem::Vanished, shown),
                Err(error) => self.problems.add(Problem::ReadFailed(error), shown),
            }
            if entries.len() > MAX_ENTRIES || (bytes > MAX_BYTES && entries.len() > 1) {
                self.faults.push(findings::too_many(path, MAX_ENTRIES, MAX_BYTES));
                return Vec::new();
            }
        }
        entries
    }

    /// Returns an entry with its size, unless it is left out.
    fn visit(
        &mut self,
        walk: &mut OrderedWalk<OpenDir>,
        below: RelPath,
        path: &AbsPath,
        top: &AbsPath,
        is_users: bool,
    ) -> io::Result<Option<(HostEntry, u64)>> {
        let name = below.split().1;
        let (mut inode, mut physical) = match walk.parent() {
            Some(dir) => (dir.handle.stat_child(name)?, dir.physical.join(name)),
            None => (*Handle::open_physical(top)?.inode(), top.clone()),
        };
        let is_symlink = inode.kind == FileKind::Symlink;
        if self.is_excluded(&below, inode.is_dir() || (is_symlink && path.is_dir())) || staged::is_temporary(name) {
            return Ok(None);
        }
        let listed = path.ancestors().nth(below.components().count()).unwrap_or(path);
        if listed.ends_with("hooks") && is_log(&below) {
            return Ok(None);
        }
        if inode.kind == FileKind::File && is_database(path) {
            self.faults.push(findings::database_left_out(path));
            return Ok(None);
        }
        let entry = |physical, inode: &Inode, kind| {
            let size = if kind == HostEntryKind::File { inode.size } else { 0 };
            Some((HostEntry { below: below.clone(), path: path.clone(), physical, stamp: inode.stamp(), kind }, size))
        };
        if let Some(dir) = walk.parent().filter(|_| is_symlink) {
            let text = dir.handle.child(name)?.symlink_target()?;
            let origin = SymlinkOrigin { path: &physical, text: &text, listed, below: &below, is_users };
            let target = self.follow(dir, &origin).map_err(|why| findings::not_followed(path, &why));
            let Ok((target, target_inode)) = target.map_err(|fault| self.faults.push(fault)) else { return Ok(None) };
            // A package's programs find their other files from where their symlinks lead, so those stay symlinks.
            let in_box = normalized(&path.join(".."), &text);
            let stays_inside = text.is_relative()
                && in_box.starts_with(listed)
                && in_box.canonicalize().is_ok_and(|resolved| resolved == *target);
            if stays_inside || is_program(&text) {
                return Ok(entry(physical, &inode, HostEntryKind::Symlink(text.into_os_string().into_vec())));
            }
            (physical, inode) = (target, target_inode);
        }
        match inode.kind {
            FileKind::File => Ok(entry(physical, &inode, HostEntryKind::File)),
            FileKind::Dir if below.components().count() > MAX_DEPTH => {
                Err(io::Error::other(format!("it lies more than {MAX_DEPTH} directories deep")))
            }
            FileKind::Dir => {
                let parent = walk.parent();
                let opened = parent.filter(|_| !is_symlink).map(|dir| dir.handle.child(name));
                let handle = opened.unwrap_or_else(|| Handle::open_physical(&physical))?;
                let mut entered = parent.map_or_else(Vec::new, |dir| dir.entered.clone());
                entered.extend((is_symlink || parent.is_none()).then(|| physical.clone()));
                let names = SortedNames::read(&handle)?.iter().flat_map(|name| RelPath::new(name.as_bytes())).collect();
                walk.enter(&below, names, OpenDir { handle, physical: physical.clone(), entered });
                Ok(entry(physical, &inode, HostEntryKind::Directory))
            }
            other => {
                self.problems.add(Problem::SpecialFile(other), path.clone());
                Ok(None)
            }
        }
    }

    /// Returns the target of a symlink in `dir`, if it may be sent.
    fn follow(&self, dir: &OpenDir, symlink: &SymlinkOrigin<'_>) -> Result<(AbsPath, Inode), SymlinkRefusal> {
        let (target, inode) = self.resolve(symlink.path)?;
        let name = RelPath::new(target.file_name().unwrap_or_default().as_bytes()).unwrap_or_default();
        let is_excluded = self.always_excluded.matches_relative(&name, inode.is_dir());
        let is_data = is_excluded || is_database(&target) || target.iter().any(|name| name == ".git");
        let is_seeded = dir.entered.iter().chain(&self.seeded).any(|seeded| target.starts_with(seeded));
        if is_data || (!target.starts_with(&dir.entered[0]) && self.private().covers(&target)) {
            Err(SymlinkRefusal::Private(target))
        } else if inode.is_dir() && dir.entered.iter().chain([&dir.physical]).any(|open| open.starts_with(&target)) {
            Err(SymlinkRefusal::Loop)
        } else if is_seeded || is_program(symlink.text) || self.is_users(symlink, &target) {
            Ok((target, inode))
        } else {
            Err(SymlinkRefusal::Foreign(target))
        }
    }

    /// Whether the user made a symlink, or it is harmless if someone else did. A skill or a plugin can come with
    /// symlinks, and no list of private places is complete.
    fn is_users(&self, symlink: &SymlinkOrigin<'_>, target: &AbsPath) -> bool {
        let SymlinkOrigin { path, text, listed, below, is_users } = *symlink;
        let is_direct = is_users && below.components().count() == 1;
        // stow and its like make a symlink for each file, to the same path in the dotfiles.
        let is_mirrored = is_users && target.ends_with(Path::new(listed.file_name().unwrap_or_default()).join(below));
        let home = self.endpoint.tool_home().and_then(|home| self.endpoint.resolve(&home).pop());
        let is_below_home = |dir: &AbsPath| home.as_ref().is_none_or(|home| !home.starts_with(dir));
        let repository = iter::successors(path.parent(), AbsPath::parent)
            .take_while(is_below_home)
            .find(|dir| dir.join(".git").exists());
        let is_harmless = match repository {
            Some(top) => target.starts_with(top),
            // A stranger does not know the absolute paths of the user's files.
            None => {
                !self.private().is_program_data(target)
                    && (text.is_absolute() || is_below_home(&path.common_ancestor(target)))
            }
        };
        !self.is_within_project(path, target) && (is_direct || is_mirrored || is_harmless)
    }
}

fn is_database(path: &Path) -> bool {
    path.extension().is_some_and(|extension| DATABASE_EXTENSIONS.iter().any(|known| extension == *known))
}

/// Whether a symlink's text names a program of the system, which the box has at the same path if at all.
fn is_program(text: &Path) -> bool {
    is_system_path(text) && text.parent().is_some_and(|dir| dir.ends_with("bin"))
}
