//! Carries a stream of entries across a channel. [`RemoteSink`] sends it, and [`serve_sink`] feeds it to the real sink
//! at the other end.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io;

use boxhome_protocol::Channel;
use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::stream::{Content, Ending, MOST_ENTRIES_IN_OFFER, MOST_OPEN_OFFERS, Piece, Receipt, Sink, Stop, Want};

const MOST_STEP_BYTES: usize = 1 << 20;
const MOST_GATHERED: usize = 512;

#[derive(Serialize, Deserialize)]
enum Step<'a> {
    Offer(Cow<'a, [Entry]>),
    /// An entry. Its content follows, up to an `End`.
    Put(Cow<'a, Entry>),
    /// A chunk of content. The bytes are the payload that follows the message in its frame.
    Data,
    Hole(u64),
    End(Ending),
    Finish {
        is_whole: bool,
    },
}

#[derive(Serialize, Deserialize)]
enum Reply {
    Wants(Vec<Want>),
    /// The answer to `Finish`. It is sent early if the sink has stopped.
    Done(Receipt),
}

/// A proxy for the sink at the other end of a channel.
pub struct FarSink<'a> {
    channel: &'a mut Channel,
    /// The size of each offer that has no answer yet.
    offered: VecDeque<usize>,
    answers: VecDeque<Vec<Want>>,
    receipt: Option<Receipt>,
    failure: Option<io::Error>,
}

impl<'a> FarSink<'a> {
    pub fn new(channel: &'a mut Channel) -> Self {
        Self { channel, offered: VecDeque::new(), answers: VecDeque::new(), receipt: None, failure: None }
    }

    fn fail(&mut self, error: io::Error) -> Stop {
        self.failure.get_or_insert(error);
        Stop::Sink
    }

    fn send(&mut self, step: &Step<'_>, tail: &[u8]) -> Result<(), Stop> {
        self.channel.send(step, tail).map_err(|error| self.fail(error))
    }

    fn listen(&mut self) -> Result<(), Stop> {
        match self.channel.receive() {
            Ok(Reply::Wants(wants)) if self.offered.pop_front() == Some(wants.len()) => self.answers.push_back(wants),
            Ok(Reply::Wants(_)) => return Err(self.fail(io::Error::other("it asked for what was not offered"))),
            Ok(Reply::Done(receipt)) => self.receipt = Some(receipt),
            Err(error) => return Err(self.fail(error)),
        }
        if self.receipt.is_some() { Err(Stop::Sink) } else { Ok(()) }
    }
}

impl Sink for FarSink<'_> {
    fn takes_turns(&self) -> bool {
        self.channel.takes_turns()
    }

    fn offer(&mut self, entries: &[Entry]) -> Result<(), Stop> {
        self.offered.push_back(entries.len());
        self.send(&Step::Offer(entries.into()), &[])?;
        io::Write::flush(self.channel).map_err(|error| self.fail(error))
    }

    fn wants(&mut self) -> Result<Vec<Want>, Stop> {
        loop {
            match self.answers.pop_front() {
                Some(wants) => return Ok(wants),
                None => self.listen()?,
            }
        }
    }

    fn put(&mut self, entry: &Entry, content: &mut dyn Content) -> Result<(), Stop> {
        self.send(&Step::Put(Cow::Borrowed(entry)), &[])?;
        for count in 0.. {
            // The sink may have stopped, for example on a full disk. The rest of a large file is then not sent.
            if count % 4 == 3 && self.channel.has_news() {
                self.listen()?;
            }
            match content.next() {
                Ok(Piece::Data(data)) => self.send(&Step::Data, data)?,
                Ok(Piece::Hole(length)) => self.send(&Step::Hole(length), &[])?,
                Ok(Piece::End(ending)) => return self.send(&Step::End(ending), &[]),
                Err(stop) => return self.send(&Step::End(Ending::Abandoned), &[]).and(Err(stop)),
            }
        }
        Ok(())
    }

    fn finish(&mut self, is_whole: bool) -> Receipt {
        // After a failure, the receiver must not see an orderly end, or it would report success. A receiver that has
        // stopped reading may have sent its reason, which is read next.
        let _ = match self.failure {
            Some(_) => self.channel.close_output(),
            None => self.channel.tell(&Step::Finish { is_whole }),
        };
        let may_have_answered = self.failure.as_ref().is_none_or(|error| error.kind() == io::ErrorKind::BrokenPipe);
        while self.receipt.is_none() && may_have_answered && self.listen().is_ok() {}
        match self.receipt.take() {
            Some(receipt) => receipt.defused(),
            None => {
                Receipt::from(self.channel.lost(&self.failure.take().unwrap_or(io::ErrorKind::UnexpectedEof.into())))
            }
        }
    }
}

