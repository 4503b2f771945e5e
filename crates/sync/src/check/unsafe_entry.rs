//! Decides what a pull never writes or deletes: anything through which the box could make the host's git run a program,
//! or shadow a program on `PATH`, and any symlink that leads out of the tree or into a git directory.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_copy::{Entry, EntryKind, EntryName};
use boxhome_fs::casefold::fold_path;
use boxhome_fs::{RelPath, Stamp, staged};

use super::review;
use crate::conflict_copy;
use crate::listing::{self, AncestorSearch, SyncSide, folded_path};
use crate::messages::{ChangeRole, PathChange, PathState};

const MAX_SYMLINKS: usize = 40;
/// The names by which git recognises a directory as a repository.
pub const REPOSITORY_PARTS: [&str; 4] = ["HEAD", "objects", "refs", "commondir"];

/// The paths that the host's git and `PATH` use. Each is relative to the tree's top, and case-folded.
#[derive(Debug, Default)]
pub struct UnsafeRules {
    /// The paths that git runs or obeys, and the symlinks on the way to them. Each also counts as a glob.
    pub obeyed: Vec<RelPath>,
    /// The git directories that lie in the tree.
    pub git_dirs: Vec<RelPath>,
    /// The directories of `PATH`, and the symlinks on the way to them.
    pub searched: Vec<RelPath>,
    /// The names of the programs on `PATH`. It is filled only if a part of `PATH` is in the tree.
    pub programs: HashSet<String>,
}

/// Tests the changes of one pull against the [`UnsafeRules`].
pub struct UnsafeCheck<'g> {
    rules: &'g UnsafeRules,
    /// The targets of both sides' symlinks, keyed by case-folded path, since the host's filesystem may ignore case.
    symlinks: HashMap<String, BTreeSet<Vec<u8>>>,
    /// The case-folded paths of the entries that the host has or gets, and that are named like a repository's parts.
    parts: HashSet<String>,
    bare: AncestorSearch<()>,
}

/// Whether HFS+, APFS, NTFS or FAT takes a folded name for `.git`.
fn is_git_dir(name: &str) -> bool {
    let is_match =
        |part: &str| matches!(part.split(':').next().unwrap_or(part).trim_end_matches([' ', '.']), ".git" | "git~1");
    name.split('\\').any(is_match)
}

pub fn has_git_dir(path: &RelPath) -> bool {
    fold_path(path).split('/').any(is_git_dir)
}

fn is_repository_part(path: &RelPath) -> bool {
    let name = listing::folded_name(path.split().1);
    REPOSITORY_PARTS.iter().any(|part| part.eq_ignore_ascii_case(&name))
}

impl<'g> UnsafeCheck<'g> {
    pub fn new(rules: &'g UnsafeRules, host: &SyncSide, remote: &SyncSide, changes: &[PathChange]) -> Self {
        let planned = changes.iter().filter(|change| change.to.is_some()).map(|change| &change.path);
        let present = host.items.iter().map(|item| &item.path).chain(host.unlisted.keys());
        let parts = planned.chain(present).filter(|path| is_repository_part(path)).map(fold_path).collect();
        let mut symlinks: HashMap<_, BTreeSet<_>> = HashMap::new();
        let listed = host.items.iter().chain(&remote.items).map(|item| (&item.path, &item.state));
        for (path, state) in listed.chain(&host.unlisted) {
            if let PathState::Symlink(text) = state {
                symlinks.entry(fold_path(path)).or_default().insert(text.clone());
            }
        }
        Self { rules, symlinks, parts, bare: AncestorSearch::default() }
    }

