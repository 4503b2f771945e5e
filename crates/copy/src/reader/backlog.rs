//! Holds the offers that await an answer from a half-duplex sink. They may have a million entries, so they are kept
//! compressed.

use std::io;

use boxhome_fs::{ErrorCode, text};

use crate::entry::Entry;
use crate::stream::Stop;

#[derive(Default)]
pub struct Backlog(Vec<Box<[u8]>>);

impl Backlog {
    pub fn push(&mut self, offer: &[Entry]) -> Result<(), Stop> {
        let plain = postcard::to_stdvec(offer).map_err(io::Error::other);
        self.0.push(plain.and_then(|plain| zstd::bulk::compress(&plain, 1)).map_err(lost)?[..].into());
        Ok(())
    }

    /// Returns the offers, oldest first.
    pub fn offers(self) -> impl Iterator<Item = Result<Vec<Entry>, Stop>> {
        let unpack = |packed: &[u8]| postcard::from_bytes(&zstd::decode_all(packed)?).map_err(io::Error::other);
        self.0.into_iter().map(move |packed| unpack(&packed).map_err(lost))
    }
}

fn lost(error: io::Error) -> Stop {
    Stop::Source(ErrorCode::Io.because(format!("cannot keep the list of files to copy: {}", text::reason(&error))))
}
