//! A tar archive as a stream of entries. Whoever wrote it is not trusted.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use tar_core::parse::{Limits, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, Header, PaxExtensions, SparseEntry};

use super::BLOCK;
use super::compression;
use crate::model::entry::{Body, Entry, MOST_NAME_BYTES, Name, RelPath, Stamp};
use crate::model::error::{Error, ErrorCode};
use crate::model::name::{AbsPath, escape};
use crate::model::notes::{Cause, Notes};
use crate::model::stream::{Content, Ending, PIECE_BYTES, Piece, Sink, Stop};
use crate::model::text;
use crate::model::view::Kind;

const MOST_METADATA_BYTES: u32 = 1 << 20;
const MOST_SPARSE_PARTS: usize = 100_000;
/// All that may stand before one member's content: its metadata, and the map of a sparse file.
const MOST_HEADER_BYTES: usize = 6 << 20;
/// Enough of a stream to hold its first header, however it is compressed.
pub const SAMPLE_BYTES: usize = 256 * 1024;

/// What to make of an archive's names.
pub struct Members<'a> {
    /// For messages: what the archive is called, and where it goes.
    pub title: &'a str,
    pub destination: &'a AbsPath,
    /// Which source the archive is.
    pub top: usize,
    /// The name that the source itself has in the archive. `None` where the archive is only contents.
    pub root: Option<&'a RelPath>,
}

/// Whether a stream that begins with `sample` is a tar archive.
pub fn is_archive(sample: &[u8]) -> bool {
    let head =
        |length| compression::decoder(sample).and_then(|plain| compression::head(plain, length)).unwrap_or_default();
    let is_header = |block: &[u8; BLOCK]| Header::from_bytes(block).verify_checksum().is_ok();
    // An empty archive is two blocks of zeros, which some pad to twenty.
    let is_empty = |all: Vec<u8>| [2 * BLOCK, 20 * BLOCK].contains(&all.len()) && all.iter().all(|&byte| byte == 0);
    head(BLOCK).first_chunk().is_some_and(is_header) || is_empty(head(20 * BLOCK + 1))
}

/// The error for a stream that is none.
pub fn refusal(title: &str, sample: &[u8]) -> Error {
    let why = match compression::decoder(sample).and_then(|plain| compression::head(plain, BLOCK)) {
        Ok(head) if head.is_empty() => "it is empty".into(),
        Ok(_) => "it is not a tar archive, or it is cut short".into(),
        Err(error) => text::reason(&error),
    };
    ErrorCode::BadArchive
        .because(format!("cannot unpack {title}: {why}; give a tar archive, plain or with gzip or zstd"))
}

pub struct Archive<'a, R> {
    from: R,
    members: Members<'a>,
    buffer: Vec<u8>,
    /// The part of the buffer that has been read and not used.
    start: usize,
    end: usize,
    /// The last member that began.
    member: Option<Vec<u8>>,
}

/// One member's content: stretches of data, with holes between them.
struct Member<'a, 'b, R> {
    archive: &'a mut Archive<'b, R>,
    /// The last first.
    parts: Vec<SparseEntry>,
    at: u64,
    size: u64,
}

impl<'a, R: Read> Archive<'a, R> {
    pub fn new(from: R, members: Members<'a>) -> Self {
        Self { from, members, buffer: vec![0; PIECE_BYTES], start: 0, end: 0, member: None }
    }

