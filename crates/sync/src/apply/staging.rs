//! A private directory where content waits until a checked plan moves it into the tree.
//!
//! Its files are named by number, so no name from the other side is ever created here. A file is found by the path and
//! the hash that a change expects, so content that differs from what was checked cannot be applied.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;

use boxhome_copy::writer::set_mtime;
use boxhome_fs::{AbsPath, Handle, RelPath, Stamp, staged};
use rustix::fs::{AtFlags, Mode, OFlags};

use super::fsync;
use crate::listing;
use crate::messages::{Hash, PathState};
use crate::store::HashingWriter;
use crate::tree::content_key;

/// The file that a run keeps locked for as long as it uses the directory.
pub(super) const LOCK: &str = "lock";

pub struct Staging {
    /// The directories in which the staging directory may be created, best first. It is created on first use.
    parents: Vec<AbsPath>,
    created: Option<StagingDir>,
    count: u32,
    slots: HashMap<Hash, StagingSlot>,
}

struct StagingDir {
    path: AbsPath,
    parent: Handle,
    name: OsString,
    directory: Handle,
    lock: Option<File>,
    /// Whether the directory holds an edit of the user's that the next run has to put back.
    must_stay: bool,
    can_rename: bool,
}

/// One numbered name in the staging directory, with the mode and time of its content.
#[derive(Clone, Copy)]
pub struct StagingSlot {
    number: u32,
    pub stamp: Stamp,
}

impl StagingSlot {
    pub fn name(self) -> OsString {
        self.number.to_string().into()
    }
}

/// Returns the possible parents of a workspace's staging directory. `.git` is best: tools and `git clean` skip it.
pub(super) fn parent_dirs(workspace: &AbsPath) -> Vec<AbsPath> {
    let git = workspace.join(".git");
    let is_on_same_mount =
        |top: Handle| top.stat_child(c".git").is_ok_and(|git| git.is_dir() && git.mount == top.inode().mount);
    Handle::open_physical(workspace)
        .is_ok_and(is_on_same_mount)
        .then_some(git)
        .into_iter()
        .chain([workspace.clone()])
        .collect()
}

impl StagingDir {
    fn create(place: &AbsPath) -> io::Result<Self> {
        let (parent, name) = (Handle::open_physical(place)?, staged::temporary_name());
        rustix::fs::mkdirat(&parent, &name, Mode::RWXU)?;
        let open = || {
            // Whoever can write the parent may have swapped in another directory, which must not be emptied later.
            let (directory, mut is_empty) = (parent.child(&name)?, true);
            directory.list(|_| is_empty = false)?;
            if !is_empty || directory.inode().mount != parent.inode().mount {
                return Err(io::Error::other("it was replaced as soon as it was made"));
            }
            let lock = staged::create_new(&directory, LOCK.as_ref(), 0o600)?;
            // Without the lock another run may clear the directory. This run then fails, and nothing is lost.
            let _ = lock.try_lock();
            Ok((directory, lock))
        };
        let (directory, lock) = open().inspect_err(|_| _ = rustix::fs::unlinkat(&parent, &name, AtFlags::REMOVEDIR))?;
        let mut made = Self {
            path: place.join(&name),
            parent,
            name,
            directory,
            lock: Some(lock),
            must_stay: false,
            can_rename: true,
        };
        let probe = staged::create_new(&made.directory, "probe".as_ref(), 0o600).map(drop);
        made.can_rename =
            probe.is_err() || rustix::fs::renameat(&made.directory, "probe", &made.directory, "probed").is_ok();
        if !place.ends_with(".git") {
            staged::create_new(&made.directory, ".gitignore".as_ref(), 0o600)?.write_all(b"*\n")?;
        }
        Ok(made)
    }
}

impl Drop for StagingDir {
    fn drop(&mut self) {
        // FUSE and NFS keep an open file under another name, and the directory would then not be empty.
        self.lock = None;
        if !self.must_stay {
            remove(&self.parent, &self.name, &self.directory);
        }
    }
}

/// Removes a staging directory. The next run removes what is left.
pub(super) fn remove(parent: &Handle, name: &OsStr, directory: &Handle) {
    let _ = directory.list(|entry| {
        if entry.name.to_bytes() != LOCK.as_bytes() {
            let _ = rustix::fs::unlinkat(directory, &entry.name, AtFlags::empty());
        }
    });
    let _ = rustix::fs::unlinkat(directory, LOCK, AtFlags::empty());
    let _ = rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR);
}

