//! The provider for `adapter:NAME`, where a user's program does `run`, `put` and `get`. See docs/adapters.md.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use boxhome_fs::{escape, text};
use boxhome_protocol::Client;

use super::trouble::{Clock, Kind, Trouble};
use super::{Access, MOST_OUTPUT_BYTES, Provider, Ran, Root};
use crate::relay::seal::MOST_SEALED_BYTES;

/// The version of the adapter interface, which is the first argument of every call.
const VERSION: &str = "1";

struct Adapter {
    program: PathBuf,
    name: String,
    may_wake: bool,
    clock: Clock,
}

pub fn connect(access: &Access, clock: &Clock) -> Box<dyn Provider> {
    let (program, name) = (access.adapter.clone().unwrap_or_default(), access.name.clone());
    Box::new(Adapter { program, name, may_wake: access.may_wake, clock: clock.clone() })
}

/// Classifies the adapter's own exit statuses, which come from sysexits.h. boxhome's commands never use them.
fn meaning(status: i64) -> Option<Kind> {
    Some(match status {
        66 => Kind::Missing,
        69 => Kind::Paused,
        73 => Kind::Full,
        75 => Kind::Passing,
        76 => Kind::Setting,
        77 => Kind::Refused("the adapter's credentials"),
        64..=78 => Kind::Lasting,
        _ => return None,
    })
}

impl Adapter {
    fn call_once(&self, verb: &str, operands: &[&str], input: &[u8], limit: usize) -> Result<Ran, Trouble> {
        let words = [VERSION, verb, &self.name].into_iter().chain(operands.iter().copied()).map(OsStr::new);
        let argv: Vec<_> = [self.program.as_os_str()].into_iter().chain(words).collect();
        let program = escape(&self.program);
        let unstarted = |error| {
            Kind::Setting
                .with(format!("cannot run --adapter {program}: {}; name an executable file", text::reason(&error)))
        };
        let deadline = Some(Instant::now() + self.clock.left()?);
        let (mut client, mut output) =
            (Client::spawn(&argv, program.clone(), deadline).map_err(unstarted)?, Vec::new());
        // If the adapter stops reading, its exit status and standard error say why.
        let given = client.channel.write_all(input).and(client.channel.close_output());
        let read = (&mut client.channel).take(limit as u64 + 1).read_to_end(&mut output);
        if output.len() > limit {
            client.channel.deadline = Some(Instant::now());
            return Err(Kind::Garbled.with(format!("{program} printed over {}", text::bytes(limit as u64))));
        }
        let (status, complaint) = (client.end().map(i64::from), client.channel.complaint());
        let said = format!("{program} says: {complaint}");
        let kind = match (status.and_then(meaning), status) {
            (Some(Kind::Setting), _) => {
                return Err(
                    Kind::Setting.with(format!("the adapter does not know version {VERSION} of the contract ({said})"))
                );
            }
            (Some(kind), _) => kind,
            _ if read.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut) => Kind::Passing,
            (None, None) => Kind::Passing,
            (None, Some(0)) if given.is_err() => Kind::Garbled,
            (None, Some(1..)) if verb != "run" => Kind::Lasting,
            _ => return Ok(Ran { status, output, errors: complaint.into() }),
        };
        let asked = complaint
            .to_lowercase()
            .rsplit_once("retry-after:")
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
        let kind = if kind == Kind::Passing && asked.is_some() { Kind::Limited } else { kind };
        let detail =
            if complaint.is_empty() { format!("`{program} {VERSION} {verb}` failed without a word") } else { said };
        Err(Trouble { retry_after: asked.map(Duration::from_secs), ..kind.with(detail) })
    }

    fn call(&self, verb: &str, operands: &[&str], input: &[u8], limit: usize) -> Result<Ran, Trouble> {
        match self.call_once(verb, operands, input, limit) {
            Err(trouble) if trouble.kind == Kind::Paused && self.may_wake => {
                self.call_once("wake", &[], &[], MOST_OUTPUT_BYTES)?;
                self.call_once(verb, operands, input, limit)
            }
            outcome => outcome,
        }
    }
}

impl Provider for Adapter {
    fn run(&self, argv: &[String], _: bool) -> Result<Ran, Trouble> {
        self.call("run", &argv.iter().map(String::as_str).collect::<Vec<_>>(), &[], MOST_OUTPUT_BYTES)
    }

    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble> {
        self.call("put", &[path], bytes, MOST_OUTPUT_BYTES).map(drop)
    }

    fn get(&self, path: &str) -> Result<Vec<u8>, Trouble> {
        self.call("get", &[path], &[], MOST_SEALED_BYTES).map(|ran| ran.output)
    }

    fn root(&self) -> Root {
        Root::BySudo
    }
}
