//! The system calls that are traced, and how to decode their arguments.

use boxhome_sys::arch::{ARCH, SyscallArgs};
use boxhome_sys::seccomp::TraceCondition;
use libc::*;
use rustix::process::Pid;

use super::tracee::Tracee;
use crate::checks::observed::FileAction::{self, *};

#[derive(Clone, Copy)]
pub struct TracedCall {
    pub number: c_long,
    pub arguments: SyscallArgs,
}

/// How a system call names a file. Addresses are in the tracee's memory.
#[derive(Clone, Copy)]
pub enum FileArg {
    /// A directory descriptor and the address of a path.
    At(i32, u64),
    Fd(i32),
    /// The address and size of a `sockaddr`.
    Socket(u64, u64),
}

/// A decoded system call that acts on a file.
#[derive(Clone, Copy)]
pub struct FileCall {
    /// The call's name in reports, without variants: `mkdir` stands for `mkdirat` too.
    pub operation: &'static str,
    pub action: FileAction,
    pub target: FileArg,
    /// The old path of a rename or a hard link.
    pub source: Option<FileArg>,
    /// Whether a symlink in the last component of the target is followed.
    pub follows: bool,
    /// Whether the call fails if the target exists, whatever the permissions.
    pub is_exclusive: bool,
}

impl FileCall {
    fn unless_nofollow(self, flags: u64) -> Self {
        Self { follows: flags as c_int & AT_SYMLINK_NOFOLLOW == 0, ..self }
    }

    fn no_follow(self) -> Self {
        Self { follows: false, ..self }
    }
}

pub fn file_call(operation: &'static str, action: FileAction, target: FileArg) -> FileCall {
    FileCall { operation, action, target, source: None, follows: true, is_exclusive: false }
}

fn at(operation: &'static str, action: FileAction, [dir, path, ..]: SyscallArgs) -> FileCall {
    file_call(operation, action, FileArg::At(dir as i32, path))
}

fn at_cwd(operation: &'static str, action: FileAction, [path, ..]: SyscallArgs) -> FileCall {
    file_call(operation, action, FileArg::At(AT_FDCWD, path))
}

fn on_fd(operation: &'static str, action: FileAction, descriptor: u64) -> FileCall {
    file_call(operation, action, FileArg::Fd(descriptor as i32))
}

fn two_paths(operation: &'static str, action: FileAction, [from, old, to, new, ..]: SyscallArgs) -> FileCall {
    let call = file_call(operation, action, FileArg::At(to as i32, new)).no_follow();
    FileCall { source: Some(FileArg::At(from as i32, old)), ..call }
}

fn open(arguments: SyscallArgs, flags: u64) -> FileCall {
    let flags = flags as c_int;
    let (creates, access) = (flags & O_CREAT != 0, flags & O_ACCMODE);
    let action = match access {
        _ if flags & O_PATH != 0 => Stat,
        O_RDONLY if !creates => Read,
        _ => Write { creates, reads: access != O_WRONLY },
    };
    FileCall { follows: flags & O_NOFOLLOW == 0, ..at("open", action, arguments) }
}

type SyscallDecoder = fn(SyscallArgs, &Tracee) -> FileCall;

const CALLS: &[(c_long, SyscallDecoder)] = &[
    (SYS_newfstatat, |a, _| at("stat", Stat, a).unless_nofollow(a[3])),
    (SYS_statx, |a, _| at("stat", Stat, a).unless_nofollow(a[2])),
    (SYS_openat, |a, _| open(a, a[2])),
    (SYS_openat2, |a, tracee| open(a, tracee.read_word(a[2]).unwrap_or(0))),
    (SYS_readlinkat, |a, _| at("readlink", Stat, a).no_follow()),
    (SYS_faccessat, |a, _| at("access", Access(a[2] as u8), a)),
    (SYS_faccessat2, |a, _| at("access", Access(a[2] as u8), a).unless_nofollow(a[3])),
    (SYS_chdir, |a, _| at_cwd("chdir", Chdir, a)),
    (SYS_fchdir, |a, _| on_fd("chdir", Chdir, a[0])),
    (SYS_execve, |a, _| at_cwd("execve", Execute, a)),
    (SYS_execveat, |a, _| at("execve", Execute, a)),
    (SYS_mkdirat, |a, _| at("mkdir", MakeDir, a)),
    (SYS_mknodat, |a, _| at("mknod", MakeNode, a).no_follow()),
    (SYS_symlinkat, |a, _| file_call("symlink", MakeNode, FileArg::At(a[1] as i32, a[2])).no_follow()),
    (SYS_linkat, |a, _| two_paths("link", HardLink, a)),
    (SYS_renameat, |a, _| two_paths("rename", Rename, a)),
    // `mv` tries RENAME_NOREPLACE first, even when the target is the directory to move into.
    (SYS_renameat2, |a, _| FileCall {
        is_exclusive: a[4] as c_uint & RENAME_NOREPLACE != 0,
        ..two_paths("rename", Rename, a)
    }),
    (SYS_unlinkat, |a, _| match a[2] as c_int & AT_REMOVEDIR {
        0 => at("unlink", Remove, a).no_follow(),
        _ => at("rmdir", RemoveDir, a).no_follow(),
    }),
    (SYS_truncate, |a, _| at_cwd("truncate", Write { creates: false, reads: false }, a)),
    (SYS_fchmod, |a, _| on_fd("chmod", Chmod, a[0])),
    (SYS_fchmodat, |a, _| at("chmod", Chmod, a)),
    (SYS_fchmodat2, |a, _| at("chmod", Chmod, a).unless_nofollow(a[3])),
    (SYS_fchown, |a, _| on_fd("chown", Chown, a[0])),
    (SYS_fchownat, |a, _| at("chown", Chown, a).unless_nofollow(a[4])),
    (SYS_utimensat, |a, _| at("utime", SetAttrs, a).unless_nofollow(a[3])),
    (SYS_setxattr, |a, _| at_cwd("setxattr", SetAttrs, a)),
    (SYS_lsetxattr, |a, _| at_cwd("setxattr", SetAttrs, a).no_follow()),
    (SYS_fsetxattr, |a, _| on_fd("setxattr", SetAttrs, a[0])),
    (SYS_removexattr, |a, _| at_cwd("removexattr", SetAttrs, a)),
    (SYS_lremovexattr, |a, _| at_cwd("removexattr", SetAttrs, a).no_follow()),
    (SYS_fremovexattr, |a, _| on_fd("removexattr", SetAttrs, a[0])),
    (SYS_write, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_writev, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_pwrite64, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_pwritev, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_pwritev2, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_sendfile, |a, _| on_fd("write", WriteData, a[0])),
    (SYS_copy_file_range, |a, _| on_fd("write", WriteData, a[2])),
    (SYS_splice, |a, _| on_fd("write", WriteData, a[2])),
    (SYS_ftruncate, |a, _| on_fd("truncate", WriteData, a[0])),
    (SYS_fallocate, |a, _| on_fd("fallocate", WriteData, a[0])),
    (SYS_fsync, |a, _| on_fd("fsync", WriteData, a[0])),
    (SYS_fdatasync, |a, _| on_fd("fsync", WriteData, a[0])),
    (SYS_flock, |a, _| on_fd("flock", Lock, a[0])),
    (SYS_fcntl, |a, _| on_fd("fcntl", Lock, a[0])),
    (SYS_mmap, |a, _| on_fd("mmap", MapExec, a[4])),
    (SYS_bind, |a, _| file_call("bind", MakeNode, FileArg::Socket(a[1], a[2])).no_follow()),
    (SYS_connect, |a, _| file_call("connect", Connect, FileArg::Socket(a[1], a[2]))),
];

