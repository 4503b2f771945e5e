//! A parallel walk through handles, over a tree that may change while it is walked.
//!
//! Each thread keeps its own stack of folders, and gives part of it away when another is idle.
//! Nothing recurses, and only a few folders of a stack stay open, so any depth is handled.

use std::cell::Cell;
use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, iter, thread};

use rustix::process::{Resource, getrlimit};

use super::handle::Handle;
use super::queue::Queue;
use crate::model::name::AbsPath;
use crate::model::view::Inode;

const MOST_THREADS: usize = 8;
const MOST_OPEN_PER_THREAD: usize = 32;
/// Files are looked at in runs of this many, which is also the least that is worth giving away.
const RUN: usize = 128;

pub trait Visitor: Sync {
    /// What a folder passes on to its entries.
    type State: Send + Sync;

    /// `Some` goes into the folder.
    fn folder(&self, entry: &Entry<'_, Self::State>, handle: &Handle) -> Option<Self::State>;
    /// Anything but a folder.
    fn file(&self, entry: &Entry<'_, Self::State>);
    /// Follows every entry below a folder that was gone into, on whichever thread finishes last.
    fn leave(&self, _folder: &Folder<Self::State>, _handle: &Handle) {}
    fn unreadable(&self, path: &dyn Fn() -> AbsPath, error: &io::Error);
}

pub struct Folder<S> {
    parent: Option<Arc<Folder<S>>>,
    /// The top folder's is its whole path.
    name: PathBuf,
    /// False for the folder that [`walk_one`] starts from.
    is_walked: bool,
    pub inode: Inode,
    pub state: S,
}

impl<S> Folder<S> {
    /// Where the walk found it. For messages and globs only: it may have moved since.
    pub fn path(&self) -> AbsPath {
        AbsPath::root().join(self.lineage().map(|folder| &folder.name).collect::<PathBuf>())
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |folder| folder.parent.as_deref()).collect::<Vec<_>>().into_iter().rev()
    }
}

pub struct Entry<'a, S> {
    pub folder: &'a Folder<S>,
    pub folder_handle: &'a Handle,
    pub inode: &'a Inode,
    name: &'a CStr,
    waited: &'a Cell<bool>,
}

impl<S> Entry<'_, S> {
    pub fn name(&self) -> &OsStr {
        OsStr::from_bytes(self.name.to_bytes())
    }

    pub fn path(&self) -> AbsPath {
        self.folder.path().join(self.name())
    }

    /// Opens what the name leads to now. If that is still [`Self::inode`], the name has not been
    /// unlinked since that was read, so the link count there included this name.
    pub fn open(&self) -> io::Result<Handle> {
        if !self.waited.replace(true) {
            self.folder_handle.wait_for_writers();
        }
        self.folder_handle.child(self.name)
    }
}

/// Visits everything below `top`, which lies at `path`. Returns how many entries it saw.
pub fn walk<V: Visitor>(top: &Handle, path: &AbsPath, state: V::State, visitor: &V) -> u64 {
    let folder = Folder { parent: None, name: path.to_path_buf(), is_walked: true, inode: *top.inode(), state };
    Frame::enter(folder, top, visitor).map_or(0, |first| run(top, first, visitor))
}

/// Visits one name in `top`, and everything below that name. `top` itself is never left.
pub fn walk_one<V: Visitor>(top: &Handle, path: &AbsPath, name: &CStr, state: V::State, visitor: &V) -> u64 {
    let folder =
        Arc::new(Folder { parent: None, name: path.to_path_buf(), is_walked: false, inode: *top.inode(), state });
    // `Entry::open` needs a listing to wait on. A folder that cannot be listed can still be searched.
    let listing = top.for_listing().ok();
    let first = visit_folder(&folder, listing.as_ref().unwrap_or(top), name, visitor);
    drop(listing);
    1 + first.map_or(0, |first| run(top, first, visitor))
}

