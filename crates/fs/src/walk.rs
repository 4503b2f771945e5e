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

use crate::entry::{Entry, Folder, pin_all};
use crate::handle::Handle;
use crate::name::AbsPath;
use crate::queue::Queue;

const MOST_THREADS: usize = 8;
const MOST_OPEN_PER_THREAD: usize = 32;
/// Files are visited in batches of this size, which is also the smallest number worth giving to another thread.
const RUN: usize = 128;

/// Receives the entries of a walk, from several threads and in no particular order.
pub trait Visitor: Sync {
    /// The state that a directory passes down to its entries.
    type State: Send + Sync;

    /// Visits a directory. Returning `Some` descends into it with that state.
    fn folder(&self, entry: &Entry<'_, Self::State>, handle: &Handle) -> Option<Self::State>;
    /// Whether the visitor will pin most files of this directory, so that opening them in batches pays off.
    fn expects_to_pin(&self, _state: &Self::State) -> bool {
        false
    }
    /// Visits an entry that is not a directory.
    fn file(&self, entry: &Entry<'_, Self::State>);
    /// Called after all entries below an entered directory have been visited, on whichever thread finishes last.
    fn leave(&self, _folder: &Folder<Self::State>, _handle: &Handle) {}
    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error);
}

/// Visits everything below the directory `root`, which is at `path`. Returns the number of entries visited.
pub fn walk<V: Visitor>(top: &Handle, path: &AbsPath, state: V::State, visitor: &V) -> u64 {
    let folder = Folder::top(path, *top.inode(), state, true);
    Frame::enter(folder, top, visitor).map_or(0, |first| run(top, first, visitor))
}

/// Visits one name in `root`, and everything below that name. [`Visitor::leave_dir`] is not called for `root`.
pub fn walk_one<V: Visitor>(top: &Handle, path: &AbsPath, name: &CStr, state: V::State, visitor: &V) -> u64 {
    let folder = Arc::new(Folder::top(path, *top.inode(), state, false));
    // `WalkEntry::pin` needs a listing handle to wait on. A directory that cannot be listed can still be searched.
    let listing = top.for_listing().ok();
    let first = visit_folder(&folder, listing.as_ref().unwrap_or(top), name, visitor);
    drop(listing);
    1 + first.map_or(0, |first| run(top, first, visitor))
}

fn run<V: Visitor>(top: &Handle, first: Frame<V::State>, visitor: &V) -> u64 {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // Half of the descriptors are left to the rest of the program. A thread holds as many files as directories, plus a
    // few.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS).min(descriptors / 32).max(1);
    let most_open = (descriptors / 4 / threads).saturating_sub(3).clamp(2, MOST_OPEN_PER_THREAD);

    let (queue, seen) = (Queue::new(first), AtomicU64::new(0));
    let work = || {
        let mut walker =
            Walker { visitor, top, queue: &queue, most_open, stack: Vec::new(), open: Vec::new(), seen: 0 };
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

/// One thread's share of the work in one folder.
struct Frame<S> {
    folder: Arc<Folder<S>>,
    /// The open directory, or `None` while it is closed to save descriptors.
    handle: Option<Arc<Handle>>,
    files: Vec<CString>,
    folders: Vec<CString>,
    /// Whether this frame still has to list more of the folder.
    is_listing: bool,
    /// Cleared once pinning files in batches has failed, or the visitor does not want it.
    pins: bool,
}

impl<S> Frame<S> {
    fn enter<V: Visitor<State = S>>(folder: Folder<S>, handle: &Handle, visitor: &V) -> Option<Self> {
        match handle.for_listing() {
            Ok(listing) => Some(Self {
                folder: Arc::new(folder),
                handle: Some(Arc::new(listing)),
                files: Vec::new(),
                folders: Vec::new(),
                is_listing: true,
                pins: true,
            }),
            Err(error) => {
                report(visitor, &|| folder.path(), &error);
                visitor.leave(&folder, handle);
                None
            }
        }
    }

    fn list_some(&mut self, visitor: &impl Visitor) {
        let Some(handle) = &self.handle else { return };
        let listed = handle.list_some().inspect_err(|error| report(visitor, &|| self.folder.path(), error));
        let listed = listed.ok().flatten();
        self.is_listing = listed.is_some();
        for entry in listed.into_iter().flatten() {
            if entry.is_folder { &mut self.folders } else { &mut self.files }.push(entry.name);
        }
    }

    /// Splits off half of the listed entries, provided that this thread still has something to do.
    fn split(&mut self, is_current: bool) -> Option<Self> {
        let least_folders = if is_current { 2 } else { 1 };
        (self.folders.len() >= least_folders || self.files.len() >= 2 * RUN).then(|| Self {
            folder: Arc::clone(&self.folder),
            handle: self.handle.clone(),
            files: self.files.split_off(self.files.len() / 2),
            folders: self.folders.split_off(self.folders.len() / 2),
            is_listing: false,
            pins: self.pins,
        })
    }
}

/// One thread of a walk.
struct Walker<'a, V: Visitor> {
    visitor: &'a V,
    top: &'a Handle,
    queue: &'a Queue<Frame<V::State>>,
    most_open: usize,
    stack: Vec<Frame<V::State>>,
    /// The indexes of the stack's open frames, shallowest first.
    open: Vec<usize>,
    seen: u64,
}

impl<V: Visitor> Walker<'_, V> {
    fn run(&mut self, first: Frame<V::State>) {
        self.push(first);
        loop {
            if self.queue.is_hungry() {
                self.share();
            }
            let Some(frame) = self.stack.last_mut() else { return };
            let Some(handle) = frame.handle.clone() else {
                self.pop();
                continue;
            };
            if !frame.files.is_empty() {
                self.seen += visit_files(frame, &handle, self.most_open, self.visitor);
            } else if let Some(name) = frame.folders.pop() {
                self.seen += 1;
                if let Some(child) = visit_folder(&frame.folder, &handle, &name, self.visitor) {
                    self.push(child);
                }
            } else if frame.is_listing {
                frame.list_some(self.visitor);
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
            if frame.is_listing && frame.folders.len() < RUN && frame.files.len() < 2 * RUN {
                frame.list_some(self.visitor);
            }
            if let Some(half) = frame.split(index == current) {
                return self.queue.push(half);
            }
        }
    }

    fn push(&mut self, frame: Frame<V::State>) {
        if self.open.len() >= self.most_open {
            // A closed listing cannot be resumed, so it is read to its end first. Small directories are preferred.
            let is_small = |&index: &usize| {
                let frame = &mut self.stack[index];
                if frame.is_listing && frame.files.len() + frame.folders.len() < RUN {
                    frame.list_some(self.visitor);
                }
                !frame.is_listing
            };
            let position = self.open.iter().position(is_small).unwrap_or(self.open.len() - 1);
            let closed = &mut self.stack[self.open.remove(position)];
            while closed.is_listing {
                closed.list_some(self.visitor);
            }
            closed.handle = None;
        }
        self.open.push(self.stack.len());
        self.stack.push(frame);
    }

    /// Ends the current frame, and calls `leave_dir` for each directory that no thread is working in any more.
    fn pop(&mut self) {
        let Some(Frame { mut folder, mut handle, .. }) = self.stack.pop() else { return };
        self.open.retain(|&index| index != self.stack.len());
        // Reopen the parent first: `leave_dir` may remove the permission to look up `..` in the child.
        if let Some(parent) = self.stack.last().filter(|parent| parent.handle.is_none()) {
            let index = self.stack.len() - 1;
            self.stack[index].handle = self.reopen(&parent.folder, handle.as_deref());
            self.open.extend(self.stack[index].handle.is_some().then_some(index));
        }
        while let Some(done) = Arc::into_inner(folder) {
            // With frames left on the stack, the parent is in use and there is no need to go up.
            let parent = done.parent.as_ref().filter(|parent| self.stack.is_empty() && parent.is_walked);
            let above = parent.and_then(|parent| self.reopen(parent, handle.as_deref()));
            if let Some(handle) = &handle {
                self.visitor.leave(&done, handle);
            }
            let Some(parent) = done.parent else { return };
            (folder, handle) = (parent, above);
        }
    }

    /// Reopens a directory through its child's `..`, or else by its names from the root. The result is accepted only if
    /// it is the recorded inode on the recorded mount.
    fn reopen(&self, folder: &Folder<V::State>, child: Option<&Handle>) -> Option<Arc<Handle>> {
        let confirm = |found: Handle, recorded: &Folder<V::State>| match found.inode().is_same(&recorded.inode) {
            true => Ok(found),
            false => Err(io::Error::other("it was moved while it was being walked")),
        };
        let by_names = || {
            let step = |above: Handle, next: &Folder<V::State>| confirm(above.child(&next.name)?, next);
            folder.lineage(usize::MAX).skip(1).try_fold(self.top.child(c".")?, step)
        };
        let by_child = child.and_then(|child| confirm(child.child(c"..").ok()?, folder).ok());
        let found = by_child.map_or_else(by_names, Ok).and_then(|found| found.for_listing());
        found.inspect_err(|error| self.visitor.unreadable(&|| folder.path(), error)).ok().map(Arc::new)
    }
}

/// Visits a batch of files. All are stat'ed first, so that [`WalkEntry::pin`] has to wait only once for the batch.
fn visit_files<V: Visitor>(frame: &mut Frame<V::State>, handle: &Handle, most_open: usize, visitor: &V) -> u64 {
    let folder = &*frame.folder;
    frame.pins &= visitor.expects_to_pin(&folder.state);
    let names = frame.files.split_off(frame.files.len().saturating_sub(if frame.pins { most_open } else { RUN }));
    let pinned = frame.pins.then(|| pin_all(&folder.inode, handle, &names)).flatten();
    frame.pins = pinned.is_some();

    let has_waited = Cell::new(false);
    let entry = |name, inode| Entry::new(folder, handle, name, inode, &has_waited);
    let peek = |name: &CStr| {
        let path = || folder.path().join(OsStr::from_bytes(name.to_bytes()));
        handle.peek(name).inspect_err(|error| report(visitor, &path, error)).ok()
    };
    let run: Vec<_> = match pinned {
        Some(pinned) => {
            names.iter().zip(pinned).map(|(name, pinned)| (name, entry(name, *pinned.inode()).with(pinned))).collect()
        }
        None => names.iter().filter_map(|name| Some((name, entry(name, peek(name)?)))).collect(),
    };
    let mut seen = 0;
    for (name, entry) in run {
        // Some filesystems do not report file types in a listing.
        if entry.inode.is_folder() {
            frame.folders.push(name.clone());
        } else {
            visitor.file(&entry);
            seen += 1;
        }
    }
    seen
}

fn visit_folder<V: Visitor>(
    parent: &Arc<Folder<V::State>>,
    parent_handle: &Handle,
    name: &CStr,
    visitor: &V,
) -> Option<Frame<V::State>> {
    let file_name = OsStr::from_bytes(name.to_bytes());
    let opened = parent_handle.child(name);
    let handle = opened.inspect_err(|error| report(visitor, &|| parent.path().join(file_name), error)).ok()?;
    let has_waited = Cell::new(false);
    let entry = Entry::new(parent, parent_handle, name, *handle.inode(), &has_waited);
    if !entry.inode.is_folder() {
        visitor.file(&entry);
        return None;
    }
    let state = visitor.folder(&entry, &handle)?;
    Frame::enter(Folder::below(parent, file_name, entry.inode, state), &handle, visitor)
}

/// Reports an error, unless it only means that the entry was removed after it was listed.
fn report(visitor: &impl Visitor, path: &dyn Fn() -> AbsPath, error: &io::Error) {
    if error.kind() != io::ErrorKind::NotFound {
        visitor.unreadable(path, error);
    }
}
