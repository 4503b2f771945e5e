//! Choosing who runs the command, tracing it, and reporting what it was refused.

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_diagnose::contract::ContractPurpose;
use boxhome_diagnose::trace::run::{TraceRun, TraceStatus};
use boxhome_diagnose::trace::{TraceJob, TracedFault, not_traced};
use boxhome_fs::lookup::EXIT_NOT_STARTED;
use boxhome_fs::{Code, Environment, Error, ErrorCode, Fault, Severity, escape, sanitize};
use boxhome_privileged::supervisor::ProcessExit;
use boxhome_sys::signal_relay::SignalRelay;

use crate::commands::local_system::user_variables;
use crate::options::Options;
use crate::report::{Finding, Report, Summary, WhySummary};
use crate::rpc::{CommandResult, ReportBuilder, Session, program};

/// The request for [`why`](crate::why()).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WhyRequest {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The account, as `NAME|UID[:GROUP]`, that root runs the command as. By default it runs as the caller.
    pub user: Option<String>,
    /// The contract file, in place of `./boxhome.toml` and `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, by name or as `FILE.toml`, in place of the contract's.
    pub profiles: Vec<String>,
    /// Also report the refusals that healthy programs meet, as warnings.
    pub all: bool,
    /// The lowest severity that fails a run whose command succeeded. By default no finding does.
    pub fail_on: Option<Severity>,
    /// The `boxhome` binary to start as the tracer. See [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
}

/// Runs `why`. With `relays_signals`, signals sent to this process go to the command. If the command has to run
/// untraced, `warn` is called at once with the reason.
pub fn run(request: &WhyRequest, relays_signals: bool, warn: &dyn Fn(&str)) -> Report {
    let options = Options {
        user: request.user.clone(),
        config: request.config.clone(),
        profiles: request.profiles.clone(),
        program: request.program.clone(),
        ..Options::default()
    };
    open_session(&options).and_then(|session| trace_command(&session, request, relays_signals, warn)).unwrap_or_else(
        |error| Report {
            summary: Summary::Why(WhySummary { status: EXIT_NOT_STARTED, ..WhySummary::default() }),
            ..Report::failed("why", error)
        },
    )
}

/// Opens a session for the caller. Only `--user` makes the command run as someone else.
fn open_session(options: &Options) -> Result<Session<'_>, Error> {
    Session::open_with(options, ContractPurpose::Check, |loader| {
        let user = options.user.clone().or_else(|| Some(loader.caller.uid.to_string()));
        let mut loaded = loader.load(&Options { user, ..options.clone() }.selection(), Environment::from_process())?;
        if options.user.is_none() {
            loaded.user_reason = "the caller";
        }
        Ok(loaded)
    })
}

