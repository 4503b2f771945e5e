//! An examination in a worker: the asking end and the answering end.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;

use crate::doctor;
use crate::model::error::{Error, ErrorCode};
use crate::model::name::escape;
use crate::model::text;
use crate::process::worker;
use crate::sys::startup;
use crate::wire::{self, Diagnosis, Examination};

pub use self::worker::ARGUMENT;
pub use super::program::THIS_PROGRAM;

type Reply = Result<Diagnosis, String>;

pub(super) fn examine(program: &Path, job: &Examination) -> Result<Diagnosis, Error> {
    let user = &job.contract.user;
    let failed = |why: String| ErrorCode::WorkerFailed.because(format!("cannot act as {user}: {why}"));
    let ask = || worker::ask(program, &user.ids, &wire::encode(job)?, 2 * wire::MOST_BYTES);
    let reply = ask().map_err(|error| {
        let hint = if error.kind() == io::ErrorKind::NotFound { "; is /proc mounted?" } else { "" };
        failed(format!("the worker {} failed: {}{hint}", escape(program), text::reason(&error)))
    })?;
    match wire::decode::<Reply>(&reply[..]) {
        Ok(reply) => reply.map_err(failed),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(Error { retryable: true, ..failed("the worker ended without an answer; was it killed?".into()) })
        }
        Err(error) => Err(failed(text::reason(&error))),
    }
}

/// The whole life of a worker process. `ids` are its arguments.
pub fn serve(ids: impl Iterator<Item = OsString>, request: impl Read, mut reply: impl Write) -> io::Result<()> {
    if startup::gained_privileges() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let job = worker::begin(ids).and_then(|()| wire::decode(request)).map_err(|error| text::reason(&error));
    let answer: Reply = job.and_then(|job| doctor::examine(&job).map_err(|error| error.message));
    reply.write_all(&wire::encode(&answer)?)?;
    reply.flush()
}
