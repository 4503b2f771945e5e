//! Turns the events of a trace into a list of explained denials.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use boxhome_fs::AbsPath;
use boxhome_privileged::supervisor::ProcessExit;

use super::TraceResult;
use super::call_path::{CallPath, RawPath};
use super::denial_log::DenialLog;
use super::evidence::EvidenceCollector;
use super::pathless_denials::PathlessDenials;
use super::pending_denials::{Impact, PendingDenial, PendingDenials};
use super::relevance::{self, Relevance};
use super::sampling::{DenialSampler, SampleKey};
use super::syscalls::{self, FileArg, FileCall};
use super::tracee::Tracee;
use super::tracer::{TraceEvent, TracedCall};
use crate::checks::observed::action::{self, FileAction};
use crate::checks::observed::cause::DenialCause;

/// Receives every event of one trace, and produces the [`TraceResult`].
pub struct TraceAnalyzer<'a> {
    collector: EvidenceCollector<'a>,
    sampler: DenialSampler<'a>,
    pending: PendingDenials<'a>,
    log: DenialLog<'a>,
    pathless: PathlessDenials,
}

impl<'a> TraceAnalyzer<'a> {
    pub fn new(collector: EvidenceCollector<'a>) -> Self {
        Self {
            collector,
            sampler: DenialSampler::default(),
            pending: PendingDenials::default(),
            log: DenialLog::default(),
            pathless: PathlessDenials::default(),
        }
    }

    pub fn handle(&mut self, event: &TraceEvent) {
        match *event {
            TraceEvent::Returned(ref tracee, call, result) => self.on_return(tracee, call, result),
            TraceEvent::Executed(ref tracee) => {
                self.pending.on_exec(tracee.process);
                self.pathless.on_exec(tracee);
            }
            // A process that was killed from outside did not fail because of a denial.
            TraceEvent::Ended(process, ending) => {
                let has_failed = matches!(ending, ProcessExit::Exited(1..) | ProcessExit::Killed(libc::SIGABRT));
                self.pending.on_exit(process, has_failed);
                self.pathless.on_exit(process, has_failed);
            }
        }
    }

    fn on_return(&mut self, tracee: &Tracee, call: TracedCall, result: Result<(), i32>) {
        self.collector.contexts.landlock |= call.number == syscalls::LANDLOCK_RESTRICT && result.is_ok();
        let Some(file_call) = syscalls::decode(tracee, call) else { return };
        match result {
            Ok(()) => {
                let path = || Some(CallPath::of(tracee, file_call.target).ok()??.path);
                self.pending.on_success(tracee.process, file_call.action, path);
                if let Some(message) = syscalls::stderr_output(tracee, call) {
                    self.detect_dubious_ownership(tracee, &message);
                    // A script that sends the error message to /dev/null expected the error.
                    let is_muted = || tracee.read_link("fd/2").is_ok_and(|to| to == Path::new("/dev/null"));
                    self.pending.on_stderr(tracee.process, &message, is_muted);
                }
            }
            Err(errno) if file_call.action.is_denied_by(errno) => {
                if let Err(error) = self.on_denial(tracee, &file_call, errno) {
                    self.record_uninspectable(tracee, &file_call, errno, error);
                }
            }
            Err(_) => {}
        }
    }

    fn on_denial(&mut self, tracee: &Tracee, file_call: &FileCall, errno: i32) -> io::Result<()> {
        let Some(raw_path) = RawPath::of(tracee, file_call.target)? else { return Ok(()) };
        if matches!(errno, libc::EEXIST | libc::ENOENT) && raw_path.is_dir_or_missing(tracee) {
            return Ok(());
        }
        let Some(target) = raw_path.locate(tracee)? else {
            if let Some(descriptor) = raw_path.descriptor() {
                self.record_stream_denial(
                    tracee,
                    file_call,
                    errno,
                    &AbsPath::root().join("dev").join(descriptor),
                    &raw_path,
                );
            }
            return Ok(());
        };
        let is_skipped = !self.collector.job.all && relevance::of_path(&target.path) == Some(Relevance::Harmless);
        let sample_key = SampleKey::of(tracee.process, file_call.action, errno, &target.path);
        let mut evidence = self.sampler.reuse_evidence(sample_key, &target.path);
        if evidence.is_none() && !is_skipped {
            let source = file_call.source.map(|source| CallPath::of(tracee, source)).transpose()?.flatten();
            evidence = self.collector.collect(tracee, file_call, errno, (&target, source.as_ref()))?.map(Rc::new);
            evidence.iter().for_each(|evidence| self.sampler.record(sample_key, &target.path, evidence));
        }
        // The path may lead to one of the process's own descriptors, as `/dev/stderr` or a symlink to it does.
        let steps = evidence.iter().flat_map(|evidence| &evidence.observed.resolution.steps);
        let onward = steps.filter_map(|step| RawPath::via_proc_self(step.symlink_target.as_ref()?)).next();
        if onward.is_some_and(|onward| self.record_stream_denial(tracee, file_call, errno, &target.path, &onward)) {
            return Ok(());
        }
        match evidence {
            Some(evidence) => {
                let evicted = self.pending.add(tracee.process, target.path, evidence);
                self.log_denials(evicted, false);
            }
            None if action::is_lookup_error(errno) => {}
            None => (self.log.refusals, self.log.harmless) = (self.log.refusals + 1, self.log.harmless + 1),
        }
        Ok(())
    }