impl Staging {
    /// Returns staging for content that will be moved into a workspace, and so has to be on its filesystem.
    pub fn for_workspace(workspace: &AbsPath) -> Self {
        Self::in_parents(parent_dirs(workspace))
    }

    /// Returns staging for content that is only read. `directory` is boxhome's own, or the temporary directory.
    pub fn read_only_in(directory: &AbsPath) -> Self {
        Self::in_parents(vec![fs::canonicalize(directory).ok().and_then(AbsPath::new).unwrap_or(directory.clone())])
    }

    fn in_parents(parents: Vec<AbsPath>) -> Self {
        Self { parents, created: None, count: 0, slots: HashMap::new() }
    }

    pub fn directory(&mut self) -> io::Result<&Handle> {
        if self.created.is_none() {
            let mut made = Err(io::ErrorKind::NotFound.into());
            for place in &self.parents {
                made = made.or_else(|_| StagingDir::create(place));
            }
            self.created = Some(made?);
        }
        self.created_dir()
    }

    fn created_dir(&self) -> io::Result<&Handle> {
        Ok(&self.created.as_ref().ok_or(io::ErrorKind::NotFound)?.directory)
    }

    /// False on a volume that refuses rename, where files are written in place and git cannot work.
    pub fn can_rename(&self) -> bool {
        self.created.as_ref().is_none_or(|made| made.can_rename)
    }

    /// Leaves the directory for the next run to clear.
    pub(super) fn keep(&mut self) {
        self.created.iter_mut().for_each(|made| made.must_stay = true);
    }

    /// Reserves a name that no file has.
    pub fn new_slot(&mut self, stamp: Stamp) -> StagingSlot {
        self.count += 1;
        StagingSlot { number: self.count, stamp }
    }

    /// Creates a file with the stamp's mode and time, and lets `fill` write it.
    pub fn write<T, E: From<io::Error>>(
        &mut self,
        stamp: Stamp,
        fill: impl FnOnce(&File) -> Result<T, E>,
    ) -> Result<(StagingSlot, T), E> {
        let slot = self.new_slot(stamp);
        let file = staged::create_new(self.directory()?, &slot.name(), stamp.mode | 0o600)?;
        let value = fill(&file)?;
        // Some filesystems refuse to set modes and times, which is harmless here.
        let _ = file.set_permissions(Permissions::from_mode(stamp.mode.into()));
        let _ = set_mtime(&file, stamp.mtime);
        Ok((slot, value))
    }

    /// Stages local content as a version of `path`, and returns its state.
    pub fn add(&mut self, path: &RelPath, stamp: Stamp, mut content: impl io::Read) -> io::Result<PathState> {
        let (slot, hasher) = self.write(stamp, |file| {
            let mut hashing = HashingWriter { to: file, hasher: blake3::Hasher::new() };
            io::copy(&mut content, &mut hashing).map(|_| hashing.hasher)
        })?;
        let is_executable = stamp.mode & 0o100 != 0;
        let state = PathState::File { size: hasher.count(), hash: listing::finish_hash(&hasher), is_executable };
        self.register(path, &state, slot);
        Ok(state)
    }

    /// Records that `slot` has this version of `path`. A directory has a slot only to carry its mode.
    pub fn register(&mut self, path: &RelPath, state: &PathState, slot: StagingSlot) {
        self.slots.insert(content_key(path, state), slot);
    }

    pub fn slot(&self, path: &RelPath, state: &PathState) -> Option<StagingSlot> {
        self.slots.get(&content_key(path, state)).copied()
    }

    /// The path of a slot, for git.
    pub fn path_of(&self, slot: StagingSlot) -> io::Result<AbsPath> {
        Ok(self.created.as_ref().ok_or(io::ErrorKind::NotFound)?.path.join(slot.name()))
    }

    pub fn open_slot(&self, slot: StagingSlot) -> io::Result<File> {
        self.created_dir()?.child(slot.name())?.reopen(OFlags::RDONLY)
    }

    pub fn open(&self, path: &RelPath, state: &PathState) -> io::Result<File> {
        self.open_slot(self.slot(path, state).ok_or(io::ErrorKind::NotFound)?)
    }

    /// Syncs staged files to disk, so that a power failure cannot leave an empty file in the tree.
    pub(super) fn sync(&self, slots: &[StagingSlot]) -> io::Result<()> {
        let Some(StagingDir { directory, .. }) = &self.created else { return Ok(()) };
        fsync::sync(directory, slots.iter().map(|slot| directory.child(slot.name())))
    }
}
