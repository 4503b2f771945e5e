//! What checks ask of the kernel, and what it answers.

use std::io;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::{AbsPath, text};
use serde::{Deserialize, Serialize};

use crate::sandbox::{Sandbox, SandboxKind};

/// An operation that was really tried, and failed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub operation: Operation,
    pub errno: Option<i32>,
    pub reason: String,
}

impl Refusal {
    pub fn new(operation: Operation, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        Self { operation, errno: error.raw_os_error(), reason: text::reason(&error) }
    }

    /// Whether this process ran out of descriptors or memory, which says nothing about the path.
    pub fn is_own_shortage(&self) -> bool {
        matches!(self.errno, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
    }
}

/// Performs operations as the current process. Paths are physical.
pub trait Prober {
    /// What was refused, or `None` where it cannot be tried and the model must decide.
    /// `Create` stands for all that is done to an ordinary new file.
    fn attempt(&self, operation: Operation, path: &AbsPath) -> Option<Vec<Refusal>>;

    /// Who holds the write lock of this database, if it stays held.
    fn lock_holder(&self, database: &AbsPath) -> Option<String>;

    /// The step at which making a bubblewrap-like sandbox fails, and why.
    fn namespace_failure(&self) -> Option<String>;
}

/// What confines the process, besides owners and modes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub sandbox: Option<Sandbox>,
    pub landlock: bool,
    /// The enforcing security module, with the process's label or profile.
    pub module: Option<String>,
}

impl Confinement {
    /// The agent whose own sandbox this is.
    pub fn agent(&self) -> Option<SandboxKind> {
        let kind = self.sandbox.as_ref()?.kind;
        matches!(kind, SandboxKind::Codex | SandboxKind::Claude).then_some(kind)
    }
}
