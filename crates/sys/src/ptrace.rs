//! The few requests of `ptrace` that watching takes. None of them changes a tracee.

use std::io;

use libc::c_int;
use rustix::process::Pid;

use crate::checked;
use crate::machine::REGISTERS;

#[cfg(target_env = "musl")]
type Request = c_int;
#[cfg(not(target_env = "musl"))]
type Request = libc::c_uint;

/// Why a thread has come to rest.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The seccomp filter caught a call, which has not begun.
    Filtered,
    /// At either end of a call.
    Call,
    Executed,
    /// It has started a thread or process, or has just been started, or a stop of its group is over.
    Passing,
    /// Its process was stopped, as by Ctrl-Z.
    Suspended,
    Signal(c_int),
    Exited(u8),
    Killed(c_int),
}

#[derive(Clone, Copy)]
pub enum Resume {
    /// With this signal, or 0.
    Freely(c_int),
    ToEndOfCall(c_int),
    /// It stays stopped until SIGCONT, as it would without a tracer.
    Suspended,
}

/// Attaches to a thread and to all that it starts. They are killed if this thread ends first, since their filter
/// would fail every file operation from then on.
pub fn seize(thread: Pid) -> io::Result<()> {
    let options = libc::PTRACE_O_TRACESYSGOOD
        | libc::PTRACE_O_TRACESECCOMP
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACEVFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC
        | libc::PTRACE_O_EXITKILL;
    request_by_value(libc::PTRACE_SEIZE, thread, options)
}

/// It fails only for a thread that has been killed meanwhile, which the next [`wait`] tells.
pub fn resume(thread: Pid, how: Resume) {
    let _ = match how {
        Resume::Freely(signal) => request_by_value(libc::PTRACE_CONT, thread, signal),
        Resume::ToEndOfCall(signal) => request_by_value(libc::PTRACE_SYSCALL, thread, signal),
        Resume::Suspended => request_by_value(libc::PTRACE_LISTEN, thread, 0),
    };
}

fn request_by_value(request: Request, thread: Pid, value: c_int) -> io::Result<()> {
    // SAFETY: each of these requests takes a number as its data, and no pointer.
    checked(unsafe { libc::ptrace(request, thread.as_raw_pid(), 0usize, value as usize) }).map(drop)
}

pub fn registers(thread: Pid) -> io::Result<[u64; REGISTERS]> {
    let mut registers = [0; REGISTERS];
    let mut buffer = libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size_of_val(&registers) };
    let set = libc::NT_PRSTATUS as usize;
    // SAFETY: `buffer` describes `registers`, and the kernel writes no more than its length.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw_pid(), set, &raw mut buffer) })?;
    Ok(registers)
}

/// At [`Stop::Executed`], the id that the thread had before it took its process's.
pub fn former_id(thread: Pid) -> Option<Pid> {
    let mut former: libc::c_ulong = 0;
    // SAFETY: the request writes one `unsigned long`.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, thread.as_raw_pid(), 0usize, &raw mut former) }).ok()?;
    Pid::from_raw(former as libc::pid_t)
}

/// The next thread to rest, or `None` if none has and `blocks` is false. It fails once no tracee is left.
pub fn wait(blocks: bool) -> io::Result<Option<(Pid, Stop)>> {
    let (mut status, options) = (0, libc::__WALL | if blocks { 0 } else { libc::WNOHANG });
    loop {
        // SAFETY: the call writes one `int`.
        match checked(unsafe { libc::waitpid(-1, &mut status, options) }.into()) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            thread => return Ok(Pid::from_raw(thread? as libc::pid_t).map(|thread| (thread, stop(status)))),
        }
    }
}

fn stop(status: c_int) -> Stop {
    const CALL: c_int = libc::SIGTRAP | 0x80;
    match (status >> 16, libc::WSTOPSIG(status)) {
        _ if libc::WIFEXITED(status) => Stop::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => Stop::Killed(libc::WTERMSIG(status)),
        (0, CALL) => Stop::Call,
        (0, signal) => Stop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => Stop::Filtered,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Executed,
        (libc::PTRACE_EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => Stop::Suspended,
        _ => Stop::Passing,
    }
}
