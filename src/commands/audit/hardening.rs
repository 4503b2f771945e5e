//! Builds the Containerfile lines for paths that the user can change but should not be able to.
//!
//! A directory inside the user's own trees cannot be made safe, so its programs are copied out and it is removed from
//! `PATH`. Anything else is given to root. The lines of all findings can be combined in any order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use boxhome_fs::access::Adversary;
use boxhome_fs::{AbsPath, Code, Fault, FileKind};

use super::auditor::{Auditor, is_set_by_flag};
use super::remedy_lines::{ImageRemedy, RemedyLines};
use super::tools::Installer;

pub const SYSTEM_BIN: &str = "/usr/local/bin";
/// The limit on paths in one command. More would make a line that nobody reads.
const MAX_NAMED: usize = 40;

/// The remedies for the findings about what the user can change.
pub struct Hardening<'a> {
    auditor: &'a Auditor<'a>,
    /// One shared remedy for each directory of `PATH` that has findings.
    by_dir: HashMap<AbsPath, ImageRemedy>,
}

impl<'a> Hardening<'a> {
    pub fn new(auditor: &'a Auditor<'a>, faults: &[Fault]) -> Self {
        let mut groups: HashMap<AbsPath, Vec<&Fault>> = HashMap::new();
        for fault in faults {
            auditor.path_dir(fault).into_iter().for_each(|dir| groups.entry(dir).or_default().push(fault));
        }
        let must_leave_path = |dir: &AbsPath, faults: &[&Fault]| {
            faults.iter().any(|fault| matches!(fault.code, Code::ImplicitHome | Code::HiddenByVolume))
                || auditor.writable_entries(dir).iter().any(|writable| auditor.is_in_user_tree(writable))
        };
        let leaving: HashSet<_> = groups.keys().filter(|dir| must_leave_path(dir, &groups[dir])).collect();
        let path = auditor.path_without(&leaving);
        let remedy = |(dir, faults): (&AbsPath, &Vec<&Fault>)| match leaving.contains(dir) {
            true => (dir.clone(), auditor.remove_from_path(dir, &path)),
            false => (dir.clone(), auditor.chown_to_root(faults)),
        };
        Self { auditor, by_dir: groups.iter().map(remedy).collect() }
    }

    /// Returns the remedy for a fault, or `None` if the fault is of another kind.
    pub fn remedy(&self, fault: &Fault) -> Option<ImageRemedy> {
        let (text, lines) = match (self.auditor.path_dir(fault), fault.code) {
            (Some(dir), _) => self.by_dir.get(&dir)?.clone(),
            (None, Code::ProtectedWritable | Code::ReplaceableTool) => self.auditor.chown_to_root(&[fault]),
            _ => return None,
        };
        let is_own = matches!(fault.code, Code::ImplicitHome | Code::HiddenByVolume);
        Some((if is_own { format!("{}; or {text}", fault.advice.text) } else { text }, lines))
    }
}

