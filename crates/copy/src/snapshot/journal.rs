//! SQLite's rollback journal: the old content of each page that an unfinished transaction has changed.
//!
//! A journal is a series of segments. Each has a header that fills one sector, and then its records.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::format::{SHARED_LOCK, is_page_size, read_be_u32, read_fully, read_header, resize};

const HEADER_BYTES: usize = 28;
const MAGIC: [u8; 8] = [0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7];

pub struct RollbackJournal {
    file: File,
    header: [u8; HEADER_BYTES],
}

impl RollbackJournal {
    /// Returns `None` if the file has no valid header, which means that there is nothing to roll back.
    pub fn new(file: File) -> io::Result<Option<Self>> {
        let Some(header) = read_header(&file)? else { return Ok(None) };
        let journal = Self { file, header };
        let is_valid = header.starts_with(&MAGIC)
            && is_page_size(journal.page_size())
            && journal.sector_size().is_power_of_two()
            && (32..=65_536).contains(&journal.sector_size());
        Ok(is_valid.then_some(journal))
    }

    /// Returns the part of the header that identifies a transaction by its random nonce.
    pub fn identity(&self) -> &[u8] {
        &self.header[12..]
    }

    /// Undoes the unfinished transaction in `copy`.
    pub fn roll_back(&self, copy: &File) -> io::Result<()> {
        let (length, page_size) = (self.file.metadata()?.len(), self.page_size());
        let original_pages = read_be_u32(&self.header, 16);
        resize(copy, u64::from(original_pages) * u64::from(page_size), length)?;

        // A record with the number of the page that holds the lock bytes ends the journal.
        let lock_page = SHARED_LOCK.start / page_size + 1;
        let (mut header, mut record) = ([0; HEADER_BYTES], vec![0; page_size as usize + 8]);
        let mut offset = 0;
        while offset < length && read_fully(&self.file, &mut header, offset)? && header.starts_with(&MAGIC) {
            offset += u64::from(self.sector_size());
            // A writer that does not sync gives the largest count, and its records run to the end of the file.
            for _ in 0..read_be_u32(&header, 8) {
                if offset >= length || !read_fully(&self.file, &mut record, offset)? {
                    return Ok(());
                }
                let (page_number, page) = (read_be_u32(&record, 0), &record[4..record.len() - 4]);
                let is_intact = checksum(read_be_u32(&header, 12), page) == read_be_u32(&record, record.len() - 4);
                if page_number == 0 || page_number == lock_page || !is_intact {
                    return Ok(());
                }
                if page_number <= original_pages {
                    copy.write_all_at(page, u64::from(page_number - 1) * u64::from(page_size))?;
                }
                offset += record.len() as u64;
            }
            offset = offset.next_multiple_of(self.sector_size().into());
        }
        Ok(())
    }

    fn sector_size(&self) -> u32 {
        read_be_u32(&self.header, 20)
    }

    fn page_size(&self) -> u32 {
        read_be_u32(&self.header, 24)
    }
}

/// The nonce plus every 200th byte of the page, counted from its end.
fn checksum(nonce: u32, page: &[u8]) -> u32 {
    page.iter().rev().skip(199).step_by(200).fold(nonce, |sum, &byte| sum.wrapping_add(byte.into()))
}
