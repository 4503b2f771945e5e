//! The commands that the host runs in one session: finding or uploading a boxhome, calling the relay, and closing.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use super::completion::Completion;
use super::connection::{CloudCommand, CloudConnection, QUICK_CLEANUP_TIMEOUT};
use super::request_error::{Deadline, ErrorClass, RequestError, mentions_full_disk};
use super::upload::Uploader;
use super::{Provider, RootAccess};
use crate::helper::HelperBinary;
use crate::relay::scratch::{self, CHUNK_BYTES, INBOX, PARENT_DIRS};
use crate::relay::{self, AnswerStatus, IDLE_TIMEOUT, OpenRequest, RelayHello, RelayRequest, RelayStep, cipher};
use crate::shell;
use boxhome_protocol::ProcessRole;

const STEPS: &str = include_str!("../scripts/cloud.sh");
/// The time allowed for removing the scratch files after a session that succeeded.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(20);

pub struct CloudSession {
    connection: Arc<CloudConnection>,
    uploader: Uploader,
    id: u128,
    /// The bootstrap script, which finds a boxhome. It is used until the relay reports the argv for `caller`.
    script: String,
    caller: Option<Vec<String>>,
    dir: String,
    root: RootAccess,
    /// The name of the directory for the parts of an uploaded binary, and the names of the parts.
    upload_dir: String,
    parts: Vec<String>,
    allows_inline: bool,
    has_failed: bool,
    /// This is wall-clock time, because that advances while this machine sleeps.
    last_contact: SystemTime,
}

fn unexpected_reply() -> RequestError {
    ErrorClass::Permanent.with("it answered out of turn")
}

impl CloudSession {
    pub fn new(
        provider: Box<dyn Provider>,
        deadline: Deadline,
        binary: &HelperBinary,
        no_root: bool,
    ) -> Result<Self, RequestError> {
        Ok(Self {
            root: if no_root { RootAccess::Never } else { provider.root_access() },
            connection: CloudConnection::new(provider, deadline),
            uploader: Uploader::default(),
            id: cipher::random()?,
            script: shell::prelude(false) + &binary.script(STEPS),
            caller: None,
            dir: String::new(),
            upload_dir: scratch::dir_name(cipher::random()?),
            parts: Vec::new(),
            allows_inline: true,
            has_failed: false,
            last_contact: SystemTime::now(),
        })
    }

    /// Starts the relay, after uploading a boxhome if the box has none.
    pub fn open(
        &mut self,
        binary: &HelperBinary,
        mut open_request: OpenRequest,
    ) -> Result<(RelayHello, AnswerStatus), RequestError> {
        loop {
            open_request.login = if let RootAccess::Granted(user) = &self.root { Some(user.clone()) } else { None };
            let may_lack_root = open_request.login.is_some() && self.parts.is_empty();
            let (line, output) = match self.run(RelayStep::Open(Box::new(open_request.clone()))) {
                Ok(Completion::Reply(reply)) => match (*reply)? {
                    (Some(hello), news) => return self.accept_hello(&hello).map(|()| (hello, news)),
                    (None, _) => continue,
                },
                Ok(Completion::Script(line, output)) => (line, output),
                // The box or the key does not allow root, so try sudo.
                Err(RequestError {
                    class: ErrorClass::Permanent | ErrorClass::NoHelper | ErrorClass::Refused(_),
                    ..
                }) if may_lack_root => {
                    (self.root, self.has_failed) = (RootAccess::BySudo, false);
                    continue;
                }
                Err(error) => return Err(error),
            };
            match (line.0.as_str(), line.rest()) {
                ("no-sudo", uid) if self.root == RootAccess::OnRequest => self.root = RootAccess::Granted(uid),
                ("send", request) if self.parts.is_empty() => {
                    let request = request.split_once(' ').filter(|(place, _)| PARENT_DIRS.contains(place));
                    let (place, machine) = request.ok_or(ErrorClass::Permanent.with("it answered out of turn"))?;
                    self.upload_binary(binary.bytes(machine), place)?;
                }
                _ => {
                    // The script has removed any parts, and has started nothing.
                    self.connection.set_cleanup(None);
                    return Err(match mentions_full_disk(&output) {
                        true => ErrorClass::Full.with(output),
                        false => ErrorClass::NoHelper.with(binary.failure_reason(&line, &output)),
                    });
                }
            }
        }
    }

    fn upload_binary(&mut self, binary: &[u8], place: &str) -> Result<(), RequestError> {
        for part in binary.chunks(CHUNK_BYTES) {
            // A file API follows symlinks, so use a name that no command line has shown yet.
            let name = format!("{:032x}", cipher::random()?);
            let put = self.uploader.put(
                &self.connection,
                &format!("{place}/{}/{INBOX}/{name}", self.upload_dir),
                part,
                false,
            );
            let pieces = self.record_contact(put)?;
            self.parts.extend((0..pieces).map(|index| scratch::piece_name(&name, index)));
        }
        Ok(())
    }

