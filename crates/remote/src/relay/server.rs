//! The relay process, which moves data between the mailbox and the helper's pipes.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;
use std::{env, mem};

use boxhome_protocol::half_duplex::{self, MAX_RELAY_FRAME_BYTES, RELAY_CHUNK_BYTES, RelayMessage};
use boxhome_protocol::{Channel, Client, ProcessRole, frame};
use boxhome_sys::startup;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::{Deserialize, Serialize};

use super::cipher::{ChunkCipher, ChunkEnd, ChunkSender, EphemeralSecret, PublicKey};
use super::mailbox::{self, CONFIG, HELLO, Mailbox, SENT, STORED, WINDOW, inline_name};
use super::messages::{IDLE_TIMEOUT, RelayFailure, RelayHello};
use super::scratch::{self, INBOX, answer_name};
use crate::login::Login;

/// What the first caller passes to the relay. It goes in a file, because any user can read arguments.
#[derive(Serialize, Deserialize)]
pub struct RelayConfig {
    pub key: PublicKey,
    pub request: Option<Vec<u8>>,
    pub login: Login,
    pub sudo: Option<String>,
}

struct RelayServer<'a> {
    mailbox: &'a Mailbox,
    cipher: ChunkCipher,
    /// An inotify descriptor that reports which answers the file API has opened.
    watch: Option<OwnedFd>,
    chunk_bytes: usize,
    /// The helper's output since the last answer.
    output: Vec<u8>,
    stored: u64,
    /// Three counts of the host's chunks: those that were read, those that it had sent when it last began to wait, and
    /// the value of `sent` at the last wait that was answered.
    taken: u64,
    sent: u64,
    answered: u64,
}

pub fn run(session_id: u128, dir: BorrowedFd<'_>) -> io::Result<()> {
    // A provider may kill a command's whole process session when the command exits.
    startup::close_inherited_descriptors().and_then(|()| startup::start_new_session())?;
    let found = Mailbox::find(session_id).ok_or(io::ErrorKind::NotFound)?;
    let mailbox = Mailbox { dir: dir.try_clone_to_owned()?.into(), ..found };
    if let Err(failure) = run_session(&mailbox) {
        if !matches!(failure, RelayFailure::Ended) {
            // The chunks are useless now, and their space may be needed to record the failure.
            mailbox.clear();
            let _ = mailbox.write_state(HELLO, &Err::<RelayHello, _>(failure));
            // Without the lock the relay counts as ended, so the next caller reads the failure.
            mailbox.dir.unlock()?;
            let _ = wait(&mailbox, || Ok(None::<()>));
        }
        mailbox.remove();
    }
    Ok(())
}

/// Polls `check` until it returns a value. Fails once the host has closed the session, or has been silent too long.
fn wait<T>(mailbox: &Mailbox, mut check: impl FnMut() -> Result<Option<T>, RelayFailure>) -> Result<T, RelayFailure> {
    let began = Instant::now();
    while !mailbox.is_closed() && began.elapsed() < IDLE_TIMEOUT {
        match check()? {
            Some(found) => return Ok(found),
            None => mailbox::poll_delay(began),
        }
    }
    Err(RelayFailure::Ended)
}

/// Runs the helper and relays its stream. Returns only when the host closes the session, or on a failure.
fn run_session(mailbox: &Mailbox) -> Result<(), RelayFailure> {
    let RelayConfig { key, request, login, sudo } = mailbox.read_state(CONFIG).ok_or(RelayFailure::Ended)?;
    let (program, free_bytes) =
        (env::current_exe()?.to_string_lossy().into_owned(), mailbox::free_bytes(mailbox.parent));
    let mut helper = Client::spawn(&[program.as_str(), ProcessRole::Helper.argument()], "the helper".into(), None)?;
    helper.channel.expect_greeting()?;
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
    let watch = watch.filter(|watch| inotify::add_watch(watch, &mailbox.path, WatchFlags::OPEN).is_ok());
    let ((secret, own_key), taken) = (EphemeralSecret::new()?, request.is_some().into());
    let (cipher, chunk_bytes) = (secret.agree(&key)?, scratch::chunk_bytes(free_bytes, 2 * WINDOW));
    let (output, sent) = (Vec::new(), taken);
    let mut relay = RelayServer { mailbox, cipher, watch, chunk_bytes, output, stored: 0, taken, sent, answered: 0 };
    let hello = RelayHello { key: own_key, parent: mailbox.parent, free_bytes, program, sudo };
    mailbox.write_state(HELLO, &Ok::<_, RelayFailure>(hello))?;

    let request = match request {
        Some(request) => request,
        None => relay.next_chunk()?.1,
    };
    helper.channel.write_all(&half_duplex::RELAY_GREETING)?;
    let mut first = Vec::new();
    frame::append(&mut first, &login, &request)?;
    relay.pump(&mut helper.channel, first)?;

    helper.finish();
    relay.store_answer(&ChunkEnd::End(helper.channel.stderr_summary()))?;
    // The host may still be sending, so discard its chunks before they fill the box.
    loop {
        relay.answered = u64::MAX;
        relay.next_chunk()?;
    }
}

