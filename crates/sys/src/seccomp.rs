//! A seccomp filter that stops selected system calls for the tracer, and denies none.

use std::io;

use libc::{c_long, sock_filter};

use crate::checked;
use crate::machine::MACHINE;

/// The condition under which a system call is traced. The first field is the index of the argument to test.
#[derive(Clone, Copy)]
pub enum When {
    Always,
    HasBit(u32, i32),
    LacksBit(u32, i32),
    IsOneOf(u32, &'static [i32]),
}

/// Offsets into `struct seccomp_data`. Both architectures are little-endian, so an argument's low half comes first.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Installs the filter permanently on this thread and its descendants. Without a tracer, the calls fail with ENOSYS.
pub fn stop_at(calls: impl Iterator<Item = (c_long, When)>) -> io::Result<()> {
    let mut filter = compile(calls);
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes `filter`, which outlives the call, and the kernel copies it.
    let install = || checked(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }.into()).map(drop);
    // Without CAP_SYS_ADMIN, a filter requires `no_new_privs`. That disables setuid programs, so it is the fallback.
    install().or_else(|_| {
        rustix::thread::set_no_new_privs(true)?;
        install()
    })
}

fn compile(calls: impl Iterator<Item = (c_long, When)>) -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let argument = |index: u32| load(ARGUMENTS + 8 * index);
    let unless = |test, value, skipped| step(libc::BPF_JMP | test | libc::BPF_K, value, 0, skipped);
    let [stop, pass] = [libc::SECCOMP_RET_TRACE, libc::SECCOMP_RET_ALLOW].map(|end| step(libc::BPF_RET, end, 0, 0));

    let is_native = step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, MACHINE.audit, 1, 0);
    let mut filter = vec![load(ARCHITECTURE), is_native, pass, load(NUMBER)];
    for (number, when) in calls {
        let by_argument = |index: u32, test, values: &[i32]| {
            let tests = values.iter().flat_map(|&value| [unless(test, value as u32, 1), stop]);
            [argument(index)].into_iter().chain(tests).chain([pass]).collect()
        };
        let verdict: Vec<_> = match when {
            When::Always => vec![stop],
            When::HasBit(index, bit) => by_argument(index, libc::BPF_JSET, &[bit]),
            When::LacksBit(index, bit) => vec![argument(index), unless(libc::BPF_JSET, bit as u32, 1), pass, stop],
            When::IsOneOf(index, values) => by_argument(index, libc::BPF_JEQ, values),
        };
        filter.push(unless(libc::BPF_JEQ, number as u32, verdict.len() as u8));
        filter.extend(verdict);
    }
    filter.push(pass);
    filter
}