    /// Returns the reason why a change is unsafe, if it is. The changes should come in sorted order.
    pub fn rejection(&mut self, change: &PathChange) -> Option<&'static str> {
        let is_dir = !change.touches_content();
        // A conflict copy must pass the rules both for its own path and for the path that it is a copy of.
        let of_source = || self.name_rejection(change.source(), is_dir);
        let is_own_name = change.source() == &change.path && change.role != ChangeRole::Local;
        let has_reserved_name = || change.source().components().any(|(name, _)| is_reserved(name));
        if let Some(why) = self.name_rejection(&change.path, is_dir).or_else(of_source) {
            Some(why)
        } else if has_reserved_name() && (is_own_name || change.touches_content()) {
            Some("its name is one that boxhome keeps for its own files")
        } else if is_read_as_a_setting(change) {
            Some("it is in conflict, and its copy would be read as a setting; move your own file away, and pull again")
        } else if self.shadows_a_program(change) {
            Some("it would be on your PATH, and be run in place of a program of this machine")
        } else if self.is_in_bare_repository(&change.path, is_dir) {
            Some("it is part of an embedded bare repository, whose settings git would obey in that directory")
        } else if matches!(&change.to, Some(PathState::Symlink(text)) if !self.stays_inside(&change.path, text)) {
            Some("it is a symlink that may lead out of the workspace, or into `.git`")
        } else {
            None
        }
    }

    fn name_rejection(&self, path: &RelPath, is_dir: bool) -> Option<&'static str> {
        let name = folded_path(path);
        let matches = |glob: &RelPath| {
            let (glob, mode) = (glob.as_bytes(), gix_glob::wildmatch::Mode::empty());
            glob.iter().any(|byte| b"*?[".contains(byte))
                && gix_glob::wildmatch(glob.into(), name.as_bytes().into(), mode)
        };
        let is_obeyed =
            |rule: &RelPath| name.starts_with(rule) || (!is_dir && (rule.starts_with(&name) || matches(rule)));
        if has_git_dir(path) {
            Some("it is, or lies in, something that a filesystem may take for `.git`")
        } else if self.rules.obeyed.iter().any(is_obeyed) {
            Some("git on this machine would run it or obey it; read it in the box, and copy it by hand if it is right")
        } else {
            None
        }
    }

    /// Whether the change would shadow a program on `PATH`, as a file in an active virtual environment can.
    fn shadows_a_program(&self, PathChange { path, from, to, .. }: &PathChange) -> bool {
        if self.rules.searched.is_empty() {
            return false;
        }
        let runs =
            |state: &_| matches!(state, &Some(PathState::Symlink(_) | PathState::File { is_executable: true, .. }));
        let name = folded_path(path);
        let (dir, program) = name.split();
        let is_git_program = program == "git" || program.as_bytes().starts_with(b"git-");
        let is_taken = || program.to_str().is_some_and(|program| self.rules.programs.contains(program));
        let searched = &self.rules.searched;
        (matches!(to, Some(PathState::Symlink(_))) && searched.iter().any(|dir| dir.starts_with(&name)))
            || (runs(to) && searched.contains(&dir) && (is_git_program || (!runs(from) && is_taken())))
    }

    /// Whether git would take a directory on the path for a bare repository once the changes are applied.
    fn is_in_bare_repository(&mut self, path: &RelPath, is_dir: bool) -> bool {
        let parts = &self.parts;
        let is_bare = |dir: &RelPath| {
            let has = |name: &str| dir.child(name.as_bytes()).is_ok_and(|path| parts.contains(&fold_path(&path)));
            !parts.is_empty() && has("HEAD") && (has("commondir") || (has("objects") && has("refs")))
        };
        // The top directory also has the workspace's own files, so only git's names are refused there.
        let first = path.components().next().map(|(name, _)| listing::folded_name(name)).unwrap_or_default();
        let mut git_names = REPOSITORY_PARTS.iter().chain(&["config", "hooks"]);
        (git_names.any(|name| name.eq_ignore_ascii_case(&first)) && is_bare(&RelPath::default()))
            || self.bare.any(path, is_bare)
            || (is_dir && is_bare(path))
    }

    fn stays_inside(&self, path: &RelPath, text: &[u8]) -> bool {
        let symlinks_at = |step: &RelPath| self.symlinks.get(&fold_path(step)).cloned().unwrap_or_default();
        let is_forbidden = |end: &RelPath| {
            let end = folded_path(end);
            has_git_dir(&end) || self.rules.git_dirs.iter().any(|dir| end.starts_with(dir))
        };
        follow_symlink(path, text, symlinks_at, is_forbidden)
    }
}

/// Whether a conflict copy would be read as a setting. A renamed file is not, but a directory or symlink may be.
fn is_read_as_a_setting(change: &PathChange) -> bool {
    let is_renamed = || conflict_copy::is_copy(change.path.split().1.as_bytes());
    let is_reached = || matches!(change.to, Some(PathState::Symlink(_))) || !is_renamed();
    change.source() != &change.path && change.touches_content() && is_reached() && review::is_setting(change.source())
}

fn is_reserved(name: &OsStr) -> bool {
    conflict_copy::is_copy(name.as_bytes()) || staged::is_temporary(&name.to_ascii_lowercase())
}

/// Follows a symlink through every target that `symlinks_at` returns for each step, since either side's symlink may end
/// up there. Returns whether every route stays in the tree and avoids the paths that `is_forbidden` matches.
pub fn follow_symlink(
    path: &RelPath,
    text: &[u8],
    mut symlinks_at: impl FnMut(&RelPath) -> BTreeSet<Vec<u8>>,
    is_forbidden: impl Fn(&RelPath) -> bool,
) -> bool {
    let mut routes = VecDeque::from([(path.clone(), text.to_vec(), RelPath::default())]);
    for _ in 0..MAX_SYMLINKS {
        let Some((symlink, text, rest)) = routes.pop_front() else { return true };
        let (name, stamp) = (EntryName { source: 0, path: symlink.clone() }, Stamp { mode: 0, mtime: 0 });
        if (Entry { name, kind: EntryKind::Symlink(text.clone()), stamp }).may_escape() {
            return false;
        }
        let step = |at: RelPath, part: &[u8]| if part == b".." { Ok(at.split().0) } else { at.child(part) };
        let Ok(end) = text.split(|&byte| byte == b'/').try_fold(symlink.split().0, step) else { return false };
        let end = end.join(&rest);
        if is_forbidden(&end) {
            return false;
        }
        // The symlink's own ancestors are directories, so the shared prefix is skipped.
        let shared = end.as_bytes().iter().zip(path.as_bytes()).take_while(|(a, b)| a == b).count();
        for step in end.components().filter(|&(_, length)| length >= shared).map(|(_, length)| end.prefix(length)) {
            let rest = end.strip_prefix(&step).unwrap_or_default();
            routes.extend(symlinks_at(&step).into_iter().map(|text| (step.clone(), text, rest.clone())));
        }
    }
    false
}
