//! What `handoff`, `handback` and `status` did or found. Each has all that `push` or `pull` would report, and more.

use boxhome_sync::UnpulledWork;
use serde::Serialize;

use super::travel_summary::TravelSummary;

/// What `handoff` did. The counts and `changes` are those of the workspace.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct HandoffSummary {
    /// What was pushed, and the conversation's `id` and `resume`.
    #[serde(flatten)]
    pub travel: TravelSummary,
    /// The steps that ended without an error, of `push`, `seed`, `teleport` and `doctor`.
    pub steps: Vec<String>,
    /// The agent that was handed off, such as `codex`.
    pub agent: Option<String>,
    /// The files of settings that were written.
    pub seeded: u64,
    /// The argv that opens the agent, or else a shell, in the box from this machine's terminal. `None` where the
    /// transport has no terminal.
    pub attach: Option<Vec<String>>,
    #[serde(skip)]
    pub(crate) details: HandoffDetails,
}

/// What only the command line needs to know of a handoff.
#[derive(Clone, Debug, Default)]
pub struct HandoffDetails {
    /// The steps that were due, and did not end well.
    pub left: Vec<&'static str>,
    /// Whether the box lacked some of the conversation.
    pub has_sent_conversation: bool,
    /// The workspace in the box, escaped.
    pub dir: String,
    /// The path at which the program of `attach` was found, outside the workspace.
    pub client: Option<String>,
    pub client_dir: Option<std::path::PathBuf>,
}

/// What `handback` did. The counts and `changes` are those of the workspace.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct HandbackSummary {
    /// What was pulled, and the `id` and `resume` of the first of `conversations` that came.
    #[serde(flatten)]
    pub travel: TravelSummary,
    /// What the box's agents had that this machine lacked.
    #[serde(flatten)]
    pub agents: AgentWork,
}

/// What `status` found. The counts are those of a pull, and `changes` and `commits` go both ways.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct StatusSummary {
    /// What a pull and a push would do.
    #[serde(flatten)]
    pub travel: TravelSummary,
    /// Whether deleting the box would lose work. `None` if the box could not tell.
    pub holds_work: Option<bool>,
    /// The files, commits, stashes and worktrees that only the box has.
    pub unpulled: Vec<UnpulledWork>,
    /// What the box's agents have that this machine lacks.
    #[serde(flatten)]
    pub agents: AgentWork,
    /// If it was asked for, the unified diff, with control characters escaped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// Whether work in the box fails the run.
    #[serde(skip)]
    pub(crate) must_be_empty: bool,
    /// How the user names this box, quoted for a shell.
    #[serde(skip)]
    pub(crate) operand: String,
}

/// What the agents in a box have kept of a project, beyond what this machine has.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AgentWork {
    /// The conversations that the box has begun or continued, by agent and newest first.
    pub conversations: Vec<ConversationChange>,
    /// The agents whose memory of the project has changed in the box.
    pub memories: Vec<String>,
}

/// A conversation of which a box has more than this machine.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ConversationChange {
    /// Whose it is, such as `codex`.
    pub agent: String,
    /// The agent's id for it.
    pub id: String,
    /// Whether it cannot come, as when both sides have continued it. A finding says why.
    pub blocked: bool,
    /// The argv that resumes it here, once it has come.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Vec<String>>,
}
