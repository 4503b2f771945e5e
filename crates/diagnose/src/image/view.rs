//! The `View` through which the checks read an image.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::{AbsPath, Acl, FileId, IdMap, Inode, Mount, MountId, Scanner, Sighting, View};

use super::Image;
use super::tree::{Body, Node};

const OPEN: MountId = MountId(0);
const SHUT: MountId = MountId(1);

pub struct Mounted<'a> {
    image: &'a Image,
    /// If set, everything outside these trees appears to be on a read-only mount.
    writable: Option<HashSet<Node>>,
    id_map: IdMap,
}

impl<'a> Mounted<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self { image, writable: None, id_map: IdMap::default() }
    }

    /// Returns the view under a sandbox that allows changes only in the `writable` trees.
    pub fn confined(image: &'a Image, writable: HashSet<Node>) -> Self {
        Self { writable: Some(writable), ..Self::new(image) }
    }

    /// Returns whether a node is one of `roots` or lies below one.
    pub fn lies_in(&self, node: Node, tops: &HashSet<Node>) -> bool {
        self.image.tree.upwards(node).any(|node| tops.contains(&node))
    }

    fn mount_id(&self, node: Node) -> MountId {
        if self.writable.as_ref().is_none_or(|tops| self.lies_in(node, tops)) { OPEN } else { SHUT }
    }

    fn children(&self, folder: Node) -> impl Iterator<Item = Node> {
        self.image.note_look_into(folder);
        self.image.tree.children(folder)
    }
}

impl View for Mounted<'_> {
    type Node = Node;

    fn root(&self) -> io::Result<Node> {
        Ok(Node::ROOT)
    }

    fn child(&self, &folder: &Node, name: &OsStr) -> io::Result<Node> {
        if name == ".." {
            return Ok(self.image.tree.parent(folder));
        }
        self.image.note_look_into(folder);
        self.image.tree.child(folder, name.as_bytes()).ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    fn inode(&self, &node: &Node) -> Inode {
        let meta = self.image.tree.meta(node);
        Inode {
            id: FileId { device: 0, inode: self.image.tree.file(node).into() },
            mount: self.mount_id(node),
            kind: meta.kind,
            mode: meta.mode,
            uid: meta.uid,
            gid: meta.gid,
            links: meta.links,
            changed: 0,
            modified: 0,
            size: meta.size,
            immutable: false,
            append_only: false,
        }
    }

    fn acl(&self, &node: &Node) -> Option<Acl> {
        Acl::parse(self.image.tree.bytes(self.image.tree.meta(node).acl))
    }

    fn mount(&self, &node: &Node) -> Arc<Mount> {
        Arc::new(Mount { read_only: self.mount_id(node) == SHUT, ..Mount::default() })
    }

    fn filesystem_at(&self, _: &AbsPath) -> Option<String> {
        None
    }

    fn label(&self, _: &Node) -> Option<String> {
        None
    }

    fn link_target(&self, &link: &Node) -> io::Result<PathBuf> {
        match self.image.tree.meta(link).body {
            Body::Target(target) => Ok(OsStr::from_bytes(self.image.tree.bytes(target)).into()),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn list(&self, &folder: &Node, each: &mut dyn FnMut(&OsStr) -> bool) -> io::Result<()> {
        self.children(folder).all(|node| each(self.image.tree.name(node)));
        Ok(())
    }

    fn read(&self, &file: &Node, limit: u64) -> io::Result<Vec<u8>> {
        self.image.read(file, limit)
    }

    fn scan<S: Scanner>(&self, &top: &Node, path: &AbsPath, scope: S::Scope, scanner: &S) -> u64 {
        let (mut pending, mut count) = (vec![(top, scope)], 0);
        while let Some((folder, scope)) = pending.pop() {
            let folder_inode = self.inode(&folder);
            for node in self.children(folder) {
                let seen = Seen { view: self, top: (top, path), node, inode: self.inode(&node), folder: &folder_inode };
                let inner = scanner.look(&seen, &scope).filter(|_| seen.inode.is_folder());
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

struct Seen<'a> {
    view: &'a Mounted<'a>,
    /// The node where the scan began, and the path by which it was reached.
    top: (Node, &'a AbsPath),
    node: Node,
    inode: Inode,
    folder: &'a Inode,
}

impl Sighting for Seen<'_> {
    fn name(&self) -> &OsStr {
        self.view.image.tree.name(self.node)
    }

    fn inode(&self) -> &Inode {
        &self.inode
    }

    fn folder(&self) -> &Inode {
        self.folder
    }

    fn path(&self) -> AbsPath {
        let tree = &self.view.image.tree;
        let below: Vec<_> = tree.upwards(self.node).take_while(|&node| node != self.top.0).collect();
        self.top.1.join(below.into_iter().rev().map(|node| tree.name(node)).collect::<PathBuf>())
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
