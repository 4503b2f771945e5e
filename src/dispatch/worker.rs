//! A job in a worker: the asking end and the answering end.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;

use boxhome_copy::channel_stream::RemoteSink;
use boxhome_copy::{CopyResult, Sink, channel_stream as stream};
use boxhome_diagnose::checks::request::{CheckRequest, Diagnosis};
use boxhome_diagnose::live_check as doctor;
use boxhome_fs::{Account, Error, ErrorCode, escape, text};
use boxhome_privileged::worker;
use boxhome_protocol::{Channel, frame as wire};
use boxhome_sys::startup;
use rustix::process::Pid;
use serde::de::DeserializeOwned;

pub use self::worker::ARGUMENT;
pub use super::program::THIS_PROGRAM;
use crate::wire::{WorkerRequest, WriteRequest};

/// A worker's first message, whatever its job.
type Reply<T> = Result<T, String>;

fn failed(user: &Account, why: &str) -> Error {
    ErrorCode::WorkerFailed.error(format!("cannot act as {user}: {why}"))
}

fn not_started(user: &Account, program: &Path, error: &io::Error) -> Error {
    let hint = if error.kind() == io::ErrorKind::NotFound { "; is /proc mounted?" } else { "" };
    failed(user, &format!("the worker {} failed: {}{hint}", escape(program), text::error_reason(error)))
}

fn reply<T: DeserializeOwned>(user: &Account, from: impl io::Read) -> Result<T, Error> {
    match wire::decode::<Reply<T>>(from) {
        Ok(reply) => reply.map_err(|why| failed(user, &why)),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(failed(user, "the worker ended without an answer; was it killed?").into_retryable())
        }
        Err(error) => Err(failed(user, &text::error_reason(&error))),
    }
}

pub(super) fn check(program: &Path, job: CheckRequest) -> Result<Diagnosis, Error> {
    let user = job.contract.user.clone();
    let ask = || worker::run(program, &user.ids, &wire::encode(&WorkerRequest::Check(job))?, 2 * wire::MAX_BYTES);
    reply(&user, &ask().map_err(|error| not_started(&user, program, &error))?[..])
}

/// Gives `send` a sink that writes as the user. The error is for a destination that could not be opened.
pub(super) fn receive(
    program: &Path,
    request: WriteRequest,
    send: impl FnOnce(&mut dyn Sink) -> CopyResult,
) -> Result<CopyResult, CopyResult> {
    let user = request.contract.user.clone();
    let mut child = worker::spawn(program, &user.ids).map_err(|error| not_started(&user, program, &error))?;
    let (pipes, pid) = (child.stdout.take().zip(child.stdin.take()), Pid::from_child(&child));
    let connect = || {
        let (from, to) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let mut channel = Channel::new(format!("the process that writes as {user}"), from.into(), to.into(), None)?;
        channel.watched_child = Some(pid);
        channel.write_all(&wire::encode(&WorkerRequest::Receive(request))?).map(|()| channel)
    };
    let outcome = connect().map_err(|error| not_started(&user, program, &error).into()).and_then(|mut channel| {
        reply::<Result<(), CopyResult>>(&user, &mut channel)??;
        Ok(send(&mut RemoteSink::new(&mut channel)))
    });
    // It has answered and has nothing left to do, or it is beyond answering.
    if child.kill().is_ok() {
        let _ = child.wait();
    }
    outcome
}

/// The whole life of a worker process. `ids` are its arguments.
pub fn serve(ids: impl Iterator<Item = OsString>, from: BorrowedFd<'_>, to: BorrowedFd<'_>) -> io::Result<()> {
    if startup::gained_privileges() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    // It closes every descriptor but the standard three, so these are copied after it.
    let begun = worker::enter(ids);
    let (from, mut to) = (File::from(from.try_clone_to_owned()?), File::from(to.try_clone_to_owned()?));
    match begun.and_then(|()| wire::decode(&from)) {
        Ok(WorkerRequest::Check(job)) => {
            to.write_all(&wire::encode(&doctor::check_with_probes(&job).map_err(|error| error.message))?)
        }
        Ok(WorkerRequest::Receive(request)) => {
            let opened = request.open();
            to.write_all(&wire::encode(&Reply::Ok(opened.as_ref().map(drop)))?)?;
            if let Ok(mut receiver) = opened {
                stream::serve_sink(&mut Channel::new("root".into(), from.into(), to.into(), None)?, &mut receiver);
            }
            Ok(())
        }
        Err(error) => to.write_all(&wire::encode(&Reply::<()>::Err(text::error_reason(&error)))?),
    }
}
