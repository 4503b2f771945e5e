//! Builds the Containerfile lines for paths that the user can change but should not be able to.
//!
//! A directory inside the user's own trees cannot be made safe, so its programs are copied out and it is removed from
//! `PATH`. Anything else is given to root. The lines of all findings can be combined in any order.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::Trail;
use boxhome_fs::{AbsPath, Code, Fault, Kind};

use super::lines::{Cure, Lines};
use super::scene::{Scene, is_given};
use super::tools::Installer;

pub const SYSTEM_BIN: &str = "/usr/local/bin";
/// The limit on paths in one command. More would make a line that nobody reads.
const MOST_NAMED: usize = 40;

/// The remedies for the findings about what the user can change.
pub struct Sealing<'a> {
    scene: &'a Scene<'a>,
    /// One shared remedy for each directory of `PATH` that has findings.
    by_folder: HashMap<AbsPath, Cure>,
}

impl<'a> Sealing<'a> {
    pub fn new(scene: &'a Scene<'a>, faults: &[Fault]) -> Self {
        let mut groups: HashMap<AbsPath, Vec<&Fault>> = HashMap::new();
        for fault in faults {
            scene.path_folder(fault).into_iter().for_each(|folder| groups.entry(folder).or_default().push(fault));
        }
        let must_go = |folder: &AbsPath, faults: &[&Fault]| {
            faults.iter().any(|fault| matches!(fault.code, Code::ImplicitHome | Code::HiddenByVolume))
                || scene.openings(&scene.resolve(folder)).iter().any(|open| scene.is_for_user(open))
        };
        let leaving: HashSet<_> =
            groups.iter().filter(|(folder, faults)| must_go(folder, faults)).map(|(folder, _)| folder).collect();
        let path = scene.path_without(&leaving);
        let cure = |(folder, faults): (&AbsPath, &Vec<&Fault>)| {
            let cure = if leaving.contains(folder) { scene.retire(folder, &path) } else { scene.seal(faults) };
            (folder.clone(), cure)
        };
        Self { scene, by_folder: groups.iter().map(cure).collect() }
    }

    /// Returns the remedy for a fault, or `None` if the fault is of another kind.
    pub fn cure(&self, fault: &Fault) -> Option<Cure> {
        let (text, lines) = match (self.scene.path_folder(fault), fault.code) {
            (Some(folder), _) => self.by_folder.get(&folder)?.clone(),
            (None, Code::ProtectedWritable | Code::ReplaceableTool) => self.scene.seal(&[fault]),
            _ => return None,
        };
        let is_own = matches!(fault.code, Code::ImplicitHome | Code::HiddenByVolume);
        Some((if is_own { format!("{}; or {text}", fault.advice.text) } else { text }, lines))
    }
}

