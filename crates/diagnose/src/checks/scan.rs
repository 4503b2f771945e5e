//! Scans the contract's trees with the access model alone. Only the entries that it suspects are then probed.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::rights::{READ, SEARCH, Subject, WRITE};
use boxhome_fs::{AbsPath, Advice, Code, Fault, FileId, Globs, Kind, Scanner, Severity, Sighting, View, lock, text};
use boxhome_privileged::contract::Role;
use boxhome_privileged::handover::territory::Barrier;

use super::request::Depth;
use super::suspects::Suspects;
use super::{Checker, Demand};

const MOST_REPOSITORIES: usize = 200;

/// The state of one tree during a scan. A nested tree is not walked twice: the walk switches to its state.
struct Zone {
    role: Role,
    severity: Severity,
    is_entered: AtomicBool,
    suspects: Mutex<Suspects>,
}

/// Picks the entries that the model says the user cannot use, and the repositories that need checking.
struct Sieve<'a> {
    user: Subject<'a>,
    zones: &'a [Zone],
    /// The index into `states` of each tree, by its root directory.
    zone_tops: &'a HashMap<FileId, usize>,
    /// Entries that are only read, are protected or are shared. The scan does not enter them.
    passed: &'a HashSet<FileId>,
    /// Directories that stay root's because they contain something protected.
    guards: &'a HashSet<FileId>,
    subordinates: &'a [Range<u32>],
    excludes: &'a Globs,
    glob_base: &'a AbsPath,
    repositories: &'a Mutex<Vec<(AbsPath, usize)>>,
    first_trouble: &'a Mutex<Option<(AbsPath, String)>>,
}

impl<V: View> Checker<'_, V> {
    /// Checks the contents of the trees, including npm packages and git repositories. Returns the number of entries.
    pub(super) fn check_trees(&self, trees: &[&Demand]) -> u64 {
        let (mut scanned, repositories) = self.scan(trees);
        if self.depth != Depth::Full {
            return scanned;
        }
        for tree in trees.iter().filter(|tree| tree.need.role == Role::Writable) {
            self.check_package(tree);
        }
        let mut git_folders: Vec<Demand> = Vec::new();
        for (worktree, tree) in repositories {
            for folder in self.check_repository(&worktree, tree) {
                let is_scanned = |tree: &Demand| {
                    folder.physical.starts_with(&tree.physical)
                        && (tree.need.role != Role::Home || folder.severity == Severity::Warning)
                };
                // A worktree's own git directory lies in the common one, so it would only repeat the fault.
                if !self.check_need(&folder) {
                    break;
                }
                if !trees.iter().copied().chain(&git_folders).any(is_scanned) {
                    git_folders.push(folder);
                }
            }
        }
        scanned += self.scan(&git_folders.iter().collect::<Vec<_>>()).0;
        scanned
    }

    /// Returns the number of entries scanned, and the worktrees to check, each with the tree that contains it.
    fn scan<'d>(&self, trees: &[&'d Demand]) -> (u64, Vec<(AbsPath, &'d Demand)>) {
        let mut trees = trees.to_vec();
        trees.retain(|tree| match self.territory.step_off_limits(&tree.trail, tree.trail.at) {
            Some(Barrier::System) => tree.need.role != Role::Home,
            _ => !self.territory.is_shared_temporary(tree.trail.last().inode.id),
        });
        // Outer trees come first. Of two trees at the same path, the stricter role is kept.
        let rank =
            |role| [Role::Growing, Role::Writable, Role::Folder].iter().position(|&known| known == role).unwrap_or(3);
        trees.sort_by_key(|tree| (&tree.physical, rank(tree.need.role)));
        trees.dedup_by_key(|tree| &tree.physical);

        let zone = |tree: &&Demand| Zone {
            role: tree.need.role,
            severity: if tree.need.role == Role::Home { Severity::Warning } else { tree.severity },
            is_entered: AtomicBool::new(false),
            suspects: Mutex::default(),
        };
        let zones: Vec<_> = trees.iter().map(zone).collect();
        let inner = trees.iter().enumerate().filter(|(_, tree)| tree.need.role != Role::Home);
        let zone_tops = inner.map(|(index, tree)| (tree.trail.last().inode.id, index)).collect();
        let is_passed = |demand: &&Demand| {
            demand.trail.is_found() && matches!(demand.need.role, Role::ReadOnly | Role::Private(_) | Role::Temporary)
        };
        let passed = self.demands.iter().filter(is_passed).map(|demand| demand.trail.last().inode.id);
        let passed = passed.chain(self.territory.protected.iter().copied()).collect();
        let subordinates = self.accounts.subordinate_uids(&self.contract.user);
        let (repositories, first_trouble) = (Mutex::default(), Mutex::default());

        let mut scanned = 0;
        for (index, tree) in trees.iter().enumerate() {
            if zones[index].is_entered.swap(true, Relaxed) {
                continue;
            }
            // Globs are matched against the path as the user spelled it, which is the path that the scan reports.
            let outer =
                trees.iter().map(|outer| &outer.need.path).filter(|outer| tree.need.path.starts_with(outer)).min();
            let sieve = Sieve {
                user: self.user,
                zones: &zones,
                zone_tops: &zone_tops,
                passed: &passed,
                guards: &self.territory.guards,
                subordinates: &subordinates,
                excludes: &self.excludes,
                glob_base: outer.unwrap_or(&tree.need.path),
                repositories: &repositories,
                first_trouble: &first_trouble,
            };
            scanned += self.view.scan(&self.resolve(&tree.need.path).node, &tree.need.path, index, &sieve);
        }
        for (tree, zone) in trees.iter().zip(&zones) {
            self.confirm(tree, std::mem::take(&mut *lock(&zone.suspects)));
        }
        if let Some((path, reason)) = lock(&first_trouble).take() {
            let advice =
                Advice::for_user("run the check again once that is dealt with, or pass over it with --exclude");
            self.report(Fault::warning(Code::SkippedPath, &path, format!("{path} was not checked"), reason, advice));
        }
        let mut repositories = std::mem::take(&mut *lock(&repositories));
        repositories.sort();
        (scanned, repositories.into_iter().map(|(path, index)| (path, trees[index])).collect())
    }
}

