//! The actions that a caller can request of the daemon, and the status that it gets back.

use serde::{Deserialize, Serialize};

/// What `daemon` does before it reports the state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DaemonAction {
    /// Change nothing.
    #[default]
    Status,
    /// Record the user's consent, and start the daemon.
    Enable,
    /// Withdraw the consent, and stop the daemon.
    Disable,
    /// Start the daemon if there is consent, and return when it answers.
    Restore,
    /// Change nothing, and fill in [`DaemonStatus::log`].
    Logs,
}

/// The current status of a daemon.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DaemonStatus {
    /// The overall state.
    pub state: DaemonState,
    /// The state of the control socket. It may answer without consent, since Codex can start a daemon of its own.
    pub socket: SocketHealth,
    /// The pid of the process that listens on the socket, if it is known.
    pub pid: Option<u32>,
    /// The version of Codex that answered.
    pub version: Option<String>,
    /// The state of remote control, as Codex reports it: `disabled`, `connecting`, `connected` or `errored`.
    pub remote_control: Option<String>,
    /// Whether remote control is enrolled with its service, which is needed to pair a device.
    pub paired: Option<bool>,
    /// What a person can do next. The wording may change between releases.
    pub next_step: String,
    /// The last lines of boxhome's log and of the daemon's own, safe to print. Only for [`DaemonAction::Logs`].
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

/// The state of a daemon's control socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum SocketHealth {
    /// Nothing is at the socket's path.
    Absent,
    /// Something is at the socket's path, but no process listens.
    Stale,
    /// A process listens, but does not answer.
    Silent,
    /// Another user's process listens. Nothing is sent to it.
    Foreign,
    /// The daemon answers.
    Answering,
}
