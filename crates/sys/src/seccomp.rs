//! A seccomp filter that stops selected system calls for the tracer, and denies none.

use std::io;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};

use crate::arch::ARCH;
use crate::check_errno;

/// The condition under which a system call is traced. The first field is the index of the argument to test.
#[derive(Clone, Copy)]
pub enum TraceCondition {
    Always,
    HasBit(u32, i32),
    LacksBit(u32, i32),
    IsOneOf(u32, &'static [i32]),
}

/// Offsets into `struct seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGS_OFFSET: u32 = 16;

/// Installs the filter permanently on this thread and its descendants. Without a tracer, the calls fail with ENOSYS.
pub fn trace_syscalls(calls: impl Iterator<Item = (c_long, TraceCondition)>) -> io::Result<()> {
    let mut filter = compile(calls);
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes `filter`, which outlives the call, and the kernel copies it.
    let install = || check_errno(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop);
    // Without CAP_SYS_ADMIN, a filter requires `no_new_privs`. That disables setuid programs, so it is the fallback.
    install().or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        install()
    })
}

fn compile(calls: impl Iterator<Item = (c_long, TraceCondition)>) -> Vec<sock_filter> {
    let instruction = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let argument = |index: u32| load(ARGS_OFFSET + 8 * index);
    let skip_unless = |test, value, skipped| instruction(BPF_JMP | test | BPF_K, value, 0, skipped);
    let [trace, allow] = [libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_ALLOW].map(|k| instruction(BPF_RET, k, 0, 0));

    let is_native = instruction(BPF_JMP | BPF_JEQ | BPF_K, ARCH.audit_arch, 1, 0);
    let mut filter = vec![load(ARCH_OFFSET), is_native, allow, load(NUMBER_OFFSET)];
    for (number, condition) in calls {
        let by_argument = |index: u32, test, values: &[i32]| {
            let tests = values.iter().flat_map(|&value| [skip_unless(test, value as u32, 1), trace]);
            [argument(index)].into_iter().chain(tests).chain([allow]).collect()
        };
        let body: Vec<_> = match condition {
            TraceCondition::Always => vec![trace],
            TraceCondition::HasBit(index, bit) => by_argument(index, BPF_JSET, &[bit]),
            TraceCondition::LacksBit(index, bit) => {
                vec![argument(index), skip_unless(BPF_JSET, bit as u32, 1), allow, trace]
            }
            TraceCondition::IsOneOf(index, values) => by_argument(index, BPF_JEQ, values),
        };
        filter.push(skip_unless(BPF_JEQ, number as u32, body.len() as u8));
        filter.extend(body);
    }
    filter.push(allow);
    filter
}
