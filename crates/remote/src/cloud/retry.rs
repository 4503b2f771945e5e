//! Retries requests to a provider, and waits for a box to run, within the box's deadline.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use boxhome_fs::lock;

use super::request_error::ErrorClass::*;
use super::request_error::{RequestError, Result};
use crate::relay::cipher;

const MAX_TRIES: u32 = 6;
const FIRST_DELAY: Duration = Duration::from_millis(100);
/// A request is not retried if the provider asks for a longer delay than this.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// The limit on one request, whatever `--timeout` allows.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const WAKE_TIMEOUT: Duration = Duration::from_secs(5 * 60);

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
    pub fn remaining(&self) -> Result<Duration> {
        let left = lock(&self.0).map_or(Some(REQUEST_TIMEOUT), |end| end.checked_duration_since(Instant::now()));
        left.map(|left| left.min(REQUEST_TIMEOUT)).ok_or(TimedOut.with(""))
    }

    /// Makes an idempotent request, and retries it with exponential backoff.
    pub fn retry<T>(&self, mut request: impl FnMut() -> Result<T>) -> Result<T> {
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
        poll: impl Fn() -> Result<T>,
        wake: impl Fn() -> Result<()>,
    ) -> Result<T> {
        let (began, mut is_woken) = (Instant::now(), false);
        // A wake request whose reply was lost may have worked, so each try polls first.
        let mut step = || match poll() {
            Err(error) if may_wake && error.class == Paused && !is_woken => {
                wake()?;
                is_woken = true;
                poll()
            }
            found => found,
        };
        loop {
            match self.retry(&mut step) {
                Err(error) if may_wake && matches!(error.class, Paused | Transitioning) => {
                    if began.elapsed() > WAKE_TIMEOUT {
                        return Err(RequestError { class: Transitioning, ..error });
                    }
                    thread::sleep((began.elapsed() / 4).clamp(FIRST_DELAY, 20 * FIRST_DELAY).min(self.remaining()?));
                }
                result => return result,
            }
        }
    }
}
