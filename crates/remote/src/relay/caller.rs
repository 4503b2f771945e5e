//! The caller: a short-lived process that puts one request of the host into the mailbox, and waits for the relay.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::process::Stdio;
use std::time::{Duration, Instant};

use boxhome_protocol::ProcessRole;

use super::mailbox::{self, CONFIG, HELLO, Mailbox, SENT, STORED, inline_name};
use super::messages::{
    AnswerStatus, MAX_INLINE_BYTES, OpenRequest, REPLY, RelayFailure, RelayHello, RelayReply, RelayRequest, RelayStep,
    decode_word, encode_word,
};
use super::scratch::answer_name;
use super::server::{self, RelayConfig};
use crate::login::Login;

/// The last argument of the relay process itself.
const SERVER_ARGUMENT: &str = "server";
/// How long a caller waits for the relay. Gateways drop a request that is silent for much longer.
const MAX_WAIT: Duration = Duration::from_secs(25);
/// How long a helper may take to remove its partial work after the host has closed the session.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);
/// A relay that another caller is starting may not hold its lock until this much time has passed.
const STARTUP_TIME: Duration = Duration::from_millis(500);

/// The entry point of `boxhome --relay`, for a caller and for the relay, whose standard input is its mailbox.
///
/// A caller that sudo started gets two more arguments: sudo's path and the uid that ran it. Its standard input then
/// holds the environment variables that sudo removed.
pub fn serve(arguments: &[OsString], input: BorrowedFd<'_>, mut output: impl Write) -> io::Result<()> {
    let words: Option<Vec<_>> = arguments.iter().map(|word| word.to_str()).collect();
    let (word, sudo) = match words.as_deref() {
        Some(&[word, SERVER_ARGUMENT]) => {
            return server::run(decode_word(word.as_bytes()).ok_or(io::ErrorKind::InvalidData)?, input);
        }
        Some(&[word]) => (word, None),
        Some(&[word, sudo, uid]) => (word, Some((sudo, uid))),
        _ => return Err(io::ErrorKind::InvalidInput.into()),
    };
    let request = decode_word(word.as_bytes()).ok_or(io::ErrorKind::InvalidData)?;
    let config = |open: &OpenRequest| {
        let login = match (sudo, &open.login) {
            (Some((_, uid)), _) => login(uid, File::from(input.try_clone_to_owned()?), &[])?,
            // The box's default user gets root's environment, without the variables that identify root.
            (None, Some(user)) => login(user, File::open("/proc/self/environ")?, &["HOME=", "USER=", "LOGNAME="])?,
            (None, None) => Login::Same,
        };
        let sudo = sudo.map(|(path, _)| path.into());
        Ok(RelayConfig { key: open.key, request: open.request.clone(), login, sudo })
    };
    output.write_all(format!("\nboxhome: {REPLY} {}\n", encode_word(&execute(&request, config))).as_bytes())
}

fn login(user: &str, mut variables: File, omitted: &[&str]) -> io::Result<Login> {
    let mut bytes = Vec::new();
    variables.read_to_end(&mut bytes)?;
    let entries = bytes.split(|&byte| byte == 0).filter_map(|entry| str::from_utf8(entry).ok());
    let kept = entries.filter(|entry| !omitted.iter().any(|name| entry.starts_with(name)));
    Ok(Login::Container { user: user.into(), groups: Vec::new(), environment: kept.map(Into::into).collect() })
}

fn execute(request: &RelayRequest, config: impl Fn(&OpenRequest) -> io::Result<RelayConfig>) -> RelayReply {
    let found = Mailbox::find(request.session_id);
    match &request.step {
        RelayStep::Open(open) => {
            let mailbox = found.map_or_else(|| start(request.session_id, &config(open)?), Ok)?;
            let hello = poll(&mailbox, || mailbox.read_state::<Result<_, RelayFailure>>(HELLO))?.transpose()?;
            let has_request = hello.is_some() && open.request.is_some();
            Ok((hello, if has_request { await_answer(&mailbox, request, 0)? } else { AnswerStatus::Pending }))
        }
        RelayStep::Wait { sent, last, wanted } => {
            let mailbox = found.ok_or(RelayFailure::Ended)?;
            mailbox.discard_answers_before(*wanted);
            if let Some(last) = last {
                mailbox.store(&inline_name(sent.saturating_sub(1)), last)?;
            }
            mailbox.write_state(SENT, sent)?;
            Ok((None, await_answer(&mailbox, request, *wanted)?))
        }
        RelayStep::Close => {
            let began = Instant::now();
            found.iter().for_each(Mailbox::remove);
            while found.as_ref().is_some_and(Mailbox::has_relay) && began.elapsed() < CLEANUP_TIMEOUT {
                mailbox::poll_delay(began);
            }
            Ok((None, AnswerStatus::Pending))
        }
    }
}

fn start(session_id: u128, config: &RelayConfig) -> Result<Mailbox, RelayFailure> {
    match Mailbox::create(session_id) {
        Ok(mailbox) => {
            let mut relay = ProcessRole::Relay.command(&env::current_exe()?);
            relay.args([&encode_word(&session_id), SERVER_ARGUMENT]).current_dir("/");
            // The relay inherits the lock with this descriptor. It must not inherit our output, or the provider would
            // wait for it.
            relay.stdin(mailbox.dir.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
            mailbox.write_state(CONFIG, config).and_then(|()| relay.spawn()).inspect_err(|_| mailbox.remove())?;
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Mailbox::find(session_id).ok_or_else(|| RelayFailure::Other("another user has taken its scratch directory".into()))
}

/// Waits until the relay can make no more progress, so that the host can fetch every answer without asking again.
fn await_answer(mailbox: &Mailbox, request: &RelayRequest, wanted: u64) -> Result<AnswerStatus, RelayFailure> {
    let stored = poll(mailbox, || mailbox.read_state::<u64>(STORED).filter(|&stored| stored > wanted))?;
    let name = answer_name(wanted);
    Ok(match mailbox.size(&name) {
        Some(size) if request.allows_inline && size <= MAX_INLINE_BYTES as u64 => {
            mailbox.read_chunk(&name).map_or(AnswerStatus::Stored, AnswerStatus::Inline)
        }
        Some(_) => AnswerStatus::Stored,
        None if stored.is_some() => return Err(exit_reason(mailbox)),
        None => AnswerStatus::Pending,
    })
}

fn exit_reason(mailbox: &Mailbox) -> RelayFailure {
    mailbox.read_state::<Result<RelayHello, RelayFailure>>(HELLO).and_then(Result::err).unwrap_or(RelayFailure::Ended)
}

/// Polls `check` until it returns a value. Returns `None` if the relay is still working after [`MAX_WAIT`].
fn poll<T>(mailbox: &Mailbox, check: impl Fn() -> Option<T>) -> Result<Option<T>, RelayFailure> {
    let began = Instant::now();
    loop {
        let is_dead = began.elapsed() > STARTUP_TIME && !mailbox.has_relay();
        match check() {
            None if is_dead => return Err(exit_reason(mailbox)),
            None if began.elapsed() < MAX_WAIT => mailbox::poll_delay(began),
            found => return Ok(found),
        }
    }
}
