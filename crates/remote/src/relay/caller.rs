//! The caller: a short-lived process that puts one request of the host into the mailbox, and waits for the relay.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use boxhome_sys::startup;

use super::mailbox::{self, BRIEF, HELLO, Mailbox, SENT, STORED, inline_name};
use super::resident::{self, Brief};
use super::scratch::answer_name;
use super::{
    ARGUMENT, Failure, Hello, MOST_INLINE_BYTES, News, Opening, Order, REPLY, Reply, Step, from_word, to_word,
};
use crate::login::Login;

/// The last argument of the relay process itself.
const STAY: &str = "stay";
/// How long a caller waits for the relay. Gateways drop a request that is silent for much longer.
const PATIENCE: Duration = Duration::from_secs(25);
/// How long a helper may take to remove its partial work after the host has closed the session.
const GRACE: Duration = Duration::from_secs(2);
/// A relay that another caller is starting may not hold its lock until this much time has passed.
const BIRTH: Duration = Duration::from_millis(500);

/// The entry point of `boxhome --relay`, for a caller and for the relay, whose standard input is its mailbox.
///
/// A caller that sudo started gets two more arguments: sudo's path and the uid that ran it. Its standard input then
/// holds the environment variables that sudo removed.
pub fn serve(arguments: &[OsString], input: BorrowedFd<'_>, mut output: impl Write) -> io::Result<()> {
    let words: Option<Vec<_>> = arguments.iter().map(|word| word.to_str()).collect();
    let (word, sudo) = match words.as_deref().filter(|_| !startup::gained_privileges()) {
        Some(&[word, STAY]) => {
            return resident::stay(from_word(word.as_bytes()).ok_or(io::ErrorKind::InvalidData)?, input);
        }
        Some(&[word]) => (word, None),
        Some(&[word, sudo, uid]) => (word, Some((sudo, uid))),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let order = from_word(word.as_bytes()).ok_or(io::ErrorKind::InvalidData)?;
    let brief = |opening: &Opening| {
        let login = match (sudo, &opening.login) {
            (Some((_, uid)), _) => login(uid, File::from(input.try_clone_to_owned()?), &[])?,
            // The box's default user gets root's environment, without the variables that identify root.
            (None, Some(user)) => login(user, File::open("/proc/self/environ")?, &["HOME=", "USER=", "LOGNAME="])?,
            (None, None) => Login::Same,
        };
        Ok(Brief { key: opening.key, errand: opening.errand.clone(), login, sudo: sudo.map(|(path, _)| path.into()) })
    };
    output.write_all(format!("\nboxhome: {REPLY} {}\n", to_word(&carry_out(&order, brief))).as_bytes())
}

fn login(user: &str, mut variables: File, left_out: &[&str]) -> io::Result<Login> {
    let mut bytes = Vec::new();
    variables.read_to_end(&mut bytes)?;
    let entries = bytes.split(|&byte| byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
    let kept = entries.filter(|entry| !left_out.iter().any(|name| entry.starts_with(name)));
    Ok(Login::Container { user: user.into(), groups: Vec::new(), environment: kept.map(Into::into).collect() })
}

fn carry_out(order: &Order, brief: impl Fn(&Opening) -> io::Result<Brief>) -> Reply {
    let found = Mailbox::find(order.conversation);
    match &order.step {
        Step::Open(opening) => {
            let mailbox = found.map_or_else(|| start(order.conversation, &brief(opening)?), Ok)?;
            let hello = until(&mailbox, || mailbox.noted::<Result<Hello, Failure>>(HELLO))?.transpose()?;
            let has_asked = hello.is_some() && opening.errand.is_some();
            Ok((hello, if has_asked { answer(&mailbox, order, 0)? } else { News::Nothing }))
        }
        Step::Wait { sent, last, wanted } => {
            let mailbox = found.ok_or(Failure::Ended)?;
            mailbox.discard_answers_before(*wanted);
            if let Some(last) = last {
                mailbox.store(&inline_name(sent.saturating_sub(1)), last)?;
            }
            mailbox.note(SENT, sent)?;
            Ok((None, answer(&mailbox, order, *wanted)?))
        }
        Step::Close => {
            let began = Instant::now();
            found.iter().for_each(Mailbox::remove);
            while found.as_ref().is_some_and(Mailbox::has_relay) && began.elapsed() < GRACE {
                mailbox::pause(began);
            }
            Ok((None, News::Nothing))
        }
    }
}

fn start(conversation: u128, brief: &Brief) -> Result<Mailbox, Failure> {
    match Mailbox::create(conversation) {
        Ok(mailbox) => {
            let mut relay = Command::new(env::current_exe()?);
            relay.args([ARGUMENT, &to_word(&conversation), STAY]).current_dir("/");
            // The relay inherits the lock with this descriptor. It must not inherit our output, or the provider would
            // wait for it.
            relay.stdin(mailbox.folder.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
            mailbox.note(BRIEF, brief).and_then(|()| relay.spawn()).inspect_err(|_| mailbox.remove())?;
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Mailbox::find(conversation).ok_or_else(|| Failure::Other("another user has taken its scratch folder".into()))
}

/// Waits until the relay can make no more progress, so that the host can fetch every answer without asking again.
fn answer(mailbox: &Mailbox, order: &Order, wanted: u64) -> Result<News, Failure> {
    let stored = until(mailbox, || mailbox.noted::<u64>(STORED).filter(|&stored| stored > wanted))?;
    let name = answer_name(wanted);
    Ok(match mailbox.size(&name) {
        Some(size) if order.allows_inline && size <= MOST_INLINE_BYTES as u64 => {
            mailbox.chunk(&name).map_or(News::Stored, News::Here)
        }
        Some(_) => News::Stored,
        None if stored.is_some() => return Err(cause_of_end(mailbox)),
        None => News::Nothing,
    })
}

fn cause_of_end(mailbox: &Mailbox) -> Failure {
    mailbox.noted::<Result<Hello, Failure>>(HELLO).and_then(Result::err).unwrap_or(Failure::Ended)
}

/// Polls `check` until it returns a value. Returns `None` if the relay is still working after [`MAX_WAIT`].
fn until<T>(mailbox: &Mailbox, look: impl Fn() -> Option<T>) -> Result<Option<T>, Failure> {
    let began = Instant::now();
    loop {
        let is_dead = began.elapsed() > BIRTH && !mailbox.has_relay();
        match look() {
            None if is_dead => return Err(cause_of_end(mailbox)),
            None if began.elapsed() < PATIENCE => mailbox::pause(began),
            found => return Ok(found),
        }
    }
}
