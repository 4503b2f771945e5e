//! Sends the entries that the receiving side of a push or pull needs.

use std::fs::File;
use std::io;

use boxhome_copy::reader::FileContent;
use boxhome_copy::{CHUNK_BYTES, ContentEnd, Entry, EntryKind, EntryName, Problem, ProblemLog, Sink, StreamError};
use boxhome_fs::{AbsPath, FileKind, Handle, Inode, MountId, RelPath, Stamp, view};
use rustix::fs::OFlags;

use crate::baseline::Direction;
use crate::git::{GitFileSource, GitFiles};
use crate::messages::PathState;
use crate::tree::{self, WorkTree};
use crate::{Result, listing};

type Sent = Result<(), StreamError>;

#[derive(Clone, Copy)]
enum ReadMode {
    /// No other process writes the file.
    Private,
    /// A push is planned before it sends, so only the listed number of bytes is sent. The box checks their hash.
    Listed(u64),
    /// A pull is planned with what arrives, so the current content is sent, unless the file changes while it is read.
    Live,
}

pub struct SyncSender<'a> {
    sink: &'a mut dyn Sink,
    direction: Direction,
    buffer: Vec<u8>,
    pub problems: ProblemLog,
}

impl<'a> SyncSender<'a> {
    pub fn new(sink: &'a mut dyn Sink, direction: Direction) -> Self {
        Self { sink, direction, buffer: vec![0; CHUNK_BYTES], problems: ProblemLog::default() }
    }

    /// Sends the tree's files and directories as source 0, and then each git directory's files as a source of its own.
    pub fn send(&mut self, tree: &mut WorkTree, paths: &[&RelPath], git_files: Vec<GitFiles>) -> Sent {
        paths.iter().try_for_each(|path| self.send_entry(tree, path))?;
        for (top, files) in (1..).zip(git_files) {
            for (name, source) in files {
                let name = EntryName { source: top, path: RelPath::new(name.as_bytes()).unwrap_or_default() };
                match source {
                    GitFileSource::Bytes(bytes) => self.send_bytes(name, &bytes)?,
                    GitFileSource::Path(path) => self.send_file(name, File::open(&path), ReadMode::Private, &path)?,
                    GitFileSource::Open(file) => self.send_file(name, Ok(file), ReadMode::Private, &tree.path)?,
                }
            }
        }
        Ok(())
    }

    fn send_entry(&mut self, tree: &mut WorkTree, path: &RelPath) -> Sent {
        let (name, shown) = (EntryName { source: 0, path: path.clone() }, tree.path.join(path));
        if tree.substitutes.contains_key(path) {
            return self.send_file(name, tree.open_listed(path), ReadMode::Private, &shown);
        }
        let entry = match tree.open(path) {
            Ok(entry) => entry,
            Err(error) => {
                let problem = if tree::is_missing(&error) { Problem::Vanished } else { Problem::ReadFailed(error) };
                self.problems.add(problem, shown);
                return Ok(());
            }
        };
        match (listing::find(tree.items(), path), entry.inode().kind) {
            (Some(PathState::Dir), FileKind::Dir) => {
                let entry = Entry { name, kind: EntryKind::Dir, stamp: entry.inode().stamp() };
                self.sink.put(&entry, &mut ContentEnd::Complete)
            }
            (Some(&PathState::File { size, .. }), FileKind::File) => {
                let mode = if self.direction == Direction::Push { ReadMode::Listed(size) } else { ReadMode::Live };
                self.send_file(name, entry.reopen(OFlags::RDONLY), mode, &shown)
            }
            _ => {
                self.problems.add(Problem::Vanished, shown);
                Ok(())
            }
        }
    }

    fn send_file(&mut self, name: EntryName, file: io::Result<File>, mode: ReadMode, shown: &AbsPath) -> Sent {
        let opened = file.and_then(|file| {
            let inode = *Handle::from_file(&file, MountId(0))?.inode();
            let size = if let ReadMode::Listed(size) = mode { size.min(inode.size) } else { inode.size };
            Ok((Inode { size, ..inode }, file))
        });
        let problem = match opened {
            Ok((inode, file)) => {
                let kind = EntryKind::File { size: inode.size, ctime: inode.ctime };
                let buffer = &mut self.buffer;
                let mut content = match mode {
                    ReadMode::Live => FileContent::new(&file, &inode, buffer),
                    ReadMode::Private | ReadMode::Listed(_) => FileContent::of_private_file(&file, &inode, buffer),
                };
                self.sink.put(&Entry { name, kind, stamp: inode.stamp() }, &mut content)?;
                content.problem()
            }
            Err(error) => Some(Problem::ReadFailed(error)),
        };
        match problem {
            None => {}
            Some(Problem::Rewritten | Problem::Shrank) => self.problems.add(Problem::Vanished, shown.clone()),
            Some(problem) => self.problems.add(problem, shown.clone()),
        }
        Ok(())
    }

    fn send_bytes(&mut self, name: EntryName, bytes: &[u8]) -> Sent {
        let kind = EntryKind::File { size: bytes.len() as u64, ctime: 0 };
        let entry = Entry { name, kind, stamp: Stamp { mode: 0o644, mtime: view::now_nanos() } };
        self.sink.put(&entry, &mut bytes.chunks(CHUNK_BYTES))
    }
}
