//! Turns the events of a trace into a list of explained denials.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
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
use super::syscalls::{self, FileArg, FileCall, TracedCall};
use super::tracee::Tracee;
use super::tracer::TraceEvent;
use crate::checks::observed::{DenialCause, FileAction, is_lookup_error};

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
            sampler: Default::default(),
            pending: Default::default(),
            log: Default::default(),
            pathless: Default::default(),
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

    fn on_return(&mut self, tracee: &Tracee, raw_call: TracedCall, result: Result<(), i32>) {
        self.collector.contexts.landlock |= raw_call.number == syscalls::LANDLOCK_RESTRICT && result.is_ok();
        let Some(call) = syscalls::decode(tracee, raw_call) else { return };
        match result {
            Ok(()) => {
                let path = || Some(CallPath::of(tracee, call.target).ok()??.path);
                self.pending.on_success(tracee.process, call.action, path);
                if let Some(message) = syscalls::stderr_output(tracee, raw_call) {
                    self.detect_dubious_ownership(tracee, &message);
                    // A script that sends the error message to /dev/null expected the error.
                    let is_muted = || tracee.read_link("fd/2").is_ok_and(|to| to == Path::new("/dev/null"));
                    self.pending.on_stderr(tracee.process, &message, is_muted);
                }
            }
            Err(errno) if call.action.is_denied_by(errno) => {
                if let Err(error) = self.on_denial(tracee, &call, errno) {
                    self.record_uninspectable(tracee, &call, errno, error.kind());
                }
            }
            Err(_) => {}
        }
    }

    fn on_denial(&mut self, tracee: &Tracee, call: &FileCall, errno: i32) -> io::Result<()> {
        let Some(raw_path) = RawPath::of(tracee, call.target)? else { return Ok(()) };
        if matches!(errno, libc::EEXIST | libc::ENOENT) && raw_path.is_dir_or_missing(tracee) {
            return Ok(());
        }
        let is_open = errno == libc::EACCES && matches!(call.action, FileAction::Read | FileAction::Write { .. });
        let Some(target) = raw_path.locate(tracee)? else {
            if is_open && let Some(descriptor) = raw_path.descriptor() {
                self.record_stream_denial(tracee, call, &AbsPath::root().join("dev").join(descriptor), descriptor);
            }
            return Ok(());
        };
        let is_skipped = !self.collector.job.all && relevance::of_path(&target.path) == Some(Relevance::Harmless);
        let sample_key = SampleKey::of(tracee.process, call.action, errno, &target.path);
        let mut evidence = self.sampler.reuse_evidence(sample_key, &target.path);
        if evidence.is_none() && !is_skipped {
            let source = call.source.map(|source| CallPath::of(tracee, source)).transpose()?.flatten();
            evidence = self.collector.collect(tracee, call, errno, &target, source.as_ref())?.map(Rc::new);
            evidence.iter().for_each(|evidence| self.sampler.record(sample_key, &target.path, evidence));
        }
        // The path may lead to one of the process's own descriptors, as `/dev/stderr` or a symlink to it does.
        let steps = evidence.iter().flat_map(|evidence| &evidence.observed.resolution.steps);
        let onward = steps.filter_map(|step| RawPath::via_proc_self(step.symlink_target.as_ref()?)).next();
        let descriptor = onward.as_ref().and_then(RawPath::descriptor).filter(|_| is_open);
        if descriptor.is_some_and(|descriptor| self.record_stream_denial(tracee, call, &target.path, descriptor)) {
            return Ok(());
        }
        match evidence {
            Some(evidence) => {
                let evicted = self.pending.add(tracee.process, target.path, evidence);
                self.log_denials(evicted, false);
            }
            None if is_lookup_error(errno) => {}
            None => self.log.count(true),
        }
        Ok(())
    }

    /// Records a denied `open` of one of the process's own descriptors. Returns false unless another user owns it.
    fn record_stream_denial(&mut self, tracee: &Tracee, call: &FileCall, path: &AbsPath, descriptor: &str) -> bool {
        let is_recorded = self.pathless.record_stream(tracee, call, path, descriptor);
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
        let call = syscalls::file_call("safe.directory", FileAction::GitTrust, FileArg::Fd(-1));
        let inspect = |rest: &str| {
            let path = CallPath::new(worktree.clone(), rest.into());
            self.collector.collect(tracee, &call, 0, &path, None).ok()?.filter(|it| it.observed.resolution.is_found())
        };
        // If the worktree or its `.git` is also not writable, report that as the cause.
        let both = ["", ".git"].into_iter().filter_map(inspect);
        if let Some(evidence) = both.min_by_key(|evidence| evidence.observed.cause == DenialCause::DubiousOwner) {
            let evicted = self.pending.add(tracee.process, worktree, Rc::new(evidence));
            self.log_denials(evicted, false);
        }
    }

    /// Handles a denial whose path could not be inspected because of `error`.
    fn record_uninspectable(&mut self, tracee: &Tracee, call: &FileCall, errno: i32, error: ErrorKind) {
        // Any other error means that the thread has been killed.
        let is_alive = matches!(error, ErrorKind::PermissionDenied | ErrorKind::Deadlock | ErrorKind::InvalidFilename);
        if !is_alive || is_lookup_error(errno) {
            return;
        }
        // Most such calls are searches, for example through PATH.
        let is_harmless = call.action.may_be_search() && !self.collector.job.all;
        self.log.count(is_harmless);
        if !is_harmless {
            self.pathless.record_uninspectable(tracee, call, errno, error);
        }
    }

    fn log_denials(&mut self, denials: impl IntoIterator<Item = PendingDenial<'a>>, has_command_failed: bool) {
        for denial in denials {
            let impact = denial.impact(has_command_failed);
            self.log.count(impact == Impact::Harmless);
            if impact > Impact::Harmless || self.collector.job.all {
                self.log.add(denial.evidence, impact);
            }
        }
    }

    pub fn finish(mut self, has_command_failed: bool) -> TraceResult {
        let remaining = self.pending.take_all();
        self.log_denials(remaining, has_command_failed);
        let mut result = self.log.finish(&self.collector, has_command_failed);
        result.causes.extend(self.pathless.finish(&self.collector, has_command_failed));
        result
    }
}
