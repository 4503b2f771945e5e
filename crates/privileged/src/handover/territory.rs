//! Decides which paths root may chown to the user.
//!
//! `fix` obeys these decisions, and `doctor` consults them too, so that it never advises a repair that `fix` would
//! decline.

use std::cell::OnceCell;
use std::collections::HashSet;

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::rights::Subject;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Error, ErrorCode, FileId, Kind, Uid, View, text};

use super::run_by_root::{Places, RunByRoot};
use super::special_file::SpecialFile;
use super::system;
use crate::contract::{Contract, Need, Origin, Protected, Role};

/// How much of a tree may be chowned. The variants are ordered from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Only the top directory. It was empty, and entries that appear in it later are not trusted.
    Top,
    /// The entries of root and of the account's former uids. Other entries in a mount may belong to a user of the host.
    Roots,
    Whole,
}

/// Why a path may not be chowned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Barrier {
    /// The path leads through this symlink, which the user could have put there.
    PlantedLink(AbsPath),
    /// Only a file in the project names the path, and the user may have written that file.
    Pointer,
    /// This environment variable moved the path out of the home, and it holds someone else's entries.
    Moved(String),
    System,
    /// The path is, holds or lies in something that root runs or obeys. The field is the path by which root reaches it.
    RunByRoot(AbsPath),
    /// The path is or holds the home of this other account.
    OtherHome(String),
    SharedTemporary,
    Protected,
    ReadOnlyMount,
    /// A bind mount of a host directory under a rootless id map, where root in the box is the host's user.
    HostFolder,
    /// A mount that the user could have moved there, by renaming a parent.
    MovableMount,
    /// The path lies in a mount whose mount point is not one of the contract's paths.
    InnerMount,
}

/// The paths that root may chown for one contract, and those that it must leave alone.
pub struct Territory<'a, V: View> {
    view: &'a V,
    user: Subject<'a>,
    /// The uids that the account had before `init` changed them. Their files count as the user's.
    pub former_uids: Vec<Uid>,
    /// The physical path of the home in passwd.
    home: Option<AbsPath>,
    /// The physical paths of the home, the operands and the trees that the contract names.
    tops: Vec<AbsPath>,
    /// The paths of the contract's profiles.
    tool_paths: Vec<&'a AbsPath>,
    pub run_by_root: RunByRoot<'a, V>,
    shelves: Vec<FileId>,
    system_trees: Vec<FileId>,
    other_homes: Vec<(FileId, String)>,
    shared_temporary: Vec<FileId>,
    /// The protected entries, which are left alone with everything below them.
    pub protected: HashSet<FileId>,
    /// The directories and symlinks that lead to protected entries. Their other entries may be chowned.
    pub guards: HashSet<FileId>,
    /// A path that could not be resolved, and the reason. It may be protected, so nothing may be changed.
    pub gap: Option<(AbsPath, String)>,
    /// Keeps the protected inodes open, so that their numbers cannot be reused.
    _pins: Vec<V::Node>,
}

