//! Indexes by name the members of the archive that holds an image.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};

use boxhome_copy::archive::reader::{TarMember, TarReader};
use boxhome_copy::archive::{compression, source};
use boxhome_fs::{Error, RelPath, escape, text};
use boxhome_privileged::OwnRights;
use tar_core::EntryType;
use tar_core::parse::ParsedEntry;

use super::layer::{Layer, TRUNCATED_ADVICE, bad_archive};
use super::limits::{ImageBudget, MAX_DOCUMENT_BYTES, MAX_MEMBERS, MAX_TOTAL_DOCUMENT_BYTES, check};

pub const FORMATS_ADVICE: &str =
    "give what `docker save` or `podman save` writes, an OCI archive or directory, or a root directory";
/// Enough for a tar header.
pub const HEAD_BYTES: usize = 512;
const MAX_LINKS: usize = 8;
/// The name of a blob is under 100 bytes.
const MAX_NAME_BYTES: usize = 1024;

/// A source that cannot seek. Each call passes the whole archive, from its start, to the given function.
pub type ArchiveStream = Box<dyn Fn(&mut dyn FnMut(&mut dyn Read) -> Result<(), Error>) -> Result<(), Error> + Sync>;

/// Maps each regular member of an archive to a `T`.
pub struct ArchiveIndex<T> {
    pub files: HashMap<RelPath, T>,
    /// Symlinks and hard links. An archive stores a repeated layer once, and links its other names to it.
    links: HashMap<RelPath, RelPath>,
}

/// What is kept of a member of a stream, which is read before its purpose is known.
pub enum StreamedMember {
    Document(Vec<u8>),
    /// A document of this size, which is past the limit.
    LongDocument,
    Layer(Result<Layer, Error>),
}

impl<T> ArchiveIndex<T> {
    /// Looks up a member, following links. Also returns the name that it is stored under.
    pub fn find(&self, name: &RelPath) -> Option<(&RelPath, &T)> {
        let mut names = std::iter::successors(Some(name), |name| self.links.get(name)).take(MAX_LINKS);
        names.find_map(|name| self.files.get_key_value(name))
    }

    /// Reads the whole archive. `take` returns what to keep of each regular file, and must finish that member.
    fn build<R: Read>(
        tar: &mut TarReader<'_, R>,
        mut take: impl FnMut(&RelPath, u64, TarMember<'_, '_, R>) -> Result<T, Error>,
    ) -> Result<Self, Error> {
        let mut index = Self { files: HashMap::new(), links: HashMap::new() };
        for _ in 0..=MAX_MEMBERS {
            let next = tar.next(|parsed, size| (name_and_target(parsed), size))?;
            let Some(((names, size), member)) = next else { return Ok(index) };
            match names {
                None => member.finish()?,
                Some((name, Some(target))) => {
                    index.files.remove(&name);
                    index.links.insert(name, target);
                    member.finish()?;
                }
                Some((name, None)) => drop(index.files.insert(name.clone(), take(&name, size, member)?)),
            }
        }
        Err(tar.error(&format!("it is past the limit of {MAX_MEMBERS} members, so it is no image"), FORMATS_ADVICE))
    }
}

/// Returns a member's name, and its target if it is a link. Returns `None` for a member that cannot be a blob.
fn name_and_target(parsed: &ParsedEntry<'_>) -> Option<(RelPath, Option<RelPath>)> {
    let normalize = |name: &[u8]| RelPath::new(name).ok().filter(|_| name.len() <= MAX_NAME_BYTES);
    let (name, mut target) = (normalize(&parsed.path)?, parsed.link_target.as_deref().unwrap_or_default());
    let target = match parsed.entry_type {
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => None,
        EntryType::Link => Some(normalize(target)?),
        EntryType::Symlink => {
            let mut dir = name.split().0;
            while let Some(rest) = target.strip_prefix(b"../") {
                (dir, target) = (dir.split().0, rest);
            }
            Some(dir.join(&normalize(target)?))
        }
        _ => return None,
    };
    Some((name, target))
}

/// Checks that a stream begins like a tar archive, and returns the whole stream.
fn expect_tar<R: Read>(title: &str, from: io::Result<R>) -> Result<impl Read + use<R>, Error> {
    let refuse = |why: &str| bad_archive(title, &format!("{why}; {FORMATS_ADVICE}"));
    let sample = |mut from| Ok((compression::read_head(&mut from, HEAD_BYTES)?, from));
    let (head, from) = from.and_then(sample).map_err(|error| refuse(&text::error_reason(&error)))?;
    match source::is_archive(&head) {
        true => Ok(Cursor::new(head).chain(from)),
        false => Err(refuse(if head.is_empty() { "it is empty" } else { "it is not a tar archive" })),
    }
}

/// Finds the offset and size of each member of an uncompressed archive. Returns `None` if a member is sparse, because
/// its bytes are then not contiguous.
pub fn of_file(mut tar: TarReader<'_, &File>, length: u64) -> Result<Option<ArchiveIndex<(u64, u64)>>, Error> {
    let mut has_holes = false;
    let index = ArchiveIndex::build(&mut tar, |_, size, member| {
        has_holes |= member.has_holes();
        Ok((member.skip(length)?, size))
    })?;
    Ok((!has_holes).then_some(index))
}

/// Reads a stream from its start. `take` returns what to keep of each regular file.
pub fn read_stream<T>(
    rights: OwnRights,
    title: &str,
    source: &ArchiveStream,
    mut take: impl FnMut(&RelPath, u64, &mut dyn Read) -> Result<T, Error>,
) -> Result<ArchiveIndex<T>, Error> {
    let mut index = ArchiveIndex { files: HashMap::new(), links: HashMap::new() };
    source(&mut |from| {
        let mut tar = TarReader::new(rights, expect_tar(title, compression::decoder(from))?, title, TRUNCATED_ADVICE);
        index = ArchiveIndex::build(&mut tar, |name, size, mut member| {
            let taken = take(name, size, &mut member)?;
            member.finish().map(|()| taken)
        })?;
        tar.verify()
    })?;
    Ok(index)
}

/// Reads every member of a stream, because the manifest may come last.
pub fn of_stream(
    rights: OwnRights,
    title: &str,
    source: &ArchiveStream,
    budget: &ImageBudget,
) -> Result<ArchiveIndex<StreamedMember>, Error> {
    let mut document_bytes = 0;
    read_stream(rights, title, source, |name, size, from| {
        // A read error is the archive's, and is reported when the member is finished.
        let head = compression::read_head(&mut *from, HEAD_BYTES).unwrap_or_default();
        let is_json = matches!(head.trim_ascii_start().first(), Some(b'{' | b'[')) && !source::is_archive(&head);
        if !is_json {
            let title = format!("the layer {} of {title}", escape(name.as_ref()));
            let layer = Layer::read(rights, &title, &mut head.chain(from), budget);
            // A bad member matters only if the manifest lists it, but a spent budget ends the reading.
            return Ok(StreamedMember::Layer(if budget.is_spent() { Ok(layer?) } else { layer }));
        }
        if size > MAX_DOCUMENT_BYTES {
            return Ok(StreamedMember::LongDocument);
        }
        document_bytes += size;
        check(document_bytes, MAX_TOTAL_DOCUMENT_BYTES, "bytes of JSON").map_err(|why| bad_archive(title, &why))?;
        Ok(StreamedMember::Document(compression::read_head(head.chain(from), usize::MAX).unwrap_or_default()))
    })
}
