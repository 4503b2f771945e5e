//! Starts a command and its tracer, and waits for both.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use boxhome_fs::{Error, ErrorCode, escape, lookup, text};
use boxhome_privileged::supervisor::ProcessExit;
use boxhome_protocol::frame;
use boxhome_sys::signal_relay::{self, ReceivedSignal, SignalRelay};
use rustix::process::{self, Pid, WaitOptions};

use super::launcher::{self, LaunchRequest, LauncherMessage, send};
use super::tracer_process::TracerProcess;
use super::{TraceJob, TraceResult, signal_forwarding};

/// A command that is ready to run under a tracer.
pub struct TraceRun<'a> {
    /// The `boxhome` binary.
    pub program: &'a Path,
    pub job: &'a TraceJob,
    /// The environment variables that name the user, if the command does not run as the caller.
    pub variables: &'a [(&'static str, OsString)],
    /// If set, the signals that this process receives are forwarded to the command.
    pub relay: Option<&'a SignalRelay>,
    /// Called with the reason as soon as it is known that the command runs untraced.
    pub warn: &'a dyn Fn(&str),
}

/// How the command ended, and what the tracer found.
pub struct TraceOutcome {
    pub ending: ProcessExit,
    /// Why the command did not start.
    pub error: Option<Error>,
    pub trace: TraceStatus,
}

pub enum TraceStatus {
    Complete(TraceResult),
    /// Tracing was not possible, for this reason.
    Unavailable(String),
    /// The tracer died or stopped answering.
    Lost,
}

impl TraceRun<'_> {
    pub fn run(&self) -> Result<TraceOutcome, Error> {
        let failed = |error: io::Error| {
            let (program, why) = (escape(self.program), text::error_reason(&error));
            let advice = "is /proc mounted, and are there processes to spare?";
            ErrorCode::Io.error(format!("cannot start {program} to run the command: {why}; {advice}"))
        };
        let mut tracer = match TracerProcess::start(self.program, self.job) {
            Ok(tracer) => tracer,
            Err(error) if self.job.ids.is_none() => return self.without_tracer(&error).map_err(failed),
            Err(error) => return Err(failed(error)),
        };
        let started = launcher::prepare(self.program).and_then(|(command, socket)| Ok((self.spawn(command)?, socket)));
        let waited = started.and_then(|(command, socket)| {
            let (untraced, error) = self.launch(command, &socket, &mut tracer);
            Ok((self.wait(command, Some(&mut tracer))?, untraced, error))
        });
        let (ending, untraced, error) = match waited {
            Ok(waited) => waited,
            Err(error) => {
                tracer.kill();
                return Err(failed(error));
            }
        };
        // Let an attached tracer finish even if the filter was refused: killing it would kill the command's daemons.
        let trace = match (tracer.finish(), untraced) {
            (_, Some(why)) => TraceStatus::Unavailable(why),
            (result, None) => result.map_or(TraceStatus::Lost, TraceStatus::Complete),
        };
        Ok(TraceOutcome { ending, error, trace })
    }

    /// Talks to the launcher until the command starts. Returns the reason why the command is not traced, if any, and
    /// the error that kept it from starting, if any.
    fn launch(&self, command: Pid, socket: &UnixStream, tracer: &mut TracerProcess) -> (Option<String>, Option<Error>) {
        let mut untraced = Some("it ended before a tracer was attached".to_owned());
        let (job, tracer_pid) = (self.job, tracer.pid().as_raw_pid());
        // A failed send means that the launcher died, which `wait` reports as the end of the command.
        let _ = send(socket, &LaunchRequest { command: job.command.clone(), ids: job.ids.clone(), tracer_pid });
        while let Ok(message) = frame::decode(socket) {
            match message {
                LauncherMessage::Ready => {
                    untraced = tracer.attach(command).err().inspect(|why| (self.warn)(why));
                    let _ = send(socket, &untraced.is_none());
                }
                LauncherMessage::Unfiltered(why) => {
                    let why = format!("seccomp says \"{why}\"");
                    (self.warn)(&why);
                    untraced = Some(why);
                }
                LauncherMessage::Failed(error) => return (untraced, Some(error)),
            }
        }
        (untraced, None)
    }

    fn without_tracer(&self, error: &io::Error) -> io::Result<TraceOutcome> {
        let why = format!("{} cannot be started as the tracer: {}", escape(self.program), text::error_reason(error));
        (self.warn)(&why);
        let (program, arguments) = self.job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments);
        let (ending, error) = match self.spawn(command) {
            Ok(command) => (self.wait(command, None)?, None),
            Err(error) => {
                let (status, error) = lookup::spawn_failure(program, &error);
                (ProcessExit::Exited(status), Some(error))
            }
        };
        Ok(TraceOutcome { ending, error, trace: TraceStatus::Unavailable(why) })
    }

    fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        if let Some(relay) = self.relay {
            signal_relay::inherit_closed_streams(relay.prepare(&mut command, None));
        }
        command.envs(self.variables.iter().cloned()).spawn().map(|child| Pid::from_child(&child))
    }

    fn wait(&self, command: Pid, mut tracer: Option<&mut TracerProcess>) -> io::Result<ProcessExit> {
        let Some(relay) = self.relay else {
            let waited = rustix::io::retry_on_intr(|| process::waitpid(Some(command), WaitOptions::empty()))?;
            return waited.and_then(|(_, status)| ProcessExit::of(status)).ok_or(io::ErrorKind::NotFound.into());
        };
        // The guess for when the tracer cannot tell: a terminal sends keyboard signals to the whole process group, but
        // SIGHUP only to the session leader.
        let guess = |received: ReceivedSignal| received.is_from_kernel && received.signal != libc::SIGHUP;
        let mut ask = |signal| tracer.as_mut()?.also_received(signal);
        signal_forwarding::wait(relay, command, |signal| ask(signal).unwrap_or_else(|| guess(signal)))
    }
}
