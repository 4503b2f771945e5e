//! Finds the physical location of the listed paths, and what else root reaches by `PATH`, the library path and
//! symlinks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::{self, Reached, Trail, is_shortage};
use boxhome_fs::{AbsPath, FileId, Kind, View, text};

use super::RunByRoot;
use super::places::{self, DROP_IN_DIRECTORIES, INSTALL_PREFIXES, LIBRARY_SETTINGS};
use crate::handover::system;

const MAX_LIBRARY_SETTINGS_BYTES: u64 = 64 << 10;
/// The limit for the entries of all searched directories together.
const MAX_ENTRIES: usize = 200_000;

#[derive(Default)]
pub struct Found {
    /// The top of each listed tree.
    pub tops: Vec<Target>,
    /// The further files and trees that root runs or obeys.
    pub targets: Vec<Target>,
    /// A path that could not be searched, as for lack of descriptors, and the reason. The lists are then incomplete.
    pub gap: Option<(AbsPath, String)>,
}

/// A file or tree that root runs or obeys.
pub struct Target {
    /// The path by which root reaches the target.
    pub reached_as: AbsPath,
    physical: AbsPath,
    /// The physical path of each symlink on the way.
    symlinks: Vec<AbsPath>,
    /// The target's inode, if it exists, so that a bind mount does not hide it.
    id: Option<FileId>,
}

impl Target {
    fn new(reached_as: &AbsPath, trail: &Trail) -> Self {
        Self {
            reached_as: reached_as.clone(),
            physical: trail.physical(),
            symlinks: symlinks_of(trail).collect(),
            id: trail.is_found().then(|| trail.last().inode.id),
        }
    }

    /// Returns the name by which root knows `path`, if `path` is this target, lies in it or leads to it. `step` is at
    /// or above `path`.
    pub fn name_for(&self, trail: &Trail, step: usize, path: &AbsPath) -> Option<AbsPath> {
        let same = trail.upwards(step).find(|&above| Some(trail.steps[above].inode.id) == self.id);
        let top = same.map(|above| trail.path_of(above));
        if let Ok(rest) = path.strip_prefix(top.as_ref().unwrap_or(&self.physical)) {
            return Some(self.reached_as.join(rest));
        }
        let leads_here = self.symlinks.iter().chain([&self.physical]).any(|place| place.starts_with(path));
        leads_here.then(|| self.reached_as.clone())
    }
}

/// Returns the physical path of each symlink that a resolution followed.
pub fn symlinks_of(trail: &Trail) -> impl Iterator<Item = AbsPath> {
    (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link).map(|step| trail.path_of(step))
}

pub fn search<V: View>(rule: &RunByRoot<'_, V>) -> Found {
    let (view, user) = (rule.view, Adversary::User(rule.user));
    let mut finder = Finder { rule, view, user, searched: HashSet::new(), entries: 0, found: Found::default() };
    for path in rule.places.tops() {
        let Some(top) = finder.resolve(&path) else { continue };
        finder.found.tops.push(Target::new(&path, &top));
    }
    for path in rule.search_path.iter().cloned().chain(system::paths(DROP_IN_DIRECTORIES)) {
        finder.add_programs(&path);
    }
    if let Some(home) = rule.places.roots_home()
        && let Some(directory) = finder.resolve(home)
    {
        finder.add_symlinks(home, &directory, places::is_settings_name);
    }
    for path in finder.library_directories() {
        finder.add_path(&path);
    }
    finder.found
}

struct Finder<'a, 'b, V: View> {
    rule: &'a RunByRoot<'b, V>,
    view: &'a V,
    user: Adversary<'a>,
    /// The directories whose symlinks have been followed. `/bin` is often the same as `/usr/bin`.
    searched: HashSet<FileId>,
    entries: usize,
    found: Found,
}

impl<V: View> Finder<'_, '_, V> {
    fn note_failure(&mut self, path: &AbsPath, error: &io::Error) {
        if is_shortage(error) {
            self.found.gap.get_or_insert_with(|| (path.clone(), text::reason(error)));
        }
    }

    fn resolve(&mut self, path: &AbsPath) -> Option<Reached<V::Node>> {
        let trail = Reached::resolve(self.view, path).inspect_err(|error| self.note_failure(path, error)).ok()?;
        if let Some(error) = trail.shortage() {
            self.note_failure(path, error);
        }
        Some(trail)
    }

