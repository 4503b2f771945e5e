//! A connection to another process: bytes and frames in both directions, with a deadline, on one thread.
//!
//! A channel keeps reading while it waits to write, so two sides that both have much to send cannot deadlock.

use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use boxhome_fs::{Error, ErrorCode, defuse, text};
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::frame::{self, GREETING};
use crate::turns::{self, Courier, Fetched, ThroughRelay};

/// The size limit for a frame that holds a report. The frames of a copy stream have a much lower limit.
pub const MOST_FRAME_BYTES: usize = 16 << 20;
const BURST_BYTES: usize = 256 * 1024;
/// How much is read ahead while waiting to write. It exceeds the replies to all outstanding offers, which is the most
/// that a sender can receive while it is still writing.
pub const MOST_READ_AHEAD: usize = 2 << 20;
const MOST_COMPLAINT_BYTES: usize = 2048;
const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Channel {
    /// A description of the other side, for error messages.
    pub peer: String,
    pub deadline: Option<Instant>,
    /// A child process to check for being stopped. Its user can stop it at any time, which must not hang this process.
    pub watched: Option<Pid>,
    /// Each of the three descriptors becomes `None` once it is closed.
    input: Option<OwnedFd>,
    output: Option<OwnedFd>,
    errors: Option<OwnedFd>,
    /// Replaces the three descriptors in a half-duplex channel. It becomes `None` once its input has ended.
    courier: Option<Box<dyn Courier>>,
    inbox: Vec<u8>,
    used: usize,
    outbox: Vec<u8>,
    /// The last bytes that arrived on `stderr`.
    complaint: Vec<u8>,
}

impl Channel {
    pub fn new(peer: String, input: OwnedFd, output: OwnedFd, errors: Option<OwnedFd>) -> io::Result<Self> {
        for end in [&input, &output].into_iter().chain(&errors) {
            rustix::io::ioctl_fionbio(end, true)?;
        }
        #[cfg(target_os = "linux")]
        for end in [&input, &output] {
            // This fails harmlessly if the descriptor is not a pipe, or if the user's pipe memory is used up.
            let _ = rustix::pipe::fcntl_setpipe_size(end, 4 * BURST_BYTES);
        }
        Ok(Self { peer, input: Some(input), output: Some(output), errors, ..Self::default() })
    }

    pub fn through(peer: String, courier: Box<dyn Courier>) -> Self {
        Self { peer, courier: Some(courier), ..Self::default() }
    }

    /// Whether each wait for a reply costs a network request, so that a side should send all that it can before
    /// waiting.
    pub fn takes_turns(&self) -> bool {
        self.courier.is_some()
    }

    pub fn greet(&mut self) {
        self.outbox.extend(GREETING);
    }

    /// Reads and checks the other side's greeting. A relay's greeting switches the channel to half-duplex mode.
    pub fn expect_greeting(&mut self) -> io::Result<()> {
        let mut greeting = [0; GREETING.len()];
        self.read_exact(&mut greeting)?;
        if greeting != turns::GREETING {
            return frame::expect_greeting(&greeting[..]);
        }
        let pipes = std::mem::take(self);
        *self = Self { deadline: pipes.deadline, ..Self::through(pipes.peer.clone(), Box::new(ThroughRelay(pipes))) };
        Ok(())
    }

    /// Queues one frame: the encoded message, followed by the raw `payload`.
    pub fn send(&mut self, message: &impl Serialize, tail: &[u8]) -> io::Result<()> {
        let start = self.outbox.len();
        self.outbox.extend([0; 4]);
        postcard::to_io(message, &mut self.outbox).map_err(io::Error::other)?;
        self.outbox.extend(tail);
        let length = frame::length(self.outbox.len() - start - 4, u32::MAX as usize)?;
        self.outbox[start..start + 4].copy_from_slice(&length.to_be_bytes());
        if self.outbox.len() >= BURST_BYTES { self.flush() } else { Ok(()) }
    }

    /// Sends one frame without a payload, and flushes.
    pub fn tell(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send(message, &[]).and_then(|()| self.flush())
    }

    /// Receives the next frame, of at most `limit` bytes, and returns its message and payload.
    pub fn receive_within<T: DeserializeOwned>(&mut self, limit: usize) -> io::Result<(T, &[u8])> {
        let mut length = [0; 4];
        self.read_exact(&mut length)?;
        let length = frame::length(u32::from_be_bytes(length) as usize, limit)? as usize;
        if !self.fill(length)? {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.used += length;
        let garbled = |_| io::Error::other("it sent something that is not the protocol, or a name that is unsafe");
        postcard::take_from_bytes(&self.inbox[self.used - length..self.used]).map_err(garbled)
    }

    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        Ok(self.receive_within(MOST_FRAME_BYTES)?.0)
    }

    /// Whether input is available or has ended. This does not block.
    pub fn has_news(&mut self) -> bool {
        self.used < self.inbox.len() || (!self.takes_turns() && self.take_in().unwrap_or(true))
    }

    pub fn has_ended(&self) -> bool {
        self.input.is_none() && self.courier.is_none()
    }

    pub fn is_late(&self) -> bool {
        self.time_left().is_err()
    }

    /// Flushes and closes the output, so that the other side sees the end of its input.
    pub fn close_output(&mut self) -> io::Result<()> {
        let flushed = self.flush();
        self.output = None;
        self.courier.iter_mut().for_each(|courier| courier.close_output());
        flushed
    }

    /// Discards input until the other side closes its output or the deadline passes.
    pub fn drain(&mut self) -> io::Result<()> {
        io::copy(self, &mut io::sink())?;
        self.take_complaints();
        Ok(())
    }

