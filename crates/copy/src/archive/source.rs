//! Turns an untrusted tar archive into a stream of entries.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::{AbsPath, Error, ErrorCode, FileKind, RelPath, Stamp, escape, text};
use boxhome_privileged::OwnRights;
use tar_core::parse::ParsedEntry;
use tar_core::{EntryType, Header, PaxExtensions};

use super::reader::TarReader;
use super::{BLOCK_BYTES, compression};
use crate::{Entry, EntryKind, EntryName, Problem, ProblemLog, Sink, StreamError};

/// How much of a stream is enough to hold its first header, however it is compressed.
pub const SAMPLE_BYTES: usize = 256 * 1024;

/// How the members of an archive map to the entries of a copy.
pub struct MemberMapping<'a> {
    /// What messages call the archive.
    pub title: &'a str,
    /// Where the archive is extracted, for messages.
    pub destination: &'a AbsPath,
    /// The index of the archive among the sources of the copy.
    pub source: usize,
    /// The name of the source itself inside the archive. It is `None` if the archive holds only a directory's contents.
    pub root: Option<&'a RelPath>,
}

fn decompressed_head(sample: &[u8], length: usize) -> io::Result<Vec<u8>> {
    compression::read_head(compression::decoder(sample)?, length)
}

/// Whether a stream that begins with `sample` is a tar archive.
pub fn is_archive(sample: &[u8]) -> bool {
    let head = |length| decompressed_head(sample, length).unwrap_or_default();
    let is_header = |block: &[u8; BLOCK_BYTES]| Header::from_bytes(block).verify_checksum().is_ok();
    // An empty archive is two blocks of zeros, which some pad to twenty.
    let is_empty =
        |all: Vec<u8>| [2 * BLOCK_BYTES, 20 * BLOCK_BYTES].contains(&all.len()) && all.iter().all(|&byte| byte == 0);
    head(BLOCK_BYTES).first_chunk().is_some_and(is_header) || is_empty(head(20 * BLOCK_BYTES + 1))
}

/// Returns the error for a stream that begins with `sample` and is not a tar archive.
pub fn not_an_archive(title: &str, sample: &[u8]) -> Error {
    let why = match decompressed_head(sample, BLOCK_BYTES) {
        Ok(head) if head.is_empty() => "it is empty".into(),
        Ok(_) => "it is not a tar archive, or it is cut short".into(),
        Err(error) => text::error_reason(&error),
    };
    ErrorCode::BadArchive.error(format!("cannot unpack {title}: {why}; give a tar archive, plain or with gzip or zstd"))
}

pub struct ArchiveSource<'a, R> {
    pub(crate) tar: TarReader<'a, R>,
    mapping: MemberMapping<'a>,
}

impl<'a, R: Read> ArchiveSource<'a, R> {
    pub fn new(rights: OwnRights, from: R, mapping: MemberMapping<'a>) -> Self {
        Self { tar: TarReader::new(rights, from, mapping.title, "fetch it whole and try again"), mapping }
    }

    /// Puts each member into `sink`, up to the end marker. Members that cannot become entries go to `problems`.
    pub fn send(&mut self, sink: &mut dyn Sink, problems: &mut ProblemLog) -> Result<(), StreamError> {
        while let Some((entry, mut content)) =
            self.tar.next(|parsed, size| self.mapping.entry(parsed, size, problems)).map_err(StreamError::Source)?
        {
            if let Some(entry) = entry {
                sink.put(&entry, &mut content)?;
            }
            content.finish().map_err(StreamError::Source)?;
        }
        Ok(())
    }

    /// Returns a reader of what follows the end marker.
    pub fn rest(&mut self) -> impl Read {
        self.tar.rest()
    }
}

impl MemberMapping<'_> {
    fn entry(&self, parsed: &ParsedEntry<'_>, size: u64, problems: &mut ProblemLog) -> Option<Entry> {
        let (shown, target) = (OsStr::from_bytes(&parsed.path), parsed.link_target.as_deref().unwrap_or_default());
        let mut refuse = |why: String| problems.add_bad_name(shown, why, self.destination);
        let name = self.name(&parsed.path).map_err(&mut refuse).ok()?;
        let kind = match parsed.entry_type {
            EntryType::Directory | EntryType::Other(b'D') => EntryKind::Dir,
            // The oldest tars mark a directory only by a trailing slash.
            EntryType::Regular if parsed.path.ends_with(b"/") => EntryKind::Dir,
            EntryType::Symlink => EntryKind::Symlink(target.into()),
            EntryType::Link => {
                let why = |bad| format!("it is a hard link to {}, and {bad}", escape(OsStr::from_bytes(target)));
                EntryKind::HardLink(self.name(target).map_err(why).map_err(refuse).ok()?)
            }
            EntryType::Char | EntryType::Block | EntryType::Fifo => {
                let kind = if parsed.entry_type == EntryType::Fifo { FileKind::Fifo } else { FileKind::Device };
                problems.add(Problem::SpecialFile(kind), self.destination.join(&name.path));
                return None;
            }
            // GNU tar's label for a volume.
            EntryType::Other(b'V') => return None,
            _ => EntryKind::File { size, ctime: i64::MAX },
        };
        let stamp = Stamp { mode: (parsed.mode & 0o7777) as u16, mtime: mtime_nanos(parsed) };
        // The member `./` describes the destination directory, which the archive has no right to change.
        let is_destination = matches!(kind, EntryKind::Dir) && name.path.is_empty() && self.root.is_none();
        (!is_destination).then_some(Entry { name, kind, stamp })
    }

    fn name(&self, name: &[u8]) -> Result<EntryName, String> {
        let path = RelPath::new(name).map_err(|why| why.to_string())?;
        let path = path.strip_prefix(self.root.unwrap_or(&RelPath::default()));
        Ok(EntryName { source: self.source, path: path.ok_or("its name is not one that was asked for")? })
    }
}

fn mtime_nanos(parsed: &ParsedEntry<'_>) -> i64 {
    const SECOND: i64 = 1_000_000_000;
    let exact = |text: &str| {
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
        format!("{seconds}{fraction:0<9.9}").parse().ok()
    };
    // GNU tar writes a time before 1970 in two's complement.
    let rough = (parsed.mtime as i64).saturating_mul(SECOND);
    parsed.pax.and_then(|pax| exact(PaxExtensions::new(pax).get("mtime")?)).unwrap_or(rough)
}
