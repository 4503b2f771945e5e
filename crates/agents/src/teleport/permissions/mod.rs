//! Works out the permissions that an agent would have if it were started afresh on this side.
//!
//! A transcript records the permissions that it last ran with, and each agent restores them unless its command line
//! says otherwise. The resume command therefore names the receiving side's own, and so do the records that the
//! receiver adds, which are all that the agent's "continue" sees. Where this side's settings are
//! ambiguous, the stricter reading is taken.

pub mod claude;
pub mod codex;
pub mod opencode;
pub mod project;
#[cfg(test)]
mod testing;

use std::path::Path;

use boxhome_copy::Endpoint;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, sanitize};
use serde::{Deserialize, Serialize};

use self::project::Project;
use super::agent::Agent;
use crate::profile_path::profile_path;

const MAX_SETTINGS_BYTES: u64 = 4 << 20;

/// The permissions to resume with. A box reports its own, but supplies only values: the host chooses the flags.
#[derive(Debug, Serialize, Deserialize)]
pub enum AgentPermissions {
    Codex(codex::CodexPermissions),
    Claude(claude::ClaudeMode),
    /// The name of the agent that OpenCode starts with, each of which has its own rules.
    OpenCode(String),
    /// The agent takes no permissions from a transcript, or has no flag that would override them.
    NoFlags,
}

/// Calls `resolve` with the project around `directory`, which must have every symlink resolved.
pub fn with_project<T>(endpoint: &Endpoint<'_>, directory: &AbsPath, resolve: impl FnOnce(&Project<'_>) -> T) -> T {
    let read = |path: &Path| {
        let bytes = resolve::read_file(endpoint.view, &AbsPath::new(path)?, MAX_SETTINGS_BYTES)?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
    };
    resolve(&Project::find(directory, &read))
}

impl AgentPermissions {
    /// Reads this side's settings for `agent`. `directory` must have every symlink resolved.
    pub fn of_fresh_start(endpoint: &Endpoint<'_>, agent: Agent, directory: &AbsPath) -> Result<Self, Error> {
        let state = || profile_path(endpoint, agent.name(), "{state}");
        with_project(endpoint, directory, |project| {
            Ok(match agent {
                Agent::Codex => Self::Codex(codex::resolve(&state()?, project)),
                Agent::Claude => Self::Claude(claude::resolve(&state()?, project)),
                Agent::OpenCode => Self::OpenCode(opencode::resolve(endpoint, project)?),
                Agent::Gemini | Agent::Copilot | Agent::Pi => Self::NoFlags,
            })
        })
    }

    /// Returns the command-line flags that select these permissions.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = match self {
            Self::Codex(permissions) => permissions.flags(),
            Self::Claude(mode) => vec!["--permission-mode".into(), mode.as_str().into()],
            Self::OpenCode(agent) => vec!["--agent".into(), agent.trim_start_matches('-').into()],
            Self::NoFlags => Vec::new(),
        };
        flags.iter_mut().for_each(sanitize);
        flags
    }
}
