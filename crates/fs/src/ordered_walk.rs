//! A depth-first walk on one thread, in the order that its caller gives. The caller opens and lists each directory.
//! ARCHITECTURE.md says why this exists beside the parallel [`walk`](crate::walk).

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::{io, vec};

use crate::{Handle, RelPath};

/// The paths that are still to be visited. Nothing recurses, so any depth is handled.
pub struct OrderedWalk<S> {
    top: Option<RelPath>,
    dir: RelPath,
    /// For `dir` and each entered directory above it: the names that are left, and the caller's state.
    stack: Vec<(vec::IntoIter<RelPath>, S)>,
}

impl<S> OrderedWalk<S> {
    pub fn new(top: RelPath) -> Self {
        Self { top: Some(top), dir: RelPath::default(), stack: Vec::new() }
    }

    /// Descends into `dir`, the path that was returned last. Its `names` are visited next.
    pub fn enter(&mut self, dir: &RelPath, names: Vec<RelPath>, state: S) {
        self.dir.clone_from(dir);
        self.stack.push((names.into_iter(), state));
    }

    /// The state of the directory that holds the path that was returned last. The top has none.
    pub fn parent(&self) -> Option<&S> {
        self.stack.last().map(|(_, state)| state)
    }

    pub fn next_path(&mut self) -> Option<RelPath> {
        self.next_path_leaving(|_, _, _| {})
    }

    /// First calls `leave` for each directory below the top that is finished, with its state and its parent's.
    pub fn next_path_leaving(&mut self, mut leave: impl FnMut(&RelPath, S, &mut S)) -> Option<RelPath> {
        while let Some((names, _)) = self.stack.last_mut() {
            if let Some(name) = names.next() {
                return Some(self.dir.join(&name));
            }
            leave(&self.dir, self.stack.pop()?.1, &mut self.stack.last_mut()?.1);
            self.dir = self.dir.split().0;
        }
        self.top.take()
    }
}

/// The sorted names of a directory. They share one allocation, because there may be a million.
pub struct SortedNames {
    text: Vec<u8>,
    starts: Vec<usize>,
}

impl SortedNames {
    pub fn read(dir: &Handle) -> io::Result<Self> {
        let (mut text, mut starts) = (Vec::new(), Vec::new());
        dir.list(|entry| {
            starts.push(text.len());
            text.extend(entry.name.as_bytes_with_nul());
        })?;
        starts.sort_unstable_by_key(|&start| Self::at(&text, start));
        Ok(Self { text, starts })
    }

    fn at(text: &[u8], start: usize) -> &CStr {
        CStr::from_bytes_until_nul(&text[start..]).unwrap_or_default()
    }

    pub fn iter(&self) -> impl Iterator<Item = &OsStr> {
        self.starts.iter().map(|&start| OsStr::from_bytes(Self::at(&self.text, start).to_bytes()))
    }
}
