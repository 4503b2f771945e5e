//! Passes a socket to a child process whose standard streams are already in use.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::check_errno;

/// Makes `command`, and no other child, inherit the socket. The descriptor's number is appended to its arguments.
pub fn pass_to_child(command: &mut Command, socket: UnixStream) {
    command.arg(socket.as_raw_fd().to_string());
    // SAFETY: the closure makes one async-signal-safe call, on a descriptor that it owns.
    unsafe { command.pre_exec(move || check_errno(libc::fcntl(socket.as_raw_fd(), libc::F_SETFD, 0)).map(drop)) };
}

/// Takes the inherited socket. Call this once, at the start of the process, before any value owns a descriptor.
pub fn take_from_parent(fd: RawFd) -> io::Result<UnixStream> {
    if fd <= libc::STDERR_FILENO {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the call takes no pointer.
    check_errno(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: the descriptor is open, and no Rust value owns a descriptor above 2 yet.
    Ok(unsafe { UnixStream::from_raw_fd(fd) })
}
