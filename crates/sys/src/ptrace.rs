//! The `ptrace` requests needed to observe a process. None of them changes a tracee's memory or registers.

use std::io;

use libc::c_int;
use rustix::process::Pid;

use crate::checked;
use crate::machine::REGISTERS;

#[cfg(target_env = "musl")]
type Request = c_int;
#[cfg(not(target_env = "musl"))]
type Request = libc::c_uint;

/// Why a traced thread stopped or ended.
#[derive(Clone, Copy)]
pub enum Stop {
    /// The seccomp filter matched a system call, which has not run yet.
    Filtered,
    /// The thread is entering or leaving a system call.
    Call,
    Executed,
    /// The thread created a thread or process, was just created itself, or came out of a group-stop.
    Passing,
    /// The thread's process was stopped by job control, such as Ctrl-Z.
    Suspended,
    Signal(c_int),
    Exited(u8),
    Killed(c_int),
}

/// How to restart a stopped thread. A number is the signal to deliver, or 0 for none.
#[derive(Clone, Copy)]
pub enum Resume {
    Freely(c_int),
    ToEndOfCall(c_int),
    /// Leaves the thread stopped until SIGCONT, as it would be without a tracer.
    Suspended,
}

/// Attaches to a thread and to all its future descendants. They are killed if the tracer exits first, because their
/// seccomp filter would then fail every file operation.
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

/// Restarts a stopped thread. This fails only if the thread has been killed, which the next [`wait`] reports.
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

/// At [`PtraceStop::Exec`], returns the id that the thread had before `execve` gave it the process's id.
pub fn former_id(thread: Pid) -> Option<Pid> {
    let mut former: libc::c_ulong = 0;
    // SAFETY: the request writes one `unsigned long`.
    checked(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, thread.as_raw_pid(), 0usize, &raw mut former) }).ok()?;
    Pid::from_raw(former as libc::pid_t)
}

/// Returns the next thread to stop, or `None` if none has and `should_block` is false. Fails once no tracee is left.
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
