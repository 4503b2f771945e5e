//! Resolves a path one component at a time, as the kernel does, and records every entry on the way.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{io, iter};

use crate::name::AbsPath;
use crate::view::{Acl, Inode, Kind, Mount, View};

/// The kernel's limit on the symlinks followed in one resolution.
pub const MOST_LINKS: usize = 40;
/// Without this limit, a user could make every resolution slow with forty symlinks of 4 KB each.
const MOST_COMPONENTS_IN_LINKS: usize = 1024;

/// One entry that a resolution passed through.
#[derive(Clone, Debug)]
pub struct Step {
    pub name: OsString,
    /// The index of the parent directory's step. Only `/` has none.
    pub parent: Option<usize>,
    pub inode: Inode,
    pub acl: Option<Acl>,
    pub mount: Arc<Mount>,
    pub link_target: Option<PathBuf>,
    /// Whether a name was looked up in this directory, which requires search permission.
    pub is_searched: bool,
}

/// How a resolution ended.
#[derive(Clone, Debug)]
pub enum End {
    Found,
    /// A component does not exist. If it came from a symlink's target, `dangling` is the index of that symlink's step.
    Missing {
        dangling: Option<usize>,
    },
    /// There are too many symlinks. Holds the index of the first symlink's step.
    Loop(usize),
    /// The path continues below an entry that is not a directory.
    NotFolder,
    Unreadable(Arc<io::Error>),
}

/// The record of resolving one path. It holds no descriptors, so it is cheap to keep many.
#[derive(Clone, Debug)]
pub struct Trail {
    /// The entries in the order that they were visited. The first is `/`.
    pub steps: Vec<Step>,
    /// The index of the step where resolution ended: the entry itself, or the last entry reached.
    pub at: usize,
    pub end: End,
    /// The components that were not reached.
    pub rest: Vec<OsString>,
}

/// A [`Resolution`] together with its last entry, which is still open.
#[derive(Clone, Debug)]
pub struct Reached<N> {
    pub trail: Trail,
    pub node: N,
}

impl<N> Deref for Reached<N> {
    type Target = Trail;

    fn deref(&self) -> &Trail {
        &self.trail
    }
}

/// A component still to resolve, and the step of the symlink whose target it came from.
type Pending = (OsString, Option<usize>);

impl<N: Clone> Reached<N> {
    /// Resolves `path`, following every symlink, including one in the last component.
    pub fn resolve(view: &impl View<Node = N>, path: &AbsPath) -> io::Result<Self> {
        let node = view.root()?;
        let root = Step {
            name: "/".into(),
            parent: None,
            inode: view.inode(&node),
            acl: view.acl(&node),
            mount: view.mount(&node),
            link_target: None,
            is_searched: false,
        };
        Ok(Self { trail: Trail { steps: vec![root], at: 0, end: End::Found, rest: Vec::new() }, node }.join(view, path))
    }

    /// Resolves `path` starting from where this resolution ended.
    pub fn join(&self, view: &impl View<Node = N>, path: impl AsRef<Path>) -> Self {
        let Self { mut trail, mut node } = self.clone();
        let mut pending: VecDeque<Pending> = components(path.as_ref()).map(|name| (name, None)).collect();
        if path.as_ref().is_absolute() && trail.at != 0 {
            (trail.end, trail.rest) = (End::Found, Vec::new());
            pending.push_front(("/".into(), None));
        }
        let (mut links, mut in_links, mut has_dot) = (Vec::new(), 0, ends_in_dot(path.as_ref()));
        while trail.is_found()
            && let Some((name, from_link)) = pending.pop_front()
        {
            match trail.advance(view, &mut node, &name, from_link) {
                Ok(None) => {}
                Ok(Some(target)) => {
                    let link = trail.steps.len() - 1;
                    links.push(link);
                    in_links += components(&target).count();
                    if links.len() > MOST_LINKS || in_links > MOST_COMPONENTS_IN_LINKS {
                        (trail.end, trail.at) = (End::Loop(links[0]), links[0]);
                        return Self { trail, node };
                    }
                    has_dot |= pending.is_empty() && ends_in_dot(&target);
                    let restart = target.is_absolute().then(|| "/".into());
                    for name in components(&target).rev().chain(restart) {
                        pending.push_front((name, Some(link)));
                    }
                }
                Err(end) => {
                    pending.push_front((name, from_link));
                    trail.end = end;
                }
            }
        }
        if has_dot && trail.is(Kind::Folder) {
            trail.steps[trail.at].is_searched = true;
        }
        trail.rest.extend(pending.into_iter().map(|(name, _)| name));
        Self { trail, node }
    }
}

