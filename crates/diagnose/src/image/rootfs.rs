//! Reads an unpacked root directory as an image. Symlinks are stored as text, so none leads to this machine's files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, Acl, Error, ErrorCode, FileId, FileKind, LiveView, ScanEntry, Scanner, View, lock, text};

use super::tree::{ImageNode, ImageTree, NodeBody, NodeMeta};

type LiveNode = <LiveView as View>::Node;

pub struct Rootfs {
    live: LiveView,
    top: LiveNode,
    /// The directories that the caller may not read.
    unreadable: HashSet<ImageNode>,
    /// The unreadable directories that a check tried to look into.
    needed: Mutex<BTreeSet<ImageNode>>,
}

#[derive(Default)]
struct RootfsScanState {
    tree: ImageTree,
    /// The first node of each file that has several hard links.
    first_names: HashMap<FileId, ImageNode>,
    symlinks: Vec<ImageNode>,
    unreadable: Vec<AbsPath>,
    failure: Option<String>,
}

struct RootfsScanner(Mutex<RootfsScanState>);

/// Returns whether a directory holds a root filesystem rather than the blobs of an image.
pub fn is_rootfs(path: &Path) -> bool {
    let has = |name| path.join(name).symlink_metadata().is_ok();
    !has("oci-layout") && ["etc", "usr", "bin"].into_iter().any(has)
}

impl Rootfs {
    pub fn read(title: &str, path: &Path) -> Result<(Self, ImageTree), Error> {
        let refuse = |why: String| ErrorCode::Io.error(format!("cannot read {title}: {why}"));
        let failed = |error: io::Error| refuse(format!("{}; see that the caller may", text::error_reason(&error)));
        let (live, path) = (LiveView::new(), AbsPath::root().join(path.canonicalize().map_err(failed)?));
        let top = Resolved::resolve(&live, &path).map_err(failed)?.node;
        let scanner = RootfsScanner(Mutex::default());
        live.scan(&top, &AbsPath::root(), ImageNode::ROOT, &scanner);
        let RootfsScanState { mut tree, symlinks, unreadable, failure, .. } = std::mem::take(&mut *lock(&scanner.0));
        failure.map_or(Ok(()), |why| Err(refuse(why)))?;

        let mut rootfs = Self { live, top, unreadable: HashSet::new(), needed: Mutex::default() };
        for symlink in symlinks {
            let target = rootfs.open(&tree.path(symlink)).and_then(|symlink| rootfs.live.symlink_target(&symlink));
            let target = tree.store_bytes(target.map_err(failed)?.as_os_str().as_bytes()).map_err(refuse)?;
            tree.meta_mut(symlink).body = NodeBody::Target(target);
        }
        for path in unreadable {
            // If an entry could not even be stat'ed, its parent counts as unreadable.
            let step = |node, name: &std::ffi::OsStr| tree.child(node, name.as_bytes()).ok_or(node);
            let (Ok(node) | Err(node)) = path.iter().skip(1).try_fold(ImageNode::ROOT, step);
            rootfs.unreadable.insert(node);
        }
        Ok((rootfs, tree))
    }

    /// Opens a path without following any symlink, even if the tree has changed since it was scanned.
    fn open(&self, path: &AbsPath) -> io::Result<LiveNode> {
        path.iter().skip(1).try_fold(Arc::clone(&self.top), |dir, name| self.live.child(&dir, name))
    }

    pub fn content(&self, path: &AbsPath, limit: u64) -> io::Result<Vec<u8>> {
        self.live.read(&self.open(path)?, limit)
    }

    pub fn record_access(&self, dir: ImageNode) {
        if self.unreadable.contains(&dir) {
            lock(&self.needed).insert(dir);
        }
    }

    pub fn needed_unreadable(&self) -> Vec<ImageNode> {
        lock(&self.needed).iter().copied().collect()
    }
}

impl Scanner for RootfsScanner {
    type State = ImageNode;

    fn visit(&self, entry: &impl ScanEntry, &dir: &ImageNode) -> Option<ImageNode> {
        let (inode, name) = (entry.inode(), entry.name().as_bytes());
        let acl = (inode.kind != FileKind::Symlink).then(|| entry.acl()).flatten();
        let is_virtual = inode.mount != entry.parent_inode().mount && entry.mount().is_some_and(|it| it.is_virtual());
        let RootfsScanState { tree, first_names, symlinks, failure, .. } = &mut *lock(&self.0);
        let mut add = || {
            let is_shared = inode.nlink > 1 && !inode.is_dir();
            if let Some(&first) = first_names.get(&inode.id).filter(|_| is_shared) {
                return tree.add_name(dir, name, tree.file_index(first));
            }
            let acl = tree.store_bytes(&acl.as_ref().map(Acl::to_xattr).unwrap_or_default())?;
            let meta = NodeMeta::new(inode.kind, inode.mode, (inode.uid, inode.gid), None);
            let node = tree.add(dir, name, NodeMeta { nlink: inode.nlink, size: inode.size, acl, ..meta })?;
            first_names.extend(is_shared.then_some((inode.id, node)));
            symlinks.extend((inode.kind == FileKind::Symlink).then_some(node));
            Ok(node)
        };
        let added = add().map_err(|why| *failure = Some(why)).ok();
        added.filter(|_| !is_virtual && failure.is_none())
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, _: &io::Error) {
        lock(&self.0).unreadable.push(path());
    }
}
