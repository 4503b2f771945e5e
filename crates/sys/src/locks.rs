//! POSIX record locks on a byte range. rustix can only lock whole files.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use crate::check_errno;

/// Takes a read lock without waiting. It lasts until this process closes any descriptor of the file.
pub fn try_read_lock(file: &File, bytes: Range<u32>) -> io::Result<()> {
    try_lock(file, libc::F_RDLCK as libc::c_short, bytes)
}

/// Like [`try_read_lock`], but takes a write lock. The file must be open for writing.
pub fn try_write_lock(file: &File, bytes: Range<u32>) -> io::Result<()> {
    try_lock(file, libc::F_WRLCK as libc::c_short, bytes)
}

fn try_lock(file: &File, kind: libc::c_short, bytes: Range<u32>) -> io::Result<()> {
    let lock = libc::flock {
        l_type: kind,
        l_whence: libc::SEEK_SET as libc::c_short,
        l_start: bytes.start.into(),
        l_len: (bytes.end - bytes.start).into(),
        l_pid: 0,
    };
    // SAFETY: The descriptor is open, and F_SETLK only reads the struct, which outlives the call.
    check_errno(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLK, &raw const lock) }).map(drop)
}