impl Scanner for Sieve<'_> {
    /// The index into `states` of the tree that contains the entry.
    type Scope = usize;

    fn look(&self, entry: &impl Sighting, &outer: &usize) -> Option<usize> {
        let (inode, folder) = (entry.inode(), entry.folder());
        let is_own = inode.uid == self.user.ids.uid;
        let (is_flagged, is_mount, is_git) =
            (inode.immutable || inode.append_only, inode.mount != folder.mount, entry.name() == ".git");
        // Nearly every entry ends here. The user's own read-only files are assumed to be deliberate.
        if is_own && !inode.is_folder() && !is_flagged && !is_mount && !is_git {
            return None;
        }
        if self.passed.contains(&inode.id)
            || (!self.excludes.is_empty()
                && self.excludes.matches(self.glob_base, &entry.path_for_globs(), inode.is_folder()))
        {
            return None;
        }
        // A repository that the user plainly owns needs no check beyond this scan.
        let is_plain = is_own && inode.is_folder() && folder.uid == inode.uid && !is_mount;
        if is_git && !is_plain && matches!(self.zones[outer].role, Role::Home | Role::Writable) {
            let mut repositories = lock(self.repositories);
            if repositories.len() < MOST_REPOSITORIES || self.zone_tops.contains_key(&folder.id) {
                repositories.extend(entry.path().parent().map(|worktree| (worktree, outer)));
            } else {
                let reason = format!("more than {MOST_REPOSITORIES} git repositories need a closer look");
                lock(self.first_trouble).get_or_insert_with(|| (entry.path(), reason));
            }
        }
        if let Some(&inner) = self.zone_tops.get(&inode.id) {
            return (!self.zones[inner].is_entered.swap(true, Relaxed)).then_some(inner);
        }
        let zone = &self.zones[outer];
        let suspect = |operation, severity| {
            lock(&zone.suspects).add(|| entry.path(), operation, severity);
            None
        };
        let write = if inode.is_folder() { Operation::Create } else { Operation::Write };
        if is_mount {
            let mount = entry.mount()?;
            if mount.read_only && zone.role == Role::Growing {
                return suspect(write, zone.severity);
            }
            if mount.read_only || mount.is_virtual() {
                return None;
            }
        }
        let is_filesystems_own = inode.uid.is_root() && inode.is_folder() && entry.name() == "lost+found";
        let is_subordinate = !is_own
            && !self.user.map.hides(inode.uid.0)
            && self.subordinates.iter().any(|range| range.contains(&inode.uid.0));
        if !matches!(inode.kind, Kind::File | Kind::Folder) || is_filesystems_own || is_subordinate {
            return None;
        }
        if self.guards.contains(&inode.id) && !is_own {
            return Some(outer);
        }
        let lacks = |wanted| self.user.permission(inode, || entry.acl(), wanted).is_err();
        let and_search = if inode.is_folder() { SEARCH } else { 0 };
        if is_flagged || ((!is_own || zone.role == Role::Growing) && lacks(WRITE | and_search)) {
            return suspect(write, zone.severity);
        }
        if inode.is_folder() && (lacks(READ) || lacks(SEARCH)) {
            return suspect(
                Operation::Read,
                if is_own && zone.role != Role::Growing { Severity::Warning } else { zone.severity },
            );
        }
        if !is_mount && !self.user.passes_sticky(folder, inode) {
            suspect(Operation::Replace, zone.severity);
        }
        // Skip a mount in the home that the contract does not name: it may be as large as the host.
        (!is_mount || zone.role != Role::Home).then_some(outer)
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        lock(self.first_trouble).get_or_insert_with(|| (path(), text::reason(error)));
    }
}
