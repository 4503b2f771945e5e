//! Handing one socket to a boxhome that is started with the caller's own standard streams.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::checked;

/// Makes `command`, and no other child, inherit the socket. Its number is added as an argument.
pub fn give(command: &mut Command, socket: UnixStream) {
    command.arg(socket.as_raw_fd().to_string());
    // SAFETY: the closure makes one async-signal-safe call, on a descriptor that it owns.
    unsafe { command.pre_exec(move || checked(libc::fcntl(socket.as_raw_fd(), libc::F_SETFD, 0).into()).map(drop)) };
}

/// Call it once, first in a new process, before anything that owns a descriptor exists.
pub fn take(number: RawFd) -> io::Result<UnixStream> {
    if number <= libc::STDERR_FILENO {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) }.into())?;
    // SAFETY: it is open, and no Rust value owns a descriptor above 2 yet.
    Ok(unsafe { UnixStream::from_raw_fd(number) })
}
