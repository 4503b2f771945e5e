//! Walks one tree, decides what each entry needs, and changes it.
//!
//! A dry run runs the same code, and skips only the system calls in [`ChownWalk::change`].

use std::ffi::{CString, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use boxhome_fs::walk::{Visitor, walk_one};
use boxhome_fs::walk_entry::{WalkEntry, WalkedDir};
use boxhome_fs::{AbsPath, Credentials, FileKind, Handle, Inode, Uid, lock, text};

use super::hard_links::{HardLinkCounts, HardLinkDecision};
use super::outcome::{ChangeGroup, ChownLog, SkipReason};
use super::plan::{ChownPlan, ChownRequest, ChownTree};
use super::scope::Extent;
use super::special_file::SpecialFile;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChownPass {
    /// Changes every entry, except that files with several hard links are only counted.
    Main,
    /// Counts the hard links again, for a new round or after a wait.
    CountLinks,
    /// Chowns the files whose hard links were all found inside the trees.
    ChownLinks,
}

/// One pass over one tree.
pub(super) struct ChownWalk<'a> {
    pub request: &'a ChownRequest<'a>,
    pub plan: &'a ChownPlan<'a>,
    pub tree: &'a ChownTree,
    pub pass: ChownPass,
    pub hard_links: &'a Mutex<HardLinkCounts>,
    pub log: &'a ChownLog,
}

/// What the walk keeps for each open directory.
#[derive(Default)]
pub struct ChownDirState {
    /// Whether the directory is in the tree. It is false for the parent of the tree's top.
    is_inside: bool,
    is_growing: bool,
    /// Whether the directory is to be chowned once all its entries are done.
    needs_chown: bool,
    /// The topmost changed directory at or above this one, under which changes are listed.
    group: Option<Arc<ChangeGroup>>,
}

type Entry<'a> = WalkEntry<'a, ChownDirState>;

/// Sets the owner to the user. The group changes only if the user is not a member of it.
pub fn chown_to_user(entry: &Handle, user: &Credentials) -> io::Result<()> {
    entry.chown(user.uid, (!user.is_in(entry.inode().gid)).then_some(user.gid))
}

