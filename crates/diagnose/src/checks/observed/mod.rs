//! Explains the denials that a traced program got, with the same model and wording as `doctor` uses for its probes.

mod action;
mod cause;
mod explain;
mod messages;
#[cfg(test)]
mod tests;
mod trust;
mod whole_tree;

use std::ffi::OsString;

use boxhome_fs::access::Resolution;
use boxhome_fs::{AbsPath, Accounts, Credentials, Severity};
use boxhome_privileged::contract::Contract;

pub use self::action::{FileAction, errno_name, is_lookup_error};
pub use self::cause::{CallOperand, DenialCause, find_cause};
pub use self::explain::{MAX_UNFOLDED, explain};
use crate::prober::Confinement;

/// One denied call, with its path resolved at the time of the call.
pub struct Observation {
    pub program: String,
    pub action: FileAction,
    /// The error of the call, or 0 if the program refused by a rule of its own.
    pub errno: i32,
    pub cause: DenialCause,
    /// The path on which the cause lies.
    pub path: AbsPath,
    pub resolution: Resolution,
    /// The source and the target of a rename or a hard link.
    pub pair: Option<(AbsPath, AbsPath)>,
}

/// The denials that share one cause.
pub struct DenialGroup<'a> {
    pub example: &'a Observation,
    pub severity: Severity,
    /// The physical paths of some of the directories in which they happened.
    pub dirs: &'a [AbsPath],
}

/// The file tree, user and sandbox in which denials happened.
pub struct DenialContext<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    pub ids: &'a Credentials,
    pub confinement: &'a Confinement,
    /// The command line and working directory of `why`. The caller chose these, so they are trusted, unlike the paths
    /// that the program chooses.
    pub command: &'a [OsString],
    pub working_dir: Option<&'a AbsPath>,
}
