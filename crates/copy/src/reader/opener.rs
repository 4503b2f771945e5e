//! Opens the entries of local sources by name, without following symlinks.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use boxhome_fs::{AbsPath, DirCursor, FileKind, Handle, Inode};

use crate::{EntryName, Problem};

/// One source whose path has been resolved. It holds no descriptor, because there may be thousands of sources.
#[derive(Clone, Debug)]
pub struct ResolvedSource {
    /// The path as the user gave it, for messages.
    pub display_path: AbsPath,
    /// The path with symlinks resolved.
    pub physical: AbsPath,
    pub inode: Inode,
}

/// Keeps a cursor in the source that was used last, because the next entry is usually near.
pub struct SourceOpener {
    pub roots: Arc<[ResolvedSource]>,
    current: Option<(usize, DirCursor<Handle>)>,
}

impl ResolvedSource {
    pub(super) fn open(&self) -> io::Result<Handle> {
        let handle = Handle::open_physical(&self.physical)?;
        // An editor may replace a file by rename at any moment, and the new file is still the one that was asked for.
        let is_same = handle.inode().is_same(&self.inode)
            || (self.inode.kind, handle.inode().kind) == (FileKind::File, FileKind::File);
        if is_same { Ok(handle) } else { Err(io::Error::other("it was replaced during the copy")) }
    }
}

impl SourceOpener {
    pub fn new(roots: &Arc<[ResolvedSource]>) -> Self {
        Self { roots: Arc::clone(roots), current: None }
    }

    pub fn display_path(&self, name: &EntryName) -> AbsPath {
        self.roots[name.source].display_path.join(&name.path)
    }

    pub fn open(&mut self, name: &EntryName) -> io::Result<Handle> {
        let root = &self.roots[name.source];
        if name.path.is_empty() {
            return root.open();
        }
        let cursor = match &mut self.current {
            Some((source, cursor)) if *source == name.source => cursor,
            other => &mut other.insert((name.source, DirCursor::new(root.open()?))).1,
        };
        cursor.open(&name.path)
    }

    /// Returns the directory that holds an entry, and the entry's name in it.
    pub fn open_parent(&mut self, name: &EntryName) -> io::Result<(Handle, OsString)> {
        if name.path.is_empty() {
            let path = &self.roots[name.source].physical;
            let (parent, file) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
            return Ok((Handle::open_physical(&parent)?, file.into()));
        }
        let (path, file) = name.path.split();
        Ok((self.open(&EntryName { source: name.source, path })?, file.into()))
    }
}

pub fn read_problem(error: io::Error) -> Problem {
    let is_gone = matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
    if is_gone { Problem::Vanished } else { Problem::ReadFailed(error) }
}
