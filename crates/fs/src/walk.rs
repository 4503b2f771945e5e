//! A parallel walk through handles, over a tree that may change while it is walked.
//!
//! Each thread keeps its own stack of directories, and gives part of it away when another thread is idle. Nothing
//! recurses, and only a few directories of a stack stay open, so any depth is handled.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, thread};

use rustix::process::{Resource, getrlimit};

use crate::walk_entry::{WalkEntry, WalkedDir, pin_all};
use crate::work_queue::WorkQueue;
use crate::{AbsPath, Handle};

const MAX_THREADS: usize = 8;
const MAX_OPEN_PER_THREAD: usize = 32;
/// Files are visited in batches of this size, which is also the smallest number worth giving to another thread.
const BATCH_SIZE: usize = 128;

/// Receives the entries of a walk, from several threads and in no particular order.
pub trait Visitor: Sync {
    /// The state that a directory passes down to its entries.
    type State: Send + Sync;

    /// Visits a directory. Returning `Some` descends into it with that state.
    fn visit_dir(&self, entry: &WalkEntry<'_, Self::State>, handle: &Handle) -> Option<Self::State>;
    /// Whether the visitor will pin most files of this directory, so that opening them in batches pays off.
    fn expects_to_pin(&self, _state: &Self::State) -> bool {
        false
    }
    /// Visits an entry that is not a directory.
    fn visit_file(&self, entry: &WalkEntry<'_, Self::State>);
    /// Called after all entries below an entered directory have been visited, on whichever thread finishes last.
    fn leave_dir(&self, _dir: &WalkedDir<Self::State>, _handle: &Handle) {}
    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error);
}

/// Visits everything below the directory `root`, which is at `path`. Returns the number of entries visited.
pub fn walk<V: Visitor>(root: &Handle, path: &AbsPath, state: V::State, visitor: &V) -> u64 {
    let dir = WalkedDir::root(path, *root.inode(), state, true);
    WalkFrame::enter(dir, root, visitor).map_or(0, |first| run_threads(root, first, visitor))
}

/// Visits one name in `root`, and everything below that name. [`Visitor::leave_dir`] is not called for `root`.
pub fn walk_one<V: Visitor>(root: &Handle, path: &AbsPath, name: &CStr, state: V::State, visitor: &V) -> u64 {
    let dir = Arc::new(WalkedDir::root(path, *root.inode(), state, false));
    // `WalkEntry::pin` needs a listing handle to wait on. A directory that cannot be listed can still be searched.
    let listing = root.open_listing().ok();
    let first = visit_dir(&dir, listing.as_ref().unwrap_or(root), name, visitor);
    drop(listing);
    1 + first.map_or(0, |first| run_threads(root, first, visitor))
}

fn run_threads<V: Visitor>(root: &Handle, first: WalkFrame<V::State>, visitor: &V) -> u64 {
    let fd_limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // The walk uses at most half of the descriptors. A thread holds as many files as directories, plus a few.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MAX_THREADS).min(fd_limit / 32).max(1);
    let max_open = (fd_limit / 4 / threads).saturating_sub(3).clamp(2, MAX_OPEN_PER_THREAD);

    let (queue, seen) = (WorkQueue::new(first), AtomicU64::new(0));
    let work = || {
        let mut walker = Walker { visitor, root, queue: &queue, max_open, stack: vec![], open: vec![], seen: 0 };
        queue.work(|frame| walker.run(frame));
        seen.fetch_add(walker.seen, Ordering::Relaxed);
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If the box allows no more threads, the walk runs with fewer.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    seen.into_inner()
}

/// One thread's share of the work in one directory.
struct WalkFrame<S> {
    dir: Arc<WalkedDir<S>>,
    /// The open directory, or `None` while it is closed to save descriptors.
    handle: Option<Arc<Handle>>,
    files: Vec<CString>,
    dirs: Vec<CString>,
    /// Whether this frame still has to list more of the directory.
    is_listing: bool,
    /// Cleared once pinning files in batches has failed, or the visitor does not want it.
    pins_in_batches: bool,
}

impl<S> WalkFrame<S> {
    fn enter<V: Visitor<State = S>>(dir: WalkedDir<S>, handle: &Handle, visitor: &V) -> Option<Self> {
        let Some(listing) = ok_or_report(handle.open_listing(), visitor, &|| dir.path()) else {
            visitor.leave_dir(&dir, handle);
            return None;
        };
        let (dir, handle) = (Arc::new(dir), Some(Arc::new(listing)));
        Some(Self { dir, handle, files: Vec::new(), dirs: Vec::new(), is_listing: true, pins_in_batches: true })
    }

    fn list_batch(&mut self, visitor: &impl Visitor) {
        let Some(handle) = &self.handle else { return };
        let listed = ok_or_report(handle.list_batch(), visitor, &|| self.dir.path()).flatten();
        self.is_listing = listed.is_some();
        for entry in listed.into_iter().flatten() {
            if entry.is_dir { &mut self.dirs } else { &mut self.files }.push(entry.name);
        }
    }

    /// Splits off half of the listed entries, provided that this thread still has something to do.
    fn split(&mut self, is_current: bool) -> Option<Self> {
        let min_dirs = if is_current { 2 } else { 1 };
        (self.dirs.len() >= min_dirs || self.files.len() >= 2 * BATCH_SIZE).then(|| Self {
            dir: Arc::clone(&self.dir),
            handle: self.handle.clone(),
            files: self.files.split_off(self.files.len() / 2),
            dirs: self.dirs.split_off(self.dirs.len() / 2),
            is_listing: false,
            pins_in_batches: self.pins_in_batches,
        })
    }
}

/// One thread of a walk.
struct Walker<'a, V: Visitor> {
    visitor: &'a V,
    root: &'a Handle,
    queue: &'a WorkQueue<WalkFrame<V::State>>,
    max_open: usize,
    stack: Vec<WalkFrame<V::State>>,
    /// The indexes of the stack's open frames, shallowest first.
    open: Vec<usize>,
    seen: u64,
}

impl<V: Visitor> Walker<'_, V> {
    fn run(&mut self, first: WalkFrame<V::State>) {
        self.push(first);
        loop {
            if self.queue.wants_work() {
                self.share();
            }
            let Some(frame) = self.stack.last_mut() else { return };
            let Some(handle) = frame.handle.clone() else {
                self.pop();
                continue;
            };
            if !frame.files.is_empty() {
                self.seen += visit_files(frame, &handle, self.max_open, self.visitor);
            } else if let Some(name) = frame.dirs.pop() {
                self.seen += 1;
                if let Some(child) = visit_dir(&frame.dir, &handle, &name, self.visitor) {
                    self.push(child);
                }
            } else if frame.is_listing {
                frame.list_batch(self.visitor);
            } else {
                self.pop();
            }
        }
    }

