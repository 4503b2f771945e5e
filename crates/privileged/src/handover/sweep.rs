//! Walks one tree, decides what each entry needs, and changes it.
//!
//! A dry run runs the same code, and skips only the system calls in [`ChownWalk::change`].

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex};

use boxhome_fs::entry::{Entry, Folder};
use boxhome_fs::walk::{Visitor, walk_one};
use boxhome_fs::{AbsPath, Handle, Inode, Kind, Uid, lock, text};

use super::Order;
use super::ledger::{Ledger, Verdict};
use super::outcome::{Group, Skip, Tally};
use super::plan::{Plan, Tree};
use super::special_file::SpecialFile;
use super::territory::Reach;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Changes every entry, except that files with several hard links are only counted.
    Main,
    /// Counts the hard links again, for a new round or after a wait.
    CountLinks,
    /// Chowns the files whose hard links were all found inside the trees.
    TakeLinks,
}

/// One pass over one tree.
pub struct Sweep<'a> {
    pub order: &'a Order<'a>,
    pub plan: &'a Plan<'a>,
    pub tree: &'a Tree,
    pub pass: Pass,
    pub ledger: &'a Mutex<Ledger>,
    pub tally: &'a Tally,
}

/// What the walk keeps for each open directory.
#[derive(Default)]
pub struct State {
    /// Whether the directory is in the tree. It is false for the parent of the tree's top.
    is_inside: bool,
    is_growing: bool,
    /// Whether the directory is to be chowned once all its entries are done.
    is_taken: bool,
    /// The topmost changed folder at or above this one, under which changes are listed.
    group: Option<Arc<Group>>,
}

