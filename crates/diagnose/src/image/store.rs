//! Reads an image's blobs from a directory, a seekable archive or a stream.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use boxhome_copy::archive::{compression, read};
use boxhome_fs::{Error, ErrorCode, text};

use super::bounds::{self, Budget, MOST_DOCUMENT_BYTES};
use super::digest::Digest;
use super::layer::{Excerpt, Layer};
use super::manifest::Blob;
use super::shelf::{self, Passed, Shelf};

/// A source that cannot seek. Each call passes the whole archive, from its start, to the given function.
pub type Pour = Box<dyn Fn(&mut dyn FnMut(&mut dyn Read) -> Result<(), Error>) -> Result<(), Error> + Sync>;

pub enum Source {
    /// A directory or a regular file.
    Path(PathBuf),
    Stream(Pour),
}

/// The blobs of an image archive or directory. Each is verified against its digest when it is read.
pub struct Store {
    pub title: String,
    kind: Kind,
}

enum Kind {
    Folder(PathBuf),
    /// An uncompressed archive, with each member's offset and size.
    Archive(File, Shelf<(u64, u64)>),
    Stream(Pour, Shelf<Passed>),
}

/// Reads a file from an offset of its own, so that threads can share the file.
struct Stretch<'a> {
    file: &'a File,
    at: u64,
}

impl Read for Stretch<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(into, self.at).inspect(|&length| self.at += length as u64)
    }
}

/// Opens a regular file. It refuses a device or a FIFO, which a symlink in an image directory could point to.
fn open_regular(path: &Path) -> io::Result<File> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)
}

impl Store {
    pub fn open(title: &str, source: Source, budget: &Budget) -> Result<Self, Error> {
        let failed = |error| {
            ErrorCode::Io.because(format!("cannot read {title}: {}; see that the caller may", text::reason(&error)))
        };
        let stream = |pour: Pour| shelf::pass(title, &pour, budget).map(|shelf| Kind::Stream(pour, shelf));
        let kind = match source {
            Source::Stream(pour) => stream(pour)?,
            Source::Path(path) if path.is_dir() => Kind::Folder(path),
            Source::Path(path) => {
                let file = open_regular(&path).map_err(failed)?;
                let head = compression::head(Stretch { file: &file, at: 0 }, shelf::HEAD_BYTES).map_err(failed)?;
                let length = file.metadata().map_err(failed)?.len();
                let is_plain = !compression::is_compressed(&head) && read::is_archive(&head);
                match if is_plain { shelf::index(title, &file, length)? } else { None } {
                    Some(shelf) => Kind::Archive(file, shelf),
                    None => stream(Box::new(move |reader| reader(&mut Stretch { file: &file, at: 0 })))?,
                }
            }
        };
        Ok(Self { title: title.into(), kind })
    }

    /// Builds the error for a bad part of the image.
    pub fn bad(&self, part: &str, why: &str) -> Error {
        ErrorCode::BadArchive.because(format!("cannot read {}: {why}", self.describe(part)))
    }

    fn describe(&self, part: &str) -> String {
        format!("{part} of {}", self.title)
    }

    fn missing(&self, blob: &Blob) -> Error {
        self.bad(&blob.title, "it is missing; save the image again, with all its blobs")
    }

    pub fn has(&self, blob: &Blob) -> bool {
        match &self.kind {
            Kind::Folder(top) => top.join(&blob.name).exists(),
            Kind::Archive(_, shelf) => shelf.find(&blob.name).is_some(),
            Kind::Stream(_, shelf) => shelf.find(&blob.name).is_some(),
        }
    }

    /// Calls `visit` with a blob's bytes. A stream is read again from its start for this.
    fn with<T>(&self, blob: &Blob, mut look: impl FnMut(&mut dyn Read) -> Result<T, Error>) -> Result<T, Error> {
        match &self.kind {
            Kind::Folder(top) => match open_regular(&top.join(&blob.name)) {
                Ok(mut file) => look(&mut file),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.missing(blob)),
                Err(error) => Err(self.bad(&blob.title, &format!("{}; save the image again", text::reason(&error)))),
            },
            Kind::Archive(file, shelf) => {
                let (_, &(at, size)) = shelf.find(&blob.name).ok_or_else(|| self.missing(blob))?;
                look(&mut Stretch { file, at }.take(size))
            }
            Kind::Stream(pour, shelf) => {
                let (name, _) = shelf.find(&blob.name).ok_or_else(|| self.missing(blob))?;
                shelf::revisit(&self.title, pour, name, look)?.ok_or_else(|| self.missing(blob))
            }
        }
    }

    /// Returns what was kept of a blob when the stream was first read, or `None` if the source is not a stream.
    fn passed(&self, blob: &Blob) -> Result<Option<&Passed>, Error> {
        let Kind::Stream(_, shelf) = &self.kind else { return Ok(None) };
        shelf.find(&blob.name).map(|(_, passed)| Some(passed)).ok_or_else(|| self.missing(blob))
    }

    pub fn document(&self, blob: &Blob) -> Result<Vec<u8>, Error> {
        let bad = |why: String| self.bad(&blob.title, &why);
        let too_long = || bad(bounds::past(MOST_DOCUMENT_BYTES, "bytes"));
        let bytes = match self.passed(blob)? {
            Some(Passed::Document(bytes)) => bytes.clone(),
            Some(Passed::LongDocument) => return Err(too_long()),
            Some(Passed::Layer(_)) => return Err(bad("it is not JSON; save the image again".into())),
            None => self.with(blob, |from| {
                compression::head(from, MOST_DOCUMENT_BYTES as usize + 1).map_err(|error| bad(text::reason(&error)))
            })?,
        };
        if bytes.len() as u64 > MOST_DOCUMENT_BYTES {
            return Err(too_long());
        }
        Digest::of(&bytes).expect("its", blob.digest.as_ref()).map_err(bad)?;
        Ok(bytes)
    }

    pub fn layer(&self, blob: &Blob, budget: &Budget) -> Result<Layer, Error> {
        let bad = |why: String| self.bad(&blob.title, &why);
        let layer = match self.passed(blob)? {
            Some(Passed::Layer(layer)) => layer.clone()?,
            Some(_) => return Err(bad("it is not a tar archive; save the image again".into())),
            None => self.with(blob, |from| Layer::read(&self.describe(&blob.title), from, budget))?,
        };
        layer.digest.expect("its", blob.digest.as_ref()).map_err(bad)?;
        layer.diff_id.expect("its content's", blob.diff_id.as_ref()).map_err(bad)?;
        Ok(layer)
    }

    pub fn member_of(&self, blob: &Blob, wanted: Excerpt) -> Result<Vec<u8>, Error> {
        let (bytes, diff_id) = self.with(blob, |from| wanted.read(&self.describe(&blob.title), from))?;
        diff_id.expect("its content's", blob.diff_id.as_ref()).map_err(|why| self.bad(&blob.title, &why))?;
        Ok(bytes)
    }
}
