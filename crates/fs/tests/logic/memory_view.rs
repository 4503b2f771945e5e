//! A file tree in memory, so that a test can give entries any owner, flag or mount.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::access::resolve::{Resolution, Resolved};
use boxhome_fs::{AbsPath, Acl, FileId, FileKind, Gid, IdMap, Inode, Mount, MountId, Scanner, Uid, View};

use crate::abs;

pub struct MemoryEntry {
    pub inode: Inode,
    pub mount: Mount,
    target: PathBuf,
}

#[derive(Default)]
pub struct MemoryView {
    entries: BTreeMap<AbsPath, MemoryEntry>,
    id_map: IdMap,
}

/// An inode whose gid is the same number as its uid.
pub fn inode(kind: FileKind, owner: u32, mode: u16) -> Inode {
    Inode {
        id: FileId { device: 0, inode: 0 },
        mount: MountId(0),
        kind,
        mode,
        uid: Uid(owner),
        gid: Gid(owner),
        nlink: 1,
        ctime: 0,
        mtime: 0,
        size: 0,
        immutable: false,
        append_only: false,
    }
}

impl MemoryView {
    pub fn new() -> Self {
        let mut view = Self::default();
        view.dir("/", 0, 0o755);
        view
    }

    pub fn dir(&mut self, path: &str, owner: u32, mode: u16) -> &mut MemoryEntry {
        self.add(path, inode(FileKind::Dir, owner, mode))
    }

    pub fn file(&mut self, path: &str, owner: u32, mode: u16) -> &mut MemoryEntry {
        self.add(path, inode(FileKind::File, owner, mode))
    }

    /// Adds a symlink that root owns.
    pub fn symlink(&mut self, path: &str, target: &str) {
        self.add(path, inode(FileKind::Symlink, 0, 0o777)).target = target.into();
    }

    /// Adds a directory that is the root of a new mount.
    pub fn mount_at(&mut self, path: &str, owner: u32, mode: u16) -> &mut Mount {
        let entry = self.dir(path, owner, mode);
        entry.inode.mount = MountId(entry.inode.id.inode);
        &mut entry.mount
    }

    pub fn resolve(&self, path: &str) -> Resolution {
        Resolved::resolve(self, &abs(path)).unwrap().resolution
    }

    fn add(&mut self, path: &str, mut inode: Inode) -> &mut MemoryEntry {
        let parent = abs(path).parent().map(|parent| &self.entries[&parent]);
        let mount = parent.map(|parent| parent.mount.clone()).unwrap_or_default();
        inode.mount = parent.map_or(MountId(0), |parent| parent.inode.mount);
        inode.id.inode = self.entries.len() as u64;
        self.entries.entry(abs(path)).or_insert(MemoryEntry { inode, mount, target: PathBuf::new() })
    }
}

impl View for MemoryView {
    type Node = AbsPath;

    fn root(&self) -> io::Result<AbsPath> {
        Ok(AbsPath::root())
    }

    fn child(&self, dir: &AbsPath, name: &OsStr) -> io::Result<AbsPath> {
        let path = if name == ".." { dir.parent().unwrap_or_else(AbsPath::root) } else { dir.join(name) };
        if self.entries.contains_key(&path) { Ok(path) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn inode(&self, node: &AbsPath) -> Inode {
        self.entries[node].inode
    }

    fn acl(&self, _: &AbsPath) -> Option<Acl> {
        None
    }

    fn mount(&self, node: &AbsPath) -> Arc<Mount> {
        Arc::new(self.entries[node].mount.clone())
    }

    fn symlink_target(&self, symlink: &AbsPath) -> io::Result<PathBuf> {
        Ok(self.entries[symlink].target.clone())
    }

    fn id_map(&self) -> &IdMap {
        &self.id_map
    }

    fn filesystem_at(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn selinux_label(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn list(&self, _: &AbsPath, _: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        unreachable!("the access model lists no directory")
    }

    fn read(&self, _: &AbsPath, _: u64) -> io::Result<Vec<u8>> {
        unreachable!("the access model reads no file")
    }

    fn scan<S: Scanner>(&self, _: &AbsPath, _: &AbsPath, _: S::State, _: &S) -> u64 {
        unreachable!("the access model scans no tree")
    }
}
