//! `seed`: sends the settings of some tools to a box, then repairs and checks the box.

use std::io;

use boxhome_agents::hook::{self, HookAgent};
use boxhome_agents::seed::request::{SeedMessage, SeedOptions, SentCredentials};
use boxhome_agents::seed::{SeededTool, ToolCheck};
use boxhome_copy::{CopyResult, Endpoint};
use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_fs::{AbsPath, Error, ErrorCode, Fault, escape};
use boxhome_privileged::contract::{Need, Origin, Role};
use boxhome_protocol::Channel;
use boxhome_remote::BoxName;
use boxhome_sync::Project;
use clap::{Args, ValueEnum};

use super::fix::{self, RepairOptions};
use super::travel::{self, HostRun, TravelFlags, TravelOptions, TravelTask, printable_summary};
use crate::report::{Console, Phrases, Report, Stdout, Summary, console};
use crate::rpc::{BoxTask, CheckScope, Session};

const MAX_NAMES_SHOWN: usize = 20;

#[derive(Args)]
#[command(after_help = "\
Instructions, skills, plugins, servers and hooks come, with their paths rewritten for the box. Run it inside a project
that was pushed to the box, and the agent's trust and memory of that project come too.
Secrets, databases, machine ids and conversations are not sent.

Examples:
  boxhome seed codex git --to docker:dev
  boxhome seed claude --to ssh:vm --credentials=expiring

Exit status: 0 fine, 1 something was not sent or does not work there, 2 a bad request, 3 the box was not reached.")]
pub struct SeedFlags {
    /// A built-in profile, such as codex, claude, opencode, gemini, copilot, pi, git, ssh, npm, cargo, go or python
    #[arg(value_name = "PROFILE", required = true, value_delimiter = ',')]
    profiles: Vec<String>,
    /// The box, as in docker:NAME or ssh:HOST. DIR is this project's directory there [default: where it was pushed]
    #[arg(long, value_name = "BOX[:DIR]")]
    to: String,
    #[command(flatten)]
    credentials: CredentialsFlag,
    /// Leave out what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Also install `boxhome hook` for claude, codex and gemini; the box needs a boxhome of its own
    #[arg(long)]
    hook: bool,
    #[command(flatten)]
    shared: TravelFlags,
}

#[derive(Args)]
pub struct CredentialsFlag {
    /// Send logins, keys and tokens too; the agent in the box can read them
    #[arg(long, value_name = "WHICH", num_args = 0..=1, require_equals = true, default_missing_value = "all")]
    #[arg(ignore_case = true)]
    credentials: Option<CredentialsChoice>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum CredentialsChoice {
    /// Every login, key and token
    All,
    /// Only logins that expire, without the tokens that renew them
    Expiring,
}

impl CredentialsFlag {
    /// Returns the request's `credentials` and `expiring`.
    pub fn split(&self) -> (bool, bool) {
        (self.credentials.is_some(), self.credentials == Some(CredentialsChoice::Expiring))
    }
}

/// Combines a request's `credentials` and `expiring`.
pub fn sent_credentials(credentials: bool, expiring: bool) -> SentCredentials {
    match (credentials, expiring) {
        (_, true) => SentCredentials::Expiring,
        (true, false) => SentCredentials::All,
        (false, false) => SentCredentials::None,
    }
}

/// The request for [`seed`](crate::seed).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SeedRequest {
    /// The tools whose settings are sent, such as `codex` and `git`.
    pub profiles: Vec<String>,
    /// The box, as in `docker:NAME`. In `BOX:DIR`, DIR is the box's directory for the project around the working
    /// directory. By default it is the one that the project was pushed to.
    pub to: String,
    /// Send their credentials too.
    pub credentials: bool,
    /// Of the credentials, send only the logins that expire, without the tokens that renew them.
    pub expiring: bool,
    /// Globs, in gitignore's syntax, for settings to leave out.
    pub exclude: Vec<String>,
    /// Also install the hook in the box, for each of the tools that can run it. The box needs a boxhome of its own.
    pub hook: bool,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: SeedFlags) -> u8 {
    let SeedFlags { profiles, to, credentials, exclude, hook, shared } = flags;
    let ((options, output), (credentials, expiring)) = (shared.split(), credentials.split());
    let request = SeedRequest { profiles, to, credentials, expiring, exclude, hook, options };
    let last_line = if hook { last_line } else { last_line_with_hint };
    console::run(&output, Stdout::Free, last_line, |console| on_host(console, &request))
}

