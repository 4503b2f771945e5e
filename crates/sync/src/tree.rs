//! One side's workspace on disk: reads the current state of any path, with a cache that avoids hashing files again.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;

use boxhome_fs::{AbsPath, DirCursor, FileKind, Handle, Inode, RelPath, view};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::listing::{self, MAX_FILE_BYTES, SyncSide};
use crate::messages::{Hash, Pairing, PathState, SyncItem};
use crate::store::Stored;
use crate::text::{self, BINARY_PROBE_BYTES, MAX_TEXT_BYTES};

/// Opening a file takes about as long as hashing this many bytes.
const OPEN_COST: u64 = 16 << 10;

/// A side's last listing, so that a file is read again only if its inode has changed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HashCache {
    /// The box's pairing. The host's cache has none.
    pub pairing: Option<Pairing>,
    pub items: Vec<SyncItem>,
    /// The [`signature`] of each item.
    pub signatures: Vec<u64>,
}

impl Stored for HashCache {
    const KIND: &str = "listing";
    const VERSION: u32 = 1;
    const IS_DURABLE: bool = false;
}

/// An item to set in the cache together with its signature, or a path to remove from it.
pub type CacheUpdate = Result<(SyncItem, u64), RelPath>;

/// Content that stands in for a file, either already open or at a path.
pub enum Substitute {
    Open(File),
    Path(AbsPath),
}

/// A workspace's directory tree, with its listing.
pub struct WorkTree {
    /// The top directory, with every symlink resolved.
    pub path: AbsPath,
    pub side: SyncSide,
    signatures: Vec<u64>,
    /// Roughly how many bytes the next run would hash again if the cache were not stored, or 0 if it is unchanged.
    pub unsaved: u64,
    /// Content that is listed and sent in place of a file's own, such as the snapshot of a database.
    pub substitutes: BTreeMap<RelPath, Substitute>,
    cursor: Option<DirCursor<Handle>>,
}

/// Returns a number that changes with any write to the file, or 0 if a write could still leave its times unchanged.
pub fn signature(inode: &Inode) -> u64 {
    let now = view::now_nanos();
    if view::could_hide_a_change(inode.mtime, now..=now) { 0 } else { hash_inode(inode) }
}

fn hash_inode(inode: &Inode) -> u64 {
    let parts = [inode.id.inode, inode.size, inode.mtime as u64, inode.ctime as u64, inode.mode.into()];
    parts.iter().fold(0, |hash: u64, part| (hash.rotate_left(27) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Reads the state of an open entry, hashing it if it is a file.
pub fn read_state(entry: &Handle) -> io::Result<PathState> {
    let inode = entry.inode();
    Ok(match inode.kind {
        FileKind::File if inode.size > MAX_FILE_BYTES => return Err(too_large()),
        FileKind::File => hash_file(entry.reopen(OFlags::RDONLY)?.take(inode.size), inode.mode & 0o100 != 0)?,
        FileKind::Symlink => PathState::Symlink(entry.symlink_target()?.into_os_string().into_vec()),
        FileKind::Dir => PathState::Dir,
        _ => PathState::Unknown,
    })
}

/// Returns the text of a symlink, or of the file that `open` gives. Returns `None` for a binary or large file, and for
/// one that cannot be read or is not what `state` says.
pub fn read_text(state: &PathState, open: impl FnOnce() -> io::Result<File>) -> Option<Vec<u8>> {
    let (size, hash) = match state {
        PathState::Symlink(target) => return Some(target.clone()),
        &PathState::File { size: size @ ..=MAX_TEXT_BYTES, hash, .. } => (size as usize, hash),
        _ => return None,
    };
    let (mut file, mut content) = (open().ok()?, vec![0; size.min(BINARY_PROBE_BYTES)]);
    file.read_exact(&mut content).ok().filter(|()| !text::is_binary(&content))?;
    content.resize(size, 0);
    file.read_exact(&mut content[size.min(BINARY_PROBE_BYTES)..]).ok()?;
    (listing::hash_of(&content) == hash).then_some(content)
}

pub fn too_large() -> io::Error {
    io::Error::other("a workspace's file may have 64 GiB, while `boxhome cp` has no limit")
}

pub fn hash_file(content: impl Read, is_executable: bool) -> io::Result<PathState> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(content)?;
    Ok(file_state(&hasher, is_executable))
}

/// Returns the state of a file whose whole content has passed through `hasher`.
pub fn file_state(hasher: &blake3::Hasher, is_executable: bool) -> PathState {
    PathState::File { size: hasher.count(), hash: listing::finish_hash(hasher), is_executable }
}

/// Gives a substitute the mode of the file that it stands in for, and returns its state.
pub fn substitute_state(mut file: &File, mode: u16) -> io::Result<PathState> {
    file.set_permissions(std::fs::Permissions::from_mode((mode & 0o777).into()))?;
    file.rewind()?;
    hash_file(file, mode & 0o100 != 0)
}

pub fn is_missing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory | io::ErrorKind::InvalidFilename)
}

impl WorkTree {
    pub fn new(path: AbsPath, cache: HashCache) -> Self {
        let side = SyncSide { items: cache.items, ..SyncSide::default() };
        Self { path, side, signatures: cache.signatures, unsaved: 0, substitutes: BTreeMap::new(), cursor: None }
    }

