//! The `View` through which the checks read an image.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::{AbsPath, Acl, FileId, IdMap, Inode, Mount, MountId, ScanEntry, Scanner, View};

use super::Image;
use super::tree::{ImageNode, NodeBody};
use crate::program::{Interpreter, ProgramView};

const WRITABLE_MOUNT: MountId = MountId(0);
const READ_ONLY_MOUNT: MountId = MountId(1);

pub struct ImageView<'a> {
    pub image: &'a Image,
    /// If set, everything outside these trees appears to be on a read-only mount.
    writable: Option<HashSet<ImageNode>>,
    id_map: IdMap,
}

impl<'a> ImageView<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, writable: None, id_map: IdMap::default() }
    }

    /// Returns the view under a sandbox that allows changes only in the `writable` trees.
    pub fn confined(image: &'a Image, writable: HashSet<ImageNode>) -> Self {
        Self { writable: Some(writable), ..Self::new(image) }
    }

    /// Returns whether a node is one of `roots` or lies below one.
    pub fn is_within(&self, node: ImageNode, roots: &HashSet<ImageNode>) -> bool {
        self.image.tree.ancestors(node).any(|node| roots.contains(&node))
    }

    fn mount_id(&self, node: ImageNode) -> MountId {
        let is_writable = self.writable.as_ref().is_none_or(|roots| self.is_within(node, roots));
        if is_writable { WRITABLE_MOUNT } else { READ_ONLY_MOUNT }
    }

    fn children(&self, dir: ImageNode) -> impl Iterator<Item = ImageNode> {
        self.image.record_access(dir);
        self.image.tree.all_children(dir).filter(|&node| !self.image.tree.is_removed(node))
    }
}

impl View for ImageView<'_> {
    type Node = ImageNode;

    fn root(&self) -> io::Result<ImageNode> {
        Ok(ImageNode::ROOT)
    }

    fn child(&self, &dir: &ImageNode, name: &OsStr) -> io::Result<ImageNode> {
        if name == ".." {
            return Ok(self.image.tree.parent(dir));
        }
        self.image.record_access(dir);
        self.image.tree.child(dir, name.as_bytes()).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn inode(&self, &node: &ImageNode) -> Inode {
        let meta = self.image.tree.meta(node);
        Inode {
            id: FileId { device: 0, inode: self.image.tree.file_index(node).into() },
            mount: self.mount_id(node),
            kind: meta.kind,
            mode: meta.mode,
            uid: meta.uid,
            gid: meta.gid,
            nlink: meta.nlink,
            ctime: 0,
            mtime: 0,
            size: meta.size,
            immutable: false,
            append_only: false,
        }
    }

    fn acl(&self, &node: &ImageNode) -> Option<Acl> {
        Acl::parse(self.image.tree.bytes(self.image.tree.meta(node).acl))
    }

    fn mount(&self, &node: &ImageNode) -> Arc<Mount> {
        Arc::new(Mount { read_only: self.mount_id(node) == READ_ONLY_MOUNT, ..Mount::default() })
    }

    fn filesystem_at(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn selinux_label(&self, _: &ImageNode) -> Option<String> {
        None
    }

    fn symlink_target(&self, &symlink: &ImageNode) -> io::Result<PathBuf> {
        match self.image.tree.meta(symlink).body {
            NodeBody::Target(target) => Ok(OsStr::from_bytes(self.image.tree.bytes(target)).into()),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn list(&self, &dir: &ImageNode, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        self.children(dir).all(|node| each(self.image.tree.name(node)));
        Ok(())
    }

    fn read(&self, &file: &ImageNode, limit: u64) -> io::Result<Vec<u8>> {
        self.image.read(file, limit)
    }

    fn scan<S: Scanner>(&self, &top: &ImageNode, path: &AbsPath, state: S::State, scanner: &S) -> u64 {
        let (mut pending, mut count) = (vec![(top, state)], 0);
        while let Some((dir, state)) = pending.pop() {
            let parent = &self.inode(&dir);
            for node in self.children(dir) {
                let entry = ImageEntry { view: self, top: (top, path), node, inode: self.inode(&node), parent };
                let inner = scanner.visit(&entry, &state).filter(|_| entry.inode.is_dir());
                pending.extend(inner.map(|inner| (node, inner)));
                count += 1;
            }
        }
        count
    }

    fn id_map(&self) -> &IdMap {
        &self.id_map
    }
}

impl ProgramView for ImageView<'_> {
    fn knows_interpreters(&self) -> bool {
        true
    }

    fn interpreter(&self, &file: &ImageNode) -> Option<Interpreter> {
        self.image.interpreter(file)
    }

    fn record(&self, &file: &ImageNode, limit: u64) -> Option<Vec<u8>> {
        self.image.read_if_cheap(file, limit)
    }
}

struct ImageEntry<'a> {
    view: &'a ImageView<'a>,
    /// The node where the scan began, and the path by which it was reached.
    top: (ImageNode, &'a AbsPath),
    node: ImageNode,
    inode: Inode,
    parent: &'a Inode,
}

impl ScanEntry for ImageEntry<'_> {
    fn name(&self) -> &OsStr {
        self.view.image.tree.name(self.node)
    }

    fn inode(&self) -> &Inode {
        &self.inode
    }

    fn parent_inode(&self) -> &Inode {
        self.parent
    }

    fn path(&self) -> AbsPath {
        self.top.1.join(self.view.image.tree.path_below(self.top.0, self.node))
    }

    /// The full path is cheap enough, because an image's depth is limited.
    fn path_for_globs(&self) -> AbsPath {
        self.path()
    }

    fn acl(&self) -> Option<Acl> {
        self.view.acl(&self.node)
    }

    fn mount(&self) -> Option<Arc<Mount>> {
        Some(self.view.mount(&self.node))
    }
}
