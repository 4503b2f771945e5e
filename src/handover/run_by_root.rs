//! The paths that root runs or takes settings from. Whoever owns one of them can act as root, so none is handed over.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use super::system;
use crate::access::control::Adversary;
use crate::access::trail::{self, Reached, Trail, is_shortage};
use crate::model::name::AbsPath;
use crate::model::text;
use crate::model::view::{FileId, Kind, View};

/// Root's programs and services read these trees, besides those of [`system::TREES`].
const TREES: &[&str] = &[
    "/run/systemd",
    "/run/tmpfiles.d",
    "/run/udev",
    "/usr/local/etc",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/libexec",
    "/usr/local/share/bash-completion",
    "/usr/local/share/ca-certificates",
    "/usr/local/share/perl",
    "/usr/share/bash-completion",
    "/usr/share/ca-certificates",
    "/usr/share/dbus-1",
    "/usr/share/debconf",
    "/usr/share/git-core",
    "/usr/share/keyrings",
    "/usr/share/pam-configs",
    "/usr/share/perl",
    "/usr/share/perl5",
    "/usr/share/polkit-1",
    "/var/lib/cloud",
    "/var/lib/dpkg",
    "/var/lib/rpm",
    "/var/spool/anacron",
    "/var/spool/at",
];

/// Root runs or obeys each entry of these directories, so it also does whatever a symlink in one leads to.
const DROP_IN_DIRECTORIES: &[&str] = &[
    "/etc/cron.d",
    "/etc/cron.daily",
    "/etc/cron.hourly",
    "/etc/cron.monthly",
    "/etc/cron.weekly",
    "/etc/init.d",
    LIBRARY_SETTINGS,
    "/etc/profile.d",
    "/etc/sudoers.d",
    "/etc/systemd/system",
];

/// Each file here lists directories that every program loads libraries from.
const LIBRARY_SETTINGS: &str = "/etc/ld.so.conf.d";
const MAX_LIBRARY_SETTINGS_BYTES: u64 = 64 << 10;
/// The limit for the entries of all searched directories together.
const MAX_ENTRIES: usize = 200_000;
/// A directory on `PATH` with one of these endings holds a project's own tools.
const PROJECT_TOOLS: &[&str] = &[".venv/bin", "node_modules/.bin"];
/// What lies here is installed software, even if it is laid out like a project.
const INSTALL_PREFIXES: &[&str] = &["/opt", "/usr"];

/// Whether root runs or obeys a physical path on any system, whether or not it exists yet.
pub fn is_well_known(physical: &AbsPath, roots_home: Option<&AbsPath>) -> bool {
    let is_in = |trees| system::paths(trees).any(|tree| physical.starts_with(&tree));
    let name_in_home = roots_home.and_then(|home| physical.strip_prefix(home).ok()?.iter().next());
    name_in_home.is_some_and(is_settings_name)
        || roots_home.is_some_and(|home| home.starts_with(physical))
        || is_in(TREES)
        || (is_in(system::TREES) && !is_in(system::TEMPORARY))
}

/// Whether an entry of root's home holds settings or programs, and is not just a project that was left there.
fn is_settings_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "bin"
}

/// The further paths that root runs or obeys on this system: through `PATH`, the library path and symlinks.
#[derive(Default)]
pub struct RunByRoot {
    targets: Vec<Target>,
    /// A path that could not be searched, as for lack of descriptors, and the reason. The list is then incomplete.
    pub gap: Option<(AbsPath, String)>,
}

struct Target {
    /// The path by which root reaches it.
    reached_as: AbsPath,
    /// Its physical path, and that of each symlink on the way.
    places: Vec<AbsPath>,
    /// Its identity, if it exists, so that a bind mount does not hide it.
    id: Option<FileId>,
}

impl RunByRoot {
    /// Leaves out what `user` can change already, since handing that over gives nothing new.
    pub fn find<V: View>(view: &V, user: Adversary<'_>, search_path: &[AbsPath], roots_home: Option<&AbsPath>) -> Self {
        let mut finder = Finder { view, user, searched: HashSet::new(), entries: 0, found: Self::default() };
        for path in search_path.iter().cloned().chain(system::paths(DROP_IN_DIRECTORIES)) {
            let Some(directory) = finder.resolve(&path) else { continue };
            finder.add(&path, &directory);
            finder.add_symlinks(&path, &directory, |_| true);
        }
        if let Some(home) = roots_home
            && let Some(directory) = finder.resolve(home)
        {
            finder.add_symlinks(home, &directory, is_settings_name);
        }
        for path in finder.library_directories() {
            let Some(directory) = finder.resolve(&path) else { continue };
            finder.add(&path, &directory);
        }
        finder.found
    }

    /// The path by which root reaches something that the owner of `step` could change.
    pub fn reached_through(&self, trail: &Trail, step: usize) -> Option<&AbsPath> {
        let physical = trail.path_of(step);
        let is_affected = |target: &&Target| {
            trail.upwards(step).any(|above| Some(trail.steps[above].inode.id) == target.id)
                || target.places.iter().any(|place| place.starts_with(&physical))
        };
        self.targets.iter().find(is_affected).map(|target| &target.reached_as)
    }

    /// The same for a physical path that does not exist yet.
    pub fn reached_through_new(&self, physical: &AbsPath) -> Option<&AbsPath> {
        let overlaps = |place: &AbsPath| place.starts_with(physical) || physical.starts_with(place);
        self.targets.iter().find(|target| target.places.iter().any(overlaps)).map(|target| &target.reached_as)
    }
}

struct Finder<'a, V> {
    view: &'a V,
    user: Adversary<'a>,
    /// The directories whose symlinks have been followed. `/bin` is often the same as `/usr/bin`.
    searched: HashSet<FileId>,
    entries: usize,
    found: RunByRoot,
}

impl<V: View> Finder<'_, V> {
    fn note_failure(&mut self, path: &AbsPath, error: &io::Error) {
        if is_shortage(error) {
            self.found.gap.get_or_insert_with(|| (path.clone(), text::reason(error)));
        }
    }

    fn resolve(&mut self, path: &AbsPath) -> Option<Reached<V::Node>> {
        Reached::resolve(self.view, path).inspect_err(|error| self.note_failure(path, error)).ok()
    }

    fn add(&mut self, reached_as: &AbsPath, trail: &Trail) {
        if let Some(error) = trail.shortage() {
            return self.note_failure(reached_as, error);
        }
        if self.user.control(trail).is_some() || self.is_in_a_project(&trail.physical()) {
            return;
        }
        let symlinks = (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link);
        self.found.targets.push(Target {
            reached_as: reached_as.clone(),
            places: symlinks.map(|step| trail.path_of(step)).chain([trail.physical()]).collect(),
            id: trail.is_found().then(|| trail.last().inode.id),
        });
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

    /// A project is the user's to edit, and so are the tools in it, even where an image puts them on `PATH`.
    fn is_in_a_project(&self, physical: &AbsPath) -> bool {
        let mut installed = system::paths(INSTALL_PREFIXES).chain(system::paths(system::TREES));
        if installed.any(|prefix| physical.starts_with(&prefix)) {
            return false;
        }
        let is_project_part = |path: AbsPath| {
            PROJECT_TOOLS.iter().any(|ending| path.ends_with(ending))
                || Reached::resolve(self.view, &path.join(".git")).is_ok_and(|trail| trail.is_found())
        };
        let upwards = std::iter::successors(Some(physical.clone()), AbsPath::parent);
        upwards.filter(|path| !system::paths(system::SHELVES).any(|shared| shared == *path)).any(is_project_part)
    }
}