    /// Puts each member, up to the archive's end marker. Those that cannot be entries are noted.
    pub fn send(&mut self, sink: &mut dyn Sink, notes: &mut Notes) -> Result<(), Stop> {
        let mut parser = Parser::new(Limits {
            max_metadata_size: MOST_METADATA_BYTES,
            max_path_len: Some(MOST_NAME_BYTES as u32),
            max_sparse_entries: MOST_SPARSE_PARTS,
            ..Limits::default()
        });
        // A time before 1970 is no reason to give up. A bad size is, and is looked for below.
        parser.set_ignore_pax_errors(true);
        loop {
            let (consumed, parsed, sparse) = match parser.parse(&self.buffer[self.start..self.end]) {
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
                    return Ok(());
                }
                Err(error) => {
                    return Err(
                        self.bad(&text::shortened(escape(error.to_string())), "it is corrupt, or not to be trusted")
                    );
                }
            };
            let stored = stored_size(&parsed);
            let (mut parts, size) = sparse.unwrap_or((vec![SparseEntry { offset: 0, length: stored }], stored));
            let is_sound = is_map_of(&parts, stored, size) && !has_bad_size(&parsed);
            let entry = self.members.entry(&parsed, size, notes);
            self.member = Some(parsed.path.to_vec());
            if !is_sound {
                return Err(self.bad("its size or its map of holes makes no sense", "make the archive again"));
            }
            self.start += consumed;
            parts.reverse();
            let mut content = Member { archive: self, parts, at: 0, size };
            if let Some(entry) = entry {
                sink.put(&entry, &mut content)?;
            }
            while !matches!(content.next()?, Piece::End(_)) {}
            let padding = (stored.wrapping_neg() % BLOCK as u64) as usize;
            self.fill(padding, true)?;
            self.start += padding;
        }
    }

    /// What follows the end marker.
    pub fn rest(&mut self) -> impl Read {
        self.buffer[self.start..self.end].chain(&mut self.from)
    }

    /// Reads to the end, where a compressed stream has its checksum.
    pub fn verify(&mut self) -> Result<(), Stop> {
        self.member = None;
        let copied = io::copy(&mut self.rest(), &mut io::sink());
        copied.map(drop).map_err(|error| self.unreadable(&error))
    }

    /// Makes sure that `wanted` bytes are at hand.
    fn fill(&mut self, wanted: usize, is_inside: bool) -> Result<(), Stop> {
        if wanted > MOST_HEADER_BYTES {
            return Err(
                self.bad(&format!("a header is past the limit of {MOST_HEADER_BYTES} bytes"), "do not trust it")
            );
        }
        while self.end - self.start < wanted {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            if self.end == self.buffer.len() {
                self.buffer.resize(2 * self.end, 0);
            }
            match self.from.read(&mut self.buffer[self.end..]) {
                Ok(0) => {
                    let why =
                        if is_inside { "it is cut short" } else { "it ends without the marker that ends an archive" };
                    return Err(
                        self.bad(why, "fetch it whole and try again; each file is either new and whole or as it was")
                    );
                }
                Ok(length) => self.end += length,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.unreadable(&error)),
            }
        }
        Ok(())
    }

    fn unreadable(&self, error: &io::Error) -> Stop {
        self.bad(&text::reason(error), "fetch it whole, or decompress it first")
    }

    fn bad(&self, why: &str, remedy: &str) -> Stop {
        let name = self.member.as_deref().map(|name| text::shortened(escape(OsStr::from_bytes(name))));
        let place = name.map(|name| format!(", at or after the member {name}")).unwrap_or_default();
        Stop::Source(
            ErrorCode::BadArchive.because(format!("cannot read {}{place}: {why}; {remedy}", self.members.title)),
        )
    }
}

