//! Putting a chunk through a provider that has a limit of its own on the size of a request.

use super::link::Link;
use super::trouble::{Kind, Trouble};
use crate::relay::scratch::{LEAST_PIECE_BYTES, piece_name};
use crate::relay::seal::MOST_SEALED_BYTES;

/// How often a full box is given time to take in the chunks that it has.
const TRIES_WHEN_BEHIND: u32 = 4;

pub struct Uploader {
    piece_bytes: usize,
    /// Below any size that was refused as too large.
    ceiling: usize,
}

impl Default for Uploader {
    fn default() -> Self {
        Self { piece_bytes: MOST_SEALED_BYTES, ceiling: MOST_SEALED_BYTES }
    }
}

impl Uploader {
    /// Returns the number of files that it took.
    pub fn put(&mut self, link: &Link, path: &str, mut bytes: &[u8], is_behind: bool) -> Result<usize, Trouble> {
        let mut pieces = 0;
        while !bytes.is_empty() {
            bytes = &bytes[self.put_some(link, &piece_name(path, pieces), bytes, is_behind)?..];
            pieces += 1;
        }
        self.piece_bytes = self.ceiling.min(2 * self.piece_bytes);
        Ok(pieces)
    }

    fn put_some(&mut self, link: &Link, path: &str, bytes: &[u8], is_behind: bool) -> Result<usize, Trouble> {
        let mut tried = 0;
        link.persist(|_| {
            tried += 1;
            loop {
                let size = bytes.len().min(self.piece_bytes);
                let Err(trouble) = link.put(path, &bytes[..size]) else { return Ok(size) };
                match trouble.kind {
                    Kind::TooLarge if size > LEAST_PIECE_BYTES => {
                        self.ceiling = LEAST_PIECE_BYTES.max(size / 2);
                        self.piece_bytes = self.ceiling;
                        continue;
                    }
                    // A server that refuses a long request hangs up before its reason can be read. To a short one it
                    // gives that reason, or has none.
                    Kind::Dropped if tried > 1 => self.piece_bytes = LEAST_PIECE_BYTES.max(size / 4),
                    Kind::Full if is_behind && tried <= TRIES_WHEN_BEHIND => {
                        return Err(Trouble { kind: Kind::Passing, ..trouble });
                    }
                    _ => {}
                }
                return Err(trouble);
            }
        })
    }
}
