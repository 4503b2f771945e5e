//! The commands that the host runs in one session: finding or uploading a boxhome, calling the relay, and closing.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::link::{Command, HURRY, Link};
use super::record::Heard;
use super::trouble::{Clock, Kind, Trouble, tells_of_no_room};
use super::upload::Uploader;
use super::{Provider, Root};
use crate::helper::Binary;
use crate::relay::scratch::{self, CHUNK_BYTES, INBOX, PLACES};
use crate::relay::{self, Hello, LIFETIME, News, Opening, Order, Step, seal};
use crate::shell;

const STEPS: &str = include_str!("../scripts/cloud.sh");
/// The time allowed for removing the scratch files after a session that succeeded.
const TIME_TO_CLOSE: Duration = Duration::from_secs(20);

pub struct Session {
    link: Arc<Link>,
    uploader: Uploader,
    conversation: u128,
    /// The bootstrap script, which finds a boxhome. It is used until the relay reports the argv for `caller`.
    script: String,
    caller: Option<Vec<String>>,
    folder: String,
    root: Root,
    /// The name of the directory for the parts of an uploaded binary, and the names of the parts.
    dock: String,
    parts: Vec<String>,
    allows_inline: bool,
    has_failed: bool,
    /// This is wall-clock time, because that advances while this machine sleeps.
    last_contact: SystemTime,
}

fn out_of_turn() -> Trouble {
    Kind::Lasting.with("it answered out of turn")
}

impl Session {
    pub fn new(provider: Box<dyn Provider>, clock: Clock, binary: &Binary, no_root: bool) -> Result<Self, Trouble> {
        Ok(Self {
            root: if no_root { Root::Never } else { provider.root() },
            link: Link::new(provider, clock),
            uploader: Uploader::default(),
            conversation: seal::random()?,
            script: shell::prelude(false) + &binary.script(STEPS),
            caller: None,
            folder: String::new(),
            dock: scratch::folder_name(seal::random()?),
            parts: Vec::new(),
            allows_inline: true,
            has_failed: false,
            last_contact: SystemTime::now(),
        })
    }

    /// Starts the relay, after uploading a boxhome if the box has none.
    pub fn open(&mut self, binary: &Binary, mut opening: Opening) -> Result<(Hello, News), Trouble> {
        loop {
            opening.login = if let Root::InPlaceOf(user) = &self.root { Some(user.clone()) } else { None };
            let may_lack_root = opening.login.is_some() && self.parts.is_empty();
            let (line, complaint) = match self.run(Step::Open(Box::new(opening.clone()))) {
                Ok(Heard::Reply(reply)) => match (*reply)? {
                    (Some(hello), news) => return self.meet(&hello).map(|()| (hello, news)),
                    (None, _) => continue,
                },
                Ok(Heard::Script(line, complaint)) => (line, complaint),
                // The box or the key does not allow root, so try sudo.
                Err(Trouble { kind: Kind::Lasting | Kind::NoHelper | Kind::Refused(_), .. }) if may_lack_root => {
                    (self.root, self.has_failed) = (Root::BySudo, false);
                    continue;
                }
                Err(trouble) => return Err(trouble),
            };
            match (line.0.as_str(), line.rest()) {
                ("no-sudo", uid) if self.root == Root::OnRequest => self.root = Root::InPlaceOf(uid),
                ("send", wish) if self.parts.is_empty() => {
                    let wish = wish.split_once(' ').filter(|(place, _)| PLACES.contains(place));
                    let (place, machine) = wish.ok_or(Kind::Lasting.with("it answered out of turn"))?;
                    self.send(binary.bytes(machine), place)?;
                }
                _ => {
                    // The script has removed any parts, and has started nothing.
                    self.link.set_farewell(None);
                    return Err(match tells_of_no_room(&complaint) {
                        true => Kind::Full.with(complaint),
                        false => Kind::NoHelper.with(binary.excuse(&line, &complaint)),
                    });
                }
            }
        }
    }

    fn send(&mut self, binary: &[u8], place: &str) -> Result<(), Trouble> {
        for part in binary.chunks(CHUNK_BYTES) {
            // A file API follows symlinks, so use a name that no command line has shown yet.
            let name = format!("{:032x}", seal::random()?);
            let put = self.uploader.put(&self.link, &format!("{place}/{}/{INBOX}/{name}", self.dock), part, false);
            let pieces = self.note(put)?;
            self.parts.extend((0..pieces).map(|index| scratch::piece_name(&name, index)));
        }
        Ok(())
    }

