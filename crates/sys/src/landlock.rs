//! Detects whether Landlock confines this process. No system call reports that directly.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::thread;

use crate::check_errno;

/// The kernel's limit on the number of rulesets stacked on one thread.
const MAX_LAYERS: usize = 16;
const ACCESS_FS_MAKE_BLOCK: u64 = 1 << 11;

/// Stacks rulesets on a throwaway thread. If fewer fit than the kernel allows, the process already had some.
pub fn is_enforced() -> bool {
    let counter = thread::Builder::new().spawn(|| {
        let handled = ACCESS_FS_MAKE_BLOCK;
        // SAFETY: the first version of `landlock_ruleset_attr` is one `u64`, and its size is passed.
        let created =
            unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, &raw const handled, size_of::<u64>(), 0) };
        // SAFETY: on success the call returns a new descriptor, which nothing else owns.
        let ruleset = unsafe { OwnedFd::from_raw_fd(RawFd::try_from(check_errno(created).ok()?).ok()?) };
        rustix::thread::set_no_new_privs(true).ok()?;
        (0..MAX_LAYERS).find_map(|_| {
            // SAFETY: the call takes no pointer, and confines only this thread.
            check_errno(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) }).err()
        })
    });
    let failure = counter.ok().and_then(|thread| thread.join().ok()).flatten();
    failure.is_some_and(|error| error.raw_os_error() == Some(libc::E2BIG))
}
