//! The request for `audit`.

use std::ffi::OsString;
use std::path::PathBuf;

use boxhome_fs::Severity;
use boxhome_remote::Connection;

/// The request for [`audit`](crate::audit).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AuditRequest {
    /// A Docker or OCI archive, an OCI directory, a root directory, `docker:REF` or `podman:REF`; or `-`, for standard input.
    pub image: OsString,
    /// The account to check, as `NAME|UID[:GROUP]` in the image. By default the contract's user, the policy's, the
    /// image's own, or the only regular account.
    pub user: Option<String>,
    /// A contract on this machine, in place of `./boxhome.toml` and the image's own `/etc/boxhome.toml`.
    pub config: Option<PathBuf>,
    /// The profiles to apply, by name or as `FILE.toml`, in place of the contract's.
    pub profiles: Vec<String>,
    /// Globs, in gitignore's syntax, for entries to skip.
    pub exclude: Vec<String>,
    /// An OpenShell policy, in place of the image's own `/etc/openshell/policy.yaml`.
    pub policy: Option<PathBuf>,
    /// Variables that are set when the image is started, each as `NAME=VALUE`.
    pub environment: Vec<OsString>,
    /// The file that the image was built from, so that findings can point at its lines.
    pub containerfile: Option<PathBuf>,
    /// The platform to check, such as `linux/arm64`, if the image has several. By default, this machine's.
    pub platform: Option<String>,
    /// The image to check, if an archive holds several.
    pub tag: Option<String>,
    /// The lowest severity that fails the run.
    pub fail_on: Severity,
    /// How to reach the engine for `docker:REF` and `podman:REF`. Only `rsh` and `timeout` apply.
    pub connection: Connection,
}
