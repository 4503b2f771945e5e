//! The request and the summary of the `audit` command.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use boxhome_fs::{Severity, escape, text};
use boxhome_remote::Connection;
use serde::Serialize;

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
    /// The profiles to apply, in place of the contract's.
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

/// What [`audit`](crate::audit) checked.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct AuditSummary {
    /// The image as it was named.
    pub image: String,
    /// The image's platform, such as `linux/amd64`. A root directory has none.
    pub platform: Option<String>,
    /// The number of layers in the image.
    pub layers: u64,
    /// The number of entries in those layers.
    pub entries: u64,
    /// The contract file that applied, on this machine or in the image.
    pub contract: Option<String>,
    /// The sandbox policy file that applied, on this machine or in the image.
    pub policy: Option<String>,
    /// The Containerfile that was given.
    pub containerfile: Option<String>,
    /// The profiles that applied.
    pub profiles: Vec<String>,
    /// The number of the contract's paths that were checked.
    pub checked: u64,
    /// The number of entries examined below those paths.
    pub scanned: u64,
    /// The number of findings that the contract's `ignore` rules hid.
    pub ignored: u64,
}

/// One step of an image's history.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct BuildStep {
    /// The step's position in the history, counted from 1.
    pub number: u64,
    /// The command that the builder recorded for the step, up to 400 characters.
    pub created_by: Option<String>,
    /// The diff id of the layer that holds the step's changes, if there is one.
    pub layer: Option<String>,
    /// The Containerfile, if one was given and the step was found in it.
    pub file: Option<String>,
    /// The step's line in the Containerfile, counted from 1. For a step of the base image, the line of `FROM`.
    pub line: Option<u64>,
    /// The step, written as a Containerfile instruction.
    #[serde(skip)]
    pub(crate) instruction: Option<String>,
    /// The number of the first step whose changes may be in the same layer.
    #[serde(skip)]
    pub(crate) shared_from: Option<u64>,
}

impl fmt::Display for BuildStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {}", self.number)?;
        if let (Some(file), Some(line)) = (&self.file, self.line) {
            write!(f, ", {}:{line}", escape(file))?;
        }
        match (&self.instruction, &self.layer) {
            (Some(instruction), _) => write!(f, ": {}", text::truncated(escape(instruction))),
            (None, Some(layer)) => write!(f, ": the layer {layer}"),
            (None, None) => Ok(()),
        }?;
        self.shared_from.map_or(Ok(()), |first| write!(f, "; or one from step {first} on, as they share a layer"))
    }
}
