//! The error that a command returns when it cannot do its work at all.

use serde::{Deserialize, Serialize};

/// A failure of the command itself, as opposed to a `Finding` about the box.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Error {
    /// The stable kind.
    pub code: ErrorCode,
    /// What failed, why, and what to do. The wording may change between releases.
    pub message: String,
    /// Whether the same request may succeed if it is simply made again.
    pub retryable: bool,
}

impl Error {
    #[doc(hidden)]
    pub fn into_retryable(self) -> Self {
        Self { retryable: true, ..self }
    }
}

/// The stable kind of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum ErrorCode {
    /// A flag or operand is wrong.
    Usage,
    /// The contract file cannot be read or understood.
    BadContract,
    /// No such user or group.
    UnknownUser,
    /// No user was named, and the box does not have exactly one.
    AmbiguousUser,
    /// The request is one that boxhome never carries out.
    Refused,
    /// The process that acts as the user did not finish.
    WorkerFailed,
    /// The system refused something that the command itself needs.
    Io,
    /// The archive is cut, corrupt, past a limit, or no tar archive.
    BadArchive,
    /// The box is missing or stopped, or there is no way to it.
    Unreachable,
    /// The box did not finish in the time allowed.
    Timeout,
    /// The connection to the box ended early, or carried something that is not the protocol.
    ConnectionLost,
    /// No boxhome can be run in the box.
    NoHelper,
    /// The sandbox policy cannot be read or understood.
    BadPolicy,
}

impl ErrorCode {
    #[doc(hidden)]
    pub fn error(self, message: impl Into<String>) -> Error {
        Error { code: self, message: message.into(), retryable: false }
    }

    #[doc(hidden)]
    pub fn retryable_error(self, message: impl Into<String>) -> Error {
        self.error(message).into_retryable()
    }

    #[doc(hidden)]
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Usage | Self::BadContract | Self::UnknownUser | Self::AmbiguousUser | Self::Refused => 2,
            Self::WorkerFailed | Self::Io | Self::BadArchive | Self::ConnectionLost | Self::NoHelper => 1,
            Self::BadPolicy => 2,
            Self::Unreachable | Self::Timeout => 3,
        }
    }
}
