//! Creates a directory that gets its name only after it has its mode and owner.
//!
//! A run that was killed between those steps would otherwise leave a directory of root's there, and the next run would
//! keep it.

use std::ffi::OsStr;
use std::io;

use boxhome_fs::Handle;
use boxhome_fs::staged::PLAIN_MODE;
use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

/// Creates the directory `name` in `parent`, and calls `set_owner` on it while it still has a temporary name.
pub fn make(above: &Handle, name: &OsStr, give: impl FnOnce(&Handle) -> io::Result<()>) -> io::Result<Handle> {
    // The temporary name is the same on each run, so that the next run removes what this one may leave.
    let staged = format!(".boxhome-{}.new", &blake3::hash(name.as_encoded_bytes()).to_hex()[..16]);
    let discard = || rustix::fs::unlinkat(above, &staged, AtFlags::REMOVEDIR);
    let stage = || {
        rustix::fs::mkdirat(above, &staged, Mode::RWXU)?;
        let (made, mut is_empty) = (above.child(&staged)?, true);
        made.list(|_| is_empty = false)?;
        // Through a group that no account file lists, the user may have been able to swap the directory for another.
        if !is_empty || made.inode().mount != above.inode().mount {
            return Err(io::Error::other("it was replaced as soon as it was made"));
        }
        made.chmod(PLAIN_MODE | made.inode().mode & 0o2000)?;
        give(&made)?;
        match rustix::fs::renameat_with(above, &staged, above, name, RenameFlags::NOREPLACE) {
            // NFS, gVisor and some seccomp filters do not support rename flags. At worst an empty directory is
            // replaced.
            Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => rustix::fs::renameat(above, &staged, above, name)?,
            // gVisor's overlay answers EEXIST for a name that was deleted, since its whiteout is still there.
            Err(Errno::EXIST) if above.child(name).is_err() => rustix::fs::renameat(above, &staged, above, name)?,
            renamed => renamed?,
        }
        Ok(made)
    };
    let _ = discard();
    stage().inspect_err(|_| _ = discard())
}
