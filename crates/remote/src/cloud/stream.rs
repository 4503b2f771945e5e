//! The host's end of a byte stream that is built out of a cloud's API requests.
//!
//! The host's output is buffered into chunks. A full chunk is uploaded at once and needs no command, as the relay is
//! watching for it. Only waiting for the helper runs a command, which also carries the last chunk if that is small.

use std::{io, mem};

use boxhome_protocol::EXIT_TIMEOUT;
use boxhome_protocol::half_duplex::{Carrier, FetchStatus};

use super::request_error::ErrorClass::*;
use super::request_error::{RequestError, Result};
use super::session::CloudSession;
use crate::binary::HelperBinary;
use crate::location::BoxName;
use crate::relay::cipher::{ChunkCipher, ChunkEnd, ChunkSender, EphemeralSecret};
use crate::relay::messages::{AnswerStatus, MAX_INLINE_BYTES, OpenRequest};
use crate::relay::scratch;

/// How many of the host's chunks the scratch directory should have room for.
const CHUNKS_IN_FLIGHT: u64 = 4;

pub struct CloudStream {
    pub is_under_sudo: bool,
    session: CloudSession,
    name: BoxName,
    cipher: ChunkCipher,
    chunk_bytes: usize,
    /// The largest chunk to put in a command line. It becomes 0 once the provider rejects a command as too long.
    inline_bytes: usize,
    unsent: Vec<u8>,
    /// What follows `unsent`. `None` once the end has been sent.
    end: Option<ChunkEnd>,
    /// Counts of the host's chunks: all so far, and those that were sent before the helper's last turn began.
    sent: u64,
    turn_start: u64,
    /// The number of the next answer, and its state. The state is `None` while it is the host's turn to send.
    wanted: u64,
    status: Option<AnswerStatus>,
    /// The first error. Nothing is sent after it, because the helper would read that as the rest of a frame.
    failure: Option<RequestError>,
}

impl CloudStream {
    /// Starts a helper and sends it `request`.
    pub fn open(mut session: CloudSession, name: &BoxName, binary: &HelperBinary, request: Vec<u8>) -> Result<Self> {
        let (secret, key) = EphemeralSecret::new()?;
        let is_short = request.len() <= MAX_INLINE_BYTES;
        let open_request = OpenRequest { key, login: None, request: is_short.then(|| request.clone()) };
        let (hello, status) = session.open(binary, open_request)?;
        let (unsent, sent, status) = if is_short { (Vec::new(), 1, Some(status)) } else { (request, 0, None) };

        Ok(Self {
            is_under_sudo: hello.sudo.is_some(),
            session,
            name: name.clone(),
            cipher: secret.agree(&hello.key)?,
            chunk_bytes: scratch::chunk_bytes(hello.free_bytes, CHUNKS_IN_FLIGHT),
            inline_bytes: MAX_INLINE_BYTES,
            unsent,
            end: Some(ChunkEnd::More),
            sent,
            turn_start: sent,
            wanted: 0,
            status,
            failure: None,
        })
    }

    /// Encrypts the buffered bytes as the next chunk.
    fn seal_chunk(&mut self, end: &ChunkEnd) -> Result<Vec<u8>> {
        let sealed = self.cipher.seal(ChunkSender::Host, self.sent, end, &self.unsent)?;
        self.unsent.clear();
        self.sent += 1;
        Ok(sealed)
    }

    /// Uploads `sealed`, the newest chunk. `turn_start` is the number of chunks that were sent before this turn.
    fn put(&mut self, sealed: &[u8], turn_start: u64) -> Result<()> {
        self.session.put(&self.cipher.file_name(self.sent - 1), sealed, self.sent - turn_start > 1)
    }

    fn buffer(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.unsent.len() >= self.chunk_bytes {
                let sealed = self.seal_chunk(&ChunkEnd::More)?;
                self.put(&sealed, self.turn_start)?;
            }
            let (now, rest) = bytes.split_at(bytes.len().min(self.chunk_bytes - self.unsent.len()));
            self.unsent.extend(now);
            bytes = rest;
        }
        Ok(())
    }

    fn end_turn(&mut self) -> Result<AnswerStatus> {
        let has_data = |end: &ChunkEnd| *end != ChunkEnd::More || !self.unsent.is_empty();
        let end = self.end.clone().filter(has_data).ok_or(Permanent.with("it waits, and has not answered"))?;
        let (sealed, turn_start) = (self.seal_chunk(&end)?, self.turn_start);
        (self.turn_start, self.end) = (self.sent, (end == ChunkEnd::More).then_some(end));
        if sealed.len() <= self.inline_bytes {
            match self.session.wait(self.turn_start, Some(sealed.clone()), self.wanted) {
                Err(error) if error.class == TooLarge => self.inline_bytes = 0,
                status => return status,
            }
        }
        self.put(&sealed, turn_start)?;
        self.session.wait(self.turn_start, None, self.wanted)
    }

    fn next_answer(&mut self) -> Result<(ChunkEnd, Vec<u8>)> {
        let mut status = self.status.take().map_or_else(|| self.end_turn(), Ok)?;
        let (number, cipher, mut has_missed) = (self.wanted, &self.cipher, false);
        let open = |sealed| cipher.open(ChunkSender::Relay, number, sealed);
        loop {
            let answer = match status {
                AnswerStatus::Pending => None,
                AnswerStatus::Inline(sealed) => Some(open(sealed).ok_or(BadReply.with("a chunk was changed"))?),
                // A missing file was fetched too early, or the box is gone. The next command shows which.
                AnswerStatus::Stored => match self.session.get(number, open)? {
                    None if mem::replace(&mut has_missed, true) => {
                        return Err(Permanent.with("its file API does not find a file that its commands made"));
                    }
                    answer => answer,
                },
            };
            if let Some(answer) = answer {
                // After a full chunk, fetch the next without asking, since the box is usually ahead of the network.
                (self.wanted, self.status) = (number + 1, (answer.0 == ChunkEnd::More).then_some(AnswerStatus::Stored));
                return Ok(answer);
            }
            status = self.session.wait(self.turn_start, None, number)?;
        }
    }

    fn unless_failed<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> io::Result<T> {
        let outcome = self.failure.take().map_or_else(|| step(self), Err);
        outcome.map_err(|error| io::Error::other(self.failure.insert(error).to_error(&self.name)))
    }
}

impl Drop for CloudStream {
    /// Delivers the buffered bytes, as a pipe would, even though nobody reads the answer.
    fn drop(&mut self) {
        if !self.unsent.is_empty() && self.failure.is_none() {
            self.close_output();
            self.session.extend_deadline(EXIT_TIMEOUT);
            while self.next_answer().is_ok_and(|(end, _)| !matches!(end, ChunkEnd::End(_))) {}
        }
    }
}

impl Carrier for CloudStream {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.end != Some(ChunkEnd::More) && !bytes.is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.unless_failed(|stream| stream.buffer(bytes))
    }

    fn close_output(&mut self) {
        self.end = self.end.as_ref().map(|_| ChunkEnd::End(String::new()));
    }

    fn fetch(&mut self, inbox: &mut Vec<u8>) -> io::Result<FetchStatus> {
        let (end, bytes) = self.unless_failed(Self::next_answer)?;
        inbox.reserve_exact(bytes.len());
        inbox.extend(bytes);
        Ok(if let ChunkEnd::End(stderr) = end { FetchStatus::Ended(stderr) } else { FetchStatus::More })
    }
}
