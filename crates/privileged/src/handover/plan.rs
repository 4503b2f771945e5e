//! Decides everything that can be known before the first change: which trees to walk, and which modes to set.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::sync::Arc;

use boxhome_fs::access::trail::{End, Reached, Trail};
use boxhome_fs::{
    AbsPath, Error, ErrorCode, FileId, Gid, Globs, Handle, Inode, Kind, Live, MountId, quote, sqlite as database, text,
};

use super::Order;
use super::outcome::{Skip, Tally};
use super::territory::{Barrier, Reach, Territory};
use crate::contract::{Need, Origin, Role};

pub struct Plan<'a> {
    pub territory: Territory<'a, Live>,
    /// The trees to walk. No tree lies inside another on the same mount.
    pub trees: Vec<Tree>,
    pub modes: HashMap<FileId, ModeChange>,
    /// The tops of the trees in which every directory must have all of its owner's permission bits.
    pub growing: HashSet<FileId>,
    /// The mounts that are walked as trees or were already reported, so that a walk passes them without a warning.
    pub settled_mounts: HashSet<MountId>,
    pub subordinates: Vec<Range<u32>>,
    /// The groups that the account has left. The user's own entries in those groups get the user's group.
    pub former_gids: Vec<Gid>,
    pub excludes: Globs,
}

/// One tree that the scope admitted.
pub struct Tree {
    pub path: AbsPath,
    /// The top entry as it was when the tree was admitted. The walk starts only if the path still leads to it.
    pub top: Inode,
    /// Whether the filesystem is remote. Such a filesystem may accept a chown and ignore it.
    pub is_remote: bool,
    /// Whether the sockets in the tree are chowned.
    pub owns_sockets: bool,
    /// Whether the top of the tree is a mount point.
    pub is_mount: bool,
    pub reach: Reach,
    /// For a directory of databases, the only entries to visit.
    pub only: Option<Vec<OsString>>,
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

impl<'a> Plan<'a> {
    pub fn make(view: &'a Live, order: &Order<'a>, tally: &Tally) -> Result<Self, Error> {
        let contract = order.contract;
        let mut plan = Self {
            territory: Territory::survey(view, contract, order.accounts),
            trees: Vec::new(),
            modes: HashMap::new(),
            growing: HashSet::new(),
            settled_mounts: HashSet::new(),
            subordinates: order.accounts.subordinate_uids(&contract.user),
            former_gids: order.accounts.groups_left(&contract.user),
            excludes: Globs::new(&contract.excludes)?,
        };
        plan.territory.check_survey()?;
        let mut barred = Vec::new();
        for need in contract.needs.iter().filter(|need| is_repaired(need.role)) {
            let cannot_start = |error| ErrorCode::Io.because(format!("cannot open /: {}", text::reason(&error)));
            let trail = Reached::resolve(view, &need.path).map_err(cannot_start)?;
            let physical = trail.physical();
            let base = plan.base_of(order, &physical);
            if plan.excludes.covers(&base, &physical, trail.is(Kind::Folder)) {
                continue;
            }
            let most = if order.keeps_others { Reach::Roots } else { Reach::Whole };
            let admitted = plan.territory.admit(need, &trail).map(|reach| reach.min(most));
            let only = (need.role == Role::Databases && trail.is(Kind::Folder) && admitted.is_ok())
                .then(|| database::files_in(view, &trail.node));
            plan.wish_modes(need, &trail, only.as_deref().unwrap_or_default());
            let is_mount = trail.is_mount_point(trail.at);
            // A mounted socket or device is reported with its group, wherever it is mounted and wherever it comes from.
            let is_mounted_special = is_mount && plan.territory.special_file(&trail, trail.at).is_some();
            match (admitted, &trail.end) {
                (Ok(reach), End::Found) => {
                    let (top, is_remote) = (trail.last().inode, trail.last().mount.is_remote());
                    let owns_sockets = plan.territory.owns_sockets(&trail, trail.at);
                    plan.trees.push(Tree { path: physical, top, is_remote, owns_sockets, is_mount, reach, only, base });
                }
                (Err(barrier), End::Found) if is_refusal(need, &barrier) && !is_mounted_special => {
                    return Err(refusal(order, need, &physical, &barrier));
                }
                (Err(barrier), End::Found) => barred.push((need, trail.trail, barrier)),
                // The directory is unreadable now, but the walk is about to give it its permission bits.
                (_, End::Unreadable(_)) if plan.modes.contains_key(&trail.last().inode.id) => {}
                (_, End::Unreadable(error)) => tally.skip_whole(Skip::Unreadable(text::reason(error)), &need.path),
                _ if need.origin == Origin::Operand => tally.skip_whole(Skip::Missing, &need.path),
                _ => {}
            }
        }
        // Admitting a path may have started the search for what root runs, which can fail too.
        plan.territory.check_survey()?;
        plan.drop_nested_trees();
        plan.settled_mounts.extend(plan.trees.iter().map(|tree| tree.top.mount));
        plan.report_barred(barred, tally);
        Ok(plan)
    }

