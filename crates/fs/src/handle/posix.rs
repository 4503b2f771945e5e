//! The macOS implementation of `Handle`. There a symlink, a FIFO or an unreadable file cannot be held open.
//!
//! A directory is held open. Any other entry is identified by its open parent and its name, and a later open of that
//! name is accepted only if it is the same inode. No symlink is followed. This is enough for a host, which writes with
//! its caller's rights.
#![cfg_attr(target_os = "linux", expect(dead_code))]

use std::ffi::{CStr, CString, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, Stat, StatVfsMountFlags, Timestamps};
use rustix::io::Errno;
use rustix::path::Arg;

use super::{Listed, inode_of, only_for_files};
use crate::id::{Gid, Uid};
use crate::view::{Inode, Mount, MountId};

const CAREFULLY: OFlags = OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);
/// Opens a directory that may be searched but not listed.
#[cfg(target_os = "linux")]
const SEARCH: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const SEARCH: OFlags = OFlags::from_bits_retain(libc::O_SEARCH as u32);
const LISTED_AT_ONCE: usize = 512;
/// A descriptor that is not a directory. It is opened with the first handle, while descriptors are still available.
static NO_FOLDER: LazyLock<File> = LazyLock::new(|| File::open("/dev/null").expect("/dev/null can be opened"));

#[derive(Debug)]
pub struct Handle {
    folder: Arc<OwnedFd>,
    name: CString,
    /// The entry's own descriptor. An inaccessible directory is opened later, once its mode allows that.
    own: OnceLock<Arc<OwnedFd>>,
    listing: Option<Mutex<Dir>>,
    inode: Inode,
}

/// macOS has no bind mounts, so the device identifies the mount.
fn with_mount(stat: &Stat) -> Inode {
    let inode = inode_of(stat, MountId(0));
    Inode { mount: MountId(inode.id.device), ..inode }
}

impl Handle {
    pub fn root() -> io::Result<Self> {
        Self::of_file(&File::open("/")?, MountId(0))
    }

    pub fn of_file(file: &File, _near: MountId) -> io::Result<Self> {
        LazyLock::force(&NO_FOLDER);
        let (own, inode) = (Arc::new(OwnedFd::from(file.try_clone()?)), with_mount(&rustix::fs::fstat(file)?));
        Ok(Self { folder: Arc::clone(&own), name: c".".into(), own: own.into(), listing: None, inode })
    }

    pub fn inode(&self) -> &Inode {
        &self.inode
    }

    fn own(&self) -> io::Result<&Arc<OwnedFd>> {
        if let Some(own) = self.own.get() {
            return Ok(own);
        }
        if !self.inode.is_folder() {
            return Err(Errno::NOTDIR.into());
        }
        let own = self.open(OFlags::RDONLY | OFlags::DIRECTORY).or_else(|_| self.open(SEARCH | OFlags::DIRECTORY))?;
        Ok(self.own.get_or_init(|| Arc::new(own)))
    }

    fn open(&self, flags: OFlags) -> io::Result<OwnedFd> {
        let (folder, name) = self.place();
        let opened = rustix::fs::openat(folder, name, flags | CAREFULLY, Mode::empty())?;
        self.confirm(&rustix::fs::fstat(&opened)?).and(Ok(opened))
    }

    fn place(&self) -> (&OwnedFd, &CStr) {
        self.own.get().map_or((&self.folder, &self.name), |own| (own, c"."))
    }

    fn confirm(&self, stat: &Stat) -> io::Result<Inode> {
        let now = Some(with_mount(stat)).filter(|now| (now.id, now.kind) == (self.inode.id, self.inode.kind));
        now.ok_or_else(|| io::Error::other("it was replaced meanwhile"))
    }