    /// Returns the end of the other side's standard error, as one line that is safe to print in a terminal.
    pub fn complaint(&mut self) -> String {
        self.take_complaints();
        let mut line = String::from_utf8_lossy(&self.complaint).split_whitespace().collect::<Vec<_>>().join(" ");
        defuse(&mut line);
        line
    }

    /// Converts an I/O error on an established connection to the error that is reported.
    pub fn lost(&mut self, error: &io::Error) -> Error {
        if let Some(known) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
            return known.clone();
        }
        let (complaint, peer) = (self.complaint(), &self.peer);
        let said = if complaint.is_empty() { complaint } else { format!(" ({complaint})") };
        match error.kind() {
            io::ErrorKind::TimedOut => ErrorCode::Timeout.for_now(format!(
                "{peer} did not finish in the time allowed{said}; see whether it hangs, or raise --timeout"
            )),
            io::ErrorKind::UnexpectedEof | io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
                ErrorCode::ConnectionLost
                    .for_now(format!("the connection to {peer} ended early{said}; run the command again"))
            }
            _ => ErrorCode::ConnectionLost.because(format!("gave up on {peer}: {}{said}", text::reason(error))),
        }
    }

    /// Reads until `wanted` bytes are buffered. Returns false if the input ends first.
    fn fill(&mut self, wanted: usize) -> io::Result<bool> {
        while self.inbox.len() - self.used < wanted && !self.has_ended() {
            // A side that has stopped reading may still have sent the reason, so a broken pipe is not fatal here.
            if let Err(error) = self.flush()
                && error.kind() != io::ErrorKind::BrokenPipe
            {
                return Err(error);
            }
            if self.inbox.len() - self.used < wanted && !self.take_in()? {
                self.wait(false)?;
            }
        }
        Ok(self.inbox.len() - self.used >= wanted)
    }

    /// Reads once, blocking only in a half-duplex channel. Returns whether data or the end of input arrived.
    fn take_in(&mut self) -> io::Result<bool> {
        self.time_left()?;
        self.inbox.drain(..std::mem::take(&mut self.used));
        if let Some(Fetched::Last(complaint)) = self.courier.as_mut().map(|it| it.fetch(&mut self.inbox)).transpose()? {
            (self.courier, self.complaint) = (None, text::shortened(complaint).into());
        }
        let Some(input) = &self.input else { return Ok(true) };
        self.inbox.reserve(BURST_BYTES);
        match rustix::io::read(input, spare_capacity(&mut self.inbox)) {
            Ok(0) => self.input = None,
            Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
            result => drop(result?),
        }
        Ok(true)
    }

    fn take_complaints(&mut self) {
        let mut chunk = [0; 16 * 1024];
        match self.errors.as_ref().map(|errors| rustix::io::read(errors, &mut chunk)) {
            Some(Ok(length @ 1..)) => {
                self.complaint.extend(&chunk[..length]);
                self.complaint.drain(..self.complaint.len().saturating_sub(MOST_COMPLAINT_BYTES));
            }
            Some(Err(Errno::AGAIN | Errno::INTR)) => {}
            _ => self.errors = None,
        }
    }

    fn time_left(&self) -> io::Result<Option<Duration>> {
        let left = |deadline: Instant| deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut);
        Ok(self.deadline.map(left).transpose()?)
    }

    fn wait(&mut self, to_write: bool) -> io::Result<()> {
        let has_room = !to_write || self.inbox.len() - self.used < MOST_READ_AHEAD;
        let ends = [
            self.input.as_ref().filter(|_| has_room).map(|end| PollFd::new(end, PollFlags::IN)),
            self.output.as_ref().filter(|_| to_write).map(|end| PollFd::new(end, PollFlags::OUT)),
            self.errors.as_ref().map(|end| PollFd::new(end, PollFlags::IN)),
        ];
        let patience = self.time_left()?.into_iter().chain(self.watched.map(|_| TICK)).min();
        let patience = patience.and_then(|time| Timespec::try_from(time).ok());
        let ready = match poll(&mut ends.into_iter().flatten().collect::<Vec<_>>(), patience.as_ref()) {
            Err(Errno::INTR) => 0,
            ready => ready?,
        };
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_stopped = |pid| rustix::process::waitid(WaitId::Pid(pid), stopped).is_ok_and(|status| status.is_some());
        if ready == 0 && self.watched.is_some_and(is_stopped) {
            return Err(io::Error::other("it was stopped by a signal"));
        }
        self.take_complaints();
        if to_write && has_room { self.take_in().map(drop) } else { Ok(()) }
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill(1)?;
        let length = (&self.inbox[self.used..]).read(buffer)?;
        self.used += length;
        Ok(length)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.outbox.len() >= BURST_BYTES {
            self.flush()?;
        }
        let length = bytes.len().min(BURST_BYTES);
        self.outbox.extend(&bytes[..length]);
        Ok(length)
    }

    /// After a failure the output is closed, because the other side would take more bytes for the rest of a frame.
    fn flush(&mut self) -> io::Result<()> {
        let mut sent = 0;
        let mut send_all = || {
            if let Some(courier) = &mut self.courier {
                return courier.send(&self.outbox);
            }
            while sent < self.outbox.len() {
                self.time_left()?;
                match rustix::io::write(self.output.as_ref().ok_or(io::ErrorKind::BrokenPipe)?, &self.outbox[sent..]) {
                    Err(Errno::AGAIN | Errno::INTR) => self.wait(true)?,
                    length => sent += length?,
                }
            }
            Ok(())
        };
        let result = send_all();
        self.outbox.clear();
        result.inspect_err(|_| self.output = None)
    }
}
