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
use boxhome_protocol::{ProcessRole, frame};
use boxhome_sys::{inherited_socket, seccomp, signal_relay};
use rustix::process::{self, DumpableBehavior, PTracer, Pid};
use serde::{Deserialize, Serialize};

use super::syscalls;

/// The first message from the parent to a launcher.
#[derive(Serialize, Deserialize)]
pub struct LaunchRequest {
    pub command: Vec<OsString>,
    /// The ids to switch to before running the command.
    pub ids: Option<Credentials>,
    pub tracer_pid: i32,
}

/// A message from a launcher to its parent. The socket closes when the command starts.
#[derive(Serialize, Deserialize)]
pub enum LauncherMessage {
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
    let mut command = ProcessRole::Launcher.command(program);
    inherited_socket::pass_to_child(&mut command, theirs);
    Ok((command, ours))
}

/// The main function of a launcher. It returns, with an exit status, only if the command did not start.
pub fn serve(descriptor: i32) -> u8 {
    let Ok(socket) = inherited_socket::take_from_parent(descriptor) else { return lookup::EXIT_NOT_STARTED };
    let not_run = |error| ErrorCode::Io.error(format!("the command was not run: {}", text::error_reason(&error)));
    let (status, error) = launch(&socket).unwrap_or_else(|error| (lookup::EXIT_NOT_STARTED, not_run(error)));
    // If the parent is no longer listening, the exit status is enough.
    let _ = send(&socket, &LauncherMessage::Failed(error));
    status
}

fn launch(socket: &UnixStream) -> io::Result<(u8, Error)> {
    let request: LaunchRequest = frame::decode(socket)?;
    let (program, arguments) = request.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    if let Some(ids) = &request.ids {
        identity::change_to(ids.uid, ids.gid, &ids.groups)?;
        process::set_dumpable_behavior(DumpableBehavior::Dumpable)?;
    }
    // Yama lets only an ancestor attach without permission. Without Yama this call fails, and is not needed.
    let _ = Pid::from_raw(request.tracer_pid).map(|tracer| process::set_ptracer(PTracer::ProcessID(tracer)));
    send(socket, &LauncherMessage::Ready)?;
    if frame::decode(socket)?
        && let Err(error) = seccomp::trace_syscalls(syscalls::filter_rules())
    {
        send(socket, &LauncherMessage::Unfiltered(text::error_reason(&error)))?;
    }
    let mut command = Command::new(program);
    let error = signal_relay::inherit_closed_streams(signal_relay::inherit_sigpipe(command.args(arguments))).exec();
    Ok(lookup::spawn_failure(program, &error))
}

/// Sends one message, in either direction.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&frame::encode(message)?)
}
