//! The launcher: a boxhome process that installs the seccomp filter and then executes the traced command.
//!
//! It is a freshly executed program rather than a fork because the user may inspect its memory. It holds only what the
//! command itself receives.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use boxhome_fs::{Credentials, Error, ErrorCode, lookup, text};
use boxhome_privileged::identity;
use boxhome_protocol::frame as wire;
use boxhome_sys::seccomp::{self, When};
use boxhome_sys::{inheritance, relay};
use libc::c_long;
use rustix::process::{self, DumpableBehavior, PTracer, Pid};
use serde::{Deserialize, Serialize};

/// The argument that makes the boxhome binary act as a launcher. The number of its socket follows.
pub const ARGUMENT: &str = "--launch";

/// The first message from the parent to a launcher.
#[derive(Serialize, Deserialize)]
pub struct Order {
    pub command: Vec<OsString>,
    /// The ids to switch to before running the command.
    pub ids: Option<Credentials>,
    /// The pid of the tracer.
    pub tracer: i32,
}

/// A message from a launcher to its parent. The socket closes when the command starts.
#[derive(Serialize, Deserialize)]
pub enum News {
    /// The launcher is waiting to be told whether a tracer has attached.
    Ready,
    /// The filter could not be installed, for this reason. The command runs without it.
    Unfiltered(String),
    Failed(Error),
}

/// Returns the command that starts a launcher, and our end of its socket. The command holds the other end until it is
/// dropped.
pub fn prepare(program: &Path) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(program);
    inheritance::give(command.arg0("boxhome").arg(ARGUMENT), theirs);
    Ok((command, ours))
}

/// The main function of a launcher. It returns, with an exit status, only if the command did not start.
pub fn serve(socket: i32, watched: impl Iterator<Item = (c_long, When)>) -> u8 {
    let Ok(line) = inheritance::take(socket) else { return lookup::NOT_STARTED };
    let (status, error) = launch(&line, watched).unwrap_or_else(|error| {
        (lookup::NOT_STARTED, ErrorCode::Io.because(format!("the command was not run: {}", text::reason(&error))))
    });
    // If the parent is no longer listening, the exit status is enough.
    let _ = tell(&line, &News::Failed(error));
    status
}

fn launch(line: &UnixStream, watched: impl Iterator<Item = (c_long, When)>) -> io::Result<(u8, Error)> {
    let order: Order = wire::decode(line)?;
    let (program, arguments) = order.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    // The launcher was started through /proc/self/exe, so a finding would otherwise call it "exe".
    rustix::thread::set_name(c"boxhome")?;
    if let Some(ids) = &order.ids {
        identity::change_to(ids.uid, ids.gid, &ids.groups)?;
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    // Yama lets only an ancestor attach without permission. Without Yama this call fails, and is not needed.
    let _ = Pid::from_raw(order.tracer).map(|tracer| process::set_ptracer(PTracer::ProcessID(tracer)));
    tell(line, &News::Ready)?;
    if wire::decode(line)?
        && let Err(error) = seccomp::stop_at(watched)
    {
        tell(line, &News::Unfiltered(text::reason(&error)))?;
    }
    let error = relay::pass_on_closed_streams(relay::pass_on_pipe(Command::new(program).args(arguments))).exec();
    Ok(lookup::not_started(program, &error))
}

/// Sends one message, in either direction.
pub fn tell(mut line: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    line.write_all(&wire::encode(message)?)
}
