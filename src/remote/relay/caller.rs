//! One command of the host's: it leaves an order in the scratch folder, and waits there for the relay.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use super::mailbox::{self, HELLO, Mailbox, SENT, STORED, answer_name, inline_name};
use super::{ARGUMENT, Failure, Hello, MOST_INLINE_BYTES, News, Order, PATIENCE, Reply, STAY, Step, to_word};

/// How long a helper may take to remove what it had begun, once the host has hung up.
const GRACE: Duration = Duration::from_secs(2);
/// A relay that another caller is starting does not hold its lock at once.
const BIRTH: Duration = Duration::from_millis(500);

pub fn carry_out(order: &Order) -> Reply {
    let found = Mailbox::find(order.conversation);
    match &order.step {
        Step::Open(opening) => {
            let mailbox = found.map_or_else(|| start(order), Ok)?;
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

fn start(order: &Order) -> Result<Mailbox, Failure> {
    match Mailbox::create(order.conversation) {
        Ok(mailbox) => {
            let mut relay = Command::new(env::current_exe()?);
            relay.args([ARGUMENT, &to_word(order), STAY]).current_dir("/");
            // The lock goes with the descriptor. It holds none of ours, or the provider would wait for it.
            relay.stdin(mailbox.folder.try_clone()?).stdout(Stdio::null()).stderr(Stdio::null());
            relay.spawn().inspect_err(|_| mailbox.remove())?;
        }
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
        Err(error) => return Err(error.into()),
    }
    Mailbox::find(order.conversation).ok_or_else(|| Failure::Other("another user has taken its scratch folder".into()))
}

/// Waits until the relay can go no further, so that the host can fetch what there is without asking again.
fn answer(mailbox: &Mailbox, order: &Order, wanted: u64) -> Result<News, Failure> {
    until(mailbox, || mailbox.noted::<u64>(STORED).filter(|&stored| stored > wanted))?;
    let name = answer_name(wanted);
    Ok(match mailbox.size(&name) {
        Some(size) if order.allows_inline && size <= MOST_INLINE_BYTES as u64 => {
            mailbox.chunk(&name).map_or(News::Stored, News::Here)
        }
        Some(_) => News::Stored,
        None => News::Nothing,
    })
}

/// `None` where the relay is still at work.
fn until<T>(mailbox: &Mailbox, look: impl Fn() -> Option<T>) -> Result<Option<T>, Failure> {
    let began = Instant::now();
    loop {
        let is_dead = began.elapsed() > BIRTH && !mailbox.has_relay();
        match look() {
            None if is_dead => {
                let last_word = mailbox.noted::<Result<Hello, Failure>>(HELLO);
                return Err(last_word.and_then(Result::err).unwrap_or(Failure::Ended));
            }
            None if began.elapsed() < PATIENCE => mailbox::pause(began),
            found => return Ok(found),
        }
    }
}
