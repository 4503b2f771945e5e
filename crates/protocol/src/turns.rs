//! Half-duplex channels, for boxes that offer requests but no pipe. A side's output is buffered until it waits for
//! input.
//!
//! Only a process itself knows whether it is waiting or working, so a helper tells its relay when it waits.

use std::io;

use serde::{Deserialize, Serialize};

use crate::channel::Channel;
use crate::frame::VERSION;

/// The greeting that a relay sends to its helper, in place of the host's greeting.
pub const GREETING: [u8; 8] = [b'b', b'o', b'x', b't', b'u', b'r', b'n', VERSION];
/// The largest payload of a frame between a helper and its relay.
pub const PIECE_BYTES: usize = 1 << 20;
pub const MOST_SAID_BYTES: usize = PIECE_BYTES + 1;

/// The transport of a half-duplex channel.
pub trait Courier: Send {
    /// Sends bytes. They may be buffered until the next `fetch`.
    fn send(&mut self, bytes: &[u8]) -> io::Result<()>;
    /// Closes the output. The other side sees the end of its input by the next `fetch` at the latest.
    fn close_output(&mut self);
    /// Waits for the other side, and appends the bytes that it sent to `buffer`.
    fn fetch(&mut self, inbox: &mut Vec<u8>) -> io::Result<Fetched>;
}

pub enum Fetched {
    Some,
    /// The other side has exited. Holds the end of its standard error.
    Last(String),
}

/// A message from a helper to its relay.
#[derive(Serialize, Deserialize)]
pub enum Said {
    /// The frame's payload is output for the host.
    Bytes,
    /// The helper has read all its input and waits for more. The relay replies with a frame that has only a payload.
    Waiting,
}

/// A helper's transport, over the pipes to its relay.
pub(super) struct ThroughRelay(pub Channel);

impl Courier for ThroughRelay {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        bytes.chunks(PIECE_BYTES).try_for_each(|piece| self.0.send(&Said::Bytes, piece))?;
        io::Write::flush(&mut self.0)
    }

    fn close_output(&mut self) {
        // Nothing is queued, so the flush cannot fail.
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
