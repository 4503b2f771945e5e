//! Waits for a command that runs in our own process group and forwards signals to it, so that our parent sees no
//! difference from running the command directly.
//!
//! Unlike the supervisor of `init`, this leaves the terminal alone. A pipeline or script around the command keeps the
//! terminal and receives Ctrl-C.

use std::io;

use boxhome_privileged::supervisor::Ending;
use boxhome_sys::relay::{self, Arrival, Relay};
use boxhome_sys::terminal::{self, Terminal};
use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
use rustix::process::{self, Pid, WaitOptions};

/// Waits for `command` to end. Forwards each signal, unless `went_to_group` says that the command has received it too.
pub fn wait(relay: &Relay, command: Pid, mut went_to_group: impl FnMut(Arrival) -> bool) -> io::Result<Ending> {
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
            match Ending::of(status) {
                _ if pid != command => {}
                Some(ending) => return Ok(ending),
                None => stopped_by = status.stopping_signal(),
            }
        }
        if let Some(signal) = stopped_by.take_if(|_| is_job || was_told_to_stop) {
            // Use SIGTSTP, because SIGSTOP would stop us even if no shell is left to resume us.
            relay.stop_alone(if signal == libc::SIGSTOP { SIGTSTP } else { signal });
            was_told_to_stop = false;
        }
        let arrival = relay.next();
        match arrival.signal {
            SIGCHLD => continue,
            SIGTSTP | SIGTTIN | SIGTTOU => was_told_to_stop = true,
            SIGCONT => was_told_to_stop = false,
            _ => {}
        }
        if !(went_to_group(arrival) && terminal::shares_group(command)) {
            // The command may have just ended, or switched to a user whom we may not signal.
            let _ = relay::send(arrival.signal, command, false);
        }
    }
}
