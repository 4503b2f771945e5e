//! The host's end of a pipe that is made of requests.
//!
//! What the host says is gathered into chunks. A full one is put at once, and needs no command: the relay is watching
//! for it. Only a wait for the helper runs one, and that command carries the last chunk too, if it is small.

use std::{io, mem};

use super::session::Session;
use super::trouble::{Kind, Trouble};
use crate::model::place::BoxName;
use crate::remote::client::GRACE;
use crate::remote::helper::Binary;
use crate::remote::relay::seal::{Seal, Secret, Speaker};
use crate::remote::relay::{CHUNK_BYTES, MOST_INLINE_BYTES, News, Opening, Then};
use crate::wire::errand::Errand;
use crate::wire::turns::{Courier, Fetched};

pub struct Line {
    session: Session,
    name: BoxName,
    seal: Seal,
    unsent: Vec<u8>,
    /// What follows `unsent`. `None` once the end has been sent.
    then: Option<Then>,
    /// Counts of the host's chunks: all so far, and those before the helper's last turn began.
    sent: u64,
    asked: u64,
    /// The number of the next answer, and what is known of it. `None` while it is the host's turn.
    wanted: u64,
    news: Option<News>,
    /// After one, nothing more is sent: the helper would take it for the rest of a frame.
    failure: Option<Trouble>,
}

impl Line {
    /// Returns also whether the helper runs under sudo.
    pub fn open(mut session: Session, name: BoxName, binary: &Binary, errand: Errand) -> Result<(Self, bool), Trouble> {
        let ((secret, key), bytes) = (Secret::new()?, postcard::to_stdvec(&errand).map_err(io::Error::other)?);
        let is_short = bytes.len() <= MOST_INLINE_BYTES;
        let opening = Opening { key, no_root: errand.no_root, login: None, errand: is_short.then_some(errand) };
        let (hello, news) = session.open(binary, opening)?;
        let (unsent, sent, news) = if is_short { (Vec::new(), 1, Some(news)) } else { (bytes, 0, None) };
        let (seal, then) = (secret.agree(&hello.key)?, Some(Then::More));
        let line = Self { session, name, seal, unsent, then, sent, asked: sent, wanted: 0, news, failure: None };
        Ok((line, hello.is_under_sudo))
    }

    /// Puts what is unsent as the next chunk. One of at most `most_kept` bytes is returned instead.
    fn post(&mut self, then: &Then, most_kept: usize) -> Result<Option<Vec<u8>>, Trouble> {
        let (name, sealed) =
            (self.seal.name(self.sent), self.seal.close(Speaker::Host, self.sent, then, &self.unsent)?);
        self.unsent.clear();
        self.sent += 1;
        if sealed.len() <= most_kept { Ok(Some(sealed)) } else { self.session.put(&name, &sealed).map(|()| None) }
    }

    fn gather(&mut self, mut bytes: &[u8]) -> Result<(), Trouble> {
        while !bytes.is_empty() {
            if self.unsent.len() == CHUNK_BYTES {
                self.post(&Then::More, 0)?;
            }
            let (now, rest) = bytes.split_at(bytes.len().min(CHUNK_BYTES - self.unsent.len()));
            self.unsent.extend(now);
            bytes = rest;
        }
        Ok(())
    }

    fn end_turn(&mut self) -> Result<News, Trouble> {
        let is_news = |then: &Then| *then != Then::More || !self.unsent.is_empty();
        let then = self.then.clone().filter(is_news).ok_or(Kind::Lasting.with("it waits, and has not answered"))?;
        let last = self.post(&then, MOST_INLINE_BYTES)?;
        (self.asked, self.then) = (self.sent, (then == Then::More).then_some(then));
        self.session.wait(self.asked, last, self.wanted)
    }

    fn next_answer(&mut self) -> Result<(Then, Vec<u8>), Trouble> {
        // After a full chunk the next is fetched on trust, since the box is mostly ahead of the network.
        let mut is_on_trust = self.news.is_some() && self.wanted > 0;
        let mut news = self.news.take().map_or_else(|| self.end_turn(), Ok)?;
        let (number, seal) = (self.wanted, &self.seal);
        let open = |sealed| seal.open(Speaker::Relay, number, sealed);
        loop {
            let answer = match news {
                News::Nothing => None,
                News::Here(sealed) => Some(open(sealed).ok_or(Kind::Garbled.with("a chunk was changed"))?),
                News::Stored => match self.session.get(number, open)? {
                    None if !mem::take(&mut is_on_trust) => {
                        return Err(Kind::Lasting.with("its file API does not find a file that its commands made"));
                    }
                    answer => answer,
                },
            };
            if let Some(answer) = answer {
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
    /// As through a pipe, the helper hears the host's last words, though no answer to them is waited for.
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
