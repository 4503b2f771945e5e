//! Decides everything that can be known before the first change: which trees to walk, and which modes to set.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::sync::Arc;

use boxhome_fs::access::{Resolution, ResolveEnd, Resolved};
use boxhome_fs::{
    AbsPath, Accounts, Error, ErrorCode, FileId, FileKind, Gid, Globs, Handle, Inode, LiveView, MountId, Uid, quote,
    sqlite, text,
};

use super::outcome::{ChownLog, SkipReason};
use super::scope::{Exclusion, Extent, RepairScope};
use crate::contract::{Contract, Need, Origin, Role};

/// The input of one repair.
pub struct ChownRequest<'a> {
    pub contract: &'a Contract,
    pub accounts: &'a Accounts,
    /// The owners, besides root, whose entries are chowned inside mounts.
    pub from_owners: &'a [Uid],
    /// Whether to leave other users' entries alone in every tree, and not only inside mounts.
    pub keep_others: bool,
    pub dry_run: bool,
}

pub struct ChownPlan<'a> {
    pub scope: RepairScope<'a, LiveView>,
    /// The trees to walk. No tree lies inside another on the same mount.
    pub trees: Vec<ChownTree>,
    pub modes: HashMap<FileId, ModeChange>,
    /// The tops of the trees in which every directory must have all of its owner's permission bits.
    pub growing: HashSet<FileId>,
    /// The mounts that are walked as trees or were already reported, so that a walk passes them without a warning.
    pub known_mounts: HashSet<MountId>,
    /// The groups that the account has left. The user's own entries in those groups get the user's group.
    pub former_gids: Vec<Gid>,
    pub excludes: Globs,
}

/// One tree that the scope admitted.
pub struct ChownTree {
    pub path: AbsPath,
    /// The top entry as it was when the tree was admitted. The walk starts only if the path still leads to it.
    pub top: Inode,
    /// Whether the filesystem is remote. Such a filesystem may accept a chown and ignore it.
    pub is_remote: bool,
    /// Whether the sockets in the tree are chowned.
    pub owns_sockets: bool,
    /// Whether the top of the tree is a mount point.
    pub is_mount: bool,
    pub extent: Extent,
    /// For a directory of databases, the only entries to visit.
    pub only_names: Option<Vec<OsString>>,
    /// The directory that exclude globs are relative to.
    pub base: AbsPath,
}

/// Permission bits to set and to clear.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModeChange {
    pub add: u16,
    pub remove: u16,
}

impl ModeChange {
    pub fn applied_to(self, mode: u16) -> u16 {
        (mode | self.add) & !self.remove
    }
}

impl<'a> ChownPlan<'a> {
    pub fn new(view: &'a LiveView, request: &ChownRequest<'a>, log: &ChownLog) -> Result<Self, Error> {
        let contract = request.contract;
        let mut plan = Self {
            scope: RepairScope::new(view, contract, request.accounts),
            trees: Vec::new(),
            modes: HashMap::new(),
            growing: HashSet::new(),
            known_mounts: HashSet::new(),
            former_gids: request.accounts.former_gids(&contract.user),
            excludes: Globs::new(&contract.excludes)?,
        };
        plan.scope.check_complete()?;
        let mut excluded = Vec::new();
        for need in contract.needs.iter().filter(|need| is_repaired(need.role)) {
            let cannot_start = |error| ErrorCode::Io.error(format!("cannot open /: {}", text::error_reason(&error)));
            let resolved = Resolved::resolve(view, &need.path).map_err(cannot_start)?;
            let physical = resolved.physical_path();
            let base = plan.glob_base(request, &physical);
            if plan.excludes.covers(&base, &physical, resolved.is(FileKind::Dir)) {
                continue;
            }
            let max_extent = if request.keep_others { Extent::RootOwned } else { Extent::Whole };
            let admitted = plan.scope.admit(need, &resolved).map(|extent| extent.min(max_extent));
            let only_names = (need.role == Role::Databases && resolved.is(FileKind::Dir) && admitted.is_ok())
                .then(|| sqlite::files_in(view, &resolved.node));
            plan.plan_modes(need, &resolved, only_names.as_deref().unwrap_or_default());
            let is_mount = resolved.is_mount_point(resolved.last_index);
            // A mounted socket or device is reported with its group, wherever it is mounted and wherever it comes from.
            let is_mounted_special = is_mount && plan.scope.special_file(&resolved, resolved.last_index).is_some();
            match (admitted, &resolved.end) {
                (Ok(extent), ResolveEnd::Found) => {
                    let (top, is_remote) = (resolved.last().inode, resolved.last().mount.is_remote());
                    let owns_sockets = plan.scope.owns_sockets(&resolved, resolved.last_index);
                    let path = physical;
                    plan.trees.push(ChownTree {
                        path,
                        top,
                        is_remote,
                        owns_sockets,
                        is_mount,
                        extent,
                        only_names,
                        base,
                    });
                }
                (Err(exclusion), ResolveEnd::Found) if is_refusal(need, &exclusion) && !is_mounted_special => {
                    return Err(refusal(request, need, &physical, &exclusion));
                }
                (Err(exclusion), ResolveEnd::Found) => excluded.push((need, resolved.resolution, exclusion)),
                // The directory is unreadable now, but the walk is about to give it its permission bits.
                (_, ResolveEnd::Unreadable(_)) if plan.modes.contains_key(&resolved.last().inode.id) => {}
                (_, ResolveEnd::Unreadable(error)) => {
                    log.skip_whole(SkipReason::Unreadable(text::error_reason(error)), &need.path)
                }
                _ if need.origin == Origin::Operand => log.skip_whole(SkipReason::Missing, &need.path),
                _ => {}
            }
        }
        // Admitting a path may have started the search for what root runs, which can fail too.
        plan.scope.check_complete()?;
        plan.drop_nested_trees();
        plan.known_mounts.extend(plan.trees.iter().map(|tree| tree.top.mount));
        plan.report_excluded(excluded, log);
        Ok(plan)
    }