impl<'a, V: View> Territory<'a, V> {
    /// Resolves the home, the system's directories, the other homes and the protected paths.
    pub fn survey(view: &'a V, contract: &'a Contract, accounts: &Accounts) -> Self {
        let gap = OnceCell::new();
        let resolve = |path: &AbsPath| {
            let reached = Reached::resolve(view, path);
            if let Some(error) = reached.as_ref().map_or_else(Some, |trail| trail.shortage()) {
                gap.get_or_init(|| (path.clone(), text::reason(error)));
            }
            reached.ok()
        };
        let found = |path: AbsPath| resolve(&path).filter(|trail| trail.is_found());
        // System directories are compared by inode, so that neither a symlink nor a bind mount can disguise one.
        let ids = |list| system::paths(list).filter_map(found).map(|trail| trail.last().inode.id).collect::<Vec<_>>();
        let user = Subject { ids: &contract.user.ids, map: view.id_map() };
        let places = Places::new(accounts.roots_home(), contract.user.home.as_ref());
        let mut territory = Self {
            view,
            user,
            former_uids: accounts.former_uids(&contract.user),
            home: None,
            tops: Vec::new(),
            tool_paths: contract.needs.iter().filter(|need| need.tool().is_some()).map(|need| &need.path).collect(),
            run_by_root: RunByRoot::new(view, user, &contract.search_path, places),
            shelves: ids(system::SHELVES),
            system_trees: ids(system::TREES),
            other_homes: Vec::new(),
            shared_temporary: ids(system::TEMPORARY),
            protected: HashSet::new(),
            guards: HashSet::new(),
            gap: None,
            _pins: Vec::new(),
        };
        let is_shared = |trail: &Reached<_>| {
            trail.last().inode.mode & 0o1002 == 0o1002 && trail.last().inode.uid != contract.user.ids.uid
        };
        territory
            .shared_temporary
            .extend(found(contract.temporary.clone()).filter(is_shared).map(|trail| trail.last().inode.id));

        let home =
            contract.user.home.as_ref().and_then(resolve).filter(|trail| territory.planted_link(trail).is_none());
        let home = home.filter(|trail| {
            !trail.is_found() || !territory.is_system(trail, trail.at) || territory.is_below_temporary(trail)
        });
        let home = home.filter(|trail| !territory.run_by_root.places.overlap(&trail.physical()));
        territory.home = home.as_ref().map(|trail| trail.physical());
        territory.run_by_root.home.clone_from(&territory.home);
        for other in accounts.users().iter().filter(|other| other.uid != contract.user.ids.uid && other.is_regular()) {
            let Some(trail) = other.home.clone().and_then(found) else { continue };
            let is_ours = territory.home.as_ref().is_some_and(|home| *home == trail.physical());
            if !is_ours && !territory.is_in_home(&trail.physical()) {
                territory.other_homes.extend(
                    trail.upwards(trail.at).map(|step| (trail.steps[step].inode.id, accounts.describe(other.uid))),
                );
            }
        }

        let named = contract
            .needs
            .iter()
            .filter(|need| need.role == Role::Writable)
            .filter_map(|need| Some(resolve(&need.path)?.trail));
        let named: Vec<_> = named
            .filter(|trail| territory.planted_link(trail).is_none() && territory.off_limits(trail).is_none())
            .collect();
        territory.tops = territory.home.iter().cloned().chain(named.iter().map(|trail| trail.physical())).collect();

        for protected in &contract.protected {
            let is_path = matches!(protected, Protected::Path(_));
            for trail in protected.candidates(&contract.search_path).iter().filter_map(resolve) {
                if trail.is_found() {
                    territory.protected.insert(trail.last().inode.id);
                } else if !is_path {
                    continue;
                }
                territory.guards.extend(trail.steps.iter().map(|step| step.inode.id));
                territory._pins.push(trail.node);
            }
        }
        // The home itself is the user's, even if it holds a protected path.
        if let Some(home) = home.filter(|trail| trail.is_found()) {
            territory.guards.remove(&home.last().inode.id);
        }
        Self { gap: gap.into_inner(), ..territory }
    }

    pub fn is_in_home(&self, physical: &AbsPath) -> bool {
        self.home.as_ref().is_some_and(|home| physical.starts_with(home))
    }

    pub fn is_shared_temporary(&self, id: FileId) -> bool {
        self.shared_temporary.contains(&id)
    }

    /// Returns the outermost named tree that holds a path. Exclude globs are relative to that tree.
    pub fn top_of(&self, physical: &AbsPath) -> Option<&AbsPath> {
        self.tops.iter().filter(|top| physical.starts_with(top)).min()
    }