    pub fn child(&self, name: impl Arg) -> io::Result<Self> {
        let (folder, name) = (Arc::clone(self.own()?), name.into_c_str()?.into_owned());
        let child = Self { inode: self.peek(&name)?, folder, name, own: OnceLock::new(), listing: None };
        match child.own() {
            Err(error) if matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE)) => Err(error),
            // Any other error will recur when the handle is used.
            _ => Ok(child),
        }
    }

    pub fn child_with_attributes(&self, name: &CStr) -> io::Result<Self> {
        self.child(name)
    }

    pub fn inode_now(&self) -> io::Result<Inode> {
        let by_name = || rustix::fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW);
        self.confirm(&self.own.get().map_or_else(by_name, rustix::fs::fstat)?)
    }

    /// The flags are not read, because that needs an open that may not be permitted.
    pub fn inode_with_flags(&self) -> Inode {
        self.inode
    }

    pub fn peek(&self, name: impl Arg) -> io::Result<Inode> {
        Ok(with_mount(&rustix::fs::statat(self.own()?, name, AtFlags::SYMLINK_NOFOLLOW)?))
    }

    pub fn for_listing(&self) -> io::Result<Self> {
        let listing = Dir::new(self.open(OFlags::RDONLY | OFlags::DIRECTORY)?)?;
        Ok(Self { listing: Some(listing.into()), ..self.child(c".")? })
    }

    pub fn list_some(&self) -> io::Result<Option<Vec<Listed>>> {
        let mut listing = self.listing.as_ref().ok_or(Errno::BADF)?.lock().unwrap_or_else(PoisonError::into_inner);
        let mut entries = Vec::new();
        while entries.len() < LISTED_AT_ONCE
            && let Some(entry) = listing.read().transpose()?
        {
            if entry.file_name() != c"." && entry.file_name() != c".." {
                let is_folder = entry.file_type() == FileType::Directory;
                entries.push(Listed { name: entry.file_name().into(), is_folder, number: entry.ino() });
            }
        }
        entries.sort_unstable_by_key(|entry| entry.number);
        Ok(Some(entries).filter(|entries| !entries.is_empty()))
    }

    /// Does nothing. Only a repair relies on link counts, and repairs do not run on macOS.
    pub fn wait_for_writers(&self) {}

    pub fn link_target(&self) -> io::Result<PathBuf> {
        Ok(OsString::from_vec(rustix::fs::readlinkat(&self.folder, &self.name, Vec::new())?.into_bytes()).into())
    }

    pub fn set_link_times(&self, times: &Timestamps) -> io::Result<()> {
        Ok(rustix::fs::utimensat(&self.folder, &self.name, times, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn link_as(&self, folder: &Self, name: &OsStr) -> io::Result<()> {
        Ok(rustix::fs::linkat(&self.folder, &self.name, folder.own()?, name, AtFlags::empty())?)
    }

    pub fn create_unnamed(&self, _mode: Mode) -> io::Result<File> {
        Err(Errno::NOTSUP.into())
    }

    pub fn give_name(&self, _file: BorrowedFd<'_>, _name: &OsStr) -> io::Result<()> {
        Err(Errno::NOTSUP.into())
    }

    pub fn reopen(&self, access: OFlags) -> io::Result<File> {
        only_for_files(self.inode.kind)?;
        Ok(self.open(access)?.into())
    }

    /// Returns the entry's current path.
    pub fn alias(&self) -> PathBuf {
        let (folder, name) = self.place();
        #[cfg(target_os = "linux")]
        let folder = rustix::fs::readlink(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(folder)), []);
        #[cfg(not(target_os = "linux"))]
        let folder = rustix::fs::getpath(folder);
        let join = |folder: CString| [&*folder, name].iter().map(|part| OsStr::from_bytes(part.to_bytes())).collect();
        folder.map(join).unwrap_or_default()
    }

    /// Always `None`, because every attribute that boxhome reads is specific to Linux.
    pub fn attribute(&self, _attribute: &str) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    pub fn attribute_of(&self, _name: &OsStr, attribute: &str) -> io::Result<Option<Vec<u8>>> {
        self.attribute(attribute)
    }

    pub fn has_capabilities(&self) -> io::Result<bool> {
        Ok(false)
    }

    pub fn mount(&self) -> Mount {
        let flags = rustix::fs::fstatvfs(self.place().0).map_or(StatVfsMountFlags::empty(), |stat| stat.f_flag);
        let read_only = flags.contains(StatVfsMountFlags::RDONLY);
        Mount { filesystem: String::new(), source: None, read_only, noexec: false }
    }

    /// Not supported, because a chown by name could be redirected.
    pub fn chown(&self, _uid: Uid, _gid: Option<Gid>) -> io::Result<()> {
        Err(Errno::NOTSUP.into())
    }

    pub fn chmod(&self, mode: u16) -> io::Result<()> {
        only_for_files(self.inode.kind)?;
        let mode = Mode::from_bits_truncate(mode as _);
        let by_name = |_| rustix::fs::chmodat(&self.folder, &self.name, mode, AtFlags::SYMLINK_NOFOLLOW);
        Ok(self.own.get().map_or(Err(Errno::BADF), |own| rustix::fs::fchmod(own, mode)).or_else(by_name)?)
    }
}

impl AsFd for Handle {
    /// For anything but an open directory, returns a descriptor in which every lookup fails.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.own().map_or_else(|_| NO_FOLDER.as_fd(), |own| own.as_fd())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::os::unix::fs::symlink;
    use std::path::Path;

    use super::*;

    fn in_folder(name: &str, test: impl FnOnce(&Path, Handle)) {
        let top = std::env::temp_dir().join(format!("boxhome-{name}-{}", std::process::id()));
        fs::create_dir_all(top.join("folder")).unwrap();
        fs::write(top.join("folder/file"), "inside").unwrap();
        symlink("folder", top.join("link")).unwrap();
        test(&top, Handle::of_file(&File::open(&top).unwrap(), MountId(0)).unwrap());
        fs::remove_dir_all(top).unwrap();
    }

    #[test]
    fn no_link_is_followed() {
        in_folder("links", |top, handle| {
            let link = handle.child("link").unwrap();
            assert_eq!(link.link_target().unwrap(), Path::new("folder"));
            assert!(link.child("file").is_err() && link.for_listing().is_err() && link.chmod(0o777).is_err());
            assert_eq!(rustix::fs::mkdirat(&link, "new", Mode::RWXU), Err(Errno::NOTDIR));

            let file = handle.child("folder").unwrap().child("file").unwrap();
            fs::rename(top.join("folder/file"), top.join("moved")).unwrap();
            symlink("../moved", top.join("folder/file")).unwrap();
            assert!(file.reopen(OFlags::RDONLY).is_err() && file.inode_now().is_err());
        });
    }

    #[test]
    fn a_folder_is_held_while_it_moves() {
        in_folder("moves", |top, handle| {
            let folder = handle.child("folder").unwrap();
            fs::rename(top.join("folder"), top.join("moved")).unwrap();
            let (mut text, listing) = (String::new(), folder.for_listing().unwrap());
            folder.child("file").unwrap().reopen(OFlags::RDONLY).unwrap().read_to_string(&mut text).unwrap();
            let names: Vec<_> = listing.list_some().unwrap().unwrap().into_iter().map(|entry| entry.name).collect();
            assert_eq!((&*text, names, listing.list_some().unwrap().is_none()), ("inside", vec![c"file".into()], true));
            assert!(folder.alias().ends_with("moved"));
        });
    }
}
