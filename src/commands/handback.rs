//! `handback`: brings a box's work home. It is `pull`, and then every conversation of the project, over one connection.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;

use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_copy::Endpoint;
use boxhome_protocol::Channel;
use boxhome_sync::{ChangeDirection, PullMessage, PullOptions};
use clap::Args;
use serde::{Deserialize, Serialize};

use super::travel::conversations::{self, agent_amounts, agent_lines, agent_work, bring_back};
use super::travel::diffstat::{diffstat, sentence_list};
use super::travel::{
    FileChoice, ProjectBox, StepConnection, TravelFlags, TravelOptions, TravelTask, box_and_user, moved, serve_steps,
    shell_line,
};
use crate::report::{AgentWork, Console, HandbackSummary, Phrases, Report, Stdout, Summary, console};
use crate::rpc::{BoxTask, Session};

#[derive(Args)]
#[command(after_help = "\
Run it anywhere in the project. It merges the box's files and commits as `boxhome pull` does, and
brings each conversation that the box began or continued there, with the agent's memory of the
project. The agent may go on working meanwhile. `boxhome undo` takes the files and commits back.

Examples:
  boxhome handback                              from the remembered box
  boxhome handback ssh:vm                       from one of several
  boxhome handback --accept .mcp.json           take what was held back

Exit status: 0 fine, 1 a conflict, or something was withheld, 2 a bad or refused request,
3 the box was not reached.")]
pub struct HandbackFlags {
    /// A remembered box [default: the only one], or any box with its directory
    #[arg(value_name = "BOX[:DIR]")]
    r#box: Option<OsString>,
    /// Skip what matches, in gitignore's syntax [repeatable]
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// Take the box's side of what matches, though it conflicts or is held back [repeatable]
    #[arg(long, value_name = "GLOB")]
    accept: Vec<String>,
    #[command(flatten)]
    shared: TravelFlags,
}

/// The request for [`handback`](crate::handback).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HandbackRequest {
    /// The project, and the box.
    pub project: ProjectBox,
    /// Globs, in gitignore's syntax, for what is skipped on both sides.
    pub exclude: Vec<String>,
    /// Globs for the paths at which the box's side wins: conflicts, and what would be held back.
    pub accept: Vec<String>,
    /// Who reads, and how the box is reached.
    pub options: TravelOptions,
}

#[derive(Serialize, Deserialize)]
pub enum HandbackStep {
    Pull(PullMessage),
    Conversations(TeleportMessage),
}

/// Runs the command line, and returns the exit status.
pub fn run(HandbackFlags { r#box: name, exclude, accept, shared }: HandbackFlags) -> u8 {
    let (options, output) = shared.split();
    let request = HandbackRequest { project: ProjectBox { folder: None, name }, exclude, accept, options };
    console::run(&output, Stdout::Free, last_lines, |console| on_host(console, &request))
}

/// Merges a box's work into its project as [`pull`](crate::pull) does, and brings the conversations that the box has
/// begun or extended there, with the agents' memory of the project.
pub fn handback(request: &HandbackRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &HandbackRequest) -> Report {
    let files = FileChoice { exclude: request.exclude.clone(), ..FileChoice::default() };
    let chosen = match request.project.choose("handback", &request.options, &files) {
        Ok(chosen) => chosen,
        Err(error) => return Report::failed("handback", error),
    };
    let mut agents = AgentWork::default();
    let report = chosen.run("handback", true, console, |endpoint, target, dialer, log| {
        let mut connection = StepConnection::new(dialer, |message| TravelTask { dry_run: endpoint.dry_run, message });
        let options = PullOptions { accept: &request.accept, ..chosen.pull_options() };
        let mut connect = |message| connection.begin(HandbackStep::Pull(message));
        let pulled = boxhome_sync::pull(endpoint, &options, target, &mut connect, &mut log.changes);
        // The conversations come even if the files could not, since the box may not last.
        if !connection.is_open() {
            return pulled;
        }
        let brought =
            bring_back(endpoint, &chosen, log, |message| connection.begin(HandbackStep::Conversations(message)));
        let brought = brought.map(|brought| agents = agent_work(brought));
        if let Some(first) = agents.conversations.iter().find(|one| !one.blocked) {
            (log.id, log.resume) = (Some(first.id.clone()), first.resume.clone());
        }
        pulled.and(brought)
    });
    report.with_summary(|travel| Summary::Handback(HandbackSummary { travel, agents }))
}

impl BoxTask for TravelTask<HandbackStep> {
    const NAME: &'static str = "handback";

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        let nothing_as_root = |_: &Session<'_>, _: &Endpoint<'_>| Ok(());
        self.serve_in_steps(session, channel, nothing_as_root, |(), session, endpoint, channel| {
            serve_steps(&self.message, channel, |step, channel| match step {
                HandbackStep::Pull(workspace) => boxhome_sync::serve::pull(endpoint, workspace, channel),
                HandbackStep::Conversations(message) => conversations::serve(session, endpoint, message, channel),
            });
            Ok(())
        })
    }
}

fn last_lines(report: &Report, Phrases { status, counts, .. }: &Phrases) -> String {
    let Summary::Handback(HandbackSummary { travel, agents }) = &report.summary else { return String::new() };
    let arrived = agents.conversations.iter().filter(|one| !one.blocked);
    let amounts =
        [moved(travel, ChangeDirection::In), agent_amounts(arrived.clone().count(), &agents.memories)].concat();
    let what = match (amounts.is_empty(), travel.dry_run) {
        (true, _) if report.error.is_some() => return String::new(),
        (true, _) => "nothing to bring back".into(),
        (false, true) => format!("would bring back {}", sentence_list(&amounts)),
        (false, false) => format!("brought back {}", sentence_list(&amounts)),
    };
    let lists = diffstat(travel, ChangeDirection::In) + &agent_lines(agents);
    let mut seen = HashSet::new();
    let newest = arrived.filter(|one| !travel.dry_run && seen.insert(&one.agent));
    let commands: String =
        newest.flat_map(|one| &one.resume).map(|argv| format!("    {}\n", shell_line(argv))).collect();
    let resume = if commands.is_empty() { commands } else { format!("resume it here:\n{commands}") };
    format!("{lists}{status}: {what} from {}{counts}\n{resume}", box_and_user(report))
}
