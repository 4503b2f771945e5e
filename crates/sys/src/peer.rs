//! The credentials of the process at the other end of a Unix socket.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use crate::check_errno;

/// Reads `SO_PEERCRED`. The pid is 0 for a process outside this pid namespace, which rustix's type cannot represent.
pub fn uid_and_pid(socket: BorrowedFd<'_>) -> io::Result<(u32, i32)> {
    let mut peer = libc::ucred { pid: 0, uid: u32::MAX, gid: u32::MAX };
    let (value, mut size) = ((&raw mut peer).cast(), size_of::<libc::ucred>() as libc::socklen_t);
    // SAFETY: `value` leads to a `ucred`, and `size` is its size.
    let result = unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut size) };
    check_errno(result)?;
    Ok((peer.uid, peer.pid))
}
