//! A finding before it is addressed to a caller.
//!
//! Checks describe a cure, and never a command line: only the process that the caller started
//! knows about `sudo` and the flags, and it does not take an argv from a worker.

use serde::{Deserialize, Serialize};

use crate::code::{Code, Severity};
use crate::name::{AbsPath, defuse};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub code: Code,
    pub severity: Severity,
    pub path: AbsPath,
    pub physical: AbsPath,
    pub blocker: AbsPath,
    /// What fails.
    pub what: String,
    /// The cause.
    pub why: String,
    pub advice: Advice,
    pub drawing: Vec<Line>,
}

impl Fault {
    /// A warning about a path that is its own blocker, with no drawing.
    pub fn warning(code: Code, path: &AbsPath, what: String, why: String, advice: Advice) -> Self {
        Self {
            code,
            severity: Severity::Warning,
            path: path.clone(),
            physical: path.clone(),
            blocker: path.clone(),
            what,
            why,
            advice,
            drawing: Vec::new(),
        }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Makes the text that came from a box fit for a terminal.
    pub fn defuse(&mut self) {
        let drawn = self.drawing.iter_mut().flat_map(|line| [&mut line.mode, &mut line.owner, &mut line.name]);
        drawn.chain([&mut self.what, &mut self.why, &mut self.advice.text]).for_each(defuse);
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    pub text: String,
    pub cure: Option<Cure>,
    pub needs_root: bool,
}

impl Advice {
    pub fn for_user(text: impl Into<String>) -> Self {
        Self { text: text.into(), cure: None, needs_root: false }
    }

    pub fn for_root(text: impl Into<String>) -> Self {
        Self { text: text.into(), cure: None, needs_root: true }
    }

    pub fn with(self, cure: Cure) -> Self {
        Self { cure: Some(cure), ..self }
    }
}

/// A change that makes a finding go.
///
/// All but `Fix` become commands that go by path, so root is given them only for paths that the
/// user cannot redirect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cure {
    Fix(Fix),
    /// Make this folder for the user.
    Create(AbsPath),
    /// Make this a temporary folder for everyone.
    ShareTemporary(AbsPath),
    /// Let the ACL's mask pass these `rwx` bits.
    RaiseMask(AbsPath, u8),
    /// Clear the immutable and append-only flags.
    ClearFlags(AbsPath),
    /// Add the repository to the user's `safe.directory`.
    TrustRepository(AbsPath),
}

/// A run of `boxhome fix`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    pub target: Target,
    /// The profile that knows what the target needs.
    pub profile: Option<String>,
    pub keeps_others: bool,
    /// Where the caller's globs were read from, which is no longer the operand.
    pub glob_base: Option<AbsPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    #[default]
    Contract,
    Path(AbsPath),
    Databases(AbsPath),
}

/// One component of a drawn path. Its text is escaped already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Line {
    pub mode: String,
    pub owner: String,
    pub depth: usize,
    pub name: String,
    pub is_blocker: bool,
}
