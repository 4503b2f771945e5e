//! Reads and sets a terminal's foreground process group.
//!
//! A group or session that began outside this pid namespace has the id 0 here, which rustix's types cannot represent.
//! Every function is async-signal-safe.

use std::os::fd::RawFd;

use rustix::process::Pid;

/// This process's controlling terminal, reached through one of the standard streams.
#[derive(Clone, Copy)]
pub struct Terminal(RawFd);

impl Terminal {
    pub fn find() -> Option<Self> {
        (0..=2).map(Self).find(|terminal| terminal.foreground() >= 0)
    }

    /// Whether this process's group is the foreground group.
    pub fn is_in_foreground(self) -> bool {
        self.foreground() == own_group()
    }

    pub fn has_foreground_group(self, group: Pid) -> bool {
        self.foreground() == group.as_raw_pid()
    }

    /// Makes `group` the foreground group. SIGTTOU must be blocked, both here and in [`Self::reclaim`].
    pub fn give_to(self, group: Pid) {
        self.set_foreground(group.as_raw_pid());
    }

    pub fn reclaim(self) {
        self.set_foreground(own_group());
    }

    fn foreground(self) -> libc::pid_t {
        // SAFETY: the call takes no pointer.
        unsafe { libc::tcgetpgrp(self.0) }
    }

    /// Errors are ignored: a failure leaves the terminal unchanged, and nothing more could be done.
    fn set_foreground(self, group: libc::pid_t) {
        // SAFETY: the call takes no pointer.
        unsafe { libc::tcsetpgrp(self.0, group) };
    }
}

fn own_group() -> libc::pid_t {
    // SAFETY: the call takes no argument.
    unsafe { libc::getpgrp() }
}

/// Whether a process is in the same group as this one.
pub fn shares_group(other: Pid) -> bool {
    // SAFETY: the call takes no pointer.
    own_group() == unsafe { libc::getpgid(other.as_raw_pid()) }
}

/// Whether this process leads its group, as the first process of a shell job does.
pub fn leads_group() -> bool {
    own_group() == rustix::process::getpid().as_raw_pid()
}

/// Whether the terminal was created for this process or its box, so that nobody uses it afterwards.
pub fn is_dedicated() -> bool {
    // SAFETY: the calls take no pointer.
    let (own, session) = unsafe { (libc::getpid(), libc::getsid(0)) };
    // SAFETY: as above.
    own == 1 || session == own || (session == 1 && unsafe { libc::getppid() } == 1)
}
