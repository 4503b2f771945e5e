//! `teleport`: moves one conversation of an agent to a box or back.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use boxhome_agents::teleport as conversations;
use boxhome_agents::teleport::TeleportOptions;
use boxhome_agents::teleport::agent::Agent;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_copy::Endpoint;
use boxhome_protocol::Channel;
use clap::{ArgGroup, Args, ValueEnum};

use super::travel::{HostRun, TravelFlags, TravelOptions, TravelTask, box_operand, last_line, prepare_dir};
use crate::report::{Console, Report, Stdout, console};
use crate::rpc::{BoxTask, Session};

#[derive(Args)]
#[command(group = ArgGroup::new("way").required(true), after_help = "\
Run it in the conversation's directory on this machine. It moves no files of the workspace: push and pull do.
Subagents, stored tool output, plans and task lists come along, and the agent's own \"continue\" then finds it.

Examples:
  boxhome teleport codex --to docker:dev:/workspace
  boxhome teleport claude 7db0f9e8 --from ssh:vm:app

Exit status: 0 fine, 1 the two copies have diverged, or the write failed, 2 a bad request,
3 the box was not reached.")]
pub struct TeleportFlags {
    /// Whose conversation it is
    #[arg(value_enum, ignore_case = true)]
    agent: AgentName,
    /// The conversation's id, or a unique prefix [default: the newest in the source directory]
    id: Option<String>,
    /// Send it to this directory of a box
    #[arg(long, value_name = "BOX:DIR", group = "way")]
    to: Option<OsString>,
    /// Bring it from this directory of a box
    #[arg(long, value_name = "BOX:DIR", group = "way")]
    from: Option<OsString>,
    #[command(flatten)]
    shared: TravelFlags,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum AgentName {
    Codex,
    Claude,
    Opencode,
    Gemini,
    Copilot,
    Pi,
}

impl From<AgentName> for Agent {
    fn from(name: AgentName) -> Self {
        match name {
            AgentName::Codex => Self::Codex,
            AgentName::Claude => Self::Claude,
            AgentName::Opencode => Self::OpenCode,
            AgentName::Gemini => Self::Gemini,
            AgentName::Copilot => Self::Copilot,
            AgentName::Pi => Self::Pi,
        }
    }
}

/// The request for [`teleport`](crate::teleport).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TeleportRequest {
    /// Whose conversation it is.
    pub agent: Agent,
    /// Its id, or a beginning that only it has. By default, the newest of the directory that it leaves.
    pub id: Option<String>,
    /// Its directory on this machine. By default, the working directory.
    pub folder: Option<PathBuf>,
    /// Its directory in the box, as `BOX:DIR`.
    pub place: OsString,
    /// Bring it from the box, and not to it.
    pub from_box: bool,
    /// Whose it is in the box, and how the box is reached.
    pub options: TravelOptions,
}

/// Runs the command line, and returns the exit status.
pub fn run(flags: TeleportFlags) -> u8 {
    let TeleportFlags { agent, id, to, from, shared } = flags;
    let (options, output) = shared.split();
    let (from_box, place) = (from.is_some(), from.or(to).unwrap_or_default());
    let request = TeleportRequest { agent: agent.into(), id, folder: None, place, from_box, options };

    console::run(&output, Stdout::Free, last_line, |console| on_host(console, &request))
}

/// Moves one conversation of an agent's to a box or from it. The summary has the command that resumes it.
pub fn teleport(request: &TeleportRequest) -> Report {
    on_host(&Console::default(), request)
}

fn on_host(console: &Console, request: &TeleportRequest) -> Report {
    let options = TeleportOptions {
        agent: request.agent,
        id: request.id.as_deref(),
        dir: request.folder.as_deref(),
        from_box: request.from_box,
    };
    let host = HostRun { options: &request.options, is_from_box: request.from_box, workspace: None, console };
    host.run(box_operand(&request.place), |endpoint, target, connect, log| {
        let done = conversations::teleport(endpoint, &options, target.operand, connect, &mut log.changes.result)?;
        (log.id, log.resume) = (Some(done.id), done.resume);
        Ok(())
    })
}

impl BoxTask for TravelTask<TeleportMessage> {
    const NAME: &'static str = "teleport";

    fn serve(self, session: Session<'_>, channel: &mut Channel) -> io::Result<()> {
        let as_root = |session: &Session<'_>, endpoint: &Endpoint<'_>| {
            conversations::target_dirs(endpoint, &self.message)?
                .iter()
                .try_for_each(|dir| prepare_dir(session, endpoint, dir))
        };
        self.serve_in_steps(session, channel, as_root, |(), _, endpoint, channel| {
            conversations::serve(endpoint, &self.message, channel)
        })
    }
}
