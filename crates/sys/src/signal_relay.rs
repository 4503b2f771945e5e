//! Signal handling for a process that supervises a command. Only the binary uses this, never the library.

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr};

use libc::c_int;
use rustix::process::{self, Pid};

use crate::check_errno;
use crate::signals::{TERMINATION_SIGNALS, change_mask, fatal_signals, is_ignored, signal_set};
use crate::terminal::Terminal;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main` begins, Rust ignores SIGPIPE and opens `/dev/null` in place of a closed standard stream. So only a
/// constructor can see the state that was inherited.
#[used]
// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static RECORD_INHERITED_STATE: extern "C" fn() = {
    extern "C" fn record() {
        SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Relaxed);
        for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: the call takes no pointer, and changes nothing.
            was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } == -1, Relaxed);
        }
    }
    record
};

/// Makes the termination signals exit this process. The kernel drops signals that PID 1 has no handler for, so
/// `docker stop` would otherwise have to wait for a long repair.
pub fn exit_on_termination_signals() {
    extern "C" fn exit(signal: c_int) {
        // SAFETY: `_exit` is async-signal-safe.
        unsafe { libc::_exit(128 + signal) }
    }
    for signal in fatal_signals() {
        set_action(signal, exit as extern "C" fn(c_int) as libc::sighandler_t);
    }
}

/// Makes `command` start with the SIGPIPE disposition that this process inherited.
pub fn inherit_sigpipe(command: &mut Command) -> &mut Command {
    let restore = || {
        if SIGPIPE_WAS_IGNORED.load(Relaxed) {
            set_action(libc::SIGPIPE, libc::SIG_IGN);
        }
        Ok(())
    };
    // SAFETY: the closure makes one async-signal-safe call.
    unsafe { command.pre_exec(restore) }
}

/// Makes `command` start without the standard streams that this process started without.
pub fn inherit_closed_streams(command: &mut Command) -> &mut Command {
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
pub struct ReceivedSignal {
    pub signal: c_int,
    /// The sender's pid. It is 0 for the kernel, and for a process outside this pid namespace.
    pub sender: libc::pid_t,
    pub is_from_kernel: bool,
}

/// Blocks all signals, so that [`Self::next`] can receive them. A fault or an `abort` still ends this process.
pub struct SignalRelay {
    blocked: libc::sigset_t,
    /// The signal mask that this process started with.
    original_mask: libc::sigset_t,
    sigchld_was_ignored: bool,
}

impl SignalRelay {
    pub fn block_all() -> Self {
        let mut blocked = signal_set(&[]);
        // SAFETY: `blocked` is an initialized set.
        unsafe { libc::sigfillset(&mut blocked) };
        let original_mask = change_mask(libc::SIG_BLOCK, &blocked);
        let sigchld_was_ignored = is_ignored(libc::SIGCHLD);
        // While SIGCHLD is ignored, the kernel discards exit statuses.
        set_action(libc::SIGCHLD, libc::SIG_DFL);
        Self { blocked, original_mask, sigchld_was_ignored }
    }

    /// Keeps commands from inheriting the mask of a [`DeferredSignals`](crate::signals::DeferredSignals) that was alive
    /// during this process's last `exec`.
    pub fn without_inherited_block(mut self) -> Self {
        for signal in TERMINATION_SIGNALS {
            // SAFETY: the set is initialized, and the signal is valid.
            unsafe { libc::sigdelset(&mut self.original_mask, signal) };
        }
        self
    }

    /// Makes `command` start with this process's original signal state, and in the foreground of `terminal`.
    pub fn prepare<'a>(&self, command: &'a mut Command, terminal: Option<Terminal>) -> &'a mut Command {
        let (mask, sigchld_was_ignored) = (self.original_mask, self.sigchld_was_ignored);
        let restore = move || {
            // The child does this itself, so that the command never runs in the background.
            if let Some(terminal) = terminal {
                terminal.give_to(process::getpid());
            }
            if sigchld_was_ignored {
                set_action(libc::SIGCHLD, libc::SIG_IGN);
            }
            change_mask(libc::SIG_SETMASK, &mask);
            Ok(())
        };
        // SAFETY: the closure makes only async-signal-safe calls, and allocates nothing.
        unsafe { inherit_sigpipe(command).pre_exec(restore) }
    }

    /// Waits for the next signal, skipping a SIGPIPE that this process caused by writing to a closed pipe.
    pub fn next(&self) -> ReceivedSignal {
        loop {
            let Some(received) = wait_for_signal(&self.blocked, None) else { continue };
            if received.signal != libc::SIGPIPE || received.sender != process::getpid().as_raw_pid() {
                return received;
            }
        }
    }

    /// Receives `signal` if it is pending, without waiting.
    pub fn take_pending(&self, signal: c_int) -> Option<ReceivedSignal> {
        wait_for_signal(&signal_set(&[signal]), Some(&NO_WAIT))
    }

    pub fn discard_pending(&self) {
        while wait_for_signal(&self.blocked, Some(&NO_WAIT)).is_some() {}
    }

    /// Restores the original mask. Pending signals are discarded, because they were meant for a command that has ended.
    pub fn release(self) {
        self.discard_pending();
        change_mask(libc::SIG_SETMASK, &self.original_mask);
    }

    /// Stops this process group as the terminal would, and returns when it is continued. If the group is orphaned, so
    /// that no shell could resume it, the kernel discards the signal and this returns at once.
    pub fn stop_own_group(&self, signal: c_int) {
        send_and_deliver(signal, 0);
    }

    /// Like [`Self::stop_own_group`], but stops only this process.
    pub fn stop_own_process(&self, signal: c_int) {
        send_and_deliver(signal, process::getpid().as_raw_pid());
    }
}

const NO_WAIT: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 0 };

/// Receives one of `signals`. Returns `None` if the timeout expires or the wait is interrupted.
fn wait_for_signal(signals: &libc::sigset_t, timeout: Option<&libc::timespec>) -> Option<ReceivedSignal> {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the set is initialized, the timeout is valid or null, and the call may write `info`.
    let signal = unsafe { libc::sigtimedwait(signals, info.as_mut_ptr(), timeout.map_or(ptr::null(), ptr::from_ref)) };
    // SAFETY: all zeros is a valid `siginfo_t`, and its pid field always holds some number.
    let (sender, code) = unsafe { (info.assume_init().si_pid(), info.assume_init().si_code) };
    (signal > 0).then_some(ReceivedSignal { signal, sender, is_from_kernel: code == libc::SI_KERNEL })
}

/// Sends a signal while it is blocked, then unblocks it briefly. So it acts only once, even if it was already pending.
fn send_and_deliver(signal: c_int, target: libc::pid_t) {
    // SAFETY: the call takes no pointer.
    unsafe { libc::kill(target, signal) };
    let before = change_mask(libc::SIG_UNBLOCK, &signal_set(&[signal]));
    change_mask(libc::SIG_SETMASK, &before);
}

/// Kills this process with the signal that killed its command, without a core dump. Returns only in PID 1.
pub fn die_by_signal(signal: c_int) {
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    set_action(signal, libc::SIG_DFL);
    send_and_deliver(signal, process::getpid().as_raw_pid());
}

/// Sends any signal by number. rustix has no safe way to name a real-time signal.
pub fn send(signal: c_int, process: Pid, to_group: bool) -> io::Result<()> {
    let target = if to_group { -process.as_raw_pid() } else { process.as_raw_pid() };
    // SAFETY: the call takes no pointer.
    check_errno(unsafe { libc::kill(target, signal) }).map(drop)
}

pub(crate) fn set_action(signal: c_int, action: libc::sighandler_t) {
    // SAFETY: every caller passes SIG_DFL, SIG_IGN, or a handler that is async-signal-safe.
    unsafe { libc::signal(signal, action) };
}
