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
use crate::id::{Gid, Uid};
use crate::name::AbsPath;
use crate::view::{Acl, FileId, Inode, Kind, MountId};

/// An entry of a directory listing.
pub struct Listed {
    pub name: CString,
    /// False if the filesystem does not report file types in listings.
    pub is_folder: bool,
    number: u64,
}

impl Handle {
    /// Opens a path of any length one component at a time, following no symlinks.
    pub fn at(path: &AbsPath) -> io::Result<Self> {
        path.iter().skip(1).try_fold(Self::root()?, |folder, name| folder.child(name))
    }

    /// Calls `each` with every entry of this folder.
    pub fn list(&self, mut each: impl FnMut(Listed)) -> io::Result<()> {
        let listing = self.for_listing()?;
        while let Some(entries) = listing.list_some()? {
            entries.into_iter().for_each(&mut each);
        }
        Ok(())
    }

    /// Whether `name` in this directory is the only hard link to `file`. The link count alone is not proof: it may be 1
    /// because that very name has just been unlinked.
    pub fn holds_only_name(&self, name: &OsStr, file: &Inode) -> bool {
        let stands = || {
            self.for_listing().inspect(Self::wait_for_writers).ok();
            self.peek(name).is_ok_and(|now| (now.id, now.links, now.changed) == (file.id, 1, file.changed))
        };
        file.links == 1 && stands()
    }

    pub fn acl(&self) -> Option<Acl> {
        Acl::parse(&self.attribute(Acl::ATTRIBUTE).ok()??)
    }
}

fn only_for_files(kind: Kind) -> io::Result<()> {
    match kind {
        Kind::File | Kind::Folder => Ok(()),
        _ => Err(io::Error::other(format!("it is a {}, not a file", kind.noun()))),
    }
}

// The widths of `struct stat`'s fields differ between systems.
#[allow(clippy::unnecessary_cast)]
fn inode_of(stat: &Stat, mount: MountId) -> Inode {
    Inode {
        id: FileId { device: stat.st_dev as u64, inode: stat.st_ino },
        mount,
        kind: kind(FileType::from_raw_mode(stat.st_mode)),
        mode: stat.st_mode as u16 & 0o7777,
        uid: Uid(stat.st_uid),
        gid: Gid(stat.st_gid),
        links: stat.st_nlink as u32,
        changed: nanoseconds(stat.st_ctime, stat.st_ctime_nsec as i64),
        modified: nanoseconds(stat.st_mtime, stat.st_mtime_nsec as i64),
        size: stat.st_size as u64,
        immutable: false,
        append_only: false,
    }
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(1_000_000_000).saturating_add(fraction)
}

fn kind(file_type: FileType) -> Kind {
    match file_type {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        FileType::Fifo => Kind::Fifo,
        FileType::Socket => Kind::Socket,
        FileType::CharacterDevice | FileType::BlockDevice | FileType::Unknown => Kind::Device,
    }
}
