//! The request and the summary of the `daemon` command.

use boxhome_agents::daemon::state::DaemonAction;

use super::request::Options;

/// The request for [`daemon`](crate::daemon).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DaemonRequest {
    /// Selects whose daemon to act on. Only `user`, `config`, `fail_on` and `program` apply.
    pub options: Options,
    /// The daemon's name. `codex` is the only one.
    pub name: String,
    /// What to do.
    pub action: DaemonAction,
    /// With [`DaemonAction::Enable`], also turn on remote control.
    pub remote_control: bool,
    /// With [`DaemonAction::Enable`], only record the consent, as in an image's build.
    pub no_start: bool,
}
