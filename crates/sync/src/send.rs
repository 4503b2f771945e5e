//! Sends the entries that the receiving side of a push or pull needs.

use std::fs::File;
use std::io;

use boxhome_copy::reader::FileContent;
use boxhome_copy::{Body, Cause, Content, Ending, Entry, Name, Notes, PIECE_BYTES, Piece, Sink, Stop};
use boxhome_fs::{AbsPath, Handle, Inode, Kind, MountId, RelPath, Stamp, view};
use rustix::fs::OFlags;

use crate::baseline::Direction;
use crate::listing;
use crate::messages::State;
use crate::tree::{self, Tree};

/// Where the content of a file for a git directory comes from.
pub enum Source {
    Bytes(Vec<u8>),
    /// The file is opened only when it is sent, since there may be thousands.
    Path(AbsPath),
    Open(File),
}

/// Files for one git directory, each with its path in that directory.
pub type GitFiles = Vec<(String, Source)>;

/// How a file is read.
#[derive(Clone, Copy)]
enum Reading {
    /// No other process writes the file.
    Private,
    /// A push is planned before it sends, so only the listed number of bytes is sent. The box checks their hash.
    Listed(u64),
    /// A pull is planned with what arrives, so the current content is sent, unless the file changes while it is read.
    Live,
}

pub struct Sender<'a> {
    sink: &'a mut dyn Sink,
    direction: Direction,
    buffer: Vec<u8>,
    pub notes: Notes,
}

impl<'a> Sender<'a> {
    pub fn new(sink: &'a mut dyn Sink, direction: Direction) -> Self {
        Self { sink, direction, buffer: vec![0; PIECE_BYTES], notes: Notes::default() }
    }

    /// Sends the tree's files and directories as source 0, and then each git directory's files as a source of its own.
    pub fn send<'p>(
        &mut self,
        tree: &mut Tree,
        paths: impl IntoIterator<Item = &'p RelPath>,
        git_files: Vec<GitFiles>,
    ) -> Result<(), Stop> {
        paths.into_iter().try_for_each(|path| self.send_entry(tree, path))?;
        for (top, files) in (1..).zip(git_files) {
            for (name, source) in files {
                let name = Name { top, path: RelPath::new(name.as_bytes()).unwrap_or_default() };
                match source {
                    Source::Bytes(bytes) => self.send_bytes(name, &bytes)?,
                    Source::Path(path) => self.send_file(name, File::open(&path), Reading::Private, &path)?,
                    Source::Open(file) => self.send_file(name, Ok(file), Reading::Private, &tree.path)?,
                }
            }
        }
        Ok(())
    }

    fn send_entry(&mut self, tree: &mut Tree, path: &RelPath) -> Result<(), Stop> {
        let (name, shown) = (Name { top: 0, path: path.clone() }, tree.path.join(path));
        if tree.substitutes.contains_key(path) {
            return self.send_file(name, tree.open_listed(path), Reading::Private, &shown);
        }
        let entry = match tree.open(path) {
            Ok(entry) => entry,
            Err(error) => {
                self.notes.add(if tree::is_absence(&error) { Cause::Vanished } else { Cause::Unread(error) }, shown);
                return Ok(());
            }
        };
        match (listing::find(tree.items(), path), entry.inode().kind) {
            (Some(State::Directory), Kind::Folder) => {
                self.sink.put(&Entry { name, body: Body::Folder, stamp: entry.inode().stamp() }, &mut Ending::Whole)
            }
            (Some(&State::File { size, .. }), Kind::File) => {
                let reading = if self.direction == Direction::Push { Reading::Listed(size) } else { Reading::Live };
                self.send_file(name, entry.reopen(OFlags::RDONLY), reading, &shown)
            }
            _ => {
                self.notes.add(Cause::Vanished, shown);
                Ok(())
            }
        }
    }

    fn send_file(&mut self, name: Name, file: io::Result<File>, reading: Reading, shown: &AbsPath) -> Result<(), Stop> {
        let opened = file.and_then(|file| {
            let inode = *Handle::of_file(&file, MountId(0))?.inode();
            let size = if let Reading::Listed(size) = reading { size.min(inode.size) } else { inode.size };
            Ok((Inode { size, ..inode }, file))
        });
        let cause = match opened {
            Ok((inode, file)) => {
                let body = Body::File { size: inode.size, changed: inode.changed };
                let mut content = match reading {
                    Reading::Live => FileContent::new(&file, &inode, &mut self.buffer),
                    Reading::Private | Reading::Listed(_) => {
                        FileContent::of_private_file(&file, &inode, &mut self.buffer)
                    }
                };
                self.sink.put(&Entry { name, body, stamp: inode.stamp() }, &mut content)?;
                content.trouble()
            }
            Err(error) => Some(Cause::Unread(error)),
        };
        match cause {
            None => {}
            Some(Cause::Changed | Cause::Shrank) => self.notes.add(Cause::Vanished, shown.clone()),
            Some(cause) => self.notes.add(cause, shown.clone()),
        }
        Ok(())
    }

    fn send_bytes(&mut self, name: Name, bytes: &[u8]) -> Result<(), Stop> {
        let body = Body::File { size: bytes.len() as u64, changed: 0 };
        let entry = Entry { name, body, stamp: Stamp { mode: 0o644, modified: view::now() } };
        self.sink.put(&entry, &mut Pieces(bytes.chunks(PIECE_BYTES)))
    }
}

struct Pieces<'a>(std::slice::Chunks<'a, u8>);

impl Content for Pieces<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        Ok(self.0.next().map_or(Piece::End(Ending::Whole), Piece::Data))
    }
}
