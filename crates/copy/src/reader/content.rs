//! Reads a file in chunks, up to the size that it had when it was opened.
//!
//! The content ends as complete only if the file held exactly those bytes at one moment. A file that was only appended
//! to passes that check. The content of a file that was rewritten during the read is aborted.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};

use boxhome_fs::{Inode, view};
use rustix::fs::SeekFrom;
use rustix::io::Errno;

use crate::notes::Cause;
use crate::stream::{Content, Digest, Ending, PIECE_BYTES, Piece, Stop};

/// A file counts as recently written for this many nanoseconds after its ctime.
pub const FRESH: i64 = 5_000_000_000;

pub struct FileContent<'a> {
    file: &'a File,
    inode: &'a Inode,
    buffer: &'a mut [u8],
    at: u64,
    /// The offset at which the next hole begins.
    data_end: u64,
    /// The time at which reading began.
    began: i64,
    /// Hashes what is read. It is used only for a recently written file, which is likely to be written again.
    hasher: Option<Box<blake3::Hasher>>,
    /// Whether the end of the content still has to be checked against the file.
    needs_check: bool,
    trouble: Option<Cause>,
}

/// Whether a file has changed so lately that its writer may still be at work.
pub fn is_fresh(inode: &Inode) -> bool {
    inode.changed > view::now() - FRESH
}

/// Hashes the next `size` bytes of a file.
pub fn digest(file: &File, size: u64) -> io::Result<Digest> {
    Ok(blake3::Hasher::new().update_reader(file.take(size))?.finalize().into())
}

impl<'a> FileContent<'a> {
    pub fn new(file: &'a File, inode: &'a Inode, buffer: &'a mut [u8]) -> Self {
        // A small file is not worth searching for holes.
        let data_end = if inode.size <= PIECE_BYTES as u64 { inode.size } else { 0 };
        let hasher = is_fresh(inode).then(Box::default);
        Self { file, inode, buffer, at: 0, data_end, began: view::now(), hasher, needs_check: true, trouble: None }
    }

    /// Reads a file that no other process can write, such as a snapshot, and so skips the final check.
    pub fn of_private_file(file: &'a File, inode: &'a Inode, buffer: &'a mut [u8]) -> Self {
        Self { hasher: None, needs_check: false, ..Self::new(file, inode, buffer) }
    }

    /// Returns why the content was aborted, or why it is shorter than the file is now.
    pub fn trouble(self) -> Option<Cause> {
        self.trouble
    }

    /// Compares what was read with the file as it is now.
    fn check(&mut self) -> Option<Cause> {
        let now = match self.file.metadata() {
            Ok(now) => now,
            Err(error) => return Some(Cause::Unread(error)),
        };
        let modified = now.mtime().saturating_mul(1_000_000_000).saturating_add(now.mtime_nsec());
        let is_untouched = (now.len(), modified) == (self.inode.size, self.inode.modified);
        let is_confirmed = match self.hasher.take() {
            None => is_untouched,
            Some(_) if is_untouched && !view::could_hide_a_change(self.inode.changed, self.began..=view::now()) => true,
            Some(first) => self.hash_again() == Some(first.finalize()),
        };
        match is_confirmed {
            true => (now.len() > self.inode.size).then_some(Cause::Grew),
            false => Some(Cause::Changed),
        }
    }

    /// Reads the same range a second time, and returns its hash.
    fn hash_again(&mut self) -> Option<blake3::Hash> {
        let mut again = FileContent::of_private_file(self.file, self.inode, self.buffer);
        again.hasher = Some(Box::default());
        loop {
            match again.next() {
                Ok(Piece::Data(_) | Piece::Hole(_)) => {}
                Ok(Piece::End(Ending::Whole)) => return again.hasher.map(|hasher| hasher.finalize()),
                _ => return None,
            }
        }
    }

    /// Skips the hole at the current offset and returns its length, which is 0 if the filesystem cannot report holes.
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
            if std::mem::take(&mut self.needs_check) {
                self.trouble = self.check();
            }
            let is_whole = matches!(self.trouble, None | Some(Cause::Grew));
            return Ok(Piece::End(if is_whole { Ending::Whole } else { Ending::Abandoned }));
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
        if let Some(hasher) = &mut self.hasher {
            // Hashing the offset accounts for the holes, whose zeros would take long to hash.
            hasher.update(&self.at.to_le_bytes()).update(piece);
        }
        self.at += length as u64;
        Ok(Piece::Data(piece))
    }
}
