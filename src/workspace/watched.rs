//! A file's content on its way to the writer.

use std::io;

use crate::model::stream::{Content, Ending, Piece, Stop};

/// Content that is hashed on its way, and given up at the last moment if its place has been taken.
pub struct Watched<'a> {
    pub source: &'a mut dyn Content,
    pub hasher: blake3::Hasher,
    pub size: u64,
    pub is_free: &'a mut dyn FnMut() -> bool,
    /// Whether the writer is yet to be told to publish it straight after the last look at its place.
    pub is_urgent: bool,
    /// Once it is whole, whether its place was free.
    pub end: Option<bool>,
}

impl Content for Watched<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        // The writer keeps small files in a queue, for as long as the stream takes, and never one with a hole.
        if std::mem::take(&mut self.is_urgent) {
            return Ok(Piece::Hole(0));
        }
        let (piece, left) = (self.source.next()?, self.size.saturating_sub(self.hasher.count()));
        match piece {
            Piece::Data(data) if data.len() as u64 <= left => drop(self.hasher.update(data)),
            Piece::Hole(length) if length <= left => {
                let _ = self.hasher.update_reader(io::Read::take(io::repeat(0), length));
            }
            Piece::End(Ending::Whole) if *self.end.insert((self.is_free)()) => {}
            _ => return Ok(Piece::End(Ending::Abandoned)),
        }
        Ok(piece)
    }
}