    /// The users that root must not let influence a path: everyone but root.
    pub fn others(&self) -> Adversary<'a> {
        Adversary::AnyoneButRoot(self.user.map)
    }

    /// Returns the first symlink on the way that the user could have put there. Every symlink in the home counts,
    /// because a home that is root's now may have been the user's before.
    pub fn planted_link(&self, trail: &Trail) -> Option<usize> {
        let is_in_home =
            |&step: &usize| trail.steps[step].inode.kind == Kind::Link && self.is_in_home(&trail.path_of(step));
        self.others().planted_link(trail).into_iter().chain((0..trail.steps.len()).find(is_in_home)).min()
    }

    fn is_system(&self, trail: &Trail, step: usize) -> bool {
        let id = |step: usize| &trail.steps[step].inode.id;
        self.shelves.contains(id(step))
            || self.shared_temporary.contains(id(step))
            || trail.steps[step].mount.is_virtual()
            || trail.upwards(step).any(|step| self.system_trees.contains(id(step)))
    }

    fn is_below_temporary(&self, trail: &Trail) -> bool {
        trail.upwards(trail.at).skip(1).any(|step| self.is_shared_temporary(trail.steps[step].inode.id))
    }

    /// Returns why the resolved entry may not be chowned, whoever asks for it.
    fn off_limits(&self, trail: &Trail) -> Option<Barrier> {
        if !trail.is_found() {
            return None;
        }
        self.step_off_limits(trail, trail.at)
            .or_else(|| self.run_by_root.through_entry(trail, trail.at).map(Barrier::RunByRoot))
    }

    /// Fails if a path that might be excluded could not be opened. Nothing may be changed in that case.
    pub fn check_survey(&self) -> Result<(), Error> {
        let Some((path, why)) = self.gap.as_ref().or_else(|| self.run_by_root.gap()) else { return Ok(()) };
        Err(ErrorCode::Io.for_now(format!(
            "cannot open {path}, to see what must be left alone: {why}; free some memory, or raise `ulimit -n`, of \
             which each protected path takes one. Nothing was changed"
        )))
    }

    /// Whether the sockets at and below a step may be chowned. That holds in the home, if it is on the box's own
    /// filesystem or on a volume for the home or for a tool. Any other socket may be the host's or a service's.
    pub fn owns_sockets(&self, trail: &Trail, step: usize) -> bool {
        let Some(home) = self.home.as_ref().filter(|home| trail.path_of(step).starts_with(home)) else { return false };
        let (mount, point) = (&trail.steps[step].mount, trail.path_of(trail.mount_point(step)));
        if point != *home && home.starts_with(&point) {
            return true;
        }
        let is_volume = !mount.is_host_folder() && !mount.is_remote();
        is_volume && (point == *home || self.tool_paths.contains(&&point))
    }

    /// Returns the entry at a step, if it is a device, a socket or a FIFO that is never chowned.
    pub fn special_file(&self, trail: &Trail, step: usize) -> Option<SpecialFile> {
        SpecialFile::of(&trail.steps[step].inode, trail.is_mount_point(step), || self.owns_sockets(trail, step))
    }

    /// Returns why a step may not be the top of a tree to repair, whoever asks for it.
    pub fn step_off_limits(&self, trail: &Trail, step: usize) -> Option<Barrier> {
        let inode = |step: usize| &trail.steps[step].inode;
        let path: Vec<_> = trail.upwards(step).collect();
        if path.iter().any(|&step| self.protected.contains(&inode(step).id)) {
            return Some(Barrier::Protected);
        }
        if let Some(shared) = path.iter().position(|&step| self.is_shared_temporary(inode(step).id)) {
            // The user's own directory in a shared one is private, and so is a home.
            let is_home = |step| self.home.as_ref() == Some(&trail.path_of(step));
            let is_private = path[..shared].last().is_some_and(|&top| inode(top).uid == self.user.ids.uid)
                || path[..shared].iter().any(|&step| is_home(step));
            return (!is_private).then_some(Barrier::SharedTemporary);
        }
        if self.is_system(trail, step) {
            return Some(Barrier::System);
        }
        let other = self.other_homes.iter().find(|(id, _)| *id == inode(step).id);
        other.map(|(_, name)| Barrier::OtherHome(name.clone()))
    }

    /// Whether a new directory for the user may be created in the directory at a step.
    pub fn may_hold_a_tree(&self, trail: &Trail, step: usize) -> bool {
        match self.step_off_limits(trail, step) {
            Some(Barrier::System) => self.shelves.contains(&trail.steps[step].inode.id),
            Some(Barrier::OtherHome(_)) | None => true,
            Some(_) => false,
        }
    }

    /// Whether the mount that holds a step shows a host's folder through a shifted id map.
    pub fn is_rootless_host_folder(&self, trail: &Trail, step: usize) -> bool {
        self.user.map.is_shifted() && self.is_in_host_mount(trail, step)
    }

    /// Whether the mount that holds a step shows a directory of the host. A mount above the home counts as the box's
    /// own.
    pub fn is_in_host_mount(&self, trail: &Trail, step: usize) -> bool {
        let point = trail.path_of(trail.mount_point(step));
        let holds_home = point.parent().is_none()
            || self.home.as_ref().is_some_and(|home| *home != point && home.starts_with(&point));
        trail.steps[step].mount.is_host_folder() && !holds_home
    }

    /// Whether the user could have moved the mount that holds a step to where it is.
    pub fn is_movable_mount(&self, trail: &Trail, step: usize) -> bool {
        self.others().could_have_placed(trail, trail.mount_point(step))
    }

    /// Whether the resolved entry is an empty directory. A new filesystem counts as empty despite its `lost+found`.
    pub fn is_empty(&self, trail: &Reached<V::Node>) -> bool {
        let mut is_empty = true;
        let mut look = |name: &std::ffi::OsStr| {
            is_empty &= name == "lost+found";
            is_empty
        };
        trail.is(Kind::Folder) && self.view.list(&trail.node, &mut look).is_ok() && is_empty
    }

    /// Decides how much of a need's tree may be chowned. `resolved` is the resolution of the need's path.
    pub fn admit(&self, need: &Need, trail: &Reached<V::Node>) -> Result<Reach, Barrier> {
        if let Some(link) = self.planted_link(trail) {
            return Err(Barrier::PlantedLink(trail.path_of(link)));
        }
        if let Some(barrier) = self.off_limits(trail) {
            return Err(barrier);
        }
        if trail.last().mount.read_only {
            return Err(Barrier::ReadOnlyMount);
        }
        let by_origin = match &need.origin {
            Origin::Operand => return Ok(Reach::Whole),
            Origin::Contract => Reach::Whole,
            _ if self.top_of(&trail.physical()).is_some() => Reach::Whole,
            Origin::Project(_) => return Err(Barrier::Pointer),
            _ if !trail.is_found() || trail.last().inode.uid == self.user.ids.uid => Reach::Whole,
            _ if self.former_uids.contains(&trail.last().inode.uid) => Reach::Roots,
            _ if self.is_empty(trail) => Reach::Top,
            _ => return Err(Barrier::Moved(need.variable.clone().unwrap_or_else(|| "HOME".into()))),
        };
        Ok(by_origin.min(self.reach_in_mount(trail)?))
    }

    fn reach_in_mount(&self, trail: &Reached<V::Node>) -> Result<Reach, Barrier> {
        let point = trail.mount_point(trail.at);
        let is_the_mount = trail.is_found() && point == trail.at;
        if !is_the_mount && self.top_of(&trail.path_of(point)).is_some() {
            Err(Barrier::InnerMount)
        } else if self.is_rootless_host_folder(trail, point) {
            Err(Barrier::HostFolder)
        } else if !self.is_movable_mount(trail, point) {
            Ok(if is_the_mount { Reach::Roots } else { Reach::Whole })
        } else if is_the_mount && self.is_empty(trail) {
            Ok(Reach::Top)
        } else {
            Err(Barrier::MovableMount)
        }
    }
}
