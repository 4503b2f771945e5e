//! Polls briefly for a tracee's next stop before blocking.
//!
//! System calls come in bursts, and on a virtual machine waking an idle core takes several times as long as handling a
//! stop.

use std::time::{Duration, Instant};
use std::{io, thread};

/// How long to poll before blocking.
const SPAN: Duration = Duration::from_micros(100);
/// If polling took this long, the core was given to another process.
const DISPLACED: Duration = Duration::from_micros(500);
/// How long to stop polling after that. A busy core needs no waking, and schedules a sleeping thread sooner than one
/// that yields.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Vigil {
    /// When polling may resume. `None` with only one core or a quota of one, where polling would take the tracee's
    /// time.
    paused_until: Option<Instant>,
}

impl Vigil {
    pub fn new() -> Self {
        Self { paused_until: thread::available_parallelism().is_ok_and(|cores| cores.get() > 1).then(Instant::now) }
    }

    /// Calls `poll` until it returns something. Its argument tells whether it may block.
    pub fn keep<T>(&mut self, mut wait: impl FnMut(bool) -> io::Result<Option<T>>) -> io::Result<Option<T>> {
        let began = Instant::now();
        while self.paused_until.is_some_and(|until| until <= began) && began.elapsed() < SPAN {
            if let found @ Some(_) = wait(false)? {
                return Ok(found);
            }
            thread::yield_now();
            if began.elapsed() > DISPLACED {
                self.paused_until = Some(Instant::now() + PAUSE);
            }
        }
        wait(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Counts the polls before the blocking call, when nothing arrives and each poll takes `delay`.
    fn questions(vigil: &mut Vigil, delay: Duration) -> usize {
        let mut asked = 0;
        let wait = |blocks: bool| {
            asked += usize::from(!blocks);
            thread::sleep(delay);
            Ok(blocks.then_some(()))
        };
        assert_eq!(vigil.keep(wait).unwrap(), Some(()));
        asked
    }

    #[test]
    fn it_sleeps_in_the_end_and_at_once_where_it_has_no_core_to_spare() {
        assert!(questions(&mut Vigil { paused_until: Some(Instant::now()) }, SPAN) <= 1);
        assert_eq!(questions(&mut Vigil { paused_until: None }, Duration::ZERO), 0);
        assert_eq!(questions(&mut Vigil { paused_until: Some(Instant::now() + 1000 * PAUSE) }, Duration::ZERO), 0);
    }

    #[test]
    fn a_turn_that_went_to_another_process_pauses_it() {
        let began = Instant::now();
        let mut vigil = Vigil { paused_until: Some(began) };
        // The test itself may be preempted before the first poll.
        assert!((0..100).any(|_| questions(&mut vigil, 2 * DISPLACED) == 1));
        assert!(vigil.paused_until > Some(began + PAUSE));
    }
}
