//! Predicts whether the kernel allows a user an operation, and if not, which entry blocks it and why.

use super::operation::Operation;
use super::resolve::Resolution;
use crate::{Acl, Credentials, Gid, IdMap, Inode};

pub const READ: u8 = 4;
pub const WRITE: u8 = 2;
pub const SEARCH: u8 = 1;

/// The reason why the kernel denies an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The entry belongs to someone else, and its group or other bits deny the access.
    OtherOwner,
    /// The entry belongs to the user, and its owner bits deny the access.
    Mode,
    /// An ACL entry denies the access. If `granted` includes all of `wanted`, the ACL's mask is the cause.
    Acl {
        wanted: u8,
        granted: u8,
        effective: u8,
    },
    /// The operation is a chmod, and the user is not the owner.
    NotOwner,
    Sticky,
    Immutable,
    AppendOnly,
    ReadOnly,
    NoExec,
    MountPoint,
}

/// A denial, with the index of the step in the [`Resolution`] that causes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocked {
    pub step: usize,
    pub denial: Denial,
}

/// The user whose access is checked, with the id map of the user namespace that the tree is seen from.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub ids: &'a Credentials,
    pub map: &'a IdMap,
}

impl Subject<'_> {
    /// All unmapped groups appear as the overflow gid, so the user is never assumed to be in one of them.
    fn is_in(self, group: Gid) -> bool {
        self.ids.is_in(group) && !self.map.is_unmapped(group.0)
    }

    /// Whether the user owns the inode, or has `CAP_FOWNER` over it.
    pub fn acts_as_owner(self, inode: &Inode) -> bool {
        inode.uid == self.ids.uid || (self.ids.overrides_owners && !self.map.is_unmapped(inode.uid.0))
    }

    /// Checks the `rwx` bits in `wanted` against the mode and the ACL. `acl` is called only if it can matter.
    pub fn check_mode(self, inode: &Inode, acl: impl FnOnce() -> Option<Acl>, wanted: u8) -> Result<(), Denial> {
        let has = |rights: u8| rights & wanted == wanted;
        let [owner, group, other] = [6, 3, 0].map(|shift| (inode.mode >> shift) as u8 & 7);
        if self.ids.overrides_modes && !self.map.is_unmapped(inode.uid.0) && !self.map.is_unmapped(inode.gid.0) {
            return Ok(());
        }
        if inode.uid == self.ids.uid {
            return if has(owner) { Ok(()) } else { Err(Denial::Mode) };
        }
        let class = if self.is_in(inode.gid) { group } else { other };
        let by_mode = if has(class) { Ok(()) } else { Err(Denial::OtherOwner) };
        let Some(acl) = acl() else { return by_mode };
        let mask = group;
        let matching: Vec<u8> = match acl.users.iter().find(|(uid, _)| *uid == self.ids.uid) {
            Some(&(_, rights)) => vec![rights],
            None => {
                let groups = acl.groups.iter().copied().chain([(inode.gid, acl.owning_group)]);
                groups.filter(|&(gid, _)| self.is_in(gid)).map(|(_, rights)| rights).collect()
            }
        };
        // A single entry must grant all the bits: permissions do not add up across groups.
        let Some(granted) = matching.into_iter().max_by_key(|&rights| (has(rights), rights)) else { return by_mode };
        // With an empty mask the kernel does not look at the ACL at all.
        if has(granted & mask) || (mask == 0 && by_mode.is_ok()) {
            return Ok(());
        }
        Err(Denial::Acl { wanted, granted, effective: granted & mask })
    }

    /// Checks that the user can search every directory that the resolution looked a name up in.
    pub fn check_search(self, resolution: &Resolution) -> Result<(), Blocked> {
        let mut searched = (0..resolution.steps.len()).filter(|&step| resolution.steps[step].is_searched);
        searched.try_for_each(|step| self.check_bits(resolution, step, SEARCH))
    }

    /// Checks an operation on the entry where the resolution ended, including the way to it.
    pub fn check(self, resolution: &Resolution, operation: Operation) -> Result<(), Blocked> {
        self.check_search(resolution)?;
        self.check_step(resolution, resolution.last_index, operation)
    }

    /// Checks an operation on one step, assuming that the user can reach it.
    pub fn check_step(self, resolution: &Resolution, step: usize, operation: Operation) -> Result<(), Blocked> {
        let entry = &resolution.steps[step];
        let deny_if = |is_denied: bool, step, denial| if is_denied { Err(Blocked { step, denial }) } else { Ok(()) };
        let check_flags = || {
            deny_if(entry.inode.immutable, step, Denial::Immutable)?;
            deny_if(entry.inode.append_only, step, Denial::AppendOnly)
        };
        let check_bits = |wanted| self.check_bits(resolution, step, wanted);
        let check_mount = || deny_if(entry.mount.read_only, resolution.mount_point(step), Denial::ReadOnly);
        let search_if_dir = if entry.inode.is_dir() { SEARCH } else { 0 };
        match operation {
            // Listing and searching are separate checks, so two different ACL entries may grant them.
            Operation::Read => check_bits(READ).and_then(|()| check_bits(search_if_dir)),
            Operation::Execute => deny_if(entry.mount.noexec, resolution.mount_point(step), Denial::NoExec),
            Operation::Chmod => {
                check_mount()?;
                check_flags()?;
                deny_if(!self.acts_as_owner(&entry.inode), step, Denial::NotOwner)
            }
            Operation::Replace => {
                let parent = entry.parent.ok_or(Blocked { step, denial: Denial::MountPoint })?;
                self.check_step(resolution, parent, Operation::Create)?;
                deny_if(resolution.is_mount_point(step), step, Denial::MountPoint)?;
                check_flags()?;
                deny_if(!self.passes_sticky(&resolution.steps[parent].inode, &entry.inode), parent, Denial::Sticky)
            }
            _ => {
                check_mount()?;
                check_flags()?;
                check_bits(WRITE | search_if_dir)
            }
        }
    }

    /// In a sticky directory, only the directory's or the entry's owner may rename or remove the entry.
    pub fn passes_sticky(self, dir: &Inode, entry: &Inode) -> bool {
        !dir.is_sticky() || dir.uid == self.ids.uid || self.acts_as_owner(entry)
    }

    fn check_bits(self, resolution: &Resolution, step: usize, wanted: u8) -> Result<(), Blocked> {
        let entry = &resolution.steps[step];
        self.check_mode(&entry.inode, || entry.acl.clone(), wanted).map_err(|denial| Blocked { step, denial })
    }
}
