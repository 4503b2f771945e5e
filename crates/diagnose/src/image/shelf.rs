//! Indexes by name the members of the archive that holds an image.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Cursor, Read};

use boxhome_copy::archive::tape::{Member, Tape};
use boxhome_copy::archive::{compression, read};
use boxhome_fs::{Error, ErrorCode, RelPath, escape, text};
use tar_core::EntryType;
use tar_core::parse::ParsedEntry;

use super::bounds::{self, Budget, MOST_DOCUMENT_BYTES, MOST_DOCUMENTS_BYTES, MOST_MEMBERS};
use super::layer::{IF_CUT, Layer};
use super::store::Pour;

pub const FORMS: &str = "give what `docker save` or `podman save` writes, an OCI archive or folder, or a root folder";
/// Enough for a tar header.
pub const HEAD_BYTES: usize = 512;
const MOST_LINKS: usize = 8;
/// The name of a blob is under 100 bytes.
const MOST_NAME_BYTES: usize = 1024;

/// Maps each regular member of an archive to a `T`.
pub struct Shelf<T> {
    files: HashMap<RelPath, T>,
    /// Symlinks and hard links. An archive stores a repeated layer once, and links its other names to it.
    links: HashMap<RelPath, RelPath>,
}

/// What is kept of a member of a stream, which is read before its purpose is known.
pub enum Passed {
    Document(Vec<u8>),
    LongDocument,
    Layer(Result<Layer, Error>),
}

impl<T> Shelf<T> {
    /// Looks up a member, following links. Also returns the name that it is stored under.
    pub fn find(&self, name: &RelPath) -> Option<(&RelPath, &T)> {
        let mut names = std::iter::successors(Some(name), |name| self.links.get(name)).take(MOST_LINKS);
        names.find_map(|name| self.files.get_key_value(name))
    }

    /// Reads the whole archive. `take` returns what to keep of each regular file, and must finish that member.
    fn fill<R: Read>(
        tape: &mut Tape<'_, R>,
        mut take: impl FnMut(&RelPath, u64, Member<'_, '_, R>) -> Result<T, Error>,
    ) -> Result<Self, Error> {
        let mut shelf = Self { files: HashMap::new(), links: HashMap::new() };
        for _ in 0..=MOST_MEMBERS {
            match tape.next(|parsed, size| named(parsed).map(|named| (named, size)))? {
                None => return Ok(shelf),
                Some((None, member)) => member.finish()?,
                Some((Some(((name, Some(target)), _)), member)) => {
                    shelf.files.remove(&name);
                    shelf.links.insert(name, target);
                    member.finish()?;
                }
                Some((Some(((name, None), size)), member)) => {
                    let kept = take(&name, size, member)?;
                    shelf.files.insert(name, kept);
                }
            }
        }
        Err(tape.bad(&format!("it is past the limit of {MOST_MEMBERS} members, so it is no image"), FORMS))
    }
}

/// Returns a member's name, and its target if it is a link. Returns `None` for a member that cannot be a blob.
fn named(parsed: &ParsedEntry<'_>) -> Option<(RelPath, Option<RelPath>)> {
    let tidy = |name: &[u8]| RelPath::new(name).ok().filter(|_| name.len() <= MOST_NAME_BYTES);
    let (name, mut target) = (tidy(&parsed.path)?, parsed.link_target.as_deref().unwrap_or_default());
    let target = match parsed.entry_type {
        EntryType::Regular | EntryType::Continuous | EntryType::GnuSparse => None,
        EntryType::Link => Some(tidy(target)?),
        EntryType::Symlink => {
            let mut folder = name.split().0;
            while let Some(rest) = target.strip_prefix(b"../") {
                (folder, target) = (folder.split().0, rest);
            }
            Some(folder.join(&tidy(target)?))
        }
        _ => return None,
    };
    Some((name, target))
}

/// Checks that a stream begins like a tar archive, and returns the whole stream.
fn sampled<R: Read>(title: &str, from: io::Result<R>) -> Result<impl Read + use<R>, Error> {
    let refuse = |why: &str| ErrorCode::BadArchive.because(format!("cannot read {title}: {why}; {FORMS}"));
    let sample = |mut from| Ok((compression::head(&mut from, HEAD_BYTES)?, from));
    let (head, from) = from.and_then(sample).map_err(|error| refuse(&text::reason(&error)))?;
    match read::is_archive(&head) {
        true => Ok(Cursor::new(head).chain(from)),
        false => Err(refuse(if head.is_empty() { "it is empty" } else { "it is not a tar archive" })),
    }
}

/// Finds the offset and size of each member of an uncompressed archive. Returns `None` if a member is sparse, because
/// its bytes are then not contiguous.
pub fn index(title: &str, file: &File, length: u64) -> Result<Option<Shelf<(u64, u64)>>, Error> {
    let mut has_holes = false;
    let shelf = Shelf::fill(&mut Tape::new(file, title, IF_CUT), |_, size, member| {
        has_holes |= member.has_holes();
        Ok((member.skip(length)?, size))
    })?;
    Ok((!has_holes).then_some(shelf))
}

fn stream<T>(
    title: &str,
    pour: &Pour,
    mut take: impl FnMut(&RelPath, u64, &mut dyn Read) -> Result<T, Error>,
) -> Result<Shelf<T>, Error> {
    let mut filled = Shelf { files: HashMap::new(), links: HashMap::new() };
    pour(&mut |from| {
        let mut tape = Tape::new(sampled(title, compression::decoder(from))?, title, IF_CUT);
        filled = Shelf::fill(&mut tape, |name, size, mut member| {
            let taken = take(name, size, &mut member)?;
            member.finish().map(|()| taken)
        })?;
        tape.verify()
    })?;
    Ok(filled)
}

/// Reads every member of a stream, because the manifest may come last.
pub fn pass(title: &str, pour: &Pour, budget: &Budget) -> Result<Shelf<Passed>, Error> {
    let mut document_bytes = 0;
    stream(title, pour, |name, size, from| {
        // A read error is the archive's, and is reported when the member is finished.
        let head = compression::head(&mut *from, HEAD_BYTES).unwrap_or_default();
        let is_json = matches!(head.trim_ascii_start().first(), Some(b'{' | b'[')) && !read::is_archive(&head);
        if !is_json {
            let layer =
                Layer::read(&format!("the layer {} of {title}", escape(name.as_ref())), &mut head.chain(from), budget);
            return if budget.is_spent() {
                layer.map(|layer| Passed::Layer(Ok(layer)))
            } else {
                Ok(Passed::Layer(layer))
            };
        }
        if size > MOST_DOCUMENT_BYTES {
            return Ok(Passed::LongDocument);
        }
        document_bytes += size;
        if document_bytes > MOST_DOCUMENTS_BYTES {
            let why = bounds::past(MOST_DOCUMENTS_BYTES, "bytes of JSON");
            return Err(ErrorCode::BadArchive.because(format!("cannot read {title}: {why}")));
        }
        Ok(Passed::Document(compression::head(head.chain(from), usize::MAX).unwrap_or_default()))
    })
}

/// Reads a stream again, and calls `visit` with the member `wanted`.
pub fn revisit<T>(
    title: &str,
    pour: &Pour,
    wanted: &RelPath,
    mut look: impl FnMut(&mut dyn Read) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let mut shelf = stream(title, pour, |name, _, from| (name == wanted).then(|| look(from)).transpose())?;
    Ok(shelf.files.remove(wanted).flatten())
}
