//! Devices, and the sockets and FIFOs that someone else serves. The user gets access to such a file through its group,
//! never by owning it.

use boxhome_fs::{Account, Accounts, FileKind, Gid, Inode};

/// The facts about a special file that the advice depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SpecialFile {
    pub noun: &'static str,
    pub is_mount_point: bool,
    /// The file's group, if that group may read and write it and is not root's.
    group: Option<u32>,
}

impl SpecialFile {
    /// Returns `None` for an entry that may be chowned. `owns_sockets` says whether sockets at its path are the user's.
    pub fn of(inode: &Inode, is_mount_point: bool, owns_sockets: impl FnOnce() -> bool) -> Option<Self> {
        let is_special = match inode.kind {
            FileKind::Device => true,
            FileKind::Socket => is_mount_point || !owns_sockets(),
            FileKind::Fifo => is_mount_point,
            FileKind::File | FileKind::Dir | FileKind::Symlink => false,
        };
        let group = Some(inode.gid.0).filter(|&gid| gid != 0 && inode.mode & 0o060 == 0o060);
        is_special.then_some(Self { noun: inode.kind.noun(), is_mount_point, group })
    }

    pub fn advice(self, user: &Account, accounts: &Accounts) -> String {
        let Some(gid) = self.group.map(Gid) else {
            return format!(
                "leave its owner and mode as they are. If {user} is meant to use it, have whatever makes it give it a \
                 group other than root's, with read and write access, and add {user} to that group"
            );
        };
        let group = accounts.group_name(gid);
        if user.ids.is_in(gid) {
            return format!("leave it as it is; {user} is in its group, {group}");
        }
        format!(
            "if {user} is meant to use it, add {user} to the group {group}, as `--group-add {gid}` does for a \
             container; leave its owner and mode as they are"
        )
    }
}
