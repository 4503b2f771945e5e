//! Decides whether a user could modify or redirect a path, by any sequence of operations. An owner can always chmod
//! first, so ownership counts as write access.

use super::rights::{SEARCH, Subject, WRITE};
use super::trail::{Step, Trail};
use crate::id::{IdMap, Uid};
use crate::view::{Acl, Inode, Kind};

/// The user whose possible actions are considered.
#[derive(Clone, Copy)]
pub enum Adversary<'a> {
    /// The user with their current credentials and the current mounts. Used for findings.
    User(Subject<'a>),
    /// A uid that may be in any group. Used to decide what root can trust: a runtime can add groups that no file lists,
    /// and what is read-only here may be writable through another mount.
    InAnyGroup(Uid),
    /// Every uid except root. Used to decide which paths root may follow: the user may have had another uid before, or
    /// may not be known yet.
    AnyoneButRoot(&'a IdMap),
}

/// How an adversary can control a path. Each variant holds the index of the step that allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// The entry itself is writable.
    Change(usize),
    /// The path is missing, and can be created in this directory.
    Create(usize),
    /// This step can be renamed within its parent directory.
    Replace(usize),
}

impl Adversary<'_> {
    fn owns(self, inode: &Inode) -> bool {
        match self {
            Self::User(user) => user.acts_as_owner(inode),
            Self::InAnyGroup(uid) => inode.uid == uid,
            Self::AnyoneButRoot(map) => !inode.uid.is_root() && !map.hides(inode.uid.0),
        }
    }

    /// Whether the owner, mode and ACL allow writing. Inode flags and mount options are not considered.
    pub fn has_write_access(self, inode: &Inode, acl: impl FnOnce() -> Option<Acl>) -> bool {
        // The group bits are an ACL's mask, so without these two bits no ACL can grant writing.
        let others_may_write = inode.mode & 0o022 != 0;
        let wanted = if inode.is_folder() { WRITE | SEARCH } else { WRITE };
        self.owns(inode)
            || match self {
                Self::User(user) => {
                    (others_may_write || user.ids.overrides_modes) && user.permission(inode, acl, wanted).is_ok()
                }
                Self::InAnyGroup(_) | Self::AnyoneButRoot(_) => others_may_write,
            }
    }

    fn can_change(self, step: &Step) -> bool {
        let is_read_only = step.mount.read_only && matches!(self, Self::User(_));
        !is_read_only && !step.inode.immutable && self.has_write_access(&step.inode, || step.acl.clone())
    }

    fn passes_sticky(self, folder: &Step, entry: &Step) -> bool {
        !folder.inode.is_sticky() || self.owns(&folder.inode) || self.owns(&entry.inode)
    }

    fn can_replace(self, trail: &Trail, step: usize) -> bool {
        let entry = &trail.steps[step];
        entry.parent.map(|parent| &trail.steps[parent]).is_some_and(|folder| {
            let is_fixed = entry.inode.immutable || entry.inode.append_only || folder.inode.append_only;
            !is_fixed && !trail.is_mount_point(step) && self.can_change(folder) && self.passes_sticky(folder, entry)
        })
    }

    /// Returns the first step, up to and including `last`, that the adversary can replace with another entry.
    pub fn first_replaceable(self, trail: &Trail, last: usize) -> Option<usize> {
        (0..=last).find(|&step| self.can_replace(trail, step))
    }

    /// Returns how the adversary can modify, replace or create the path, or `None` if they cannot.
    pub fn control(self, trail: &Trail) -> Option<Control> {
        let is_barred = |step: &Step| match self {
            Self::User(user) => {
                !self.owns(&step.inode) && user.permission(&step.inode, || step.acl.clone(), SEARCH).is_err()
            }
            Self::InAnyGroup(_) | Self::AnyoneButRoot(_) => false,
        };
        let barred = trail.steps.iter().position(|step| step.is_searched && is_barred(step));
        let can_change = barred.is_none() && self.can_change(trail.last());
        if can_change && trail.is_found() {
            return Some(Control::Change(trail.at));
        }
        if can_change && trail.is_missing() {
            return Some(Control::Create(trail.at));
        }
        self.first_replaceable(trail, barred.unwrap_or(trail.steps.len() - 1)).map(Control::Replace)
    }

    /// Returns the first symlink that the adversary could have put where it is. A symlink's owner proves nothing,
    /// because root's own symlinks can be renamed.
    pub fn planted_link(self, trail: &Trail) -> Option<usize> {
        (0..trail.steps.len())
            .find(|&step| trail.steps[step].inode.kind == Kind::Link && self.could_have_placed(trail, step))
    }

    /// Whether the adversary could have put a step where it is, by renaming it or any step that leads to it.
    ///
    /// This is a question about the past, so inode flags and read-only mounts are ignored: they may have been set
    /// later.
    pub fn could_have_placed(self, trail: &Trail, step: usize) -> bool {
        (0..=step).any(|step| {
            let entry = &trail.steps[step];
            entry.parent.map(|parent| &trail.steps[parent]).is_some_and(|folder| {
                // Anyone's symlink can be renamed into a sticky directory. Moving someone else's directory also needs
                // write access to that directory.
                let could_arrive = !entry.inode.is_folder()
                    || self.passes_sticky(folder, entry)
                    || self.has_write_access(&entry.inode, || entry.acl.clone());
                !trail.is_mount_point(step)
                    && self.has_write_access(&folder.inode, || folder.acl.clone())
                    && could_arrive
            })
        })
    }
}