impl ChownWalk<'_> {
    /// Walks the tree, and returns the number of entries that it saw.
    pub fn run(&self) -> u64 {
        let path = &self.tree.path;
        let start = || {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            let (dir, name) = (Handle::open_physical(&parent)?, CString::new(name.as_bytes())?);
            Ok(walk_one(&dir, &parent, &name, ChownDirState::default(), self))
        };
        start().inspect_err(|error| self.unreadable(&|| path.clone(), error)).unwrap_or(0)
    }

    /// Whether the entry's name or identity puts it outside this walk.
    fn is_out_of_scope(&self, entry: &Entry<'_>) -> bool {
        let (plan, inode) = (self.plan, &entry.inode);
        if !entry.dir.state.is_inside {
            return false;
        }
        let lacks_name = |names: &[OsString]| names.binary_search_by(|name| (**name).cmp(entry.name())).is_err();
        self.tree.extent == Extent::TopOnly
            || self.tree.only_names.as_deref().is_some_and(lacks_name)
            || plan.scope.protected.contains(&inode.id)
            || plan.scope.is_shared_temporary(inode.id)
            || (!plan.excludes.is_empty()
                && plan.excludes.matches(&self.tree.base, &entry.path_for_globs(), inode.is_dir()))
    }

    /// Whether an open entry is in the admitted tree: not in another mount, and not a replacement for its top.
    fn is_in_tree(&self, entry: &Entry<'_>, handle: &Handle) -> bool {
        let inode = handle.inode();
        if !entry.dir.state.is_inside && !inode.is_same(&self.tree.top) {
            self.skip(SkipReason::Swapped, || entry.path());
            return false;
        }
        if inode.mount != self.tree.top.mount && !self.plan.known_mounts.contains(&inode.mount) {
            let reason = match SpecialFile::of(inode, true, || false) {
                _ if handle.mount().read_only => SkipReason::ReadOnlyMount,
                Some(special) => SkipReason::Special(special),
                None => SkipReason::Mount,
            };
            self.skip(reason, || entry.path());
        }
        inode.mount == self.tree.top.mount
    }

    fn has_right_ids(&self, inode: &Inode) -> bool {
        inode.uid == self.request.contract.user.ids.uid && !self.plan.former_gids.contains(&inode.gid)
    }

    /// Whether this owner's entries are chowned even inside a mount.
    fn is_known_owner(&self, uid: Uid) -> bool {
        uid.is_root()
            || uid == self.request.contract.user.ids.uid
            || self.request.from_owners.contains(&uid)
            || self.plan.scope.former_uids.contains(&uid)
    }

    /// Whether an open entry should be chowned. Hard links are checked separately.
    fn should_chown(&self, handle: &Handle) -> Result<bool, SkipReason> {
        let inode = handle.inode();
        if self.has_right_ids(inode) || self.plan.scope.protected_ancestors.contains(&inode.id) {
            return Ok(false);
        }
        if self.plan.scope.is_subordinate(inode.uid) {
            return Err(SkipReason::Subordinate);
        }
        if self.tree.extent != Extent::Whole && !self.is_known_owner(inode.uid) {
            return Err(SkipReason::OtherOwner(inode.uid.0));
        }
        match inode.kind {
            FileKind::File if inode.is_setuid_or_setgid() => Err(SkipReason::Privileged),
            FileKind::File => match handle.has_capabilities() {
                Ok(false) => Ok(true),
                Ok(true) => Err(SkipReason::Privileged),
                Err(error) => Err(SkipReason::Unreadable(text::error_reason(&error))),
            },
            _ => Ok(true),
        }
    }

    fn new_mode(&self, inode: &Inode, is_growing: bool) -> Option<u16> {
        let mut change = self.plan.modes.get(&inode.id).copied().unwrap_or_default();
        if is_growing {
            change.add |= 0o700;
        }
        Some(change.applied_to(inode.mode)).filter(|&mode| mode != inode.mode)
    }

    /// Changes the owner and mode of an entry. Nothing else in the walk changes anything. Returns whether the change
    /// succeeded, or in a dry run would be made.
    fn change(&self, handle: &Handle, chown: bool, mode: Option<u16>, path: &dyn Fn() -> AbsPath) -> bool {
        let (inode, user) = (handle.inode(), &self.request.contract.user.ids);
        let apply = || {
            if chown {
                chown_to_user(handle, user)?;
                if self.tree.is_remote && handle.fresh_inode()?.uid != user.uid {
                    return Err(io::Error::other("done, but the owner is as it was"));
                }
            }
            // The chmod follows the chown, so that root only ever sets a mode that the user could have set.
            mode.map_or(Ok(()), |mode| handle.chmod(mode))
        };
        if !self.request.dry_run
            && let Err(error) = apply()
        {
            self.log.fail(&self.tree.path, inode.kind, &error, path);
            return false;
        }
        if mode.is_some_and(|mode| inode.mode & !mode != 0) {
            self.log.tightened(path());
        }
        true
    }

    /// Returns the group that a change is listed under: that of the entry's directory, or a new one.
    fn group_for(&self, entry: &Entry<'_>, inode: &Inode, chown: bool, mode: Option<u16>) -> Option<Arc<ChangeGroup>> {
        let describe = || {
            let user = &self.request.contract.user;
            let owner = chown.then(|| match inode.uid == user.ids.uid {
                true => format!("group {} -> {}", inode.gid, user.ids.gid),
                false => format!("owner {} -> {user}", self.request.accounts.describe_uid(inode.uid)),
            });
            let mode = mode.map(|mode| format!("mode {:04o} -> {mode:04o}", inode.mode));
            (entry.path(), owner.into_iter().chain(mode).collect::<Vec<_>>().join(", "))
        };
        entry.dir.state.group.clone().or_else(|| self.log.open_group(describe))
    }

    fn skip(&self, reason: SkipReason, path: impl FnOnce() -> AbsPath) {
        if self.pass == ChownPass::Main {
            self.log.skip(reason, &self.tree.path, path);
        }
    }

    /// Checks a file with several hard links, which is chowned only if all of them are in the trees. Returns the number
    /// of names to count as changed, if the file is to be chowned in this pass.
    fn check_hard_links(&self, entry: &Entry<'_>, inode: &Inode) -> Option<u64> {
        if self.pass != ChownPass::ChownLinks {
            lock(self.hard_links).count(inode, entry.dir.inode.id, entry.name());
            return None;
        }
        let decision = lock(self.hard_links).claim(inode);
        match decision {
            HardLinkDecision::Chown { names } => return Some(names),
            HardLinkDecision::Skip => self.log.skip(SkipReason::HardLink, &self.tree.path, || entry.path()),
            HardLinkDecision::LaterRound => {}
        }
        None
    }
}

