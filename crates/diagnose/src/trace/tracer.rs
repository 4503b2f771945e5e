//! Follows a process and all its descendants with ptrace, and yields an event for each call that the filter stops.

use std::collections::{HashMap, VecDeque};
use std::io;

use boxhome_privileged::supervisor::ProcessExit;
use boxhome_sys::arch::ARCH;
use boxhome_sys::ptrace::{self, PtraceStop, ResumeMode};
use libc::c_long;
use rustix::process::Pid;

use super::spin_wait::SpinWait;
use super::syscalls::{ResultFilter, TracedCall};
use super::tracee::Tracee;

pub enum TraceEvent {
    /// A system call has returned success or an errno. The thread stays stopped until the next event is requested.
    Returned(Tracee, TracedCall, Result<(), i32>),
    /// A process has executed another program.
    Executed(Tracee),
    /// A thread has ended. The main thread of a process is reported last.
    Ended(Pid, ProcessExit),
}

struct TracedThread {
    tracee: Tracee,
    /// The call in progress. Its arguments are read on entry, because on arm64 the result overwrites one of them.
    call: Option<TracedCall>,
}

/// An iterator over the events of all tracees. It waits for any child, so it needs a process of its own.
#[derive(Default)]
pub struct Tracer {
    filter: ResultFilter,
    threads: HashMap<Pid, TracedThread>,
    stopped: VecDeque<(Pid, PtraceStop)>,
    /// The thread of the last event, which is still stopped.
    held: Option<Pid>,
    spin: SpinWait,
}

impl Tracer {
    pub fn attach(process: Pid) -> io::Result<Self> {
        ptrace::seize(process).map(|()| Self::default())
    }

    /// Returns whether any traced thread is still alive.
    pub fn has_tracees(&mut self) -> bool {
        ptrace::wait(false).map(|stop| self.stopped.extend(stop)).is_ok()
            || self.stopped.iter().any(|(_, stop)| !matches!(stop, PtraceStop::Exited(_) | PtraceStop::Killed(_)))
    }

    /// Keeps resuming the tracees until none is left. Their seccomp filter cannot be removed and needs a tracer, so the
    /// tracer cannot detach.
    pub fn run_to_end(mut self) {
        self.threads.clear();
        while let Some((thread, stop)) = self.next_stop() {
            self.resume(thread, stop);
        }
    }

    fn next_stop(&mut self) -> Option<(Pid, PtraceStop)> {
        if let Some(thread) = self.held.take() {
            ptrace::resume(thread, ResumeMode::Continue(0));
        }
        if self.stopped.is_empty() {
            self.stopped.extend(self.spin.wait(ptrace::wait).ok()?);
            // Collect them all: `wait` always reports the same thread first, so a busy one would starve the others.
            while let Ok(Some(stop)) = ptrace::wait(false) {
                self.stopped.push_back(stop);
            }
        }
        self.stopped.pop_front()
    }

    fn resume(&self, thread: Pid, stop: PtraceStop) {
        let signal = match stop {
            PtraceStop::Exited(_) | PtraceStop::Killed(_) => return,
            PtraceStop::GroupStop => return ptrace::resume(thread, ResumeMode::Listen),
            PtraceStop::Signal(signal) => signal,
            _ => 0,
        };
        let is_in_a_call = self.threads.get(&thread).is_some_and(|thread| thread.call.is_some());
        let mode = if is_in_a_call { ResumeMode::UntilSyscallExit(signal) } else { ResumeMode::Continue(signal) };
        ptrace::resume(thread, mode);
    }

    fn tracee(&self, thread: Pid) -> Tracee {
        let known = |thread| self.threads.get(&thread).map(|known| &known.tracee);
        known(thread).cloned().unwrap_or_else(|| Tracee::new(thread, known))
    }

    fn on_call_entry(&mut self, thread: Pid) {
        let tracee = self.tracee(thread);
        let call = ptrace::registers(thread).ok().map(|registers| TracedCall {
            number: registers[ARCH.number_register] as c_long,
            arguments: ARCH.argument_registers.map(|index| registers[index]),
        });
        let call = call.filter(|&call| self.filter.wants(&tracee, call));
        self.threads.insert(thread, TracedThread { tracee, call });
    }

    fn on_exec(&mut self, thread: Pid) -> TraceEvent {
        for gone in ptrace::tid_before_exec(thread).into_iter().chain([thread]) {
            self.threads.remove(&gone);
        }
        let tracee = self.tracee(thread);
        self.threads.insert(thread, TracedThread { tracee: tracee.clone(), call: None });
        TraceEvent::Executed(tracee)
    }

    fn on_call_exit(&mut self, thread: Pid) -> Option<TraceEvent> {
        let (known, registers) = (self.threads.get_mut(&thread)?, ptrace::registers(thread).ok()?);
        // gVisor, and Linux before 4.8, stop once more between the filter and the call.
        if registers[ARCH.entry_marker.0] == ARCH.entry_marker.1 {
            return None;
        }
        let call = known.call.take().filter(|call| call.number == registers[ARCH.number_register] as c_long)?;
        let result = match registers[ARCH.result_register] as i64 {
            errno @ -4095..0 => Err(-errno as i32),
            _ => Ok(()),
        };
        Some(TraceEvent::Returned(known.tracee.clone(), call, result))
    }

    fn on_exit(&mut self, thread: Pid, ending: ProcessExit) -> TraceEvent {
        self.threads.remove(&thread);
        TraceEvent::Ended(thread, ending)
    }
}

impl Iterator for Tracer {
    type Item = TraceEvent;

    fn next(&mut self) -> Option<TraceEvent> {
        loop {
            let (thread, stop) = self.next_stop()?;
            let event = match stop {
                PtraceStop::Exited(status) => return Some(self.on_exit(thread, ProcessExit::Exited(status))),
                PtraceStop::Killed(signal) => return Some(self.on_exit(thread, ProcessExit::Killed(signal))),
                PtraceStop::Seccomp => {
                    self.on_call_entry(thread);
                    None
                }
                PtraceStop::Syscall => self.on_call_exit(thread),
                PtraceStop::Exec => Some(self.on_exec(thread)),
                _ => None,
            };
            if event.is_some() {
                self.held = Some(thread);
                return event;
            }
            self.resume(thread, stop);
        }
    }
}
