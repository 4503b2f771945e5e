//! The running system as a [`View`].

use std::ffi::OsStr;
use std::fs;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::OFlags;

use crate::entry::Entry;
use crate::handle::Handle;
use crate::id::{IdMap, IdRange};
use crate::mounts::{self, Record};
use crate::name::AbsPath;
use crate::view::{Acl, Inode, Mount, Scanner, Sighting, View};
use crate::walk::{Visitor, walk};

/// The file tree of the running system, as this process or another one sees it.
pub struct Live {
    id_map: IdMap,
    /// Set if the view shows another process's root and mounts.
    elsewhere: Option<Elsewhere>,
}

/// Another process's root and mounts.
pub struct Elsewhere {
    pub root: Arc<Handle>,
    pub mounts: Vec<Record>,
    /// Mount points that must not be entered, because their FUSE servers may be waiting for this process.
    pub closed: Vec<AbsPath>,
}

impl Elsewhere {
    fn child(&self, folder: &Arc<Handle>, name: &OsStr) -> io::Result<Arc<Handle>> {
        if name == ".." && folder.inode().is_same(self.root.inode()) {
            return Ok(Arc::clone(folder));
        }
        let is_this = |point: &AbsPath| {
            let ends_alike = |here: PathBuf| here.join(name).ends_with(point.strip_prefix("/").unwrap_or(point));
            point.file_name() == Some(name) && fs::read_link(folder.alias()).is_ok_and(ends_alike)
        };
        match self.closed.iter().any(is_this) {
            true => Err(io::ErrorKind::Deadlock.into()),
            false => folder.child(name).map(Arc::new),
        }
    }
}

impl Live {
    pub fn new() -> Self {
        let range = |line: &str| {
            let mut numbers = line.split_whitespace().map(|number| number.parse().ok());
            Some(IdRange { inside: numbers.next()??, outside: numbers.next()??, count: numbers.next()?? })
        };
        let whole = IdRange { inside: 0, outside: 0, count: u32::MAX };
        let text = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let id_map = IdMap(text.lines().filter_map(range).filter(|range| *range != whole).collect());
        Self { id_map, elsewhere: None }
    }

    /// Returns the tree as another process sees it. Owners still appear as in this process's user namespace.
    pub fn at(elsewhere: Elsewhere) -> Self {
        Self { elsewhere: Some(elsewhere), ..Self::new() }
    }

    pub fn mounts(&self) -> &[Record] {
        self.elsewhere.as_ref().map_or_else(|| &*mounts::TABLE, |elsewhere| &elsewhere.mounts)
    }
}

impl View for Live {
    type Node = Arc<Handle>;

    fn root(&self) -> io::Result<Self::Node> {
        self.elsewhere
            .as_ref()
            .map_or_else(|| Handle::root().map(Arc::new), |elsewhere| Ok(Arc::clone(&elsewhere.root)))
    }

    fn child(&self, folder: &Self::Node, name: &OsStr) -> io::Result<Self::Node> {
        self.elsewhere.as_ref().map_or_else(|| folder.child(name).map(Arc::new), |there| there.child(folder, name))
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
        self.mounts().iter().rfind(|record| record.point == *path).map(|record| record.filesystem.clone())
    }

    fn label(&self, node: &Self::Node) -> Option<String> {
        let label = node.attribute("security.selinux").ok()??;
        Some(String::from_utf8_lossy(&label).trim_end_matches('\0').into())
    }

    fn link_target(&self, link: &Self::Node) -> io::Result<PathBuf> {
        link.link_target()
    }

    fn list(&self, folder: &Self::Node, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        let listing = folder.for_listing()?;
        while let Some(entries) = listing.list_some()? {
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

    fn scan<S: Scanner>(&self, folder: &Self::Node, path: &AbsPath, scope: S::Scope, scanner: &S) -> u64 {
        walk(folder, path, scope, &Scan(scanner))
    }

    fn id_map(&self) -> &IdMap {
        &self.id_map
    }
}

struct Scan<'a, S>(&'a S);

impl<S: Scanner> Visitor for Scan<'_, S> {
    type State = S::Scope;

    fn folder(&self, entry: &Entry<'_, S::Scope>, _: &Handle) -> Option<S::Scope> {
        self.0.look(entry, &entry.folder.state)
    }

    fn file(&self, entry: &Entry<'_, S::Scope>) {
        self.0.look(entry, &entry.folder.state);
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error) {
        self.0.unreadable(path, error);
    }
}

impl<S> Sighting for Entry<'_, S> {
    fn name(&self) -> &OsStr {
        self.name()
    }

    fn inode(&self) -> &Inode {
        &self.inode
    }

    fn folder(&self) -> &Inode {
        &self.folder.inode
    }

    fn path(&self) -> AbsPath {
        self.path()
    }

    fn path_for_globs(&self) -> AbsPath {
        self.path_for_globs()
    }

    fn acl(&self) -> Option<Acl> {
        Acl::parse(&self.folder_handle.attribute_of(self.name(), Acl::ATTRIBUTE).ok()??)
    }

    fn mount(&self) -> Option<Arc<Mount>> {
        Some(Arc::new(self.folder_handle.child(self.name()).ok()?.mount()))
    }
}
