//! Runs a program with a deadline and a limit on its output. The program may hang, print without end, or leave children
//! that hold its pipes open.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};

/// The maximum number of bytes kept from each stream.
const MAX_BYTES: u64 = 1 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

pub struct BoundedOutput {
    /// The exit code, or `None` if a signal ended the program or the caller ignores SIGCHLD.
    pub status: Option<i32>,
    pub timed_out: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Runs `command` and captures its output. At the deadline it is killed, along with any process group that it leads.
pub fn run(command: &mut Command, deadline: Instant) -> io::Result<BoundedOutput> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    rustix::io::ioctl_fionbio(&stdout, true)?;
    rustix::io::ioctl_fionbio(&stderr, true)?;
    let mut output = BoundedOutput { status: None, timed_out: false, stdout: Vec::new(), stderr: Vec::new() };
    loop {
        let ended = child.try_wait().map_or(Some(None), |status| status.map(|status| status.code()));
        drain(&mut stdout, &mut output.stdout);
        drain(&mut stderr, &mut output.stderr);
        if let Some(status) = ended {
            return Ok(BoundedOutput { status, ..output });
        }
        if Instant::now() >= deadline {
            let _ = process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            // Without CAP_KILL, another user's process cannot be killed, so it is left running and not waited for.
            if child.kill().is_ok() {
                let _ = child.wait();
            }
            return Ok(BoundedOutput { timed_out: true, ..output });
        }
        thread::sleep(POLL_INTERVAL);
    }
}

/// Reads what the pipe holds now. The read ends in `WouldBlock` unless the pipe is closed.
fn drain(pipe: &mut impl Read, kept: &mut Vec<u8>) {
    let _ = pipe.take(MAX_BYTES).read_to_end(kept);
    kept.truncate(MAX_BYTES as usize);
}
