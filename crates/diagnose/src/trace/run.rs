//! Starts a command and its tracer, and waits for both.

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use boxhome_fs::{Error, ErrorCode, escape, lookup, text};
use boxhome_privileged::supervisor::Ending;
use boxhome_protocol::frame as wire;
use boxhome_sys::relay::{self, Arrival, Relay};
use rustix::process::{self, Pid, WaitOptions};

use super::launcher::{self, News, Order, tell};
use super::tracer_process::Sibling;
use super::{Conclusion, Job, companion};

/// A command that is ready to run under a tracer.
pub struct Run<'a> {
    /// The `boxhome` binary.
    pub program: &'a Path,
    pub job: &'a Job,
    /// The environment variables that name the user, if the command does not run as the caller.
    pub variables: &'a [(&'static str, OsString)],
    /// If set, the signals that this process receives are forwarded to the command.
    pub relay: Option<&'a Relay>,
    /// Called with the reason as soon as it is known that the command runs untraced.
    pub warn: &'a dyn Fn(&str),
}

/// How the command ended, and what the tracer found.
pub struct Ran {
    pub ending: Ending,
    /// Why the command did not start.
    pub error: Option<Error>,
    pub trace: Trace,
}

pub enum Trace {
    Whole(Conclusion),
    /// Tracing was not possible, for this reason.
    Refused(String),
    /// The tracer died or stopped answering.
    Lost,
}

impl Run<'_> {
    pub fn run(&self) -> Result<Ran, Error> {
        let failed = |error: io::Error| {
            ErrorCode::Io.because(format!(
                "cannot start {} to run the command: {}; is /proc mounted, and are there processes to spare?",
                escape(self.program),
                text::reason(&error)
            ))
        };
        let mut tracer = match Sibling::start(self.program, self.job) {
            Ok(tracer) => tracer,
            Err(error) if self.job.ids.is_none() => return self.without_tracer(&error).map_err(failed),
            Err(error) => return Err(failed(error)),
        };
        let started = launcher::prepare(self.program).and_then(|(command, line)| Ok((self.spawn(command)?, line)));
        let waited = started.and_then(|(command, line)| {
            let (refusal, error) = self.launch(command, &line, &mut tracer);
            Ok((self.wait(command, |arrival| tracer.had_too(arrival))?, refusal, error))
        });
        let (ending, refusal, error) = match waited {
            Ok(waited) => waited,
            Err(error) => {
                tracer.dismiss();
                return Err(failed(error));
            }
        };
        // Let an attached tracer finish even if the filter was refused: killing it would kill the command's daemons.
        let trace = match (tracer.conclude(), refusal) {
            (_, Some(why)) => Trace::Refused(why),
            (conclusion, None) => conclusion.map_or(Trace::Lost, Trace::Whole),
        };
        Ok(Ran { ending, error, trace })
    }

    /// Talks to the launcher until the command starts. Returns the reason why the command is not traced, if any, and
    /// the error that kept it from starting, if any.
    fn launch(&self, command: Pid, line: &UnixStream, tracer: &mut Sibling) -> (Option<String>, Option<Error>) {
        let (job, mut refusal) = (self.job, Some("it ended before a tracer was attached".to_owned()));
        // A failed send means that the launcher died, which `wait` reports as the end of the command.
        let _ = tell(
            line,
            &Order { command: job.command.clone(), ids: job.ids.clone(), tracer: tracer.pid().as_raw_pid() },
        );
        while let Ok(news) = wire::decode(line) {
            match news {
                News::Ready => {
                    refusal = tracer.attach(command).err().inspect(|why| (self.warn)(why));
                    let _ = tell(line, &refusal.is_none());
                }
                News::Unfiltered(why) => {
                    let why = format!("seccomp says \"{why}\"");
                    (self.warn)(&why);
                    refusal = Some(why);
                }
                News::Failed(error) => return (refusal, Some(error)),
            }
        }
        (refusal, None)
    }

    fn without_tracer(&self, error: &io::Error) -> io::Result<Ran> {
        let why = format!("{} cannot be started as the tracer: {}", escape(self.program), text::reason(error));
        (self.warn)(&why);
        let (program, arguments) = self.job.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments);
        let (ending, error) = match self.spawn(command) {
            Ok(command) => (self.wait(command, |_| None)?, None),
            Err(error) => {
                let (status, error) = lookup::not_started(program, &error);
                (Ending::Exited(status), Some(error))
            }
        };
        Ok(Ran { ending, error, trace: Trace::Refused(why) })
    }

    fn spawn(&self, mut command: Command) -> io::Result<Pid> {
        if let Some(relay) = self.relay {
            relay::pass_on_closed_streams(relay.prepare(&mut command, None));
        }
        command.envs(self.variables.iter().cloned()).spawn().map(|child| Pid::from_child(&child))
    }

    fn wait(&self, command: Pid, mut witness: impl FnMut(Arrival) -> Option<bool>) -> io::Result<Ending> {
        let Some(relay) = self.relay else {
            let waited = rustix::io::retry_on_intr(|| process::waitpid(Some(command), WaitOptions::empty()))?;
            return waited.and_then(|(_, status)| Ending::of(status)).ok_or(io::ErrorKind::NotFound.into());
        };
        // The guess for when the tracer cannot tell: a terminal sends keyboard signals to the whole process group, but
        // SIGHUP only to the session leader.
        let guess = |arrival: Arrival| arrival.is_from_kernel && arrival.signal != libc::SIGHUP;
        companion::wait(relay, command, |arrival| witness(arrival).unwrap_or_else(|| guess(arrival)))
    }
}
