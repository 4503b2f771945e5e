//! What a process inherits from the one that started it.

use std::io;

use super::checked;

/// Whether this binary was started setuid, setgid or with file capabilities.
pub fn gained_privileges() -> bool {
    // SAFETY: `getauxval` only reads the auxiliary vector, and accepts any key.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Leaves the parent's session, and with it the parent's terminal.
pub fn leave_session() -> io::Result<()> {
    // rustix takes the result for a process id, and gVisor returns 0.
    // SAFETY: the call takes no argument.
    checked(unsafe { libc::setsid() }.into()).map(drop)
}

/// Closes every descriptor but the standard three.
///
/// Call it first in a new process, before anything that owns a descriptor exists.
pub fn close_inherited_descriptors() -> io::Result<()> {
    // SAFETY: the call takes no pointer, and no Rust value owns a descriptor above 2 yet.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) } == 0 {
        return Ok(());
    }
    let names: Vec<_> = std::fs::read_dir("/proc/self/fd")?.collect::<io::Result<_>>()?;
    let open: Vec<libc::c_int> = names.iter().filter_map(|name| name.file_name().to_str()?.parse().ok()).collect();
    drop(names);
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: as above. The listing's own descriptor is closed already, which only gives EBADF.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}
