//! Sending named entries, where the receiving side has already said that it wants them.

use std::fs::File;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rustix::fs::OFlags;

use super::tree::Tree;
use crate::model::database::COMPANIONS;
use crate::model::entry::{Body, Entry, Name, RelPath, Stamp};
use crate::model::name::AbsPath;
use crate::model::notes::{Cause, Notes};
use crate::model::stream::{Content, Ending, PIECE_BYTES, Piece, Sink, Stop};
use crate::model::view::{self, Kind, MountId};
use crate::tree::handle::Handle;
use crate::tree::reader::FileContent;

/// Something for a git folder.
pub enum Cargo {
    Bytes(Vec<u8>),
    /// It is opened when its turn comes, since there may be thousands.
    Path(AbsPath),
    Open(File),
}

pub type Load = Vec<(String, Cargo)>;

pub struct Sender<'a> {
    sink: &'a mut dyn Sink,
    buffer: Vec<u8>,
    pub notes: Notes,
}

impl<'a> Sender<'a> {
    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, buffer: vec![0; PIECE_BYTES], notes: Notes::default() }
    }

    /// The tree's entries as source 0, and then each load as a source of its own.
    pub fn send<'p>(
        &mut self,
        tree: &mut Tree<'_>,
        paths: impl IntoIterator<Item = &'p RelPath>,
        loads: Vec<Load>,
    ) -> Result<(), Stop> {
        paths.into_iter().try_for_each(|path| self.send_entry(tree, path))?;
        for (top, load) in (1..).zip(loads) {
            for (name, cargo) in load {
                let name = Name { top, path: RelPath::new(name.as_bytes()).unwrap_or_default() };
                match cargo {
                    Cargo::Bytes(bytes) => put_bytes(self.sink, name, &bytes)?,
                    Cargo::Path(path) => self.send_file(name, File::open(&path), &path)?,
                    Cargo::Open(file) => self.send_file(name, Ok(file), &tree.path)?,
                }
            }
        }
        Ok(())
    }

    /// One file, as source 0.
    pub fn send_path(&mut self, name: &str, file: &AbsPath) -> Result<(), Stop> {
        self.send_file(Name { top: 0, path: RelPath::new(name.as_bytes()).unwrap_or_default() }, File::open(file), file)
    }

    fn send_entry(&mut self, tree: &mut Tree<'_>, path: &RelPath) -> Result<(), Stop> {
        let (name, (folder, file), shown) = (Name { top: 0, path: path.clone() }, path.split(), tree.path.join(path));
        let Ok((Ok(entry), folder)) = tree.folder(&folder).map(|folder| (folder.child(file), folder)) else {
            self.notes.add(Cause::Vanished, shown);
            return Ok(());
        };
        let body = match (entry.inode().kind, entry.link_target()) {
            (Kind::Folder, _) => Body::Folder,
            (Kind::Link, Ok(target)) => Body::Link(target.into_os_string().into_vec()),
            _ => {
                let file = file.as_bytes();
                let stem = COMPANIONS.iter().find_map(|ending| file.strip_suffix(ending.as_bytes())).unwrap_or(file);
                let has = |ending: &str| folder.peek([stem, ending.as_bytes()].concat()).is_ok();
                if (has("-wal") || has("-journal")) && has("") {
                    self.notes.add(Cause::LiveDatabase, shown.clone());
                }
                return self.send_file(name, entry.reopen(OFlags::RDONLY), &shown);
            }
        };
        self.sink.put(&Entry { name, body, stamp: entry.inode().stamp() }, &mut Ending::Whole)
    }

    fn send_file(&mut self, name: Name, file: io::Result<File>, shown: &AbsPath) -> Result<(), Stop> {
        let trouble = match file.and_then(|file| Ok((*Handle::of_file(&file, MountId(0))?.inode(), file))) {
            Ok((inode, file)) => {
                let body = Body::File { size: inode.size, changed: inode.changed };
                let mut content = FileContent::new(&file, &inode, &mut self.buffer);
                self.sink.put(&Entry { name, body, stamp: inode.stamp() }, &mut content)?;
                content.trouble()
            }
            Err(error) => Some(Cause::Unread(error)),
        };
        trouble.into_iter().for_each(|cause| self.notes.add(cause, shown.clone()));
        Ok(())
    }
}

pub fn put_bytes(sink: &mut dyn Sink, name: Name, bytes: &[u8]) -> Result<(), Stop> {
    let (body, stamp) =
        (Body::File { size: bytes.len() as u64, changed: 0 }, Stamp { mode: 0o644, modified: view::now() });
    sink.put(&Entry { name, body, stamp }, &mut Pieces(bytes.chunks(PIECE_BYTES)))
}

struct Pieces<'a>(std::slice::Chunks<'a, u8>);

impl Content for Pieces<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        Ok(self.0.next().map_or(Piece::End(Ending::Whole), Piece::Data))
    }
}
