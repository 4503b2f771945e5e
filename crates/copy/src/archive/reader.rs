//! Reads the members of an untrusted tar archive in order, in bounded memory.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{Error, ErrorCode, MAX_NAME_BYTES, escape, text};
use boxhome_privileged::OwnRights;
use tar_core::parse::{Limits, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, PaxExtensions, SparseEntry};

use super::BLOCK_BYTES;
use crate::stream::{CHUNK_BYTES, Chunk, Content, ContentEnd, StreamError};

const MAX_METADATA_BYTES: u32 = 1 << 20;
const MAX_SPARSE_PARTS: usize = 100_000;
/// The limit on everything before one member's content: its metadata, and the map of a sparse file.
const MAX_HEADER_BYTES: usize = 6 << 20;

pub struct TarReader<'a, R> {
    from: R,
    /// What messages call the archive.
    title: &'a str,
    /// What an error advises if the archive is truncated.
    truncation_advice: &'a str,
    parser: Parser,
    buffer: Vec<u8>,
    /// `start..end` is the part of the buffer that has been read but not consumed.
    start: usize,
    end: usize,
    /// The name of the latest member, for messages.
    member: Option<Vec<u8>>,
}

/// The content of one member. It must be finished or skipped before the next member is read.
pub struct TarMember<'a, 'b, R> {
    tar: &'a mut TarReader<'b, R>,
    /// The data regions that are still to be read, in reverse order. The gaps between them are holes.
    parts: Vec<SparseEntry>,
    offset: u64,
    size: u64,
    stored: u64,
    /// Why a [`Read`] failed. It is kept so that the archive is blamed, and not the code that was reading.
    failure: Option<Error>,
}

type NextMember<'a, 'b, T, R> = Option<(T, TarMember<'a, 'b, R>)>;

impl<'a, R: Read> TarReader<'a, R> {
    pub fn new(_: OwnRights, from: R, title: &'a str, truncation_advice: &'a str) -> Self {
        let mut parser = Parser::new(Limits {
            max_metadata_size: MAX_METADATA_BYTES,
            max_path_len: Some(MAX_NAME_BYTES as u32),
            max_sparse_entries: MAX_SPARSE_PARTS,
            ..Limits::default()
        });
        // Tolerate bad pax records such as a time before 1970. A bad size is fatal, and is checked in `next`.
        parser.set_ignore_pax_errors(true);
        Self { from, title, truncation_advice, parser, buffer: vec![0; CHUNK_BYTES], start: 0, end: 0, member: None }
    }

    /// Advances to the next member. Returns the result of `inspect` for its header and size, and its content, or `None`
    /// at the end marker.
    pub fn next<T>(
        &mut self,
        inspect: impl FnOnce(&ParsedEntry<'_>, u64) -> T,
    ) -> Result<NextMember<'_, 'a, T, R>, Error> {
        loop {
            let (consumed, parsed, sparse) = match self.parser.parse(&self.buffer[self.start..self.end]) {
                Ok(ParseEvent::Entry { consumed, entry }) => (consumed, entry, None),
                Ok(ParseEvent::SparseEntry { consumed, entry, sparse_map, real_size }) => {
                    (consumed, entry, Some((sparse_map, real_size)))
                }
                Ok(ParseEvent::GlobalExtensions { consumed, .. }) => {
                    self.start += consumed;
                    continue;
                }
                Ok(ParseEvent::NeedData { min_bytes }) => {
                    self.fill(min_bytes.max(self.end - self.start + 1), false)?;
                    continue;
                }
                Ok(ParseEvent::End { consumed }) => {
                    self.start += consumed;
                    return Ok(None);
                }
                Err(error) => {
                    let why = text::truncated(escape(error.to_string()));
                    return Err(self.error(&why, "it is corrupt, or not to be trusted"));
                }
            };
            let stored = stored_size(&parsed);
            let (mut parts, size) = sparse.unwrap_or((vec![SparseEntry { offset: 0, length: stored }], stored));
            let is_valid = is_valid_sparse_map(&parts, stored, size) && !has_bad_size(&parsed);
            let inspected = inspect(&parsed, size);
            self.member = Some(parsed.path.to_vec());
            if !is_valid {
                return Err(self.error("its size or its map of holes makes no sense", "make the archive again"));
            }
            self.start += consumed;
            parts.reverse();
            return Ok(Some((inspected, TarMember { tar: self, parts, offset: 0, size, stored, failure: None })));
        }
    }

    /// Returns a reader of what follows the end marker.
    pub fn rest(&mut self) -> impl Read {
        self.buffer[self.start..self.end].chain(&mut self.from)
    }

    /// Reads to the end of the input, so that the checksum of a compressed stream is verified.
    pub fn verify(&mut self) -> Result<(), Error> {
        self.member = None;
        let copied = io::copy(&mut self.rest(), &mut io::sink());
        copied.map(drop).map_err(|error| self.unreadable(&error))
    }

    /// Reads until the buffer holds `wanted` unconsumed bytes.
    fn fill(&mut self, wanted: usize, is_in_member: bool) -> Result<(), Error> {
        if wanted > MAX_HEADER_BYTES {
            let why = format!("a header is past the limit of {MAX_HEADER_BYTES} bytes");
            return Err(self.error(&why, "do not trust it"));
        }
        while self.end - self.start < wanted {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            if self.end == self.buffer.len() {
                self.buffer.resize(2 * self.end, 0);
            }
            match self.from.read(&mut self.buffer[self.end..]) {
                Ok(0) if is_in_member => return Err(self.error("it is cut short", self.truncation_advice)),
                Ok(0) => {
                    return Err(self.error("it ends without the marker that ends an archive", self.truncation_advice));
                }
                Ok(length) => self.end += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.unreadable(&error)),
            }
        }
        Ok(())
    }

