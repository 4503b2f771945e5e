//! Follows a process and all its descendants with ptrace, and yields an event for each call that the filter stops.

use std::collections::{HashMap, VecDeque};
use std::io;

use boxhome_privileged::supervisor::Ending;
use boxhome_sys::machine::{Arguments, MACHINE};
use boxhome_sys::ptrace::{self, Resume, Stop};
use libc::c_long;
use rustix::process::Pid;

use super::tracee::Tracee;
use super::vigil::Vigil;

#[derive(Clone, Copy)]
pub struct Call {
    pub number: c_long,
    pub arguments: Arguments,
}

pub enum Event {
    /// A system call has returned, with success or an errno. The thread stays stopped until the next event is
    /// requested.
    Returned(Tracee, Call, Result<(), i32>),
    /// A process has executed another program.
    Executed(Tracee),
    /// A thread has ended. The main thread of a process is reported last.
    Ended(Pid, Ending),
}

struct Thread {
    tracee: Tracee,
    /// The call in progress. Its arguments are read on entry, because on arm64 the result overwrites one of them.
    call: Option<Call>,
}

/// Decides, on entry to a call, whether its result is worth a second stop.
pub type Interest = Box<dyn FnMut(&Tracee, Call) -> bool>;

/// An iterator over the events of all tracees. It waits for any child, so it needs a process of its own.
pub struct Tracer {
    is_wanted: Interest,
    threads: HashMap<Pid, Thread>,
    resting: VecDeque<(Pid, Stop)>,
    /// The thread of the last event, which is still stopped.
    held: Option<Pid>,
    vigil: Vigil,
}

impl Tracer {
    pub fn attach(process: Pid, is_wanted: Interest) -> io::Result<Self> {
        ptrace::seize(process).map(|()| Self {
            is_wanted,
            threads: HashMap::new(),
            resting: VecDeque::new(),
            held: None,
            vigil: Vigil::new(),
        })
    }

    /// Returns whether any traced thread is still alive.
    pub fn has_tracees(&mut self) -> bool {
        ptrace::wait(false).map(|stop| self.resting.extend(stop)).is_ok()
            || self.resting.iter().any(|(_, stop)| !matches!(stop, Stop::Exited(_) | Stop::Killed(_)))
    }

    /// Keeps resuming the tracees until none is left. Their seccomp filter cannot be removed and needs a tracer, so the
    /// tracer cannot detach.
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
            self.resting.extend(self.vigil.keep(ptrace::wait).ok()?);
            // Collect every stopped thread. `wait` always reports the same one first, so a busy thread would starve the
            // others.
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

    fn meet(&self, thread: Pid) -> Tracee {
        let known = |thread| self.threads.get(&thread).map(|known| &known.tracee);
        known(thread).cloned().unwrap_or_else(|| Tracee::meet(thread, known))
    }

    fn enter(&mut self, thread: Pid) {
        let tracee = self.meet(thread);
        let call = ptrace::registers(thread).ok().map(|registers| Call {
            number: registers[MACHINE.number] as c_long,
            arguments: MACHINE.arguments.map(|index| registers[index]),
        });
        let call = call.filter(|&call| (self.is_wanted)(&tracee, call));
        self.threads.insert(thread, Thread { tracee, call });
    }

    fn begin_anew(&mut self, thread: Pid) -> Event {
        for gone in ptrace::former_id(thread).into_iter().chain([thread]) {
            self.threads.remove(&gone);
        }
        let tracee = self.meet(thread);
        self.threads.insert(thread, Thread { tracee: tracee.clone(), call: None });
        Event::Executed(tracee)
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
                Stop::Executed => Some(self.begin_anew(thread)),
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
