//! Waits for a command that runs in our own process group and forwards signals to it, so that our parent sees no
//! difference from running the command directly.
//!
//! Unlike the supervisor of `init`, this leaves the terminal alone. A pipeline or script around the command keeps the
//! terminal and receives Ctrl-C.

use std::io;

use boxhome_privileged::supervisor::ProcessExit;
use boxhome_sys::signal_relay::{self, ReceivedSignal, SignalRelay};
use boxhome_sys::terminal::{self, Terminal};
use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{self, Pid, WaitOptions};

/// Waits for `command` to end. Forwards each signal, unless `went_to_group` says that the command has received it too.
pub fn wait(
    relay: &SignalRelay,
    command: Pid,
    mut went_to_group: impl FnMut(ReceivedSignal) -> bool,
) -> io::Result<ProcessExit> {
    let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
    // Process 1 has orphans to reap as well.
    let next_change =
        || if process::getpid().is_init() { process::wait(options) } else { process::waitpid(Some(command), options) };
    // Stop along with the command only if we are a shell's job. Any other parent would wait forever if only the command
    // were then sent SIGCONT.
    let is_job = Terminal::find().is_some() && terminal::leads_group();
    let (mut stopped_by, mut was_told_to_stop) = (None, false);
    loop {
        while let Some((pid, status)) = next_change()? {
            match ProcessExit::of(status) {
                _ if pid != command => {}
                Some(ending) => return Ok(ending),
                None => stopped_by = status.stopping_signal(),
            }
        }
        if let Some(signal) = stopped_by.take_if(|_| is_job || was_told_to_stop) {
            // Use SIGTSTP, because SIGSTOP would stop us even if no shell is left to resume us.
            relay.stop_own_process(if signal == libc::SIGSTOP { SIGTSTP } else { signal });
            was_told_to_stop = false;
        }
        let received = relay.next();
        match received.signal {
            SIGCHLD => continue,
            SIGTSTP | SIGTTIN | SIGTTOU => was_told_to_stop = true,
            SIGCONT => was_told_to_stop = false,
            _ => {}
        }
        if !(went_to_group(received) && terminal::shares_group(command)) {
            // The command may have just ended, or switched to a user whom we may not signal.
            let _ = signal_relay::send(received.signal, command, false);
        }
    }
}
