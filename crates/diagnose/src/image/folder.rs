//! Reads an unpacked root directory as an image. Symlinks are stored as text, so none leads to this machine's files.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use boxhome_fs::access::trail::Reached;
use boxhome_fs::{AbsPath, Acl, Error, ErrorCode, FileId, Kind, Live, Scanner, Sighting, View, lock, text};

use super::tree::{Body, Meta, Node, Tree};

type Handle = <Live as View>::Node;

pub struct RootFolder {
    live: Live,
    top: Handle,
    /// The directories that the caller may not read.
    closed: HashSet<Node>,
    /// The unreadable directories that a check tried to look into.
    missed: Mutex<BTreeSet<Node>>,
}

#[derive(Default)]
struct Filling {
    /// The first node of each file that has several hard links.
    first_names: HashMap<FileId, Node>,
    links: Vec<Node>,
    closed: Vec<AbsPath>,
    failure: Option<String>,
}

struct Filler(Mutex<(Tree, Filling)>);

/// Returns whether a directory holds a root filesystem rather than the blobs of an image.
pub fn is_root(path: &Path) -> bool {
    let has = |name| path.join(name).symlink_metadata().is_ok();
    !has("oci-layout") && ["etc", "usr", "bin"].into_iter().any(has)
}

impl RootFolder {
    pub fn read(title: &str, path: &Path) -> Result<(Self, Tree), Error> {
        let refuse = |why: String| ErrorCode::Io.because(format!("cannot read {title}: {why}"));
        let failed = |error: io::Error| refuse(format!("{}; see that the caller may", text::reason(&error)));
        let (live, path) = (Live::new(), AbsPath::root().join(path.canonicalize().map_err(failed)?));
        let top = Reached::resolve(&live, &path).map_err(failed)?.node;
        let filler = Filler(Mutex::new((Tree::new(), Filling::default())));
        live.scan(&top, &AbsPath::root(), Node::ROOT, &filler);
        let (mut tree, filling) = std::mem::replace(&mut *lock(&filler.0), (Tree::new(), Filling::default()));
        filling.failure.map_or(Ok(()), |why| Err(refuse(why)))?;

        let mut folder = Self { live, top, closed: HashSet::new(), missed: Mutex::default() };
        for link in filling.links {
            let target = folder.open(&tree.path(link)).and_then(|link| folder.live.link_target(&link));
            let target: PathBuf = target.map_err(failed)?;
            tree.meta_mut(link).body = Body::Target(tree.keep(target.as_os_str().as_bytes()).map_err(refuse)?);
        }
        for path in filling.closed {
            // If an entry could not even be stat'ed, its parent counts as unreadable.
            let step = |node, name: &std::ffi::OsStr| tree.child(node, name.as_bytes()).ok_or(node);
            let (Ok(node) | Err(node)) = path.iter().skip(1).try_fold(Node::ROOT, step);
            folder.closed.insert(node);
        }
        Ok((folder, tree))
    }

    /// Opens a path without following any symlink, even if the tree has changed since it was scanned.
    fn open(&self, path: &AbsPath) -> io::Result<Handle> {
        path.iter().skip(1).try_fold(Arc::clone(&self.top), |folder, name| self.live.child(&folder, name))
    }

    pub fn content(&self, path: &AbsPath, limit: u64) -> io::Result<Vec<u8>> {
        self.live.read(&self.open(path)?, limit)
    }

    pub fn note_look_into(&self, folder: Node) {
        if self.closed.contains(&folder) {
            lock(&self.missed).insert(folder);
        }
    }

    pub fn missed(&self) -> Vec<Node> {
        lock(&self.missed).iter().copied().collect()
    }
}

impl Scanner for Filler {
    type Scope = Node;

    fn look(&self, entry: &impl Sighting, &folder: &Node) -> Option<Node> {
        let (inode, name) = (entry.inode(), entry.name().as_bytes());
        let acl = (inode.kind != Kind::Link).then(|| entry.acl()).flatten();
        let is_virtual = inode.mount != entry.folder().mount && entry.mount().is_some_and(|mount| mount.is_virtual());
        let (tree, filling) = &mut *lock(&self.0);
        let mut add = || {
            let is_shared = inode.links > 1 && !inode.is_folder();
            if let Some(&first) = filling.first_names.get(&inode.id).filter(|_| is_shared) {
                return tree.add_name(folder, name, tree.file(first));
            }
            let acl = tree.keep(&acl.as_ref().map(Acl::to_attribute).unwrap_or_default())?;
            let meta = Meta::new(inode.kind, inode.mode, (inode.uid, inode.gid), None);
            let node = tree.add(folder, name, Meta { links: inode.links, size: inode.size, acl, ..meta })?;
            filling.first_names.extend(is_shared.then_some((inode.id, node)));
            filling.links.extend((inode.kind == Kind::Link).then_some(node));
            Ok(node)
        };
        let added = add().map_err(|why| filling.failure = Some(why)).ok();
        added.filter(|_| !is_virtual && filling.failure.is_none())
    }

    fn unreadable(&self, path: &dyn Fn() -> AbsPath, _: &io::Error) {
        lock(&self.0).1.closed.push(path());
    }
}
