//! Tests whether a bubblewrap sandbox could start, by trying its first steps in a short-lived child.

use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::ptr;

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::check_errno;

const STEPS: [&str; 3] = [
    "creating a user namespace",
    "creating a mount namespace inside a user namespace",
    "changing mounts inside a user namespace",
];

/// Returns a description of the first step that fails and its error, or `None` if all succeed.
pub fn first_failing_step() -> io::Result<Option<(&'static str, io::Error)>> {
    let (mut reader, writer) = io::pipe()?;
    // SAFETY: the child makes only raw system calls, which are async-signal-safe, and never returns.
    let child = check_errno(unsafe { libc::fork() })?;
    let Some(child) = Pid::from_raw(child) else {
        // SAFETY: the pointers are null, a C string literal, or `failure` with its length.
        unsafe {
            let slave = libc::MS_SLAVE | libc::MS_REC;
            let step = if libc::unshare(libc::CLONE_NEWUSER) != 0 {
                0
            } else if libc::unshare(libc::CLONE_NEWNS) != 0 {
                1
            } else if libc::mount(ptr::null(), c"/".as_ptr(), ptr::null(), slave, ptr::null()) != 0 {
                2
            } else {
                libc::_exit(0)
            };
            let failure = [step, *libc::__errno_location() as u8];
            libc::write(writer.as_raw_fd(), failure.as_ptr().cast(), failure.len());
            libc::_exit(0)
        }
    };
    drop(writer);
    let mut failure = Vec::new();
    let read = reader.read_to_end(&mut failure);
    // `waitpid` fails only if the caller ignores SIGCHLD, and then there is nothing to reap.
    let _ = waitpid(Some(child), WaitOptions::empty());
    read?;
    Ok(match failure[..] {
        [step, errno] => STEPS.get(usize::from(step)).map(|&step| (step, io::Error::from_raw_os_error(errno.into()))),
        _ => None,
    })
}
