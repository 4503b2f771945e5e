//! Reads an entry's inode and mount id, by the best method that this kernel supports.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, StatxAttributes, StatxFlags};

use super::{file_kind, inode_from_stat, nanoseconds};
use crate::mounts::{MOUNT_ROOTS, MOUNT_TABLE};
use crate::{FileId, Gid, Inode, MountId, Uid};

#[derive(Clone, Copy, PartialEq, Eq)]
enum MountIdSource {
    /// Linux 5.8 and later.
    Statx,
    /// Older kernels, and seccomp filters that refuse `statx`.
    Fdinfo,
    /// gVisor.
    Mountinfo,
}

static SOURCE: LazyLock<MountIdSource> = LazyLock::new(|| {
    let by_statx = rustix::fs::statx(CWD, c"/", AtFlags::NO_AUTOMOUNT, StatxFlags::MNT_ID);
    // qemu-user sets the bit in the mask, but leaves the id 0.
    if by_statx.is_ok_and(|stat| stat.stx_mask & StatxFlags::MNT_ID.bits() != 0 && stat.stx_mnt_id != 0) {
        return MountIdSource::Statx;
    }
    let root = rustix::fs::open(c"/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    let has_fdinfo = root.is_ok_and(|root| mount_by_fdinfo(root.as_fd()).is_ok());
    if has_fdinfo { MountIdSource::Fdinfo } else { MountIdSource::Mountinfo }
});

/// Whether the inodes from this module include the immutable and append-only flags.
pub fn reports_inode_flags() -> bool {
    *SOURCE == MountIdSource::Statx
}

/// Whether `statvfs` reports a mount's options. gVisor has them only in `mountinfo`.
pub fn statvfs_reports_options() -> bool {
    *SOURCE != MountIdSource::Mountinfo
}

pub fn proc_fd_path(fd: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Stats a descriptor that was opened from a directory on `parent_mount`.
pub fn stat_fd(fd: BorrowedFd<'_>, parent_mount: MountId) -> io::Result<Inode> {
    let inode = stat(fd, c"", AtFlags::EMPTY_PATH, parent_mount)?;
    let by_device = || mount_by_device(inode.id, parent_mount);
    let mount = match *SOURCE {
        MountIdSource::Statx => inode.mount,
        MountIdSource::Fdinfo => mount_by_fdinfo(fd)?,
        MountIdSource::Mountinfo => mount_by_root(fd, inode.id)?.unwrap_or_else(by_device),
    };
    Ok(Inode { mount, ..inode })
}

/// Stats an entry by name. Without `statx`, the entry is assumed to be on `parent_mount`.
pub fn stat_name(dir: BorrowedFd<'_>, name: &CStr, parent_mount: MountId) -> io::Result<Inode> {
    stat(dir, name, AtFlags::SYMLINK_NOFOLLOW, parent_mount)
}

fn stat(fd: BorrowedFd<'_>, name: &CStr, flags: AtFlags, parent_mount: MountId) -> io::Result<Inode> {
    if *SOURCE != MountIdSource::Statx {
        return Ok(inode_from_stat(&rustix::fs::statat(fd, name, flags)?, parent_mount));
    }
    let mask = StatxFlags::TYPE | StatxFlags::MODE | StatxFlags::UID | StatxFlags::GID | StatxFlags::SIZE;
    let mask = mask | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::MTIME | StatxFlags::CTIME | StatxFlags::MNT_ID;
    let stat = rustix::fs::statx(fd, name, flags | AtFlags::NO_AUTOMOUNT, mask)?;
    Ok(Inode {
        id: FileId { device: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), inode: stat.stx_ino },
        mount: MountId(stat.stx_mnt_id),
        kind: file_kind(FileType::from_raw_mode(stat.stx_mode.into())),
        mode: stat.stx_mode & 0o7777,
        uid: Uid(stat.stx_uid),
        gid: Gid(stat.stx_gid),
        nlink: stat.stx_nlink,
        ctime: nanoseconds(stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec.into()),
        mtime: nanoseconds(stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec.into()),
        size: stat.stx_size,
        immutable: stat.stx_attributes.contains(StatxAttributes::IMMUTABLE),
        append_only: stat.stx_attributes.contains(StatxAttributes::APPEND),
    })
}

fn mount_by_fdinfo(fd: BorrowedFd<'_>) -> io::Result<MountId> {
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.map(MountId).ok_or_else(|| io::Error::other("the kernel does not tell its mount"))
}

/// Finds the mount by its device. A mount is missing from `MOUNT_ROOTS` if its parent was renamed away and back while
/// the roots were being read.
fn mount_by_device(id: FileId, parent_mount: MountId) -> MountId {
    let device = format!("{}:{}", rustix::fs::major(id.device), rustix::fs::minor(id.device));
    let roots = MOUNT_ROOTS.iter().flatten().filter(|(root, _)| root.device == id.device);
    let is_missing = |&mount: &MountId| roots.clone().all(|(_, record)| record.id != mount);
    let mut mounts = MOUNT_TABLE.iter().filter(|record| record.device == device).map(|record| record.id);
    let same_as_parent = mounts.clone().find(|&mount| mount == parent_mount);
    same_as_parent.or_else(|| mounts.rfind(is_missing)).unwrap_or(parent_mount)
}

/// Finds the mount that has this file as its root.
///
/// The source of a bind mount is the same file, so it is taken for that mount too, which errs towards leaving it alone.
/// The path is used only to choose among several mounts of one file.
fn mount_by_root(fd: BorrowedFd<'_>, id: FileId) -> io::Result<Option<MountId>> {
    let unknown = || match MOUNT_TABLE.is_empty() {
        true => io::Error::other("/proc/self/mountinfo cannot be read"),
        false => io::Error::other("a process keeps moving the mounts, which this kernel tells only by their paths"),
    };
    let roots = MOUNT_ROOTS.as_ref().ok_or_else(unknown)?;
    let mut candidates = roots.iter().filter(|(root, _)| *root == id).map(|(_, record)| record);
    let Some(any) = candidates.clone().next_back() else { return Ok(None) };
    let path = fs::read_link(proc_fd_path(fd)).unwrap_or_default();
    Ok(Some(candidates.rfind(|record| *record.mount_point == path).unwrap_or(any).id))
}