/// Sends the settings of some tools to a box, as the user's own, and makes them fit it. Root's entries in the user's
/// home are repaired, and then the box is checked for those tools, and by them.
pub fn seed(request: &SeedRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &SeedRequest) -> Report {
    if request.hook && !request.profiles.iter().any(|name| HookAgent::named(name).is_ok()) {
        let message = "--hook is for claude, codex and gemini; name one of them, or leave it out";
        return Report::failed("seed", ErrorCode::Usage.error(message));
    }
    let location = BoxName::parse_with_dir(request.to.as_ref()).map(|(name, dir)| (name, dir.unwrap_or_default()));
    let host = HostRun { options: &request.options, is_from_box: false, workspace: None, console };
    host.run(location, |endpoint, target, connect, log| {
        let project = Project::around(endpoint, ".".as_ref()).ok().map(|project| project.dir);
        let named = Some(target.operand.to_path_buf()).filter(|dir| !dir.as_os_str().is_empty());
        let box_dir = named.or_else(|| Some(travel::remembered_dir(endpoint, target.name)?.1));
        let options = SeedOptions {
            profiles: &request.profiles,
            credentials: sent_credentials(request.credentials, request.expiring),
            exclude: &request.exclude,
            project: project.as_ref(),
            box_dir: box_dir.as_deref(),
            installs_hook: request.hook,
        };
        let outcome = boxhome_agents::seed::seed(endpoint, &options, connect, &mut log.changes.result)?;
        (log.repaired, log.tools) = (Some(outcome.repaired), Some(outcome.tools));
        Ok(())
    })
}

fn last_line(report: &Report, phrases: &Phrases) -> String {
    let tools = printable_summary(report).and_then(|done| done.tools.as_deref());
    tool_lines(tools.unwrap_or_default()) + &travel::last_line(report, phrases)
}

/// Also offers `--hook`, after a seed that sent something to an agent that can run it.
fn last_line_with_hint(report: &Report, phrases: &Phrases) -> String {
    let tools = printable_summary(report).filter(|done| done.files > 0).and_then(|done| done.tools.as_deref());
    let can_run_hook = |tool: &SeededTool| !tool.sent.is_empty() && HookAgent::named(&tool.profile).is_ok();
    let hint = "if the box has boxhome, add --hook to have the agent told why a file operation is refused\n";
    last_line(report, phrases) + if tools.unwrap_or_default().iter().any(can_run_hook) { hint } else { "" }
}

/// One line for each tool: what the box has of it, and whether the tool there accepts that.
pub fn tool_lines(tools: &[SeededTool]) -> String {
    let line = |tool: &SeededTool| {
        let mut names: Vec<_> = tool.sent.iter().take(MAX_NAMES_SHOWN).map(escape).collect();
        names
            .extend((tool.sent.len() > names.len()).then(|| format!("and {} more", tool.sent.len() - MAX_NAMES_SHOWN)));
        let check = match tool.check {
            ToolCheck::Passed => " (checked)",
            ToolCheck::Failed => " (check failed)",
            ToolCheck::Missing => " (not installed in the box)",
            _ => "",
        };
        let login = tool.login_expires.iter().map(|date| format!("    its login expires at {date}\n"));
        format!("{}{check}: {}\n{}", tool.title, names.join(", "), login.collect::<String>())
    };
    tools.iter().filter(|tool| !tool.sent.is_empty()).map(line).collect()
}

impl BoxTask for TravelTask<SeedMessage> {
    const NAME: &'static str = "seed";

    fn scope(&self) -> CheckScope {
        CheckScope { profiles: self.message.profiles.clone(), ..CheckScope::default() }
    }

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        self.serve_in_steps(session, channel, repair_first, |mut repair, session, endpoint, channel| {
            boxhome_agents::seed::receive(endpoint, &self.message, channel);
            if self.message.installs_hook {
                repair.faults.extend(hook::install_after_seed(endpoint, &self.message.profiles));
            }
            repair.faults.extend(check_tools(session, endpoint, None)?);
            repair.send(channel)
        })
    }
}

/// What root did to the home before a seed.
#[derive(Default)]
pub struct HomeRepair {
    repaired: u64,
    faults: Vec<Fault>,
}

impl HomeRepair {
    /// Sends the last message of a seed.
    pub fn send(&self, channel: &mut Channel) -> Result<(), Error> {
        channel.queue_message(&(self.repaired, CopyResult { faults: self.faults.clone(), ..CopyResult::default() }))
    }
}

/// Repairs the home before anything is written, so that the user can write there.
pub fn repair_first(session: &Session<'_>, endpoint: &Endpoint<'_>) -> Result<HomeRepair, Error> {
    if session.loaded.contract.user.ids.uid.is_root() {
        return Ok(HomeRepair::default());
    }
    let (mut faults, summary) =
        fix::repair_here(session, &RepairOptions { dry_run: endpoint.dry_run, ..RepairOptions::default() })?;
    // The check afterwards reports what is still wrong.
    faults.retain(|fault| fault.code.as_str().starts_with("skipped-"));
    Ok(HomeRepair { repaired: if let Summary::Fix { changed, .. } = summary { changed } else { 0 }, faults })
}

/// Checks the box as `doctor` does, in the home that the tools use. The user must be able to write `workspace` too.
pub fn check_tools(
    session: &Session<'_>,
    endpoint: &Endpoint<'_>,
    workspace: Option<AbsPath>,
) -> Result<Vec<Fault>, Error> {
    // A dry run has repaired nothing, so a check would only report what the real run is going to repair.
    if endpoint.dry_run {
        return Ok(Vec::new());
    }
    let mut contract = session.loaded.contract_at_home(&session.view, endpoint.tool_home());
    contract.needs.extend(workspace.map(|dir| Need::new(dir, Role::Writable, Origin::Operand)));
    Ok(session.check(&contract, CheckDepth::Full)?.faults)
}