    pub fn items(&self) -> &[SyncItem] {
        &self.side.items
    }

    /// Calls `store` with the listing as a [`HashCache`], without copying it.
    pub fn with_cache<T>(&mut self, pairing: Option<Pairing>, store: impl FnOnce(&HashCache) -> T) -> T {
        let (items, signatures) = (std::mem::take(&mut self.side.items), std::mem::take(&mut self.signatures));
        let cache = HashCache { pairing, items, signatures };
        let result = store(&cache);
        (self.side.items, self.signatures) = (cache.items, cache.signatures);
        result
    }

    pub fn dir(&mut self, path: &RelPath) -> io::Result<&Handle> {
        match &mut self.cursor {
            Some(cursor) => cursor,
            none => none.insert(DirCursor::new(Handle::open_physical(&self.path)?)),
        }
        .move_to(path)
    }

    /// Closes the open directories, since some may have been removed or replaced.
    pub fn close_dirs(&mut self) {
        self.cursor = None;
    }

    pub fn names(&mut self, dir: &RelPath) -> io::Result<Vec<CString>> {
        let mut names = Vec::new();
        self.dir(dir)?.list(|entry| names.push(entry.name))?;
        Ok(names)
    }

    pub fn stat(&mut self, path: &RelPath) -> io::Result<Inode> {
        let (dir, name) = path.split();
        self.dir(&dir)?.stat_child(name)
    }

    pub fn open(&mut self, path: &RelPath) -> io::Result<Handle> {
        let (dir, name) = path.split();
        self.dir(&dir)?.child(name)
    }

    /// Opens the content that is listed for a file.
    pub fn open_listed(&mut self, path: &RelPath) -> io::Result<File> {
        match self.substitutes.get(path) {
            Some(Substitute::Open(file)) => file.try_clone(),
            Some(Substitute::Path(file)) => File::open(file),
            None => self.open(path)?.reopen(OFlags::RDONLY),
        }
    }

    /// Reads one version of a file in the tree, as [`read_text`] does.
    pub fn read_text(&mut self, path: &RelPath, state: &PathState) -> Option<Vec<u8>> {
        read_text(state, || {
            let entry = self.open(path)?;
            if entry.inode().kind == FileKind::File {
                entry.reopen(OFlags::RDONLY)
            } else {
                Err(io::ErrorKind::NotFound.into())
            }
        })
    }

    /// Whether the inode shows that the cached item at index `at` is still valid.
    pub fn is_unchanged(&self, at: usize, inode: &Inode) -> bool {
        self.signatures.get(at) == Some(&hash_inode(inode))
    }

    pub fn is_cached(&self, at: usize, state: &PathState, signature: u64) -> bool {
        self.side.items[at].state == *state && self.signatures.get(at) == Some(&signature)
    }

    /// Returns an entry's state and signature. A file is hashed unless the cache has it with this inode.
    pub fn state_of(&self, dir: &Handle, name: &OsStr, path: &RelPath, inode: &Inode) -> io::Result<(PathState, u64)> {
        if let Some(at) = listing::position(self.items(), path).filter(|&at| self.is_unchanged(at, inode)) {
            return Ok((self.items()[at].state.clone(), self.signatures[at]));
        }
        let entry = dir.child(name)?;
        let signature = signature(entry.inode());
        Ok((read_state(&entry)?, signature))
    }

    /// Reads the state that a path has on disk now, or `None` if it is missing.
    pub fn current_state(&mut self, path: &RelPath) -> io::Result<Option<PathState>> {
        let mut read = || {
            let (parent, name) = path.split();
            let inode = self.dir(&parent)?.stat_child(name)?;
            let dir = self.dir(&parent)?.child(c".")?;
            self.state_of(&dir, name, path, &inode)
        };
        match read() {
            Ok((state, _)) => Ok(Some(state)),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub fn update(&mut self, mut updates: Vec<CacheUpdate>) {
        let (items, signatures) = (&mut self.side.items, &mut self.signatures);
        let cost = |update: &CacheUpdate| update.as_ref().map_or(0, |(item, _)| item.state.size());
        self.unsaved = updates.iter().map(cost).fold(self.unsaved, |sum, size| sum.saturating_add(size.max(OPEN_COST)));
        signatures.resize(items.len(), 0);
        // Most often a few files have changed, and no item has to move.
        updates.retain_mut(|update| {
            let Ok((item, signature)) = update else { return true };
            let Some(at) = listing::position(items, &item.path) else { return true };
            std::mem::swap(&mut items[at], item);
            signatures[at] = *signature;
            false
        });
        if !updates.is_empty() {
            let mut both: Vec<_> = std::mem::take(items).into_iter().zip(signatures.drain(..)).collect();
            listing::amend(&mut both, updates);
            (*items, *signatures) = both.into_iter().unzip();
        }
    }
}

/// Returns a key for one version of the content at one path.
pub fn content_key(path: &RelPath, state: &PathState) -> Hash {
    let mut hasher = blake3::Hasher::new();
    hasher.update(path.as_bytes());
    if let PathState::File { hash, is_executable, .. } = state {
        hasher.update(&[0, u8::from(*is_executable)]).update(hash);
    }
    listing::finish_hash(&hasher)
}
