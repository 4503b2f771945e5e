//! The sandbox that a process runs in, as a report names it.

use serde::{Deserialize, Serialize};

/// A sandbox around the command.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Sandbox {
    /// Whose it is.
    pub kind: SandboxKind,
    /// `read-only` or `workspace-write`, where the sandbox tells.
    pub mode: Option<String>,
}

impl Sandbox {
    #[doc(hidden)]
    pub fn new(kind: SandboxKind, mode: Option<&str>) -> Self {
        Self { kind, mode: mode.map(String::from) }
    }
}

/// Whose a [`Sandbox`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum SandboxKind {
    /// Codex's own.
    Codex,
    /// Claude Code's own.
    Claude,
    /// bubblewrap, started by something else.
    Bubblewrap,
    /// A Landlock ruleset, applied by something else.
    Landlock,
}
