//! Reaches a box through the user's own client, such as `docker` or `ssh`, with its configuration and credentials. A
//! transport only carries bytes.
//!
//! The only command that a transport runs is `/bin/sh` or the path of a boxhome. Scripts and file names go through
//! standard input, so it does not matter whether the client passes on an argv or joins it for a shell.
//!
//! A cloud offers no byte stream, so [`cloud`] and [`relay`] build one out of API requests.

mod binary;
pub mod cloud;
mod connection;
mod engine;
pub mod helper;
pub mod kubernetes;
pub mod location;
mod login;
mod prefix;
pub mod relay;
pub mod shell;
mod ssh;
pub mod tar;

use std::path::Path;
use std::time::Instant;

use boxhome_fs::{Error, ErrorCode, escape, quote};
use boxhome_protocol::Client;

pub use self::connection::Connection;
pub use self::login::Login;
use crate::location::{BoxName, Scheme};

/// How one kind of client is told to run a command in a box.
trait Transport: Send + Sync {
    /// The arguments between the client's name and the command. `user` is given only if [`Self::can_choose_user`].
    fn arguments(&self, user: Option<&str>) -> Vec<String>;

    /// Tells from the client's exit status and standard error why it did not reach the box, if that is the case.
    fn connect_failure(&self, status: Option<i32>, stderr: &str) -> Option<ConnectFailure>;

    fn can_choose_user(&self) -> bool {
        false
    }

    /// The client arguments that look up the box's default user, and the parser for their output.
    fn login_query(&self) -> Option<(Vec<String>, LoginParser)> {
        None
    }
}

type LoginParser = fn(&[u8]) -> Option<Login>;

enum ConnectFailure {
    Missing,
    Stopped,
    Paused,
    Unreachable,
}

/// Everything that is needed to connect to one box.
pub struct Route {
    pub name: BoxName,
    pub no_root: bool,
    /// The `--rsh` value, if it applies to this box.
    pub rsh: Option<String>,
    /// Set for a cloud box, for which `client` and `transport` are not used.
    pub cloud: Option<cloud::CloudTarget>,
    client: Vec<String>,
    transport: Box<dyn Transport>,
    deadline: Option<Instant>,
}

/// The client's program and its first arguments: the words of `rsh`, or else the scheme's default client.
pub fn client_for(scheme: Scheme, rsh: Option<&str>) -> Result<Vec<String>, Error> {
    let default = match scheme {
        Scheme::Docker => Some("docker"),
        Scheme::Podman => Some("podman"),
        Scheme::Ssh => Some("ssh"),
        Scheme::Kubernetes => Some("kubectl"),
        Scheme::Command | Scheme::Cloud(_) => None,
    };
    let no_prefix = || ErrorCode::Usage.error("a cmd: box needs --rsh PREFIX, which is run as `PREFIX NAME COMMAND…`");
    let line = rsh.or(default).ok_or_else(no_prefix)?;
    shlex::split(line).filter(|words| !words.is_empty()).ok_or_else(|| {
        ErrorCode::Usage.error(format!("--rsh `{}` is empty, or has a quote that is not closed", escape(line)))
    })
}

impl Route {
    /// `all` lists the request's boxes. If any is a `cmd:` box, `--rsh` applies only to those.
    pub fn new(name: &BoxName, connection: &Connection, all: &[BoxName]) -> Result<Self, Error> {
        let cloud = cloud::CloudTarget::new(name, connection)?;
        let is_for_others = !name.is_command() && all.iter().any(BoxName::is_command);
        let rsh = connection.rsh.clone().filter(|_| !is_for_others && cloud.is_none());
        let transport: Box<dyn Transport> = match name.scheme {
            Scheme::Docker | Scheme::Podman => Box::new(engine::EngineTransport(name.name.clone())),
            Scheme::Ssh => Box::new(ssh::SshTransport(name.name.clone())),
            Scheme::Kubernetes => Box::new(kubernetes::PodTransport::parse(&name.name)?),
            Scheme::Command | Scheme::Cloud(_) => Box::new(prefix::PrefixTransport(name.name.clone())),
        };
        let client = if cloud.is_some() { Vec::new() } else { client_for(name.scheme, rsh.as_deref())? };
        Ok(Self { name: name.clone(), no_root: connection.no_root, rsh, cloud, client, transport, deadline: None })
    }

