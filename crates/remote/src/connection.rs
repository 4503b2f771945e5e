//! The options that say how boxes are reached.

use std::path::PathBuf;
use std::time::Duration;

/// How boxes are reached.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Connection {
    /// The command, split as a shell would, that `cmd:NAME` runs with `NAME` and an argv. Where no box is a `cmd:`,
    /// it stands in for `docker`, `podman`, `ssh` or `kubectl`.
    pub rsh: Option<String>,
    /// The program that reaches `adapter:NAME`.
    pub adapter: Option<PathBuf>,
    /// A cloud box that is paused or stopped may be woken.
    pub wake: bool,
    /// The static `boxhome` to send to a box that has none of this protocol. By default, the request's `program`.
    pub helper: Option<PathBuf>,
    /// Do nothing as root in the box.
    pub no_root: bool,
    /// How long each box may take, from the first contact to its last answer. By default there is no limit.
    pub timeout: Option<Duration>,
}