    fn unreadable(&self, error: &io::Error) -> Error {
        self.error(&text::error_reason(error), "fetch it whole, or decompress it first")
    }

    /// Returns an error about the archive that names the latest member.
    pub fn error(&self, why: &str, advice: &str) -> Error {
        let name = self.member.as_deref().map(|name| text::truncated(escape(OsStr::from_bytes(name))));
        let place = name.map(|name| format!(", at or after the member {name}")).unwrap_or_default();
        ErrorCode::BadArchive.error(format!("cannot read {}{place}: {why}; {advice}", self.title))
    }
}

/// Returns how many bytes of content follow the header. Only files have any, whatever size another member claims.
fn stored_size(parsed: &ParsedEntry<'_>) -> u64 {
    use EntryType::{Block, Char, Directory, Fifo, Link, Symlink};
    if matches!(parsed.entry_type, Block | Char | Directory | Fifo | Link | Symlink) { 0 } else { parsed.size }
}

/// Whether the pax size is malformed. Falling back on the header's size would parse file content as members.
fn has_bad_size(parsed: &ParsedEntry<'_>) -> bool {
    let mut records = PaxExtensions::new(parsed.pax.unwrap_or_default()).flatten();
    records.any(|record| record.key_bytes() == b"size" && !record.value().is_ok_and(|size| size.parse::<u64>().is_ok()))
}

/// Whether the regions are in order, end within `size`, and add up to the `stored` bytes.
fn is_valid_sparse_map(parts: &[SparseEntry], stored: u64, size: u64) -> bool {
    let step = |(end, sum): (u64, u64), part: &SparseEntry| {
        (part.offset >= end).then_some((part.offset.checked_add(part.length)?, sum.saturating_add(part.length)))
    };
    parts.iter().try_fold((0, 0), step).is_some_and(|(end, sum)| end <= size && sum == stored)
}

impl<R: Read> TarMember<'_, '_, R> {
    fn next_chunk(&mut self, limit: u64) -> Result<Chunk<'_>, Error> {
        while self.parts.pop_if(|part| part.offset + part.length <= self.offset).is_some() {}
        let (start, end) =
            self.parts.last().map_or((self.size, self.size), |part| (part.offset, part.offset + part.length));
        if self.offset < start {
            let length = limit.min(start - self.offset);
            self.offset += length;
            return Ok(Chunk::Hole(length));
        }
        if self.offset == end {
            return Ok(Chunk::End(ContentEnd::Complete));
        }
        let tar = &mut *self.tar;
        tar.fill(1, true)?;
        let length = (end - self.offset).min(limit).min((tar.end - tar.start).min(CHUNK_BYTES) as u64) as usize;
        self.offset += length as u64;
        tar.start += length;
        Ok(Chunk::Data(&tar.buffer[tar.start - length..tar.start]))
    }

    fn padding(&self) -> usize {
        (self.stored.wrapping_neg() % BLOCK_BYTES as u64) as usize
    }

    pub fn has_holes(&self) -> bool {
        self.stored != self.size
    }

    /// Consumes the rest of the member and its padding.
    pub fn finish(mut self) -> Result<(), Error> {
        self.failure.take().map_or(Ok(()), Err)?;
        while !matches!(self.next_chunk(u64::MAX)?, Chunk::End(_)) {}
        let padding = self.padding();
        self.tar.fill(padding, true)?;
        self.tar.start += padding;
        Ok(())
    }
}

impl<R: Read + Seek> TarMember<'_, '_, R> {
    /// Seeks past a member of which nothing has been read, and returns the offset of its content. `length` is the size
    /// of the archive.
    pub fn skip(self, length: u64) -> Result<u64, Error> {
        let (padded, tar) = (self.stored.saturating_add(self.padding() as u64), self.tar);
        let read = tar.from.stream_position().map_err(|error| tar.unreadable(&error))?;
        let offset = read - (tar.end - tar.start) as u64;
        let next = offset.saturating_add(padded);
        if next > length {
            return Err(tar.error("it is cut short", tar.truncation_advice));
        }
        if next <= read {
            tar.start += padded as usize;
        } else {
            tar.from.seek(io::SeekFrom::Start(next)).map_err(|error| tar.unreadable(&error))?;
            tar.start = tar.end;
        }
        Ok(offset)
    }
}

impl<R: Read> Content for TarMember<'_, '_, R> {
    fn next(&mut self) -> Result<Chunk<'_>, StreamError> {
        self.next_chunk(u64::MAX).map_err(StreamError::Source)
    }
}

impl<R: Read> Read for TarMember<'_, '_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        match self.next_chunk(into.len() as u64) {
            Ok(Chunk::Data(mut data)) => data.read(into),
            Ok(Chunk::Hole(length)) => io::repeat(0).take(length).read(into),
            Ok(Chunk::End(_)) => Ok(0),
            Err(error) => Err(io::Error::other(self.failure.get_or_insert(error).clone())),
        }
    }
}
