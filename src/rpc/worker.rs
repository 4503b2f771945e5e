//! Both ends of a worker: a second boxhome that root starts to do one job as the user.
//!
//! A worker drops to the user before it reads its request. It speaks the same frames as a helper, over its standard input
//! and output.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::process::{Child, Stdio};

use boxhome_copy::{CopyReceiver, CopyResult, CopyRules, Placement, RemoteSink, Sink, channel_stream};
use boxhome_diagnose::checks::request::{CheckDepth, CheckRequest, Diagnosis};
use boxhome_diagnose::copy_failures::explainer;
use boxhome_diagnose::live_check;
use boxhome_diagnose::prober::Confinement;
use boxhome_fs::{Account, Error, ErrorCode, escape, text};
use boxhome_privileged::contract::Contract;
use boxhome_protocol::{Channel, ProcessRole, WatchedChild, frame};
use boxhome_sys::signals::DeferredSignals;
use rustix::process::Pid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::program;
use super::session::Session;

#[derive(Debug, Serialize, Deserialize)]
enum WorkerRequest {
    Check(CheckRequest),
    /// The entries of a copy follow, once the worker has replied that the destination is open.
    Receive(WriteRequest),
}

/// Where and how to write the entries of a copy.
#[derive(Debug, Serialize, Deserialize)]
pub struct WriteRequest {
    pub contract: Contract,
    pub confinement: Confinement,
    pub placement: Placement,
    pub rules: CopyRules,
}

impl WriteRequest {
    /// Opens the writer. This process must be the contract's user.
    pub fn open(self) -> Result<CopyReceiver, CopyResult> {
        CopyReceiver::open(&self.contract, self.placement, self.rules, explainer(&self.contract, &self.confinement))
    }
}

/// A worker's first message. The error says why it could not drop to the user or do the job.
type Reply<T> = Result<T, String>;

impl Session<'_> {
    /// Checks a contract as its user: in this process if it is that user, and otherwise in a worker.
    pub fn check(&self, contract: &Contract, depth: CheckDepth) -> Result<Diagnosis, Error> {
        self.run_check(self.check_request(contract, depth))
    }

    /// Like [`Self::check`], for a request that the caller has added to.
    pub fn run_check(&self, request: CheckRequest) -> Result<Diagnosis, Error> {
        let user = request.contract.user.clone();
        if self.caller.uid == user.ids.uid {
            return live_check::check_with_probes(&request);
        }
        // A signal that would end this process goes to the worker first, so that it can remove its scratch files.
        let signals = DeferredSignals::begin();
        let mut worker = Worker::start(self, &user, Box::new(signals.pending_check()))?;
        let diagnosis = worker.ask(&WorkerRequest::Check(request))?;
        // A worker's standard output closes only when it exits. One read is enough to see that, and is bounded.
        worker.has_exited = matches!(worker.channel.read(&mut [0]), Ok(0));
        Ok(diagnosis)
    }

    /// Calls `send` with a sink that a worker writes as the user. An error means that the destination could not be
    /// opened.
    pub fn write_in_worker(
        &self,
        request: WriteRequest,
        send: impl FnOnce(&mut dyn Sink) -> CopyResult,
    ) -> Result<CopyResult, CopyResult> {
        let mut worker = Worker::start(self, &self.loaded.contract.user, Box::new(|| false))?;
        worker.ask::<Result<(), CopyResult>>(&WorkerRequest::Receive(request))??;
        Ok(send(&mut RemoteSink::new(&mut worker.channel)))
    }
}

/// Root's end of a running worker. Dropping it ends the worker.
struct Worker<'a> {
    user: &'a Account,
    child: Child,
    channel: Channel,
    has_exited: bool,
}

impl<'a> Worker<'a> {
    fn start(
        session: &Session<'_>,
        user: &'a Account,
        must_terminate: Box<dyn Fn() -> bool + Send>,
    ) -> Result<Self, Error> {
        let program = program::for_worker(session)?;
        let ids = [user.ids.uid.0, user.ids.gid.0].into_iter().chain(user.ids.groups.iter().map(|gid| gid.0));
        let mut command = ProcessRole::Worker.command(&program);
        command.args(ids.map(|id| id.to_string())).env_clear().current_dir("/");
        let spawn = || {
            let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
            let (from, to) = child.stdout.take().zip(child.stdin.take()).ok_or(io::ErrorKind::BrokenPipe)?;
            let watched = WatchedChild { pid: Pid::from_child(&child), must_terminate };
            let mut worker = Self { user, child, channel: Channel::default(), has_exited: false };
            worker.channel = Channel::new(format!("the process that writes as {user}"), from.into(), to.into(), None)?;
            worker.channel.watched_child = Some(watched);
            Ok(worker)
        };
        spawn().map_err(|error: io::Error| {
            let hint = if error.kind() == io::ErrorKind::NotFound { "; is /proc mounted?" } else { "" };
            failed(user, &format!("the worker {} failed: {}{hint}", escape(&program), text::error_reason(&error)))
        })
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &WorkerRequest) -> Result<T, Error> {
        self.channel.queue_greeting();
        // A worker that could not drop does not read its request, and says why in its reply.
        let sent = match self.channel.send_now(request) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            sent => sent,
        };
        match sent.and_then(|()| frame::decode::<Reply<T>>(&mut self.channel)) {
            Ok(reply) => reply.map_err(|why| failed(self.user, &why)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(failed(self.user, "the worker ended without an answer; was it killed?").into_retryable())
            }
            Err(error) => Err(failed(self.user, &text::error_reason(&error))),
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        // Without CAP_KILL a stopped worker cannot be killed. It is then left behind, because a wait would hang.
        if self.has_exited || self.child.kill().is_ok() {
            let _ = self.child.wait();
        }
    }
}

fn failed(user: &Account, why: &str) -> Error {
    ErrorCode::WorkerFailed.error(format!("cannot act as {user}: {why}"))
}

/// The main function of a worker. `ids` are its arguments.
pub fn serve(ids: &[OsString], from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    // This closes every descriptor but the standard three, so those are duplicated afterwards.
    let dropped = boxhome_privileged::worker::enter(ids);
    let mut channel = Channel::new("root".into(), from.try_clone_to_owned()?, to.try_clone_to_owned()?, None)?;
    let request = dropped.and_then(|()| frame::decode(&mut channel));
    channel.queue_greeting();
    match request {
        Ok(WorkerRequest::Check(request)) => {
            channel.send_now(&live_check::check_with_probes(&request).map_err(|error| error.message))
        }
        Ok(WorkerRequest::Receive(request)) => {
            let opened = request.open();
            channel.send_now(&Reply::Ok(opened.as_ref().map(drop)))?;
            if let Ok(mut receiver) = opened {
                channel_stream::serve_sink(&mut channel, &mut receiver);
            }
            Ok(())
        }
        Err(error) => channel.send_now(&Reply::<()>::Err(text::error_reason(&error))),
    }
}
