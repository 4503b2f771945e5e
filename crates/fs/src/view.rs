//! A file tree as the access model reads it, whether it is a live box or an image's layers.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use crate::id::{Gid, IdMap, Uid};
use crate::name::AbsPath;
use crate::stamp::Stamp;

/// Read-only access to a tree. No method follows a link.
pub trait View: Sync {
    type Node: Clone;

    fn root(&self) -> io::Result<Self::Node>;
    /// `name` is one component, and may be `..`.
    fn child(&self, folder: &Self::Node, name: &OsStr) -> io::Result<Self::Node>;
    fn inode(&self, node: &Self::Node) -> Inode;
    fn acl(&self, node: &Self::Node) -> Option<Acl>;
    fn mount(&self, node: &Self::Node) -> Arc<Mount>;
    /// The type of the filesystem that is mounted at a physical path, for where it cannot be opened.
    fn filesystem_at(&self, path: &AbsPath) -> Option<String>;
    /// The SELinux label.
    fn label(&self, node: &Self::Node) -> Option<String>;
    fn link_target(&self, link: &Self::Node) -> io::Result<PathBuf>;
    /// Calls `each` with a folder's names until it returns false.
    fn list(&self, folder: &Self::Node, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()>;
    /// The first `limit` bytes of a regular file.
    fn read(&self, file: &Self::Node, limit: u64) -> io::Result<Vec<u8>>;
    /// Shows `scanner` every entry below `folder`, which lies at `path`, and counts them.
    fn scan<S: Scanner>(&self, folder: &Self::Node, path: &AbsPath, scope: S::Scope, scanner: &S) -> u64;
    fn id_map(&self) -> &IdMap;

    /// The names in a folder that `wanted` picks, sorted. None if it cannot be read.
    fn names(&self, folder: &Self::Node, mut wanted: impl FnMut(&OsStr) -> bool) -> Vec<OsString> {
        const MOST_NAMES: usize = 20_000;
        let mut names = Vec::new();
        let _ = self.list(folder, &mut |name| {
            if wanted(name) {
                names.push(name.to_owned());
            }
            names.len() < MOST_NAMES
        });
        names.sort();
        names
    }
}

/// Looks at the entries of a tree, from several threads and in no order.
pub trait Scanner: Sync {
    /// What a folder passes on to its entries.
    type Scope: Send + Sync;

    /// For a folder, `Some` goes into it.
    fn look(&self, entry: &impl Sighting, scope: &Self::Scope) -> Option<Self::Scope>;
    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error);
}

/// One entry of a scan. The first three methods are free; the others are not.
pub trait Sighting {
    fn name(&self) -> &OsStr;
    fn inode(&self) -> &Inode;
    fn folder(&self) -> &Inode;
    fn path(&self) -> AbsPath;
    /// The path, cut short enough to be asked for at every entry of a tree of any depth.
    fn path_for_globs(&self) -> AbsPath;
    fn acl(&self) -> Option<Acl>;
    fn mount(&self) -> Option<Arc<Mount>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MountId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
    Link,
    Fifo,
    Socket,
    Device,
}

