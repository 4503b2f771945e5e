//! `Fault`: a finding before its remedy has been turned into a command line.
//!
//! Checks describe a [`RemedyAction`], never a command line. Only the process that the caller started knows about
//! `sudo` and the caller's flags, and it does not accept an argv from a worker.

use serde::{Deserialize, Serialize};

use crate::{AbsPath, Code, Severity, sanitize};

/// A problem that a check or an operation found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub code: Code,
    pub severity: Severity,
    pub path: AbsPath,
    /// The path with its symlinks resolved.
    pub physical_path: AbsPath,
    /// The entry that causes the problem: the path itself or one of its ancestors.
    pub blocker: AbsPath,
    /// What fails.
    pub what: String,
    /// The cause.
    pub why: String,
    pub advice: Advice,
    pub diagram: Vec<DiagramLine>,
}

impl Fault {
    /// Creates a warning about a path that is its own blocker, with no diagram.
    pub fn warning(code: Code, path: &AbsPath, what: String, why: String, advice: Advice) -> Self {
        let (path, physical_path, blocker) = (path.clone(), path.clone(), path.clone());
        let severity = Severity::Warning;
        Self { code, severity, path, physical_path, blocker, what, why, advice, diagram: Vec::new() }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    /// Escapes the text of a fault that came from a box, so that it is safe to print in a terminal.
    pub fn sanitize(&mut self) {
        let diagram_text = self.diagram.iter_mut().flat_map(|line| [&mut line.mode, &mut line.owner, &mut line.name]);
        diagram_text.chain([&mut self.what, &mut self.why, &mut self.advice.text]).for_each(sanitize);
    }

    pub fn with_severity(self, severity: Severity) -> Self {
        Self { severity, ..self }
    }
}

/// What to do about a [`Fault`]: text for people and, if a command can do it, the action.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Advice {
    pub text: String,
    pub action: Option<RemedyAction>,
    pub needs_root: bool,
}

impl Advice {
    pub fn for_user(text: impl Into<String>) -> Self {
        Self { text: text.into(), action: None, needs_root: false }
    }

    pub fn for_root(text: impl Into<String>) -> Self {
        Self { text: text.into(), action: None, needs_root: true }
    }

    pub fn with_action(self, action: RemedyAction) -> Self {
        Self { action: Some(action), ..self }
    }
}

/// A change that resolves a finding.
///
/// All but `Fix` become commands that take a path, so root is offered them only if the user cannot redirect it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RemedyAction {
    Fix(FixAction),
    /// Create this directory for the user.
    CreateDir(AbsPath),
    /// Make this a temporary directory that everyone can write.
    MakeSharedTemp(AbsPath),
    /// Add these `rwx` bits to the ACL's mask.
    WidenAclMask(AbsPath, u8),
    /// Clear the immutable and append-only flags.
    ClearFlags(AbsPath),
    /// Add the repository to the user's `safe.directory`.
    TrustRepository(AbsPath),
}

/// The arguments of a `boxhome fix` command.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixAction {
    pub target: FixTarget,
    /// The profile that knows what the target needs.
    pub profile: Option<String>,
    pub keeps_others: bool,
    /// The directory that the caller's globs are relative to, since the command's operand may be a different one.
    pub glob_base: Option<AbsPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FixTarget {
    #[default]
    Contract,
    Path(AbsPath),
    Databases(AbsPath),
}

/// One line of the diagram of a path, showing one component. Its text is already escaped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DiagramLine {
    pub mode: String,
    pub owner: String,
    pub depth: usize,
    pub name: String,
    pub is_blocker: bool,
}
