//! Rewrites the account files in `/etc`, so that a kill at any moment leaves each file either old or new.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use boxhome_fs::access::{Adversary, ResolveEnd, Resolved};
use boxhome_fs::account::MAX_ACCOUNT_FILE_BYTES;
use boxhome_fs::{AbsPath, Acl, Handle, LiveView, View};
use rustix::fs::{AtFlags, FallocateFlags, FlockOperation, Mode, OFlags, XattrFlags};
use rustix::io::Errno;

const SELINUX_LABEL: &str = "security.selinux";
const NEW_FILE: OFlags = OFlags::WRONLY.union(OFlags::CREATE).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub fn etc_path(name: &str) -> AbsPath {
    AbsPath::root().join("etc").join(name)
}

/// Takes the lock that `useradd` and related tools use, and waits up to 15 s for it, as they do. Returns `None` if the
/// lock file cannot be created.
pub fn lock() -> io::Result<Option<File>> {
    #[expect(clippy::disallowed_methods, reason = "the path is fixed, and the file is never written")]
    let opened = rustix::fs::open(&*etc_path(".pwd.lock"), NEW_FILE | OFlags::NONBLOCK, Mode::from_raw_mode(0o600));
    let Ok(file) = opened else { return Ok(None) };
    for _ in 0..1500 {
        match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => thread::sleep(Duration::from_millis(10)),
            _ => return Ok(Some(file.into())),
        }
    }
    Err(io::Error::other("another process holds /etc/.pwd.lock"))
}

/// Rewrites a file if `change` alters its text. A missing file is read as empty, and is created world-readable.
pub fn edit(view: &LiveView, path: &AbsPath, change: impl FnOnce(&[u8]) -> Vec<u8>) -> io::Result<()> {
    let resolved = Resolved::resolve(view, path)?;
    if let Some(symlink) = Adversary::AnyoneButRoot(view.id_map()).planted_symlink(&resolved) {
        let path = resolved.path_of(symlink);
        return Err(io::Error::other(format!("{path} is a symlink that another user could have made")));
    }
    let mut old = Vec::new();
    match &resolved.end {
        ResolveEnd::Found => {
            resolved.node.reopen(OFlags::RDONLY)?.take(MAX_ACCOUNT_FILE_BYTES + 1).read_to_end(&mut old)?;
        }
        ResolveEnd::Unreadable(error) => {
            let os_error = error.raw_os_error().map(io::Error::from_raw_os_error);
            return Err(os_error.unwrap_or_else(|| io::Error::other(error.clone())));
        }
        _ => {}
    }
    if old.len() as u64 > MAX_ACCOUNT_FILE_BYTES {
        return Err(io::Error::other(format!("it has more than {MAX_ACCOUNT_FILE_BYTES} bytes")));
    }
    let new = change(&old);
    if new == old {
        return Ok(());
    }
    let physical = resolved.physical_path();
    let (dir, name) = physical.parent().zip(physical.file_name()).ok_or(Errno::ISDIR)?;
    match replace(&Handle::open_physical(&dir)?, name, &new, resolved.is_found().then_some(&resolved.node)) {
        // The file is a mount point, its directory is not writable, or a new file cannot be given the same owner.
        Err(_) if resolved.is_found() => overwrite(&resolved.node.reopen(OFlags::WRONLY)?, &old, &new),
        result => result,
    }
}

/// Writes `NAME+` with the owner, mode, ACL and label of `original`, and renames it to `name`.
fn replace(dir: &Handle, name: &OsStr, text: &[u8], original: Option<&Handle>) -> io::Result<()> {
    let staged = [name, "+".as_ref()].join(OsStr::new(""));
    let discard = || rustix::fs::unlinkat(dir, &staged, AtFlags::empty());
    let stage = || -> io::Result<()> {
        let mut file = File::from(rustix::fs::openat(dir, &staged, NEW_FILE | OFlags::EXCL, Mode::empty())?);
        if let Some(old) = original {
            std::os::unix::fs::fchown(&file, Some(old.inode().uid.0), Some(old.inode().gid.0))?;
            let set = |attribute, value: Vec<u8>| rustix::fs::fsetxattr(&file, attribute, &value, XattrFlags::empty());
            // With an ACL, the mode's group bits are its mask. Without the ACL they would grant access to the group.
            old.xattr(Acl::XATTR)?.map_or(Ok(()), |acl| set(Acl::XATTR, acl))?;
            // A mount that gives all its files one label refuses to set any, so a failure is ignored.
            let _ = old.xattr(SELINUX_LABEL)?.map(|label| set(SELINUX_LABEL, label));
        }
        rustix::fs::fchmod(&file, Mode::from_raw_mode(original.map_or(0o644, |old| old.inode().mode).into()))?;
        file.write_all(text)?;
        file.sync_all()?;
        Ok(rustix::fs::renameat(dir, &staged, dir, name)?)
    };
    // A killed run may have left the staged file behind.
    let _ = discard();
    stage().inspect_err(|_| _ = discard())
}

/// Changes a file in place with a single write. If the text shrinks, blank lines cover the old end until the file is
/// truncated.
fn overwrite(file: &File, old: &[u8], new: &[u8]) -> io::Result<()> {
    let same = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let mut padded = new.to_vec();
    padded.resize(new.len().max(old.len()), b'\n');
    if let Err(full @ (Errno::NOSPC | Errno::DQUOT)) =
        rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, padded.len() as u64)
    {
        return Err(full.into());
    }
    if file.write_at(&padded[same..], same as u64)? < padded.len() - same {
        file.write_all_at(&old[same..], same as u64).and(file.set_len(old.len() as u64))?;
        return Err(io::Error::other("there is no room for it to grow"));
    }
    file.set_len(new.len() as u64)?;
    file.sync_all()
}
