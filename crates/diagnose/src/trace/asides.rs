//! Problems that a trace shows, but that have no path for the access model to judge.

use std::io;

use boxhome_fs::{AbsPath, Advice, Code, Fault, Severity, Uid};
use rustix::fs::Mode;
use rustix::process::Pid;

use super::calls::Request;
use super::evidence::Gatherer;
use super::tracee::Tracee;
use super::{Explained, not_traced};
use crate::checks::observed::action;
use crate::refused::Refused;

/// Only the first problem of each kind is reported.
#[derive(Default)]
pub struct Asides {
    /// A denial whose path could not be inspected, and the reason.
    unseen: Option<(Refused, io::ErrorKind)>,
    /// An inherited stream that could not be reopened, with the path used and the stream's owner.
    stream: Option<(Refused, AbsPath, Uid)>,
    /// The last process that executed a setuid program and, being traced, did not get its owner's uid.
    unraised: Option<(Pid, String)>,
    /// The name of such a setuid program that then failed.
    hindered: Option<String>,
}

impl Asides {
    pub fn note_unseen(&mut self, tracee: &Tracee, request: &Request, errno: i32, error: io::ErrorKind) {
        self.unseen.get_or_insert_with(|| (refused(tracee, request, errno), error)).0.count += 1;
    }

    /// Records a denied `open` of a path that leads to one of the tracee's descriptors, if another user owns the open
    /// file. Returns whether it was recorded.
    pub fn note_stream(&mut self, tracee: &Tracee, request: &Request, path: &AbsPath, descriptor: &str) -> bool {
        let owner = tracee.owner_and_mode(descriptor).ok().map(|(owner, _)| owner);
        let Some(owner) = owner.filter(|&owner| is_not(tracee, owner)) else { return false };
        self.stream.get_or_insert_with(|| (refused(tracee, request, libc::EACCES), path.clone(), owner)).0.count += 1;
        true
    }

    pub fn executed(&mut self, tracee: &Tracee) {
        if tracee.owner_and_mode("exe").is_ok_and(|(owner, mode)| mode.contains(Mode::SUID) && is_not(tracee, owner)) {
            self.unraised = Some((tracee.process, tracee.program()));
        }
    }

    pub fn ended(&mut self, process: Pid, has_failed: bool) {
        if let Some((_, program)) = self.unraised.take_if(|(unraised, _)| *unraised == process).filter(|_| has_failed) {
            self.hindered.get_or_insert(program);
        }
    }

    pub fn conclude(self, gatherer: &Gatherer<'_>, has_command_failed: bool) -> impl Iterator<Item = Explained> {
        let stream = self.stream.map(|(refused, path, owner)| {
            let owner = gatherer.accounts.account(owner, gatherer.accounts.by_uid(owner));
            let what = format!("{} cannot open {path} {}", refused.program, refused.in_brief());
            let why = format!("it leads to a stream that the process was started with, and that belongs to {owner}");
            let advice = Advice::for_user(
                "use the stream as it is, as with `>&2`; or drop root with `boxhome init`, which hands pipes over",
            );
            let severity = if has_command_failed { Severity::Error } else { Severity::Warning };
            (Fault::warning(Code::WrongOwner, &path, what, why, advice).with_severity(severity), Some(refused))
        });
        let hindered = self.hindered.map(|program| {
            let why = "it is setuid, and such a program gains nothing while it is traced".into();
            let advice = "do that step without `why`, or run `why` as root";
            (not_traced(format!("{program} may have failed only because of `why`"), why, advice), None)
        });
        let user = gatherer.job.contract.user.ids.uid;
        let faults = [stream, hindered, self.unseen.map(|(first, error)| (unexplained(&first, error), None))];
        faults.into_iter().flatten().map(move |(fault, refused)| Explained { user, fault, refused })
    }
}

fn is_not(tracee: &Tracee, user: Uid) -> bool {
    tracee.credentials().is_ok_and(|ids| ids.uid != user)
}

fn refused(tracee: &Tracee, request: &Request, errno: i32) -> Refused {
    let errno = action::name_of(errno).map(Into::into);
    Refused { program: tracee.program(), operation: request.operation.into(), errno, count: 0 }
}

fn unexplained(first: &Refused, error: io::ErrorKind) -> Fault {
    let what = format!("{} was refused {}, and that cannot be explained", first.program, first.in_brief());
    let why = match error {
        io::ErrorKind::Deadlock => "the path is on a FUSE mount that the command itself may be serving",
        io::ErrorKind::InvalidFilename => "the path is longer than the kernel will tell",
        _ => "the process is closed to debuggers",
    };
    not_traced(what, why.into(), "run `boxhome doctor PATH` on what the program uses")
}