impl Sweep<'_> {
    /// Walks the tree, and returns the number of entries that it saw.
    pub fn run(&self) -> u64 {
        let path = &self.tree.path;
        let start = || {
            let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            Ok(walk_one(&Handle::at(&above)?, &above, &CString::new(name.as_bytes())?, State::default(), self))
        };
        start().inspect_err(|error| self.unreadable(&|| path.clone(), error)).unwrap_or(0)
    }

    /// Whether the entry's name or identity puts it outside this walk.
    fn is_out_of_scope(&self, entry: &Entry<'_, State>) -> bool {
        let (plan, inode) = (self.plan, &entry.inode);
        if !entry.folder.state.is_inside {
            return false;
        }
        self.tree.reach == Reach::Top
            || self
                .tree
                .only
                .as_ref()
                .is_some_and(|names| names.binary_search_by(|name| name.as_os_str().cmp(entry.name())).is_err())
            || plan.territory.protected.contains(&inode.id)
            || plan.territory.is_shared_temporary(inode.id)
            || (!plan.excludes.is_empty()
                && plan.excludes.matches(&self.tree.base, &entry.path_for_globs(), inode.is_folder()))
    }

    /// Whether an open entry belongs to the admitted tree, and is neither in another mount nor a replacement for its
    /// top.
    fn is_in_tree(&self, entry: &Entry<'_, State>, handle: &Handle) -> bool {
        let inode = handle.inode();
        if !entry.folder.state.is_inside && !inode.is_same(&self.tree.top) {
            self.skip(Skip::Swapped, || entry.path());
            return false;
        }
        if inode.mount != self.tree.top.mount && !self.plan.settled_mounts.contains(&inode.mount) {
            let why = match SpecialFile::of(inode, true, || false) {
                _ if handle.mount().read_only => Skip::ReadOnlyMount,
                Some(special) => Skip::Special(special),
                None => Skip::Mount,
            };
            self.skip(why, || entry.path());
        }
        inode.mount == self.tree.top.mount
    }

    fn has_right_ids(&self, inode: &Inode) -> bool {
        inode.uid == self.order.contract.user.ids.uid && !self.plan.former_gids.contains(&inode.gid)
    }

    /// Whether this owner's entries are chowned even inside a mount.
    fn is_known_owner(&self, uid: Uid) -> bool {
        uid.is_root()
            || uid == self.order.contract.user.ids.uid
            || self.order.from_owners.contains(&uid)
            || self.plan.territory.former_uids.contains(&uid)
    }

    /// Whether an open entry should be chowned. Hard links are checked separately.
    fn is_to_take(&self, handle: &Handle) -> Result<bool, Skip> {
        let inode = handle.inode();
        if self.has_right_ids(inode) || self.plan.territory.guards.contains(&inode.id) {
            return Ok(false);
        }
        if self.plan.subordinates.iter().any(|range| range.contains(&inode.uid.0)) && !inode.uid.is_root() {
            return Err(Skip::Subordinate);
        }
        if self.tree.reach != Reach::Whole && !self.is_known_owner(inode.uid) {
            return Err(Skip::OtherOwner(inode.uid.0));
        }
        match inode.kind {
            Kind::File if inode.is_setuid_or_setgid() => Err(Skip::Privileged),
            Kind::File => match handle.has_capabilities() {
                Ok(false) => Ok(true),
                Ok(true) => Err(Skip::Privileged),
                Err(error) => Err(Skip::Unreadable(text::reason(&error))),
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
    fn change(&self, handle: &Handle, takes: bool, mode: Option<u16>, path: &dyn Fn() -> AbsPath) -> bool {
        let (inode, user) = (handle.inode(), &self.order.contract.user.ids);
        let apply = || {
            if takes {
                handle.chown(user.uid, (!user.is_in(inode.gid)).then_some(user.gid))?;
                if self.tree.is_remote && handle.inode_now()?.uid != user.uid {
                    return Err(io::Error::other("done, but the owner is as it was"));
                }
            }
            // The chmod follows the chown, so that root only ever sets a mode that the user could have set.
            mode.map_or(Ok(()), |mode| handle.chmod(mode))
        };
        if !self.order.dry_run
            && let Err(error) = apply()
        {
            self.tally.fail(&self.tree.path, inode.kind, &error, path);
            return false;
        }
        if mode.is_some_and(|mode| inode.mode & !mode != 0) {
            self.tally.tightened(path());
        }
        true
    }

    /// Returns the group that a change is listed under: that of the entry's directory, or a new one.
    fn group_for(&self, entry: &Entry<'_, State>, inode: &Inode, takes: bool, mode: Option<u16>) -> Option<Arc<Group>> {
        let describe = || {
            let user = &self.order.contract.user;
            let owner = takes.then(|| match inode.uid == user.ids.uid {
                true => format!("group {} -> {}", inode.gid, user.ids.gid),
                false => format!("owner {} -> {user}", self.order.accounts.describe(inode.uid)),
            });
            let mode = mode.map(|mode| format!("mode {:04o} -> {mode:04o}", inode.mode));
            (entry.path(), owner.into_iter().chain(mode).collect::<Vec<_>>().join(", "))
        };
        entry.folder.state.group.clone().or_else(|| self.tally.open_group(describe))
    }

    fn skip(&self, why: Skip, path: impl FnOnce() -> AbsPath) {
        if self.pass == Pass::Main {
            self.tally.skip(why, &self.tree.path, path);
        }
    }

    /// Checks a file with several hard links, which is chowned only if all of them are in the trees. Returns the number
    /// of names to count as changed, if the file is to be chowned in this pass.
    fn clear_links(&self, entry: &Entry<'_, State>, inode: &Inode) -> Option<u64> {
        if self.pass != Pass::TakeLinks {
            lock(self.ledger).count(inode, entry.folder.inode.id, entry.name());
            return None;
        }
        let verdict = lock(self.ledger).claim(inode);
        match verdict {
            Verdict::Take { names } => return Some(names),
            Verdict::Leave => self.tally.skip(Skip::HardLink, &self.tree.path, || entry.path()),
            Verdict::AnotherRound => {}
        }
        None
    }
}

impl Visitor for Sweep<'_> {
    type State = State;

    fn folder(&self, entry: &Entry<'_, State>, handle: &Handle) -> Option<State> {
        let (inode, above) = (handle.inode(), &entry.folder.state);
        if self.is_out_of_scope(entry) || !self.is_in_tree(entry, handle) {
            return None;
        }
        let is_taken = match self.is_to_take(handle) {
            Ok(is_taken) => is_taken && self.pass == Pass::Main,
            Err(why) => {
                // Below a directory of a subordinate id lies a rootless container's whole filesystem.
                let is_final = why == Skip::Subordinate;
                self.skip(why, || entry.path());
                if is_final {
                    return None;
                }
                false
            }
        };
        let is_growing = above.is_growing || self.plan.growing.contains(&inode.id);
        let is_own = inode.uid == self.order.contract.user.ids.uid;
        let mode = self.new_mode(inode, is_growing).filter(|_| self.pass == Pass::Main);
        // The user's own directory gets its mode first, because a caller without privileges needs that to enter it.
        if is_own && mode.is_some() && self.change(handle, false, mode, &|| entry.path()) {
            self.tally.changed(self.group_for(entry, inode, false, mode).as_deref(), 1);
        }
        let group = if is_taken { self.group_for(entry, inode, true, mode) } else { above.group.clone() };
        Some(State { is_inside: true, is_growing, is_taken, group })
    }

    /// Chowns a directory after its entries, so that the user cannot change it while root still works in it.
    fn leave(&self, folder: &Folder<State>, handle: &Handle) {
        let state = &folder.state;
        if state.is_taken
            && self.change(handle, true, self.new_mode(handle.inode(), state.is_growing), &|| folder.path())
        {
            self.tally.changed(state.group.as_deref(), 1);
        }
    }

    fn expects_to_pin(&self, state: &State) -> bool {
        state.is_taken
    }

    fn file(&self, entry: &Entry<'_, State>) {
        let (seen, user) = (&entry.inode, self.order.contract.user.ids.uid);
        let is_right =
            self.has_right_ids(seen) && (self.plan.modes.is_empty() || !self.plan.modes.contains_key(&seen.id));
        if is_right || (self.pass != Pass::Main && seen.links < 2) || self.is_out_of_scope(entry) {
            return;
        }
        let handle = match entry.pin() {
            Ok(Some(handle)) => handle,
            Ok(None) => return self.skip(Skip::Swapped, || entry.path()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return,
            Err(error) => return self.unreadable(&|| entry.path(), &error),
        };
        let inode = handle.inode();
        if !self.is_in_tree(entry, &handle) {
            return;
        }
        let is_mount_point = self.tree.is_mount && !entry.folder.state.is_inside;
        if let Some(special) = SpecialFile::of(inode, is_mount_point, || self.tree.owns_sockets) {
            return self.skip(Skip::Special(special), || entry.path());
        }
        let takes = match self.is_to_take(&handle) {
            Ok(takes) => takes,
            Err(why) => return self.skip(why, || entry.path()),
        };
        let mode = self.new_mode(inode, false).filter(|_| takes || (inode.uid == user && self.pass == Pass::Main));
        let names = match takes {
            false => mode.map(|_| 1),
            true if inode.links <= 1 => Some(1),
            true => self.clear_links(entry, inode),
        };
        if let Some(names) = names
            && self.change(&handle, takes, mode, &|| entry.path())
        {
            self.tally.changed(self.group_for(entry, inode, takes, mode).as_deref(), names);
        }
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        self.skip(Skip::Unreadable(text::reason(error)), path);
    }
}
