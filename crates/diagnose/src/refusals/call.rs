//! A finished tool call, in the terms that all agents share.

use boxhome_fs::AbsPath;

use crate::Sandbox;

pub struct ToolCall {
    /// The shell command. It is empty for any other tool.
    pub command: String,
    pub working_dir: AbsPath,
    /// What the tool printed, or its error.
    pub output: String,
    pub status: CallStatus,
    pub sandbox: CallSandbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallStatus {
    Succeeded,
    Failed,
    /// The agent does not say.
    Unknown,
}

/// Whether the agent ran the call in a sandbox. A hook runs outside it, and so cannot detect it.
#[derive(Clone, Debug)]
pub enum CallSandbox {
    Off,
    /// The agent does not say whether this sandbox was on.
    Possible(Sandbox),
    On(Sandbox),
}
