//! Where a request runs, in this process or in a worker, and how its outcome is addressed to the caller.

pub mod boot;
pub mod daemon;
mod program;
mod remedy;
mod session;
pub mod worker;

use self::session::Session;
use crate::contract::Purpose;
use crate::doctor as examination;
use crate::model::contract::Contract;
use crate::model::report::{Report, Summary};
use crate::model::request::{DoctorRequest, FixRequest};
use crate::repair;
use crate::wire::Depth;

/// Tries each operation that the contract calls for, as the user, and names the cause of each refusal.
///
/// It never changes the ids of the calling process: root's probes run in a second `boxhome`, which
/// [`Options::program`](crate::Options::program) names. A caller who is the user probes in place. It then opens
/// and closes the databases in question, which releases any POSIX lock that the same process holds on them.
pub fn doctor(request: &DoctorRequest) -> Report {
    Session::run("doctor", &request.options, Purpose::Check, |session| {
        let contract = &session.loaded.contract;
        let diagnosis = session.examine(contract, Depth::Full)?;
        let profiles = contract.profiles.clone();
        let summary = Summary::Doctor {
            profiles,
            checked: diagnosis.checked,
            scanned: diagnosis.scanned,
            ignored: diagnosis.ignored,
        };
        Ok((diagnosis.faults, summary))
    })
}

/// Gives the user each entry of the contract's trees that is someone else's, and changes nothing more than that needs.
///
/// It is safe to run as root while the user's processes change the trees.
pub fn fix(request: &FixRequest) -> Report {
    Session::run("fix", &request.options, Purpose::Repair, |session| {
        let examine = |contract: &Contract, depth| {
            // A root that may chown but not become the user has still done the repair, and the model can judge it.
            let diagnosis =
                session.examine(contract, depth).or_else(|_| examination::predict(&session.job(contract, depth)))?;
            Ok(diagnosis.faults)
        };
        repair::repair(&session.view, &session.accounts, &session.loaded.contract, request, &examine)
    })
}
