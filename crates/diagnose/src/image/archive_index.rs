//! Indexes by name the members of the archive that holds an image.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};

use boxhome_copy::archive::reader::{TarMember, TarReader};
use boxhome_copy::archive::{compression, source};
use boxhome_fs::{Error, ErrorCode, RelPath, escape, text};
use boxhome_privileged::OwnRights;
use tar_core::EntryType;
use tar_core::parse::ParsedEntry;

use super::layer::{Layer, TRUNCATED_ADVICE};
use super::limits::{self, ImageBudget, MAX_DOCUMENT_BYTES, MAX_MEMBERS, MAX_TOTAL_DOCUMENT_BYTES};
use super::store::ArchiveStream;

pub const FORMATS_ADVICE: &str =
    "give what `docker save` or `podman save` writes, an OCI archive or directory, or a root directory";
/// Enough for a tar header.
pub const HEAD_BYTES: usize = 512;
const MAX_LINKS: usize = 8;
/// The name of a blob is under 100 bytes.
const MAX_NAME_BYTES: usize = 1024;

/// Maps each regular member of an archive to a `T`.
pub struct ArchiveIndex<T> {
    files: HashMap<RelPath, T>,
    /// Symlinks and hard links. An archive stores a repeated layer once, and links its other names to it.
    links: HashMap<RelPath, RelPath>,
}

/// What is kept of a member of a stream, which is read before its purpose is known.
pub enum StreamedMember {
    Document(Vec<u8>),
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
            match tar.next(|parsed, size| name_and_target(parsed).map(|names| (names, size)))? {
                None => return Ok(index),
                Some((None, member)) => member.finish()?,
                Some((Some(((name, Some(target)), _)), member)) => {
                    index.files.remove(&name);
                    index.links.insert(name, target);
                    member.finish()?;
                }
                Some((Some(((name, None), size)), member)) => {
                    let kept = take(&name, size, member)?;
                    index.files.insert(name, kept);
                }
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
    let refuse = |why: &str| ErrorCode::BadArchive.error(format!("cannot read {title}: {why}; {FORMATS_ADVICE}"));
    let sample = |mut from| Ok((compression::read_head(&mut from, HEAD_BYTES)?, from));
    let (head, from) = from.and_then(sample).map_err(|error| refuse(&text::error_reason(&error)))?;
    match source::is_archive(&head) {
        true => Ok(Cursor::new(head).chain(from)),
        false => Err(refuse(if head.is_empty() { "it is empty" } else { "it is not a tar archive" })),
    }
}

/// Finds the offset and size of each member of an uncompressed archive. Returns `None` if a member is sparse, because
/// its bytes are then not contiguous.
pub fn of_file(
    rights: OwnRights,
    title: &str,
    file: &File,
    length: u64,
) -> Result<Option<ArchiveIndex<(u64, u64)>>, Error> {
    let mut has_holes = false;
    let index = ArchiveIndex::build(&mut TarReader::new(rights, file, title, TRUNCATED_ADVICE), |_, size, member| {
        has_holes |= member.has_holes();
        Ok((member.skip(length)?, size))
    })?;
    Ok((!has_holes).then_some(index))
}

fn read_stream<T>(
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
            let layer = Layer::read(
                rights,
                &format!("the layer {} of {title}", escape(name.as_ref())),
                &mut head.chain(from),
                budget,
            );
            return if budget.is_spent() {
                layer.map(|layer| StreamedMember::Layer(Ok(layer)))
            } else {
                Ok(StreamedMember::Layer(layer))
            };
        }
        if size > MAX_DOCUMENT_BYTES {
            return Ok(StreamedMember::LongDocument);
        }
        document_bytes += size;
        if document_bytes > MAX_TOTAL_DOCUMENT_BYTES {
            let why = limits::exceeded(MAX_TOTAL_DOCUMENT_BYTES, "bytes of JSON");
            return Err(ErrorCode::BadArchive.error(format!("cannot read {title}: {why}")));
        }
        Ok(StreamedMember::Document(compression::read_head(head.chain(from), usize::MAX).unwrap_or_default()))
    })
}

/// Reads a stream again, and calls `visit` with the member `wanted`.
pub fn reread<T>(
    rights: OwnRights,
    title: &str,
    source: &ArchiveStream,
    wanted: &RelPath,
    mut visit: impl FnMut(&mut dyn Read) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let mut index =
        read_stream(rights, title, source, |name, _, from| (name == wanted).then(|| visit(from)).transpose())?;
    Ok(index.files.remove(wanted).flatten())
}
