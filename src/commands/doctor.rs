//! `doctor`: tries what the user must be able to do, and names the cause of each refusal.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use boxhome_diagnose::checks::request::{CheckDepth, CheckRequest, Diagnosis, ExtraChecks};
use boxhome_diagnose::checks::{reach, sockets};
use boxhome_diagnose::contract::ContractPurpose;
use boxhome_fs::lookup::{EXIT_NOT_EXECUTABLE, EXIT_NOT_FOUND, EXIT_NOT_STARTED};
use boxhome_fs::{ErrorCode, escape, text};
use boxhome_protocol::Channel;
use boxhome_remote::location;
use clap::Args;
use serde::{Deserialize, Serialize};

use super::flags::ScopeFlags;
use crate::options::Options;
use crate::report::{OutputFlags, Phrases, Report, Stdout, Summary, emit};
use crate::rpc::{BoxReply, BoxTask, CheckScope, CommandOutcome, Session, fleet, local};

#[derive(Args)]
#[command(after_help = "\
Examples:
  boxhome doctor                                the whole contract, and this project
  boxhome doctor --user agent /workspace        as root, one tree
  boxhome doctor --sqlite .data -- npm test     run the tests only if .data can hold a database
  boxhome doctor --box docker:dev               in a container, which needs no boxhome of its own
  boxhome doctor --selector app=agent           in each of those pods

Exit status: 0 fine, 1 a finding, 2 a bad request, 3 a box was not reached. With a COMMAND, its own;
125 if it was not started.")]
pub struct DoctorFlags {
    #[command(flatten)]
    scope: ScopeFlags,
    #[command(flatten)]
    output: OutputFlags,
    /// Run this, as the caller, if the check passes
    #[arg(last = true, help_heading = None::<&str>)]
    command: Vec<OsString>,
}

/// The request for [`doctor`](crate::doctor).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DoctorRequest {
    /// For which user, and what, to check.
    pub options: Options,
}

/// Runs the command line, and returns the exit status.
pub fn run(DoctorFlags { scope, output, command }: DoctorFlags) -> u8 {
    let report = doctor(&DoctorRequest { options: scope.into_options(&output) });
    match command.split_first() {
        Some((program, arguments)) => exec_if_ok(report, &output, program, arguments),
        None => emit::report(report, &output, Stdout::Free, last_line),
    }
}

/// Tries each operation that the contract calls for, as the user, and names the cause of each refusal.
///
/// It never changes the ids of the calling process: root's probes run in a second `boxhome`, which
/// [`Options::program`](crate::Options::program) names. A caller who is the user probes in place. It then opens
/// and closes the databases in question, which releases any POSIX lock that the same process holds on them.
pub fn doctor(request: &DoctorRequest) -> Report {
    let options = &request.options;
    if let Err(error) = location::reject_box_operands(&options.paths) {
        return Report::failed("doctor", error);
    }
    if fleet::is_wanted(options) {
        return fleet::run(options, &DoctorTask(options.into()));
    }
    local::run("doctor", options, ContractPurpose::Check, |session| check(session, local_checks(session)))
}

#[derive(Serialize, Deserialize)]
pub struct DoctorTask(CheckScope);

impl BoxTask for DoctorTask {
    const NAME: &'static str = "doctor";
    const PURPOSE: ContractPurpose = ContractPurpose::Check;

    fn scope(&self) -> CheckScope {
        self.0.clone()
    }

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        channel.send_now(&BoxReply::Done(session.result(check(&session, checks_in_any_box(&session)))))
    }
}

fn checks_in_any_box(session: &Session<'_>) -> ExtraChecks {
    let tool_variables = reach::tool_variables(&session.loaded.environment);
    ExtraChecks { follows_tools: true, tool_variables, ..ExtraChecks::default() }
}

/// Adds what depends on how the caller started `doctor`. A helper's directory and variables are only its transport's.
fn local_checks(session: &Session<'_>) -> ExtraChecks {
    let (contract, environment) = (&session.loaded.contract, &session.loaded.environment);
    let mut extras = ExtraChecks { reports_missing_operands: true, ..checks_in_any_box(session) };
    if contract.is_whole && session.options.profiles.is_empty() {
        extras.working_dir = environment.absolute(".".as_ref()).ok();
        extras.sockets = sockets::socket_variables(environment);
        extras.is_users_environment = session.caller.uid == contract.user.ids.uid;
    }
    extras
}

fn check(session: &Session<'_>, extras: ExtraChecks) -> CommandOutcome {
    let contract = &session.loaded.contract;
    let request = CheckRequest { extras, ..session.check_request(contract, CheckDepth::Full) };
    let Diagnosis { faults, checked, scanned, ignored } = session.run_check(request)?;
    Ok((faults, Summary::Doctor { profiles: contract.profiles.clone(), checked, scanned, ignored }))
}

/// Executes the command if the check passed, so that its signals and exit status are its own.
fn exec_if_ok(report: Report, output: &OutputFlags, program: &OsString, arguments: &[OsString]) -> u8 {
    if emit::report(report.clone(), output, Stdout::Taken, last_line) != 0 {
        emit::note(&format!("{} was not run", escape(program)));
        return EXIT_NOT_STARTED;
    }
    let error = Command::new(program).args(arguments).exec();
    let (status, hint) = match error.kind() {
        io::ErrorKind::NotFound => (EXIT_NOT_FOUND, "check its name and PATH"),
        _ => (EXIT_NOT_EXECUTABLE, "check that it is an executable file"),
    };
    let message = format!("cannot run {}: {}; {hint}", escape(program), text::error_reason(&error));
    emit::late_error(report, output, ErrorCode::Io.error(message));
    status
}

fn last_line(report: &Report, Phrases { status, who, counts }: &Phrases) -> String {
    let Summary::Doctor { profiles, checked, scanned, ignored } = &report.summary else { return String::new() };
    let below = if *scanned > 0 { format!(" and {} below", text::entries(*scanned)) } else { String::new() };
    let tools = if profiles.is_empty() { String::new() } else { format!(", for {}", profiles.join(", ")) };
    let ignored = if *ignored > 0 { format!("; {ignored} ignored") } else { String::new() };
    format!("{status}: checked {}{below} as {who}{tools}{counts}{ignored}\n", text::count(*checked, "path", "paths"))
}
