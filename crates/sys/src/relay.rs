//! Signal handling for a process that supervises a command. Only the binary uses this, never the library.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use libc::c_int;
use rustix::process::{self, Pid};

use crate::checked;
use crate::signals::{ENDING, change_mask, is_ignored, set_of};
use crate::terminal::Terminal;

static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main` begins, Rust ignores SIGPIPE and opens `/dev/null` in place of a closed standard stream. So only a
/// constructor can see the state that was inherited.
#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static NOTE_INHERITANCE: extern "C" fn() = {
    extern "C" fn note() {
        PIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
        for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: the call takes no pointer, and changes nothing.
            was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1, Relaxed);
        }
    }
    note
};

/// Makes the termination signals exit this process. The kernel drops signals that PID 1 has no handler for, so `docker
/// stop` would otherwise have to wait for a long repair.
pub fn exit_on_ending_signals() {
    extern "C" fn exit(signal: c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(128 + signal) }
    }
    for signal in ENDING.into_iter().filter(|&signal| !is_ignored(signal)) {
        set_action(signal, exit as extern "C" fn(c_int) as libc::sighandler_t);
    }
}

/// Makes `command` start with the SIGPIPE disposition that this process inherited.
pub fn pass_on_pipe(command: &mut Command) -> &mut Command {
    let restore = || {
        if PIPE_WAS_IGNORED.load(Relaxed) {
            set_action(libc::SIGPIPE, libc::SIG_IGN);
        }
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe call.
    unsafe { command.pre_exec(restore) }
}

/// Makes `command` start without the standard streams that this process started without.
pub fn pass_on_closed_streams(command: &mut Command) -> &mut Command {
    let close = || {
        for (stream, _) in (0..).zip(&STREAM_WAS_CLOSED).filter(|(_, was_closed)| was_closed.load(Relaxed)) {
            // SAFETY: no Rust value owns a standard stream, and the standard library treats a closed one as empty.
            unsafe { libc::close(stream) };
        }
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(close) }
}

#[derive(Clone, Copy)]
pub struct Arrival {
    pub signal: c_int,
    /// The sender's pid. It is 0 for the kernel, and for a process outside this pid namespace.
    pub sender: libc::pid_t,
    pub is_from_kernel: bool,
}

/// Blocks all signals, so that [`Self::next`] can receive them. A fault or an `abort` still ends this process.
pub struct Relay {
    taken: libc::sigset_t,
    /// The signal mask that this process started with.
    mask: libc::sigset_t,
    ignored_children: bool,
}

impl Relay {
    pub fn take_over() -> Self {
        let mut taken = set_of(&[]);
        // SAFETY: `blocked` is an initialized set.
        unsafe { libc::sigfillset(&mut taken) };
        let relay =
            Self { taken, mask: change_mask(libc::SIG_BLOCK, &taken), ignored_children: is_ignored(libc::SIGCHLD) };
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        set_action(libc::SIGCHLD, libc::SIG_DFL);
        relay
    }

    /// Keeps commands from inheriting the mask of a [`DeferredSignals`](super::signals::DeferredSignals) that was alive
    /// during this process's last `exec`.
    pub fn without_hold(mut self) -> Self {
        for signal in ENDING {
            // SAFETY: the set is initialized, and the signal is valid.
            unsafe { libc::sigdelset(&mut self.mask, signal) };
        }
        self
    }

    /// Makes `command` start with this process's original signal state, and in the foreground of `terminal`.
    pub fn prepare<'a>(&self, command: &'a mut Command, terminal: Option<Terminal>) -> &'a mut Command {
        let (mask, ignored_children) = (self.mask, self.ignored_children);
        let restore = move || {
            // The child does this itself, so that the command never runs in the background.
            if let Some(terminal) = terminal {
                terminal.give_to(process::getpid());
            }
            if ignored_children {
                set_action(libc::SIGCHLD, libc::SIG_IGN);
            }
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
        unsafe { pass_on_pipe(command).pre_exec(restore) }
    }

    /// Waits for the next signal, skipping a SIGPIPE that this process caused by writing to a closed pipe.
    pub fn next(&self) -> Arrival {
        let is_own = |came: &Arrival| came.signal == libc::SIGPIPE && came.sender == process::getpid().as_raw_pid();
        loop {
            if let Some(arrival) = take(&self.taken, None).filter(|arrival| !is_own(arrival)) {
                return arrival;
            }
        }
    }

    /// Receives `signal` if it is pending, without waiting.
    pub fn take_waiting(&self, signal: c_int) -> Option<Arrival> {
        take(&set_of(&[signal]), Some(&AT_ONCE))
    }

    pub fn discard_waiting(&self) {
        while take(&self.taken, Some(&AT_ONCE)).is_some() {}
    }

    /// Restores the original mask. Pending signals are discarded, because they were meant for a command that has ended.
    pub fn release(self) {
        self.discard_waiting();
        change_mask(libc::SIG_SETMASK, &self.mask);
    }

    /// Stops this process group as the terminal would, and returns when it is continued. If the group is orphaned, so
    /// that no shell could resume it, the kernel discards the signal and this returns at once.
    pub fn stop_own_group(&self, signal: c_int) {
        let_through(signal, 0);
    }

    /// Like [`Self::stop_own_group`], but stops only this process.
    pub fn stop_alone(&self, signal: c_int) {
        let_through(signal, process::getpid().as_raw_pid());
    }
}

const AT_ONCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

/// Receives one of `signals`. Returns `None` if the timeout expires or the wait is interrupted.
fn take(signals: &libc::sigset_t, patience: Option<&libc::timespec>) -> Option<Arrival> {
    let mut about = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the set is initialized, the timeout is valid or null, and the call may write `info`.
    let signal =
        unsafe { libc::sigtimedwait(signals, about.as_mut_ptr(), patience.map_or(ptr::null(), ptr::from_ref)) };
    // SAFETY: all zeros is a valid `siginfo_t`, and its pid field always holds some number.
    let (sender, code) = unsafe { (about.assume_init().si_pid(), about.assume_init().si_code) };
    (signal > 0).then_some(Arrival { signal, sender, is_from_kernel: code == libc::SI_KERNEL })
}

/// Sends a signal, then unblocks it briefly. It is sent while blocked so that it acts only once, even if the same
/// signal is already pending.
fn let_through(signal: c_int, target: libc::pid_t) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(target, signal) };
    let before = change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
    change_mask(libc::SIG_SETMASK, &before);
}

/// Kills this process with the signal that killed its command, without a core dump. Returns only in PID 1.
pub fn die_by(signal: c_int) {
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    set_action(signal, libc::SIG_DFL);
    let_through(signal, process::getpid().as_raw_pid());
}

/// Sends any signal by number. rustix has no safe way to name a real-time signal.
pub fn send(signal: c_int, process: Pid, to_its_group: bool) -> io::Result<()> {
    let target = if to_its_group { -process.as_raw_pid() } else { process.as_raw_pid() };
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::kill(target, signal) }.into()).map(drop)
}

pub(super) fn set_action(signal: c_int, action: libc::sighandler_t) {
    // SAFETY: every caller passes SIG_DFL, SIG_IGN, or a handler that is async-signal-safe.
    unsafe { libc::signal(signal, action) };
}
