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

impl Agent {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
            Self::OpenCode => "OpenCode",
        }
    }

    /// Returns the command that resumes a conversation in `dir`, without the flags for its permissions.
    pub(super) fn resume_command(self, id: &str, dir: &str) -> Vec<String> {
        let words: &[_] = match self {
            Self::Codex => &["codex", "resume", id, "-C", dir],
            Self::Claude => &["sh", "-c", r#"cd "$0" && exec "$@""#, dir, "claude", "--resume", id],
            Self::OpenCode => &["opencode", dir, "--session", id],
        };
        words.iter().map(|&word| word.into()).collect()
    }
}
