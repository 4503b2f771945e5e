//! What SQLite's main file, journal and WAL formats have in common.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The bytes of the main file on which every reader, and every connection in WAL mode, holds a read lock.
pub const SHARED_LOCK: Range<u32> = 0x4000_0002..0x4000_0200;
/// SQLite never stores the page that holds its lock bytes, so a database can grow by one page that no log has.
pub const MAX_PAGE_BYTES: u32 = 65_536;

/// Gives the copy the size that a log states. A size that the log's own bytes cannot account for is refused.
pub fn resize(copy: &File, size: u64, log_bytes: u64) -> io::Result<()> {
    if size > copy.metadata()?.len().saturating_add(log_bytes).saturating_add(MAX_PAGE_BYTES.into()) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its -wal or -journal file states an impossible size"));
    }
    copy.set_len(size)
}

pub fn is_page_size(bytes: u32) -> bool {
    bytes.is_power_of_two() && (512..=MAX_PAGE_BYTES).contains(&bytes)
}

pub fn read_header<const N: usize>(file: &File) -> io::Result<Option<[u8; N]>> {
    let mut header = [0; N];
    Ok(read_fully(file, &mut header, 0)?.then_some(header))
}

/// Returns false if the file ends before the buffer is full.
pub fn read_fully(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<bool> {
    match file.read_exact_at(buffer, offset) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        read => read.map(|()| true),
    }
}

pub fn read_be_u32(bytes: &[u8], offset: usize) -> u32 {
    u32::from_be_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
}
