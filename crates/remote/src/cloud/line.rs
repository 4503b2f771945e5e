//! The host's end of a byte stream that is built out of a cloud's API requests.
//!
//! The host's output is buffered into chunks. A full chunk is uploaded at once and needs no command, as the relay is
//! watching for it. Only waiting for the helper runs a command, which also carries the last chunk if that is small.

use std::{io, mem};

use boxhome_protocol::GRACE;
use boxhome_protocol::turns::{Courier, Fetched};

use super::session::Session;
use super::trouble::{Kind, Trouble};
use crate::helper::Binary;
use crate::place::BoxName;
use crate::relay::seal::{Seal, Secret, Speaker};
use crate::relay::{MOST_INLINE_BYTES, News, Opening, Then, scratch};

/// How many of the host's chunks the scratch folder should have room for.
const UNDER_WAY: u64 = 4;

pub struct Line {
    session: Session,
    name: BoxName,
    seal: Seal,
    chunk_bytes: usize,
    /// The largest chunk to put in a command line. It becomes 0 once the provider rejects a command as too long.
    inline_bytes: usize,
    unsent: Vec<u8>,
    /// What follows `unsent`. `None` once the end has been sent.
    then: Option<Then>,
    /// Counts of the host's chunks: all so far, and those that were sent before the helper's last turn began.
    sent: u64,
    asked: u64,
    /// The number of the next answer, and its state. The state is `None` while it is the host's turn to send.
    wanted: u64,
    news: Option<News>,
    /// The first error. Nothing is sent after it, because the helper would read that as the rest of a frame.
    failure: Option<Trouble>,
}

impl Line {
    /// Starts a helper and sends it `request`. Also returns whether the helper runs under sudo.
    pub fn open(
        mut session: Session,
        name: BoxName,
        binary: &Binary,
        errand: Vec<u8>,
    ) -> Result<(Self, bool), Trouble> {
        let (secret, key) = Secret::new()?;
        let is_short = errand.len() <= MOST_INLINE_BYTES;
        let opening = Opening { key, login: None, errand: is_short.then(|| errand.clone()) };
        let (hello, news) = session.open(binary, opening)?;
        let (unsent, sent, news) = if is_short { (Vec::new(), 1, Some(news)) } else { (errand, 0, None) };
        let (seal, then) = (secret.agree(&hello.key)?, Some(Then::More));
        let line = Self {
            session,
            name,
            seal,
            chunk_bytes: scratch::chunk_bytes(hello.room, UNDER_WAY),
            inline_bytes: MOST_INLINE_BYTES,
            unsent,
            then,
            sent,
            asked: sent,
            wanted: 0,
            news,
            failure: None,
        };
        Ok((line, hello.sudo.is_some()))
    }

    /// Encrypts the buffered bytes as the next chunk.
    fn close_chunk(&mut self, then: &Then) -> Result<Vec<u8>, Trouble> {
        let sealed = self.seal.close(Speaker::Host, self.sent, then, &self.unsent)?;
        self.unsent.clear();
        self.sent += 1;
        Ok(sealed)
    }

    /// Uploads `sealed`, the newest chunk. `turn_start` is the number of chunks that were sent before this turn.
    fn put(&mut self, sealed: &[u8], asked: u64) -> Result<(), Trouble> {
        self.session.put(&self.seal.name(self.sent - 1), sealed, self.sent - asked > 1)
    }

    fn gather(&mut self, mut bytes: &[u8]) -> Result<(), Trouble> {
        while !bytes.is_empty() {
            if self.unsent.len() >= self.chunk_bytes {
                let sealed = self.close_chunk(&Then::More)?;
                self.put(&sealed, self.asked)?;
            }
            let (now, rest) = bytes.split_at(bytes.len().min(self.chunk_bytes - self.unsent.len()));
            self.unsent.extend(now);
            bytes = rest;
        }
        Ok(())
    }

    fn end_turn(&mut self) -> Result<News, Trouble> {
        let is_news = |then: &Then| *then != Then::More || !self.unsent.is_empty();
        let then = self.then.clone().filter(is_news).ok_or(Kind::Lasting.with("it waits, and has not answered"))?;
        let (sealed, asked) = (self.close_chunk(&then)?, self.asked);
        (self.asked, self.then) = (self.sent, (then == Then::More).then_some(then));
        if sealed.len() <= self.inline_bytes {
            match self.session.wait(self.asked, Some(sealed.clone()), self.wanted) {
                Err(trouble) if trouble.kind == Kind::TooLarge => self.inline_bytes = 0,
                news => return news,
            }
        }
        self.put(&sealed, asked)?;
        self.session.wait(self.asked, None, self.wanted)
    }

    fn next_answer(&mut self) -> Result<(Then, Vec<u8>), Trouble> {
        let mut news = self.news.take().map_or_else(|| self.end_turn(), Ok)?;
        let (number, seal, mut has_missed) = (self.wanted, &self.seal, false);
        let open = |sealed| seal.open(Speaker::Relay, number, sealed);
        loop {
            let answer = match news {
                News::Nothing => None,
                News::Here(sealed) => Some(open(sealed).ok_or(Kind::Garbled.with("a chunk was changed"))?),
                // A missing file was fetched too early, or the box is gone. The next command shows which.
                News::Stored => match self.session.get(number, open)? {
                    None if mem::replace(&mut has_missed, true) => {
                        return Err(Kind::Lasting.with("its file API does not find a file that its commands made"));
                    }
                    answer => answer,
                },
            };
            if let Some(answer) = answer {
                // After a full chunk, fetch the next without asking, since the box is usually ahead of the network.
                (self.wanted, self.news) = (number + 1, (answer.0 == Then::More).then_some(News::Stored));
                return Ok(answer);
            }
            news = self.session.wait(self.asked, None, number)?;
        }
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Trouble>) -> io::Result<T> {
        let outcome = self.failure.take().map_or_else(|| step(self), Err);
        outcome.map_err(|trouble| io::Error::other(self.failure.insert(trouble).about(&self.name)))
    }
}

impl Drop for Line {
    /// Delivers the buffered bytes, as a pipe would, even though nobody reads the answer.
    fn drop(&mut self) {
        if !self.unsent.is_empty() && self.failure.is_none() {
            self.close_output();
            self.session.allow(GRACE);
            while self.next_answer().is_ok_and(|(then, _)| !matches!(then, Then::End(_))) {}
        }
    }
}

impl Courier for Line {
    fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.then != Some(Then::More) && !bytes.is_empty() {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        self.attempt(|line| line.gather(bytes))
    }

    fn close_output(&mut self) {
        self.then = self.then.as_ref().map(|_| Then::End(String::new()));
    }

    fn fetch(&mut self, inbox: &mut Vec<u8>) -> io::Result<Fetched> {
        let (then, bytes) = self.attempt(Self::next_answer)?;
        inbox.reserve_exact(bytes.len());
        inbox.extend(bytes);
        Ok(if let Then::End(complaint) = then { Fetched::Last(complaint) } else { Fetched::Some })
    }
}
