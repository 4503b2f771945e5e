//! Resolves a path one component at a time, as the kernel does, and records every entry on the way.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{io, iter};

use crate::{AbsPath, Acl, FileKind, Inode, Mount, View, last_component};

/// The kernel's limit on the symlinks followed in one resolution.
pub const MAX_SYMLINKS: usize = 40;
/// Without this limit, a user could make every resolution slow with forty symlinks of 4 KB each.
const MAX_SYMLINK_COMPONENTS: usize = 1024;

/// One entry that a resolution passed through.
#[derive(Clone, Debug)]
pub struct PathStep {
    pub name: OsString,
    /// The index of the parent directory's step. Only `/` has none.
    pub parent: Option<usize>,
    pub inode: Inode,
    pub acl: Option<Acl>,
    pub mount: Arc<Mount>,
    pub symlink_target: Option<PathBuf>,
    /// Whether a name was looked up in this directory, which requires search permission.
    pub is_searched: bool,
}

/// How a resolution ended.
#[derive(Clone, Debug)]
pub enum ResolveEnd {
    /// Every component exists.
    Found,
    /// A component does not exist. If it came from a symlink's target, `dangling` is the index of that symlink's step.
    Missing { dangling: Option<usize> },
    /// There are too many symlinks. Holds the index of the first symlink's step.
    Loop(usize),
    /// The path continues below an entry that is not a directory.
    NotDir,
    /// A lookup failed for another reason, such as a lack of permission.
    Unreadable(Arc<io::Error>),
}

/// The record of resolving one path. It holds no descriptors, so it is cheap to keep many.
#[derive(Clone, Debug)]
pub struct Resolution {
    /// The entries in the order that they were visited. The first is `/`.
    pub steps: Vec<PathStep>,
    /// The index of the step where resolution ended: the entry itself, or the last entry reached.
    pub last_index: usize,
    pub end: ResolveEnd,
    /// The components that were not reached.
    pub unresolved: Vec<OsString>,
}

/// A [`Resolution`] together with its last entry, which is still open.
#[derive(Clone, Debug)]
pub struct Resolved<N> {
    pub resolution: Resolution,
    pub node: N,
}

impl<N> Deref for Resolved<N> {
    type Target = Resolution;

    fn deref(&self) -> &Resolution {
        &self.resolution
    }
}

impl<N: Clone> Resolved<N> {
    /// Resolves `path`, following every symlink, including one in the last component.
    pub fn resolve(view: &impl View<Node = N>, path: &AbsPath) -> io::Result<Self> {
        let node = view.root()?;
        let root = PathStep {
            name: "/".into(),
            parent: None,
            inode: view.inode(&node),
            acl: view.acl(&node),
            mount: view.mount(&node),
            symlink_target: None,
            is_searched: false,
        };
        let resolution = Resolution { steps: vec![root], last_index: 0, end: ResolveEnd::Found, unresolved: vec![] };
        Ok(Self { resolution, node }.join(view, path))
    }

    /// Resolves `path` starting from where this resolution ended.
    pub fn join(&self, view: &impl View<Node = N>, path: impl AsRef<Path>) -> Self {
        let Self { mut resolution, mut node } = self.clone();
        // Each component still to resolve, with the step of the symlink whose target it came from.
        let mut pending: VecDeque<_> = components(path.as_ref()).map(|name| (name, None)).collect();
        if path.as_ref().is_absolute() && resolution.last_index != 0 {
            (resolution.end, resolution.unresolved) = (ResolveEnd::Found, Vec::new());
            pending.push_front(("/".into(), None));
        }
        let (mut symlinks, mut symlink_components, mut has_dot) = (Vec::new(), 0, ends_in_dot(path.as_ref()));
        while resolution.is_found()
            && let Some((name, from_symlink)) = pending.pop_front()
        {
            match resolution.advance(view, &mut node, &name) {
                Ok(None) => {}
                Ok(Some(target)) => {
                    let symlink = resolution.steps.len() - 1;
                    symlinks.push(symlink);
                    symlink_components += components(&target).count();
                    if symlinks.len() > MAX_SYMLINKS || symlink_components > MAX_SYMLINK_COMPONENTS {
                        (resolution.end, resolution.last_index) = (ResolveEnd::Loop(symlinks[0]), symlinks[0]);
                        return Self { resolution, node };
                    }
                    has_dot |= pending.is_empty() && ends_in_dot(&target);
                    let restart = target.is_absolute().then(|| "/".into());
                    for name in components(&target).rev().chain(restart) {
                        pending.push_front((name, Some(symlink)));
                    }
                }
                Err(error) => {
                    pending.push_front((name, from_symlink));
                    resolution.end = match error.kind() {
                        io::ErrorKind::NotFound => ResolveEnd::Missing { dangling: from_symlink },
                        io::ErrorKind::NotADirectory if !resolution.last().inode.is_dir() => ResolveEnd::NotDir,
                        _ => ResolveEnd::Unreadable(Arc::new(error)),
                    };
                }
            }
        }
        if has_dot && resolution.is(FileKind::Dir) {
            resolution.steps[resolution.last_index].is_searched = true;
        }
        resolution.unresolved.extend(pending.into_iter().map(|(name, _)| name));
        Self { resolution, node }
    }
}