/// This call is not a file operation. It is traced because it is the only sign that Landlock causes later denials.
pub const LANDLOCK_RESTRICT: c_long = SYS_landlock_restrict_self;

/// Returns each system call that the seccomp filter stops at, and the condition on its arguments.
pub fn filter_rules() -> impl Iterator<Item = (c_long, TraceCondition)> {
    let when = |number| match number {
        libc::SYS_fcntl => TraceCondition::IsOneOf(1, &[F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW]),
        libc::SYS_mmap => TraceCondition::HasBit(2, PROT_EXEC),
        // With this flag the two calls act as `fstat`, which is never denied.
        libc::SYS_newfstatat => TraceCondition::LacksBit(3, AT_EMPTY_PATH),
        libc::SYS_statx => TraceCondition::LacksBit(2, AT_EMPTY_PATH),
        _ => TraceCondition::Always,
    };
    let numbers = CALLS.iter().map(|(number, _)| *number).chain(ARCH.legacy_syscalls.iter().map(|(old, ..)| *old));
    numbers.chain([LANDLOCK_RESTRICT]).map(move |number| (number, when(number)))
}

/// Decides which calls are worth a second stop for their result. Writes to pipes, sockets and eventfds are not. Many
/// programs make them constantly, and seccomp cannot tell them from writes to files.
#[derive(Default)]
pub struct ResultFilter {
    /// Programs often write one file many times in a row. If its descriptor was reused, that only costs an extra stop.
    last_file: Option<(Pid, c_int)>,
}

impl ResultFilter {
    pub fn wants(&mut self, tracee: &Tracee, call: TracedCall) -> bool {
        let (descriptor, is_write) = (call.arguments[0] as c_int, [SYS_write, SYS_writev].contains(&call.number));
        let written = Some((tracee.process, descriptor));
        if !is_write || descriptor == STDERR_FILENO || written == self.last_file {
            return true;
        }
        let is_file = tracee.read_link(&format!("fd/{descriptor}")).ok().is_none_or(|open| open.is_absolute());
        if is_file {
            self.last_file = written;
        }
        is_file
    }
}

/// Decodes a call. Returns `None` if it is not a file operation.
pub fn decode(tracee: &Tracee, call: TracedCall) -> Option<FileCall> {
    let old = ARCH.legacy_syscalls.iter().find(|(old, ..)| *old == call.number);
    let (number, args) = old.map_or((call.number, call.arguments), |(_, new, adapt)| (*new, adapt(call.arguments)));
    CALLS.iter().find(|(known, _)| *known == number).map(|(_, decode)| decode(args, tracee))
}

/// Returns the first bytes that a call wrote to standard error, or `None` for any other call.
pub fn stderr_output(tracee: &Tracee, call: TracedCall) -> Option<Vec<u8>> {
    const MAX_BYTES: u64 = 4096;
    const MAX_PIECES: u64 = 4;
    let piece = |address, size: u64| tracee.read_memory(address, size.min(MAX_BYTES) as usize).ok();
    match (call.number, call.arguments) {
        (_, [descriptor, ..]) if descriptor as c_int != STDERR_FILENO => None,
        (libc::SYS_write, [_, address, size, ..]) => piece(address, size),
        (libc::SYS_writev, [_, list, count, ..]) => {
            let entries = (0..count.min(MAX_PIECES)).map(|index| list.wrapping_add(index * size_of::<iovec>() as u64));
            let read = |entry: u64| piece(tracee.read_word(entry)?, tracee.read_word(entry.wrapping_add(8))?);
            Some(entries.filter_map(read).flatten().collect())
        }
        _ => None,
    }
}
