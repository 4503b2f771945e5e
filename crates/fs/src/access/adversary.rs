//! Decides whether a user could modify or redirect a path, by any sequence of operations. An owner can always chmod
//! first, so ownership counts as write access.

use super::permission::{SEARCH, Subject, WRITE};
use super::resolve::{PathStep, Resolution};
use crate::{Account, Accounts, Acl, FileKind, IdMap, Inode};

/// The user whose possible actions are considered.
#[derive(Clone, Copy)]
pub enum Adversary<'a> {
    /// The user with their current credentials and the current mounts. Used for findings.
    User(Subject<'a>),
    /// An account that may be in any group, under its uid or a former one. Used to decide what root can trust: a
    /// runtime can add groups that no file lists, and what is read-only here may be writable through another mount.
    InAnyGroup(&'a Account, &'a Accounts),
    /// Every uid except root. Used to decide which paths root may follow: the user may have had another uid before, or
    /// may not be known yet.
    AnyoneButRoot(&'a IdMap),
}

/// How an adversary can control a path. Each variant holds the index of the step that allows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathControl {
    /// The entry itself is writable.
    Modify(usize),
    /// The path is missing, and can be created in this directory.
    Create(usize),
    /// This step can be renamed within its parent directory.
    Replace(usize),
}

impl Adversary<'_> {
    fn owns(self, inode: &Inode) -> bool {
        match self {
            Self::User(user) => user.acts_as_owner(inode),
            Self::InAnyGroup(user, accounts) => {
                inode.uid == user.ids.uid || (!inode.uid.is_root() && accounts.former_uids(user).contains(&inode.uid))
            }
            Self::AnyoneButRoot(map) => !inode.uid.is_root() && !map.is_unmapped(inode.uid.0),
        }
    }

    /// Whether the owner, mode and ACL allow writing. Inode flags and mount options are not considered.
    pub fn has_write_access(self, inode: &Inode, acl: impl FnOnce() -> Option<Acl>) -> bool {
        // The group bits are an ACL's mask, so without these two bits no ACL can grant writing.
        let others_may_write = inode.mode & 0o022 != 0;
        let wanted = if inode.is_dir() { WRITE | SEARCH } else { WRITE };
        let Self::User(user) = self else { return self.owns(inode) || others_may_write };
        let may_be_granted = others_may_write || user.ids.overrides_modes;
        self.owns(inode) || (may_be_granted && user.check_mode(inode, acl, wanted).is_ok())
    }

    fn can_write(self, step: &PathStep) -> bool {
        self.has_write_access(&step.inode, || step.acl.clone())
    }

    fn can_change(self, step: &PathStep) -> bool {
        let is_read_only = step.mount.read_only && matches!(self, Self::User(_));
        !is_read_only && !step.inode.immutable && self.can_write(step)
    }

    fn passes_sticky(self, dir: &PathStep, entry: &PathStep) -> bool {
        !dir.inode.is_sticky() || self.owns(&dir.inode) || self.owns(&entry.inode)
    }

    fn can_replace(self, resolution: &Resolution, step: usize) -> bool {
        let entry = &resolution.steps[step];
        let Some(dir) = entry.parent.map(|parent| &resolution.steps[parent]) else { return false };
        let is_locked = entry.inode.immutable || entry.inode.append_only || dir.inode.append_only;
        !is_locked && !resolution.is_mount_point(step) && self.can_change(dir) && self.passes_sticky(dir, entry)
    }

    /// Returns the first step, up to and including `last`, that the adversary can replace with another entry.
    pub fn first_replaceable(self, resolution: &Resolution, last: usize) -> Option<usize> {
        (0..=last).find(|&step| self.can_replace(resolution, step))
    }

    /// Returns how the adversary can modify, replace or create the path, or `None` if they cannot.
    pub fn control(self, resolution: &Resolution) -> Option<PathControl> {
        let is_unsearchable = |step: &PathStep| {
            let Self::User(user) = self else { return false };
            !self.owns(&step.inode) && user.check_mode(&step.inode, || step.acl.clone(), SEARCH).is_err()
        };
        let unsearchable = resolution.steps.iter().position(|step| step.is_searched && is_unsearchable(step));
        let can_change = unsearchable.is_none() && self.can_change(resolution.last());
        if can_change && resolution.is_found() {
            return Some(PathControl::Modify(resolution.last_index));
        }
        if can_change && resolution.is_missing() {
            return Some(PathControl::Create(resolution.last_index));
        }
        self.first_replaceable(resolution, unsearchable.unwrap_or(resolution.steps.len() - 1)).map(PathControl::Replace)
    }

    /// Returns the first symlink that the adversary could have put where it is. A symlink's owner proves nothing,
    /// because root's own symlinks can be renamed.
    pub fn planted_symlink(self, resolution: &Resolution) -> Option<usize> {
        let is_symlink = |step: usize| resolution.steps[step].inode.kind == FileKind::Symlink;
        (0..resolution.steps.len()).find(|&step| is_symlink(step) && self.could_have_placed(resolution, step))
    }

    /// Whether the adversary could have put a step where it is, by renaming it or any step that leads to it.
    ///
    /// This asks about the past, so inode flags and read-only mounts are ignored: they may have been set later.
    pub fn could_have_placed(self, resolution: &Resolution, step: usize) -> bool {
        (0..=step).any(|step| {
            let entry = &resolution.steps[step];
            let Some(dir) = entry.parent.map(|parent| &resolution.steps[parent]) else { return false };
            // Anyone's symlink can be renamed into a sticky directory. Moving someone else's directory also needs
            // write access to that directory.
            let could_be_moved_in = !entry.inode.is_dir() || self.passes_sticky(dir, entry) || self.can_write(entry);
            !resolution.is_mount_point(step) && self.can_write(dir) && could_be_moved_in
        })
    }
}