impl Resolution {
    /// Resolves one component. For a symlink, records the step without moving to it, and returns its target.
    fn advance<V: View>(&mut self, view: &V, current: &mut V::Node, name: &OsStr) -> io::Result<Option<PathBuf>> {
        if name == "/" {
            (self.last_index, *current) = (0, view.root()?);
            return Ok(None);
        }
        let dir = &mut self.steps[self.last_index];
        if !dir.inode.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        dir.is_searched = true;
        let node = view.child(current, name)?;
        let inode = view.inode(&node);
        if name == ".." {
            let parent = dir.parent.unwrap_or(0);
            if !inode.is_same(&self.steps[parent].inode) {
                return Err(io::Error::other("it was moved while its path was being resolved"));
            }
            (self.last_index, *current) = (parent, node);
            return Ok(None);
        }
        let is_symlink = inode.kind == FileKind::Symlink;
        let symlink_target = is_symlink.then(|| view.symlink_target(&node)).transpose()?;
        let mount = if inode.mount == dir.inode.mount { Arc::clone(&dir.mount) } else { view.mount(&node) };
        self.steps.push(PathStep {
            name: name.into(),
            parent: Some(self.last_index),
            inode,
            acl: if is_symlink { None } else { view.acl(&node) },
            mount,
            symlink_target: symlink_target.clone(),
            is_searched: false,
        });
        if !is_symlink {
            (self.last_index, *current) = (self.steps.len() - 1, node);
        }
        Ok(symlink_target)
    }

    pub fn is_found(&self) -> bool {
        matches!(self.end, ResolveEnd::Found)
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.end, ResolveEnd::Missing { .. })
    }

    /// Returns the error that stopped the resolution, if the process ran out of descriptors or memory.
    pub fn resource_error(&self) -> Option<&io::Error> {
        let ResolveEnd::Unreadable(error) = &self.end else { return None };
        is_resource_error(error).then_some(error)
    }

    /// Whether an entry exists at the path, even if it is only a dangling or looping symlink.
    pub fn names_an_entry(&self) -> bool {
        matches!(self.end, ResolveEnd::Found | ResolveEnd::Loop(_) | ResolveEnd::Missing { dangling: Some(_) })
    }

    /// Whether the path was found and is of this kind.
    pub fn is(&self, kind: FileKind) -> bool {
        self.is_found() && self.last().inode.kind == kind
    }

    pub fn last(&self) -> &PathStep {
        &self.steps[self.last_index]
    }

    /// Returns the index of a step, and then those of its ancestor directories.
    pub fn ancestors(&self, step: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(step), |&step| self.steps[step].parent)
    }

    pub fn path_of(&self, step: usize) -> AbsPath {
        let names: Vec<_> = self.ancestors(step).map(|step| &self.steps[step].name).collect();
        AbsPath::root().join(names.into_iter().rev().collect::<PathBuf>())
    }

    /// Returns the whole path, with symlinks resolved as far as resolution got.
    pub fn physical_path(&self) -> AbsPath {
        self.path_of(self.last_index).join(self.unresolved.iter().collect::<PathBuf>())
    }

    pub fn is_mount_point(&self, step: usize) -> bool {
        let step = &self.steps[step];
        step.parent.is_none_or(|parent| self.steps[parent].inode.mount != step.inode.mount)
    }

    /// Returns the step at the root of the innermost mount that contains `step`.
    pub fn mount_point(&self, step: usize) -> usize {
        self.ancestors(step).find(|&step| self.is_mount_point(step)).unwrap_or(0)
    }
}

/// Whether an error means that descriptors or memory ran out. Such an error says nothing about the path.
pub fn is_resource_error(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

fn components(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_name).map(|part| part.as_os_str().into())
}

/// Reads the first `limit` bytes of a regular file, following symlinks.
pub fn read_file(view: &impl View, path: &AbsPath, limit: u64) -> Option<Vec<u8>> {
    let file = Resolved::resolve(view, path).ok().filter(|resolved| resolved.is(FileKind::File))?;
    view.read(&file.node, limit).ok()
}

/// Whether the last component is `.`. `Path` drops it, but the kernel looks it up, which needs search permission.
pub fn ends_in_dot(path: &Path) -> bool {
    last_component(path) == b"."
}
