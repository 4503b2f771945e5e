//! The protocol between boxhome processes. Each side begins with a greeting that has the version, and all else is
//! in frames of bounded size. Here are the jobs for a worker; [`errand`] has those for a box.

pub mod errand;
pub mod trip;

use boxhome_copy::CopyResult;
use boxhome_copy::receiver::CopyReceiver;
use boxhome_copy::{CopyRules, Placement};
use boxhome_diagnose::checks::request::CheckRequest;
use boxhome_diagnose::copy_failures::explainer;
use boxhome_diagnose::prober::Confinement;
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerRequest {
    Check(CheckRequest),
    /// A stream follows, once the worker has said that it is ready.
    Receive(WriteRequest),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WriteRequest {
    pub contract: Contract,
    pub confinement: Confinement,
    pub placement: Placement,
    pub rules: CopyRules,
}

impl WriteRequest {
    /// Opens the writer. This process must be the contract's user.
    pub fn open(self) -> Result<CopyReceiver, CopyResult> {
        CopyReceiver::open(&self.contract, self.placement, self.rules, explainer(&self.contract, &self.confinement))
    }
}
