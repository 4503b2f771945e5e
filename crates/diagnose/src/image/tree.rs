//! An in-memory file tree without file contents. Each entry takes about 80 bytes plus its name.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::iter;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use boxhome_fs::{AbsPath, FileKind, Gid, Uid};
use hashbrown::HashTable;

use super::limits::{self, MAX_DEPTH, MAX_ENTRIES, MAX_METADATA_BYTES};

/// One name in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageNode(NonZeroU32);

/// A range of the tree's byte storage.
#[derive(Clone, Copy, Default)]
pub struct ByteSpan {
    start: u32,
    length: u32,
}

/// The metadata of a file, which all its hard links share.
#[derive(Clone, Copy)]
pub struct NodeMeta {
    pub kind: FileKind,
    pub mode: u16,
    pub uid: Uid,
    pub gid: Gid,
    pub nlink: u32,
    pub size: u64,
    pub acl: ByteSpan,
    pub body: NodeBody,
    /// The layer that last set this metadata. `None` for an entry that comes from no layer.
    pub layer: Option<u16>,
}

/// A symlink's target, or the layer member that holds a file's content.
#[derive(Clone, Copy)]
pub enum NodeBody {
    None,
    Target(ByteSpan),
    Member { layer: u16, number: u32 },
}

struct NameRecord {
    parent: ImageNode,
    text: ByteSpan,
    file: u32,
    depth: u16,
    first_child: Option<ImageNode>,
    next_sibling: Option<ImageNode>,
    is_removed: bool,
    /// The last layer that contains this name.
    last_layer: Option<u16>,
}

pub struct ImageTree {
    names: Vec<NameRecord>,
    files: Vec<NodeMeta>,
    bytes: Vec<u8>,
    /// Finds a node by parent and name. The hasher is seeded randomly, so that no image can choose names that collide.
    table: HashTable<ImageNode>,
    hasher: RandomState,
    /// The number of lookups made so far while stacking layers.
    pub lookups: u64,
}

impl ImageNode {
    pub const ROOT: Self = Self(NonZeroU32::MIN);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl NodeMeta {
    pub fn new(kind: FileKind, mode: u16, (uid, gid): (Uid, Gid), layer: Option<u16>) -> Self {
        Self { kind, mode, uid, gid, nlink: 1, size: 0, acl: ByteSpan::default(), body: NodeBody::None, layer }
    }

    /// Returns the metadata that an engine gives a directory that no member describes.
    pub fn implied(layer: Option<u16>) -> Self {
        Self::new(FileKind::Dir, 0o755, (Uid::ROOT, Gid(0)), layer)
    }
}

impl ByteSpan {
    fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..][..self.length as usize]
    }
}

impl NameRecord {
    fn new(parent: ImageNode, text: ByteSpan, file: u32, depth: u16) -> Self {
        Self { parent, text, file, depth, first_child: None, next_sibling: None, is_removed: false, last_layer: None }
    }
}

impl Default for ImageTree {
    fn default() -> Self {
        Self {
            names: vec![NameRecord::new(ImageNode::ROOT, ByteSpan::default(), 0, 0)],
            files: vec![NodeMeta::implied(None)],
            bytes: Vec::new(),
            table: HashTable::new(),
            hasher: RandomState::new(),
            lookups: 0,
        }
    }
}

impl ImageTree {
    pub fn len(&self) -> usize {
        self.names.len() - 1
    }

    pub fn bytes(&self, span: ByteSpan) -> &[u8] {
        span.of(&self.bytes)
    }

    pub fn store_bytes(&mut self, bytes: &[u8]) -> Result<ByteSpan, String> {
        limits::check((self.bytes.len() + bytes.len()) as u64, MAX_METADATA_BYTES, "bytes of names and attributes")?;
        let span = ByteSpan { start: self.bytes.len() as u32, length: bytes.len() as u32 };
        self.bytes.extend_from_slice(bytes);
        Ok(span)
    }

    pub fn name(&self, node: ImageNode) -> &OsStr {
        OsStr::from_bytes(self.bytes(self.names[node.index()].text))
    }

