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
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use boxhome_fs::access::resolve;
use boxhome_fs::{Accounts, LiveView, account, text};
use boxhome_privileged::identity;
use boxhome_privileged::supervisor::ProcessExit;
use boxhome_protocol::{ProcessRole, frame};
use boxhome_sys::signal_relay::{ReceivedSignal, SignalRelay};
use boxhome_sys::startup;
use rustix::process::{self, Pid, Resource, Rlimit};

use super::analyzer::TraceAnalyzer;
use super::evidence::EvidenceCollector;
use super::launcher::send;
use super::tracer::{TraceEvent, Tracer};
use super::{TraceJob, TraceResult};

/// The tracer's process name. If it were "boxhome", `pkill boxhome` would look like a signal to the whole group.
const NAME: &std::ffi::CStr = c"why-tracer";
/// Reads need timeouts because the user can stop a tracer that runs under their uid at any moment.
const SIGNAL_QUERY_TIMEOUT: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

/// The parent's handle on a tracer. Dropping it before [`Self::finish`] ends the tracer and all its tracees.
pub struct TracerProcess {
    child: Child,
    requests: UnixStream,
    replies: UnixStream,
    is_attached: bool,
    is_responsive: bool,
}

impl TracerProcess {
    pub fn start(program: &Path, job: &TraceJob) -> io::Result<Self> {
        let ((requests, input), (replies, output)) = (UnixStream::pair()?, UnixStream::pair()?);
        requests.set_read_timeout(Some(SIGNAL_QUERY_TIMEOUT))?;
        replies.set_read_timeout(Some(REPLY_TIMEOUT))?;
        let child = ProcessRole::Tracer
            .command(program)
            .arg0(&*NAME.to_string_lossy())
            .stdin(OwnedFd::from(input))
            .stdout(OwnedFd::from(output))
            .stderr(Stdio::null())
            .spawn()?;
        // If the tracer has already died, `attach` reports that.
        let _ = send(&requests, job);
        Ok(Self { child, requests, replies, is_attached: false, is_responsive: true })
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Asks the tracer to attach to `command`. The error is the reason why it could not.
    pub fn attach(&mut self, command: Pid) -> Result<(), String> {
        let reply = send(&self.requests, &command.as_raw_pid()).and_then(|()| frame::decode(&self.replies));
        let reply = reply.unwrap_or_else(|_| Err("the tracer was killed as it tried ptrace".into()));
        self.is_attached = reply.is_ok();
        reply
    }

    /// Returns whether the tracer received the same signal from the same sender, or `None` if it does not answer.
    pub fn also_received(&mut self, received: ReceivedSignal) -> Option<bool> {
        let (mut socket, mut reply) = (&self.requests, [0]);
        let query = [received.signal, received.sender].map(i32::to_ne_bytes);
        let mut ask = || socket.write_all(query.as_flattened()).and_then(|()| socket.read_exact(&mut reply));
        self.is_responsive = self.is_responsive && ask().is_ok();
        self.is_responsive.then_some(reply == [1])
    }

    /// Collects the result after the command has ended. Returns `None` if the tracer sends none.
    pub fn finish(mut self) -> Option<TraceResult> {
        let result = self.is_attached.then(|| receive_result(&self.replies).ok()).flatten();
        match &result {
            Some(result) if result.left_running => drop(thread::Builder::new().spawn(move || self.child.wait())),
            _ => self.kill(),
        }
        result
    }

    pub fn kill(mut self) {
        // If we are process 1, we may have reaped the tracer already. If we lack CAP_KILL, it exits by itself when its
        // request socket closes.
        if matches!(self.child.try_wait(), Ok(None)) && self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

/// The main function of the tracer process.
pub fn serve(requests: BorrowedFd<'_>, replies: BorrowedFd<'_>) -> io::Result<()> {
    static HAS_FINISHED: AtomicBool = AtomicBool::new(false);
    let relay = SignalRelay::block_all();
    // The tracer may outlive the command, and must not keep anyone's pipe open then.
    startup::close_inherited_descriptors()?;
    rustix::thread::set_name(NAME)?;
    let (requests, replies) =
        (UnixStream::from(requests.try_clone_to_owned()?), UnixStream::from(replies.try_clone_to_owned()?));
    let job: TraceJob = frame::decode(&requests)?;
    // The tracer keeps one descriptor open for each traced process.
    let hard_limit = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: hard_limit, maximum: hard_limit });
    if let Some(ids) = &job.ids {
        identity::drop_to(ids.uid, ids.gid, &ids.groups)?;
    }
    let view = LiveView::new();
    let accounts = Accounts::load(|path| resolve::read_file(&view, path, account::MAX_ACCOUNT_FILE_BYTES));
    let mut analyzer = TraceAnalyzer::new(EvidenceCollector::new(&job, &view, &accounts));

    let command = Pid::from_raw(frame::decode(&requests)?).ok_or(io::ErrorKind::InvalidInput)?;
    // Signals that arrived before the command existed did not reach the command.
    relay.discard_pending();
    let signal_thread = thread::Builder::new().spawn(move || {
        let _ = answer_signal_queries(&relay, &requests);
        if !HAS_FINISHED.load(SeqCst) {
            std::process::exit(1);
        }
    })?;
    let attached = attach(command);
    send(&replies, &attached.as_ref().map(drop))?;
    let Ok(mut tracer) = attached else {
        let _ = signal_thread.join();
        return Ok(());
    };
    let ending = tracer.find_map(|event| {
        analyzer.handle(&event);
        if let TraceEvent::Ended(thread, ending) = event { (thread == command).then_some(ending) } else { None }
    });
    let result = analyzer.finish(!matches!(ending, Some(ProcessExit::Exited(0))));
    let left_running = tracer.has_tracees();
    // A tracer that stays behind must not belong to the caller's shell job or keep a directory busy.
    let _ = (startup::start_new_session(), std::env::set_current_dir("/"));
    HAS_FINISHED.store(true, SeqCst);
    let sent = send_result(&replies, &TraceResult { left_running, ..result });
    tracer.run_to_end();
    sent
}

/// Sends the causes one at a time, so that neither process holds a second, encoded copy of them all.
pub(super) fn send_result(socket: &UnixStream, result: &TraceResult) -> io::Result<()> {
    send(socket, result)?;
    result.causes.iter().map(Some).chain([None]).try_for_each(|cause| send(socket, &cause))
}

pub(super) fn receive_result(socket: &UnixStream) -> io::Result<TraceResult> {
    // The tracer may be the user's process, so the size limit applies to all its messages together.
    let mut socket = socket.take(frame::MAX_LOCAL_FRAME_BYTES as u64);
    let mut result: TraceResult = frame::decode(&mut socket)?;
    while let Some(cause) = frame::decode(&mut socket)? {
        result.causes.push(cause);
    }
    Ok(result)
}

fn attach(command: Pid) -> Result<Tracer, String> {
    let own = process::getpid().as_raw_pid().to_string();
    if !fs::read_link("/proc/self").is_ok_and(|shown| shown == Path::new(&own)) {
        return Err("/proc shows the processes of another pid namespace".into());
    }
    Tracer::attach(command).map_err(|error| format!("ptrace says \"{}\"", text::error_reason(&error)))
}

/// Tells the parent, for each signal that it asks about, whether that signal from that sender is pending here too.
fn answer_signal_queries(relay: &SignalRelay, mut socket: &UnixStream) -> io::Result<()> {
    let mut query = [[0; 4]; 2];
    loop {
        socket.read_exact(query.as_flattened_mut())?;
        let [signal, sender] = query.map(i32::from_ne_bytes);
        socket.write_all(&[relay.take_pending(signal).is_some_and(|own| own.sender == sender).into()])?;
    }
}
