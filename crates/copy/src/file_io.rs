//! File operations that the reader, the writer and snapshots share: temporary files, and finding holes.

use std::fs::{self, File};
use std::io;
use std::ops::Range;

use boxhome_fs::{AbsPath, Handle, StagedFile};
use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// Creates a private, unlinked file in `dir`, open for reading and writing.
pub fn temporary_file(dir: &AbsPath) -> io::Result<File> {
    let dir = Handle::open_physical(&AbsPath::root().join(fs::canonicalize(dir)?))?;
    StagedFile::create(&dir, 0o600)?.file.try_clone()
}

/// Returns the first run of data in `offset..size`. It is `size..size` if only a hole is left. A file that has shrunk,
/// or whose filesystem cannot report holes, counts as all data.
pub fn next_data(file: &File, offset: u64, size: u64) -> Range<u64> {
    let start = match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => start.clamp(offset, size),
        Err(Errno::NXIO) if file.metadata().is_ok_and(|now| now.len() >= size) => size,
        Err(_) => offset,
    };
    let end = seek(file, SeekFrom::Hole(start)).ok().filter(|&end| end > start);
    start..end.map_or(size, |end| end.min(size))
}
