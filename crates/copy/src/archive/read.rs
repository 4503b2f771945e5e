//! Turns an untrusted tar archive into a stream of entries.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, Error, ErrorCode, Kind, RelPath, Stamp, escape, text};
use tar_core::parse::ParsedEntry;
use tar_core::{EntryType, Header, PaxExtensions};

use super::tape::Tape;
use super::{BLOCK, compression};
use crate::entry::{Body, Entry, Name};
use crate::notes::{Cause, Notes};
use crate::stream::{Sink, Stop};

/// How much of a stream is enough to hold its first header, however it is compressed.
pub const SAMPLE_BYTES: usize = 256 * 1024;

/// How the members of an archive map to the entries of a copy.
pub struct Members<'a> {
    /// What messages call the archive.
    pub title: &'a str,
    /// Where the archive is extracted, for messages.
    pub destination: &'a AbsPath,
    /// The index of the archive among the sources of the copy.
    pub top: usize,
    /// The name of the source itself inside the archive. It is `None` if the archive holds only a directory's contents.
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

/// Returns the error for a stream that begins with `sample` and is not a tar archive.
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
    tape: Tape<'a, R>,
    members: Members<'a>,
}

impl<'a, R: Read> Archive<'a, R> {
    pub fn new(from: R, members: Members<'a>) -> Self {
        Self { tape: Tape::new(from, members.title, "fetch it whole and try again"), members }
    }

    /// Puts each member into `sink`, up to the end marker. Members that cannot become entries go to `problems`.
    pub fn send(&mut self, sink: &mut dyn Sink, notes: &mut Notes) -> Result<(), Stop> {
        while let Some((entry, mut content)) =
            self.tape.next(|parsed, size| self.members.entry(parsed, size, notes)).map_err(Stop::Source)?
        {
            if let Some(entry) = entry {
                sink.put(&entry, &mut content)?;
            }
            content.finish().map_err(Stop::Source)?;
        }
        Ok(())
    }

    /// Returns a reader of what follows the end marker.
    pub fn rest(&mut self) -> impl Read {
        self.tape.rest()
    }

    /// Reads to the end of the input, so that the checksum of a compressed stream is verified.
    pub fn verify(&mut self) -> Result<(), Stop> {
        self.tape.verify().map_err(Stop::Source)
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
            // The oldest tars mark a directory only by a trailing slash.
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
        // The member `./` describes the destination directory, which the archive has no right to change.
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
