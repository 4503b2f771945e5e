//! `seed`: sends the settings of some tools to a box, then repairs and checks the box.

use std::io;
use std::path::PathBuf;

use boxhome_agents::seed::request::{SeedMessage, SeedOptions};
use boxhome_copy::{CopyResult, Endpoint};
use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_fs::{Error, Fault};
use boxhome_protocol::Channel;
use boxhome_remote::BoxName;
use clap::Args;

use super::fix::{self, RepairOptions};
use super::travel::{HostRun, TravelFlags, TravelOptions, TravelTask, last_line};
use crate::report::{Console, Report, Stdout, Summary, console};
use crate::rpc::{BoxTask, CheckScope, Session};

#[derive(Args)]
#[command(after_help = "\
Databases, machine ids and conversations are never sent.

Examples:
  boxhome seed codex git --to docker:dev
  boxhome seed claude --to ssh:vm --credentials

Exit status: 0 fine, 1 something was not sent or the check failed, 2 a bad request, 3 the box was not reached.")]
pub struct SeedFlags {
    /// codex, claude, opencode, gemini, git, ssh, npm, cargo, go or python
    #[arg(value_name = "PROFILE", required = true, value_delimiter = ',')]
    profiles: Vec<String>,
    /// The box, as in docker:NAME or ssh:HOST
    #[arg(long, value_name = "BOX")]
    to: String,
    /// Send logins, keys and tokens too; the agent in the box can read them
    #[arg(long)]
    credentials: bool,
    /// Leave out what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    #[command(flatten)]
    shared: TravelFlags,
}

/// The request for [`seed`](crate::seed).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SeedRequest {
    /// The tools whose settings are sent, such as `codex` and `git`.
    pub profiles: Vec<String>,
    /// The box, as in `docker:NAME`.
    pub to: String,
    /// Send their credentials too.
    pub credentials: bool,
    /// Globs, in gitignore's syntax, for settings to leave out.
    pub exclude: Vec<String>,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: SeedFlags) -> u8 {
    let SeedFlags { profiles, to, credentials, exclude, shared } = flags;
    let (options, output) = shared.split();
    let request = SeedRequest { profiles, to, credentials, exclude, options };
    console::run(&output, Stdout::Free, last_line, |console| on_host(console, &request))
}

/// Sends the settings of some tools to a box, as the user's own. Root's entries in the user's home are repaired, and
/// then the box is checked for those tools.
pub fn seed(request: &SeedRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &SeedRequest) -> Report {
    let options =
        SeedOptions { profiles: &request.profiles, credentials: request.credentials, exclude: &request.exclude };
    let location = BoxName::parse(&request.to).map(|name| (name, PathBuf::new()));
    let host = HostRun { options: &request.options, is_from_box: false, workspace: None, console };
    host.run(location, |endpoint, _, connect, log| {
        log.repaired = Some(boxhome_agents::seed::seed(endpoint, &options, connect, &mut log.changes.result)?);
        Ok(())
    })
}

impl BoxTask for TravelTask<SeedMessage> {
    const NAME: &'static str = "seed";

    fn scope(&self) -> CheckScope {
        CheckScope { profiles: self.message.profiles.clone(), ..CheckScope::default() }
    }

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        self.serve_in_steps(session, channel, repair_first, |(repaired, mut faults), session, endpoint, channel| {
            boxhome_agents::seed::receive(endpoint, &self.message.settings, channel);
            // A dry run has repaired nothing, so a check would only report what the real run is going to repair.
            if !self.dry_run {
                faults.extend(session.check(&session.loaded.contract, CheckDepth::Full)?.faults);
            }
            channel.queue_message(&(repaired, CopyResult { faults, ..CopyResult::default() }))
        })
    }
}

/// Repairs the home before anything is written, so that the user can write there. Returns how many entries were
/// repaired, and the faults for those that were skipped.
fn repair_first(session: &Session<'_>, endpoint: &Endpoint<'_>) -> Result<(u64, Vec<Fault>), Error> {
    if session.loaded.contract.user.ids.uid.is_root() {
        return Ok((0, Vec::new()));
    }
    let (mut faults, summary) =
        fix::repair_here(session, &RepairOptions { dry_run: endpoint.dry_run, ..RepairOptions::default() })?;
    faults.retain(|fault| fault.code.as_str().starts_with("skipped-"));
    Ok((if let Summary::Fix { changed, .. } = summary { changed } else { 0 }, faults))
}
