//! Uploads a chunk in pieces, adapting their size to the provider's limit on a request.

use super::link::Link;
use super::trouble::{Kind, Trouble};
use crate::relay::scratch::{LEAST_PIECE_BYTES, piece_name};
use crate::relay::seal::MOST_SEALED_BYTES;

/// How many times to wait for a full box to consume the chunks that it already has.
const TRIES_WHEN_BEHIND: u32 = 4;

pub struct Uploader {
    piece_bytes: usize,
    /// This stays below every size that the provider has rejected as too large.
    ceiling: usize,
}

impl Default for Uploader {
    fn default() -> Self {
        Self { piece_bytes: MOST_SEALED_BYTES, ceiling: MOST_SEALED_BYTES }
    }
}

impl Uploader {
    /// Uploads `bytes`, and returns the number of files that it was split into.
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
                    // A server that rejects a large request closes the connection before its reason can be read. A
                    // smaller request either gets that reason or succeeds.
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