impl Trail {
    /// Resolves one component. For a symlink, records the step without moving to it, and returns its target.
    fn advance<V: View>(
        &mut self,
        view: &V,
        open: &mut V::Node,
        name: &OsStr,
        from_link: Option<usize>,
    ) -> Result<Option<PathBuf>, End> {
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound => End::Missing { dangling: from_link },
            _ => End::Unreadable(Arc::new(error)),
        };
        if name == "/" {
            (self.at, *open) = (0, view.root().map_err(failed)?);
            return Ok(None);
        }
        let here = &mut self.steps[self.at];
        if !here.inode.is_folder() {
            return Err(End::NotFolder);
        }
        here.is_searched = true;
        let node = view.child(open, name).map_err(failed)?;
        let inode = view.inode(&node);
        if name == ".." {
            let parent = here.parent.unwrap_or(0);
            if !inode.is_same(&self.steps[parent].inode) {
                return Err(failed(io::Error::other("it was moved while its path was being resolved")));
            }
            (self.at, *open) = (parent, node);
            return Ok(None);
        }
        let is_link = inode.kind == Kind::Link;
        let link_target = is_link.then(|| view.link_target(&node)).transpose().map_err(failed)?;
        let step = Step {
            name: name.into(),
            parent: Some(self.at),
            inode,
            acl: if is_link { None } else { view.acl(&node) },
            mount: if inode.mount == here.inode.mount { Arc::clone(&here.mount) } else { view.mount(&node) },
            link_target: link_target.clone(),
            is_searched: false,
        };
        self.steps.push(step);
        if !is_link {
            (self.at, *open) = (self.steps.len() - 1, node);
        }
        Ok(link_target)
    }

    pub fn is_found(&self) -> bool {
        matches!(self.end, End::Found)
    }

    pub fn is_missing(&self) -> bool {
        matches!(self.end, End::Missing { .. })
    }

    /// Returns the error that stopped the resolution, if the process ran out of descriptors or memory.
    pub fn shortage(&self) -> Option<&io::Error> {
        let End::Unreadable(error) = &self.end else { return None };
        is_shortage(error).then_some(error)
    }

    /// Whether an entry exists at the path, even if it is only a dangling or looping symlink.
    pub fn names_an_entry(&self) -> bool {
        matches!(self.end, End::Found | End::Loop(_) | End::Missing { dangling: Some(_) })
    }

    /// Whether the path was found and is of this kind.
    pub fn is(&self, kind: Kind) -> bool {
        self.is_found() && self.last().inode.kind == kind
    }

    pub fn last(&self) -> &Step {
        &self.steps[self.at]
    }

    /// Returns the index of a step, and then those of its ancestor directories.
    pub fn upwards(&self, step: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(step), |&step| self.steps[step].parent)
    }

    pub fn path_of(&self, step: usize) -> AbsPath {
        let names: Vec<_> = self.upwards(step).map(|step| &self.steps[step].name).collect();
        AbsPath::root().join(names.into_iter().rev().collect::<PathBuf>())
    }

    /// Returns the whole path, with symlinks resolved as far as resolution got.
    pub fn physical(&self) -> AbsPath {
        self.path_of(self.at).join(self.rest.iter().collect::<PathBuf>())
    }

    pub fn is_mount_point(&self, step: usize) -> bool {
        let step = &self.steps[step];
        step.parent.is_none_or(|parent| self.steps[parent].inode.mount != step.inode.mount)
    }

    /// Returns the step at the root of the innermost mount that contains `step`.
    pub fn mount_point(&self, step: usize) -> usize {
        self.upwards(step).find(|&step| self.is_mount_point(step)).unwrap_or(0)
    }
}

/// Whether an error means that descriptors or memory ran out. Such an error says nothing about the path.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

fn components(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_name).map(|part| part.as_os_str().into())
}

/// Reads the first `limit` bytes of a regular file, following symlinks.
pub fn read(view: &impl View, path: &AbsPath, limit: u64) -> Option<Vec<u8>> {
    let trail = Reached::resolve(view, path).ok().filter(|trail| trail.is(Kind::File))?;
    view.read(&trail.node, limit).ok()
}

/// Whether the last component is `.`, which `Path` drops. The kernel looks it up like any other name, so it requires
/// search permission.
pub fn ends_in_dot(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) == Some(b".")
}
