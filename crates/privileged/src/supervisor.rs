//! Runs one command as process 1 should: it forwards signals to the command, and reaps every orphan.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use boxhome_sys::memory;
use boxhome_sys::signal_relay::{self, SignalRelay};
use boxhome_sys::terminal::Terminal;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

pub struct Supervisor {
    pub relay: SignalRelay,
    /// Whether a signal goes to the command's whole process group.
    pub signals_group: bool,
    /// Whether Ctrl-Z stops this process too, so that a shell above it gets its prompt back.
    pub follows_stops: bool,
}

pub enum SupervisorEvent {
    Started(Pid),
    /// A process other than the command has ended.
    Reaped(Pid),
    NotForwarded(i32, io::Error),
}

#[derive(Clone, Copy)]
pub enum ProcessExit {
    Exited(u8),
    Killed(i32),
}

impl ProcessExit {
    /// Returns `None` for a process that has only stopped or continued.
    pub fn of(status: WaitStatus) -> Option<Self> {
        let exited = status.exit_status().map(|status| Self::Exited(status as u8));
        exited.or(status.terminating_signal().map(Self::Killed))
    }

    /// Returns the exit status as a shell reports it.
    pub fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => 128 | signal as u8,
        }
    }
}

/// Makes orphans the children of this process, as they always are of process 1.
pub fn become_subreaper() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

pub fn is_subreaper() -> bool {
    process::getpid().is_init() || process::child_subreaper().is_ok_and(|flag| flag.is_some())
}

impl Supervisor {
    /// Runs the command, and returns when it has ended. An error means that it did not start.
    pub fn run(&self, command: &mut Command, mut notify: impl FnMut(SupervisorEvent)) -> io::Result<ProcessExit> {
        let terminal = Terminal::find();
        // A background job must not take the terminal from the foreground job.
        let foreground = terminal.filter(|terminal| terminal.is_in_foreground());
        let started = self.relay.prepare(command.process_group(0), foreground).spawn();
        let child = Pid::from_child(&started.inspect_err(|_| foreground.into_iter().for_each(Terminal::reclaim))?);
        notify(SupervisorEvent::Started(child));
        let job = terminal.filter(|_| self.follows_stops);
        memory::release_code_pages();
        loop {
            if let Some(exit) = self.reap(child, job, &mut notify) {
                // A script that started this process goes on using the terminal.
                if let Some(terminal) = terminal.filter(|terminal| terminal.has_foreground_group(child)) {
                    terminal.reclaim();
                }
                return Ok(exit);
            }
            match (self.relay.next().signal, job) {
                (libc::SIGCHLD | libc::SIGTTIN | libc::SIGTTOU, _) => {}
                (libc::SIGCONT, Some(terminal)) => resume(child, terminal),
                (signal, _) => {
                    if let Err(error) = signal_relay::send(signal, child, self.signals_group) {
                        notify(SupervisorEvent::NotForwarded(signal, error));
                    }
                }
            }
        }
    }

    /// Reaps every process that has ended, since one SIGCHLD may stand for many. Returns the command's exit, if any.
    fn reap(&self, child: Pid, job: Option<Terminal>, notify: &mut impl FnMut(SupervisorEvent)) -> Option<ProcessExit> {
        let mut exit = None;
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            match (status.stopping_signal(), job) {
                (Some(signal @ (libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU)), Some(terminal)) if pid == child => {
                    self.relay.stop_own_group(signal);
                    // No shell took the terminal in the meantime, so no `fg` will ever resume the command.
                    if terminal.has_foreground_group(child) {
                        resume(child, terminal);
                    }
                }
                (Some(_), _) => {}
                (None, _) if pid == child => exit = ProcessExit::of(status),
                (None, _) => notify(SupervisorEvent::Reaped(pid)),
            }
        }
        exit
    }
}

fn resume(child: Pid, terminal: Terminal) {
    if terminal.is_in_foreground() {
        terminal.give_to(child);
    }
    // This fails only if the whole group has ended, which the next `wait` reports.
    let _ = signal_relay::send(libc::SIGCONT, child, true);
}
