//! Holds the offers that await an answer from a half-duplex sink. They may have a million entries, so they are kept
//! compressed.

use std::io;

use crate::{Entry, StreamError};

#[derive(Default)]
pub struct OfferBacklog(Vec<Box<[u8]>>);

impl OfferBacklog {
    pub fn push(&mut self, offer: &[Entry]) -> Result<(), StreamError> {
        let plain = postcard::to_stdvec(offer).map_err(io::Error::other);
        self.0.push(plain.and_then(|plain| zstd::bulk::compress(&plain, 1)).map_err(backlog_error)?[..].into());
        Ok(())
    }

    /// Returns the offers, oldest first.
    pub fn offers(self) -> impl Iterator<Item = Result<Vec<Entry>, StreamError>> {
        let unpack = |packed: &[u8]| postcard::from_bytes(&zstd::decode_all(packed)?).map_err(io::Error::other);
        self.0.into_iter().map(move |packed| unpack(&packed).map_err(backlog_error))
    }
}

fn backlog_error(error: io::Error) -> StreamError {
    StreamError::cannot("keep the list of files to copy", &error)
}
