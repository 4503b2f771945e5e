//! Decides which paths root may chown to the user.
//!
//! `fix` obeys these decisions, and `doctor` consults them too, so that it never advises a repair that `fix` would
//! decline.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;

use boxhome_fs::access::{Adversary, Resolution, Resolved, Subject};
use boxhome_fs::{AbsPath, Accounts, Error, ErrorCode, FileId, FileKind, Uid, View, text};

use super::run_by_root::{ListedPaths, RunByRoot};
use super::special_file::SpecialFile;
use super::system_dirs;
use crate::contract::{Contract, Need, Origin, Protected, Role};

/// How much of a tree may be chowned. The variants are ordered from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Only the top directory. It was empty, and entries that appear in it later are not trusted.
    TopOnly,
    /// The entries of root and of the account's former uids. Other entries in a mount may belong to a user of the host.
    RootOwned,
    Whole,
}

/// Why a path may not be chowned.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    /// The path leads through this symlink, which the user could have put there.
    UntrustedSymlink(AbsPath),
    /// Only a file in the project or a tool's setting names the path, and the user may have written that file.
    NamedByUserFile,
    /// This environment variable moved the path out of the home, and it holds someone else's entries.
    MovedByVariable(String),
    System,
    /// The path is, holds or lies in something that root runs or obeys. The field is the path by which root reaches it.
    RunByRoot(AbsPath),
    /// The path is or holds the home of this other account.
    OtherHome(String),
    SharedTemporary,
    Protected,
    ReadOnlyMount,
    /// A bind mount of a host directory under a rootless id map, where root in the box is the host's user.
    HostDir,
    /// A mount that the user could have moved there, by renaming a parent.
    MovableMount,
    /// The path lies in a mount whose mount point is not one of the contract's paths.
    InnerMount,
}

/// The paths that root may chown for one contract, and those that it must leave alone.
pub struct RepairScope<'a, V: View> {
    view: &'a V,
    pub(crate) user: Subject<'a>,
    /// The uids that the account had before `init` changed them. Their files count as the user's.
    pub(crate) former_uids: Vec<Uid>,
    subordinate_uids: Vec<Range<u32>>,
    /// The physical path of the home in passwd.
    home: Option<AbsPath>,
    /// The physical paths of the home, the operands and the trees that the contract names.
    tops: Vec<AbsPath>,
    /// The paths of the contract's profiles.
    tool_paths: Vec<&'a AbsPath>,
    pub run_by_root: RunByRoot<'a, V>,
    system_parents: Vec<FileId>,
    system_trees: Vec<FileId>,
    other_homes: Vec<(FileId, String)>,
    shared_temporary: Vec<FileId>,
    /// The protected entries, which are left alone with everything below them.
    pub protected: HashSet<FileId>,
    /// The directories and symlinks that lead to protected entries. Their other entries may be chowned.
    pub protected_ancestors: HashSet<FileId>,
    /// A path that could not be resolved, and the reason. It may be protected, so nothing may be changed.
    pub(crate) unreadable: Option<(AbsPath, String)>,
    /// Keeps the protected inodes open, so that their numbers cannot be reused.
    protected_nodes: Vec<V::Node>,
}

