//! `why`: runs a command, and explains each file operation that it was refused. The tracer is in the `diagnose` crate.

mod trace;

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use boxhome_fs::text;
use boxhome_sys::signal_relay;
use clap::Args;

pub use self::trace::WhyRequest;
use crate::report::{FailOn, Format, OutputFlags, Phrases, Report, Stdout, Summary, emit};
use crate::rpc::THIS_PROGRAM;

#[derive(Args)]
#[command(after_help = "\
Examples:
  boxhome why -- npm install                    what it was refused, and the remedy
  boxhome why --user agent -- codex exec hello  as root, for the agent
  boxhome why --fail-on error -- make test      fail on a refusal that the command hides

Findings follow the command's own output, on standard error.
Exit status: the command's own; 125 if it was not started, 126 if it cannot be run, 127 if it was not found.")]
pub struct WhyFlags {
    /// Also show the refusals that healthy programs meet, such as PATH searches and probes of /proc
    #[arg(long, short)]
    all: bool,
    /// As root, run the command as this account [default: the caller]
    #[arg(long, short, value_name = "NAME|UID[:GID]")]
    user: Option<String>,
    /// The contract [default: ./boxhome.toml, else /etc/boxhome.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Apply this profile, such as codex or go, or your own FILE.toml [repeatable; default: each one in use]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// With json, print the report on standard output, after the command's own output
    #[arg(long, value_enum, default_value_t, ignore_case = true, overrides_with = "json", help_heading = "Output")]
    format: Format,
    /// The same as --format json
    #[arg(long, help_heading = "Output")]
    json: bool,
    /// Also write the JSON report to a file
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    report: Option<PathBuf>,
    /// Print only the errors
    #[arg(long, short, help_heading = "Output")]
    quiet: bool,
    /// Exit 1 for a finding of this severity even if the command succeeds [default: never]
    #[arg(long, value_enum, value_name = "SEVERITY", ignore_case = true, help_heading = "Output")]
    fail_on: Option<FailOn>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs a command with this process's streams, and explains each file operation that it or its children were refused.
///
/// The tracer is a second `boxhome`, which [`WhyRequest::program`] names, so this process keeps its ids, its signals
/// and its other children. It must not ignore SIGCHLD.
pub fn why(request: &WhyRequest) -> Report {
    trace::run(request, false, &|_| {})
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: WhyFlags) -> u8 {
    let WhyFlags { all, user, config, profile, format, json, report, quiet, fail_on, command } = flags;
    let mut output = OutputFlags { format, json, report, quiet, fail_on: fail_on.unwrap_or_default() };
    let (fail_on, program) = (fail_on.map(|_| output.threshold()), Some(THIS_PROGRAM.into()));
    let warn = |why: &str| {
        if !quiet {
            emit::note(&format!("boxhome: the command runs untraced, because {why}"));
        }
    };
    let report =
        trace::run(&WhyRequest { command, user, config, profiles: profile, all, fail_on, program }, true, &warn);
    // Without findings, leave standard error to the command, unless a person is watching or a failure is unexplained.
    let wants_summary = io::stderr().is_terminal() || (!report.ok && output.report.is_none());
    output.quiet |= report.findings.is_empty() && !wants_summary;
    let signal = if let Summary::Why(summary) = &report.summary { summary.signal } else { None };
    let status = emit::report(report, &output, Stdout::Taken, last_line);
    signal.into_iter().for_each(signal_relay::die_by_signal);
    status
}

fn last_line(report: &Report, Phrases { who, counts, .. }: &Phrases) -> String {
    let Summary::Why(why) = &report.summary else { return String::new() };
    // The error has been printed, and needs no summary.
    if report.error.is_some() {
        return String::new();
    }
    let ending = match why.signal {
        Some(signal) => format!("was ended by signal {signal}"),
        None => format!("exited {}", why.status),
    };
    let refusals = text::count(why.refusals, "file operation was", "file operations were");
    let met = match (why.refusals, why.harmless) {
        _ if !why.traced => String::new(),
        (0, _) => "; no file operation was refused".into(),
        (_, 0) => format!("; {refusals} refused"),
        _ if report.findings.is_empty() && why.refusals == why.harmless => {
            format!("; {refusals} refused, as happens to healthy programs too (see --all)")
        }
        (_, harmless) => format!("; {refusals} refused, {harmless} of them harmless"),
    };
    let ignored = if why.ignored > 0 { format!("; {} ignored", why.ignored) } else { String::new() };
    let hint = match &report.user {
        _ if why.left_running => ". It has left processes running, whose later refusals are not reported",
        _ if !report.findings.is_empty() => "",
        Some(user) if user.uid == 0 => ". Root is refused little: to run it as the agent, pass --user NAME",
        _ if why.status != 0 && why.signal.is_none() => ". `boxhome doctor` also checks locks and sandboxes",
        _ => "",
    };
    format!("boxhome: the command {ending} as {who}{met}{counts}{ignored}{hint}\n")
}
