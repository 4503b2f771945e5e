//! Creates a directory that gets its name only after it has its mode and owner.
//!
//! A run that was killed between those steps would otherwise leave a directory of root's there, and the next run would
//! keep it.

use std::ffi::{OsStr, OsString};
use std::io;

use boxhome_fs::Handle;
use boxhome_fs::staged::DEFAULT_DIR_MODE;
use rustix::fs::{AtFlags, Mode, RenameFlags};
use rustix::io::Errno;

/// Creates the directories `names`, each in the one before, and calls `chown` on the last before it has its name.
pub fn create_all(top: &Handle, names: &[OsString], chown: impl FnOnce(&Handle) -> io::Result<()>) -> io::Result<()> {
    let Some((last, parents)) = names.split_last() else { return Ok(()) };
    let parent = parents.iter().try_fold(top.child(c".")?, |parent, name| create(&parent, name, |_| Ok(())))?;
    create(&parent, last, chown).map(drop)
}

fn create(parent: &Handle, name: &OsStr, chown: impl FnOnce(&Handle) -> io::Result<()>) -> io::Result<Handle> {
    // The temporary name is the same on each run, so that the next run removes what this one may leave.
    let staged = format!(".boxhome-{}.new", &blake3::hash(name.as_encoded_bytes()).to_hex()[..16]);
    let discard = || rustix::fs::unlinkat(parent, &staged, AtFlags::REMOVEDIR);
    let stage = || {
        rustix::fs::mkdirat(parent, &staged, Mode::RWXU)?;
        let (created, mut is_empty) = (parent.child(&staged)?, true);
        created.list(|_| is_empty = false)?;
        // Through a group that no account file lists, the user may have been able to swap the directory for another.
        if !is_empty || created.inode().mount != parent.inode().mount {
            return Err(io::Error::other("it was replaced as soon as it was made"));
        }
        created.chmod(DEFAULT_DIR_MODE | created.inode().mode & 0o2000)?;
        chown(&created)?;
        match rustix::fs::renameat_with(parent, &staged, parent, name, RenameFlags::NOREPLACE) {
            // NFS, gVisor and some seccomp filters lack rename flags. At worst an empty directory is replaced.
            Err(Errno::INVAL | Errno::NOSYS | Errno::PERM) => rustix::fs::renameat(parent, &staged, parent, name)?,
            // gVisor's overlay answers EEXIST for a name that was deleted, since its whiteout is still there.
            Err(Errno::EXIST) if parent.child(name).is_err() => rustix::fs::renameat(parent, &staged, parent, name)?,
            renamed => renamed?,
        }
        Ok(created)
    };
    let _ = discard();
    stage().inspect_err(|_| _ = discard())
}
