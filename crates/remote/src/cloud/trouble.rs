//! The errors of requests to a provider: their classes, their messages, and which are retried.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use boxhome_fs::{Error, ErrorCode, defuse, lock, text};

use crate::helper;
use crate::place::BoxName;
use crate::relay::{Failure, seal};

const TRIES: u32 = 6;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A request is not retried if the provider asks for a longer delay than this.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The limit on one request, whatever `--timeout` allows.
const LONGEST_REQUEST: Duration = Duration::from_secs(5 * 60);
const LONGEST_WAKING: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// An environment variable is missing or invalid.
    Setting,
    /// The provider refused the credential in these environment variables.
    Refused(&'static str),
    /// The box or the requested file does not exist.
    Missing,
    Paused,
    /// The box is starting or stopping.
    Changing,
    Limited,
    Full,
    /// The provider failed in a way that may not repeat.
    Passing,
    /// No reply came at all.
    Dropped,
    TooLarge,
    /// The reply is truncated, too long or malformed.
    Garbled,
    /// The relay is no longer running.
    Ended,
    NoHelper,
    Late,
    Lasting,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub kind: Kind,
    /// The details for the message, with credentials removed.
    pub detail: String,
    pub retry_after: Option<Duration>,
}

impl Kind {
    pub fn with(self, detail: impl Into<String>) -> Trouble {
        Trouble { kind: self, detail: detail.into(), retry_after: None }
    }

    pub fn may_pass(self) -> bool {
        matches!(self, Self::Limited | Self::Passing | Self::Dropped | Self::Garbled)
    }
}

/// Whether an error text says that the disk is full. Providers pass the kernel's message on under many statuses.
pub fn tells_of_no_room(words: &str) -> bool {
    ["no space left", "quota exceeded", "enospc", "not enough disk space"]
        .iter()
        .any(|sign| words.to_lowercase().contains(sign))
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Kind::Lasting.with(text::reason(&error))
    }
}

impl From<Failure> for Trouble {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Full => Kind::Full.with("there is no room for scratch files"),
            Failure::Ended => Kind::Ended.with("boxhome's process there is gone"),
            Failure::Damaged => Kind::Ended.with("a chunk was cut or changed on its way there"),
            Failure::Other(why) => Kind::Lasting.with(why),
        }
    }
}

impl Trouble {
    pub fn about(&self, name: &BoxName) -> Error {
        let mut detail = text::shortened(self.detail.split_whitespace().collect::<Vec<_>>().join(" "));
        defuse(&mut detail);
        let later = self.retry_after.map_or("later".into(), |pause| format!("in {} s", pause.as_secs().max(1)));
        let cannot = |why: &str, remedy: &str| format!("cannot reach {name}: {why} ({detail}); {remedy}");
        let (unreachable, again) = (ErrorCode::Unreachable, format!("try again {later}"));
        match self.kind {
            Kind::Setting => ErrorCode::Usage.because(format!("cannot reach {name}: {detail}")),
            Kind::Refused(variables) => {
                unreachable.because(cannot("the key was refused", &format!("check {variables}")))
            }
            Kind::Missing => unreachable.because(cannot("it is gone, or there is no such box", "check its name")),
            Kind::Paused => unreachable.because(cannot("it is paused or stopped", "add --wake to wake it")),
            Kind::Changing => unreachable.for_now(cannot("it is not running just now", &again)),
            Kind::Limited => unreachable.for_now(cannot("requests are rate-limited", &again)),
            Kind::Passing => unreachable.for_now(cannot("requests keep failing", &again)),
            Kind::Dropped => unreachable.for_now(cannot("no reply comes", "check the network, and try again")),
            Kind::Lasting | Kind::TooLarge => unreachable.because(format!("cannot reach {name}: {detail}")),
            Kind::Full => ErrorCode::Io.because(format!("{name} is full ({detail}); make room on its disk")),
            Kind::Garbled => ErrorCode::ConnectionLost
                .for_now(format!("gave up on {name}: no reply came whole ({detail}); run the command again")),
            Kind::Ended => ErrorCode::ConnectionLost
                .for_now(format!("the connection to {name} ended early ({detail}); run the command again")),
            Kind::NoHelper => helper::missing_in(name, &detail),
            Kind::Late => ErrorCode::Timeout.for_now(format!(
                "{name} did not finish in the time allowed; see whether it hangs, or raise --timeout"
            )),
        }
    }
}

/// The deadline for one box. Clones share the same deadline.
#[derive(Clone)]
pub struct Clock(Arc<Mutex<Option<Instant>>>);

impl Clock {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    pub fn reset(&self, time: Duration) {
        *lock(&self.0) = Some(Instant::now() + time);
    }

    /// How long the next request may take.
    pub fn left(&self) -> Result<Duration, Trouble> {
        let left = lock(&self.0).map_or(Some(LONGEST_REQUEST), |end| end.checked_duration_since(Instant::now()));
        left.map(|left| left.min(LONGEST_REQUEST)).ok_or(Kind::Late.with(""))
    }

    /// Makes an idempotent request, and retries it with exponential backoff.
    pub fn persist<T>(&self, mut request: impl FnMut() -> Result<T, Trouble>) -> Result<T, Trouble> {
        let mut tried = 0;
        loop {
            self.left()?;
            tried += 1;
            let trouble = match request() {
                Err(trouble) if trouble.kind.may_pass() => trouble,
                settled => return settled,
            };
            // The boxes of a fleet are rate-limited together, and must not all retry at the same moment.
            let spread = 0.5 + f64::from(seal::random()? as u8) / 512.0;
            let pause = (FIRST_PAUSE * (1 << (tried - 1))).mul_f64(spread).max(trouble.retry_after.unwrap_or_default());
            if pause > self.left()?.min(LONGEST_PAUSE) || tried == TRIES {
                return Err(trouble);
            }
            thread::sleep(pause);
        }
    }

    /// Polls the box until it runs, waking it once if `poll` reports `Paused`. Without `may_wake`, it polls only once.
    pub fn until_running<T>(
        &self,
        may_wake: bool,
        look: impl Fn() -> Result<T, Trouble>,
        wake: impl Fn() -> Result<(), Trouble>,
    ) -> Result<T, Trouble> {
        let (began, mut is_woken) = (Instant::now(), false);
        // A wake request whose reply was lost may have worked, so each try polls first.
        let mut step = || match look() {
            Err(trouble) if may_wake && trouble.kind == Kind::Paused && !is_woken => {
                wake()?;
                is_woken = true;
                look()
            }
            found => found,
        };
        loop {
            match self.persist(&mut step) {
                Err(trouble) if may_wake && matches!(trouble.kind, Kind::Paused | Kind::Changing) => {
                    if began.elapsed() > LONGEST_WAKING {
                        return Err(Trouble { kind: Kind::Changing, ..trouble });
                    }
                    thread::sleep((began.elapsed() / 4).clamp(FIRST_PAUSE, 20 * FIRST_PAUSE).min(self.left()?));
                }
                settled => return settled,
            }
        }
    }
}
