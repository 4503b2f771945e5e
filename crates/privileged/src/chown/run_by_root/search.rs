//! Finds where the listed paths really are, and what else root reaches by `PATH`, the library path and symlinks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::resolve::{self, is_resource_error};
use boxhome_fs::access::{Adversary, Resolution, Resolved, Subject};
use boxhome_fs::{AbsPath, FileId, FileKind, View, text};

use super::listed::{self, DROP_IN_DIRECTORIES, INSTALL_PREFIXES, LIBRARY_SETTINGS, ListedPaths};
use crate::chown::system_dirs;

const MAX_LIBRARY_SETTINGS_BYTES: u64 = 64 << 10;
/// The limit for the entries of all searched directories together.
const MAX_ENTRIES: usize = 200_000;

#[derive(Default)]
pub struct RootTargets {
    /// The top of each listed tree.
    pub tops: Vec<RootTarget>,
    /// The further files and trees that root runs or obeys.
    pub targets: Vec<RootTarget>,
    /// A path that could not be searched, as for lack of descriptors, and the reason. The lists are then incomplete.
    pub unreadable: Option<(AbsPath, String)>,
}

/// A file or tree that root runs or obeys.
pub struct RootTarget {
    /// The path by which root reaches the target.
    pub reached_as: AbsPath,
    physical: AbsPath,
    /// The physical path of each symlink on the way.
    symlinks: Vec<AbsPath>,
    /// The target's inode, if it exists, so that a bind mount does not hide it.
    id: Option<FileId>,
}

impl RootTarget {
    fn new(reached_as: &AbsPath, resolved: &Resolution) -> Self {
        Self {
            reached_as: reached_as.clone(),
            physical: resolved.physical_path(),
            symlinks: symlinks_of(resolved).collect(),
            id: resolved.is_found().then(|| resolved.last().inode.id),
        }
    }

    /// Returns the name by which root knows `path`, if `path` is this target, lies in it or leads to it. `step` is at
    /// or above `path`.
    pub fn name_for(&self, resolved: &Resolution, step: usize, path: &AbsPath) -> Option<AbsPath> {
        let same = resolved.ancestors(step).find(|&above| Some(resolved.steps[above].inode.id) == self.id);
        let top = same.map(|above| resolved.path_of(above));
        if let Ok(rest) = path.strip_prefix(top.as_ref().unwrap_or(&self.physical)) {
            return Some(self.reached_as.join(rest));
        }
        let leads_here = self.symlinks.iter().chain([&self.physical]).any(|part| part.starts_with(path));
        leads_here.then(|| self.reached_as.clone())
    }
}

/// Returns the physical path of each symlink that a resolution followed.
pub fn symlinks_of(resolved: &Resolution) -> impl Iterator<Item = AbsPath> {
    let is_symlink = |&step: &usize| resolved.steps[step].inode.kind == FileKind::Symlink;
    (0..resolved.steps.len()).filter(is_symlink).map(|step| resolved.path_of(step))
}

pub struct TargetSearch<'a, V: View> {
    view: &'a V,
    user: Adversary<'a>,
    listed: &'a ListedPaths,
    /// The user's physical home.
    home: Option<&'a AbsPath>,
    /// The directories whose symlinks have been followed. `/bin` is often the same as `/usr/bin`.
    searched: HashSet<FileId>,
    entries: usize,
    found: RootTargets,
}

impl<'a, V: View> TargetSearch<'a, V> {
    pub fn new(view: &'a V, user: Subject<'a>, listed: &'a ListedPaths, home: Option<&'a AbsPath>) -> Self {
        Self {
            view,
            user: Adversary::User(user),
            listed,
            home,
            searched: Default::default(),
            entries: 0,
            found: Default::default(),
        }
    }

    pub fn run(mut self, search_path: &[AbsPath]) -> RootTargets {
        for path in self.listed.tops() {
            let Some(top) = self.resolve(&path) else { continue };
            self.found.tops.push(RootTarget::new(&path, &top));
        }
        for path in search_path.iter().cloned().chain(system_dirs::paths(DROP_IN_DIRECTORIES)) {
            self.add_programs(&path);
        }
        if let Some(home) = self.listed.roots_home()
            && let Some(dir) = self.resolve(home)
        {
            self.add_symlinks(home, &dir, listed::is_settings_name);
        }
        for path in self.library_directories() {
            self.add_path(&path);
        }
        self.found
    }

