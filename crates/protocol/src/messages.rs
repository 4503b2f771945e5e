//! Messages that either side may answer with an error, and lists of any length.

use std::io;

use boxhome_fs::{Advice, Error, Fault, sanitize};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::channel::{Channel, MAX_FRAME_BYTES};

pub const MAX_IN_LIST: usize = 1_000_000;
pub const MAX_BYTES_IN_LIST: usize = 256 << 20;
const BATCH_BYTES: usize = 256 * 1024;

/// Each message is sent as a `Result`, so that either side can send an error in place of any reply.
impl Channel {
    /// Queues a message. It is sent at the latest when this side next waits for input.
    pub fn queue_message(&mut self, message: &impl Serialize) -> Result<(), Error> {
        self.queue_frame(&Ok::<_, ()>(message), &[]).map_err(|error| self.connection_error(&error))
    }

    pub fn send_error(&mut self, error: &Error) -> io::Result<()> {
        self.send_now(&Err::<(), _>(error))
    }

    pub fn receive_message<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        let received: Result<T, Error> = self.receive().map_err(|error| self.connection_error(&error))?;
        received.map_err(|mut error| {
            sanitize(&mut error.message);
            error
        })
    }

    /// Receives faults from a side that is only read from. Their actions are dropped, so none can become a command.
    pub fn receive_faults(&mut self) -> Result<Vec<Fault>, Error> {
        let without_action = |mut fault: Fault| {
            fault.sanitize();
            Fault { advice: Advice { action: None, ..fault.advice }, ..fault }
        };
        Ok(self.receive_message::<Vec<Fault>>()?.into_iter().map(without_action).collect())
    }

    /// Queues a list in frames of bounded size, followed by an empty frame.
    pub fn queue_list<T: Serialize>(&mut self, list: impl IntoIterator<Item = T>) -> Result<(), Error> {
        let (mut list, mut batch) = (list.into_iter(), Vec::new());
        loop {
            batch.clear();
            while batch.len() < BATCH_BYTES
                && let Some(item) = list.next()
            {
                batch = postcard::to_extend(&item, batch)
                    .map_err(|error| self.connection_error(&io::Error::other(error)))?;
            }
            self.queue_frame(&(), &batch).map_err(|error| self.connection_error(&error))?;
            if batch.is_empty() {
                return Ok(());
            }
        }
    }

    pub fn receive_list<T: DeserializeOwned>(&mut self) -> Result<Vec<T>, Error> {
        let (mut list, mut bytes) = (Vec::new(), 0);
        let mut receive_batches = || loop {
            let ((), mut batch) = self.receive_frame(MAX_FRAME_BYTES)?;
            if batch.is_empty() {
                return Ok(());
            }
            bytes += batch.len();
            while !batch.is_empty() {
                if list.len() == MAX_IN_LIST || bytes > MAX_BYTES_IN_LIST {
                    return Err(io::Error::other(format!("it sent a list past the limit of {MAX_IN_LIST} entries")));
                }
                let malformed =
                    |_| io::Error::other("it sent a list that is not the protocol, or a name that is unsafe");
                let (item, rest) = postcard::take_from_bytes(batch).map_err(malformed)?;
                list.push(item);
                batch = rest;
            }
        };
        receive_batches().map_err(|error| self.connection_error(&error)).map(|()| list)
    }

    /// Returns the error for a reply that is well formed but cannot be true.
    pub fn protocol_error(&mut self, what: &str) -> Error {
        self.connection_error(&io::Error::other(what))
    }
}
