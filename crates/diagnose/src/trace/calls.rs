//! The system calls that are traced, and how to decode their arguments.

use boxhome_sys::machine::{Arguments, MACHINE};
use boxhome_sys::seccomp::When;
use libc::*;

use super::tracee::Tracee;
use super::tracer::Call;
use crate::checks::observed::action::Action::{self, *};

/// How a system call names a file. Addresses are in the tracee's memory.
#[derive(Clone, Copy)]
pub enum Naming {
    /// A directory descriptor and the address of a path.
    At(i32, u64),
    Open(i32),
    /// The address and size of a `sockaddr`.
    Socket(u64, u64),
}

/// A decoded system call that acts on a file.
#[derive(Clone, Copy)]
pub struct Request {
    /// The call's name in reports, without variants: `mkdir` stands for `mkdirat` too.
    pub operation: &'static str,
    pub action: Action,
    pub target: Naming,
    /// The old path of a rename or a hard link.
    pub source: Option<Naming>,
    /// Whether a symlink in the last component of the target is followed.
    pub follows: bool,
    /// Whether the call fails if the target exists, whatever the permissions.
    pub is_exclusive: bool,
}

impl Request {
    fn unless_nofollow(self, flags: u64) -> Self {
        Self { follows: flags as c_int & AT_SYMLINK_NOFOLLOW == 0, ..self }
    }

    fn on_the_name(self) -> Self {
        Self { follows: false, ..self }
    }
}

pub fn request(operation: &'static str, action: Action, target: Naming) -> Request {
    Request { operation, action, target, source: None, follows: true, is_exclusive: false }
}

fn at(operation: &'static str, action: Action, [folder, path, ..]: Arguments) -> Request {
    request(operation, action, Naming::At(folder as i32, path))
}

fn here(operation: &'static str, action: Action, [path, ..]: Arguments) -> Request {
    request(operation, action, Naming::At(AT_FDCWD, path))
}

fn on(operation: &'static str, action: Action, descriptor: u64) -> Request {
    request(operation, action, Naming::Open(descriptor as i32))
}

fn between(operation: &'static str, action: Action, [from, old, to, new, ..]: Arguments) -> Request {
    Request { source: Some(Naming::At(from as i32, old)), ..request(operation, action, Naming::At(to as i32, new)) }
        .on_the_name()
}

fn open(arguments: Arguments, flags: u64) -> Request {
    let flags = flags as c_int;
    let (creates, access) = (flags & O_CREAT != 0, flags & O_ACCMODE);
    let action = match access {
        _ if flags & O_PATH != 0 => Look,
        O_RDONLY if !creates => Read,
        _ => Write { creates, reads: access != O_WRONLY },
    };
    Request { follows: flags & O_NOFOLLOW == 0, ..at("open", action, arguments) }
}

type Decode = fn(Arguments, &Tracee) -> Request;

const CALLS: &[(c_long, Decode)] = &[
    (SYS_newfstatat, |a, _| at("stat", Look, a).unless_nofollow(a[3])),
    (SYS_statx, |a, _| at("stat", Look, a).unless_nofollow(a[2])),
    (SYS_openat, |a, _| open(a, a[2])),
    (SYS_openat2, |a, tracee| open(a, tracee.word(a[2]).unwrap_or(0))),
    (SYS_readlinkat, |a, _| at("readlink", Look, a).on_the_name()),
    (SYS_faccessat, |a, _| at("access", Ask(a[2] as u8), a)),
    (SYS_faccessat2, |a, _| at("access", Ask(a[2] as u8), a).unless_nofollow(a[3])),
    (SYS_chdir, |a, _| here("chdir", Enter, a)),
    (SYS_fchdir, |a, _| on("chdir", Enter, a[0])),
    (SYS_execve, |a, _| here("execve", Execute, a)),
    (SYS_execveat, |a, _| at("execve", Execute, a)),
    (SYS_mkdirat, |a, _| at("mkdir", MakeFolder, a)),
    (SYS_mknodat, |a, _| at("mknod", MakeEntry, a).on_the_name()),
    (SYS_symlinkat, |a, _| request("symlink", MakeEntry, Naming::At(a[1] as i32, a[2])).on_the_name()),
    (SYS_linkat, |a, _| between("link", Link, a)),
    (SYS_renameat, |a, _| between("rename", Rename, a)),
    // `mv` tries RENAME_NOREPLACE first, even when the target is the directory to move into.
    (SYS_renameat2, |a, _| Request {
        is_exclusive: a[4] as c_uint & RENAME_NOREPLACE != 0,
        ..between("rename", Rename, a)
    }),
    (SYS_unlinkat, |a, _| match a[2] as c_int & AT_REMOVEDIR {
        0 => at("unlink", Remove, a).on_the_name(),
        _ => at("rmdir", RemoveFolder, a).on_the_name(),
    }),
    (SYS_truncate, |a, _| here("truncate", Write { creates: false, reads: false }, a)),
    (SYS_fchmod, |a, _| on("chmod", Chmod, a[0])),
    (SYS_fchmodat, |a, _| at("chmod", Chmod, a)),
    (SYS_fchmodat2, |a, _| at("chmod", Chmod, a).unless_nofollow(a[3])),
    (SYS_fchown, |a, _| on("chown", Chown, a[0])),
    (SYS_fchownat, |a, _| at("chown", Chown, a).unless_nofollow(a[4])),
    (SYS_utimensat, |a, _| at("utime", Annotate, a).unless_nofollow(a[3])),
    (SYS_setxattr, |a, _| here("setxattr", Annotate, a)),
    (SYS_lsetxattr, |a, _| here("setxattr", Annotate, a).on_the_name()),
    (SYS_fsetxattr, |a, _| on("setxattr", Annotate, a[0])),
    (SYS_removexattr, |a, _| here("removexattr", Annotate, a)),
    (SYS_lremovexattr, |a, _| here("removexattr", Annotate, a).on_the_name()),
    (SYS_fremovexattr, |a, _| on("removexattr", Annotate, a[0])),
    (SYS_write, |a, _| on("write", Store, a[0])),
    (SYS_writev, |a, _| on("write", Store, a[0])),
    (SYS_pwrite64, |a, _| on("write", Store, a[0])),
    (SYS_pwritev, |a, _| on("write", Store, a[0])),
    (SYS_pwritev2, |a, _| on("write", Store, a[0])),
    (SYS_sendfile, |a, _| on("write", Store, a[0])),
    (SYS_copy_file_range, |a, _| on("write", Store, a[2])),
    (SYS_splice, |a, _| on("write", Store, a[2])),
    (SYS_ftruncate, |a, _| on("truncate", Store, a[0])),
    (SYS_fallocate, |a, _| on("fallocate", Store, a[0])),
    (SYS_fsync, |a, _| on("fsync", Store, a[0])),
    (SYS_fdatasync, |a, _| on("fsync", Store, a[0])),
    (SYS_flock, |a, _| on("flock", Lock, a[0])),
    (SYS_fcntl, |a, _| on("fcntl", Lock, a[0])),
    (SYS_mmap, |a, _| on("mmap", Load, a[4])),
    (SYS_bind, |a, _| request("bind", MakeEntry, Naming::Socket(a[1], a[2])).on_the_name()),
    (SYS_connect, |a, _| request("connect", Connect, Naming::Socket(a[1], a[2]))),
];

