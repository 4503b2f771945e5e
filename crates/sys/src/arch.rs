//! The differences between x86-64 and arm64 that matter to a tracer.

use libc::c_long;

pub type SyscallArgs = [u64; 6];

/// A system call that has a newer `*at` form: its number, the newer call's number, and a function that converts its
/// arguments to the newer call's.
pub type LegacySyscall = (c_long, c_long, fn(SyscallArgs) -> SyscallArgs);

pub struct Arch {
    /// The `AUDIT_ARCH_*` value, by which a seccomp filter tells native system calls from a 32-bit program's.
    pub audit_arch: u32,
    /// Registers are given as indexes into the general registers, in the layout of `NT_PRSTATUS`.
    pub number_register: usize,
    pub argument_registers: [usize; 6],
    pub result_register: usize,
    /// A register, and the value that it holds at a syscall-entry stop but not at a syscall-exit stop.
    pub entry_marker: (usize, u64),
    pub legacy_syscalls: &'static [LegacySyscall],
}

/// The largest number of general registers on a supported architecture.
pub const MAX_REGISTERS: usize = 34;

#[cfg(target_arch = "aarch64")]
pub const ARCH: Arch = Arch {
    audit_arch: 0xc000_00b7,
    number_register: 8,
    argument_registers: [0, 1, 2, 3, 4, 5],
    result_register: 0,
    // During a syscall stop, the kernel sets x7 to 0 on entry and to 1 on exit.
    entry_marker: (7, 0),
    legacy_syscalls: &[],
};

#[cfg(target_arch = "x86_64")]
pub const ARCH: Arch = {
    use libc::*;
    const CWD: u64 = AT_FDCWD as u64;
    const NOFOLLOW: u64 = AT_SYMLINK_NOFOLLOW as u64;
    const fn at([path, second, third, ..]: SyscallArgs) -> SyscallArgs {
        [CWD, path, second, third, 0, 0]
    }
    const fn both_at([old, new, ..]: SyscallArgs) -> SyscallArgs {
        [CWD, old, CWD, new, 0, 0]
    }
    Arch {
        audit_arch: 0xc000_003e,
        number_register: ORIG_RAX as usize,
        argument_registers: [RDI as usize, RSI as usize, RDX as usize, R10 as usize, R8 as usize, R9 as usize],
        result_register: RAX as usize,
        entry_marker: (RAX as usize, -ENOSYS as u64),
        legacy_syscalls: &[
            (SYS_open, SYS_openat, at),
            (SYS_creat, SYS_openat, |[path, ..]| [CWD, path, (O_WRONLY | O_CREAT) as u64, 0, 0, 0]),
            (SYS_stat, SYS_newfstatat, |[path, ..]| [CWD, path, 0, 0, 0, 0]),
            (SYS_lstat, SYS_newfstatat, |[path, ..]| [CWD, path, 0, NOFOLLOW, 0, 0]),
            (SYS_readlink, SYS_readlinkat, at),
            (SYS_access, SYS_faccessat, at),
            (SYS_mkdir, SYS_mkdirat, at),
            (SYS_mknod, SYS_mknodat, at),
            (SYS_symlink, SYS_symlinkat, |[text, path, ..]| [text, CWD, path, 0, 0, 0]),
            (SYS_link, SYS_linkat, both_at),
            (SYS_rename, SYS_renameat, both_at),
            (SYS_unlink, SYS_unlinkat, |[path, ..]| [CWD, path, 0, 0, 0, 0]),
            (SYS_rmdir, SYS_unlinkat, |[path, ..]| [CWD, path, AT_REMOVEDIR as u64, 0, 0, 0]),
            (SYS_chmod, SYS_fchmodat, at),
            (SYS_chown, SYS_fchownat, at),
            (SYS_lchown, SYS_fchownat, |[path, ..]| [CWD, path, 0, 0, NOFOLLOW, 0]),
            (SYS_utime, SYS_utimensat, |[path, ..]| [CWD, path, 0, 0, 0, 0]),
            (SYS_futimesat, SYS_utimensat, |[dir, path, ..]| [dir, path, 0, 0, 0, 0]),
            (SYS_utimes, SYS_utimensat, |[path, ..]| [CWD, path, 0, 0, 0, 0]),
        ],
    }
};
