//! Turns the events of a trace into a list of explained denials.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use boxhome_fs::AbsPath;
use boxhome_privileged::supervisor::Ending;

use super::Conclusion;
use super::asides::Asides;
use super::attempts::{Attempt, Attempts, Rank};
use super::calls::{self, Naming, Request};
use super::evidence::Gatherer;
use super::floods::{Floods, Likeness};
use super::ledger::Ledger;
use super::place::{Given, Place};
use super::standing::{self, Standing};
use super::tracee::Tracee;
use super::tracer::{Call, Event};
use crate::checks::observed::action::{self, Action};
use crate::checks::observed::cause::Cause;

/// Receives every event of one trace, and produces the [`TraceResult`].
pub struct Watch<'a> {
    gatherer: Gatherer<'a>,
    floods: Floods<'a>,
    attempts: Attempts<'a>,
    ledger: Ledger<'a>,
    asides: Asides,
}

impl<'a> Watch<'a> {
    pub fn new(gatherer: Gatherer<'a>) -> Self {
        Self {
            gatherer,
            floods: Floods::default(),
            attempts: Attempts::default(),
            ledger: Ledger::default(),
            asides: Asides::default(),
        }
    }

    pub fn see(&mut self, event: &Event) {
        match *event {
            Event::Returned(ref tracee, call, result) => self.returned(tracee, call, result),
            Event::Executed(ref tracee) => {
                self.attempts.executed(tracee.process);
                self.asides.executed(tracee);
            }
            // A process that was killed from outside did not fail because of a denial.
            Event::Ended(process, ending) => {
                let has_failed = matches!(ending, Ending::Exited(1..) | Ending::Killed(libc::SIGABRT));
                self.attempts.ended(process, has_failed);
                self.asides.ended(process, has_failed);
            }
        }
    }

    fn returned(&mut self, tracee: &Tracee, call: Call, result: Result<(), i32>) {
        self.gatherer.scenes.landlock |= call.number == calls::CONFINE && result.is_ok();
        let Some(request) = calls::decode(tracee, call) else { return };
        match result {
            Ok(()) => {
                let path = || Some(Place::of(tracee, request.target).ok()??.path);
                self.attempts.succeeded(tracee.process, request.action, path);
                if let Some(message) = calls::message(tracee, call) {
                    self.note_distrust(tracee, &message);
                    // A script that sends the error message to /dev/null expected the error.
                    let is_muted = || tracee.link("fd/2").is_ok_and(|to| to == Path::new("/dev/null"));
                    self.attempts.heard(tracee.process, &message, is_muted);
                }
            }
            Err(errno) if request.action.is_refused_by(errno) => {
                if let Err(error) = self.refused(tracee, &request, errno) {
                    self.overlook(tracee, &request, errno, error);
                }
            }
            Err(_) => {}
        }
    }

    fn refused(&mut self, tracee: &Tracee, request: &Request, errno: i32) -> io::Result<()> {
        let Some(given) = Given::of(tracee, request.target)? else { return Ok(()) };
        if matches!(errno, libc::EEXIST | libc::ENOENT) && given.is_well_shaped(tracee) {
            return Ok(());
        }
        let Some(target) = given.place(tracee)? else {
            if let Some(descriptor) = given.descriptor() {
                self.is_about_a_stream(tracee, request, errno, &AbsPath::root().join("dev").join(descriptor), &given);
            }
            return Ok(());
        };
        let is_passed_over = !self.gatherer.job.all && standing::by_name(&target.path) == Some(Standing::Harmless);
        let likeness = Likeness::of(tracee.process, request.action, errno, &target.path);
        let mut evidence = self.floods.recall(likeness, &target.path);
        if evidence.is_none() && !is_passed_over {
            let source = request.source.map(|source| Place::of(tracee, source)).transpose()?.flatten();
            evidence = self.gatherer.gather(tracee, request, errno, (&target, source.as_ref()))?.map(Rc::new);
            evidence.iter().for_each(|evidence| self.floods.note(likeness, &target.path, evidence));
        }
        // The path may lead to one of the process's own descriptors, as `/dev/stderr` or a symlink to it does.
        let steps = evidence.iter().flat_map(|evidence| &evidence.seen.trail.steps);
        let onward = steps.filter_map(|step| Given::through_own_link(step.link_target.as_ref()?)).next();
        if onward.is_some_and(|onward| self.is_about_a_stream(tracee, request, errno, &target.path, &onward)) {
            return Ok(());
        }
        match evidence {
            Some(evidence) => {
                let settled = self.attempts.add(tracee.process, target.path, evidence);
                self.settle(settled, false);
            }
            None if action::is_about_shape(errno) => {}
            None => (self.ledger.refusals, self.ledger.harmless) = (self.ledger.refusals + 1, self.ledger.harmless + 1),
        }
        Ok(())
    }

