//! Boxes that have no pipe. A provider runs a command, stores a file and fetches one, and knows nothing else.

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

/// For all that one command prints, with the provider's wrapping.
const MOST_OUTPUT_BYTES: usize = 2 << 20;

/// Each verb is tried once. Whoever calls it knows whether it may be tried again.
trait Provider: Send + Sync {
    fn run(&self, argv: &[String], as_root: bool) -> Result<Ran, Trouble>;
    fn put(&self, path: &str, bytes: &[u8]) -> Result<(), Trouble>;
    fn get(&self, path: &str) -> Result<Vec<u8>, Trouble>;
    fn root(&self) -> Root;

    /// Asks whether the box still runs, without waking it.
    fn look(&self) -> Result<(), Trouble> {
        Ok(())
    }

    /// A box's or a provider's words, without any credential.
    fn redact(&self, text: String) -> String {
        text
    }
}

#[derive(Default)]
struct Ran {
    /// `None` where it was killed.
    status: Option<i64>,
    output: Vec<u8>,
    errors: Vec<u8>,
}

/// How a command gets to be root's.
#[derive(PartialEq, Eq)]
enum Root {
    Never,
    BySudo,
    /// By sudo, or else the provider can be asked, once the box has said who its own user is.
    OnRequest,
    /// The provider is asked, and this is the box's own user.
    InPlaceOf(String),
}

/// What it takes to find one box.
pub struct Access {
    cloud: Cloud,
    name: String,
    adapter: Option<PathBuf>,
    may_wake: bool,
}

impl Access {
    /// `None` for a box that has a pipe.
    pub(super) fn new(name: &BoxName, connection: &Connection) -> Result<Option<Self>, Error> {
        let Scheme::Cloud(cloud) = name.scheme else { return Ok(None) };
        let adapter = connection.adapter.clone().filter(|_| cloud == Cloud::Adapter);
        if cloud == Cloud::Adapter && adapter.is_none() {
            return Err(
                ErrorCode::Usage.because(format!("{name} needs --adapter PROGRAM, the program that reaches it"))
            );
        }
        // In a URL it would name another resource.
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

/// Gives a helper its errand. Returns the way to it, and whether it runs under sudo.
pub fn open(route: &Route, access: &Access, binary: &Binary, errand: Vec<u8>) -> Result<(Client, bool), Error> {
    let clock = Clock::new(route.deadline);
    let provider = thread::scope(|scope| {
        // The binary is hashed while the box is found, or else afterwards.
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
