//! Resolving a path one component at a time, and keeping what was met on the way.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::ops::Deref;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{io, iter};

use crate::name::AbsPath;
use crate::view::{Acl, Inode, Kind, Mount, View};

/// The kernel's own limit for one resolution.
pub const MOST_LINKS: usize = 40;
/// Forty links of 4 KB each would let a user make every resolution slow.
const MOST_COMPONENTS_IN_LINKS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Step {
    pub name: OsString,
    /// The step of the folder that holds it. Only `/` has none.
    pub parent: Option<usize>,
    pub inode: Inode,
    pub acl: Option<Acl>,
    pub mount: Arc<Mount>,
    pub link_target: Option<PathBuf>,
    /// Whether a name was looked up in it.
    pub is_searched: bool,
}

#[derive(Clone, Debug)]
pub enum End {
    Found,
    /// With the link's step, where it is a link's own text that leads nowhere.
    Missing {
        dangling: Option<usize>,
    },
    /// With the step of the link that began it.
    Loop(usize),
    /// The path goes on below something that is no folder.
    NotFolder,
    Unreadable(Arc<io::Error>),
}

#[derive(Clone, Debug)]
pub struct Trail {
    /// In the order met. The first is `/`.
    pub steps: Vec<Step>,
    /// The step where resolution ended: the entry itself, or the last one reached.
    pub at: usize,
    pub end: End,
    /// The components that were not reached.
    pub rest: Vec<OsString>,
}

/// A trail with its last entry still open. Whoever keeps many keeps only the trails, and so no descriptors.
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

/// A component still to resolve, and the link whose text it came from.
type Pending = (OsString, Option<usize>);

impl<N: Clone> Reached<N> {
    /// Follows every link, the last one too.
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

    /// Goes on from where this trail ended.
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
    /// Moves by one component. A link is recorded but not moved to, and its text is returned.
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

    /// Why resolution stopped, if that was a shortage.
    pub fn shortage(&self) -> Option<&io::Error> {
        let End::Unreadable(error) = &self.end else { return None };
        is_shortage(error).then_some(error)
    }

    /// Whether something stands at the path, if only a link that leads nowhere.
    pub fn names_an_entry(&self) -> bool {
        matches!(self.end, End::Found | End::Loop(_) | End::Missing { dangling: Some(_) })
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.is_found() && self.last().inode.kind == kind
    }

    pub fn last(&self) -> &Step {
        &self.steps[self.at]
    }

    /// A step, then each folder above it.
    pub fn upwards(&self, step: usize) -> impl Iterator<Item = usize> {
        iter::successors(Some(step), |&step| self.steps[step].parent)
    }

    pub fn path_of(&self, step: usize) -> AbsPath {
        let names: Vec<_> = self.upwards(step).map(|step| &self.steps[step].name).collect();
        AbsPath::root().join(names.into_iter().rev().collect::<PathBuf>())
    }

    /// The whole path with every link resolved, as far as that was possible.
    pub fn physical(&self) -> AbsPath {
        self.path_of(self.at).join(self.rest.iter().collect::<PathBuf>())
    }

    pub fn is_mount_point(&self, step: usize) -> bool {
        let step = &self.steps[step];
        step.parent.is_none_or(|parent| self.steps[parent].inode.mount != step.inode.mount)
    }

    /// The top of the innermost mount that holds a step.
    pub fn mount_point(&self, step: usize) -> usize {
        self.upwards(step).find(|&step| self.is_mount_point(step)).unwrap_or(0)
    }
}

/// Whether a failure was for want of descriptors or memory, which tells nothing about the path.
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
}

fn components(path: &Path) -> impl DoubleEndedIterator<Item = OsString> {
    let is_name = |part: &Component<'_>| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(is_name).map(|part| part.as_os_str().into())
}

/// The first `limit` bytes of a regular file, with links followed.
pub fn read(view: &impl View, path: &AbsPath, limit: u64) -> Option<Vec<u8>> {
    let trail = Reached::resolve(view, path).ok().filter(|trail| trail.is(Kind::File))?;
    view.read(&trail.node, limit).ok()
}

/// To the kernel a last `.` is a name like any other, so looking it up takes the right to search. `Path` drops it.
pub fn ends_in_dot(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().rsplit(|&byte| byte == b'/').find(|name| !name.is_empty()) == Some(b".")
}
