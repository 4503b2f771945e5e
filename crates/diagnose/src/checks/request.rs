//! What the checks are asked for, and what they return.

use boxhome_fs::Fault;
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

use crate::prober::Confinement;

#[derive(Debug, Serialize, Deserialize)]
pub struct CheckRequest {
    pub contract: Contract,
    pub confinement: Confinement,
    pub depth: CheckDepth,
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
