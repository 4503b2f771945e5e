//! What the checks are asked for, and what they return.

use boxhome_fs::{AbsPath, Fault};
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

use crate::prober::Confinement;

#[derive(Debug, Serialize, Deserialize)]
pub struct CheckRequest {
    pub contract: Contract,
    pub confinement: Confinement,
    pub depth: CheckDepth,
    pub extras: ExtraChecks,
}

/// What `doctor` checks besides the contract. The default is nothing.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ExtraChecks {
    /// Whether to check that the user can run its tools, and what is left on a former uid.
    pub follows_tools: bool,
    pub tool_variables: Vec<VariablePath>,
    /// The directory whose project is checked as if it were an operand.
    pub working_dir: Option<AbsPath>,
    pub sockets: Vec<VariablePath>,
    /// Whether the variables are the user's own, and not those of a caller such as root.
    pub is_users_environment: bool,
    pub reports_missing_operands: bool,
}

/// An environment variable, and the path that it names.
#[derive(Debug, Serialize, Deserialize)]
pub struct VariablePath {
    pub name: String,
    pub path: AbsPath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckDepth {
    /// Every check, with real operations.
    Full,
    /// Only whether the contract's own paths are writable. Nothing is written to find out.
    Paths,
    /// Like `Paths`, and also the trees below those paths.
    Trees,
}

/// The faults, with the numbers of needed paths checked, of entries scanned below them, and of faults ignored.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub faults: Vec<Fault>,
    pub checked: u64,
    pub scanned: u64,
    pub ignored: u64,
}