impl Members<'_> {
    fn entry(&self, parsed: &ParsedEntry<'_>, size: u64, notes: &mut Notes) -> Option<Entry> {
        let (shown, target) = (OsStr::from_bytes(&parsed.path), parsed.link_target.as_deref().unwrap_or_default());
        let mut refuse = |why: String| notes.add_misnamed(shown, why, self.destination);
        let name = self.name(&parsed.path).map_err(&mut refuse).ok()?;
        let mut special = |kind| {
            notes.add(Cause::Special(kind), self.destination.join(&name.path));
            None
        };
        let body = match parsed.entry_type {
            EntryType::Directory | EntryType::Other(b'D') => Body::Folder,
            // As the oldest tars wrote a folder.
            EntryType::Regular if parsed.path.ends_with(b"/") => Body::Folder,
            EntryType::Symlink => Body::Link(target.into()),
            EntryType::Link => {
                let why = |why| format!("it is a hard link to {}, and {why}", escape(OsStr::from_bytes(target)));
                let first = self.name(target).map_err(|bad| notes.add_misnamed(shown, why(bad), self.destination));
                Body::HardLink(first.ok()?)
            }
            EntryType::Char | EntryType::Block => return special(Kind::Device),
            EntryType::Fifo => return special(Kind::Fifo),
            // GNU tar's label for a volume.
            EntryType::Other(b'V') => return None,
            _ => Body::File { size, changed: i64::MAX },
        };
        let entry =
            Entry { name, body, stamp: Stamp { mode: (parsed.mode & 0o7777) as u16, modified: modified(parsed) } };
        // `./` stands for a folder that the archive does not own.
        Some(entry).filter(|entry| !(entry.is_folder() && entry.name.path.is_empty() && self.root.is_none()))
    }

    fn name(&self, name: &[u8]) -> Result<Name, String> {
        let path = RelPath::new(name).map_err(|why| why.to_string())?;
        Ok(Name {
            top: self.top,
            path: path
                .below(self.root.unwrap_or(&RelPath::default()))
                .ok_or("its name is not one that was asked for")?,
        })
    }
}

/// Only files have content, whatever size another kind of member claims.
fn stored_size(parsed: &ParsedEntry<'_>) -> u64 {
    use EntryType::{Block, Char, Directory, Fifo, Link, Symlink};
    if matches!(parsed.entry_type, Block | Char | Directory | Fifo | Link | Symlink) { 0 } else { parsed.size }
}

/// A reader that fell back on the header's size would take part of the content for members.
fn has_bad_size(parsed: &ParsedEntry<'_>) -> bool {
    let mut records = PaxExtensions::new(parsed.pax.unwrap_or_default()).flatten();
    records.any(|record| record.key_bytes() == b"size" && !record.value().is_ok_and(|size| size.parse::<u64>().is_ok()))
}

fn is_map_of(parts: &[SparseEntry], stored: u64, size: u64) -> bool {
    let step = |(end, sum): (u64, u64), part: &SparseEntry| {
        (part.offset >= end).then_some((part.offset.checked_add(part.length)?, sum + part.length.min(!sum)))
    };
    parts.iter().try_fold((0, 0), step).is_some_and(|(end, sum)| end <= size && sum == stored)
}

fn modified(parsed: &ParsedEntry<'_>) -> i64 {
    const SECOND: i64 = 1_000_000_000;
    let exact = |text: &str| {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{seconds}{fraction:0<9.9}").parse().ok()
    };
    // GNU tar writes a time before 1970 in two's complement.
    let rough = (parsed.mtime as i64).saturating_mul(SECOND);
    parsed.pax.and_then(|pax| exact(PaxExtensions::new(pax).get("mtime")?)).unwrap_or(rough)
}

impl<R: Read> Content for Member<'_, '_, R> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        while self.parts.pop_if(|part| part.offset + part.length <= self.at).is_some() {}
        let (start, end) =
            self.parts.last().map_or((self.size, self.size), |part| (part.offset, part.offset + part.length));
        if self.at < start {
            return Ok(Piece::Hole(start - std::mem::replace(&mut self.at, start)));
        }
        if self.at == end {
            return Ok(Piece::End(Ending::Whole));
        }
        let archive = &mut *self.archive;
        archive.fill(1, true)?;
        let length = (end - self.at).min((archive.end - archive.start).min(PIECE_BYTES) as u64) as usize;
        self.at += length as u64;
        archive.start += length;
        Ok(Piece::Data(&archive.buffer[archive.start - length..archive.start]))
    }
}
