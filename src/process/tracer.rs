//! Following a process and all that it starts, from one filtered call to the next.

use std::collections::{HashMap, VecDeque};
use std::io;

use libc::c_long;
use rustix::process::Pid;

use super::supervisor::Ending;
use super::tracee::Tracee;
use crate::sys::machine::{Arguments, MACHINE};
use crate::sys::ptrace::{self, Resume, Stop};

#[derive(Clone, Copy)]
pub struct Call {
    pub number: c_long,
    pub arguments: Arguments,
}

pub enum Event {
    /// The thread rests until the next event is asked for.
    Returned(Tracee, Call, Result<(), i32>),
    /// A process has become another program.
    Executed(Pid),
    /// A thread has ended. The first of a process ends last.
    Ended(Pid, Ending),
}

struct Thread {
    tracee: Tracee,
    /// On arm64 the result overwrites an argument, so they are read before the call.
    call: Option<Call>,
}

/// It waits for any child, so it needs a process of its own.
#[derive(Default)]
pub struct Tracer {
    threads: HashMap<Pid, Thread>,
    resting: VecDeque<(Pid, Stop)>,
    /// The thread of the last event.
    held: Option<Pid>,
}

impl Tracer {
    pub fn attach(process: Pid) -> io::Result<Self> {
        ptrace::seize(process).map(|()| Self::default())
    }

    /// Whether anything is still traced.
    pub fn has_tracees(&mut self) -> bool {
        ptrace::wait(false).map(|stop| self.resting.extend(stop)).is_ok()
            || self.resting.iter().any(|(_, stop)| !matches!(stop, Stop::Exited(_) | Stop::Killed(_)))
    }

    /// Only lets every tracee run, until none is left. Their filter cannot be taken off, so neither can the tracer.
    pub fn see_out(mut self) {
        self.threads.clear();
        while let Some((thread, stop)) = self.next_stop() {
            self.pass(thread, stop);
        }
    }

    fn next_stop(&mut self) -> Option<(Pid, Stop)> {
        if let Some(thread) = self.held.take() {
            ptrace::resume(thread, Resume::Freely(0));
        }
        if self.resting.is_empty() {
            self.resting.extend(ptrace::wait(true).ok()?);
            // The kernel always offers the same thread first, so a busy one would starve the others.
            while let Ok(Some(stop)) = ptrace::wait(false) {
                self.resting.push_back(stop);
            }
        }
        self.resting.pop_front()
    }

    fn pass(&self, thread: Pid, stop: Stop) {
        let signal = match stop {
            Stop::Exited(_) | Stop::Killed(_) => return,
            Stop::Suspended => return ptrace::resume(thread, Resume::Suspended),
            Stop::Signal(signal) => signal,
            _ => 0,
        };
        let is_in_a_call = self.threads.get(&thread).is_some_and(|thread| thread.call.is_some());
        ptrace::resume(thread, if is_in_a_call { Resume::ToEndOfCall(signal) } else { Resume::Freely(signal) });
    }

    fn meet(&mut self, thread: Pid) -> &mut Thread {
        let met = (!self.threads.contains_key(&thread))
            .then(|| Tracee::meet(thread, |first| self.threads.get(&first).map(|first| &first.tracee)));
        self.threads.entry(thread).or_insert_with(|| Thread { tracee: met.expect("it was not known"), call: None })
    }

    fn enter(&mut self, thread: Pid) {
        self.meet(thread).call = ptrace::registers(thread).ok().map(|registers| Call {
            number: registers[MACHINE.number] as c_long,
            arguments: MACHINE.arguments.map(|index| registers[index]),
        });
    }

    fn leave(&mut self, thread: Pid) -> Option<Event> {
        let (known, registers) = (self.threads.get_mut(&thread)?, ptrace::registers(thread).ok()?);
        // gVisor, and Linux before 4.8, stop once more between the filter and the call.
        if registers[MACHINE.entering.0] == MACHINE.entering.1 {
            return None;
        }
        let call = known.call.take().filter(|call| call.number == registers[MACHINE.number] as c_long)?;
        let result = match registers[MACHINE.result] as i64 {
            errno @ -4095..0 => Err(-errno as i32),
            _ => Ok(()),
        };
        Some(Event::Returned(known.tracee.clone(), call, result))
    }

    fn end(&mut self, thread: Pid, ending: Ending) -> Event {
        self.threads.remove(&thread);
        Event::Ended(thread, ending)
    }
}

impl Iterator for Tracer {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            let (thread, stop) = self.next_stop()?;
            let event = match stop {
                Stop::Exited(status) => return Some(self.end(thread, Ending::Exited(status))),
                Stop::Killed(signal) => return Some(self.end(thread, Ending::Killed(signal))),
                Stop::Filtered => {
                    self.enter(thread);
                    None
                }
                Stop::Call => self.leave(thread),
                Stop::Executed => {
                    for gone in ptrace::former_id(thread).into_iter().chain([thread]) {
                        self.threads.remove(&gone);
                    }
                    self.meet(thread);
                    Some(Event::Executed(thread))
                }
                _ => None,
            };
            if event.is_some() {
                self.held = Some(thread);
                return event;
            }
            self.pass(thread, stop);
        }
    }
}