    /// Reports the topmost of the paths that are out of scope, unless a walk reaches them another way.
    fn report_barred(&mut self, mut barred: Vec<(&Need, Trail, Barrier)>, tally: &Tally) {
        let mut reported: Vec<AbsPath> = Vec::new();
        barred.sort_by_cached_key(|(_, trail, _)| trail.physical());
        for (need, trail, barrier) in barred {
            let (physical, inode) = (trail.physical(), &trail.last().inode);
            let is_covered = self.trees.iter().any(|tree| tree.covers(&physical, inode));
            if is_covered || reported.iter().any(|top| physical.starts_with(top)) {
                continue;
            }
            // A profile's file that is a symlink to /dev/null was turned off on purpose. No one asked for the device.
            let is_asked_for = need.tool().is_none() || need.path == physical;
            if let Some(special) = self.territory.special_file(&trail, trail.at).filter(|_| is_asked_for) {
                if special.is_mount_point {
                    self.settled_mounts.insert(inode.mount);
                }
                tally.skip_whole(Skip::Special(special), &physical);
                reported.push(physical);
                continue;
            }
            let (shown, top) = match barrier {
                // The first two are meant to stay as they are, and a walk reports an inner mount when it meets it.
                Barrier::Protected | Barrier::SharedTemporary | Barrier::InnerMount => continue,
                Barrier::ReadOnlyMount | Barrier::HostFolder | Barrier::MovableMount => {
                    self.settled_mounts.insert(inode.mount);
                    let point = trail.path_of(trail.mount_point(trail.at));
                    let top = if self.territory.top_of(&point).is_some() { point } else { physical.clone() };
                    (top.clone(), top)
                }
                _ => (need.path.clone(), physical.clone()),
            };
            tally.skip_whole(Skip::Barred(barrier, physical), &shown);
            reported.push(top);
        }
    }

    /// Returns the directory that globs are relative to: the outermost operand, or else the home or the tree that the
    /// contract names.
    fn base_of(&self, order: &Order<'_>, physical: &AbsPath) -> AbsPath {
        let outermost = match order.contract.is_whole {
            true => self.territory.top_of(physical),
            false => self.trees.iter().map(|tree| &tree.path).filter(|top| physical.starts_with(top)).min(),
        };
        outermost.unwrap_or(physical).clone()
    }

    fn drop_nested_trees(&mut self) {
        let mut candidates = std::mem::take(&mut self.trees);
        candidates.sort_by(|a, b| (&a.path, b.reach, a.only.is_some()).cmp(&(&b.path, a.reach, b.only.is_some())));
        for tree in candidates {
            let is_repeat = |outer: &Tree| outer.path == tree.path && (outer.only.is_none() || tree.only.is_some());
            let is_covered =
                |outer: &Tree| outer.reach >= tree.reach && (is_repeat(outer) || outer.covers(&tree.path, &tree.top));
            if !self.trees.iter().any(is_covered) {
                self.trees.push(tree);
            }
        }
    }

