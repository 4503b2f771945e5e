//! The tracer process: its main function, and the handle by which its parent controls it.
//!
//! While the command runs, the tracer stays in the command's process group with every signal blocked. If the parent
//! receives a signal that is also pending in the tracer, then it was sent to the whole group. The command already has
//! it, so the parent must not forward it.

use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use boxhome_fs::access::trail;
use boxhome_fs::account::{self, Accounts};
use boxhome_fs::{Live, text};
use boxhome_privileged::identity;
use boxhome_privileged::supervisor::Ending;
use boxhome_protocol::frame as wire;
use boxhome_sys::relay::{Arrival, Relay};
use boxhome_sys::startup;
use rustix::process::{self, Pid, Resource, Rlimit};

use super::evidence::Gatherer;
use super::launcher::tell;
use super::tracer::{Event, Tracer};
use super::watch::Watch;
use super::{Conclusion, Job, calls};

/// The argument that makes the boxhome binary act as a tracer.
pub const ARGUMENT: &str = "--trace";
/// The tracer's process name. If it were "boxhome", `pkill boxhome` would look like a signal to the whole group.
const NAME: &std::ffi::CStr = c"why-tracer";
/// Reads need timeouts because the user can stop a tracer that runs under their uid at any moment.
const PATIENCE_FOR_A_WITNESS: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(30);

/// The parent's handle on a tracer. Dropping it before [`Self::finish`] ends the tracer and all its tracees.
pub struct Sibling {
    child: Child,
    questions: UnixStream,
    answers: UnixStream,
    is_attached: bool,
    is_witness: bool,
}

impl Sibling {
    pub fn start(program: &Path, job: &Job) -> io::Result<Self> {
        let ((questions, input), (answers, output)) = (UnixStream::pair()?, UnixStream::pair()?);
        questions.set_read_timeout(Some(PATIENCE_FOR_A_WITNESS))?;
        answers.set_read_timeout(Some(PATIENCE))?;
        let child = Command::new(program)
            .arg0(&*NAME.to_string_lossy())
            .arg(ARGUMENT)
            .stdin(OwnedFd::from(input))
            .stdout(OwnedFd::from(output))
            .stderr(Stdio::null())
            .spawn()?;
        // If the tracer has already died, `attach` reports that.
        let _ = tell(&questions, job);
        Ok(Self { child, questions, answers, is_attached: false, is_witness: true })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Asks the tracer to attach to `command`. The error is the reason why it could not.
    pub fn attach(&mut self, command: Pid) -> Result<(), String> {
        let answer = tell(&self.questions, &command.as_raw_pid()).and_then(|()| wire::decode(&self.answers));
        let answer = answer.unwrap_or_else(|_| Err("the tracer was killed as it tried ptrace".into()));
        self.is_attached = answer.is_ok();
        answer
    }

    /// Returns whether the tracer received the same signal from the same sender, or `None` if it does not answer.
    pub fn had_too(&mut self, arrival: Arrival) -> Option<bool> {
        let mut answer = [0];
        let question = [arrival.signal, arrival.sender].map(i32::to_ne_bytes);
        self.is_witness = self.is_witness
            && self
                .questions
                .write_all(question.as_flattened())
                .and_then(|()| self.questions.read_exact(&mut answer))
                .is_ok();
        self.is_witness.then_some(answer == [1])
    }

    /// Collects the result after the command has ended. Returns `None` if the tracer sends none.
    pub fn conclude(mut self) -> Option<Conclusion> {
        let conclusion = self.is_attached.then(|| wire::decode::<Conclusion>(&self.answers).ok()).flatten();
        match &conclusion {
            Some(Conclusion { lingers: true, .. }) => drop(thread::Builder::new().spawn(move || self.child.wait())),
            _ => self.dismiss(),
        }
        conclusion
    }

    pub fn dismiss(mut self) {
        // If we are process 1, we may have reaped the tracer already. If we lack CAP_KILL, it exits by itself when its
        // request socket closes.
        if matches!(self.child.try_wait(), Ok(None)) && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// The main function of the tracer process.
pub fn serve(questions: BorrowedFd<'_>, answers: BorrowedFd<'_>) -> io::Result<()> {
    static HAS_CONCLUDED: AtomicBool = AtomicBool::new(false);
    let relay = Relay::take_over();
    // The tracer may outlive the command, and must not keep anyone's pipe open then.
    startup::close_inherited_descriptors()?;
    rustix::thread::set_name(NAME)?;
    let (questions, answers) =
        (UnixStream::from(questions.try_clone_to_owned()?), UnixStream::from(answers.try_clone_to_owned()?));
    let job: Job = wire::decode(&questions)?;
    // The tracer keeps one descriptor open for each traced process.
    let most = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    if let Some(ids) = &job.ids {
        identity::drop_to(ids.uid, ids.gid, &ids.groups)?;
    }
    let view = Live::new();
    let accounts = Accounts::load(|path| trail::read(&view, path, account::MOST_BYTES));
    let mut watch = Watch::new(Gatherer::new(&job, &view, &accounts));

    let command = Pid::from_raw(wire::decode(&questions)?).ok_or(io::ErrorKind::InvalidInput)?;
    // Signals that arrived before the command existed did not reach the command.
    relay.discard_waiting();
    let witness = thread::Builder::new().spawn(move || {
        let _ = bear_witness(&relay, &questions);
        if !HAS_CONCLUDED.load(SeqCst) {
            std::process::exit(1);
        }
    })?;
    let attached = attach(command);
    tell(&answers, &attached.as_ref().map(drop))?;
    let Ok(mut tracer) = attached else {
        let _ = witness.join();
        return Ok(());
    };
    let ending = tracer.find_map(|event| {
        watch.see(&event);
        if let Event::Ended(thread, ending) = event { (thread == command).then_some(ending) } else { None }
    });
    let conclusion = watch.conclude(!matches!(ending, Some(Ending::Exited(0))));
    let lingers = tracer.has_tracees();
    // A tracer that stays behind must not belong to the caller's shell job or keep a directory busy.
    let _ = (startup::leave_session(), std::env::set_current_dir("/"));
    HAS_CONCLUDED.store(true, SeqCst);
    let told = tell(&answers, &Conclusion { lingers, ..conclusion });
    tracer.see_out();
    told
}

fn attach(command: Pid) -> Result<Tracer, String> {
    let own = process::getpid().as_raw_pid().to_string();
    if !fs::read_link("/proc/self").is_ok_and(|shown| shown == Path::new(&own)) {
        return Err("/proc shows the processes of another pid namespace".into());
    }
    Tracer::attach(command, Box::new(calls::can_be_refused()))
        .map_err(|error| format!("ptrace says \"{}\"", text::reason(&error)))
}

/// Tells the parent, for each signal that it asks about, whether that signal from that sender is pending here too.
fn bear_witness(relay: &Relay, mut line: &UnixStream) -> io::Result<()> {
    let mut question = [[0; 4]; 2];
    loop {
        line.read_exact(question.as_flattened_mut())?;
        let [signal, sender] = question.map(i32::from_ne_bytes);
        line.write_all(&[relay.take_waiting(signal).is_some_and(|own| own.sender == sender).into()])?;
    }
}