impl Auditor<'_> {
    /// Returns the directory of `PATH` that a fault is about.
    fn path_dir(&self, fault: &Fault) -> Option<AbsPath> {
        let dir = match fault.code {
            Code::WritablePathDir | Code::ImplicitHome => fault.path.clone(),
            Code::ReplaceableTool | Code::ProtectedWritable => fault.path.parent()?,
            Code::HiddenByVolume => fault.path.parent().filter(|dir| self.physical(dir).starts_with(&fault.blocker))?,
            _ => return None,
        };
        self.contract.search_path.contains(&dir).then_some(dir)
    }

    /// Returns the entries along a path that the user can write. A sticky directory protects its entries, so it does
    /// not count.
    fn writable_entries(&self, path: &AbsPath) -> Vec<AbsPath> {
        let resolved = self.resolve(path);
        let is_writable = |&step: &usize| {
            let entry = &resolved.steps[step];
            let is_sticky_parent = entry.inode.is_sticky() && step != resolved.last_index;
            entry.inode.kind != FileKind::Symlink
                && (!is_sticky_parent || self.user.acts_as_owner(&entry.inode))
                && Adversary::User(self.user).has_write_access(&entry.inode, || entry.acl.clone())
        };
        (0..resolved.steps.len()).filter(is_writable).map(|step| resolved.path_of(step)).collect()
    }

    fn path_without(&self, leaving: &HashSet<&AbsPath>) -> OsString {
        let absolute = |entry: &PathBuf| self.environment.absolute(&Path::new(".").join(entry));
        let is_leaving = |entry: &PathBuf| absolute(entry).is_ok_and(|dir| leaving.contains(&dir));
        let mut entries: Vec<_> = self.environment.get("PATH").into_iter().flat_map(env::split_paths).collect();
        let has_programs = leaving.iter().any(|dir| self.programs(dir).next().is_some());
        if has_programs && !entries.contains(&SYSTEM_BIN.into()) {
            entries.insert(entries.iter().position(is_leaving).unwrap_or(0), SYSTEM_BIN.into());
        }
        env::join_paths(entries.iter().filter(|entry| !is_leaving(entry))).unwrap_or_default()
    }

    /// Adds commands that copy a directory's programs to /usr/local/bin, if there are few. A symlink into a package is
    /// skipped, because the program would not work without the package.
    pub(super) fn copy_programs(&self, lines: RemedyLines, dir: &AbsPath) -> RemedyLines {
        let physical = self.physical(dir);
        let alone = self.programs(dir).filter(|(_, file)| file.physical_path().parent().as_ref() == Some(&physical));
        let (programs, bin): (Vec<_>, _) = (alone.take(MAX_NAMED + 1).collect(), AbsPath::root().join(SYSTEM_BIN));
        if !(1..=MAX_NAMED).contains(&programs.len()) || self.physical(&bin) == physical {
            return lines;
        }
        let private = programs.iter().filter(|(_, resolved)| resolved.last().inode.mode & 0o005 != 0o005);
        let private: Vec<_> = private.filter_map(|(path, _)| Some(bin.join(path.file_name()?))).collect();
        lines
            .run("mkdir -p", self.resolve(&bin).is_missing().then_some(&bin))
            .run("cp -L --remove-destination", programs.iter().map(|(path, _)| path).chain([&bin]))
            .run("chmod 755", &private)
    }

    fn remove_from_path(&self, dir: &AbsPath, path: &OsStr) -> ImageRemedy {
        let (user, physical) = (&self.contract.user, self.physical(dir));
        if physical == self.physical(&AbsPath::root().join(SYSTEM_BIN)) {
            let text = format!("keep programs in another directory of PATH, which {user} cannot write");
            return (text, RemedyLines::default());
        }
        let how = Installer::of(dir).map(|tool| format!(", as `{}` does for root", tool.as_root)).unwrap_or_default();
        let mut text = format!(
            "keep programs root's, in {SYSTEM_BIN}{how}; leave only the caches to {user}, and take this directory \
             off PATH"
        );
        let parents = self.programs(dir).map(|(_, resolved)| resolved.physical_path().parent());
        if parents.enumerate().any(|(index, parent)| index >= MAX_NAMED || parent.as_ref() != Some(&physical)) {
            text += ". Not all of its programs can be copied, so first install them again as root";
        }
        let lines = self.copy_programs(RemedyLines::default(), dir);
        match is_set_by_flag(self.request, "PATH") {
            true => (text + " in the launcher", lines),
            false => (text, lines.env("PATH", path)),
        }
    }

    fn chown_to_root(&self, faults: &[&Fault]) -> ImageRemedy {
        let user = &self.contract.user;
        let (mut writable, mut trees, mut lines, mut is_fixable) =
            (BTreeSet::new(), BTreeSet::new(), RemedyLines::default(), true);
        for fault in faults {
            let (path, resolved) = (&fault.path, self.resolve(&fault.path));
            let (theirs, others): (Vec<_>, _) =
                self.writable_entries(path).into_iter().partition(|it| self.is_in_user_tree(it));
            let is_symlink_to_theirs = fault.code == Code::ReplaceableTool
                && fault.path.parent().is_some_and(|dir| self.writable_entries(&dir).is_empty());
            if !theirs.is_empty() && is_symlink_to_theirs && faults.len() <= MAX_NAMED {
                lines = lines.run("rm", [path]).run("cp", [&fault.physical_path, path]).run("chmod 755", [path]);
            } else {
                is_fixable &= theirs.is_empty();
            }
            let is_tree = fault.code == Code::ProtectedWritable && resolved.is(FileKind::Dir);
            trees.extend(is_tree.then(|| resolved.physical_path()));
            writable.extend(others);
        }
        if !is_fixable {
            let text = format!(
                "it lies in a tree that {user} must be able to write, where nothing is safe from a rename; move it to \
                 where only root writes, such as /etc or /usr/local, or mount it read-only"
            );
            return (text, RemedyLines::default());
        }
        // If there are too many files to list, name their directories instead.
        if writable.len() > MAX_NAMED {
            let files = writable.iter().filter(|path| self.resolve(path).is(FileKind::File));
            trees.extend(files.filter_map(AbsPath::parent));
        }
        writable.retain(|path| !trees.iter().any(|tree| path.starts_with(tree)));
        let lines = lines.run("chown 0:0", &writable).run("chmod go-w,a+rX", &writable);
        let text = format!("make it root's alone, and leave only caches to {user}");
        (text, lines.run("chown -hR 0:0", &trees).run("chmod -R go-w,a+rX", &trees))
    }
}
