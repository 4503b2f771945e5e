//! What a caller asks of each command.

use std::path::PathBuf;

use super::code::Severity;

/// What [`doctor`](crate::doctor) and [`fix`](crate::fix) both take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `NAME|UID[:GROUP]`. By default the contract's user, the caller, `SUDO_USER` or the only regular account.
    pub user: Option<String>,
    /// The contract file, in place of `./boxhome.toml` and `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, in place of the contract's.
    pub profiles: Vec<String>,
    /// Deal with these files and trees alone, not with the whole contract.
    pub paths: Vec<PathBuf>,
    /// Deal with these folders and the SQLite databases in them alone.
    pub sqlite: Vec<PathBuf>,
    /// Globs, in gitignore's syntax, for entries to pass over.
    pub exclude: Vec<String>,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// The `boxhome` binary, which root starts to act as the user, and which remedies name.
    /// By default `/usr/local/bin/boxhome`, else `/usr/bin/boxhome`. Root refuses one that the user can change.
    pub program: Option<PathBuf>,
}

/// The request for [`doctor`](crate::doctor).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DoctorRequest {
    /// Whom and what to check.
    pub options: Options,
}

/// The request for [`fix`](crate::fix).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct FixRequest {
    /// Whom and what to repair.
    pub options: Options,
    /// Count what would change, and change nothing.
    pub dry_run: bool,
    /// Names or uids whose entries are taken inside mounts, besides root's.
    pub from_owners: Vec<String>,
    /// Take only root's and those owners' entries everywhere, in named paths too.
    pub keep_others: bool,
}
