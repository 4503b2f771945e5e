//! The host's commands in one conversation: finding or sending a boxhome, giving it orders, and closing.

use std::time::{Duration, SystemTime};

use super::trouble::{Clock, Kind, Trouble, tells_of_no_room};
use super::{Provider, Ran, Root};
use crate::remote::helper::Binary;
use crate::remote::relay::{self, CHUNK_BYTES, Hello, LIFETIME, News, Opening, Order, PLACES, Reply, Step, seal};
use crate::remote::shell::{self, Line};

const STEPS: &str = include_str!("../scripts/cloud.sh");
/// For removing the scratch files: after a conversation that went well, and after any other.
const TIME_TO_CLOSE: [Duration; 2] = [Duration::from_secs(20), Duration::from_secs(3)];

pub struct Session {
    provider: Box<dyn Provider>,
    clock: Clock,
    conversation: u128,
    /// Finds a boxhome, until the relay has said which one it is.
    script: String,
    program: Option<String>,
    folder: String,
    root: Root,
    /// Where the pieces of a binary were put.
    parts: Vec<String>,
    allows_inline: bool,
    may_have_left_files: bool,
    has_failed: bool,
    /// By the clock that runs on while this machine sleeps.
    last_contact: SystemTime,
}

enum Heard {
    Reply(Box<Reply>),
    /// The script's last line, and all that came on standard error.
    Script(Line, String),
}

impl Session {
    pub fn new(provider: Box<dyn Provider>, clock: Clock, binary: &Binary, no_root: bool) -> Result<Self, Trouble> {
        Ok(Self {
            root: if no_root { Root::No } else { provider.root() },
            provider,
            clock,
            conversation: seal::random()?,
            script: shell::prelude(false) + &binary.script(STEPS),
            program: None,
            folder: String::new(),
            parts: Vec::new(),
            allows_inline: true,
            may_have_left_files: false,
            has_failed: false,
            last_contact: SystemTime::now(),
        })
    }

    /// Starts the relay, after sending a boxhome if the box has none.
    pub fn open(&mut self, binary: &Binary, mut opening: Opening) -> Result<(Hello, News), Trouble> {
        loop {
            opening.login = if let Root::InPlaceOf(user) = &self.root { Some(user.clone()) } else { None };
            let (line, complaint) = match self.run(Step::Open(Box::new(opening.clone())))? {
                Heard::Reply(reply) => {
                    let (Some(hello), news) = (*reply)? else { continue };
                    let place = PLACES.get(hello.place).ok_or(Kind::Lasting.with("it answered out of turn"))?;
                    (self.folder, self.program) =
                        (relay::folder(place, self.conversation), Some(hello.program.clone()));
                    return Ok((hello, news));
                }
                Heard::Script(line, complaint) => (line, complaint),
            };
            // The script has removed any parts, and has started nothing.
            self.may_have_left_files = false;
            match (line.0.as_str(), line.rest()) {
                ("no-sudo", uid) if self.root == Root::Yes => self.root = Root::InPlaceOf(uid),
                ("send", wish) if self.parts.is_empty() => {
                    let wish = wish.split_once(' ').filter(|(place, _)| PLACES.contains(place));
                    let (place, machine) = wish.ok_or(Kind::Lasting.with("it answered out of turn"))?;
                    self.may_have_left_files = true;
                    for piece in binary.bytes(machine).chunks(CHUNK_BYTES) {
                        // A file API follows links, so no command line has shown this name yet.
                        let path = format!("{place}/boxhome-part-{:032x}", seal::random()?);
                        self.parts.push(path.clone());
                        self.persist(|provider| provider.put(&path, piece))?;
                    }
                }
                _ if tells_of_no_room(&complaint) => return Err(Kind::Full.with(complaint)),
                _ => return Err(Kind::NoHelper.with(binary.excuse(&line, &complaint))),
            }
        }
    }

    /// For what has to be done at the end, also when the time is up.
    pub fn allow(&mut self, time: Duration) {
        self.has_failed |= self.clock.left().is_err();
        self.clock.reset(time);
    }

    pub fn wait(&mut self, sent: u64, last: Option<Vec<u8>>, wanted: u64) -> Result<News, Trouble> {
        match self.run(Step::Wait { sent, last, wanted })? {
            Heard::Reply(reply) => Ok((*reply)?.1),
            Heard::Script(..) => Err(Kind::Lasting.with("it answered out of turn")),
        }
    }