fn trace_command(
    session: &Session<'_>,
    request: &WhyRequest,
    relays_signals: bool,
    warn: &dyn Fn(&str),
) -> Result<Report, Error> {
    let name = escape(request.command.first().ok_or_else(|| ErrorCode::Usage.error("name a command to run"))?);
    let contract = &session.loaded.contract;
    let job = TraceJob {
        command: request.command.clone(),
        ids: Some(contract.user.ids.clone()).filter(|ids| ids.uid != session.caller.uid),
        contract: contract.clone(),
        config: request.config.clone().map(Into::into),
        profiles: request.profiles.clone(),
        landlock: session.confinement.landlock,
        all: request.all,
    };
    let (program, variables) = match job.ids {
        Some(_) => (program::for_worker(session)?, user_variables(&contract.user)),
        None => (program::chosen(session), Vec::new()),
    };
    let relay = relays_signals.then(SignalRelay::block_all);
    let ran = TraceRun { program: &program, job: &job, variables: &variables, relay: relay.as_ref(), warn }.run();
    relay.into_iter().for_each(SignalRelay::release);
    let ran = ran?;

    let signal = if let ProcessExit::Killed(signal) = ran.ending { Some(signal) } else { None };
    let mut summary = WhySummary { status: ran.ending.status(), signal, ..WhySummary::default() };
    let own = |fault| TracedFault { user: contract.user.ids.uid, fault, refused: None };
    let mut chosen = session.chosen_user();
    let causes = match ran.trace {
        TraceStatus::Complete(found) => {
            (summary.refusals, summary.harmless, summary.ignored) = (found.refusals, found.harmless, found.ignored);
            (summary.traced, summary.left_running) = (true, found.left_running);
            chosen.sandbox = chosen.sandbox.or(found.sandbox);
            found.causes
        }
        TraceStatus::Unavailable(_) if ran.error.is_some() => Vec::new(),
        TraceStatus::Unavailable(why) => {
            untraced_faults(session, &name, why, &mut summary).into_iter().map(own).collect()
        }
        TraceStatus::Lost => {
            let why = "its tracer was killed or stopped, and a traced process cannot go on without that".into();
            vec![own(not_traced(format!("nothing is known about {name}"), why, "run it again"))]
        }
    };
    // A wrong HOME is reported if something below it was refused, since it is then the root cause.
    let is_relevant = |note: &&Fault| {
        note.code == Code::UntrustedContract
            || (!summary.traced && summary.status != 0 && ran.error.is_none())
            || (note.code == Code::HomeMismatch
                && causes.iter().any(|cause| cause.refused.is_some() && cause.fault.path.starts_with(&note.path)))
    };
    let is_wanted = |fault: &Fault| !contract.ignores.iter().any(|rule| rule.hides(fault));
    let notes: Vec<_> = session.loaded.faults.iter().filter(is_relevant).cloned().map(own).collect();
    let causes = notes.into_iter().chain(causes).filter(|cause| is_wanted(&cause.fault));
    let findings = causes.map(|cause| to_finding(session, cause)).collect();
    let result =
        CommandResult { chosen: Some(chosen), faults: Vec::new(), summary: Summary::Why(summary), error: ran.error };
    let mut report = Report { findings, ..ReportBuilder::new(session, None).report("why", result) };
    report.decide(request.fail_on);
    Ok(report)
}

/// Reports that the command ran untraced. If it failed without being interrupted, checks the contract instead.
fn untraced_faults(session: &Session<'_>, name: &str, why: String, summary: &mut WhySummary) -> Vec<Fault> {
    let was_interrupted = matches!(summary.signal, Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP));
    let checked =
        (summary.status != 0 && !was_interrupted).then(|| session.check(&session.loaded.contract, CheckDepth::Full));
    let (faults, instead) = match checked {
        Some(Ok(diagnosis)) => {
            summary.ignored = diagnosis.ignored;
            (diagnosis.faults, ", so the contract was checked in its place".into())
        }
        Some(Err(error)) => (Vec::new(), format!(", and the contract could not be checked ({error})")),
        None => (Vec::new(), String::new()),
    };
    let advice = "allow ptrace and seccomp in the box, as Docker's default profile does, and run it outside any other \
                  tracer; or use `boxhome doctor PATH`, which needs neither";
    faults.into_iter().chain([not_traced(format!("{name} ran untraced{instead}"), why, advice)]).collect()
}

/// Turns a traced cause into a finding. The tracer may run as the user, so its text is sanitized, and only root's
/// tracer may report on other users.
fn to_finding(session: &Session<'_>, TracedFault { user, mut fault, mut refused }: TracedFault) -> Finding {
    fault.sanitize();
    let words =
        refused.iter_mut().flat_map(|call| [&mut call.program, &mut call.operation].into_iter().chain(&mut call.errno));
    words.for_each(sanitize);
    let own = session.loaded.contract.user.ids.uid;
    let options = Options { user: Some(user.to_string()), ..session.options.clone() };
    let other = (own.is_root() && user != own).then(|| open_session(&options).ok()).flatten();

    Finding { refused, ..ReportBuilder::new(other.as_ref().unwrap_or(session), None).finding(&fault) }
}
