//! `Handle`, an open file or directory. A rename or symlink cannot redirect what is checked and changed through it.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(any(test, not(target_os = "linux")))]
mod posix;
#[cfg(target_os = "linux")]
mod stat;

use std::ffi::{CString, OsStr};
use std::io;

use rustix::fs::{FileType, Stat};

#[cfg(target_os = "linux")]
pub use self::linux::Handle;
#[cfg(not(target_os = "linux"))]
pub use self::posix::Handle;
use crate::{AbsPath, Acl, FileId, FileKind, Gid, Inode, MountId, Uid};

/// An entry of a directory listing.
pub struct ListedEntry {
    pub name: CString,
    /// False if the filesystem does not report file types in listings.
    pub is_dir: bool,
    inode_number: u64,
}

impl Handle {
    /// Opens a path of any length one component at a time, following no symlinks.
    pub fn open_physical(path: &AbsPath) -> io::Result<Self> {
        path.iter().skip(1).try_fold(Self::root()?, |dir, name| dir.child(name))
    }

    /// Calls `each` with every entry of this directory.
    pub fn list(&self, mut each: impl FnMut(ListedEntry)) -> io::Result<()> {
        let listing = self.open_listing()?;
        while let Some(entries) = listing.list_batch()? {
            entries.into_iter().for_each(&mut each);
        }
        Ok(())
    }

    /// Whether `name` in this directory is the only hard link to `file`. The link count alone is not proof: it may be 1
    /// because that very name has just been unlinked.
    pub fn is_only_link(&self, name: &OsStr, file: &Inode) -> bool {
        let is_unchanged = || {
            self.open_listing().inspect(Self::wait_for_writers).ok();
            self.stat_child(name).is_ok_and(|now| (now.id, now.nlink, now.ctime) == (file.id, 1, file.ctime))
        };
        file.nlink == 1 && is_unchanged()
    }

    pub fn acl(&self) -> Option<Acl> {
        Acl::parse(&self.xattr(Acl::XATTR).ok()??)
    }
}

fn require_file_or_dir(kind: FileKind) -> io::Result<()> {
    match kind {
        FileKind::File | FileKind::Dir => Ok(()),
        _ => Err(io::Error::other(format!("it is a {}, not a file", kind.noun()))),
    }
}

// The widths of `struct stat`'s fields differ between systems.
#[allow(clippy::unnecessary_cast)]
fn inode_from_stat(stat: &Stat, mount: MountId) -> Inode {
    Inode {
        id: FileId { device: stat.st_dev as u64, inode: stat.st_ino },
        mount,
        kind: file_kind(FileType::from_raw_mode(stat.st_mode)),
        mode: stat.st_mode as u16 & 0o7777,
        uid: Uid(stat.st_uid),
        gid: Gid(stat.st_gid),
        nlink: stat.st_nlink as u32,
        ctime: nanoseconds(stat.st_ctime, stat.st_ctime_nsec as i64),
        mtime: nanoseconds(stat.st_mtime, stat.st_mtime_nsec as i64),
        size: stat.st_size as u64,
        immutable: false,
        append_only: false,
    }
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction)
}

fn file_kind(file_type: FileType) -> FileKind {
    match file_type {
        FileType::RegularFile => FileKind::File,
        FileType::Directory => FileKind::Dir,
        FileType::Symlink => FileKind::Symlink,
        FileType::Fifo => FileKind::Fifo,
        FileType::Socket => FileKind::Socket,
        FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => FileKind::Device,
    }
}
