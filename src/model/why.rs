//! The request and the summary of [`why`](crate::why()).

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_fs::Severity;
use serde::Serialize;

/// The request for [`why`](crate::why()).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WhyRequest {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// The account, as `NAME|UID[:GROUP]`, that root runs the command as. By default it runs as the caller.
    pub user: Option<String>,
    /// The contract file, in place of `./boxhome.toml` and `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, in place of the contract's.
    pub profiles: Vec<String>,
    /// Also report the refusals that healthy programs meet, as warnings.
    pub all: bool,
    /// The lowest severity that fails a run whose command succeeded. By default no finding does.
    pub fail_on: Option<Severity>,
    /// The `boxhome` binary to start as the tracer. See [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
}

/// The outcome of a traced command.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WhySummary {
    /// The exit status as a shell gives it: 128 plus the signal that ended the command, or 125 to 127 if it did not
    /// start.
    pub status: u8,
    /// The signal that ended the command.
    pub signal: Option<i32>,
    /// Whether the command was traced from start to end.
    pub traced: bool,
    /// Whether the command left processes running, whose later refusals are not reported.
    pub left_running: bool,
    /// The number of file operations that were refused.
    pub refusals: u64,
    /// The number of those refusals that a healthy program meets too.
    pub harmless: u64,
    /// The number of findings that the contract's `ignore` rules hid.
    pub ignored: u64,
}