    /// Gives away work from the shallowest directory that has some, since its subtrees are probably the largest.
    fn share(&mut self) {
        let current = self.stack.len().saturating_sub(1);
        for &index in &self.open {
            let frame = &mut self.stack[index];
            if frame.is_listing && frame.dirs.len() < BATCH_SIZE && frame.files.len() < 2 * BATCH_SIZE {
                frame.list_batch(self.visitor);
            }
            if let Some(half) = frame.split(index == current) {
                return self.queue.push(half);
            }
        }
    }

    fn push(&mut self, frame: WalkFrame<V::State>) {
        if self.open.len() >= self.max_open {
            // A closed listing cannot be resumed, so it is read to its end first. Small directories are preferred.
            let is_small = |&index: &usize| {
                let frame = &mut self.stack[index];
                if frame.is_listing && frame.files.len() + frame.dirs.len() < BATCH_SIZE {
                    frame.list_batch(self.visitor);
                }
                !frame.is_listing
            };
            let position = self.open.iter().position(is_small).unwrap_or(self.open.len() - 1);
            let closed = &mut self.stack[self.open.remove(position)];
            while closed.is_listing {
                closed.list_batch(self.visitor);
            }
            closed.handle = None;
        }
        self.open.push(self.stack.len());
        self.stack.push(frame);
    }

    /// Ends the current frame, and calls `leave_dir` for each directory that no thread is working in any more.
    fn pop(&mut self) {
        let Some(WalkFrame { mut dir, mut handle, .. }) = self.stack.pop() else { return };
        self.open.retain(|&index| index != self.stack.len());
        // Reopen the parent first: `leave_dir` may remove the permission to look up `..` in the child.
        if let Some(parent) = self.stack.last().filter(|parent| parent.handle.is_none()) {
            let index = self.stack.len() - 1;
            self.stack[index].handle = self.reopen(&parent.dir, handle.as_deref());
            self.open.extend(self.stack[index].handle.is_some().then_some(index));
        }
        while let Some(done) = Arc::into_inner(dir) {
            // With frames left on the stack, the parent is in use and there is no need to go up.
            let parent = done.parent.as_ref().filter(|parent| self.stack.is_empty() && parent.is_walked);
            let parent_handle = parent.and_then(|parent| self.reopen(parent, handle.as_deref()));
            if let Some(handle) = &handle {
                self.visitor.leave_dir(&done, handle);
            }
            let Some(parent) = done.parent else { return };
            (dir, handle) = (parent, parent_handle);
        }
    }

