//! The current user's account on macOS, which keeps accounts in Directory Services instead of `/etc/passwd`.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::ptr;

/// Returns the effective user's account, formatted as a line of `/etc/passwd`.
pub fn own_passwd_line() -> Option<Vec<u8>> {
    let (mut entry, mut text, mut found) = (MaybeUninit::<libc::passwd>::zeroed(), vec![0; 16 << 10], ptr::null_mut());
    // SAFETY: each pointer leads to room of the size that the call expects or is told.
    unsafe { libc::getpwuid_r(libc::geteuid(), entry.as_mut_ptr(), text.as_mut_ptr(), text.len(), &mut found) };
    // SAFETY: `found` is null or leads to `entry`, whose strings are C strings in `text`.
    let (entry, [name, home, shell]) = unsafe {
        let entry = found.as_ref()?;
        (entry, [entry.pw_name, entry.pw_dir, entry.pw_shell].map(|field| CStr::from_ptr(field).to_bytes()))
    };
    Some([name, format!(":x:{}:{}::", entry.pw_uid, entry.pw_gid).as_bytes(), home, b":", shell, b"\n"].concat())
}
