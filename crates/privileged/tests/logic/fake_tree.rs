//! A file tree in memory, in which any owner and mount can be set up without root.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::{AbsPath, Acl, FileId, FileKind, Gid, IdMap, Inode, Mount, MountId, Scanner, Uid, View};
use rustix::io::Errno;

pub fn path(path: &str) -> AbsPath {
    AbsPath::new(path).unwrap()
}

struct FakeEntry {
    inode: Inode,
    target: PathBuf,
}

#[derive(Default)]
pub struct FakeTree {
    entries: BTreeMap<AbsPath, FakeEntry>,
    mounts: BTreeMap<AbsPath, Mount>,
    /// A path that cannot be opened for lack of descriptors.
    pub exhausted_at: Option<AbsPath>,
    id_map: IdMap,
}

impl FakeTree {
    /// Adds an entry, and any missing parent as a directory of root's.
    pub fn add(mut self, at: &str, kind: FileKind, uid: u32, mode: u16) -> Self {
        if let Some(parent) = path(at).parent().filter(|parent| !self.entries.contains_key(parent)) {
            self = self.dir(parent.to_str().unwrap(), 0);
        }
        let inode = Inode {
            id: FileId { device: 1, inode: self.entries.len() as u64 },
            mount: MountId(0),
            kind,
            mode,
            uid: Uid(uid),
            gid: Gid(uid),
            nlink: 1,
            ctime: 0,
            mtime: 0,
            size: 0,
            immutable: false,
            append_only: false,
        };
        assert!(self.entries.insert(path(at), FakeEntry { inode, target: PathBuf::new() }).is_none(), "{at}");
        self
    }

    pub fn dir(self, at: &str, uid: u32) -> Self {
        self.add(at, FileKind::Dir, uid, 0o755)
    }

    /// Adds a symlink that root owns.
    pub fn symlink(self, at: &str, target: &str) -> Self {
        let mut tree = self.add(at, FileKind::Symlink, 0, 0o777);
        tree.entries.get_mut(&path(at)).unwrap().target = target.into();
        tree
    }

    /// Adds a directory of root's that is a mount point.
    pub fn mounted(mut self, at: &str, mount: Mount) -> Self {
        self.mounts.insert(path(at), mount);
        self.dir(at, 0)
    }

    fn mount_point(&self, node: &AbsPath) -> Option<&AbsPath> {
        self.mounts.keys().rfind(|point| node.starts_with(point))
    }
}

impl View for FakeTree {
    type Node = AbsPath;

    fn root(&self) -> io::Result<AbsPath> {
        Ok(AbsPath::root())
    }

    fn child(&self, dir: &AbsPath, name: &OsStr) -> io::Result<AbsPath> {
        let child = if name == ".." { dir.parent().unwrap_or_else(AbsPath::root) } else { dir.join(name) };
        if self.exhausted_at.as_ref() == Some(&child) {
            return Err(Errno::MFILE.into());
        }
        if self.entries.contains_key(&child) { Ok(child) } else { Err(Errno::NOENT.into()) }
    }

    fn inode(&self, node: &AbsPath) -> Inode {
        let mount = self.mount_point(node).map_or(0, |point| self.entries[point].inode.id.inode);
        Inode { mount: MountId(mount), ..self.entries[node].inode }
    }

    fn acl(&self, _: &AbsPath) -> Option<Acl> {
        None
    }

    fn mount(&self, node: &AbsPath) -> Arc<Mount> {
        Arc::new(self.mount_point(node).map(|point| self.mounts[point].clone()).unwrap_or_default())
    }

    fn filesystem_at(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn selinux_label(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn symlink_target(&self, symlink: &AbsPath) -> io::Result<PathBuf> {
        Ok(self.entries[symlink].target.clone())
    }

    fn list(&self, dir: &AbsPath, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        let children = self.entries.keys().filter(|entry| entry.parent().as_ref() == Some(dir));
        children.filter_map(|child| child.file_name()).all(each);
        Ok(())
    }

    fn read(&self, _: &AbsPath, _: u64) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn scan<S: Scanner>(&self, _: &AbsPath, _: &AbsPath, _: S::State, _: &S) -> u64 {
        unreachable!("the scope scans no tree")
    }

    fn id_map(&self) -> &IdMap {
        &self.id_map
    }
}
