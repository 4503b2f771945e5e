//! A file's content, piece by piece, up to the size that it had when it was opened.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::model::notes::Cause;
use crate::model::stream::{Content, Digest, Ending, PIECE_BYTES, Piece, Stop};
use crate::model::view::Inode;
use crate::tree::handle::Handle;

pub struct FileContent<'a> {
    file: &'a File,
    inode: &'a Inode,
    buffer: &'a mut [u8],
    at: u64,
    /// Where the next hole begins.
    data_end: u64,
    trouble: Option<Cause>,
}

/// Of a file's first `size` bytes.
pub fn digest(file: &File, size: u64) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(file.take(size))?.finalize().into())
}

impl<'a> FileContent<'a> {
    pub fn new(file: &'a File, inode: &'a Inode, buffer: &'a mut [u8]) -> Self {
        // In a small file, holes are not worth a look.
        let data_end = if inode.size <= PIECE_BYTES as u64 { inode.size } else { 0 };
        Self { file, inode, buffer, at: 0, data_end, trouble: None }
    }

    /// Why what was sent is not the file, or may not be.
    pub fn trouble(self) -> Option<Cause> {
        let is_changed = || {
            let now = Handle::of_file(self.file, self.inode.mount).map(|handle| *handle.inode());
            now.is_ok_and(|now| now.modified != self.inode.modified)
        };
        // A small file is read in one call, and asking again would cost as much as reading it.
        self.trouble.or_else(|| (self.inode.size > PIECE_BYTES as u64 && is_changed()).then_some(Cause::Changed))
    }

    /// The length of the hole that begins here. A filesystem that cannot tell has none.
    fn skip_hole(&mut self) -> u64 {
        let size = self.inode.size;
        let start = match rustix::fs::seek(self.file, SeekFrom::Data(self.at)) {
            Ok(start) => start.clamp(self.at, size),
            Err(Errno::NXIO) if self.file.metadata().is_ok_and(|now| now.len() >= size) => size,
            Err(_) => self.at,
        };
        let end = rustix::fs::seek(self.file, SeekFrom::Hole(start)).ok().filter(|&end| end > start);
        self.data_end = end.map_or(size, |end| end.min(size));
        start - std::mem::replace(&mut self.at, start)
    }
}

impl Content for FileContent<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        if self.at == self.inode.size {
            return Ok(Piece::End(Ending::Whole));
        }
        if self.at == self.data_end
            && let length @ 1.. = self.skip_hole()
        {
            return Ok(Piece::Hole(length));
        }
        let length = (self.data_end - self.at).min(self.buffer.len() as u64) as usize;
        let piece = &mut self.buffer[..length];
        if let Err(error) = self.file.read_exact_at(piece, self.at) {
            let has_shrunk = error.kind() == io::ErrorKind::UnexpectedEof;
            self.trouble = Some(if has_shrunk { Cause::Shrank } else { Cause::Unread(error) });
            return Ok(Piece::End(Ending::Abandoned));
        }
        self.at += length as u64;
        Ok(Piece::Data(piece))
    }
}
