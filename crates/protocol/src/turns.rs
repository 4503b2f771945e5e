//! A channel that is no pipe: what one side says is held back until it waits for the other.
//!
//! Only a side itself knows that it is waiting and not working, so a helper tells its relay.

use std::io;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::frame::VERSION;

/// A relay's, in place of the host's.
pub const GREETING: [u8; 8] = [b'b', b'o', b'x', b't', b'u', b'r', b'n', VERSION];
/// Between a helper and its relay, bytes move in pieces of at most this size.
pub const PIECE_BYTES: usize = 1 << 20;
pub const MOST_SAID_BYTES: usize = PIECE_BYTES + 1;

/// What carries the bytes of such a channel.
pub trait Courier: Send {
    /// They may be held back until the next `fetch`.
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Lets the other side see the end of its input, by the next `fetch`.
    fn close_output(&mut self);
    /// Waits for the other side, and appends what it says.
    fn fetch(&mut self, inbox: &mut Vec<u8>) -> io::Result<Fetched>;
}

pub enum Fetched {
    Some,
    /// The other side has ended, with these words on its standard error.
    Last(String),
}

/// From a helper to its relay.
#[derive(Serialize, Deserialize)]
pub enum Said {
    /// They are the frame's tail.
    Bytes,
    /// It has read all that it was given. The answer is a frame with nothing but a tail.
    Waiting,
}

/// The helper's end, over the pipes to its relay.
pub(super) struct ThroughRelay(pub Channel);

impl Courier for ThroughRelay {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(PIECE_BYTES).try_for_each(|piece| self.0.send(&Said::Bytes, piece))?;
        io::Write::flush(&mut self.0)
    }

    fn close_output(&mut self) {
        // Nothing is queued, so there is nothing that could fail to be sent.
        let _ = self.0.close_output();
    }

    fn fetch(&mut self, inbox: &mut Vec<u8>) -> io::Result<Fetched> {
        let asked = self.0.tell(&Said::Waiting);
        match asked.and_then(|()| self.0.receive_within(PIECE_BYTES)) {
            Ok(((), piece)) => inbox.extend(piece),
            Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe) => {
                return Ok(Fetched::Last(String::new()));
            }
            Err(error) => return Err(error),
        }
        Ok(Fetched::Some)
    }
}
