//! Reads files of JSON records, one per line, which an agent may be appending to at the same time.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};

use boxhome_copy::{ContentHash, io_error};
use boxhome_fs::ordered_walk::OrderedWalk;
use boxhome_fs::{AbsPath, Error, RelPath};
use serde::de::{DeserializeOwned, IgnoredAny};

/// The size limit for a record that is parsed. Records that are only copied may have any length.
pub const MAX_RECORD_BYTES: usize = 4 << 20;
const SCAN_CHUNK_BYTES: u64 = 64 * 1024;

/// Where the content of one part of a conversation is read from.
pub struct PartSource {
    pub path: AbsPath,
    /// A temporary file to read instead of `path`, if the content had to be decompressed or exported.
    pub generated: Option<File>,
}

impl PartSource {
    pub fn at(path: AbsPath) -> Self {
        Self { path, generated: None }
    }

    /// Opens the content and passes it to `read`. A failure of either becomes an error that names the path.
    pub fn read<T>(&self, read: impl FnOnce(File) -> io::Result<T>) -> Result<T, Error> {
        let file = self.generated.as_ref().map_or_else(|| open(&self.path), File::try_clone);
        file.and_then(read).map_err(|error| io_error("read", &self.path, &error))
    }
}

/// Opens a regular file for reading, without following a symlink.
pub fn open(path: &AbsPath) -> io::Result<File> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("it is not a regular file")) }
}

pub fn is_jsonl(name: &RelPath) -> bool {
    name.as_bytes().ends_with(b".jsonl")
}

/// The regular files below a directory, sorted by path.
#[derive(Default)]
pub struct FileListing {
    /// Each file, with its modification time.
    pub files: Vec<(AbsPath, i64)>,
    /// A directory that was skipped, if any, with the reason.
    pub skipped: Option<(AbsPath, io::Error)>,
}

/// Lists the files at most `max_depth` directories below `top`.
pub fn list_files(top: &AbsPath, max_depth: usize) -> FileListing {
    let (mut listing, mut walk) = (FileListing::default(), OrderedWalk::new(RelPath::default()));
    while let Some(below) = walk.next_path() {
        let (dir, mut subdirs) = (top.join(&below), Vec::new());
        let mut list = || {
            if below.components().count() > max_depth {
                return Err(io::Error::other(format!("it lies more than {max_depth} directories deep")));
            }
            for entry in fs::read_dir(&dir)? {
                let entry = entry?;
                match entry.metadata() {
                    Ok(found) if found.is_dir() => subdirs.extend(RelPath::new(entry.file_name().as_encoded_bytes())),
                    Ok(found) if found.is_file() => {
                        let modified = found.mtime().saturating_mul(1_000_000_000).saturating_add(found.mtime_nsec());
                        listing.files.push((dir.join(entry.file_name()), modified));
                    }
                    Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        };
        if let Some(error) = list().err().filter(|error| error.kind() != io::ErrorKind::NotFound) {
            listing.skipped = Some((dir, error));
        }
        walk.enter(&below, subdirs, ());
    }
    listing.files.sort();
    listing
}

/// Returns the offset of the last `needle` before `end`, searching at most `max_distance` bytes back.
fn find_last(file: &File, needle: &[u8], end: u64, max_distance: u64) -> io::Result<Option<u64>> {
    let (mut chunk, mut upper) = (Vec::new(), end);
    while upper > end.saturating_sub(max_distance) {
        let lower = upper.saturating_sub(SCAN_CHUNK_BYTES);
        chunk.resize(((upper + needle.len() as u64 - 1).min(end) - lower) as usize, 0);
        file.read_exact_at(&mut chunk, lower)?;
        if let Some(at) = chunk.windows(needle.len()).rposition(|part| part[0] == needle[0] && part == needle) {
            return Ok(Some(lower + at as u64));
        }
        upper = lower;
    }
    Ok(None)
}

fn line_start(file: &File, within: u64) -> io::Result<u64> {
    Ok(find_last(file, b"\n", within, u64::MAX)?.map_or(0, |at| at + 1))
}

fn reader_at(mut file: &File, start: u64) -> io::Result<BufReader<&File>> {
    file.seek(SeekFrom::Start(start)).map(|_| BufReader::new(file))
}

/// Returns the length of the part `name`, not counting a last record that is still being written.
pub fn complete_length(name: &RelPath, file: &File) -> io::Result<u64> {
    let size = file.metadata()?.len();
    if !is_jsonl(name) {
        return Ok(size);
    }
    let start = line_start(file, size)?;
    let mut rest = reader_at(file, start)?.take(size - start);
    let is_whole = rest.fill_buf()?.starts_with(b"{") && serde_json::from_reader::<_, IgnoredAny>(rest).is_ok();
    Ok(if is_whole { size } else { start })
}

pub fn parse<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    serde_json::from_slice(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).ok()
}

pub fn first_record<T: DeserializeOwned>(from: impl Read) -> Option<T> {
    let mut line = Vec::new();
    BufReader::new(from.take(MAX_RECORD_BYTES as u64)).read_until(b'\n', &mut line).ok()?;
    parse(&line)
}

/// Parses the last record that contains `needle`, if there is one near the end of the file.
pub fn last_record_with<T: DeserializeOwned>(file: &File, needle: &str) -> Option<T> {
    let at = find_last(file, needle.as_bytes(), file.metadata().ok()?.len(), 64 << 20).ok()??;
    first_record(reader_at(file, line_start(file, at).ok()?).ok()?)
}

/// Hashes the first `length` bytes of a file.
pub fn digest(mut file: &File, length: u64) -> io::Result<ContentHash> {
    file.rewind().and_then(|()| boxhome_copy::reader::hash_file(file, length))
}