    fn record_failure(&mut self, path: &AbsPath, error: &io::Error) {
        if is_resource_error(error) {
            self.found.unreadable.get_or_insert_with(|| (path.clone(), text::error_reason(error)));
        }
    }

    fn resolve(&mut self, path: &AbsPath) -> Option<Resolved<V::Node>> {
        let resolved = Resolved::resolve(self.view, path).inspect_err(|error| self.record_failure(path, error)).ok()?;
        if let Some(error) = resolved.resource_error() {
            self.record_failure(path, error);
        }
        Some(resolved)
    }

    /// Whether a path needs no guarding. Chowning what the user can already change gives the user nothing new.
    fn is_exempt(&self, resolved: &Resolution) -> bool {
        let physical = resolved.physical_path();
        physical.parent().is_none()
            || self.home.is_some_and(|home| physical.starts_with(home))
            || self.user.control(resolved).is_some()
            || self.is_in_a_project(&physical)
    }

    fn add(&mut self, reached_as: &AbsPath, resolved: &Resolution) {
        if let Some(error) = resolved.resource_error() {
            self.record_failure(reached_as, error);
        } else if !self.is_exempt(resolved) {
            self.found.targets.push(RootTarget::new(reached_as, resolved));
        }
    }

    fn add_path(&mut self, path: &AbsPath) {
        if let Some(resolved) = self.resolve(path) {
            self.add(path, &resolved);
        }
    }

    /// Adds a directory whose entries root runs or obeys, with what its symlinks lead to.
    fn add_programs(&mut self, path: &AbsPath) {
        let Some(directory) = self.resolve(path) else { return };
        if listed::is_project_tools(path) || self.is_exempt(&directory) {
            return;
        }
        self.found.targets.push(RootTarget::new(path, &directory));
        self.add_symlinks(path, &directory, |_| true);
        // The programs of a prefix, such as a virtual environment, load what is in its `lib`.
        if let Some(prefix) = path.parent().filter(|_| path.ends_with("bin")) {
            self.add_path(&prefix.join("lib"));
        }
    }

    /// Adds what the symlinks of a directory lead to, for those whose names are `wanted`.
    fn add_symlinks(&mut self, path: &AbsPath, directory: &Resolved<V::Node>, wanted: impl Fn(&OsStr) -> bool) {
        let is_roots_alone = directory.is(FileKind::Dir) && self.user.control(directory).is_none();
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
            self.found.unreadable.get_or_insert((path.clone(), why));
            return;
        }
        if let Err(error) = listed {
            self.record_failure(path, &error);
        }
        for name in names {
            match self.view.child(&directory.node, &name) {
                Ok(entry) if self.view.inode(&entry).kind == FileKind::Symlink => {
                    self.add(&path.join(&name), &directory.join(self.view, &name));
                }
                Ok(_) => {}
                Err(error) => self.record_failure(path, &error),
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
            let text = resolve::read_file(self.view, &file, MAX_LIBRARY_SETTINGS_BYTES).unwrap_or_default();
            for line in text.split(|&byte| byte == b'\n') {
                let without_comment = line.split(|&byte| byte == b'#').next().unwrap_or_default();
                directories.extend(AbsPath::new(OsStr::from_bytes(without_comment.trim_ascii())));
            }
        }
        directories
    }

    /// Whether a path is in a project. The user may edit a project and the tools in it, even where root can reach them.
    fn is_in_a_project(&self, physical: &AbsPath) -> bool {
        if listed::is_in(physical, INSTALL_PREFIXES) || self.listed.contains(physical) {
            return false;
        }
        let is_project_part = |path: AbsPath| {
            listed::is_project_tools(&path)
                || Resolved::resolve(self.view, &path.join(".git")).is_ok_and(|resolved| resolved.is_found())
        };
        let upwards = std::iter::successors(Some(physical.clone()), AbsPath::parent);
        upwards.filter(|path| !listed::is_shared(path)).any(is_project_part)
    }
}
