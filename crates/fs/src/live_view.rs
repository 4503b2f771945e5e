//! The running system as a [`View`].

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::OFlags;

use crate::mounts::{self, MountEntry};
use crate::walk::{Visitor, walk};
use crate::walk_entry::WalkEntry;
use crate::{AbsPath, Acl, Handle, IdMap, IdRange, Inode, Mount, ScanEntry, Scanner, View};

/// The file tree of the running system, as this process or another one sees it.
pub struct LiveView {
    id_map: IdMap,
    /// Set if the view shows another process's root and mounts.
    foreign: Option<ForeignRoot>,
}

/// Another process's root and mounts.
pub struct ForeignRoot {
    pub root: Arc<Handle>,
    pub mounts: Vec<MountEntry>,
    /// Mount points that must not be entered, because their FUSE servers may be waiting for this process.
    pub blocked_mounts: Vec<AbsPath>,
}

impl ForeignRoot {
    fn child(&self, dir: &Arc<Handle>, name: &OsStr) -> io::Result<Arc<Handle>> {
        if name == ".." && dir.inode().is_same(self.root.inode()) {
            return Ok(Arc::clone(dir));
        }
        let is_this_child = |point: &AbsPath| {
            let ends_alike = |path: PathBuf| path.join(name).ends_with(point.strip_prefix("/").unwrap_or(point));
            point.file_name() == Some(name) && fs::read_link(dir.fd_path()).is_ok_and(ends_alike)
        };
        let is_blocked = self.blocked_mounts.iter().any(is_this_child);
        if is_blocked { Err(io::ErrorKind::Deadlock.into()) } else { dir.child(name).map(Arc::new) }
    }
}

impl LiveView {
    #[expect(clippy::new_without_default, reason = "it reads /proc")]
    pub fn new() -> Self {
        let range = |line: &str| {
            let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
            Some(IdRange { inside: numbers.next()??, outside: numbers.next()??, count: numbers.next()?? })
        };
        let identity = IdRange { inside: 0, outside: 0, count: u32::MAX };
        let text = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let id_map = IdMap(text.lines().filter_map(range).filter(|range| *range != identity).collect());
        Self { id_map, foreign: None }
    }

    /// Returns the tree as another process sees it. Owners still appear as in this process's user namespace.
    pub fn of_process(foreign: ForeignRoot) -> Self {
        Self { foreign: Some(foreign), ..Self::new() }
    }

    pub fn mounts(&self) -> &[MountEntry] {
        self.foreign.as_ref().map_or_else(|| &*mounts::MOUNT_TABLE, |foreign| &foreign.mounts)
    }
}

impl View for LiveView {
    type Node = Arc<Handle>;

    fn root(&self) -> io::Result<Self::Node> {
        self.foreign.as_ref().map_or_else(|| Handle::root().map(Arc::new), |foreign| Ok(Arc::clone(&foreign.root)))
    }

    fn child(&self, dir: &Self::Node, name: &OsStr) -> io::Result<Self::Node> {
        self.foreign.as_ref().map_or_else(|| dir.child(name).map(Arc::new), |foreign| foreign.child(dir, name))
    }

    fn inode(&self, node: &Self::Node) -> Inode {
        node.inode_with_flags()
    }

    fn acl(&self, node: &Self::Node) -> Option<Acl> {
        node.acl()
    }

    fn mount(&self, node: &Self::Node) -> Arc<Mount> {
        let mut mount = node.mount();
        if let Some(record) = self.mounts().iter().find(|record| record.id == node.inode().mount) {
            (mount.filesystem, mount.source) = (record.filesystem.clone(), Some(record.source.clone()));
        }
        Arc::new(mount)
    }

    fn filesystem_at(&self, path: &AbsPath) -> Option<String> {
        self.mounts().iter().rfind(|record| record.mount_point == *path).map(|record| record.filesystem.clone())
    }

    fn selinux_label(&self, node: &Self::Node) -> Option<String> {
        let label = node.xattr("security.selinux").ok()??;
        Some(String::from_utf8_lossy(&label).trim_end_matches('\0').into())
    }

    fn symlink_target(&self, symlink: &Self::Node) -> io::Result<PathBuf> {
        symlink.symlink_target()
    }

    fn list(&self, dir: &Self::Node, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        let listing = dir.open_listing()?;
        while let Some(entries) = listing.list_batch()? {
            if !entries.iter().all(|entry| each(OsStr::from_bytes(entry.name.to_bytes()))) {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, file: &Self::Node, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        file.reopen(OFlags::RDONLY)?.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn scan<S: Scanner>(&self, dir: &Self::Node, path: &AbsPath, state: S::State, scanner: &S) -> u64 {
        walk(dir, path, state, &ScanVisitor(scanner))
    }

    fn id_map(&self) -> &IdMap {
        &self.id_map
    }
}

struct ScanVisitor<'a, S>(&'a S);

impl<S: Scanner> Visitor for ScanVisitor<'_, S> {
    type State = S::State;

    fn visit_dir(&self, entry: &WalkEntry<'_, S::State>, _: &Handle) -> Option<S::State> {
        self.0.visit(entry, &entry.dir.state)
    }

    fn visit_file(&self, entry: &WalkEntry<'_, S::State>) {
        self.0.visit(entry, &entry.dir.state);
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        self.0.unreadable(path, error);
    }
}

impl<S> ScanEntry for WalkEntry<'_, S> {
    fn name(&self) -> &OsStr {
        self.name()
    }

    fn inode(&self) -> &Inode {
        &self.inode
    }

    fn parent_inode(&self) -> &Inode {
        &self.dir.inode
    }

    fn path(&self) -> AbsPath {
        self.path()
    }

    fn path_for_globs(&self) -> AbsPath {
        self.path_for_globs()
    }

    fn acl(&self) -> Option<Acl> {
        Acl::parse(&self.dir_handle.child_xattr(self.name(), Acl::XATTR).ok()??)
    }

    fn mount(&self) -> Option<Arc<Mount>> {
        Some(Arc::new(self.dir_handle.child(self.name()).ok()?.mount()))
    }
}
