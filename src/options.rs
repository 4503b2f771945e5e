//! The options that several commands of the library share.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use boxhome_diagnose::contract::Selection;
use boxhome_fs::Severity;
use boxhome_remote::Connection;

/// What [`doctor`](crate::doctor) and [`fix`](crate::fix) both take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// `NAME|UID[:GROUP]`. By default the contract's user, the caller, `SUDO_USER` or the only regular account.
    pub user: Option<String>,
    /// The contract file, in place of `./boxhome.toml` and `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, by name or as `FILE.toml`, in place of the contract's.
    pub profiles: Vec<String>,
    /// Only these files and trees, instead of the whole contract.
    pub paths: Vec<PathBuf>,
    /// Only these directories and the SQLite databases in them.
    pub sqlite: Vec<PathBuf>,
    /// Globs, in gitignore's syntax, for entries to skip.
    pub exclude: Vec<String>,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
    /// The `boxhome` binary, which root starts to act as the user, and which remedies name.
    /// By default `/usr/local/bin/boxhome`, else `/usr/bin/boxhome`. Root refuses one that the user can change.
    pub program: Option<PathBuf>,
    /// The boxes to run in. There, `~` and relative paths start at the user's home.
    pub fleet: Fleet,
    /// How the boxes are reached.
    pub connection: Connection,
}

impl Options {
    pub(crate) fn selection(&self) -> Selection {
        let Self { user, config, profiles, paths, sqlite, exclude, .. } = self.clone();
        Selection { user, config, profiles, sent_profiles: Vec::new(), paths, sqlite, exclude }
    }
}

/// The boxes that a command runs in. With none, it runs here.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fleet {
    /// The boxes, each named as in `docker:NAME`.
    pub boxes: Vec<String>,
    /// A Kubernetes label selector, whose pods join `boxes`.
    pub selector: Option<String>,
    /// Where the selector looks. By default, the namespace of kubectl's context.
    pub namespace: Option<String>,
    /// How many boxes to run in at once. By default 16.
    pub jobs: Option<NonZeroUsize>,
}