    fn meet(&mut self, Hello { place, program, sudo, .. }: &Hello) -> Result<(), Trouble> {
        let place = PLACES.get(*place).ok_or_else(out_of_turn)?;
        // sudo is only known to allow the shell.
        let sudo = sudo.iter().flat_map(|sudo| [sudo, "-n", "/bin/sh", "-c", r#"exec "$@""#, "sh"]);
        self.caller = Some(sudo.chain([program, relay::ARGUMENT]).map(Into::into).collect());
        self.folder = format!("{place}/{}", scratch::folder_name(self.conversation));
        self.link.set_farewell(Some(self.command(Step::Close)));
        Ok(())
    }

    /// Allows `time` for the final steps, even if the deadline has passed.
    pub fn allow(&mut self, time: Duration) {
        self.has_failed |= self.link.clock.left().is_err();
        self.link.clock.reset(time);
    }

    pub fn wait(&mut self, sent: u64, last: Option<Vec<u8>>, wanted: u64) -> Result<News, Trouble> {
        match self.run(Step::Wait { sent, last, wanted })? {
            Heard::Reply(reply) => Ok((*reply)?.1),
            Heard::Script(..) => Err(out_of_turn()),
        }
    }

    /// Uploads a chunk. `is_behind` says that earlier chunks may still be taking up space in the box.
    pub fn put(&mut self, name: &str, bytes: &[u8], is_behind: bool) -> Result<(), Trouble> {
        // Once the relay has timed out, anyone can create a directory with the mailbox's name.
        if self.last_contact.elapsed().is_ok_and(|silence| silence > LIFETIME * 2 / 3) {
            return Err(Kind::Ended.with("there was nothing to send for too long"));
        }
        let put = self.uploader.put(&self.link, &format!("{}/{INBOX}/{name}", self.folder), bytes, is_behind);
        self.note(put).map(drop)
    }

    /// Downloads an answer, or returns `None` if it is not stored yet. If `read` rejects it, it is downloaded again.
    pub fn get<T>(&mut self, number: u64, read: impl Fn(Vec<u8>) -> Option<T>) -> Result<Option<T>, Trouble> {
        let path = format!("{}/{}", self.folder, scratch::answer_name(number));
        let got = self.link.persist(|provider| match provider.get(&path) {
            Ok(bytes) => read(bytes).map(Some).ok_or(Kind::Garbled.with("a chunk was cut or changed")),
            Err(trouble) if trouble.kind == Kind::Missing => Ok(None),
            Err(trouble) => Err(trouble),
        });
        self.note(got)
    }

    fn note<T>(&mut self, outcome: Result<T, Trouble>) -> Result<T, Trouble> {
        (self.last_contact, self.has_failed) = (SystemTime::now(), outcome.is_err());
        outcome
    }

    fn command(&self, step: Step) -> Command {
        let (is_last, as_root) = (matches!(step, Step::Close), matches!(self.root, Root::InPlaceOf(_)));
        let order = relay::to_word(&Order { conversation: self.conversation, allows_inline: self.allows_inline, step });
        if let Some(caller) = &self.caller {
            return Command { argv: [caller, &[order][..]].concat(), as_root };
        }
        let root = match self.root {
            Root::Never => "no",
            Root::OnRequest => "on-request",
            Root::BySudo | Root::InPlaceOf(_) => "by-sudo",
        };
        let (dock, parts, steps) = (&self.dock, self.parts.join(" "), &self.script);
        let script = format!("order={order} is_last={is_last} root={root} dock={dock} parts='{parts}'\n{steps}");
        let argv = ["/bin/sh", "-c", r#"script=$1; shift; eval "$script""#, "sh", &script];
        Command { argv: argv.map(Into::into).into(), as_root }
    }

    fn run(&mut self, step: Step) -> Result<Heard, Trouble> {
        self.link.set_farewell(Some(self.command(Step::Close)));
        let heard = Arc::clone(&self.link).persist(|provider| {
            // A provider that truncates long output can still carry a short reply, so stop asking for inline answers.
            self.command(step.clone()).run(provider).inspect_err(|it| self.allows_inline &= it.kind != Kind::Garbled)
        });
        self.note(heard)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.link.close(if self.has_failed || self.link.clock.left().is_err() { HURRY } else { TIME_TO_CLOSE });
    }
}
