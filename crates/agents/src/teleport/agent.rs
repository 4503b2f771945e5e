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
    /// Gemini CLI.
    Gemini,
    /// GitHub Copilot CLI.
    Copilot,
    /// Pi.
    Pi,
}

/// OpenCode is last because listing its conversations starts a program, which the others' results can make needless.
pub(super) const ALL_AGENTS: [Agent; 6] =
    [Agent::Codex, Agent::Claude, Agent::Gemini, Agent::Copilot, Agent::Pi, Agent::OpenCode];

impl Agent {
    /// The name of its program, which is also that of its profile: `claude`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Claude => "claude",
            Self::OpenCode => "opencode",
            Self::Gemini => "gemini",
            Self::Copilot => "copilot",
            Self::Pi => "pi",
        }
    }

    /// Its name for people: `Claude Code`.
    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
            Self::OpenCode => "OpenCode",
            Self::Gemini => "Gemini CLI",
            Self::Copilot => "Copilot CLI",
            Self::Pi => "Pi",
        }
    }

    /// Returns the command that resumes a conversation in `dir`, without the flags for its permissions.
    pub(super) fn resume_command(self, id: &str, dir: &str) -> Vec<String> {
        const IN_DIR: &str = r#"cd "$0" && exec "$@""#;
        let words: &[_] = match self {
            Self::Codex => &["codex", "resume", id, "-C", dir],
            Self::Claude => &["sh", "-c", IN_DIR, dir, "claude", "--resume", id],
            Self::OpenCode => &["opencode", dir, "--session", id],
            Self::Gemini => &["sh", "-c", IN_DIR, dir, "gemini", "--resume", id],
            Self::Copilot => &["copilot", "-C", dir, "--resume", id],
            Self::Pi => &["sh", "-c", IN_DIR, dir, "pi", "--session", id],
        };
        words.iter().map(|&word| word.into()).collect()
    }
}
