//! What [`why`](crate::why()) takes and tells.

use std::ffi::OsString;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::code::Severity;

/// The request for [`why`](crate::why()).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct WhyRequest {
    /// The program and its arguments.
    pub command: Vec<OsString>,
    /// `NAME|UID[:GROUP]`, whom root runs the command as. By default it runs as the caller.
    pub user: Option<String>,
    /// The contract file, in place of `./boxhome.toml` and `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, in place of the contract's.
    pub profiles: Vec<String>,
    /// Also report the refusals that healthy programs meet, as warnings.
    pub all: bool,
    /// The least severity that fails a run whose command succeeded. By default none does.
    pub fail_on: Option<Severity>,
    /// The `boxhome` binary, which is started as the tracer. As [`Options::program`](crate::Options::program).
    pub program: Option<PathBuf>,
}

/// How a watched command went.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct WhySummary {
    /// Its exit status, as a shell gives it: 128 plus the signal that ended it, or 125 to 127 if it did not start.
    pub status: u8,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// Whether it was watched from start to end.
    pub traced: bool,
    /// Whether it has left processes running, whose later refusals are not reported.
    pub left_running: bool,
    /// The file operations that were refused.
    pub refusals: u64,
    /// Those of them that a healthy program meets too.
    pub harmless: u64,
    /// The findings that the contract's `ignore` rules hid.
    pub ignored: u64,
}

/// The call that a [`Finding`](crate::Finding) explains. Of several with one cause, the most telling.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Refused {
    /// The name of the process, as `ps` shows it, escaped.
    pub program: String,
    /// The system call, without its variants: `mkdir` stands for `mkdirat` too.
    pub operation: String,
    /// The error's name, such as `EACCES`. `None` where the program refused by a rule of its own.
    pub errno: Option<String>,
    /// How many refusals had this cause.
    pub count: u64,
}

impl Refused {
    /// As in "(mkdir: EACCES, and 2 more like it)".
    pub(crate) fn in_brief(&self) -> String {
        let more = if self.count > 1 { format!(", and {} more like it", self.count - 1) } else { String::new() };
        format!("({}: {}{more})", self.operation, self.errno.as_deref().unwrap_or_default())
    }
}
