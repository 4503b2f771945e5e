//! Runs a program with a deadline and a limit on its output. The program may hang, print without end, or leave children
//! that hold its pipes open.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal};

/// The maximum number of bytes kept from each stream.
const MOST_BYTES: u64 = 1 << 20;
const TICK: Duration = Duration::from_millis(5);

pub struct Finished {
    /// The exit code, or `None` if a signal ended the program or the caller ignores SIGCHLD.
    pub status: Option<i32>,
    pub is_late: bool,
    pub out: Vec<u8>,
    pub err: Vec<u8>,
}

/// Runs `command` and captures its output. At the deadline it is killed, along with any process group that it leads.
pub fn run(command: &mut Command, deadline: Instant) -> io::Result<Finished> {
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (mut output, mut errors) = child.stdout.take().zip(child.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    rustix::io::ioctl_fionbio(&output, true)?;
    rustix::io::ioctl_fionbio(&errors, true)?;
    let mut finished = Finished { status: None, is_late: false, out: Vec::new(), err: Vec::new() };
    loop {
        let ended = child.try_wait().map_or(Some(None), |status| status.map(|status| status.code()));
        drain(&mut output, &mut finished.out);
        drain(&mut errors, &mut finished.err);
        if let Some(status) = ended {
            return Ok(Finished { status, ..finished });
        }
        if Instant::now() >= deadline {
            let _ = process::kill_process_group(Pid::from_child(&child), Signal::KILL);
            // Without CAP_KILL, another user's process cannot be killed, so it is left running and not waited for.
            if child.kill().is_ok() {
                let _ = child.wait();
            }
            return Ok(Finished { is_late: true, ..finished });
        }
        thread::sleep(TICK);
    }
}

/// Reads what the pipe holds now. The read ends in `WouldBlock` unless the pipe is closed.
fn drain(pipe: &mut impl Read, kept: &mut Vec<u8>) {
    let _ = pipe.take(MOST_BYTES).read_to_end(kept);
    kept.truncate(MOST_BYTES as usize);
}
