//! The errors of requests to a provider: their classes, their messages, and which are retried.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use boxhome_fs::{Error, ErrorCode, lock, sanitize, text};

use crate::helper;
use crate::location::BoxName;
use crate::relay::{RelayFailure, cipher};

const MAX_TRIES: u32 = 6;
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// A request is not retried if the provider asks for a longer delay than this.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// The limit on one request, whatever `--timeout` allows.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const WAKE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// An environment variable is missing or invalid.
    BadSetting,
    /// The provider refused the credential in these environment variables.
    Refused(&'static str),
    /// The box or the requested file does not exist.
    Missing,
    Paused,
    /// The box is starting or stopping.
    Transitioning,
    RateLimited,
    Full,
    /// The provider failed in a way that may not repeat.
    Transient,
    /// No reply came at all.
    NoReply,
    TooLarge,
    /// The reply is truncated, too long or malformed.
    BadReply,
    /// The relay is no longer running.
    RelayEnded,
    NoHelper,
    TimedOut,
    Permanent,
}

#[derive(Clone, Debug)]
pub struct RequestError {
    pub class: ErrorClass,
    /// The details for the message, with credentials removed.
    pub detail: String,
    pub retry_after: Option<Duration>,
}

impl ErrorClass {
    pub fn with(self, detail: impl Into<String>) -> RequestError {
        RequestError { class: self, detail: detail.into(), retry_after: None }
    }

    pub fn is_retryable(self) -> bool {
        matches!(self, Self::RateLimited | Self::Transient | Self::NoReply | Self::BadReply)
    }
}

/// Whether an error text says that the disk is full. Providers pass the kernel's message on under many statuses.
pub fn mentions_full_disk(text: &str) -> bool {
    ["no space left", "quota exceeded", "enospc", "not enough disk space"]
        .iter()
        .any(|sign| text.to_lowercase().contains(sign))
}

impl From<io::Error> for RequestError {
    fn from(error: io::Error) -> Self {
        ErrorClass::Permanent.with(text::error_reason(&error))
    }
}

impl From<RelayFailure> for RequestError {
    fn from(failure: RelayFailure) -> Self {
        match failure {
            RelayFailure::Full => ErrorClass::Full.with("there is no room for scratch files"),
            RelayFailure::Ended => ErrorClass::RelayEnded.with("boxhome's process there is gone"),
            RelayFailure::Damaged => ErrorClass::RelayEnded.with("a chunk was cut or changed on its way there"),
            RelayFailure::Other(why) => ErrorClass::Permanent.with(why),
        }
    }
}

impl RequestError {
    pub fn to_error(&self, name: &BoxName) -> Error {
        let mut detail = text::truncated(self.detail.split_whitespace().collect::<Vec<_>>().join(" "));
        sanitize(&mut detail);
        let later = self.retry_after.map_or("later".into(), |delay| format!("in {} s", delay.as_secs().max(1)));
        let cannot = |why: &str, remedy: &str| format!("cannot reach {name}: {why} ({detail}); {remedy}");
        let (unreachable, again) = (ErrorCode::Unreachable, format!("try again {later}"));
        match self.class {
            ErrorClass::BadSetting => ErrorCode::Usage.error(format!("cannot reach {name}: {detail}")),
            ErrorClass::Refused(variables) => {
                unreachable.error(cannot("the key was refused", &format!("check {variables}")))
            }
            ErrorClass::Missing => unreachable.error(cannot("it is gone, or there is no such box", "check its name")),
            ErrorClass::Paused => unreachable.error(cannot("it is paused or stopped", "add --wake to wake it")),
            ErrorClass::Transitioning => unreachable.retryable_error(cannot("it is not running just now", &again)),
            ErrorClass::RateLimited => unreachable.retryable_error(cannot("requests are rate-limited", &again)),
            ErrorClass::Transient => unreachable.retryable_error(cannot("requests keep failing", &again)),
            ErrorClass::NoReply => {
                unreachable.retryable_error(cannot("no reply comes", "check the network, and try again"))
            }
            ErrorClass::Permanent | ErrorClass::TooLarge => unreachable.error(format!("cannot reach {name}: {detail}")),
            ErrorClass::Full => ErrorCode::Io.error(format!("{name} is full ({detail}); make room on its disk")),
            ErrorClass::BadReply => ErrorCode::ConnectionLost
                .retryable_error(format!("gave up on {name}: no reply came whole ({detail}); run the command again")),
            ErrorClass::RelayEnded => ErrorCode::ConnectionLost
                .retryable_error(format!("the connection to {name} ended early ({detail}); run the command again")),
            ErrorClass::NoHelper => helper::missing_in(name, &detail),
            ErrorClass::TimedOut => ErrorCode::Timeout.retryable_error(format!(
                "{name} did not finish in the time allowed; see whether it hangs, or raise --timeout"
            )),
        }
    }
}

/// The deadline for one box. Clones share the same deadline.
#[derive(Clone)]
pub struct Deadline(Arc<Mutex<Option<Instant>>>);

impl Deadline {
    pub fn new(deadline: Option<Instant>) -> Self {
        Self(Arc::new(Mutex::new(deadline)))
    }

    pub fn reset(&self, time: Duration) {
        *lock(&self.0) = Some(Instant::now() + time);
    }

    /// How long the next request may take.
    pub fn remaining(&self) -> Result<Duration, RequestError> {
        let left = lock(&self.0).map_or(Some(REQUEST_TIMEOUT), |end| end.checked_duration_since(Instant::now()));
        left.map(|left| left.min(REQUEST_TIMEOUT)).ok_or(ErrorClass::TimedOut.with(""))
    }

    /// Makes an idempotent request, and retries it with exponential backoff.
    pub fn retry<T>(&self, mut request: impl FnMut() -> Result<T, RequestError>) -> Result<T, RequestError> {
        let mut tried = 0;
        loop {
            self.remaining()?;
            tried += 1;
            let error = match request() {
                Err(error) if error.class.is_retryable() => error,
                result => return result,
            };
            // The boxes of a fleet are rate-limited together, and must not all retry at the same moment.
            let jitter = 0.5 + f64::from(cipher::random()? as u8) / 512.0;
            let delay = (FIRST_DELAY * (1 << (tried - 1))).mul_f64(jitter).max(error.retry_after.unwrap_or_default());
            if delay > self.remaining()?.min(MAX_DELAY) || tried == MAX_TRIES {
                return Err(error);
            }
            thread::sleep(delay);
        }
    }

    /// Polls the box until it runs, waking it once if `poll` reports `Paused`. Without `may_wake`, it polls only once.
    pub fn wait_until_running<T>(
        &self,
        may_wake: bool,
        poll: impl Fn() -> Result<T, RequestError>,
        wake: impl Fn() -> Result<(), RequestError>,
    ) -> Result<T, RequestError> {
        let (began, mut is_woken) = (Instant::now(), false);
        // A wake request whose reply was lost may have worked, so each try polls first.
        let mut step = || match poll() {
            Err(error) if may_wake && error.class == ErrorClass::Paused && !is_woken => {
                wake()?;
                is_woken = true;
                poll()
            }
            found => found,
        };
        loop {
            match self.retry(&mut step) {
                Err(error) if may_wake && matches!(error.class, ErrorClass::Paused | ErrorClass::Transitioning) => {
                    if began.elapsed() > WAKE_TIMEOUT {
                        return Err(RequestError { class: ErrorClass::Transitioning, ..error });
                    }
                    thread::sleep((began.elapsed() / 4).clamp(FIRST_DELAY, 20 * FIRST_DELAY).min(self.remaining()?));
                }
                result => return result,
            }
        }
    }
}
