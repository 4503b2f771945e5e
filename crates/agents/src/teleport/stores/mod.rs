//! One `ConversationStore` for each agent.

mod claude;
mod codex;
mod copilot;
mod gemini;
pub mod opencode;
mod pi;

use boxhome_copy::Endpoint;
use boxhome_fs::{AbsPath, Error, ErrorCode};

use super::agent::Agent;
use super::store::{ConversationStore, StoreContext};

pub fn open<'a>(context: StoreContext<'a>, agent: Agent) -> Result<Box<dyn ConversationStore + 'a>, Error> {
    Ok(match agent {
        Agent::Codex => Box::new(codex::CodexStore::open(context)?),
        Agent::Claude => Box::new(claude::ClaudeStore::open(context)?),
        Agent::OpenCode => Box::new(opencode::OpenCodeStore::open(context)?),
        Agent::Gemini => Box::new(gemini::GeminiStore::open(context)?),
        Agent::Copilot => Box::new(copilot::CopilotStore::open(context)?),
        Agent::Pi => Box::new(pi::PiStore::open(context)?),
    })
}

/// Whether one of the agent's ids can begin with `typed`. This saves starting OpenCode to list its ids.
pub fn may_have_id(agent: Agent, typed: &str) -> bool {
    agent != Agent::OpenCode || typed.starts_with(['s', 'S'])
}

/// Returns the directory of an agent's memory of the project at `dir`. The agent is named as its profile is.
pub fn memory_dir(endpoint: &Endpoint<'_>, agent: &str, dir: &AbsPath) -> Result<AbsPath, Error> {
    let context = StoreContext { endpoint, dir: dir.clone(), workspace: dir.clone() };
    let store =
        super::agent::ALL_AGENTS.into_iter().find(|known| known.name() == agent).map(|agent| open(context, agent));
    let memory = store.transpose()?.and_then(|store| store.memory());
    Ok(memory.ok_or_else(|| ErrorCode::Usage.error(format!("{agent} keeps no memory of a project")))?.path)
}