    pub fn put(&mut self, name: &str, bytes: &[u8]) -> Result<(), Trouble> {
        // Once the relay has given up, anyone can make a folder of that name.
        if self.last_contact.elapsed().is_ok_and(|silence| silence > LIFETIME * 2 / 3) {
            return Err(Kind::Ended.with("there was nothing to send for too long"));
        }
        let path = format!("{}/{}", self.folder, relay::inbox_path(name));
        self.persist(|provider| provider.put(&path, bytes))
    }

    /// `None` where the relay has not stored it yet. What `read` does not accept is fetched again.
    pub fn get<T>(&mut self, number: u64, read: impl Fn(Vec<u8>) -> Option<T>) -> Result<Option<T>, Trouble> {
        let path = format!("{}/{}", self.folder, relay::answer_name(number));
        self.persist(|provider| match provider.get(&path) {
            Ok(bytes) => read(bytes).map(Some).ok_or(Kind::Garbled.with("a chunk was cut or changed")),
            Err(trouble) if trouble.kind == Kind::Missing => Ok(None),
            Err(trouble) => Err(trouble),
        })
    }

    fn persist<T>(&mut self, mut request: impl FnMut(&mut dyn Provider) -> Result<T, Trouble>) -> Result<T, Trouble> {
        let outcome = self.clock.persist(|| request(&mut *self.provider));
        self.last_contact = SystemTime::now();
        outcome.inspect_err(|trouble| {
            self.has_failed = true;
            // Some providers wake a box for any request.
            self.may_have_left_files &= !matches!(trouble.kind, Kind::Missing | Kind::Paused | Kind::Refused(_));
        })
    }

    fn run(&mut self, step: Step) -> Result<Heard, Trouble> {
        let mut order = Order { conversation: self.conversation, allows_inline: self.allows_inline, step };
        let (as_root, program) = (matches!(self.root, Root::InPlaceOf(_)), self.program.clone());
        let (parts, can_ask) = (self.parts.join(" "), self.root == Root::Yes);
        let script = format!("parts='{parts}' can_ask_for_root={can_ask}\n{}", self.script);
        self.may_have_left_files = true;
        let heard = self.persist(|provider| {
            let word = relay::to_word(&order);
            let ran = match &program {
                Some(program) => provider.run(&[program, relay::ARGUMENT, &word], as_root),
                None => provider.run(&["/bin/sh", "-c", &format!("order={word} {script}")], as_root),
            };
            // A provider that keeps only the end of a long output can still carry a short one.
            ran.and_then(|ran| hear(provider, &ran)).inspect_err(|it| order.allows_inline &= it.kind != Kind::Garbled)
        });
        self.allows_inline = order.allows_inline;
        heard
    }
}

/// Finds the completion record, among whatever a login script has printed or the provider has merged in.
fn hear(provider: &dyn Provider, ran: &Ran) -> Result<Heard, Trouble> {
    let mut rest = &ran.output[..];
    let last = std::iter::from_fn(|| shell::hear(&mut rest).ok()).last();
    let complaint = || {
        let all = [&ran.output[..], b"\n", &ran.errors].concat();
        // The remains of a record are no words.
        let is_words = |line: &&str| !line.starts_with("boxhome: ") && line.split(' ').all(|word| word.len() < 200);
        let all = provider.redact(String::from_utf8_lossy(&all).into());
        all.lines().filter(is_words).collect::<Vec<_>>().join(" ").trim().to_owned()
    };
    match (last, ran.status) {
        (Some(line), Some(0)) if line.0 == relay::REPLY => {
            let reply = relay::from_word(&line.1).ok_or(Kind::Garbled.with("its completion record is damaged"))?;
            Ok(Heard::Reply(Box::new(reply)))
        }
        (Some(line), Some(0)) if line.0 != "helper" => Ok(Heard::Script(line, complaint())),
        (_, Some(0)) => Err(Kind::Garbled.with("its completion record is missing")),
        (_, Some(126 | 127)) => {
            Err(Kind::NoHelper.with(format!("/bin/sh or boxhome does not start ({})", complaint())))
        }
        (_, Some(status @ 1..128)) => Err(Kind::Lasting.with(format!("a command exited {status} ({})", complaint()))),
        _ => Err(Kind::Passing.with("a command was killed")),
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.may_have_left_files {
            self.allow(TIME_TO_CLOSE[usize::from(self.has_failed || self.clock.left().is_err())]);
            // If this fails too, the relay removes its files when it gives up on the host.
            let _ = self.run(Step::Close);
        }
    }
}
