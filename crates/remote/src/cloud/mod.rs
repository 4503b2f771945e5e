//! Cloud boxes, which offer no byte stream. A provider can only run a command, upload a file and download one.

mod adapter;
mod daytona;
mod e2b;
mod e2b_lifetime;
mod http;
mod line;
mod link;
mod record;
mod session;
mod settings;
mod trouble;
mod upload;
mod vercel;

use std::path::{Path, PathBuf};
use std::thread;

use boxhome_fs::{Error, ErrorCode};
use boxhome_protocol::{Channel, Client};

use self::line::Line;
pub use self::link::{before_first_box, hang_up};
use self::session::Session;
use self::trouble::{Clock, Trouble};
use crate::Route;
use crate::connection::Connection;
use crate::helper::Binary;
use crate::place::{BoxName, Cloud, Scheme};

/// The limit on one command's output, including the provider's encoding of it.
const MOST_OUTPUT_BYTES: usize = 2 << 20;

/// A cloud's API for one box. Each method tries once: the caller knows whether a retry is safe.
trait Provider: Send + Sync {
    fn run(&self, argv: &[String], as_root: bool) -> Result<Ran, Trouble>;
    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble>;
    fn get(&self, path: &str) -> Result<Vec<u8>, Trouble>;
    fn root(&self) -> Root;

    /// Fails if the box is no longer running. This never wakes the box.
    fn look(&self) -> Result<(), Trouble> {
        Ok(())
    }

    /// Removes credentials from text that came from the box or the provider.
    fn redact(&self, text: String) -> String {
        text
    }
}

#[derive(Default)]
struct Ran {
    /// `None` if the command was killed.
    status: Option<i64>,
    output: Vec<u8>,
    errors: Vec<u8>,
}

/// How a command can be run as root.
#[derive(PartialEq, Eq)]
enum Root {
    Never,
    BySudo,
    /// Through sudo, or else by asking the provider, once the box has reported its default user.
    OnRequest,
    /// The provider is asked to run commands as root. The value is the box's default user.
    InPlaceOf(String),
}

/// Identifies one cloud box.
pub struct Access {
    cloud: Cloud,
    name: String,
    adapter: Option<PathBuf>,
    may_wake: bool,
}

impl Access {
    /// Returns `None` for a box that is not in a cloud.
    pub(super) fn new(name: &BoxName, connection: &Connection) -> Result<Option<Self>, Error> {
        let Scheme::Cloud(cloud) = name.scheme else { return Ok(None) };
        let adapter = connection.adapter.clone().filter(|_| cloud == Cloud::Adapter);
        if cloud == Cloud::Adapter && adapter.is_none() {
            return Err(
                ErrorCode::Usage.because(format!("{name} needs --adapter PROGRAM, the program that reaches it"))
            );
        }
        // In a URL, `.` or `..` would name another resource.
        if cloud != Cloud::Adapter && name.name.bytes().all(|byte| byte == b'.') {
            return Err(ErrorCode::Usage.because(format!("{name} names no box; give the id that its provider shows")));
        }
        Ok(Some(Self { cloud, name: name.name.clone(), adapter, may_wake: connection.wake }))
    }

    pub(super) fn adapter(&self) -> Option<&Path> {
        self.adapter.as_deref()
    }

    fn connect(&self, clock: &Clock) -> Result<Box<dyn Provider>, Trouble> {
        match self.cloud {
            Cloud::E2b => e2b::connect(self, clock),
            Cloud::Daytona => daytona::connect(self, clock),
            Cloud::Vercel => vercel::connect(self, clock),
            Cloud::Adapter => Ok(adapter::connect(self, clock)),
        }
    }
}

/// Starts a helper and sends it `request`. Returns the client, and whether the helper runs under sudo.
pub fn open(route: &Route, access: &Access, binary: &Binary, errand: Vec<u8>) -> Result<(Client, bool), Error> {
    let clock = Clock::new(route.deadline);
    let provider = thread::scope(|scope| {
        // Hash the binary while the box is looked up. If the thread cannot start, it is hashed later.
        let _ = thread::Builder::new().spawn_scoped(scope, || binary.load().is_ok());
        access.connect(&clock)
    });
    let (line, is_under_sudo) = provider
        .and_then(|provider| Session::new(provider, clock, binary, route.no_root))
        .and_then(|session| Line::open(session, route.name.clone(), binary, errand))
        .map_err(|trouble| trouble.about(&route.name))?;
    let mut channel = Channel::through(route.name.to_string(), Box::new(line));
    channel.deadline = route.deadline;
    Ok((Client::over(channel), is_under_sudo))
}
