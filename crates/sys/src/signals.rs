//! Defers termination signals until the process has cleaned up.
//!
//! No handler is installed here, so a program that links the library keeps its own.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

pub(crate) const TERMINATION_SIGNALS: [libc::c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Blocks the termination signals while it lives. Dropping it delivers any that arrived.
pub struct DeferredSignals {
    previous_mask: libc::sigset_t,
    /// A signal mask belongs to one thread, so this type must not be `Send`.
    not_send: PhantomData<*const ()>,
}

impl DeferredSignals {
    pub fn begin() -> Self {
        Self { previous_mask: change_mask(libc::SIG_BLOCK, &signal_set(&TERMINATION_SIGNALS)), not_send: PhantomData }
    }

    /// Returns a function that tells whether a signal is pending that will take effect when this guard is dropped.
    pub fn pending_check(&self) -> impl Fn() -> bool + Send + use<> {
        let previous_mask = self.previous_mask;
        move || {
            let mut pending = signal_set(&[]);
            // SAFETY: `pending` is an initialized set that the call may write.
            unsafe { libc::sigpending(&mut pending) };
            // SAFETY: both sets are initialized, and `signal` is a valid number.
            let has = |set: &libc::sigset_t, signal| unsafe { libc::sigismember(set, signal) == 1 };
            let takes_effect = |signal| !has(&previous_mask, signal) && !is_ignored(signal);
            TERMINATION_SIGNALS.into_iter().any(|signal| has(&pending, signal) && takes_effect(signal))
        }
    }
}

impl Drop for DeferredSignals {
    fn drop(&mut self) {
        change_mask(libc::SIG_SETMASK, &self.previous_mask);
    }
}

/// Unblocks the termination signals, which the parent may have had blocked when it started this process.
pub fn unblock_inherited() {
    change_mask(libc::SIG_UNBLOCK, &signal_set(&TERMINATION_SIGNALS));
}

/// The termination signals that this process does not ignore.
pub fn fatal_signals() -> impl Iterator<Item = libc::c_int> {
    TERMINATION_SIGNALS.into_iter().filter(|&signal| !is_ignored(signal))
}

/// Whether the disposition is `SIG_IGN`, as for SIGHUP under `nohup`. Such a signal is still queued while blocked.
pub(crate) fn is_ignored(signal: libc::c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with a null new action the call only writes `action`, and all zeros is a valid one.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub(crate) fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `set` is zeroed and then made a valid empty set, before any other use.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for &signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

pub(crate) fn change_mask(how: libc::c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = signal_set(&[]);
    // SAFETY: both pointers lead to initialized sets. The call fails only for an invalid `how`.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}
