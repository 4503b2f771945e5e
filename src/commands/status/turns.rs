//! Lets the boxes of one `status` be compared one at a time, since each comparison holds a listing of the workspace.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use boxhome_fs::lock;

/// A comparison that takes longer than this may be waiting for a box that hangs, so the next one starts beside it.
const MAX_TURN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Turns {
    /// When the newest comparison began, if it is still running.
    began: Mutex<Option<Instant>>,
    ended: Condvar,
}

impl Turns {
    /// Calls `compare` once no other comparison is running. It waits at most half the time that `deadline` leaves.
    pub fn take<T>(&self, deadline: Option<Instant>, compare: impl FnOnce() -> T) -> T {
        let latest = deadline.map(|deadline| Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2);
        let mut began = lock(&self.began);
        while let Some(other) = *began {
            let until = latest.into_iter().fold(other + MAX_TURN, Instant::min);
            let Some(time) = until.checked_duration_since(Instant::now()) else { break };
            began = self.ended.wait_timeout(began, time).unwrap_or_else(PoisonError::into_inner).0;
        }
        let own = Some(Instant::now());
        *began = own;
        drop(began);

        let result = compare();
        lock(&self.began).take_if(|newest| Some(*newest) == own);
        self.ended.notify_all();
        result
    }
}