fn run<V: Visitor>(top: &Handle, first: Frame<V::State>, visitor: &V) -> u64 {
    let descriptors = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    // Half is left to the rest of the program, and each thread needs a few besides its folders.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(MOST_THREADS).min(descriptors / 32).max(1);
    let most_open = (descriptors / 2 / threads).saturating_sub(6).clamp(2, MOST_OPEN_PER_THREAD);

    let (queue, seen) = (Queue::new(first), AtomicU64::new(0));
    let work = || {
        let mut walker =
            Walker { visitor, top, queue: &queue, most_open, stack: Vec::new(), open: Vec::new(), seen: 0 };
        queue.work(|frame| walker.run(frame));
        seen.fetch_add(walker.seen, Ordering::Relaxed);
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // A box that allows no more threads is walked by fewer.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    seen.into_inner()
}

/// One thread's share of the work in one folder.
struct Frame<S> {
    folder: Arc<Folder<S>>,
    /// `None` while it is closed to save descriptors.
    handle: Option<Arc<Handle>>,
    files: Vec<CString>,
    folders: Vec<CString>,
    /// Whether this frame still has to list more of the folder.
    is_listing: bool,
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
        let listed = handle.list_some(|name, is_folder| {
            if is_folder { &mut self.folders } else { &mut self.files }.push(name.to_owned());
        });
        self.is_listing = listed.inspect_err(|error| report(visitor, &|| self.folder.path(), error)).unwrap_or(false);
    }

    /// Half of the work in hand, if that leaves this thread something to do.
    fn split(&mut self, is_current: bool) -> Option<Self> {
        let least_folders = if is_current { 2 } else { 1 };
        (self.folders.len() >= least_folders || self.files.len() >= 2 * RUN).then(|| Self {
            folder: Arc::clone(&self.folder),
            handle: self.handle.clone(),
            files: self.files.split_off(self.files.len() / 2),
            folders: self.folders.split_off(self.folders.len() / 2),
            is_listing: false,
        })
    }
}

struct Walker<'a, V: Visitor> {
    visitor: &'a V,
    top: &'a Handle,
    queue: &'a Queue<Frame<V::State>>,
    most_open: usize,
    stack: Vec<Frame<V::State>>,
    /// Which frames of the stack are open, from the shallowest.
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
                self.seen += visit_files(frame, &handle, self.visitor);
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

    /// Gives away work from the shallowest folder that has some, where there is likely most.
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
            // A listing cannot be resumed, so it is finished first. A huge one is the last choice.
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

    /// Ends the current frame, and leaves each folder that no thread is working in any more.
    fn pop(&mut self) {
        let Some(Frame { mut folder, mut handle, .. }) = self.stack.pop() else { return };
        self.open.retain(|&index| index != self.stack.len());
        // A parent is reopened before its child is left, which may take away the right to look up `..`.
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

    /// Finds a folder again: through `..` of its child, or else by its names from the top.
    /// What is found counts only if it is the recorded inode on the recorded mount.
    fn reopen(&self, folder: &Folder<V::State>, child: Option<&Handle>) -> Option<Arc<Handle>> {
        let confirm = |found: Handle, recorded: &Folder<V::State>| match found.inode().is_same(&recorded.inode) {
            true => Ok(found),
            false => Err(io::Error::other("it was moved while it was being walked")),
        };
        let by_names = || {
            let step = |above: Handle, next: &Folder<V::State>| confirm(above.child(&next.name)?, next);
            folder.lineage().skip(1).try_fold(self.top.child(c".")?, step)
        };
        let by_child = child.and_then(|child| confirm(child.child(c"..").ok()?, folder).ok());
        let found = by_child.map_or_else(by_names, Ok).and_then(|found| found.for_listing());
        found.inspect_err(|error| self.visitor.unreadable(&|| folder.path(), error)).ok().map(Arc::new)
    }
}

/// Looks at a whole run before visiting any of it, so that [`Entry::open`] waits only once for all.
fn visit_files<V: Visitor>(frame: &mut Frame<V::State>, handle: &Handle, visitor: &V) -> u64 {
    let mut run = Vec::with_capacity(RUN.min(frame.files.len()));
    for name in frame.files.drain(frame.files.len().saturating_sub(RUN)..) {
        match handle.peek(&name) {
            // Some filesystems do not tell types in a listing.
            Ok(inode) if inode.is_folder() => frame.folders.push(name),
            Ok(inode) => run.push((name, inode)),
            Err(error) => report(visitor, &|| frame.folder.path().join(OsStr::from_bytes(name.to_bytes())), &error),
        }
    }
    let waited = Cell::new(false);
    for (name, inode) in &run {
        visitor.file(&Entry { folder: &frame.folder, folder_handle: handle, inode, name, waited: &waited });
    }
    run.len() as u64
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
    let waited = Cell::new(false);
    let entry = Entry { folder: parent, folder_handle: parent_handle, inode: handle.inode(), name, waited: &waited };
    if !entry.inode.is_folder() {
        visitor.file(&entry);
        return None;
    }
    let state = visitor.folder(&entry, &handle)?;
    let folder = Folder {
        parent: Some(Arc::clone(parent)),
        name: file_name.into(),
        is_walked: true,
        inode: *entry.inode,
        state,
    };
    Frame::enter(folder, &handle, visitor)
}

/// An entry that has gone since it was listed is no trouble.
fn report(visitor: &impl Visitor, path: &dyn Fn() -> AbsPath, error: &io::Error) {
    if error.kind() != io::ErrorKind::NotFound {
        visitor.unreadable(path, error);
    }
}