    fn accept_hello(
        &mut self,
        RelayHello { parent: place, program, sudo, .. }: &RelayHello,
    ) -> Result<(), RequestError> {
        let place = PARENT_DIRS.get(*place).ok_or_else(unexpected_reply)?;
        // sudo is only known to allow the shell.
        let sudo = sudo.iter().flat_map(|sudo| [sudo, "-n", "/bin/sh", "-c", r#"exec "$@""#, "sh"]);
        self.caller = Some(sudo.chain([program, ProcessRole::Relay.argument()]).map(Into::into).collect());
        self.dir = format!("{place}/{}", scratch::dir_name(self.id));
        self.connection.set_cleanup(Some(self.command(RelayStep::Close)));
        Ok(())
    }

    /// Allows `time` for the final steps, even if the deadline has passed.
    pub fn extend_deadline(&mut self, time: Duration) {
        self.has_failed |= self.connection.deadline.remaining().is_err();
        self.connection.deadline.reset(time);
    }

    pub fn wait(&mut self, sent: u64, last: Option<Vec<u8>>, wanted: u64) -> Result<AnswerStatus, RequestError> {
        match self.run(RelayStep::Wait { sent, last, wanted })? {
            Completion::Reply(reply) => Ok((*reply)?.1),
            Completion::Script(..) => Err(unexpected_reply()),
        }
    }

    /// Uploads a chunk. `is_behind` says that earlier chunks may still be taking up space in the box.
    pub fn put(&mut self, name: &str, bytes: &[u8], is_behind: bool) -> Result<(), RequestError> {
        // Once the relay has timed out, anyone can create a directory with the mailbox's name.
        if self.last_contact.elapsed().is_ok_and(|idle| idle > IDLE_TIMEOUT * 2 / 3) {
            return Err(ErrorClass::RelayEnded.with("there was nothing to send for too long"));
        }
        let put = self.uploader.put(&self.connection, &format!("{}/{INBOX}/{name}", self.dir), bytes, is_behind);
        self.record_contact(put).map(drop)
    }

    /// Downloads an answer, or returns `None` if it is not stored yet. If `read` rejects it, it is downloaded again.
    pub fn get<T>(&mut self, number: u64, read: impl Fn(Vec<u8>) -> Option<T>) -> Result<Option<T>, RequestError> {
        let path = format!("{}/{}", self.dir, scratch::answer_name(number));
        let result = self.connection.retry(|provider| match provider.get(&path) {
            Ok(bytes) => read(bytes).map(Some).ok_or(ErrorClass::BadReply.with("a chunk was cut or changed")),
            Err(error) if error.class == ErrorClass::Missing => Ok(None),
            Err(error) => Err(error),
        });
        self.record_contact(result)
    }

    fn record_contact<T>(&mut self, outcome: Result<T, RequestError>) -> Result<T, RequestError> {
        (self.last_contact, self.has_failed) = (SystemTime::now(), outcome.is_err());
        outcome
    }

    fn command(&self, step: RelayStep) -> CloudCommand {
        let (is_last, as_root) = (matches!(step, RelayStep::Close), matches!(self.root, RootAccess::Granted(_)));
        let request =
            relay::encode_word(&RelayRequest { session_id: self.id, allows_inline: self.allows_inline, step });
        if let Some(caller) = &self.caller {
            return CloudCommand { argv: [caller, &[request][..]].concat(), as_root };
        }
        let root = match self.root {
            RootAccess::Never => "no",
            RootAccess::OnRequest => "on-request",
            RootAccess::BySudo | RootAccess::Granted(_) => "by-sudo",
        };
        let (upload_dir, parts, steps) = (&self.upload_dir, self.parts.join(" "), &self.script);
        let script =
            format!("order={request} is_last={is_last} root={root} dock={upload_dir} parts='{parts}'\n{steps}");
        let argv = ["/bin/sh", "-c", r#"script=$1; shift; eval "$script""#, "sh", &script];
        CloudCommand { argv: argv.map(Into::into).into(), as_root }
    }

    fn run(&mut self, step: RelayStep) -> Result<Completion, RequestError> {
        self.connection.set_cleanup(Some(self.command(RelayStep::Close)));
        let completion = Arc::clone(&self.connection).retry(|provider| {
            // A provider that truncates long output can still carry a short reply, so stop asking for inline answers.
            self.command(step.clone())
                .run(provider)
                .inspect_err(|error| self.allows_inline &= error.class != ErrorClass::BadReply)
        });
        self.record_contact(completion)
    }
}

impl Drop for CloudSession {
    fn drop(&mut self) {
        self.connection.close(if self.has_failed || self.connection.deadline.remaining().is_err() {
            QUICK_CLEANUP_TIMEOUT
        } else {
            CLEANUP_TIMEOUT
        });
    }
}
