//! What a handoff is asked to do.

use std::num::NonZeroU32;

use boxhome_agents::teleport::agent::Agent;

use crate::commands::travel::{ProjectBox, TravelOptions};

/// The request for [`handoff`](crate::handoff).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct HandoffRequest {
    /// The project, and the box. The directory of a new box is by default the project's name in the user's home.
    pub project: ProjectBox,
    /// The agent to hand off to. By default, the one with the project's newest conversation.
    pub agent: Option<Agent>,
    /// The conversation's id, or a beginning that only it has. By default, the project's newest, if it has any.
    pub conversation: Option<String>,
    /// Send the credentials of the agent and of git too.
    pub credentials: bool,
    /// Of the credentials, send only the logins that expire, without the tokens that renew them.
    pub expiring: bool,
    /// Globs, in gitignore's syntax, for what is sent although git ignores it.
    pub include: Vec<String>,
    /// Globs for the project's files that are skipped on both sides.
    pub exclude: Vec<String>,
    /// Give a new repository only this many commits, of the current branch.
    pub depth: Option<NonZeroU32>,
    /// Overwrite work that has not been pulled.
    pub force: bool,
    /// Who writes, and how the box is reached.
    pub options: TravelOptions,
}
