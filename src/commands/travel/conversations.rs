//! The conversations and the memory that `handback` brings and `status` lists.

use anstyle::Style;
use boxhome_agents::teleport::agent::Agent;
use boxhome_agents::teleport::request::TeleportMessage;
use boxhome_agents::teleport::{self, BroughtBack, ReturnOutcome};
use boxhome_copy::{CopyResult, Endpoint};
use boxhome_fs::Error;
use boxhome_protocol::{Channel, Client};

use super::chosen_box::ChosenBox;
use super::diffstat::{counted, line};
use super::host::TravelLog;
use super::login_shell;
use crate::report::human::RED;
use crate::report::{AgentWork, ConversationChange};
use crate::rpc::Session;

const MAX_SHOWN: usize = 10;

/// Brings the project's conversations and memory, or only lists them in a dry run. The log gets the findings, but not
/// the counts, which stay those of the workspace.
pub fn bring_back(
    endpoint: &Endpoint<'_>,
    chosen: &ChosenBox,
    log: &mut TravelLog,
    mut connect: impl FnMut(TeleportMessage) -> Result<Box<Client>, Error>,
) -> Result<BroughtBack, Error> {
    let mut result = CopyResult::default();
    let brought = teleport::bring_back(endpoint, &chosen.workspace, &chosen.dir, &mut connect, &mut result);
    log.changes.result.add(CopyResult { faults: result.faults, error: result.error, ..CopyResult::default() });
    brought
}

/// Runs the box's side of [`bring_back`].
pub fn serve(
    session: &Session<'_>,
    endpoint: &Endpoint<'_>,
    message: &TeleportMessage,
    channel: &mut Channel,
) -> Result<(), Error> {
    // OpenCode is the one agent whose conversations only its own program can read.
    let opencode = endpoint.contract.profiles.iter().find(|name| *name == Agent::OpenCode.name());
    let environment = opencode.and_then(|program| login_shell::environment_for(session, endpoint, program));
    let environment = environment.as_ref().unwrap_or(endpoint.environment);
    let endpoint = Endpoint { environment, ..session.endpoint(endpoint.progress, false, endpoint.dry_run) };
    teleport::serve(&endpoint, message, channel)
}

/// Keeps what the host lacked.
pub fn agent_work(BroughtBack { conversations, memories, .. }: BroughtBack) -> AgentWork {
    let conversations =
        conversations.into_iter().rev().filter(|one| one.outcome != ReturnOutcome::Unchanged).map(|one| {
            let blocked = one.outcome == ReturnOutcome::Blocked;
            ConversationChange { agent: one.agent.name().into(), id: one.id, blocked, resume: one.resume }
        });
    let memories = memories.into_iter().filter(|one| one.outcome != ReturnOutcome::Unchanged);
    let mut memories: Vec<_> = memories.map(|one| one.agent.name().to_owned()).collect();
    memories.dedup();
    AgentWork { conversations: conversations.collect(), memories }
}

pub fn agent_lines(AgentWork { conversations, memories }: &AgentWork) -> String {
    let conversation_line = |ConversationChange { agent, id, blocked, .. }: &ConversationChange| {
        let note = if *blocked { format!("{RED}stays in the box{RED:#}") } else { String::new() };
        line(Style::new(), agent, &format!("conversation {id}  {note}"))
    };
    let rest = conversations.len().saturating_sub(MAX_SHOWN) as u64;
    let more = counted(&[(rest, "more conversation", "more conversations")]).pop();
    let more = more.map(|count| line(Style::new(), "", &format!("and {count}")));
    let memories = memories.iter().map(|agent| line(Style::new(), agent, "memory of the project"));
    conversations.iter().take(MAX_SHOWN).map(conversation_line).chain(more).chain(memories).collect()
}

/// Counts the work, as in ["2 conversations", "the agent's memory"].
pub fn agent_amounts(conversations: usize, memories: &[String]) -> Vec<String> {
    let mut amounts = counted(&[(conversations as u64, "conversation", "conversations")]);
    amounts.extend((!memories.is_empty()).then(|| "the agent's memory".into()));
    amounts
}