    /// Reports the topmost of the paths that are out of scope, unless a walk reaches them another way.
    fn report_excluded(&mut self, mut excluded: Vec<(&Need, Resolution, Exclusion)>, log: &ChownLog) {
        let mut reported: Vec<AbsPath> = Vec::new();
        excluded.sort_by_cached_key(|(_, resolved, _)| resolved.physical_path());
        for (need, resolved, exclusion) in excluded {
            let (physical, inode) = (resolved.physical_path(), &resolved.last().inode);
            let is_covered = self.trees.iter().any(|tree| tree.covers(&physical, inode));
            if is_covered || reported.iter().any(|top| physical.starts_with(top)) {
                continue;
            }
            // A tool's file that is a symlink to /dev/null was disabled on purpose, so the device is not reported.
            let is_asked_for = need.tool().is_none() || need.path == physical;
            if let Some(special) = self.scope.special_file(&resolved, resolved.last_index).filter(|_| is_asked_for) {
                if special.is_mount_point {
                    self.known_mounts.insert(inode.mount);
                }
                log.skip_whole(SkipReason::Special(special), &physical);
                reported.push(physical);
                continue;
            }
            let (shown, top) = match exclusion {
                // Protected paths and the shared temporary directory stay as they are; a walk reports an inner mount.
                Exclusion::Protected | Exclusion::SharedTemporary | Exclusion::InnerMount => continue,
                Exclusion::ReadOnlyMount | Exclusion::HostDir | Exclusion::MovableMount => {
                    self.known_mounts.insert(inode.mount);
                    let point = resolved.path_of(resolved.mount_point(resolved.last_index));
                    let top = if self.scope.top_of(&point).is_some() { point } else { physical.clone() };
                    (top.clone(), top)
                }
                _ => (need.path.clone(), physical.clone()),
            };
            log.skip_whole(SkipReason::OutOfScope(exclusion, physical), &shown);
            reported.push(top);
        }
    }

    /// Returns the base of the exclude globs: the outermost operand, or else the home or the contract's tree.
    fn glob_base(&self, request: &ChownRequest<'_>, physical: &AbsPath) -> AbsPath {
        let outermost = match request.contract.is_whole {
            true => self.scope.top_of(physical),
            false => self.trees.iter().map(|tree| &tree.path).filter(|top| physical.starts_with(top)).min(),
        };
        outermost.unwrap_or(physical).clone()
    }

    fn drop_nested_trees(&mut self) {
        let mut candidates = std::mem::take(&mut self.trees);
        // A tree sorts before any tree that it may cover.
        candidates.sort_by_cached_key(|tree| (tree.path.clone(), Reverse(tree.extent), tree.only_names.is_some()));
        for tree in candidates {
            if !self.trees.iter().any(|outer| outer.includes(&tree)) {
                self.trees.push(tree);
            }
        }
    }