    /// Records the denial if the process tried to reopen one of its descriptors that belongs to another user. Returns
    /// whether it did.
    fn record_stream_denial(
        &mut self,
        tracee: &Tracee,
        file_call: &FileCall,
        errno: i32,
        path: &AbsPath,
        end: &RawPath,
    ) -> bool {
        let is_recorded = errno == libc::EACCES
            && matches!(file_call.action, FileAction::Read | FileAction::Write { .. })
            && end
                .descriptor()
                .is_some_and(|descriptor| self.pathless.record_stream(tracee, file_call, path, descriptor));
        self.log.refusals += u64::from(is_recorded);
        is_recorded
    }

    /// Looks for git's "dubious ownership" error in a message. git rejects another user's repository without making a
    /// call that fails, so the message is the only sign.
    fn detect_dubious_ownership(&mut self, tracee: &Tracee, message: &[u8]) {
        let line = message.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let named = line.strip_prefix(b"fatal: detected dubious ownership in repository at '");
        let Some(worktree) = named.and_then(|rest| AbsPath::new(OsStr::from_bytes(rest.strip_suffix(b"'")?))) else {
            return;
        };
        let file_call = syscalls::file_call("safe.directory", FileAction::GitTrust, FileArg::Fd(-1));
        let mut inspect = |rest: &str| {
            let path = CallPath::new(worktree.clone(), rest.into());
            self.collector.collect(tracee, &file_call, 0, (&path, None)).ok().flatten()
        };
        // If the worktree or its `.git` is also not writable, report that as the cause.
        let both = [inspect(""), inspect(".git")]
            .into_iter()
            .flatten()
            .filter(|evidence| evidence.observed.resolution.is_found());
        if let Some(evidence) = both.min_by_key(|evidence| evidence.observed.cause == DenialCause::DubiousOwner) {
            let evicted = self.pending.add(tracee.process, worktree, Rc::new(evidence));
            self.log_denials(evicted, false);
        }
    }

    /// Handles a denial whose path could not be inspected because of `error`.
    fn record_uninspectable(&mut self, tracee: &Tracee, file_call: &FileCall, errno: i32, error: io::Error) {
        let is_uninspectable = matches!(
            error.kind(),
            io::ErrorKind::PermissionDenied | io::ErrorKind::Deadlock | io::ErrorKind::InvalidFilename
        );
        // Any other error means that the thread has been killed.
        if !is_uninspectable || action::is_lookup_error(errno) {
            return;
        }
        self.log.refusals += 1;
        // Most such calls are searches, for example through PATH.
        if matches!(file_call.action, FileAction::Stat | FileAction::Access(_) | FileAction::Execute)
            && !self.collector.job.all
        {
            self.log.harmless += 1;
        } else {
            self.pathless.record_uninspectable(tracee, file_call, errno, error.kind());
        }
    }

    fn log_denials(&mut self, denials: impl IntoIterator<Item = PendingDenial<'a>>, has_command_failed: bool) {
        for denial in denials {
            let impact = denial.impact(has_command_failed);
            self.log.refusals += 1;
            self.log.harmless += u64::from(impact == Impact::Harmless);
            if impact > Impact::Harmless || self.collector.job.all {
                self.log.add(denial.evidence, impact);
            }
        }
    }

    pub fn finish(mut self, has_command_failed: bool) -> TraceResult {
        let waiting = self.pending.take_all();
        self.log_denials(waiting, has_command_failed);
        let mut result = self.log.finish(&self.collector, has_command_failed);
        result.causes.extend(self.pathless.finish(&self.collector, has_command_failed));
        result
    }
}
