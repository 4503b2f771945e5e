//! The provider for `adapter:NAME`, where a user's program does `run`, `put` and `get`. See docs/adapters.md.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use boxhome_fs::{escape, text};
use boxhome_protocol::Client;

use super::request_error::{Deadline, ErrorClass, RequestError};
use super::{CloudOutput, CloudTarget, MAX_OUTPUT_BYTES, Provider, RootAccess};
use crate::relay::cipher::MAX_SEALED_BYTES;

/// The version of the adapter interface, which is the first argument of every call.
const VERSION: &str = "1";

struct AdapterProvider {
    program: PathBuf,
    name: String,
    may_wake: bool,
    deadline: Deadline,
}

pub fn connect(target: &CloudTarget, deadline: &Deadline) -> Box<dyn Provider> {
    let (program, name) = (target.adapter.clone().unwrap_or_default(), target.name.clone());
    Box::new(AdapterProvider { program, name, may_wake: target.may_wake, deadline: deadline.clone() })
}

/// Classifies the adapter's own exit statuses, which come from sysexits.h. boxhome's commands never use them.
fn classify_status(status: i64) -> Option<ErrorClass> {
    Some(match status {
        66 => ErrorClass::Missing,
        69 => ErrorClass::Paused,
        73 => ErrorClass::Full,
        75 => ErrorClass::Transient,
        76 => ErrorClass::BadSetting,
        77 => ErrorClass::Refused("the adapter's credentials"),
        64..=78 => ErrorClass::Permanent,
        _ => return None,
    })
}

impl AdapterProvider {
    fn call_once(
        &self,
        verb: &str,
        operands: &[&str],
        input: &[u8],
        limit: usize,
    ) -> Result<CloudOutput, RequestError> {
        let words = [VERSION, verb, &self.name].into_iter().chain(operands.iter().copied()).map(OsStr::new);
        let argv: Vec<_> = [self.program.as_os_str()].into_iter().chain(words).collect();
        let program = escape(&self.program);
        let spawn_error = |error| {
            ErrorClass::BadSetting.with(format!(
                "cannot run --adapter {program}: {}; name an executable file",
                text::error_reason(&error)
            ))
        };
        let deadline = Some(Instant::now() + self.deadline.remaining()?);
        let (mut client, mut output) =
            (Client::spawn(&argv, program.clone(), deadline).map_err(spawn_error)?, Vec::new());
        // If the adapter stops reading, its exit status and standard error say why.
        let written = client.channel.write_all(input).and(client.channel.close_output());
        let read = (&mut client.channel).take(limit as u64 + 1).read_to_end(&mut output);
        if output.len() > limit {
            client.channel.deadline = Some(Instant::now());
            return Err(ErrorClass::BadReply.with(format!("{program} printed over {}", text::byte_size(limit as u64))));
        }
        let (status, stderr) = (client.finish().map(i64::from), client.channel.stderr_summary());
        let details = format!("{program} says: {stderr}");
        let kind = match (status.and_then(classify_status), status) {
            (Some(ErrorClass::BadSetting), _) => {
                return Err(ErrorClass::BadSetting
                    .with(format!("the adapter does not know version {VERSION} of the contract ({details})")));
            }
            (Some(kind), _) => kind,
            _ if read.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) => ErrorClass::Transient,
            (None, None) => ErrorClass::Transient,
            (None, Some(0)) if written.is_err() => ErrorClass::BadReply,
            (None, Some(1..)) if verb != "run" => ErrorClass::Permanent,
            _ => return Ok(CloudOutput { status, stdout: output, stderr: stderr.into() }),
        };
        let retry_after = stderr
            .to_lowercase()
            .rsplit_once("retry-after:")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        let kind = if kind == ErrorClass::Transient && retry_after.is_some() { ErrorClass::RateLimited } else { kind };
        let detail =
            if stderr.is_empty() { format!("`{program} {VERSION} {verb}` failed without a word") } else { details };
        Err(RequestError { retry_after: retry_after.map(Duration::from_secs), ..kind.with(detail) })
    }

    fn call(&self, verb: &str, operands: &[&str], input: &[u8], limit: usize) -> Result<CloudOutput, RequestError> {
        match self.call_once(verb, operands, input, limit) {
            Err(error) if error.class == ErrorClass::Paused && self.may_wake => {
                self.call_once("wake", &[], &[], MAX_OUTPUT_BYTES)?;
                self.call_once(verb, operands, input, limit)
            }
            outcome => outcome,
        }
    }
}

impl Provider for AdapterProvider {
    fn run(&self, argv: &[String], _: bool) -> Result<CloudOutput, RequestError> {
        self.call("run", &argv.iter().map(String::as_str).collect::<Vec<_>>(), &[], MAX_OUTPUT_BYTES)
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), RequestError> {
        self.call("put", &[path], bytes, MAX_OUTPUT_BYTES).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>, RequestError> {
        self.call("get", &[path], &[], MAX_SEALED_BYTES).map(|ran| ran.stdout)
    }

    fn root_access(&self) -> RootAccess {
        RootAccess::BySudo
    }
}
