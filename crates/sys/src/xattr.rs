//! `listxattrat`, which reads extended attributes by directory and name. Linux has had it since 6.13.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::check_errno;

/// Recent system calls have the same number on x86-64 and arm64.
const SYS_LISTXATTRAT: libc::c_long = 465;

static IS_UNSUPPORTED: AtomicBool = AtomicBool::new(false);

/// Whether an entry is known to have no extended attributes. This is several times faster than going through `/proc`.
pub fn has_no_xattrs(dir: BorrowedFd<'_>, name: &CStr) -> bool {
    if IS_UNSUPPORTED.load(Relaxed) {
        return false;
    }
    let (dir, flags, no_buffer) = (dir.as_raw_fd(), libc::AT_SYMLINK_NOFOLLOW, ptr::null_mut::<u8>());
    // SAFETY: `name` is a C string, and with a size of zero the call writes nothing.
    let size = check_errno(unsafe { libc::syscall(SYS_LISTXATTRAT, dir, name.as_ptr(), flags, no_buffer, 0usize) });
    if size.as_ref().is_err_and(|error| matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM))) {
        IS_UNSUPPORTED.store(true, Relaxed);
    }
    size.is_ok_and(|size| size == 0)
}