impl Visitor for ChownWalk<'_> {
    type State = ChownDirState;

    fn visit_dir(&self, entry: &Entry<'_>, handle: &Handle) -> Option<ChownDirState> {
        let (inode, parent) = (handle.inode(), &entry.dir.state);
        if self.is_out_of_scope(entry) || !self.is_in_tree(entry, handle) {
            return None;
        }
        let needs_chown = match self.should_chown(handle) {
            Ok(needs_chown) => needs_chown && self.pass == ChownPass::Main,
            // Below a directory of a subordinate id lies a rootless container's whole filesystem.
            Err(SkipReason::Subordinate) => {
                self.skip(SkipReason::Subordinate, || entry.path());
                return None;
            }
            Err(reason) => {
                self.skip(reason, || entry.path());
                false
            }
        };
        let is_growing = parent.is_growing || self.plan.growing.contains(&inode.id);
        let is_own = inode.uid == self.request.contract.user.ids.uid;
        let mode = self.new_mode(inode, is_growing).filter(|_| self.pass == ChownPass::Main);
        // The user's own directory gets its mode first, because a caller without privileges needs that to enter it.
        if is_own && mode.is_some() && self.change(handle, false, mode, &|| entry.path()) {
            self.log.changed(self.group_for(entry, inode, false, mode).as_deref(), 1);
        }
        let group = if needs_chown { self.group_for(entry, inode, true, mode) } else { parent.group.clone() };
        Some(ChownDirState { is_inside: true, is_growing, needs_chown, group })
    }

    /// Chowns a directory after its entries, so that the user cannot change it while root still works in it.
    fn leave_dir(&self, dir: &WalkedDir<ChownDirState>, handle: &Handle) {
        let state = &dir.state;
        if state.needs_chown
            && self.change(handle, true, self.new_mode(handle.inode(), state.is_growing), &|| dir.path())
        {
            self.log.changed(state.group.as_deref(), 1);
        }
    }

    fn expects_to_pin(&self, state: &ChownDirState) -> bool {
        state.needs_chown
    }

    fn visit_file(&self, entry: &Entry<'_>) {
        let (seen, user) = (&entry.inode, self.request.contract.user.ids.uid);
        let is_right =
            self.has_right_ids(seen) && (self.plan.modes.is_empty() || !self.plan.modes.contains_key(&seen.id));
        if is_right || (self.pass != ChownPass::Main && seen.nlink < 2) || self.is_out_of_scope(entry) {
            return;
        }
        let handle = match entry.pin() {
            Ok(Some(handle)) => handle,
            Ok(None) => return self.skip(SkipReason::Swapped, || entry.path()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => return self.unreadable(&|| entry.path(), &error),
        };
        let inode = handle.inode();
        if !self.is_in_tree(entry, &handle) {
            return;
        }
        let is_mount_point = self.tree.is_mount && !entry.dir.state.is_inside;
        if let Some(special) = SpecialFile::of(inode, is_mount_point, || self.tree.owns_sockets) {
            return self.skip(SkipReason::Special(special), || entry.path());
        }
        let chown = match self.should_chown(&handle) {
            Ok(chown) => chown,
            Err(reason) => return self.skip(reason, || entry.path()),
        };
        let mode = self.new_mode(inode, false).filter(|_| chown || (inode.uid == user && self.pass == ChownPass::Main));
        let names = match chown {
            false => mode.map(|_| 1),
            true if inode.nlink <= 1 => Some(1),
            true => self.check_hard_links(entry, inode),
        };
        if let Some(names) = names
            && self.change(&handle, chown, mode, &|| entry.path())
        {
            self.log.changed(self.group_for(entry, inode, chown, mode).as_deref(), names);
        }
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        self.skip(SkipReason::Unreadable(text::error_reason(error)), path);
    }
}