    /// Whether the box is reached through a client process, and not through a cloud API.
    pub fn is_pipe(&self) -> bool {
        self.cloud.is_none()
    }

    pub fn adapter(&self) -> Option<&Path> {
        self.cloud.as_ref()?.adapter()
    }

    /// Starts the clock for `--timeout`.
    pub fn start_timeout(&mut self, connection: &Connection) {
        self.deadline = connection.timeout.and_then(|time| Instant::now().checked_add(time));
    }

    /// When `--timeout` expires.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Replaces the client's name with the path that `find` returns, unless it is a path already.
    pub fn resolve_client(&mut self, find: impl FnOnce(&str) -> Option<String>) -> Result<(), Error> {
        let Some(program) = self.client.first_mut().filter(|program| !program.contains('/')) else { return Ok(()) };
        *program = find(program).ok_or_else(|| {
            ErrorCode::Unreachable.error(format!(
                "cannot reach {}: cannot run {}: it is not on PATH, outside the workspace; install it, or name it with --rsh",
                self.name,
                escape(&*program)
            ))
        })?;
        Ok(())
    }

    pub fn can_choose_user(&self) -> bool {
        self.transport.can_choose_user()
    }

    /// The argv that runs `command` in the box. Its words must need no quoting, as the client may pass them to a shell.
    pub fn argv(&self, user: Option<&str>, command: &[&str]) -> Vec<String> {
        let arguments = self.transport.arguments(user.filter(|_| self.can_choose_user()));
        self.client.iter().cloned().chain(arguments).chain(command.iter().map(|&word| word.into())).collect()
    }

    fn start(&self, user: Option<&str>, command: &[&str]) -> Result<Client, Error> {
        if !self.is_pipe() {
            return Err(helper::missing(self, "a cloud box has no pipe to its shell"));
        }
        Client::start(&self.argv(user, command), self.name.to_string(), self.deadline)
    }

    /// Starts looking up the box's default user. The returned function waits for the result, so other work can overlap.
    pub fn query_login(&self) -> impl FnOnce() -> Result<Login, Error> + use<> {
        let start = |(arguments, read): (Vec<String>, LoginParser)| {
            (Client::start(&[self.client.clone(), arguments].concat(), self.name.to_string(), self.deadline), read)
        };
        let (query, name) = (self.transport.login_query().map(start), self.name.to_string());
        move || {
            let Some((client, read)) = query else { return Ok(Login::Same) };
            let unknown =
                || ErrorCode::Unreachable.error(format!("cannot tell from `inspect` who the user of {name} is"));
            read(&client?.output()?).ok_or_else(unknown)
        }
    }

    fn unreachable(&self, status: Option<i32>, stderr: &str) -> Error {
        let (name, client) = (&self.name, escape(&self.client[0]));
        let details = match (stderr, status) {
            ("", Some(status)) => format!("{client} exited {status} without a word"),
            ("", None) => format!("{client} was killed"),
            _ => format!("{client} says: {stderr}"),
        };
        let failed = |why: &str| format!("cannot reach {name}: {why} ({details})");
        match self.transport.connect_failure(status, stderr) {
            Some(ConnectFailure::Missing) => {
                ErrorCode::Unreachable.error(failed("it is missing, as there is no such box; check its name"))
            }
            Some(ConnectFailure::Stopped) => {
                ErrorCode::Unreachable.error(failed("it is stopped, and not running; start it"))
            }
            Some(ConnectFailure::Paused) => ErrorCode::Unreachable.error(failed("it is paused; resume it")),
            Some(ConnectFailure::Unreachable) | None => {
                let is_needed = |word: &&String| !word.starts_with("--env=") && !word.starts_with("--workdir=");
                let line: Vec<_> = self.argv(None, &["true"]).iter().filter(is_needed).map(quote).collect();
                ErrorCode::Unreachable
                    .retryable_error(format!("cannot reach {name}: {details}; see that `{}` works", line.join(" ")))
            }
        }
    }
}