/// This call is not a file operation. It is traced because it is the only sign that Landlock causes later denials.
pub const CONFINE: c_long = SYS_landlock_restrict_self;

/// Returns each system call that the seccomp filter stops at, and the condition on its arguments.
pub fn watched() -> impl Iterator<Item = (c_long, When)> {
    let when = |number| match number {
        libc::SYS_fcntl => When::IsOneOf(1, &[F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW]),
        libc::SYS_mmap => When::HasBit(2, PROT_EXEC),
        // With this flag the two calls act as `fstat`, which is never denied.
        libc::SYS_newfstatat => When::LacksBit(3, AT_EMPTY_PATH),
        libc::SYS_statx => When::LacksBit(2, AT_EMPTY_PATH),
        _ => When::Always,
    };
    let numbers = CALLS.iter().map(|(number, _)| *number).chain(MACHINE.old_calls.iter().map(|(old, ..)| *old));
    numbers.chain([CONFINE]).map(move |number| (number, when(number)))
}

/// Returns a predicate that tells whether a call's result is worth a second stop. Writes to pipes, sockets and eventfds
/// are not. Many programs make them constantly, and seccomp cannot tell them from writes to files.
pub fn can_be_refused() -> impl FnMut(&Tracee, Call) -> bool {
    // Programs often write one file many times in a row. If its descriptor was reused, that only costs an extra stop.
    let mut last_file = None;
    move |tracee, Call { number, arguments: [descriptor, ..] }| {
        let (descriptor, is_write) = (descriptor as c_int, number == SYS_write || number == SYS_writev);
        let written = Some((tracee.process, descriptor));
        if !is_write || descriptor == STDERR_FILENO || written == last_file {
            return true;
        }
        let is_file = tracee.link(&format!("fd/{descriptor}")).ok().is_none_or(|open| open.is_absolute());
        if is_file {
            last_file = written;
        }
        is_file
    }
}

/// Decodes a call. Returns `None` if it is not a file operation.
pub fn decode(tracee: &Tracee, call: Call) -> Option<Request> {
    let old = MACHINE.old_calls.iter().find(|(old, ..)| *old == call.number);
    let (number, arguments) =
        old.map_or((call.number, call.arguments), |(_, new, adapt)| (*new, adapt(call.arguments)));
    CALLS.iter().find(|(known, _)| *known == number).map(|(_, decode)| decode(arguments, tracee))
}

/// Returns the first bytes that a call wrote to standard error, or `None` for any other call.
pub fn message(tracee: &Tracee, call: Call) -> Option<Vec<u8>> {
    const MOST_BYTES: u64 = 4096;
    const MOST_PIECES: u64 = 4;
    let piece = |address, size: u64| tracee.bytes(address, size.min(MOST_BYTES) as usize).ok();
    match (call.number, call.arguments) {
        (_, [descriptor, ..]) if descriptor as c_int != STDERR_FILENO => None,
        (libc::SYS_write, [_, address, size, ..]) => piece(address, size),
        (libc::SYS_writev, [_, list, count, ..]) => {
            let entries = (0..count.min(MOST_PIECES)).map(|index| list.wrapping_add(index * size_of::<iovec>() as u64));
            let pieces = entries.filter_map(|entry| piece(tracee.word(entry)?, tracee.word(entry.wrapping_add(8))?));
            Some(pieces.flatten().collect())
        }
        _ => None,
    }
}
