//! The interface between checks and probes: the operations that a check can ask for, and how they fail.

use std::io;

use boxhome_fs::access::Operation;
use boxhome_fs::{AbsPath, text};
use serde::{Deserialize, Serialize};

use crate::sandbox::{Sandbox, SandboxKind};

/// An operation that a probe performed, and the error that it got.
#[derive(Clone, Debug)]
pub struct ProbeFailure {
    pub operation: Operation,
    pub errno: Option<i32>,
    pub reason: String,
}

impl ProbeFailure {
    pub fn new(operation: Operation, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        Self { operation, errno: error.raw_os_error(), reason: text::error_reason(&error) }
    }

    /// Whether this process ran out of descriptors or memory, which says nothing about the path.
    pub fn is_resource_exhaustion(&self) -> bool {
        matches!(self.errno, Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
    }
}

/// Performs operations as the current process. Paths must have their symlinks resolved.
pub trait Prober {
    /// Tries `operation` at `path` and returns the failures, or `None` if it cannot be tried and the access model must
    /// decide. `Create` covers all that is done to a new file: writing, chmod, locking, renaming and removal.
    fn probe(&self, operation: Operation, path: &AbsPath) -> Option<Vec<ProbeFailure>>;

    /// Describes the process that holds the write lock of a database, if the lock stays held.
    fn lock_holder(&self, _database: &AbsPath) -> Option<String> {
        None
    }

    /// Tries to set up a sandbox as bubblewrap does. Returns the step that failed, and why.
    fn namespace_failure(&self) -> Option<String> {
        None
    }
}

/// What restricts a process besides owners and modes: sandboxes and security modules.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    pub sandbox: Option<Sandbox>,
    pub landlock: bool,
    /// The enforcing security module, with the process's label or profile.
    pub module: Option<String>,
}

impl Confinement {
    /// The agent whose built-in sandbox confines the process, if any.
    pub fn agent(&self) -> Option<SandboxKind> {
        let kind = self.sandbox.as_ref()?.kind;
        matches!(kind, SandboxKind::Codex | SandboxKind::Claude).then_some(kind)
    }
}