    /// Records the modes that a need calls for. The path may have led through a symlink, so a mode is set only on an
    /// entry that a walk reaches, and that is the user's by then.
    fn plan_modes(&mut self, need: &Need, resolved: &Resolved<Arc<Handle>>, databases: &[OsString]) {
        let mut plan_mode = |inode: &Inode, add: u16, remove: u16| {
            if (ModeChange { add, remove }).applied_to(inode.mode) != inode.mode {
                let change = self.modes.entry(inode.id).or_default();
                *change = ModeChange { add: change.add | add, remove: change.remove | remove };
            }
        };
        let last = &resolved.last().inode;
        if let Role::Private(refused) = need.role {
            if resolved.is_found() && last.mode & refused != 0 {
                // Kubernetes sets the setgid bit along with the group's permission bits.
                plan_mode(last, 0, if last.is_dir() { 0o2077 } else { 0o077 });
            }
            return;
        }
        for step in resolved.steps.iter().filter(|step| step.is_searched) {
            plan_mode(&step.inode, 0o100, 0);
        }
        let is_written_file = matches!(need.role, Role::File | Role::Writable) && resolved.is(FileKind::File);
        if last.is_dir() && (resolved.is_found() || resolved.is_missing()) {
            plan_mode(last, 0o700, 0);
        } else if is_written_file {
            plan_mode(last, 0o600, 0);
        }
        let files = databases.iter().filter_map(|name| resolved.node.child(name).ok());
        for file in files.filter(|file| file.inode().kind == FileKind::File) {
            plan_mode(file.inode(), 0o600, 0);
        }
        if need.role == Role::Growing && resolved.is_found() {
            self.growing.insert(last.id);
        }
    }
}

impl ChownTree {
    /// Whether a walk of this tree does all that a walk of `other` would.
    fn includes(&self, other: &Self) -> bool {
        let is_repeat = self.path == other.path && (self.only_names.is_none() || other.only_names.is_some());
        self.extent >= other.extent && (is_repeat || self.covers(&other.path, &other.top))
    }

    fn covers(&self, physical: &AbsPath, inode: &Inode) -> bool {
        self.only_names.is_none()
            && self.extent != Extent::TopOnly
            && self.top.mount == inode.mount
            && physical.starts_with(&self.path)
    }
}

/// Whether a need with this role is repaired. The other roles are for paths that are only read, or that lie in the
/// temporary directory. Inside the home those are walked anyway.
fn is_repaired(role: Role) -> bool {
    role.is_tree() || matches!(role, Role::Owned | Role::File | Role::Databases | Role::Private(_))
}

/// Whether an exclusion shows that the request itself is a mistake, so that the whole repair is refused.
fn is_refusal(need: &Need, exclusion: &Exclusion) -> bool {
    let is_operand = need.origin == Origin::Operand;
    match exclusion {
        Exclusion::System | Exclusion::OtherHome(_) => need.tool().is_none(),
        Exclusion::SharedTemporary | Exclusion::RunByRoot(_) => is_operand || need.role == Role::Home,
        Exclusion::Protected => is_operand,
        _ => false,
    }
}

fn refusal(request: &ChownRequest<'_>, need: &Need, physical: &AbsPath, exclusion: &Exclusion) -> Error {
    let user = &request.contract.user;
    let why = match exclusion {
        Exclusion::OtherHome(other) => format!("is or holds the home of {other}"),
        Exclusion::SharedTemporary => "is part of the temporary directory that all users share".into(),
        Exclusion::Protected => "is protected by the contract".into(),
        Exclusion::RunByRoot(path) if path == physical => "is something that root runs or obeys".into(),
        Exclusion::RunByRoot(path) => format!("would let {user} change {path}, which root runs or obeys"),
        _ => "is part of the system".into(),
    };
    let remedy = match (&need.origin, exclusion) {
        (Origin::Account, _) => format!("give {user} a home of its own in /etc/passwd, or name the paths to repair"),
        (Origin::Contract, _) => "name a narrower path in the contract".into(),
        (_, Exclusion::RunByRoot(_)) => {
            format!("name only the data that {user} must write, or give {user} its own copy")
        }
        (_, Exclusion::Protected) => "remove it from `protected` first".into(),
        (_, Exclusion::SharedTemporary) => format!("use a directory there that {user} made, or one outside it"),
        _ => match user.home.as_ref().filter(|home| home.starts_with(physical) && *home != physical) {
            Some(home) => format!("name a narrower path, such as {}", quote(home.as_os_str())),
            None => "name a narrower path".into(),
        },
    };
    let subject = if need.path == *physical { "it".into() } else { format!("it leads to {physical}, which") };
    ErrorCode::Refused
        .error(format!("refusing to chown {} to {user}: {subject} {why}; {remedy}. Nothing was changed", need.path))
}
