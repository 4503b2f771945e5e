//! Which paths root may hand to the user.
//!
//! `fix` obeys this, and `doctor` asks it too, so that it never advises what `fix` would decline.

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

/// How much of a tree may be taken. Ordered from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The top folder alone: it was empty, and nothing vouches for what arrives later.
    Top,
    /// Root's entries, and the account's former ones. Others in a mount may be the host's.
    Roots,
    Whole,
}

/// Why a path may not be taken.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Barrier {
    /// It is reached through this link, which the user could have put there.
    PlantedLink(AbsPath),
    /// A file of the project names it.
    Pointer,
    /// This variable moved it out of the home, and it holds someone else's entries.
    Moved(String),
    System,
    /// It is, holds or lies in something that root runs or obeys, and reaches by this path.
    RunByRoot(AbsPath),
    /// It is or holds the home of this other account.
    OtherHome(String),
    SharedTemporary,
    Protected,
    ReadOnlyMount,
    /// A bind of a host folder, where root in the box is the host's user.
    HostFolder,
    /// A mount that the user could have moved there, by renaming a parent.
    MovableMount,
    /// In a mount that is not at one of the contract's paths.
    InnerMount,
}

pub struct Territory<'a, V: View> {
    view: &'a V,
    user: Subject<'a>,
    /// The uids that the account had before `init` changed them. What they own is the user's.
    pub former_uids: Vec<Uid>,
    /// The physical home, as passwd has it.
    home: Option<AbsPath>,
    /// That home, the operands and the trees that the contract names.
    tops: Vec<AbsPath>,
    /// The paths of the contract's profiles.
    tool_paths: Vec<&'a AbsPath>,
    pub run_by_root: RunByRoot<'a, V>,
    shelves: Vec<FileId>,
    system_trees: Vec<FileId>,
    other_homes: Vec<(FileId, String)>,
    shared_temporary: Vec<FileId>,
    /// Left alone with all below them.
    pub protected: HashSet<FileId>,
    /// The folders and links that lead to those. Their other entries may be taken.
    pub guards: HashSet<FileId>,
    /// A path that the survey could not look at, and why. It may be off limits, so nothing is to be changed.
    pub gap: Option<(AbsPath, String)>,
    /// Keeps the protected inodes open, so that their numbers stay theirs.
    _pins: Vec<V::Node>,
}

impl<'a, V: View> Territory<'a, V> {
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
        // By identity, so that neither a link nor a bind gives one of them another name.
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
        // The home is the user's whatever it holds.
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

    /// The outermost named tree that holds a path, from which globs are read.
    pub fn top_of(&self, physical: &AbsPath) -> Option<&AbsPath> {
        self.tops.iter().filter(|top| physical.starts_with(top)).min()
    }

    /// Whom root guards against when it goes by a path.
    pub fn others(&self) -> Adversary<'a> {
        Adversary::AnyoneButRoot(self.user.map)
    }

    /// The first link on the way that the user could have put there. A home that is root's today was the user's
    /// yesterday.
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

    /// What rules out the end of a trail, whoever asks for it.
    fn off_limits(&self, trail: &Trail) -> Option<Barrier> {
        if !trail.is_found() {
            return None;
        }
        self.step_off_limits(trail, trail.at)
            .or_else(|| self.run_by_root.through_entry(trail, trail.at).map(Barrier::RunByRoot))
    }

    /// Fails if a path could not be opened to see what is off limits. Nothing is to be changed then.
    pub fn check_survey(&self) -> Result<(), Error> {
        let Some((path, why)) = self.gap.as_ref().or_else(|| self.run_by_root.gap()) else { return Ok(()) };
        Err(ErrorCode::Io.for_now(format!(
            "cannot open {path}, to see what must be left alone: {why}; free some memory, or raise `ulimit -n`, of \
             which each protected path takes one. Nothing was changed"
        )))
    }

    /// Whether the sockets at and below a step are the user's to have. They are in the home, on the box's own
    /// filesystem or on a volume for the home or a tool. Any other socket may be the host's, or a service's.
    pub fn owns_sockets(&self, trail: &Trail, step: usize) -> bool {
        let Some(home) = self.home.as_ref().filter(|home| trail.path_of(step).starts_with(home)) else { return false };
        let (mount, point) = (&trail.steps[step].mount, trail.path_of(trail.mount_point(step)));
        if point != *home && home.starts_with(&point) {
            return true;
        }
        let is_volume = !mount.is_host_folder() && !mount.is_remote();
        is_volume && (point == *home || self.tool_paths.contains(&&point))
    }

    /// The entry at a step, if it is a device, a socket or a FIFO that is never handed over.
    pub fn special_file(&self, trail: &Trail, step: usize) -> Option<SpecialFile> {
        SpecialFile::of(&trail.steps[step].inode, trail.is_mount_point(step), || self.owns_sockets(trail, step))
    }

    /// What rules out a step as the top of a tree to repair, whoever asks for it.
    pub fn step_off_limits(&self, trail: &Trail, step: usize) -> Option<Barrier> {
        let inode = |step: usize| &trail.steps[step].inode;
        let path: Vec<_> = trail.upwards(step).collect();
        if path.iter().any(|&step| self.protected.contains(&inode(step).id)) {
            return Some(Barrier::Protected);
        }
        if let Some(shared) = path.iter().position(|&step| self.is_shared_temporary(inode(step).id)) {
            // The user's own folder in there is not shared, and neither is a home.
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

    /// Whether a new folder for the user may be made in a step.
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

    /// Whether the mount that holds a step shows a directory of the host. The mount that the home merely lies in is
    /// the box's own.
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

    /// A new filesystem counts as empty with its `lost+found`.
    pub fn is_empty(&self, trail: &Reached<V::Node>) -> bool {
        let mut is_empty = true;
        let mut look = |name: &std::ffi::OsStr| {
            is_empty &= name == "lost+found";
            is_empty
        };
        trail.is(Kind::Folder) && self.view.list(&trail.node, &mut look).is_ok() && is_empty
    }

    /// How much may be taken for a need, whose path resolved to `trail`.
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
