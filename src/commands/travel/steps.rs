//! Several commands in a row over one connection, for `handoff`, `handback` and `status`.
//!
//! The helper's task names the first step. Root prepares for all of them, the helper drops to the user once, and then
//! each step runs in a stream of its own, with the same code as the command that it comes from.

use std::io::Write;

use boxhome_fs::Error;
use boxhome_protocol::{Channel, Client, StreamSequence};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::host::BoxDialer;
use crate::rpc::BoxTask;

/// The host's end. It connects when the first step asks for its stream, and never again.
pub struct StepConnection<'d, 'a, S, T> {
    pub dialer: &'d mut BoxDialer<'a>,
    /// Builds the helper's task around the first step.
    task_for: Box<dyn Fn(S) -> T + 'd>,
    streams: Option<Result<StreamSequence, Error>>,
}

impl<'d, 'a, S: Serialize, T: BoxTask> StepConnection<'d, 'a, S, T> {
    pub fn new(dialer: &'d mut BoxDialer<'a>, task_for: impl Fn(S) -> T + 'd) -> Self {
        Self { dialer, task_for: Box::new(task_for), streams: None }
    }

    /// Has the box begin `step`, and returns that step's stream.
    pub fn begin(&mut self, step: S) -> Result<Box<Client>, Error> {
        let (streams, request) = match self.streams.take() {
            None => (self.dialer.connect(&(self.task_for)(step)).map(StreamSequence::new), None),
            Some(streams) => (streams.and_then(|mut streams| streams.advance().map(|()| streams)), Some(step)),
        };
        let mut channel = self.streams.insert(streams).as_ref().map_err(Error::clone)?.channel();
        request.iter().try_for_each(|step| channel.queue_message(step))?;
        Ok(Box::new(Client::from_channel(channel)))
    }

    /// Whether the box has been reached, and the connection had not failed when the last step began.
    pub fn is_open(&self) -> bool {
        matches!(self.streams, Some(Ok(_)))
    }
}

/// The box's end. Calls `serve` with `first`, and then with each step that the host asks for, until the host hangs up.
pub fn serve_steps<S: DeserializeOwned>(
    first: &S,
    connection: &mut Channel,
    mut serve: impl FnMut(&S, &mut Channel) -> Result<(), Error>,
) {
    let mut streams = StreamSequence::new(Box::new(Client::from_channel(std::mem::take(connection))));
    let mut serve_in = |step: &S, mut channel: Channel| {
        // The host ends a stream once it has all that it needs, so a failure to send this is no error.
        let _ = match serve(step, &mut channel) {
            Ok(()) => channel.flush(),
            Err(error) => channel.send_error(&error),
        };
    };
    serve_in(first, streams.channel());
    while streams.advance().is_ok() {
        let mut channel = streams.channel();
        let Ok(step) = channel.receive_message() else { return };
        serve_in(&step, channel);
    }
}
