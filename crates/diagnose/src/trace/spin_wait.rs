//! Polls briefly for a tracee's next stop before blocking.
//!
//! Calls come in bursts, and on a virtual machine waking an idle core takes several times as long as handling a stop.

use std::time::{Duration, Instant};
use std::{io, thread};

/// How long to poll before blocking.
const SPIN_TIME: Duration = Duration::from_micros(100);
/// If polling took this long, the core was given to another process.
const PREEMPTED: Duration = Duration::from_micros(500);
/// How long to stop polling after that. A busy core needs no waking, and schedules a sleeping thread sooner than one
/// that yields.
const PAUSE: Duration = Duration::from_millis(100);

pub struct SpinWait {
    /// When polling may resume. `None` with one core or a quota of one, where polling would take the tracee's time.
    paused_until: Option<Instant>,
}

impl Default for SpinWait {
    fn default() -> Self {
        Self { paused_until: thread::available_parallelism().is_ok_and(|cores| cores.get() > 1).then(Instant::now) }
    }
}

impl SpinWait {
    /// Calls `poll` until it returns something. Its argument tells whether it may block.
    pub fn wait<T>(&mut self, mut poll: impl FnMut(bool) -> io::Result<Option<T>>) -> io::Result<Option<T>> {
        let began = Instant::now();
        while self.paused_until.is_some_and(|until| until <= began) && began.elapsed() < SPIN_TIME {
            if let found @ Some(_) = poll(false)? {
                return Ok(found);
            }
            thread::yield_now();
            if began.elapsed() > PREEMPTED {
                self.paused_until = Some(Instant::now() + PAUSE);
            }
        }
        poll(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the polls before the blocking call, when nothing arrives and each poll takes `delay`.
    fn count_polls(spin: &mut SpinWait, delay: Duration) -> usize {
        let mut polls = 0;
        let wait = |blocks: bool| {
            polls += usize::from(!blocks);
            thread::sleep(delay);
            Ok(blocks.then_some(()))
        };
        assert_eq!(spin.wait(wait).unwrap(), Some(()));
        polls
    }

    #[test]
    fn blocks_after_spinning_and_at_once_without_a_spare_core() {
        assert!(count_polls(&mut SpinWait { paused_until: Some(Instant::now()) }, SPIN_TIME) <= 1);
        assert_eq!(count_polls(&mut SpinWait { paused_until: None }, Duration::ZERO), 0);
        assert_eq!(count_polls(&mut SpinWait { paused_until: Some(Instant::now() + 1000 * PAUSE) }, Duration::ZERO), 0);
    }

    #[test]
    fn preemption_pauses_spinning() {
        let began = Instant::now();
        let mut spin = SpinWait { paused_until: Some(began) };
        // The test itself may be preempted before the first poll.
        assert!((0..100).any(|_| count_polls(&mut spin, 2 * PREEMPTED) == 1));
        assert!(spin.paused_until > Some(began + PAUSE));
    }
}
