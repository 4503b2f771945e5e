//! The agents that `teleport` supports.

use serde::{Deserialize, Serialize};

/// An agent whose conversations can be moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Agent {
    /// Codex.
    #[default]
    Codex,
    /// Claude Code.
    Claude,
    /// OpenCode.
    OpenCode,
}
