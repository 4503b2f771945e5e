//! SQLite's write-ahead log: a header, then frames that each hold the new content of one page.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::format::{is_page_size, read_be_u32, read_fully, read_header, resize};

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;
/// The lowest bit of the magic number is set where checksums read their input as big-endian.
const MAGIC: u32 = 0x377f_0682;

pub struct Wal {
    file: File,
    header: [u8; HEADER_BYTES],
}

struct WalFrame<'a> {
    /// Pages are counted from 1.
    page_number: u32,
    /// In the last frame of a transaction, the size of the database in pages. In any other frame, 0.
    database_pages: u32,
    page: &'a [u8],
    /// The offset in the log at which the frame ends.
    end: u64,
}

impl Wal {
    /// Returns `None` if the file has no valid header.
    pub fn new(file: File) -> io::Result<Option<Self>> {
        let Some(header) = read_header(&file)? else { return Ok(None) };
        let wal = Self { file, header };
        let is_valid = read_be_u32(&header, 0) & !1 == MAGIC
            && is_page_size(wal.page_size())
            && wal.checksum([0, 0], &header[..24]) == wal.header_checksum();
        Ok(is_valid.then_some(wal))
    }

    /// Returns the header, whose random salts change each time the log restarts.
    pub fn identity(&self) -> &[u8] {
        &self.header
    }

    /// Writes every committed page into `copy`. Returns false if the frames changed while they were read.
    pub fn replay(&self, copy: &File) -> io::Result<bool> {
        // The end is found once, so a writer that keeps appending cannot keep this going.
        let mut last_commit = None;
        self.for_each_frame(self.current_end()?, |frame| {
            if frame.database_pages != 0 {
                last_commit = Some((frame.end, frame.database_pages));
            }
            Ok(())
        })?;
        let Some((end, pages)) = last_commit else { return Ok(true) };

        let page_size = u64::from(self.page_size());
        resize(copy, u64::from(pages) * page_size, end)?;
        let mut replayed = 0;
        self.for_each_frame(end, |frame| {
            replayed = frame.end;
            if frame.page_number > pages {
                return Ok(());
            }
            copy.write_all_at(frame.page, u64::from(frame.page_number - 1) * page_size)
        })?;
        Ok(replayed == end)
    }

    /// The offset at which the frames with this header's salts end. A restart does not shorten the file, so the
    /// writer may be overwriting a long tail of older frames.
    fn current_end(&self) -> io::Result<u64> {
        let frame_bytes = FRAME_HEADER_BYTES as u64 + u64::from(self.page_size());
        let offset_of = |frame: u64| HEADER_BYTES as u64 + frame * frame_bytes;
        let (mut low, mut high) = (0, self.file.metadata()?.len().saturating_sub(HEADER_BYTES as u64) / frame_bytes);
        let mut salts = [0; 8];
        while low < high {
            let middle = low.midpoint(high);
            if read_fully(&self.file, &mut salts, offset_of(middle) + 8)? && salts == self.header[16..24] {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(offset_of(low))
    }

    /// Visits the frames that end by the offset `limit`, up to the first that is torn or left from before a restart.
    fn for_each_frame(&self, limit: u64, mut visit: impl FnMut(WalFrame<'_>) -> io::Result<()>) -> io::Result<()> {
        let mut buffer = vec![0; FRAME_HEADER_BYTES + self.page_size() as usize];
        let (mut offset, mut checksum) = (HEADER_BYTES as u64, self.header_checksum());
        while offset + buffer.len() as u64 <= limit && read_fully(&self.file, &mut buffer, offset)? {
            let (header, page) = buffer.split_at(FRAME_HEADER_BYTES);
            checksum = self.checksum(self.checksum(checksum, &header[..8]), page);
            let has_salts = header[8..16] == self.header[16..24];
            if !has_salts
                || read_be_u32(header, 0) == 0
                || checksum != [read_be_u32(header, 16), read_be_u32(header, 20)]
            {
                break;
            }
            offset += buffer.len() as u64;
            visit(WalFrame {
                page_number: read_be_u32(header, 0),
                database_pages: read_be_u32(header, 4),
                page,
                end: offset,
            })?;
        }
        Ok(())
    }

    fn page_size(&self) -> u32 {
        read_be_u32(&self.header, 8)
    }

    fn header_checksum(&self) -> [u32; 2] {
        [read_be_u32(&self.header, 24), read_be_u32(&self.header, 28)]
    }

    /// Continues a running checksum over `bytes`, whose length is a multiple of 8.
    fn checksum(&self, [mut first, mut second]: [u32; 2], bytes: &[u8]) -> [u32; 2] {
        let is_big_endian = read_be_u32(&self.header, 0) & 1 == 1;
        let in_order = |word: u32| if is_big_endian { word } else { word.swap_bytes() };
        for pair in bytes.chunks_exact(8) {
            first = first.wrapping_add(in_order(read_be_u32(pair, 0))).wrapping_add(second);
            second = second.wrapping_add(in_order(read_be_u32(pair, 4))).wrapping_add(first);
        }
        [first, second]
    }
}
