//! Messages that either side may answer with an error, and lists of any length.

use std::io;

use boxhome_fs::{Advice, Error, Fault, defuse};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, MOST_FRAME_BYTES};

pub const MOST_IN_LIST: usize = 1_000_000;
pub const MOST_BYTES_IN_LIST: usize = 256 << 20;
const BATCH_BYTES: usize = 256 * 1024;

/// Each message is sent as a `Result`, so that either side can send an error in place of any reply.
impl Channel {
    /// Queues a message. It is sent at the latest when this side next waits for input.
    pub fn say(&mut self, message: &impl Serialize) -> Result<(), Error> {
        self.send(&Ok::<_, ()>(message), &[]).map_err(|error| self.lost(&error))
    }

    pub fn give_up(&mut self, error: &Error) -> io::Result<()> {
        self.tell(&Err::<(), _>(error))
    }

    pub fn hear<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let heard: Result<T, Error> = self.receive().map_err(|error| self.lost(&error))?;
        heard.map_err(|mut error| {
            defuse(&mut error.message);
            error
        })
    }

    /// Receives faults from a side that is only read from. Their actions are dropped, so none can become a command.
    pub fn hear_faults(&mut self) -> Result<Vec<Fault>, Error> {
        let harmless = |mut fault: Fault| {
            fault.defuse();
            Fault { advice: Advice { cure: None, ..fault.advice }, ..fault }
        };
        Ok(self.hear::<Vec<Fault>>()?.into_iter().map(harmless).collect())
    }

    /// Queues a list in frames of bounded size, followed by an empty frame.
    pub fn say_list<T: Serialize>(&mut self, list: impl IntoIterator<Item = T>) -> Result<(), Error> {
        let (mut list, mut batch) = (list.into_iter(), Vec::new());
        loop {
            batch.clear();
            while batch.len() < BATCH_BYTES
                && let Some(item) = list.next()
            {
                batch = postcard::to_extend(&item, batch).map_err(|error| self.lost(&io::Error::other(error)))?;
            }
            self.send(&(), &batch).map_err(|error| self.lost(&error))?;
            if batch.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn hear_list<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, Error> {
        let (mut list, mut bytes) = (Vec::new(), 0);
        let mut hear = || loop {
            let ((), mut batch) = self.receive_within(MOST_FRAME_BYTES)?;
            if batch.is_empty() {
                return Ok(());
            }
            bytes += batch.len();
            while !batch.is_empty() {
                if list.len() == MOST_IN_LIST || bytes > MOST_BYTES_IN_LIST {
                    return Err(io::Error::other(format!("it sent a list past the limit of {MOST_IN_LIST} entries")));
                }
                let garbled = |_| io::Error::other("it sent a list that is not the protocol, or a name that is unsafe");
                let (item, rest) = postcard::take_from_bytes(batch).map_err(garbled)?;
                list.push(item);
                batch = rest;
            }
        };
        hear().map_err(|error| self.lost(&error)).map(|()| list)
    }

    /// Returns the error for a reply that is well formed but cannot be true.
    pub fn untrue(&mut self, what: &str) -> Error {
        self.lost(&io::Error::other(what))
    }
}
