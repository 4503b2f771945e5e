//! The agents that can run the hook, and where each one is told to.

use boxhome_fs::{Error, ErrorCode, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookAgent {
    Claude,
    Codex,
    Gemini,
}

/// An event after which the hook runs.
pub struct HookTrigger {
    pub event: &'static str,
    /// The tools that it is limited to.
    pub matcher: Option<&'static str>,
}

impl HookAgent {
    pub const ALL: [Self; 3] = [Self::Claude, Self::Codex, Self::Gemini];

    pub fn named(name: &str) -> Result<Self, Error> {
        let unknown = || ErrorCode::Usage.error(text::unknown_name("agent", name, Self::ALL.map(Self::name)));
        Self::ALL.into_iter().find(|agent| agent.name().eq_ignore_ascii_case(name)).ok_or_else(unknown)
    }

    /// The name on the command line, which is also that of its profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
        }
    }

    pub(super) fn settings_template(self) -> &'static str {
        if self == Self::Codex { "{state}/hooks.json" } else { "{state}/settings.json" }
    }

    pub(super) fn triggers(self) -> &'static [HookTrigger] {
        match self {
            // A command such as `npm install | tail` is refused and still succeeds.
            Self::Claude => &[
                HookTrigger { event: "PostToolUseFailure", matcher: None },
                HookTrigger { event: "PostToolUse", matcher: Some("Bash") },
            ],
            Self::Codex => &[HookTrigger { event: "PostToolUse", matcher: None }],
            Self::Gemini => &[HookTrigger { event: "AfterTool", matcher: None }],
        }
    }

    /// Ten seconds, in the unit of the agent's settings. It ends a hook that waits for a dead file server.
    pub(super) fn timeout(self) -> u32 {
        if self == Self::Gemini { 10_000 } else { 10 }
    }
}
