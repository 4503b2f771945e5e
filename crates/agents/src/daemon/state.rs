//! What a caller asks of the daemon, and the state that it is told.

use serde::{Deserialize, Serialize};

/// What [`daemon`](crate::daemon) does before it reports the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DaemonAction {
    /// Nothing.
    #[default]
    Status,
    /// Record the user's consent, and start the daemon.
    Enable,
    /// Withdraw the consent, and stop the daemon.
    Disable,
    /// Start the daemon if there is consent, and return when it answers.
    Restore,
    /// Nothing, and fill in [`DaemonStatus::log`].
    Logs,
}

/// How a daemon stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DaemonStatus {
    /// In one word.
    pub state: DaemonState,
    /// What its control socket does. It may answer without consent, since Codex starts a daemon of its own.
    pub socket: SocketHealth,
    /// The process behind that socket, where it can be told.
    pub pid: Option<u32>,
    /// The version of Codex that answered.
    pub version: Option<String>,
    /// Codex's own word: `disabled`, `connecting`, `connected` or `errored`.
    pub remote_control: Option<String>,
    /// Whether remote control has an enrolment with its service, which pairing a device needs.
    pub paired: Option<bool>,
    /// What a person can do next. The wording may change between releases.
    pub next_step: String,
    /// The ends of boxhome's log and of the daemon's own, safe to print. Only for [`DaemonAction::Logs`].
    pub log: Option<String>,
}

/// The state of a daemon.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum DaemonState {
    /// The user has not consented, or the contract forbids it.
    Disabled,
    /// There is consent, and the daemon does not answer.
    Stopped,
    /// A restore is under way.
    Starting,
    /// There is consent, and the daemon answers.
    Running,
    /// The last restore failed.
    Failed,
    /// Codex is missing, or its commands have changed.
    Unsupported,
}

/// What a daemon's control socket does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum SocketHealth {
    /// Nothing is at its path.
    Absent,
    /// Something is there, and no one listens.
    Stale,
    /// A process listens, and does not answer.
    Silent,
    /// Another user's process listens, and is not spoken to.
    Foreign,
    /// The daemon answers.
    Answering,
}
