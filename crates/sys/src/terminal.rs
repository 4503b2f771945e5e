//! Which process group a terminal belongs to.
//!
//! A group or session that began outside this pid namespace has the id 0 here, which rustix's types cannot hold.
//! Every call is async-signal-safe.

use std::os::fd::RawFd;

use rustix::process::Pid;

/// This process's controlling terminal, where a standard stream leads to it.
#[derive(Clone, Copy)]
pub struct Terminal(RawFd);

impl Terminal {
    pub fn find() -> Option<Self> {
        (0..=2).map(Self).find(|terminal| terminal.foreground() >= 0)
    }

    pub fn is_ours(self) -> bool {
        self.foreground() == own_group()
    }

    pub fn belongs_to(self, group: Pid) -> bool {
        self.foreground() == group.as_raw_pid()
    }

    /// SIGTTOU must be blocked for this and for [`Self::take`].
    pub fn give_to(self, group: Pid) {
        self.set_foreground(group.as_raw_pid());
    }

    pub fn take(self) {
        self.set_foreground(own_group());
    }

    fn foreground(self) -> libc::pid_t {
        // SAFETY: the call takes no pointer.
        unsafe { libc::tcgetpgrp(self.0) }
    }

    /// A failure leaves the terminal as it was, which is all that could be done about it.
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

/// Whether this process leads its group, as the first of a shell's job does.
pub fn leads_group() -> bool {
    own_group() == rustix::process::getpid().as_raw_pid()
}

/// Whether the terminal was made for this process or its box, so that no one goes on using it afterwards.
pub fn ends_with_this_process() -> bool {
    // SAFETY: the calls take no pointer.
    let (own, session) = unsafe { (libc::getpid(), libc::getsid(0)) };
    // SAFETY: as above.
    own == 1 || session == own || (session == 1 && unsafe { libc::getppid() } == 1)
}
