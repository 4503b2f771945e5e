//! Lets the user reopen `/dev/stdin`, `/dev/stdout` and `/dev/stderr`, which the container runtime created for root.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::fchown;

use boxhome_fs::Uid;
use boxhome_sys::terminal;
use rustix::fs::{FileType, Mode};
use rustix::io::Errno;
use rustix::{stdio, termios};

const PIPE_FILESYSTEM: rustix::fs::FsWord = 0x5049_5045;
/// The major device numbers of `/dev/pts/N`.
const PSEUDO_TERMINALS: std::ops::RangeInclusive<u32> = 136..=143;

/// Gives the user access to anonymous pipes, and to a terminal that ends with this box. Anything that outlives the box
/// is left alone: a file, a FIFO, `/dev/null`, or the terminal of root's shell.
pub fn share_with(user: Uid) -> io::Result<()> {
    let streams: [fn() -> BorrowedFd<'static>; 3] = [stdio::stdin, stdio::stdout, stdio::stderr];
    streams.into_iter().map(|stream| share(stream(), user)).fold(Ok(()), Result::and)
}

fn share(stream: BorrowedFd<'_>, user: Uid) -> io::Result<()> {
    let stat = rustix::fs::fstat(stream)?;
    let chown = || fchown(stream, Some(user.0), None);
    let filesystem = rustix::fs::fstatfs(stream).map(|filesystem| filesystem.f_type);
    // gVisor reports no filesystem for a stream of the host, and a chown of it does not reach the host.
    let is_host_stream = filesystem == Err(Errno::NOSYS);
    let is_pseudo = is_host_stream || PSEUDO_TERMINALS.contains(&rustix::fs::major(stat.st_rdev));
    match FileType::from_raw_mode(stat.st_mode) {
        _ if stat.st_uid == user.0 => Ok(()),
        // The owner of this pipe could open it for writing, and a shell of root's may be reading its script from it.
        FileType::Fifo if stream.as_raw_fd() == stdio::raw_stdin() && filesystem == Ok(PIPE_FILESYSTEM) => {
            Ok(rustix::fs::fchmod(stream, Mode::from_raw_mode(0o644))?)
        }
        FileType::Fifo if is_host_stream => chown(),
        // Only a process that holds an anonymous pipe can reach it, so a chmod is safe where CAP_CHOWN is missing.
        FileType::Fifo if filesystem == Ok(PIPE_FILESYSTEM) => {
            chown().or_else(|_| Ok(rustix::fs::fchmod(stream, Mode::from_raw_mode(0o666))?))
        }
        FileType::CharacterDevice if is_pseudo && termios::isatty(stream) && terminal::is_dedicated() => chown(),
        _ => Ok(()),
    }
}
