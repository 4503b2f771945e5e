//! Problems that a trace shows, but that have no path for the access model to judge.

use std::io;

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity, Uid};
use rustix::fs::Mode;
use rustix::process::Pid;

use super::evidence::EvidenceCollector;
use super::syscalls::FileCall;
use super::tracee::Tracee;
use super::{TracedFault, not_traced};
use crate::Refused;
use crate::checks::observed::errno_name;

/// Only the first problem of each kind is reported.
#[derive(Default)]
pub struct PathlessDenials {
    /// A denial whose path could not be inspected, and the reason.
    uninspectable: Option<(Refused, io::ErrorKind)>,
    /// An inherited stream that could not be reopened, with the path used and the stream's owner.
    stream: Option<(Refused, AbsPath, Uid)>,
    /// The last process that executed a setuid program and, being traced, did not get its owner's uid.
    setuid_running: Option<(Pid, String)>,
    /// The name of such a setuid program that then failed.
    setuid_failed: Option<String>,
}

impl PathlessDenials {
    pub fn record_uninspectable(&mut self, tracee: &Tracee, call: &FileCall, errno: i32, error: io::ErrorKind) {
        self.uninspectable.get_or_insert_with(|| (refused(tracee, call, errno), error)).0.count += 1;
    }

    /// Records a denied `open` of a path that leads to one of the tracee's descriptors, if another user owns the open
    /// file. Returns whether it was recorded.
    pub fn record_stream(&mut self, tracee: &Tracee, call: &FileCall, path: &AbsPath, descriptor: &str) -> bool {
        let owner = tracee.owner_and_mode(descriptor).ok().map(|(owner, _)| owner);
        let Some(owner) = owner.filter(|&owner| runs_as_other_than(tracee, owner)) else { return false };
        self.stream.get_or_insert_with(|| (refused(tracee, call, libc::EACCES), path.clone(), owner)).0.count += 1;
        true
    }

    pub fn on_exec(&mut self, tracee: &Tracee) {
        let program = tracee.owner_and_mode("exe");
        if program.is_ok_and(|(owner, mode)| mode.contains(Mode::SUID) && runs_as_other_than(tracee, owner)) {
            self.setuid_running = Some((tracee.process, tracee.program()));
        }
    }

    pub fn on_exit(&mut self, process: Pid, has_failed: bool) {
        if let Some((_, program)) = self.setuid_running.take_if(|(pid, _)| *pid == process).filter(|_| has_failed) {
            self.setuid_failed.get_or_insert(program);
        }
    }

    pub fn finish(self, collector: &EvidenceCollector<'_>, has_command_failed: bool) -> Vec<TracedFault> {
        let stream = self.stream.map(|(refused, path, owner)| {
            let owner = collector.accounts.account(owner, collector.accounts.by_uid(owner));
            let what = format!("{} cannot open {path} {}", refused.program, refused.short_description());
            let why = format!("it leads to a stream that the process was started with, and that belongs to {owner}");
            let text =
                "use the stream as it is, as with `>&2`; or drop root with `boxhome init`, which chowns its pipes";
            let severity = if has_command_failed { Severity::Error } else { Severity::Warning };
            let fault = Fault::warning(Code::WrongOwner, &path, what, why, Advice::for_user(text));
            (fault.with_severity(severity), Some(refused))
        });
        let setuid_failed = self.setuid_failed.map(|program| {
            let why = "it is setuid, and such a program gains nothing while it is traced".into();
            let advice = "do that step without `why`, or run `why` as root";
            (not_traced(format!("{program} may have failed only because of `why`"), why, advice), None)
        });
        let user = collector.job.contract.user.ids.uid;
        let uninspectable = self.uninspectable.map(|(first, error)| (unexplained(&first, error), None));
        let faults = [stream, setuid_failed, uninspectable].into_iter().flatten();
        faults.map(|(fault, refused)| TracedFault { user, fault, refused }).collect()
    }
}

fn runs_as_other_than(tracee: &Tracee, user: Uid) -> bool {
    tracee.credentials().is_ok_and(|ids| ids.uid != user)
}

fn refused(tracee: &Tracee, call: &FileCall, errno: i32) -> Refused {
    let errno = errno_name(errno).map(Into::into);
    Refused { program: tracee.program(), operation: call.operation.into(), errno, count: 0 }
}

fn unexplained(first: &Refused, error: io::ErrorKind) -> Fault {
    let what = format!("{} was refused {}, and that cannot be explained", first.program, first.short_description());
    let why = match error {
        io::ErrorKind::Deadlock => "the path is on a FUSE mount that the command itself may be serving",
        io::ErrorKind::InvalidFilename => "the path is longer than the kernel will tell",
        _ => "the process is closed to debuggers",
    };
    not_traced(what, why.into(), "run `boxhome doctor PATH` on what the program uses")
}
