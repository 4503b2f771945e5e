//! The relay process, which moves data between the mailbox and the helper's pipes.

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::time::Instant;
use std::{env, mem};

use boxhome_protocol::frame;
use boxhome_protocol::turns::{self, MOST_SAID_BYTES, PIECE_BYTES, Said};
use boxhome_protocol::{Channel, Client};
use boxhome_sys::startup;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use serde::{Deserialize, Serialize};

use super::mailbox::{self, BRIEF, HELLO, Mailbox, SENT, STORED, WINDOW, inline_name};
use super::scratch::{self, INBOX, answer_name};
use super::seal::{PublicKey, Seal, Secret, Speaker};
use super::{Failure, Hello, LIFETIME, Then};
use crate::helper;
use crate::login::Login;

/// What the first caller passes to the relay. It goes in a file, because any user can read arguments.
#[derive(Serialize, Deserialize)]
pub struct Brief {
    pub key: PublicKey,
    pub errand: Option<Vec<u8>>,
    pub login: Login,
    pub sudo: Option<String>,
}

struct Relay<'a> {
    mailbox: &'a Mailbox,
    seal: Seal,
    /// An inotify descriptor that reports which answers the file API has opened.
    watch: Option<OwnedFd>,
    chunk_bytes: usize,
    /// The helper's output since the last answer.
    said: Vec<u8>,
    stored: u64,
    /// Three counts of the host's chunks: those that were read, those that it had sent when it last began to wait, and
    /// the value of `sent` at the last wait that was answered.
    taken: u64,
    sent: u64,
    answered: u64,
}

pub fn stay(conversation: u128, folder: BorrowedFd<'_>) -> io::Result<()> {
    // A provider may kill a command's whole process session when the command exits.
    startup::close_inherited_descriptors().and_then(|()| startup::leave_session())?;
    let found = Mailbox::find(conversation).ok_or(io::ErrorKind::NotFound)?;
    let mailbox = Mailbox { folder: folder.try_clone_to_owned()?.into(), ..found };
    if let Err(failure) = converse(&mailbox) {
        if !matches!(failure, Failure::Ended) {
            // The chunks are useless now, and their space may be needed to record the failure.
            mailbox.empty();
            let _ = mailbox.note(HELLO, &Err::<Hello, _>(failure));
            // Without the lock the relay counts as ended, so the next caller reads the failure.
            mailbox.folder.unlock()?;
            let _ = wait(&mailbox, || Ok(None::<()>));
        }
        mailbox.remove();
    }
    Ok(())
}

/// Polls `check` until it returns a value. Fails once the host has closed the session, or has been silent too long.
fn wait<T>(mailbox: &Mailbox, mut look: impl FnMut() -> Result<Option<T>, Failure>) -> Result<T, Failure> {
    let began = Instant::now();
    while !mailbox.is_closed() && began.elapsed() < LIFETIME {
        match look()? {
            Some(found) => return Ok(found),
            None => mailbox::pause(began),
        }
    }
    Err(Failure::Ended)
}

/// Runs the helper and relays its stream. Returns only when the host closes the session, or on a failure.
fn converse(mailbox: &Mailbox) -> Result<(), Failure> {
    let Brief { key, errand, login, sudo } = mailbox.noted(BRIEF).ok_or(Failure::Ended)?;
    let (program, room) = (env::current_exe()?.to_string_lossy().into_owned(), mailbox.room());
    let mut helper = Client::spawn(&[program.as_str(), helper::ARGUMENT], "the helper".into(), None)?;
    helper.channel.expect_greeting()?;
    let watch = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
    let watch = watch.filter(|watch| inotify::add_watch(watch, &mailbox.path, WatchFlags::OPEN).is_ok());
    let ((secret, own_key), taken) = (Secret::new()?, errand.is_some().into());
    let (seal, chunk_bytes) = (secret.agree(&key)?, scratch::chunk_bytes(room, 2 * WINDOW));
    let mut relay =
        Relay { mailbox, seal, watch, chunk_bytes, said: Vec::new(), stored: 0, taken, sent: taken, answered: 0 };
    mailbox.note(HELLO, &Ok::<_, Failure>(Hello { key: own_key, place: mailbox.place, room, program, sudo }))?;

    let errand = match errand {
        Some(errand) => errand,
        None => relay.take()?.1,
    };

    helper.channel.write_all(&turns::GREETING)?;
    relay.pump(&mut helper.channel, frame::build(&login, &errand)?)?;

    helper.end();
    relay.store(&Then::End(helper.channel.complaint()))?;
    // The host may still be sending, so discard its chunks before they fill the box.
    loop {
        relay.answered = u64::MAX;
        relay.take()?;
    }
}

