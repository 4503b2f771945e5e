//! An in-memory file tree without file contents. Each entry takes about 80 bytes plus its name.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::iter;
use std::num::NonZeroU32;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use boxhome_fs::{AbsPath, Gid, Kind, Uid};
use hashbrown::HashTable;

use super::bounds::{self, MOST_DEPTH, MOST_ENTRIES, MOST_METADATA_BYTES};

/// One name in the tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(NonZeroU32);

/// A range of the tree's byte storage.
#[derive(Clone, Copy, Default)]
pub struct Span {
    start: u32,
    length: u32,
}

/// The metadata of a file, which all its hard links share.
#[derive(Clone, Copy)]
pub struct Meta {
    pub kind: Kind,
    pub mode: u16,
    pub uid: Uid,
    pub gid: Gid,
    pub links: u32,
    pub size: u64,
    pub acl: Span,
    pub body: Body,
    /// The layer that last set this metadata. `None` for an entry that comes from no layer.
    pub layer: Option<u16>,
}

/// A symlink's target, or the layer member that holds a file's content.
#[derive(Clone, Copy)]
pub enum Body {
    None,
    Target(Span),
    Member { layer: u16, number: u32 },
}

struct Name {
    parent: Node,
    text: Span,
    file: u32,
    depth: u16,
    first_child: Option<Node>,
    next_sibling: Option<Node>,
    is_removed: bool,
    /// The last layer that contains this name.
    seen_in: Option<u16>,
}

pub struct Tree {
    names: Vec<Name>,
    files: Vec<Meta>,
    bytes: Vec<u8>,
    /// Finds a node by parent and name. The hasher is seeded randomly, so that no image can choose names that collide.
    table: HashTable<Node>,
    keys: RandomState,
    /// The number of lookups made so far while stacking layers.
    pub lookups: u64,
}

impl Node {
    pub const ROOT: Self = Self(NonZeroU32::MIN);

    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl Meta {
    pub fn new(kind: Kind, mode: u16, (uid, gid): (Uid, Gid), layer: Option<u16>) -> Self {
        Self { kind, mode, uid, gid, links: 1, size: 0, acl: Span::default(), body: Body::None, layer }
    }

    /// Returns the metadata that an engine gives a directory that no member describes.
    pub fn implied(layer: Option<u16>) -> Self {
        Self::new(Kind::Folder, 0o755, (Uid::ROOT, Gid(0)), layer)
    }
}

impl Span {
    fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..][..self.length as usize]
    }
}

impl Name {
    fn new(parent: Node, text: Span, file: u32, depth: u16) -> Self {
        Self { parent, text, file, depth, first_child: None, next_sibling: None, is_removed: false, seen_in: None }
    }
}

impl Tree {
    pub fn new() -> Self {
        Self {
            names: vec![Name::new(Node::ROOT, Span::default(), 0, 0)],
            files: vec![Meta::implied(None)],
            bytes: Vec::new(),
            table: HashTable::new(),
            keys: RandomState::new(),
            lookups: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.names.len() - 1
    }

    pub fn bytes(&self, span: Span) -> &[u8] {
        span.of(&self.bytes)
    }

    pub fn keep(&mut self, bytes: &[u8]) -> Result<Span, String> {
        if (self.bytes.len() + bytes.len()) as u64 > MOST_METADATA_BYTES {
            return Err(bounds::past(MOST_METADATA_BYTES, "bytes of names and attributes"));
        }
        let span = Span { start: self.bytes.len() as u32, length: bytes.len() as u32 };
        self.bytes.extend_from_slice(bytes);
        Ok(span)
    }

    pub fn name(&self, node: Node) -> &OsStr {
        OsStr::from_bytes(self.bytes(self.names[node.index()].text))
    }

    /// Returns a node's parent. The root is its own parent.
    pub fn parent(&self, node: Node) -> Node {
        self.names[node.index()].parent
    }

    /// Iterates over a node and then each directory above it.
    pub fn upwards(&self, node: Node) -> impl Iterator<Item = Node> {
        iter::successors(Some(node), |&node| (node != Node::ROOT).then(|| self.parent(node)))
    }

    pub fn path(&self, node: Node) -> AbsPath {
        let names: Vec<_> = self.upwards(node).map(|node| self.name(node)).collect();
        AbsPath::root().join(names.into_iter().rev().collect::<PathBuf>())
    }

    /// Returns a number that is the same for all hard links to one file.
    pub fn file(&self, node: Node) -> u32 {
        self.names[node.index()].file
    }

    pub fn meta(&self, node: Node) -> &Meta {
        &self.files[self.file(node) as usize]
    }

    pub fn meta_mut(&mut self, node: Node) -> &mut Meta {
        &mut self.files[self.names[node.index()].file as usize]
    }

    pub fn is_in(&self, node: Node, layer: u16) -> bool {
        self.names[node.index()].seen_in == Some(layer)
    }

    pub fn mark(&mut self, node: Node, layer: u16) {
        self.names[node.index()].seen_in = Some(layer);
    }

    pub fn child(&self, folder: Node, name: &[u8]) -> Option<Node> {
        let is_it = |node: &Node| self.parent(*node) == folder && self.name(*node).as_bytes() == name;
        self.table.find(self.keys.hash_one((folder, name)), is_it).copied()
    }

    /// Iterates over a directory's children, including the removed ones.
    pub fn all_children(&self, folder: Node) -> impl Iterator<Item = Node> {
        iter::successors(self.names[folder.index()].first_child, |node| self.names[node.index()].next_sibling)
    }

    pub fn is_removed(&self, node: Node) -> bool {
        self.names[node.index()].is_removed
    }

    pub fn children(&self, folder: Node) -> impl Iterator<Item = Node> {
        self.all_children(folder).filter(|&node| !self.is_removed(node))
    }

    /// Adds a new file, replacing any entry with that name.
    pub fn add(&mut self, folder: Node, name: &[u8], meta: Meta) -> Result<Node, String> {
        self.files.push(meta);
        self.add_name(folder, name, self.files.len() as u32 - 1)
    }

    /// Adds a name for an existing file, replacing any entry with that name.
    pub fn add_name(&mut self, folder: Node, name: &[u8], file: u32) -> Result<Node, String> {
        let depth = self.names[folder.index()].depth + 1;
        if usize::from(depth) > MOST_DEPTH {
            return Err(bounds::past(MOST_DEPTH as u64, "folders in one path"));
        }
        if self.len() as u64 >= MOST_ENTRIES {
            return Err(bounds::past(MOST_ENTRIES, "entries"));
        }
        if let Some(former) = self.child(folder, name) {
            self.remove(former);
        }
        let (text, node) = (self.keep(name)?, Node(NonZeroU32::MIN.saturating_add(self.names.len() as u32)));
        let next_sibling = self.names[folder.index()].first_child.replace(node);
        self.names.push(Name { next_sibling, ..Name::new(folder, text, file, depth) });
        let hash = |node: &Node| {
            let name = &self.names[node.index()];
            self.keys.hash_one((name.parent, name.text.of(&self.bytes)))
        };
        self.table.insert_unique(hash(&node), node, hash);
        Ok(node)
    }

    /// Removes a node. Its descendants become unreachable, because a new directory with that name is another node.
    pub fn remove(&mut self, node: Node) {
        let hash = self.keys.hash_one((self.parent(node), self.name(node).as_bytes()));
        if let Ok(entry) = self.table.find_entry(hash, |&other| other == node) {
            entry.remove();
        }
        self.names[node.index()].is_removed = true;
    }
}
