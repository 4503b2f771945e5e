//! The protocol between boxhome processes. Each side begins with a greeting that has the version, and all else is
//! in frames of bounded size. Here are the jobs for a worker; [`errand`] has those for a box.

pub mod errand;
pub mod trip;

use boxhome_copy::Receipt;
use boxhome_copy::receiver::Receiver;
use boxhome_copy::{Landing, Rules};
use boxhome_diagnose::checks::request::Examination;
use boxhome_diagnose::copy_failures::explainer;
use boxhome_diagnose::trial::Confinement;
use boxhome_privileged::contract::Contract;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Job {
    Examine(Examination),
    /// A stream follows, once the worker has said that it is ready.
    Receive(Delivery),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub contract: Contract,
    pub confinement: Confinement,
    pub landing: Landing,
    pub rules: Rules,
}

impl Delivery {
    /// Opens the writer. This process must be the contract's user.
    pub fn open(self) -> Result<Receiver, Receipt> {
        Receiver::open(&self.contract, self.landing, self.rules, explainer(&self.contract, &self.confinement))
    }
}
