//! Starting a worker, which is a second boxhome that root runs to do one job as the user, and the worker's first steps.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::iter;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use boxhome_fs::{Credentials, Gid, Uid};
use boxhome_sys::{signals, startup};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use crate::identity;

/// The first argument of a worker. Its uid, gid and groups follow.
pub const ARGUMENT: &str = "--worker";
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Starts a worker for `user`, with pipes on its standard input and output.
pub fn spawn(program: &Path, user: &Credentials) -> io::Result<Child> {
    let ids = [user.uid.0, user.gid.0].into_iter().chain(user.groups.iter().map(|gid| gid.0));
    Command::new(program)
        .arg0("boxhome")
        .args(iter::once(ARGUMENT.into()).chain(ids.map(|id| id.to_string())))
        .env_clear()
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
}

/// Sends `request` to a new worker, and returns at most `limit` bytes of its reply.
///
/// A signal that would end this process is passed on first, so that the worker cleans up before this process ends.
pub fn run(program: &Path, user: &Credentials, request: &[u8], limit: usize) -> io::Result<Vec<u8>> {
    let held = signals::DeferredSignals::new();
    let mut child = spawn(program, user)?;
    let reply = exchange(&mut child, request, limit, &held);
    // Without CAP_KILL a stopped worker cannot be killed. It is then left behind, because a wait would hang.
    if reply.is_ok() || child.kill().is_ok() {
        // The exit status says nothing that the reply does not, and is lost if SIGCHLD is ignored.
        let _ = child.wait();
    }
    reply
}

/// Writes the request and reads the reply. No call blocks for longer than `POLL_INTERVAL`, because the user may stop a
/// process of their own uid at any moment.
fn exchange(
    child: &mut Child,
    mut request: &[u8],
    limit: usize,
    held: &signals::DeferredSignals,
) -> io::Result<Vec<u8>> {
    let pid = Pid::from_child(child);
    let (Some(mut input), Some(mut output)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    rustix::io::ioctl_fionbio(&input, true)?;
    let (mut reply, mut chunk) = (Vec::new(), [0; 16 * 1024]);
    loop {
        if held.is_pending() {
            process::kill_process(pid, Signal::TERM)?;
        }
        let mut pipes = [PollFd::new(&output, PollFlags::IN), PollFd::new(&input, PollFlags::OUT)];
        match poll(&mut pipes[..if request.is_empty() { 1 } else { 2 }], Some(&POLL_INTERVAL)) {
            Ok(0) | Err(rustix::io::Errno::INTR) => {
                let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
                if process::waitid(WaitId::Pid(pid), stopped).is_ok_and(|status| status.is_some()) {
                    return Err(io::Error::other("it was stopped by a signal"));
                }
                continue;
            }
            ready => ready?,
        };
        if pipes[0].revents().is_empty() {
            request = match input.write(request) {
                Ok(size) => &request[size..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => request,
                // A worker that could not drop its privileges does not read the request, and says why in its reply.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => &[],
                Err(error) => return Err(error),
            };
            continue;
        }
        match output.read(&mut chunk)? {
            0 => return Ok(reply),
            size if reply.len() + size > limit => return Err(io::Error::other("its reply is too long")),
            size => reply.extend_from_slice(&chunk[..size]),
        }
    }
}

/// Turns this new process into the worker that `ids` describe. It must be the first thing that the process does.
pub fn enter(ids: impl Iterator<Item = OsString>) -> io::Result<()> {
    let number = |id: OsString| id.to_str()?.parse().ok().filter(|&id| id != u32::MAX);
    let ids: Option<Vec<u32>> = ids.map(number).collect();
    let Some([uid, gid, groups @ ..]) = ids.as_deref() else {
        return Err(io::Error::other("a worker takes a uid, a gid and groups"));
    };
    startup::close_inherited_descriptors()?;
    // The controlling terminal would give access to root's terminal, just as a descriptor would.
    startup::start_new_session()?;
    identity::drop_to(Uid(*uid), Gid(*gid), &groups.iter().copied().map(Gid).collect::<Vec<_>>())?;
    // A change of ids clears the parent-death signal, so it is set afterwards.
    #[cfg(target_os = "linux")]
    process::set_parent_process_death_signal(Some(Signal::TERM))?;
    signals::unblock_inherited();
    // The worker was started through /proc/self/exe, and `ps` would call it "exe".
    #[cfg(target_os = "linux")]
    rustix::thread::set_name(c"boxhome")?;
    Ok(())
}