    /// Records the modes that a need calls for. The path may have led through a symlink, so a mode is set only on an
    /// entry that a walk reaches, and that is the user's by then.
    fn wish_modes(&mut self, need: &Need, trail: &Reached<Arc<Handle>>, databases: &[OsString]) {
        let mut wish = |inode: &Inode, add: u16, remove: u16| {
            if (ModeChange { add, remove }).applied_to(inode.mode) != inode.mode {
                let change = self.modes.entry(inode.id).or_default();
                *change = ModeChange { add: change.add | add, remove: change.remove | remove };
            }
        };
        let last = &trail.last().inode;
        if let Role::Private(refused) = need.role {
            if trail.is_found() && last.mode & refused != 0 {
                // Kubernetes sets the setgid bit along with the group's permission bits.
                wish(last, 0, if last.is_folder() { 0o2077 } else { 0o077 });
            }
            return;
        }
        for step in trail.steps.iter().filter(|step| step.is_searched) {
            wish(&step.inode, 0o100, 0);
        }
        match last.kind {
            Kind::Folder if trail.is_found() || trail.is_missing() => wish(last, 0o700, 0),
            Kind::File if trail.is_found() && matches!(need.role, Role::File | Role::Writable) => wish(last, 0o600, 0),
            _ => {}
        }
        for file in databases
            .iter()
            .filter_map(|name| trail.node.child(name).ok())
            .filter(|file| file.inode().kind == Kind::File)
        {
            wish(file.inode(), 0o600, 0);
        }
        if need.role == Role::Growing && trail.is_found() {
            self.growing.insert(last.id);
        }
    }
}

impl Tree {
    fn covers(&self, physical: &AbsPath, inode: &Inode) -> bool {
        self.only.is_none()
            && self.reach != Reach::Top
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
fn is_refusal(need: &Need, barrier: &Barrier) -> bool {
    match barrier {
        Barrier::System | Barrier::OtherHome(_) => need.tool().is_none(),
        Barrier::SharedTemporary | Barrier::RunByRoot(_) => need.origin == Origin::Operand || need.role == Role::Home,
        Barrier::Protected => need.origin == Origin::Operand,
        _ => false,
    }
}

fn refusal(order: &Order<'_>, need: &Need, physical: &AbsPath, barrier: &Barrier) -> Error {
    let user = &order.contract.user;
    let why = match barrier {
        Barrier::OtherHome(other) => format!("is or holds the home of {other}"),
        Barrier::SharedTemporary => "is part of the temporary folder that all users share".into(),
        Barrier::Protected => "is protected by the contract".into(),
        Barrier::RunByRoot(path) if path == physical => "is something that root runs or obeys".into(),
        Barrier::RunByRoot(path) => format!("would let {user} change {path}, which root runs or obeys"),
        _ => "is part of the system".into(),
    };
    let remedy = match (&need.origin, barrier) {
        (Origin::Account, _) => format!("give {user} a home of its own in /etc/passwd, or name the paths to repair"),
        (Origin::Contract, _) => "name a narrower path in the contract".into(),
        (_, Barrier::RunByRoot(_)) => format!("name only the data that {user} must write, or give {user} its own copy"),
        (_, Barrier::Protected) => "remove it from `protected` first".into(),
        (_, Barrier::SharedTemporary) => format!("use a folder there that {user} made, or one outside it"),
        _ => match user.home.as_ref().filter(|home| home.starts_with(physical) && *home != physical) {
            Some(home) => format!("name a narrower path, such as {}", quote(home.as_os_str())),
            None => "name a narrower path".into(),
        },
    };
    let subject = if need.path == *physical { "it".into() } else { format!("it leads to {physical}, which") };
    ErrorCode::Refused
        .because(format!("refusing to give {} to {user}: {subject} {why}; {remedy}. Nothing was changed", need.path))
}
