//! The one way in which boxhome starts itself: with a first argument that names a role.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// What one boxhome has started another for. These arguments are no part of the command line that users rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessRole {
    /// Prints the protocol's version. Hosts ask this of binaries of every release, so it must never change.
    Version,
    /// Serves one request of a host, in a box.
    Helper,
    /// Serves one request of root's, as the user. The uid, gid and groups follow.
    Worker,
    /// Carries a helper's bytes over a cloud's requests.
    Relay,
    /// Becomes the command that `why` traces. The number of its socket follows.
    Launcher,
    /// Traces that command.
    Tracer,
    /// Supervises the command of `init`, after the drop. Its switches, `--` and the command follow.
    Supervisor,
    /// Performs one job of `daemon` as the user, with the caller's environment. The job follows, in JSON.
    DaemonJob,
}

impl ProcessRole {
    pub fn argument(self) -> &'static str {
        match self {
            Self::Version => "--protocol",
            Self::Helper => "--serve",
            Self::Worker => "--worker",
            Self::Relay => "--relay",
            Self::Launcher => "--launch",
            Self::Tracer => "--trace",
            Self::Supervisor => "--supervise",
            Self::DaemonJob => "--daemon-job",
        }
    }

    pub fn from_argument(word: &OsStr) -> Option<Self> {
        use ProcessRole::*;
        let all = [Version, Helper, Worker, Relay, Launcher, Tracer, Supervisor, DaemonJob];
        all.into_iter().find(|role| word == role.argument())
    }

    /// Returns the command that starts `program` in this role.
    pub fn command(self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg0("boxhome").arg(self.argument());
        command
    }
}
