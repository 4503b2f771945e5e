//! What the checks are asked for, and what they return.

use boxhome_fs::Fault;
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

use crate::trial::Confinement;

#[derive(Debug, Serialize, Deserialize)]
pub struct Examination {
    pub contract: Contract,
    pub confinement: Confinement,
    pub depth: Depth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Depth {
    /// Every check, with real operations.
    Full,
    /// Only whether the contract's own paths are writable. Nothing is written to find out.
    Paths,
    /// The same, and the trees below them.
    Trees,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Diagnosis {
    pub faults: Vec<Fault>,
    pub checked: u64,
    pub scanned: u64,
    pub ignored: u64,
}
