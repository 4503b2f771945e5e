//! Moves between the directories below a base directory, without following symlinks and with few descriptors open.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;

use crate::handle::Handle;
use crate::relative_path::RelPath;

const MOST_OPEN: usize = 16;

/// Defines how a [`DirCursor`] opens a directory, and what happens when it closes one.
pub trait Stepper {
    type Folder;
    type Error;

    /// Opens `name` in `parent`. `name` is the component of `path` that ends at byte `end`.
    fn enter(
        &mut self,
        parent: &mut Self::Folder,
        name: &OsStr,
        path: &RelPath,
        end: usize,
    ) -> Result<Self::Folder, Self::Error>;
    fn leave(&mut self, _folder: Self::Folder) {}
}

/// A position in a directory tree. It keeps some ancestors open, so that moving to a nearby directory is cheap.
pub struct Cursor<F> {
    base: F,
    path: RelPath,
    /// The current directory and some of its ancestors, each with the length of its own path.
    open: VecDeque<(usize, F)>,
}

impl<F> Cursor<F> {
    pub fn new(base: F) -> Self {
        Self { base, path: RelPath::default(), open: VecDeque::new() }
    }

    pub fn go_with<S: Stepper<Folder = F>>(&mut self, to: &RelPath, stepper: &mut S) -> Result<&mut F, S::Error> {
        let (here, there) = (self.path.as_bytes(), to.as_bytes());
        let is_on_the_way = |end: usize| matches!(there.strip_prefix(&here[..end]), Some([] | [b'/', ..]));
        while self.open.back().is_some_and(|&(end, _)| !is_on_the_way(end))
            && let Some((_, folder)) = self.open.pop_back()
        {
            stepper.leave(folder);
        }
        let reached = self.open.back().map_or(0, |&(end, _)| end);
        if reached < there.len() {
            self.path.clone_from(to);
            for (name, end) in to.steps().filter(|&(_, end)| end > reached) {
                let folder = stepper.enter(self.innermost(), name, to, end)?;
                self.open.push_back((end, folder));
                if self.open.len() > MOST_OPEN
                    && let Some((_, folder)) = self.open.remove(self.least_needed(end))
                {
                    stepper.leave(folder);
                }
            }
        }
        Ok(self.innermost())
    }

    /// Picks the open directory to close: the one that leaves the smallest gap relative to its distance from `end`.
    /// Open directories thus thin out towards the base, and climbing a deep tree does not restart from the base each
    /// time.
    fn least_needed(&self, end: usize) -> usize {
        let at = |index: usize| self.open[index].0;
        let gap = |index: usize| at(index + 1) - index.checked_sub(1).map_or(0, at);
        (0..MOST_OPEN).min_by_key(|&index| (gap(index) << 16) / (end - at(index))).unwrap_or(0)
    }

    fn innermost(&mut self) -> &mut F {
        self.open.back_mut().map_or(&mut self.base, |(_, folder)| folder)
    }
}

impl Cursor<Handle> {
    /// Returns a new cursor that is positioned at the same base directory.
    pub fn at_base(&self) -> io::Result<Self> {
        self.base.child(c".").map(Self::new)
    }

    /// Moves to an existing directory and returns its handle.
    pub fn go(&mut self, to: &RelPath) -> io::Result<&Handle> {
        self.go_with(to, &mut Looking).map(|folder| &*folder)
    }

    /// Opens the entry at `path`, of whatever kind. The path must not be empty.
    pub fn open(&mut self, path: &RelPath) -> io::Result<Handle> {
        let (folder, name) = path.split();
        self.go(&folder)?.child(name)
    }
}

struct Looking;

impl Stepper for Looking {
    type Folder = Handle;
    type Error = io::Error;

    fn enter(&mut self, parent: &mut Handle, name: &OsStr, _: &RelPath, _: usize) -> io::Result<Handle> {
        let child = parent.child(name)?;
        if child.inode().is_folder() { Ok(child) } else { Err(rustix::io::Errno::NOTDIR.into()) }
    }
}
