//! The `ptrace` requests needed to observe a process. None of them changes a tracee's memory or registers.

use std::io;

use libc::{SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, c_int};
use rustix::process::Pid;

use crate::arch::MAX_REGISTERS;
use crate::check_errno;

#[cfg(target_env = "musl")]
type PtraceRequest = c_int;
#[cfg(not(target_env = "musl"))]
type PtraceRequest = libc::c_uint;

/// Why a traced thread stopped or ended.
#[derive(Clone, Copy)]
pub enum PtraceStop {
    /// The seccomp filter matched a system call, which has not run yet.
    Seccomp,
    /// The thread is entering or leaving a system call.
    Syscall,
    Exec,
    /// The thread created a thread or process, was just created itself, or came out of a group-stop.
    OtherEvent,
    /// The thread's process was stopped by job control, such as Ctrl-Z.
    GroupStop,
    Signal(c_int),
    Exited(u8),
    Killed(c_int),
}

/// How to restart a stopped thread. A number is the signal to deliver, or 0 for none.
#[derive(Clone, Copy)]
pub enum ResumeMode {
    Continue(c_int),
    UntilSyscallExit(c_int),
    /// Leaves the thread stopped until SIGCONT, as it would be without a tracer.
    Listen,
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
pub fn resume(thread: Pid, mode: ResumeMode) {
    let _ = match mode {
        ResumeMode::Continue(signal) => request_by_value(libc::PTRACE_CONT, thread, signal),
        ResumeMode::UntilSyscallExit(signal) => request_by_value(libc::PTRACE_SYSCALL, thread, signal),
        ResumeMode::Listen => request_by_value(libc::PTRACE_LISTEN, thread, 0),
    };
}

fn request_by_value(request: PtraceRequest, thread: Pid, value: c_int) -> io::Result<()> {
    // SAFETY: each of these requests takes a number as its data, and no pointer.
    check_errno(unsafe { libc::ptrace(request, thread.as_raw_pid(), 0usize, value as usize) }).map(drop)
}

pub fn registers(thread: Pid) -> io::Result<[u64; MAX_REGISTERS]> {
    let mut registers = [0; MAX_REGISTERS];
    let mut buffer = libc::iovec { iov_base: registers.as_mut_ptr().cast(), iov_len: size_of_val(&registers) };
    let set = libc::NT_PRSTATUS as usize;
    // SAFETY: `buffer` describes `registers`, and the kernel writes no more than its length.
    check_errno(unsafe { libc::ptrace(libc::PTRACE_GETREGSET, thread.as_raw_pid(), set, &raw mut buffer) })?;
    Ok(registers)
}

/// At [`PtraceStop::Exec`], returns the id that the thread had before `execve` gave it the process's id.
pub fn tid_before_exec(thread: Pid) -> Option<Pid> {
    let mut tid: libc::c_ulong = 0;
    // SAFETY: the request writes one `unsigned long`.
    check_errno(unsafe { libc::ptrace(libc::PTRACE_GETEVENTMSG, thread.as_raw_pid(), 0usize, &raw mut tid) }).ok()?;
    Pid::from_raw(tid as libc::pid_t)
}

/// Returns the next thread to stop, or `None` if none has and `should_block` is false. Fails once no tracee is left.
pub fn wait(should_block: bool) -> io::Result<Option<(Pid, PtraceStop)>> {
    let (mut status, options) = (0, libc::__WALL | if should_block { 0 } else { libc::WNOHANG });
    loop {
        // SAFETY: the call writes one `int`.
        match check_errno(unsafe { libc::waitpid(-1, &mut status, options) }) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            thread => return Ok(Pid::from_raw(thread?).map(|thread| (thread, decode_status(status)))),
        }
    }
}

fn decode_status(status: c_int) -> PtraceStop {
    const SYSCALL_TRAP: c_int = libc::SIGTRAP | 0x80;
    match (status >> 16, libc::WSTOPSIG(status)) {
        _ if libc::WIFEXITED(status) => PtraceStop::Exited(libc::WEXITSTATUS(status) as u8),
        _ if libc::WIFSIGNALED(status) => PtraceStop::Killed(libc::WTERMSIG(status)),
        (0, SYSCALL_TRAP) => PtraceStop::Syscall,
        (0, signal) => PtraceStop::Signal(signal),
        (libc::PTRACE_EVENT_SECCOMP, _) => PtraceStop::Seccomp,
        (libc::PTRACE_EVENT_EXEC, _) => PtraceStop::Exec,
        (libc::PTRACE_EVENT_STOP, SIGSTOP | SIGTSTP | SIGTTIN | SIGTTOU) => PtraceStop::GroupStop,
        _ => PtraceStop::OtherEvent,
    }
}