    /// Whether a path needs no guarding. Chowning what the user can already change gives the user nothing new.
    fn is_left_out(&self, trail: &Trail) -> bool {
        let physical = trail.physical();
        physical.parent().is_none()
            || self.rule.is_in_home(&physical)
            || self.user.control(trail).is_some()
            || self.is_in_a_project(&physical)
    }

    fn add(&mut self, reached_as: &AbsPath, trail: &Trail) {
        if let Some(error) = trail.shortage() {
            self.note_failure(reached_as, error);
        } else if !self.is_left_out(trail) {
            self.found.targets.push(Target::new(reached_as, trail));
        }
    }

    fn add_path(&mut self, path: &AbsPath) {
        if let Some(trail) = self.resolve(path) {
            self.add(path, &trail);
        }
    }

    /// Adds a directory whose entries root runs or obeys, with what its symlinks lead to.
    fn add_programs(&mut self, path: &AbsPath) {
        let Some(directory) = self.resolve(path) else { return };
        if places::is_project_tools(path) || self.is_left_out(&directory) {
            return;
        }
        self.found.targets.push(Target::new(path, &directory));
        self.add_symlinks(path, &directory, |_| true);
        // The programs of a prefix, such as a virtual environment, load what is in its `lib`.
        if let Some(prefix) = path.parent().filter(|_| path.ends_with("bin")) {
            self.add_path(&prefix.join("lib"));
        }
    }

    /// Adds what the symlinks of a directory lead to, for those whose names are `wanted`.
    fn add_symlinks(&mut self, path: &AbsPath, directory: &Reached<V::Node>, wanted: impl Fn(&OsStr) -> bool) {
        let is_roots_alone = directory.is(Kind::Folder) && self.user.control(directory).is_none();
        if !is_roots_alone || !self.searched.insert(directory.last().inode.id) {
            return;
        }
        let mut names = Vec::new();
        let listed = self.view.list(&directory.node, &mut |name| {
            names.extend(wanted(name).then(|| name.to_owned()));
            self.entries += 1;
            self.entries <= MAX_ENTRIES
        });
        if self.entries > MAX_ENTRIES {
            let why = format!("the directories that root runs programs from hold over {MAX_ENTRIES} entries");
            self.found.gap.get_or_insert((path.clone(), why));
            return;
        }
        if let Err(error) = listed {
            self.note_failure(path, &error);
        }
        for name in names {
            match self.view.child(&directory.node, &name) {
                Ok(entry) if self.view.inode(&entry).kind == Kind::Link => {
                    self.add(&path.join(&name), &directory.join(self.view, &name));
                }
                Ok(_) => {}
                Err(error) => self.note_failure(path, &error),
            }
        }
    }

    fn library_directories(&mut self) -> Vec<AbsPath> {
        let settings = AbsPath::root().join(LIBRARY_SETTINGS);
        let names = self.resolve(&settings).map(|directory| self.view.names(&directory.node, |_| true));
        let files = names.into_iter().flatten().map(|name| settings.join(name));
        let mut directories = Vec::new();
        for file in files.chain(AbsPath::new("/etc/ld.so.conf")) {
            if directories.len() > MAX_ENTRIES {
                break;
            }
            let text = trail::read(self.view, &file, MAX_LIBRARY_SETTINGS_BYTES).unwrap_or_default();
            for line in text.split(|&byte| byte == b'\n') {
                let without_comment = line.split(|&byte| byte == b'#').next().unwrap_or_default();
                directories.extend(AbsPath::new(OsStr::from_bytes(without_comment.trim_ascii())));
            }
        }
        directories
    }

    /// Whether a path is in a project. The user may edit a project and the tools in it, even where root can reach them.
    fn is_in_a_project(&self, physical: &AbsPath) -> bool {
        if places::is_in(physical, INSTALL_PREFIXES) || self.rule.places.contain(physical) {
            return false;
        }
        let is_project_part = |path: AbsPath| {
            places::is_project_tools(&path)
                || Reached::resolve(self.view, &path.join(".git")).is_ok_and(|trail| trail.is_found())
        };
        let upwards = std::iter::successors(Some(physical.clone()), AbsPath::parent);
        upwards.filter(|path| !places::is_shared(path)).any(is_project_part)
    }
}