/// Feeds the stream that arrives on `channel` to `sink`. The result is returned, and also sent to the other end.
pub fn relay(channel: &mut Channel, sink: &mut dyn Sink) -> Receipt {
    let (is_whole, error) = match pass_on(channel, sink) {
        Ok(is_whole) => (Some(is_whole), None),
        Err(Stop::Sink) => (None, None),
        Err(Stop::Source(error)) => (None, Some(error)),
    };
    let receipt = sink.finish(is_whole == Some(true));
    if let Some(error) = error {
        return Receipt::from(error).and(receipt);
    }
    // A failure here means that the sender has gone, which does not change the result.
    let mut told = channel.tell(&Reply::Done(receipt.clone()));
    while is_whole.is_none() && told.is_ok() {
        match channel.receive_within(MOST_STEP_BYTES) {
            Ok((Step::Finish { .. }, _)) => break,
            other => told = other.map(drop),
        }
    }
    receipt
}

/// Passes messages to `sink` until `Finish`, and returns whether the sender says that the stream is complete.
fn pass_on(channel: &mut Channel, sink: &mut dyn Sink) -> Result<bool, Stop> {
    let mut incoming = Incoming { channel, has_ended: true, data: Vec::new() };
    let mut unanswered = 0;
    loop {
        // In a copy between two boxes, the offers that have arrived so far share one round trip.
        let may_gather = sink.takes_turns() && unanswered < MOST_GATHERED && incoming.channel.has_news();
        for _ in 0..if may_gather { 0 } else { std::mem::take(&mut unanswered) } {
            let told = incoming.channel.tell(&Reply::Wants(sink.wants()?));
            told.map_err(|error| incoming.lost(&error))?;
        }
        match incoming.step()? {
            Step::Offer(entries) if entries.len() <= MOST_ENTRIES_IN_OFFER => {
                sink.offer(&entries)?;
                unanswered += 1;
            }
            Step::Put(entry) => {
                incoming.has_ended = false;
                sink.put(&entry, &mut incoming)?;
                while !incoming.has_ended {
                    incoming.next()?;
                }
            }
            Step::Finish { is_whole } => return Ok(is_whole),
            _ => return Err(incoming.out_of_turn()),
        }
    }
}

/// Reads the content of the current entry from the channel.
struct Incoming<'a> {
    channel: &'a mut Channel,
    has_ended: bool,
    data: Vec<u8>,
}

impl Incoming<'_> {
    fn step(&mut self) -> Result<Step<'static>, Stop> {
        let keep_tail = |(step, tail): (Step<'static>, &[u8])| {
            tail.clone_into(&mut self.data);
            step
        };
        self.channel.receive_within(MOST_STEP_BYTES).map(keep_tail).map_err(|error| self.lost(&error))
    }

    fn lost(&mut self, error: &io::Error) -> Stop {
        Stop::Source(self.channel.lost(error))
    }

    fn out_of_turn(&mut self) -> Stop {
        self.lost(&io::Error::other("it sent a step of the protocol out of turn, or past its limit"))
    }
}

impl Content for Incoming<'_> {
    fn next(&mut self) -> Result<Piece<'_>, Stop> {
        match self.step()? {
            Step::Data => Ok(Piece::Data(&self.data)),
            Step::Hole(length) => Ok(Piece::Hole(length)),
            Step::End(ending) => {
                self.has_ended = true;
                Ok(Piece::End(ending))
            }
            _ => Err(self.out_of_turn()),
        }
    }
}

const _: () =
    assert!(MOST_OPEN_OFFERS * MOST_ENTRIES_IN_OFFER * size_of::<Want>() < boxhome_protocol::channel::MOST_READ_AHEAD);
