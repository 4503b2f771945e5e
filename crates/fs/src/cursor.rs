//! Moves between the directories below a base directory, without following symlinks and with few descriptors open.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;

use crate::{Handle, RelPath};

const MAX_OPEN_DIRS: usize = 16;

/// Defines how a [`DirCursor`] opens a directory, and what happens when it closes one.
pub trait DirOpener {
    type Dir;
    type Error;

    /// Opens `name` in `dir`, on the way to the path `to`. `name` is the component that ends at byte `end`.
    fn enter(&mut self, dir: &mut Self::Dir, name: &OsStr, to: &RelPath, end: usize) -> Result<Self::Dir, Self::Error>;
    fn leave(&mut self, _dir: Self::Dir) {}
}

/// A position in a directory tree. It keeps some ancestors open, so that moving to a nearby directory is cheap.
pub struct DirCursor<F> {
    base: F,
    path: RelPath,
    /// The current directory and some of its ancestors, each with the length of its own path.
    open: VecDeque<(usize, F)>,
}

impl<F> DirCursor<F> {
    pub fn new(base: F) -> Self {
        Self { base, path: RelPath::default(), open: VecDeque::new() }
    }

    pub fn move_with<S: DirOpener<Dir = F>>(&mut self, to: &RelPath, opener: &mut S) -> Result<&mut F, S::Error> {
        let (current, target) = (self.path.as_bytes(), to.as_bytes());
        let is_ancestor = |end: usize| matches!(target.strip_prefix(&current[..end]), Some([] | [b'/', ..]));
        while self.open.back().is_some_and(|&(end, _)| !is_ancestor(end))
            && let Some((_, dir)) = self.open.pop_back()
        {
            opener.leave(dir);
        }
        let reached = self.open.back().map_or(0, |&(end, _)| end);
        if reached < target.len() {
            self.path.clone_from(to);
            for (name, end) in to.components().filter(|&(_, end)| end > reached) {
                let dir = opener.enter(self.innermost(), name, to, end)?;
                self.open.push_back((end, dir));
                if self.open.len() > MAX_OPEN_DIRS
                    && let Some((_, dir)) = self.open.remove(self.eviction_index(end))
                {
                    opener.leave(dir);
                }
            }
        }
        Ok(self.innermost())
    }

    /// Picks the open directory to close: the one that leaves the smallest gap relative to its distance from `end`.
    /// Open directories thus thin out towards the base, so climbing a deep tree rarely restarts from the base.
    fn eviction_index(&self, end: usize) -> usize {
        let at = |index: usize| self.open[index].0;
        let gap = |index: usize| at(index + 1) - index.checked_sub(1).map_or(0, at);
        (0..MAX_OPEN_DIRS).min_by_key(|&index| (gap(index) << 16) / (end - at(index))).unwrap_or(0)
    }

    fn innermost(&mut self) -> &mut F {
        self.open.back_mut().map_or(&mut self.base, |(_, dir)| dir)
    }
}

impl DirCursor<Handle> {
    /// Returns a new cursor that is positioned at the same base directory.
    pub fn clone_at_base(&self) -> io::Result<Self> {
        self.base.child(c".").map(Self::new)
    }

    /// Moves to an existing directory and returns its handle.
    pub fn move_to(&mut self, to: &RelPath) -> io::Result<&Handle> {
        self.move_with(to, &mut ExistingDirs).map(|dir| &*dir)
    }

    /// Opens the entry at `path`, of whatever kind. The path must not be empty.
    pub fn open(&mut self, path: &RelPath) -> io::Result<Handle> {
        let (dir, name) = path.split();
        self.move_to(&dir)?.child(name)
    }
}

struct ExistingDirs;

impl DirOpener for ExistingDirs {
    type Dir = Handle;
    type Error = io::Error;

    fn enter(&mut self, parent: &mut Handle, name: &OsStr, _: &RelPath, _: usize) -> io::Result<Handle> {
        let child = parent.child(name)?;
        if child.inode().is_dir() { Ok(child) } else { Err(rustix::io::Errno::NOTDIR.into()) }
    }
}
