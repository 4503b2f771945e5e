//! What a caller asks of each command.

use std::ffi::OsString;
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
    /// The profiles to apply, in place of the contract's.
    pub profiles: Vec<String>,
    /// Deal with these files and trees alone, not with the whole contract.
    pub paths: Vec<PathBuf>,
    /// Deal with these directories and the SQLite databases in them alone.
    pub sqlite: Vec<PathBuf>,
    /// Globs, in gitignore's syntax, for entries to pass over.
    pub exclude: Vec<String>,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// The `boxhome` binary, which root starts to act as the user, and which remedies name.
    /// By default `/usr/local/bin/boxhome`, else `/usr/bin/boxhome`. Root refuses one that the user can change.
    pub program: Option<PathBuf>,
    /// The boxes to run in. There, `~` and relative paths start at the user's home.
    pub fleet: Fleet,
    /// How they are reached.
    pub connection: Connection,
}

impl Options {
    pub(crate) fn selection(&self) -> Selection {
        let Self { user, config, profiles, paths, sqlite, exclude, .. } = self.clone();
        Selection { user, config, profiles, paths, sqlite, exclude }
    }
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

/// The boxes that a command runs in. With none, it runs here.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Fleet {
    /// Each as in `docker:NAME`.
    pub boxes: Vec<String>,
    /// A Kubernetes label selector, whose pods join `boxes`.
    pub selector: Option<String>,
    /// Where the selector looks. By default, the namespace of kubectl's context.
    pub namespace: Option<String>,
    /// How many boxes are dealt with at once. By default 16.
    pub jobs: Option<NonZeroUsize>,
}

/// What [`cp`](crate::cp), [`pack`](crate::pack) and [`unpack`](crate::unpack) all take.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TransferOptions {
    /// Who reads and writes in a box, chosen there by default. Where no box is named, who writes here, in place of
    /// the caller.
    pub user: Option<String>,
    /// The contract file, in place of `/etc/boxhome.toml`. It names the user and the protected paths.
    pub config: Option<PathBuf>,
    /// Globs, in gitignore's syntax, for entries to leave out.
    pub exclude: Vec<String>,
    /// The mode of what is written, as in `600`, `go-rwx` or `D755,F644`. By default, the source's.
    pub chmod: Option<String>,
    /// Count what would be written, and write nothing.
    pub dry_run: bool,
    /// The least severity that fails the run.
    pub fail_on: Severity,
    /// As [`Options::program`].
    pub program: Option<PathBuf>,
    /// How a box is reached.
    pub connection: Connection,
}

/// The request for [`cp`](crate::cp).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct CpRequest {
    /// Each a path or `BOX:PATH`, all on one machine; or `-`, for standard input.
    pub sources: Vec<OsString>,
    /// A path or `BOX:PATH`.
    pub destination: OsString,
    /// After a whole transfer, delete what lies below the copied directories and is not in the sources.
    pub delete: bool,
    /// Compare the content of files even where their size and time agree.
    pub checksum: bool,
    /// Copy what a source leads to, where it is itself a link.
    pub follow_link: bool,
    /// Who copies, and what is left out.
    pub options: TransferOptions,
}

/// The request for [`pack`](crate::pack).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PackRequest {
    /// The directory whose contents are packed: a path or `BOX:PATH`.
    pub folder: OsString,
    /// The archive to write. `.gz`, `.tgz`, `.zst` and `.tzst` are compressed.
    pub archive: PathBuf,
    /// What is left out.
    pub options: TransferOptions,
}

/// The request for [`unpack`](crate::unpack).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UnpackRequest {
    /// A tar archive, plain or compressed with gzip or zstd; or `-`, for standard input.
    pub archive: PathBuf,
    /// The directory to unpack into: a path or `BOX:PATH`.
    pub folder: OsString,
    /// Who writes, and what is left out.
    pub options: TransferOptions,
}
