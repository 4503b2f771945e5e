//! The `doctor` command: checks a contract against the running system.

use boxhome_fs::access::trail;
use boxhome_fs::account::{self, Accounts};
use boxhome_fs::{Error, Live};

use crate::checks;
use crate::checks::request::{Depth, Diagnosis, Examination};
use crate::probe::{Asking, Doing};
use crate::trial::Prober;

/// Checks the contract with real operations. This process must run as the contract's user.
pub fn examine(job: &Examination) -> Result<Diagnosis, Error> {
    run(job, Some(if job.depth == Depth::Full { &Doing } else { &Asking }))
}

/// Checks the contract with the access model alone. Any process that can read the paths may call this.
pub fn predict(job: &Examination) -> Result<Diagnosis, Error> {
    run(job, None)
}

fn run(job: &Examination, prober: Option<&dyn Prober>) -> Result<Diagnosis, Error> {
    let view = Live::new();
    let accounts = Accounts::load(|path| trail::read(&view, path, account::MOST_BYTES));
    checks::examine(&view, prober, &accounts, job)
}