impl Kind {
    pub fn noun(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Folder => "folder",
            Self::Link => "link",
            Self::Fifo => "FIFO",
            Self::Socket => "socket",
            Self::Device => "device",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode {
    pub id: FileId,
    pub mount: MountId,
    pub kind: Kind,
    /// The twelve permission bits.
    pub mode: u16,
    pub uid: Uid,
    pub gid: Gid,
    pub links: u32,
    /// The ctime, in nanoseconds since 1970.
    pub changed: i64,
    /// The mtime, in the same way.
    pub modified: i64,
    pub size: u64,
    pub immutable: bool,
    pub append_only: bool,
}

impl Inode {
    pub fn is_folder(&self) -> bool {
        self.kind == Kind::Folder
    }

    pub fn is_setuid_or_setgid(&self) -> bool {
        self.mode & 0o6000 != 0
    }

    pub fn stamp(&self) -> Stamp {
        Stamp { mode: self.mode, modified: self.modified }
    }

    pub fn is_sticky(&self) -> bool {
        self.mode & 0o1000 != 0
    }

    /// Whether both are the same file, reached through the same mount.
    pub fn is_same(&self, other: &Self) -> bool {
        self.id == other.id && self.mount == other.mount
    }
}

/// The time, as [`Inode::changed`] counts it.
pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

/// Twice the step of the clock behind a ctime: the kernel's tick, or a second where the filesystem keeps no fractions.
pub fn clock_step(changed: i64) -> i64 {
    if changed % 1_000_000_000 == 0 { 2_000_000_000 } else { 20_000_000 }
}

/// Whether a change during `period` could have been stamped with this same ctime.
pub fn could_hide_a_change(changed: i64, period: RangeInclusive<i64>) -> bool {
    (period.start() - clock_step(changed)..=period.end() + clock_step(changed)).contains(&changed)
}

#[derive(Clone, Debug, Default)]
pub struct Mount {
    /// The type as mountinfo gives it, such as `ext4` or `fuse.sshfs`. Empty if unknown.
    pub filesystem: String,
    /// The folder of that filesystem that is mounted: `/`, unless this is a bind.
    pub source: Option<AbsPath>,
    pub read_only: bool,
    pub noexec: bool,
}

impl Mount {
    /// Whether a server or a FUSE daemon, and not this kernel, keeps the files and their locks.
    pub fn is_remote(&self) -> bool {
        const REMOTE: &[&str] = &[
            "9p",
            "afs",
            "ceph",
            "cifs",
            "fakeowner",
            "fuse",
            "gpfs",
            "lustre",
            "nfs",
            "nfs4",
            "prl_fs",
            "smb3",
            "vboxsf",
            "virtiofs",
        ];
        let family = self.filesystem.split('.').next().unwrap_or_default();
        REMOTE.contains(&family) && self.filesystem != "fuse.fuse-overlayfs"
    }

    /// Whether it shows the kernel's state and holds no one's files.
    pub fn is_virtual(&self) -> bool {
        const VIRTUAL: &[&str] = &["autofs", "cgroup", "cgroup2", "devpts", "devtmpfs", "mqueue", "proc", "sysfs"];
        VIRTUAL.contains(&self.filesystem.as_str())
    }

    /// Whether it is a bind of some folder, other than a volume that Docker or Podman keeps for the box.
    pub fn is_host_folder(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.parent().is_some() && !source.ends_with("_data"))
    }
}

/// The entries of a POSIX access ACL that the mode does not repeat. The mode's group bits are its mask.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Acl {
    pub users: Vec<(Uid, u8)>,
    pub owning_group: u8,
    pub groups: Vec<(Gid, u8)>,
}

impl Acl {
    pub const ATTRIBUTE: &str = "system.posix_acl_access";

    /// Reads the attribute: version 2, then a tag, rights and an id for each entry, all little-endian.
    pub fn parse(attribute: &[u8]) -> Option<Self> {
        let (entries, []) = attribute.strip_prefix(&2u32.to_le_bytes())?.as_chunks::<8>() else {
            return None;
        };
        let mut acl = Self::default();
        for &[tag, _, rights, _, a, b, c, d] in entries {
            let id = u32::from_le_bytes([a, b, c, d]);
            match tag {
                0x02 => acl.users.push((Uid(id), rights)),
                0x04 => acl.owning_group = rights,
                0x08 => acl.groups.push((Gid(id), rights)),
                _ => {}
            }
        }
        Some(acl)
    }

    /// What [`Self::parse`] reads back as this.
    pub fn to_attribute(&self) -> Vec<u8> {
        let users = self.users.iter().map(|&(uid, rights)| (0x02, rights, uid.0));
        let groups = self.groups.iter().map(|&(gid, rights)| (0x08, rights, gid.0));
        let entry = |(tag, rights, id): (u8, u8, u32)| [tag, 0, rights, 0].into_iter().chain(id.to_le_bytes());
        let entries = users.chain([(0x04, self.owning_group, u32::MAX)]).chain(groups).flat_map(entry);
        2u32.to_le_bytes().into_iter().chain(entries).collect()
    }
}
