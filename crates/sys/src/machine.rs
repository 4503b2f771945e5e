//! The differences between x86-64 and arm64 that matter to a tracer.

use libc::c_long;

pub type Arguments = [u64; 6];

/// A system call that has a newer `*at` form: its number, the newer call's number, and a function that converts its
/// arguments to the newer call's.
pub type OldCall = (c_long, c_long, fn(Arguments) -> Arguments);

pub struct Machine {
    /// The `AUDIT_ARCH_*` value, by which a seccomp filter tells native system calls from a 32-bit program's.
    pub audit: u32,
    /// Registers are given as indexes into the general registers, in the layout of `NT_PRSTATUS`.
    pub number: usize,
    pub arguments: [usize; 6],
    pub result: usize,
    /// A register, and the value that it holds at a syscall-entry stop but not at a syscall-exit stop.
    pub entering: (usize, u64),
    pub old_calls: &'static [OldCall],
}

/// The largest number of general registers on a supported architecture.
pub const REGISTERS: usize = 34;

#[cfg(target_arch = "aarch64")]
pub const MACHINE: Machine = Machine {
    audit: 0xc000_00b7,
    number: 8,
    arguments: [0, 1, 2, 3, 4, 5],
    result: 0,
    // During a syscall stop, the kernel sets x7 to 0 on entry and to 1 on exit.
    entering: (7, 0),
    old_calls: &[],
};

#[cfg(target_arch = "x86_64")]
pub const MACHINE: Machine = {
    use libc::*;
    const HERE: u64 = AT_FDCWD as u64;
    const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
    const fn at([path, second, third, ..]: Arguments) -> Arguments {
        [HERE, path, second, third, 0, 0]
    }
    const fn both_at([old, new, ..]: Arguments) -> Arguments {
        [HERE, old, HERE, new, 0, 0]
    }
    Machine {
        audit: 0xc000_003e,
        number: ORIG_RAX as usize,
        arguments: [RDI as usize, RSI as usize, RDX as usize, R10 as usize, R8 as usize, R9 as usize],
        result: RAX as usize,
        entering: (RAX as usize, -ENOSYS as u64),
        old_calls: &[
            (SYS_open, SYS_openat, at),
            (SYS_creat, SYS_openat, |[path, ..]| [HERE, path, (O_WRONLY | O_CREAT) as u64, 0, 0, 0]),
            (SYS_stat, SYS_newfstatat, |[path, ..]| [HERE, path, 0, 0, 0, 0]),
            (SYS_lstat, SYS_newfstatat, |[path, ..]| [HERE, path, 0, NOFOLLOW, 0, 0]),
            (SYS_readlink, SYS_readlinkat, at),
            (SYS_access, SYS_faccessat, at),
            (SYS_mkdir, SYS_mkdirat, at),
            (SYS_mknod, SYS_mknodat, at),
            (SYS_symlink, SYS_symlinkat, |[text, path, ..]| [text, HERE, path, 0, 0, 0]),
            (SYS_link, SYS_linkat, both_at),
            (SYS_rename, SYS_renameat, both_at),
            (SYS_unlink, SYS_unlinkat, |[path, ..]| [HERE, path, 0, 0, 0, 0]),
            (SYS_rmdir, SYS_unlinkat, |[path, ..]| [HERE, path, AT_REMOVEDIR as u64, 0, 0, 0]),
            (SYS_chmod, SYS_fchmodat, at),
            (SYS_chown, SYS_fchownat, at),
            (SYS_lchown, SYS_fchownat, |[path, ..]| [HERE, path, 0, 0, NOFOLLOW, 0]),
            (SYS_utime, SYS_utimensat, |[path, ..]| [HERE, path, 0, 0, 0, 0]),
            (SYS_futimesat, SYS_utimensat, |[folder, path, ..]| [folder, path, 0, 0, 0, 0]),
            (SYS_utimes, SYS_utimensat, |[path, ..]| [HERE, path, 0, 0, 0, 0]),
        ],
    }
};