impl Scene<'_> {
    /// Returns the directory of `PATH` that a fault is about.
    fn path_folder(&self, fault: &Fault) -> Option<AbsPath> {
        let folder = match fault.code {
            Code::WritablePathDir | Code::ImplicitHome => fault.path.clone(),
            Code::ReplaceableTool | Code::ProtectedWritable => fault.path.parent()?,
            Code::HiddenByVolume => {
                fault.path.parent().filter(|folder| self.resolve(folder).physical().starts_with(&fault.blocker))?
            }
            _ => return None,
        };
        self.contract.search_path.contains(&folder).then_some(folder)
    }

    /// Returns the entries along a path that the user can write. A sticky directory protects its entries, so it does
    /// not count.
    fn openings(&self, trail: &Trail) -> Vec<AbsPath> {
        let is_open = |&step: &usize| {
            let entry = &trail.steps[step];
            let is_guarded = entry.inode.is_sticky() && !self.user.acts_as_owner(&entry.inode) && step != trail.at;
            entry.inode.kind != Kind::Link
                && !is_guarded
                && Adversary::User(self.user).has_write_access(&entry.inode, || entry.acl.clone())
        };
        (0..trail.steps.len()).filter(is_open).map(|step| trail.path_of(step)).collect()
    }

    fn path_without(&self, leaving: &HashSet<&AbsPath>) -> OsString {
        let is_leaving = |entry: &PathBuf| {
            self.environment.absolute(&Path::new(".").join(entry)).is_ok_and(|folder| leaving.contains(&folder))
        };
        let mut entries: Vec<_> = self.environment.get("PATH").into_iter().flat_map(env::split_paths).collect();
        let has_programs = leaving.iter().any(|folder| self.programs(folder).next().is_some());
        if has_programs && !entries.contains(&SYSTEM_BIN.into()) {
            entries.insert(entries.iter().position(is_leaving).unwrap_or(0), SYSTEM_BIN.into());
        }
        env::join_paths(entries.iter().filter(|entry| !is_leaving(entry))).unwrap_or_default()
    }

    /// Adds commands that copy a directory's programs to /usr/local/bin, if there are few. A symlink into a package is
    /// skipped, because the program would not work without the package.
    pub(super) fn copy_programs(&self, lines: Lines, folder: &AbsPath) -> Lines {
        let physical = self.resolve(folder).physical();
        let alone = self.programs(folder).filter(|(_, trail)| trail.physical().parent().as_ref() == Some(&physical));
        let (programs, bin): (Vec<_>, _) = (alone.take(MOST_NAMED + 1).collect(), AbsPath::root().join(SYSTEM_BIN));
        if !(1..=MOST_NAMED).contains(&programs.len()) || self.resolve(&bin).physical() == physical {
            return lines;
        }
        let private = programs.iter().filter(|(_, trail)| trail.last().inode.mode & 0o005 != 0o005);
        let private: Vec<_> = private.filter_map(|(path, _)| Some(bin.join(path.file_name()?))).collect();
        lines
            .run("mkdir -p", self.resolve(&bin).is_missing().then_some(&bin))
            .run("cp -L --remove-destination", programs.iter().map(|(path, _)| path).chain([&bin]))
            .run("chmod 755", &private)
    }

    fn retire(&self, folder: &AbsPath, path: &OsStr) -> Cure {
        let (user, physical) = (&self.contract.user, self.resolve(folder).physical());
        if physical == self.resolve(&AbsPath::root().join(SYSTEM_BIN)).physical() {
            return (format!("keep programs in another folder of PATH, which {user} cannot write"), Lines::default());
        }
        let how = Installer::of(folder).map(|installer| format!(", as `{}` does for root", installer.as_root));
        let mut text = format!(
            "keep programs root's, in {SYSTEM_BIN}{}; leave only the caches to {user}, and take this folder off PATH",
            how.unwrap_or_default()
        );
        let mut programs = self.programs(folder).enumerate();
        if programs
            .any(|(index, (_, trail))| index >= MOST_NAMED || trail.physical().parent().as_ref() != Some(&physical))
        {
            text += ". Not all of its programs can be copied, so first install them again as root";
        }
        let lines = self.copy_programs(Lines::default(), folder);
        match is_given(self.request, "PATH") {
            true => (text + " in the launcher", lines),
            false => (text, lines.set("PATH", path)),
        }
    }

    fn seal(&self, faults: &[&Fault]) -> Cure {
        let user = &self.contract.user;
        let (mut open, mut trees, mut lines, mut is_whole) = (BTreeSet::new(), BTreeSet::new(), Lines::default(), true);
        for fault in faults {
            let trail = self.resolve(&fault.path);
            let (theirs, others): (Vec<_>, Vec<_>) =
                self.openings(&trail).into_iter().partition(|open| self.is_for_user(open));
            let is_link_to_theirs = fault.code == Code::ReplaceableTool
                && fault.path.parent().is_some_and(|folder| self.openings(&self.resolve(&folder)).is_empty());
            if !theirs.is_empty() && is_link_to_theirs && faults.len() <= MOST_NAMED {
                lines = lines
                    .run("rm", [&fault.path])
                    .run("cp", [&fault.physical, &fault.path])
                    .run("chmod 755", [&fault.path]);
            } else {
                is_whole &= theirs.is_empty();
            }
            trees.extend((fault.code == Code::ProtectedWritable && trail.is(Kind::Folder)).then(|| trail.physical()));
            open.extend(others);
        }
        if !is_whole {
            let text = format!(
                "it lies in a tree that {user} must be able to write, where nothing is safe from a rename; move it to \
                 where only root writes, such as /etc or /usr/local, or mount it read-only"
            );
            return (text, Lines::default());
        }
        // If there are too many files to list, name their directories instead.
        if open.len() > MOST_NAMED {
            trees.extend(open.iter().filter(|path| self.resolve(path).is(Kind::File)).filter_map(AbsPath::parent));
        }
        open.retain(|path| !trees.iter().any(|tree| path.starts_with(tree)));
        let lines = lines.run("chown 0:0", &open).run("chmod go-w,a+rX", &open);
        let text = format!("make it root's alone, and leave only caches to {user}");
        (text, lines.run("chown -hR 0:0", &trees).run("chmod -R go-w,a+rX", &trees))
    }
}