    /// Returns a node's parent. The root is its own parent.
    pub fn parent(&self, node: ImageNode) -> ImageNode {
        self.names[node.index()].parent
    }

    /// Iterates over a node and then each directory above it.
    pub fn ancestors(&self, node: ImageNode) -> impl Iterator<Item = ImageNode> {
        iter::successors(Some(node), |&node| (node != ImageNode::ROOT).then(|| self.parent(node)))
    }

    pub fn path(&self, node: ImageNode) -> AbsPath {
        AbsPath::root().join(self.path_below(ImageNode::ROOT, node))
    }

    /// Returns the path of a node relative to its ancestor `top`.
    pub fn path_below(&self, top: ImageNode, node: ImageNode) -> PathBuf {
        let below: Vec<_> = self.ancestors(node).take_while(|&node| node != top).collect();
        below.into_iter().rev().map(|node| self.name(node)).collect()
    }

    /// Returns a number that is the same for all hard links to one file.
    pub fn file_index(&self, node: ImageNode) -> u32 {
        self.names[node.index()].file
    }

    pub fn meta(&self, node: ImageNode) -> &NodeMeta {
        &self.files[self.file_index(node) as usize]
    }

    pub fn meta_mut(&mut self, node: ImageNode) -> &mut NodeMeta {
        &mut self.files[self.names[node.index()].file as usize]
    }

    pub fn is_in_layer(&self, node: ImageNode, layer: u16) -> bool {
        self.names[node.index()].last_layer == Some(layer)
    }

    pub fn mark_in_layer(&mut self, node: ImageNode, layer: u16) {
        self.names[node.index()].last_layer = Some(layer);
    }

    pub fn child(&self, dir: ImageNode, name: &[u8]) -> Option<ImageNode> {
        let is_it = |node: &ImageNode| self.parent(*node) == dir && self.name(*node).as_bytes() == name;
        self.table.find(self.hasher.hash_one((dir, name)), is_it).copied()
    }

    /// Iterates over a directory's children, including the removed ones.
    pub fn all_children(&self, dir: ImageNode) -> impl Iterator<Item = ImageNode> {
        iter::successors(self.names[dir.index()].first_child, |node| self.names[node.index()].next_sibling)
    }

    pub fn is_removed(&self, node: ImageNode) -> bool {
        self.names[node.index()].is_removed
    }

    /// Adds a new file, replacing any entry with that name.
    pub fn add(&mut self, dir: ImageNode, name: &[u8], meta: NodeMeta) -> Result<ImageNode, String> {
        self.files.push(meta);
        self.add_name(dir, name, self.files.len() as u32 - 1)
    }

    /// Adds a name for an existing file, replacing any entry with that name.
    pub fn add_name(&mut self, dir: ImageNode, name: &[u8], file: u32) -> Result<ImageNode, String> {
        let depth = self.names[dir.index()].depth + 1;
        limits::check(usize::from(depth), MAX_DEPTH, "directories in one path")?;
        limits::check(self.len() as u64 + 1, MAX_ENTRIES, "entries")?;
        if let Some(former) = self.child(dir, name) {
            self.remove(former);
        }
        let (text, node) =
            (self.store_bytes(name)?, ImageNode(NonZeroU32::MIN.saturating_add(self.names.len() as u32)));
        let next_sibling = self.names[dir.index()].first_child.replace(node);
        self.names.push(NameRecord { next_sibling, ..NameRecord::new(dir, text, file, depth) });
        let hash = |node: &ImageNode| {
            let name = &self.names[node.index()];
            self.hasher.hash_one((name.parent, name.text.of(&self.bytes)))
        };
        self.table.insert_unique(hash(&node), node, hash);
        Ok(node)
    }

    /// Removes a node. Its descendants become unreachable, because a new directory with that name is another node.
    pub fn remove(&mut self, node: ImageNode) {
        let hash = self.hasher.hash_one((self.parent(node), self.name(node).as_bytes()));
        if let Ok(entry) = self.table.find_entry(hash, |&other| other == node) {
            entry.remove();
        }
        self.names[node.index()].is_removed = true;
    }
}
