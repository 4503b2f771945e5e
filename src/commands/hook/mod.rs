//! `hook`: an agent runs it after each tool call, and is told the cause of a refusal. `--install` sets that up.

mod answer;

use std::fs;
use std::path::PathBuf;

use boxhome_agents::hook::{self as agents, HookAgent};
use boxhome_copy::CopyProgress;
use boxhome_fs::lookup::{find_program, is_executable};
use boxhome_fs::{AbsPath, Error, ErrorCode, Severity, escape};
use clap::Args;

pub use self::answer::answer;
use crate::options::Options;
use crate::report::{OutputFlags, Phrases, Report, Stdout, Summary, emit};
use crate::rpc::{CommandResult, ReportBuilder, Session, THIS_PROGRAM, program};

#[derive(Args)]
#[command(after_help = "\
The agent runs it after each tool call, with its event on standard input. If the output shows that a
file operation was refused, the model is told the cause and the remedy. Otherwise it prints nothing.
It changes nothing, and runs nothing.

Examples:
  boxhome hook claude --install                 as the agent's user, in the box
  boxhome seed codex --to docker:dev --hook     from the host

Exit status: always 0 for an event. With --install: 0 fine, 1 a file could not be written, 2 a bad
request or a file that does not parse.")]
pub struct HookFlags {
    /// claude, codex or gemini
    #[arg(value_name = "AGENT")]
    agent: String,
    /// Add the hook to that agent's settings, and keep the rest of them
    #[arg(long)]
    install: bool,
    #[command(flatten)]
    output: OutputFlags,
}

/// The request for [`hook`](crate::hook()).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HookRequest {
    /// `claude`, `codex` or `gemini`.
    pub agent: String,
    /// The `boxhome` binary that the agent is to run. See [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
}

/// Runs the command line, and returns the exit status.
pub fn run(HookFlags { agent, install, output }: HookFlags) -> u8 {
    let report = match HookAgent::named(&agent) {
        Err(error) => Report::failed("hook", error),
        Ok(_) if install => {
            hook(&HookRequest { agent, program: Some(THIS_PROGRAM.into()), fail_on: output.threshold() })
        }
        Ok(_) if output.is_json() || output.report.is_some() => {
            Report::failed("hook", ErrorCode::Usage.error("only `hook --install` has a report; add --install"))
        }
        Ok(agent) => return answer(agent),
    };
    emit::report(report, &output, Stdout::Free, last_line)
}

/// Adds the hook to the caller's settings for one agent, as `boxhome hook AGENT --install` does.
pub fn hook(request: &HookRequest) -> Report {
    let options = Options { program: request.program.clone(), fail_on: request.fail_on, ..Options::default() };
    let install = || {
        let (agent, session) = (HookAgent::named(&request.agent)?, Session::without_contract(&options)?);
        let progress = CopyProgress::default();
        let done = agents::install(&session.endpoint(&progress, true, false), agent, &lasting_path(&session)?)?;
        let settings = done.settings.to_string_lossy().into_owned();
        let summary = Summary::Hook { settings, command: done.command, changed: done.is_changed };
        let result = CommandResult { chosen: None, faults: done.faults, summary, error: None };
        Ok(ReportBuilder::new(&session, None).report("hook", result))
    };
    install().unwrap_or_else(|error| Report::failed("hook", error))
}

/// Returns an absolute path for the binary, since the agent may have another `PATH`. A symlink on `PATH` is preferred to
/// its target, which a package manager replaces at each upgrade.
fn lasting_path(session: &Session<'_>) -> Result<AbsPath, Error> {
    let chosen = program::chosen(session);
    let missing = || ErrorCode::Usage.error(format!("{} is not a program; install boxhome there", escape(&chosen)));
    let real = fs::canonicalize(&chosen).ok().filter(|real| is_executable(real)).ok_or_else(missing)?;
    let on_path = find_program("boxhome").filter(|found| fs::canonicalize(found).is_ok_and(|target| target == real));
    Ok(AbsPath::root().join(on_path.unwrap_or(real)))
}

fn last_line(report: &Report, Phrases { status, counts, .. }: &Phrases) -> String {
    let Summary::Hook { settings, changed, .. } = &report.summary else { return String::new() };
    match changed {
        true => format!("{status}: installed the hook in {}, for the agent's next start{counts}\n", escape(settings)),
        false => format!("{status}: {} has the hook already{counts}\n", escape(settings)),
    }
}