impl RelayServer<'_> {
    /// Relays in both directions until the helper exits. `chunk` is the helper's first input.
    fn pump(&mut self, helper: &mut Channel, mut chunk: Vec<u8>) -> Result<(), RelayFailure> {
        let (mut offset, mut end) = (0, ChunkEnd::More);
        while let Ok((kind, bytes)) = helper.receive_frame(MAX_RELAY_FRAME_BYTES) {
            if let RelayMessage::Bytes = kind {
                self.output.extend(bytes);
                if self.output.len() >= self.chunk_bytes {
                    self.store_answer(&ChunkEnd::More)?;
                }
                continue;
            }
            if offset == chunk.len() && end == ChunkEnd::More {
                drop(mem::take(&mut chunk));
                ((end, chunk), offset) = (self.next_chunk()?, 0);
            }
            let piece = &chunk[offset..chunk.len().min(offset + RELAY_CHUNK_BYTES)];
            offset += piece.len();
            let is_eof = piece.is_empty() && end != ChunkEnd::More;
            // A helper that has stopped reading may still have output, so a failed write is ignored.
            let _ = if is_eof { helper.close_output() } else { helper.queue_frame(&(), piece) };
        }
        Ok(())
    }

    /// Returns the host's next chunk. If the host is waiting for the helper, it is answered first.
    fn next_chunk(&mut self) -> Result<(ChunkEnd, Vec<u8>), RelayFailure> {
        let (mailbox, number) = (self.mailbox, self.taken);
        let names = [inline_name(number), format!("{INBOX}/{}", self.cipher.file_name(number))];
        let chunk = wait(mailbox, || {
            self.sent = self.sent.max(mailbox.read_state(SENT).unwrap_or(0));
            if self.sent == number && self.answered < number {
                self.answered = number;
                self.store_answer(&ChunkEnd::Turn)?;
            }
            match names.iter().find_map(|name| self.cipher.open(ChunkSender::Host, number, mailbox.read_chunk(name)?)) {
                None if number < self.sent => Err(RelayFailure::Damaged),
                chunk => Ok(chunk),
            }
        })?;
        names.iter().for_each(|name| mailbox.discard_chunk(name));
        self.taken += 1;
        Ok(chunk)
    }

    fn store_answer(&mut self, end: &ChunkEnd) -> Result<(), RelayFailure> {
        let (mailbox, number) = (self.mailbox, self.stored);
        let is_window_full =
            || number.checked_sub(WINDOW).is_some_and(|oldest| mailbox.size(&answer_name(oldest)).is_some());
        self.discard_fetched();
        if is_window_full() {
            mailbox.write_state(STORED, &number)?;
            wait(mailbox, || {
                self.discard_fetched();
                Ok((!is_window_full()).then_some(()))
            })?;
        }
        mailbox.store(&answer_name(number), &self.cipher.seal(ChunkSender::Relay, number, end, &self.output)?)?;
        self.output.clear();
        self.stored += 1;
        if *end == ChunkEnd::More { Ok(()) } else { Ok(mailbox.write_state(STORED, &self.stored)?) }
    }

    /// Removes the answers before one that the file API has opened. The host fetches answers in order, so a long
    /// download needs no acknowledgements. If inotify cannot see the file API, the host's next command removes them.
    fn discard_fetched(&self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let Some(watch) = &self.watch else { return };
        let mut events = inotify::Reader::new(watch, &mut buffer);
        while let Ok(event) = events.next() {
            let name = event.file_name().and_then(|name| name.to_str().ok());
            let mut recent = self.stored.saturating_sub(WINDOW)..self.stored;
            let opened = recent.find(|&number| name == Some(&answer_name(number)));
            opened.into_iter().for_each(|number| self.mailbox.discard_answers_before(number));
        }
    }
}
