//! What a user could make a path mean, by any sequence of operations. An owner can always chmod first.

use super::rights::{SEARCH, Subject, WRITE};
use super::trail::{Step, Trail};
use crate::id::{IdMap, Uid};
use crate::view::{Acl, Inode, Kind};

#[derive(Clone, Copy)]
pub enum Adversary<'a> {
    /// The user as the box stands now, for what is reported.
    User(Subject<'a>),
    /// For what root believes. A runtime can add groups that no file lists, and what is read-only
    /// here may be writable through another mount.
    InAnyGroup(Uid),
    /// For where root goes. The user may have had another uid, or may not be known yet.
    AnyoneButRoot(&'a IdMap),
}

/// How an adversary controls a path, with the step that allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// By writing the entry itself.
    Change(usize),
    /// By creating what is missing in this folder.
    Create(usize),
    /// By renaming this step within the folder above it.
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

    /// By owner, mode and ACL alone.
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

    /// The first step, up to `last`, that can be swapped for another.
    pub fn first_replaceable(self, trail: &Trail, last: usize) -> Option<usize> {
        (0..=last).find(|&step| self.can_replace(trail, step))
    }

    /// Whether the path can be changed, replaced or, if it is missing, created.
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

    /// The first link that could have been put where it is. Its owner proves nothing: root's own links can be renamed.
    pub fn planted_link(self, trail: &Trail) -> Option<usize> {
        (0..trail.steps.len())
            .find(|&step| trail.steps[step].inode.kind == Kind::Link && self.could_have_placed(trail, step))
    }

    /// Whether a step could have been put where it is, by a rename of itself or of anything that leads to it.
    ///
    /// This asks about the past, so flags and read-only mounts, which may have come later, are no defence.
    pub fn could_have_placed(self, trail: &Trail, step: usize) -> bool {
        (0..=step).any(|step| {
            let entry = &trail.steps[step];
            entry.parent.map(|parent| &trail.steps[parent]).is_some_and(|folder| {
                // Anyone's link can be renamed into a sticky folder. Someone else's folder cannot be,
                // without write access to it.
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