    /// Records the denial if the process tried to reopen one of its descriptors that belongs to another user. Returns
    /// whether it did.
    fn is_about_a_stream(
        &mut self,
        tracee: &Tracee,
        request: &Request,
        errno: i32,
        path: &AbsPath,
        end: &Given,
    ) -> bool {
        let is_told = errno == libc::EACCES
            && matches!(request.action, Action::Read | Action::Write { .. })
            && end.descriptor().is_some_and(|descriptor| self.asides.note_stream(tracee, request, path, descriptor));
        self.ledger.refusals += u64::from(is_told);
        is_told
    }

    /// Looks for git's "dubious ownership" error in a message. git rejects another user's repository without making a
    /// call that fails, so the message is the only sign.
    fn note_distrust(&mut self, tracee: &Tracee, message: &[u8]) {
        let line = message.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let named = line.strip_prefix(b"fatal: detected dubious ownership in repository at '");
        let Some(worktree) = named.and_then(|rest| AbsPath::new(OsStr::from_bytes(rest.strip_suffix(b"'")?))) else {
            return;
        };
        let request = calls::request("safe.directory", Action::Trust, Naming::Open(-1));
        let mut look = |rest: &str| {
            let place = Place::new(worktree.clone(), rest.into());
            self.gatherer.gather(tracee, &request, 0, (&place, None)).ok().flatten()
        };
        // If the worktree or its `.git` is also not writable, report that as the cause.
        let both = [look(""), look(".git")].into_iter().flatten().filter(|evidence| evidence.seen.trail.is_found());
        if let Some(evidence) = both.min_by_key(|evidence| evidence.seen.cause == Cause::Distrusted) {
            let settled = self.attempts.add(tracee.process, worktree, Rc::new(evidence));
            self.settle(settled, false);
        }
    }

    /// Handles a denial whose path could not be inspected because of `error`.
    fn overlook(&mut self, tracee: &Tracee, request: &Request, errno: i32, error: io::Error) {
        let is_closed = matches!(
            error.kind(),
            io::ErrorKind::PermissionDenied | io::ErrorKind::Deadlock | io::ErrorKind::InvalidFilename
        );
        // Any other error means that the thread has been killed.
        if !is_closed || action::is_about_shape(errno) {
            return;
        }
        self.ledger.refusals += 1;
        // Most such calls are searches, for example through PATH.
        if matches!(request.action, Action::Look | Action::Ask(_) | Action::Execute) && !self.gatherer.job.all {
            self.ledger.harmless += 1;
        } else {
            self.asides.note_unseen(tracee, request, errno, error.kind());
        }
    }

    fn settle(&mut self, attempts: impl IntoIterator<Item = Attempt<'a>>, has_command_failed: bool) {
        for attempt in attempts {
            let rank = attempt.rank(has_command_failed);
            self.ledger.refusals += 1;
            self.ledger.harmless += u64::from(rank == Rank::Harmless);
            if rank > Rank::Harmless || self.gatherer.job.all {
                self.ledger.add(attempt.evidence, rank);
            }
        }
    }

    pub fn conclude(mut self, has_command_failed: bool) -> Conclusion {
        let waiting = self.attempts.take_all();
        self.settle(waiting, has_command_failed);
        let mut conclusion = self.ledger.conclude(&self.gatherer, has_command_failed);
        conclusion.causes.extend(self.asides.conclude(&self.gatherer, has_command_failed));
        conclusion
    }
}
