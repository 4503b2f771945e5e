//! Cloud boxes, which offer no byte stream. A provider can only run a command, upload a file and download one.

mod adapter;
mod completion;
mod connection;
mod daytona;
mod e2b;
mod e2b_lifetime;
mod http;
mod request_error;
mod session;
mod settings;
mod stream;
mod upload;
mod vercel;

use std::path::{Path, PathBuf};
use std::thread;

use boxhome_fs::{Error, ErrorCode};
use boxhome_protocol::{Channel, Client};

pub use self::connection::{before_first_box, shut_down};
use self::request_error::{Deadline, RequestError};
use self::session::CloudSession;
use self::stream::CloudStream;
use crate::Route;
use crate::connection::Connection;
use crate::helper::HelperBinary;
use crate::location::{BoxName, Cloud, Scheme};

/// The limit on one command's output, including the provider's encoding of it.
const MAX_OUTPUT_BYTES: usize = 2 << 20;

/// A cloud's API for one box. Each method tries once: the caller knows whether a retry is safe.
trait Provider: Send + Sync {
    fn run(&self, argv: &[String], as_root: bool) -> Result<CloudOutput, RequestError>;
    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), RequestError>;
    fn get(&self, path: &str) -> Result<Vec<u8>, RequestError>;
    fn root_access(&self) -> RootAccess;

    /// Fails if the box is no longer running. This never wakes the box.
    fn check_running(&self) -> Result<(), RequestError> {
        Ok(())
    }

    /// Removes credentials from text that came from the box or the provider.
    fn redact(&self, text: String) -> String {
        text
    }
}

#[derive(Default)]
struct CloudOutput {
    /// `None` if the command was killed.
    status: Option<i64>,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

/// How a command can be run as root.
#[derive(PartialEq, Eq)]
enum RootAccess {
    Never,
    BySudo,
    /// Through sudo, or else by asking the provider, once the box has reported its default user.
    OnRequest,
    /// The provider is asked to run commands as root. The value is the box's default user.
    Granted(String),
}

/// Identifies one cloud box.
pub struct CloudTarget {
    cloud: Cloud,
    name: String,
    adapter: Option<PathBuf>,
    may_wake: bool,
}

impl CloudTarget {
    /// Returns `None` for a box that is not in a cloud.
    pub(super) fn new(name: &BoxName, connection: &Connection) -> Result<Option<Self>, Error> {
        let Scheme::Cloud(cloud) = name.scheme else { return Ok(None) };
        let adapter = connection.adapter.clone().filter(|_| cloud == Cloud::Adapter);
        if cloud == Cloud::Adapter && adapter.is_none() {
            return Err(ErrorCode::Usage.error(format!("{name} needs --adapter PROGRAM, the program that reaches it")));
        }
        // In a URL, `.` or `..` would name another resource.
        if cloud != Cloud::Adapter && name.name.bytes().all(|byte| byte == b'.') {
            return Err(ErrorCode::Usage.error(format!("{name} names no box; give the id that its provider shows")));
        }
        Ok(Some(Self { cloud, name: name.name.clone(), adapter, may_wake: connection.wake }))
    }

    pub(super) fn adapter(&self) -> Option<&Path> {
        self.adapter.as_deref()
    }

    fn connect(&self, deadline: &Deadline) -> Result<Box<dyn Provider>, RequestError> {
        match self.cloud {
            Cloud::E2b => e2b::connect(self, deadline),
            Cloud::Daytona => daytona::connect(self, deadline),
            Cloud::Vercel => vercel::connect(self, deadline),
            Cloud::Adapter => Ok(adapter::connect(self, deadline)),
        }
    }
}

/// Starts a helper and sends it `request`. Returns the client, and whether the helper runs under sudo.
pub fn open(
    route: &Route,
    target: &CloudTarget,
    binary: &HelperBinary,
    request: Vec<u8>,
) -> Result<(Client, bool), Error> {
    let deadline = Deadline::new(route.deadline);
    let provider = thread::scope(|scope| {
        // Hash the binary while the box is looked up. If the thread cannot start, it is hashed later.
        let _ = thread::Builder::new().spawn_scoped(scope, || binary.load().is_ok());
        target.connect(&deadline)
    });
    let (stream, is_under_sudo) = provider
        .and_then(|provider| CloudSession::new(provider, deadline, binary, route.no_root))
        .and_then(|session| CloudStream::open(session, route.name.clone(), binary, request))
        .map_err(|error| error.to_error(&route.name))?;
    let mut channel = Channel::half_duplex(route.name.to_string(), Box::new(stream));
    channel.deadline = route.deadline;
    Ok((Client::from_channel(channel), is_under_sudo))
}