impl<'a, V: View> RepairScope<'a, V> {
    /// Resolves the home, the system's directories, the other homes and the protected paths.
    pub fn new(view: &'a V, contract: &'a Contract, accounts: &Accounts) -> Self {
        let unreadable = OnceCell::new();
        let resolve = |path: &AbsPath| {
            let resolution = Resolved::resolve(view, path);
            if let Some(error) = resolution.as_ref().map_or_else(Some, |resolved| resolved.resource_error()) {
                unreadable.get_or_init(|| (path.clone(), text::error_reason(error)));
            }
            resolution.ok()
        };
        let found = |path: AbsPath| resolve(&path).filter(|resolved| resolved.is_found());
        // System directories are compared by inode, so that neither a symlink nor a bind mount can disguise one.
        let ids = |list| system_dirs::paths(list).filter_map(found).map(|dir| dir.last().inode.id).collect();
        let user = Subject { ids: &contract.user.ids, map: view.id_map() };
        let listed = ListedPaths::new(accounts.roots_home(), contract.user.home.as_ref());
        let mut scope = Self {
            view,
            user,
            former_uids: accounts.former_uids(&contract.user),
            subordinate_uids: accounts.subordinate_uids(&contract.user),
            home: None,
            tops: Vec::new(),
            tool_paths: contract.needs.iter().filter(|need| need.tool().is_some()).map(|need| &need.path).collect(),
            run_by_root: RunByRoot::new(view, user, &contract.search_path, listed),
            system_parents: ids(system_dirs::PARENTS),
            system_trees: ids(system_dirs::TREES),
            other_homes: Vec::new(),
            shared_temporary: ids(system_dirs::TEMPORARY),
            protected: HashSet::new(),
            protected_ancestors: HashSet::new(),
            unreadable: None,
            protected_nodes: Vec::new(),
        };
        let temporary = found(contract.temporary.clone()).map(|dir| dir.last().inode);
        let shared = temporary.filter(|dir| dir.mode & 0o1002 == 0o1002 && dir.uid != user.ids.uid);
        scope.shared_temporary.extend(shared.map(|dir| dir.id));

        let home = contract.user.home.as_ref().and_then(resolve).filter(|home| scope.is_valid_home(home));
        scope.home = home.as_ref().map(|home| home.physical_path());
        scope.run_by_root.home.clone_from(&scope.home);
        for other in accounts.users().iter().filter(|other| other.uid != user.ids.uid && other.is_regular()) {
            let Some(dir) = other.home.clone().and_then(found) else { continue };
            if !scope.is_in_home(&dir.physical_path()) {
                let ids = dir.ancestors(dir.last_index).map(|step| dir.steps[step].inode.id);
                scope.other_homes.extend(ids.map(|id| (id, accounts.describe_uid(other.uid))));
            }
        }

        let named = contract.needs.iter().filter(|need| need.role == Role::Writable);
        let trees = named.filter_map(|need| Some(resolve(&need.path)?.resolution));
        let trees = trees.filter(|tree| scope.untrusted_symlink(tree).is_none() && scope.exclusion(tree).is_none());
        scope.tops = scope.home.iter().cloned().chain(trees.map(|tree| tree.physical_path())).collect();

        for protected in &contract.protected {
            let candidates = protected.candidates(&contract.search_path);
            candidates.iter().filter_map(resolve).for_each(|resolved| scope.add_protected(protected, resolved));
        }
        // The home itself is the user's, even if it holds a protected path.
        if let Some(home) = home.filter(|resolved| resolved.is_found()) {
            scope.protected_ancestors.remove(&home.last().inode.id);
        }
        Self { unreadable: unreadable.into_inner(), ..scope }
    }

    /// Whether passwd's home may be treated as the user's: it is no system directory, and root does not obey it.
    fn is_valid_home(&self, home: &Resolution) -> bool {
        let mut parents = home.ancestors(home.last_index).skip(1);
        let is_below_temporary = parents.any(|step| self.is_shared_temporary(home.steps[step].inode.id));
        self.untrusted_symlink(home).is_none()
            && (!home.is_found() || !self.is_system(home, home.last_index) || is_below_temporary)
            && !self.run_by_root.listed.overlaps(&home.physical_path())
    }

    /// Records a protected entry and its ancestors. A protected path guards its ancestors even while it is missing.
    fn add_protected(&mut self, protected: &Protected, resolved: Resolved<V::Node>) {
        if resolved.is_found() {
            self.protected.insert(resolved.last().inode.id);
        } else if matches!(protected, Protected::Program(_)) {
            return;
        }
        self.protected_ancestors.extend(resolved.steps.iter().map(|step| step.inode.id));
        self.protected_nodes.push(resolved.node);
    }

