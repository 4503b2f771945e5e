//! The entries that a walk passes to its visitor, and how to open one so that its link count can be trusted.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::{io, iter};

use crate::{AbsPath, Handle, Inode, could_hide_a_change, now_nanos};

/// Globs see only this many components at each end of a very deep path, so that a walk's time stays linear in depth.
const GLOB_DEPTH: usize = 64;

/// A directory that a walk has entered, with the visitor's state for it.
pub struct WalkedDir<S> {
    pub(crate) parent: Option<Arc<WalkedDir<S>>>,
    /// The directory's name, or the whole path for the root of the walk.
    pub(crate) name: PathBuf,
    depth: usize,
    /// The path of the ancestor at depth `GLOB_DEPTH`, if the directory is at least that deep.
    head: Option<Arc<AbsPath>>,
    /// False for the root of a walk that visits only one name in it.
    pub(crate) is_walked: bool,
    pub inode: Inode,
    pub state: S,
}

impl<S> WalkedDir<S> {
    pub(crate) fn root(path: &AbsPath, inode: Inode, state: S, is_walked: bool) -> Self {
        Self { parent: None, name: path.to_path_buf(), depth: 0, head: None, is_walked, inode, state }
    }

    pub(crate) fn child_of(parent: &Arc<Self>, name: &OsStr, inode: Inode, state: S) -> Self {
        let depth = parent.depth + 1;
        let head = if depth == GLOB_DEPTH { Some(Arc::new(parent.path().join(name))) } else { parent.head.clone() };
        Self { parent: Some(Arc::clone(parent)), name: name.into(), depth, head, is_walked: true, inode, state }
    }

    /// The path at which the walk found the directory. Use it only for messages: the directory may have moved since.
    pub fn path(&self) -> AbsPath {
        AbsPath::root().join(self.trailing_components(usize::MAX))
    }

    /// Returns at most `count - 1` ancestors from the top down, and then this directory.
    pub(crate) fn ancestors(&self, count: usize) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |dir| dir.parent.as_deref()).take(count).collect::<Vec<_>>().into_iter().rev()
    }

    fn trailing_components(&self, count: usize) -> PathBuf {
        self.ancestors(count).map(|dir| &dir.name).collect()
    }
}

/// An entry that a walk is visiting.
pub struct WalkEntry<'a, S> {
    pub dir: &'a WalkedDir<S>,
    pub dir_handle: &'a Handle,
    pub inode: Inode,
    pub(crate) name: &'a CStr,
    /// The open file, if the walk has already opened it and verified its link count.
    pub(crate) pinned: Cell<Option<Handle>>,
    /// Whether [`Handle::wait_for_writers`] has been called since `inode` was read. A batch of entries shares this.
    pub(crate) has_waited: &'a Cell<bool>,
}

impl<S> WalkEntry<'_, S> {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.name.to_bytes())
    }

    pub fn path(&self) -> AbsPath {
        self.dir.path().join(self.name())
    }

    /// Returns the path to match globs against. The middle of a very deep path is left out.
    pub fn path_for_globs(&self) -> AbsPath {
        match self.dir.head.as_ref().filter(|_| self.dir.depth > 2 * GLOB_DEPTH) {
            Some(head) => head.join(self.dir.trailing_components(GLOB_DEPTH)).join(self.name()),
            None => self.path(),
        }
    }

    /// Opens the file so that the link count on the handle is known to include this name. Returns `None` if the name
    /// now refers to another file, or if the file keeps changing.
    ///
    /// A count alone proves nothing: it may be 1 because this very name has just been unlinked. So the count is read
    /// first, and the name must then still refer to that inode, unchanged.
    pub fn pin(&self) -> io::Result<Option<Handle>> {
        if let Some(pinned) = self.pinned.take() {
            return Ok(Some(pinned));
        }
        let mut before = self.inode;
        for attempt in 0..3 {
            if !self.has_waited.replace(true) || attempt > 0 {
                self.dir_handle.wait_for_writers();
            }
            let handle = self.dir_handle.child(self.name)?;
            let now = *handle.inode();
            if (now.id, now.kind) != (before.id, before.kind) {
                break;
            }
            if (now.nlink, now.ctime) == (before.nlink, before.ctime) {
                return Ok(Some(handle));
            }
            before = now;
        }
        Ok(None)
    }
}

/// Pins a batch of files with one check: if their directory's ctime is unchanged, no name in it was unlinked. This
/// saves a `stat` per file. Returns `None` if the directory may have changed.
pub(crate) fn pin_all(dir: &Inode, handle: &Handle, names: &[CString]) -> Option<Vec<Handle>> {
    let start = now_nanos();
    let pinned = names.iter().map(|name| handle.child_checking_xattrs(name).ok()).collect::<Option<_>>()?;
    handle.wait_for_writers();
    let ctime = handle.fresh_inode().ok()?.ctime;
    let is_unchanged = ctime == dir.ctime && !could_hide_a_change(dir.ctime, start..=now_nanos());
    is_unchanged.then_some(pinned)
}
