//! Ranges of open files that are read as one sequence of bytes.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::Arc;

use boxhome_copy::{CHUNK_BYTES, Chunk, Content, ContentEnd, StreamError, io_error};
use boxhome_fs::AbsPath;

/// Opens a regular file for reading, without following a symlink.
pub fn open(path: &AbsPath) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

/// Its length is fixed when it is made, so what an agent appends later is not seen. Reading consumes it from the front.
#[derive(Clone, Default)]
pub struct FileBytes {
    pieces: Vec<FileRange>,
}

#[derive(Clone)]
struct FileRange {
    file: Arc<File>,
    range: Range<u64>,
    overlay: Option<Arc<TextOverlay>>,
}

/// A text that is read in place of a file's own bytes at each of some offsets, which are in ascending order.
struct TextOverlay {
    offsets: Vec<u64>,
    text: &'static [u8],
}

impl TextOverlay {
    /// Changes `buffer`, which holds the file's bytes from `start` on.
    fn apply(&self, start: u64, buffer: &mut [u8]) {
        let range = start..start + buffer.len() as u64;
        let first = self.offsets.partition_point(|offset| offset + self.text.len() as u64 <= start);
        for &offset in self.offsets[first..].iter().take_while(|&&offset| offset < range.end) {
            for (at, &byte) in (offset..).zip(self.text).filter(|(at, _)| range.contains(at)) {
                buffer[(at - start) as usize] = byte;
            }
        }
    }
}

impl FileBytes {
    pub fn whole(file: File) -> io::Result<Self> {
        let range = 0..file.metadata()?.len();
        Ok(Self { pieces: vec![FileRange { file: Arc::new(file), range, overlay: None }] })
    }

    pub fn open(path: &AbsPath) -> io::Result<Self> {
        Self::whole(open(path)?)
    }

    pub fn length(&self) -> u64 {
        self.pieces.iter().map(|piece| piece.range.end - piece.range.start).sum()
    }

    /// Returns the bytes from `start` up to `end`. Either may lie past the last byte.
    pub fn slice(&self, start: u64, end: u64) -> Self {
        let (mut pieces, mut offset) = (Vec::new(), 0);
        for FileRange { file, range, overlay } in &self.pieces {
            let length = range.end - range.start;
            let in_file = |at: u64| range.start + at.saturating_sub(offset).min(length);
            let range = in_file(start)..in_file(end.max(start));
            pieces.push(FileRange { file: file.clone(), range, overlay: overlay.clone() });
            offset += length;
        }
        Self { pieces }
    }

    pub fn after(&self, start: u64) -> Self {
        self.slice(start, u64::MAX)
    }

    pub fn followed_by(mut self, rest: Self) -> Self {
        self.pieces.extend(rest.pieces);
        self
    }

    /// Returns the same bytes with `text` in their place at each of `offsets`, which are in ascending order.
    pub fn overwritten(mut self, offsets: &[u64], text: &'static [u8]) -> Self {
        let mut start = 0;
        for FileRange { range, overlay, .. } in &mut self.pieces {
            let own = start..start + (range.end - range.start);
            let offsets = offsets.iter().filter(|at| own.contains(at)).map(|at| at - start + range.start).collect();
            *overlay = Some(Arc::new(TextOverlay { offsets, text }));
            start = own.end;
        }
        self
    }

    pub fn buffered(&self) -> BufReader<Self> {
        BufReader::new(self.clone())
    }

    pub fn to_vec(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length() as usize];
        self.clone().read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn digest(&self) -> io::Result<boxhome_copy::ContentHash> {
        Ok(blake3::Hasher::new().update_reader(self.clone())?.finalize().into())
    }
}

impl Read for FileBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(piece) = self.pieces.iter_mut().find(|piece| !piece.range.is_empty()) else { return Ok(0) };
        let length = (piece.range.end - piece.range.start).min(buffer.len() as u64) as usize;
        piece.file.read_exact_at(&mut buffer[..length], piece.range.start)?;
        if let Some(overlay) = &piece.overlay {
            overlay.apply(piece.range.start, &mut buffer[..length]);
        }
        piece.range.start += length as u64;
        Ok(length)
    }
}

/// A reader as the content of a file for a sink.
pub struct ReaderContent<'a> {
    reader: &'a mut dyn Read,
    /// The file that an error names.
    path: &'a AbsPath,
    buffer: Vec<u8>,
    /// Called after the last byte. The file is abandoned unless it returns true.
    may_finish: &'a dyn Fn() -> bool,
}

impl<'a> ReaderContent<'a> {
    pub fn new(reader: &'a mut dyn Read, path: &'a AbsPath, may_finish: &'a dyn Fn() -> bool) -> Self {
        Self { reader, path, buffer: vec![0; CHUNK_BYTES], may_finish }
    }
}

impl Content for ReaderContent<'_> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        match self.reader.read(&mut self.buffer) {
            Ok(0) if (self.may_finish)() => Ok(Chunk::End(ContentEnd::Complete)),
            Ok(0) => Ok(Chunk::End(ContentEnd::Aborted)),
            Ok(length) => Ok(Chunk::Data(&self.buffer[..length])),
            Err(error) => Err(StreamError::Source(io_error("read", self.path, &error))),
        }
    }
}