    /// Whether a uid is one of those that `/etc/subuid` gives to the user's rootless containers.
    pub(crate) fn is_subordinate(&self, uid: Uid) -> bool {
        !uid.is_root() && self.subordinate_uids.iter().any(|range| range.contains(&uid.0))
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
    pub fn untrusted_symlink(&self, resolved: &Resolution) -> Option<usize> {
        let is_in_home = |&step: &usize| {
            resolved.steps[step].inode.kind == FileKind::Symlink && self.is_in_home(&resolved.path_of(step))
        };
        self.others().planted_symlink(resolved).into_iter().chain((0..resolved.steps.len()).find(is_in_home)).min()
    }

    fn is_system(&self, resolved: &Resolution, step: usize) -> bool {
        let id = |step: usize| &resolved.steps[step].inode.id;
        self.system_parents.contains(id(step))
            || self.shared_temporary.contains(id(step))
            || resolved.steps[step].mount.is_virtual()
            || resolved.ancestors(step).any(|step| self.system_trees.contains(id(step)))
    }

    /// Returns why the resolved entry may not be chowned, whoever asks for it.
    fn exclusion(&self, resolved: &Resolution) -> Option<Exclusion> {
        if !resolved.is_found() {
            return None;
        }
        self.exclusion_at(resolved, resolved.last_index)
            .or_else(|| self.run_by_root.reached_through(resolved, resolved.last_index).map(Exclusion::RunByRoot))
    }

    /// Fails if a path that might be excluded could not be opened. Nothing may be changed in that case.
    pub fn check_complete(&self) -> Result<(), Error> {
        let Some((path, why)) = self.unreadable.as_ref().or_else(|| self.run_by_root.unreadable()) else {
            return Ok(());
        };
        Err(ErrorCode::Io.retryable_error(format!(
            "cannot open {path}, to see what must be left alone: {why}; free some memory, or raise `ulimit -n`, of \
             which each protected path takes one. Nothing was changed"
        )))
    }

    /// Whether the sockets at and below a step may be chowned. That holds in the home, if it is on the box's own
    /// filesystem or on a volume for the home or for a tool. Any other socket may be the host's or a service's.
    pub fn owns_sockets(&self, resolved: &Resolution, step: usize) -> bool {
        let path = resolved.path_of(step);
        let Some(home) = self.home.as_ref().filter(|home| path.starts_with(home)) else { return false };
        let (mount, point) = (&resolved.steps[step].mount, resolved.path_of(resolved.mount_point(step)));
        if point != *home && home.starts_with(&point) {
            return true;
        }
        let is_volume = !mount.is_host_bind() && !mount.is_remote();
        is_volume && (point == *home || self.tool_paths.contains(&&point))
    }

    /// Returns the entry at a step, if it is a device, a socket or a FIFO that is never chowned.
    pub fn special_file(&self, resolved: &Resolution, step: usize) -> Option<SpecialFile> {
        let owns_sockets = || self.owns_sockets(resolved, step);
        SpecialFile::of(&resolved.steps[step].inode, resolved.is_mount_point(step), owns_sockets)
    }

    /// Returns why a step may not be the top of a tree to repair, whoever asks for it.
    pub fn exclusion_at(&self, resolved: &Resolution, step: usize) -> Option<Exclusion> {
        let inode = |step: usize| &resolved.steps[step].inode;
        let path: Vec<_> = resolved.ancestors(step).collect();
        if path.iter().any(|&step| self.protected.contains(&inode(step).id)) {
            return Some(Exclusion::Protected);
        }
        if let Some(shared) = path.iter().position(|&step| self.is_shared_temporary(inode(step).id)) {
            // The user's own directory in a shared one is private, and so is a home.
            let is_home = |step| self.home.as_ref() == Some(&resolved.path_of(step));
            let is_private = path[..shared].last().is_some_and(|&top| inode(top).uid == self.user.ids.uid)
                || path[..shared].iter().any(|&step| is_home(step));
            return (!is_private).then_some(Exclusion::SharedTemporary);
        }
        if self.is_system(resolved, step) {
            return Some(Exclusion::System);
        }
        let other = self.other_homes.iter().find(|(id, _)| *id == inode(step).id);
        other.map(|(_, name)| Exclusion::OtherHome(name.clone()))
    }

    /// Whether a new directory for the user may be created in the directory at a step.
    pub fn may_hold_a_tree(&self, resolved: &Resolution, step: usize) -> bool {
        match self.exclusion_at(resolved, step) {
            Some(Exclusion::System) => self.system_parents.contains(&resolved.steps[step].inode.id),
            Some(Exclusion::OtherHome(_)) | None => true,
            Some(_) => false,
        }
    }

    /// Whether the mount that holds a step shows a host directory under a rootless id map.
    pub fn is_rootless_host_dir(&self, resolved: &Resolution, step: usize) -> bool {
        self.user.map.is_remapped() && self.is_in_host_mount(resolved, step)
    }

    /// Whether a step is in a bind mount of a host directory. A mount above the home counts as the box's own.
    pub fn is_in_host_mount(&self, resolved: &Resolution, step: usize) -> bool {
        let point = resolved.path_of(resolved.mount_point(step));
        let holds_home = point.parent().is_none()
            || self.home.as_ref().is_some_and(|home| *home != point && home.starts_with(&point));
        resolved.steps[step].mount.is_host_bind() && !holds_home
    }

    /// Whether the user could have moved the mount that holds a step to where it is.
    pub fn is_movable_mount(&self, resolved: &Resolution, step: usize) -> bool {
        self.others().could_have_placed(resolved, resolved.mount_point(step))
    }

    /// Whether the resolved entry is an empty directory. A new filesystem counts as empty despite its `lost+found`.
    pub fn is_empty(&self, resolved: &Resolved<V::Node>) -> bool {
        let mut is_empty = true;
        let mut visit = |name: &std::ffi::OsStr| {
            is_empty &= name == "lost+found";
            is_empty
        };
        resolved.is(FileKind::Dir) && self.view.list(&resolved.node, &mut visit).is_ok() && is_empty
    }

    /// Decides how much of a need's tree may be chowned. `resolved` is the resolution of the need's path.
    pub fn admit(&self, need: &Need, resolved: &Resolved<V::Node>) -> Result<Extent, Exclusion> {
        if let Some(symlink) = self.untrusted_symlink(resolved) {
            return Err(Exclusion::UntrustedSymlink(resolved.path_of(symlink)));
        }
        if let Some(exclusion) = self.exclusion(resolved) {
            return Err(exclusion);
        }
        if resolved.last().mount.read_only {
            return Err(Exclusion::ReadOnlyMount);
        }
        let by_origin = match &need.origin {
            _ if need.setting().is_some() => return Err(Exclusion::NamedByUserFile),
            Origin::Operand => return Ok(Extent::Whole),
            Origin::Contract => Extent::Whole,
            Origin::Profile(tool) if tool.is_literal_path => Extent::Whole,
            _ if self.top_of(&resolved.physical_path()).is_some() => Extent::Whole,
            Origin::Project(_) => return Err(Exclusion::NamedByUserFile),
            _ if !resolved.is_found() || resolved.last().inode.uid == self.user.ids.uid => Extent::Whole,
            _ if self.former_uids.contains(&resolved.last().inode.uid) => Extent::RootOwned,
            _ if self.is_empty(resolved) => Extent::TopOnly,
            _ => return Err(Exclusion::MovedByVariable(need.variable.clone().unwrap_or_else(|| "HOME".into()))),
        };
        Ok(by_origin.min(self.extent_in_mount(resolved)?))
    }

    fn extent_in_mount(&self, resolved: &Resolved<V::Node>) -> Result<Extent, Exclusion> {
        let point = resolved.mount_point(resolved.last_index);
        let is_the_mount = resolved.is_found() && point == resolved.last_index;
        if !is_the_mount && self.top_of(&resolved.path_of(point)).is_some() {
            Err(Exclusion::InnerMount)
        } else if self.is_rootless_host_dir(resolved, point) {
            Err(Exclusion::HostDir)
        } else if !self.is_movable_mount(resolved, point) {
            Ok(if is_the_mount { Extent::RootOwned } else { Extent::Whole })
        } else if is_the_mount && self.is_empty(resolved) {
            Ok(Extent::TopOnly)
        } else {
            Err(Exclusion::MovableMount)
        }
    }
}