impl Relay<'_> {
    /// Relays in both directions until the helper exits. `chunk` is the helper's first input.
    fn pump(&mut self, helper: &mut Channel, mut chunk: Vec<u8>) -> Result<(), Failure> {
        let (mut given, mut then) = (0, Then::More);
        while let Ok((said, bytes)) = helper.receive_within(MOST_SAID_BYTES) {
            if let Said::Bytes = said {
                self.said.extend(bytes);
                if self.said.len() >= self.chunk_bytes {
                    self.store(&Then::More)?;
                }
                continue;
            }
            if given == chunk.len() && then == Then::More {
                drop(mem::take(&mut chunk));
                ((then, chunk), given) = (self.take()?, 0);
            }
            let piece = &chunk[given..chunk.len().min(given + PIECE_BYTES)];
            given += piece.len();
            // A helper that has stopped reading may still have output, so a failed write is ignored.
            let _ =
                if piece.is_empty() && then != Then::More { helper.close_output() } else { helper.send(&(), piece) };
        }
        Ok(())
    }

    /// Returns the host's next chunk. If the host is waiting for the helper, it is answered first.
    fn take(&mut self) -> Result<(Then, Vec<u8>), Failure> {
        let (mailbox, number) = (self.mailbox, self.taken);
        let names = [inline_name(number), format!("{INBOX}/{}", self.seal.name(number))];
        let chunk = wait(mailbox, || {
            self.sent = self.sent.max(mailbox.noted(SENT).unwrap_or(0));
            if self.sent == number && self.answered < number {
                self.answered = number;
                self.store(&Then::Turn)?;
            }
            match names.iter().find_map(|name| self.seal.open(Speaker::Host, number, mailbox.chunk(name)?)) {
                None if number < self.sent => Err(Failure::Damaged),
                chunk => Ok(chunk),
            }
        })?;
        names.iter().for_each(|name| mailbox.discard_chunk(name));
        self.taken += 1;
        Ok(chunk)
    }

    fn store(&mut self, then: &Then) -> Result<(), Failure> {
        let (mailbox, number) = (self.mailbox, self.stored);
        let is_ahead = || number.checked_sub(WINDOW).is_some_and(|oldest| mailbox.size(&answer_name(oldest)).is_some());
        self.discard_fetched();
        if is_ahead() {
            mailbox.note(STORED, &number)?;
            wait(mailbox, || {
                self.discard_fetched();
                Ok((!is_ahead()).then_some(()))
            })?;
        }
        mailbox.store(&answer_name(number), &self.seal.close(Speaker::Relay, number, then, &self.said)?)?;
        self.said.clear();
        self.stored += 1;
        if *then == Then::More { Ok(()) } else { Ok(mailbox.note(STORED, &self.stored)?) }
    }

    /// Removes the answers before one that the file API has opened. The host fetches answers in order, so a long
    /// download needs no acknowledgements. If inotify cannot see the file API, the host's next command removes them.
    fn discard_fetched(&self) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let Some(mut events) = self.watch.as_ref().map(|watch| inotify::Reader::new(watch, &mut buffer)) else {
            return;
        };
        while let Ok(event) = events.next() {
            let name = event.file_name().and_then(|name| name.to_str().ok());
            let mut recent = self.stored.saturating_sub(WINDOW)..self.stored;
            let opened = recent.find(|&number| name == Some(&answer_name(number)));
            opened.into_iter().for_each(|number| self.mailbox.discard_answers_before(number));
        }
    }
}