    /// Reopens a directory through its child's `..`, or else by its names from the root. The result is accepted only if
    /// it is the recorded inode on the recorded mount.
    fn reopen(&self, dir: &WalkedDir<V::State>, child: Option<&Handle>) -> Option<Arc<Handle>> {
        let confirm = |found: Handle, recorded: &WalkedDir<V::State>| match found.inode().is_same(&recorded.inode) {
            true => Ok(found),
            false => Err(io::Error::other("it was moved while it was being walked")),
        };
        let by_names = || {
            let step = |parent: Handle, next: &WalkedDir<V::State>| confirm(parent.child(&next.name)?, next);
            dir.ancestors(usize::MAX).skip(1).try_fold(self.root.child(c".")?, step)
        };
        let by_child = child.and_then(|child| confirm(child.child(c"..").ok()?, dir).ok());
        let found = by_child.map_or_else(by_names, Ok).and_then(|found| found.open_listing());
        found.inspect_err(|error| self.visitor.unreadable(&|| dir.path(), error)).ok().map(Arc::new)
    }
}

/// Visits a batch of files. All are stat'ed first, so that [`WalkEntry::pin`] has to wait only once for the batch.
fn visit_files<V: Visitor>(frame: &mut WalkFrame<V::State>, dir_handle: &Handle, max_open: usize, visitor: &V) -> u64 {
    let dir = &*frame.dir;
    frame.pins_in_batches &= visitor.expects_to_pin(&dir.state);
    let batch_size = if frame.pins_in_batches { max_open } else { BATCH_SIZE };
    let names = frame.files.split_off(frame.files.len().saturating_sub(batch_size));
    let pinned = frame.pins_in_batches.then(|| pin_all(&dir.inode, dir_handle, &names)).flatten();
    frame.pins_in_batches = pinned.is_some();

    let has_waited = &Cell::new(false);
    let entry = |name, inode, pinned| WalkEntry { dir, dir_handle, inode, name, pinned: Cell::new(pinned), has_waited };
    let path = |name: &CStr| dir.path().join(OsStr::from_bytes(name.to_bytes()));
    let stat = |name: &CStr| ok_or_report(dir_handle.stat_child(name), visitor, &|| path(name));
    let batch: Vec<_> = match pinned {
        Some(files) => names.iter().zip(files).map(|(name, file)| entry(name, *file.inode(), Some(file))).collect(),
        None => names.iter().filter_map(|name| Some(entry(name, stat(name)?, None))).collect(),
    };
    let mut seen = 0;
    for entry in batch {
        // Some filesystems do not report file types in a listing.
        if entry.inode.is_dir() {
            frame.dirs.push(entry.name.into());
        } else {
            visitor.visit_file(&entry);
            seen += 1;
        }
    }
    seen
}

fn visit_dir<V: Visitor>(
    parent: &Arc<WalkedDir<V::State>>,
    parent_handle: &Handle,
    name: &CStr,
    visitor: &V,
) -> Option<WalkFrame<V::State>> {
    let file_name = OsStr::from_bytes(name.to_bytes());
    let handle = ok_or_report(parent_handle.child(name), visitor, &|| parent.path().join(file_name))?;
    let (inode, has_waited) = (*handle.inode(), &Cell::new(false));
    let entry = WalkEntry { dir: parent, dir_handle: parent_handle, inode, name, pinned: Cell::new(None), has_waited };
    if !inode.is_dir() {
        visitor.visit_file(&entry);
        return None;
    }
    let state = visitor.visit_dir(&entry, &handle)?;
    WalkFrame::enter(WalkedDir::child_of(parent, file_name, inode, state), &handle, visitor)
}

/// Returns the value, or reports the error. An entry that was removed after it was listed is not reported.
fn ok_or_report<T>(result: io::Result<T>, visitor: &impl Visitor, path: &dyn Fn() -> AbsPath) -> Option<T> {
    if let Some(error) = result.as_ref().err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
        visitor.unreadable(path, error);
    }
    result.ok()
}
