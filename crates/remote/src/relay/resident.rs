//! The relay itself: between the scratch folder and the helper's pipes.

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

/// From the first caller to the relay. It is no argument, since anyone can read those.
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
    /// Tells which answers a file API has opened.
    watch: Option<OwnedFd>,
    chunk_bytes: usize,
    /// What the helper has said since the last answer.
    said: Vec<u8>,
    stored: u64,
    /// Counts of the host's chunks: those taken, those after which it last waited, and the same for the last wait
    /// that was answered.
    taken: u64,
    sent: u64,
    answered: u64,
}

pub fn stay(conversation: u128, folder: BorrowedFd<'_>) -> io::Result<()> {
    // A provider may end a command's whole session with it.
    startup::close_inherited_descriptors().and_then(|()| startup::leave_session())?;
    let found = Mailbox::find(conversation).ok_or(io::ErrorKind::NotFound)?;
    let mailbox = Mailbox { folder: folder.try_clone_to_owned()?.into(), ..found };
    if let Err(failure) = converse(&mailbox) {
        if !matches!(failure, Failure::Ended) {
            // The chunks are of no more use, and their room may be needed.
            mailbox.empty();
            let _ = mailbox.note(HELLO, &Err::<Hello, _>(failure));
            // Without its lock it counts as ended, and the next caller looks for the cause.
            mailbox.folder.unlock()?;
            let _ = wait(&mailbox, || Ok(None::<()>));
        }
        mailbox.remove();
    }
    Ok(())
}

/// Looks until something is found. It fails once the host has closed the conversation, or has been silent too long.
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

/// It ends only with the host, or with a failure.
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
    // The host may be far from the end of its turn, and its chunks must not fill the box.
    loop {
        relay.answered = u64::MAX;
        relay.take()?;
    }
}

impl Relay<'_> {
    /// Until the helper ends. `chunk` is the first that it is to hear.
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
            // A helper that no longer listens may still have more to say.
            let _ =
                if piece.is_empty() && then != Then::More { helper.close_output() } else { helper.send(&(), piece) };
        }
        Ok(())
    }

    /// The host's next chunk. A host that waits for the helper is answered first.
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

    /// A host fetches an answer only when it has all before it, so a long download needs no request that says so.
    /// Where the file API is not seen from in here, the host's next command does the same.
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
