//! Where a request runs, in this process, in a worker or in boxes, and how its outcome is addressed to the caller.

pub mod audit;
#[cfg(target_os = "linux")]
pub mod boot;
pub mod copy;
#[cfg(target_os = "linux")]
pub mod daemon;
mod fleet;
pub mod helper;
mod host;
mod program;
mod remedy;
mod session;
pub mod travel;
#[cfg(target_os = "linux")]
pub mod why;
pub mod worker;

use boxhome_diagnose::checks::request::CheckDepth;
use boxhome_diagnose::contract::ContractPurpose;
use boxhome_diagnose::live_check as examination;
use boxhome_fs::ErrorCode;
use boxhome_privileged::contract::Contract;
use boxhome_remote::location;
pub use boxhome_remote::relay;

pub use self::copy::{cp, pack, unpack};
use self::session::{CommandOutcome, Session};
use crate::commands::fix::repair;
use crate::model::report::{Report, Summary};
use crate::model::request::{DoctorRequest, FixRequest};
use crate::wire::errand::BoxTask;

/// Tries each operation that the contract calls for, as the user, and names the cause of each refusal.
///
/// It never changes the ids of the calling process: root's probes run in a second `boxhome`, which
/// [`Options::program`](crate::Options::program) names. A caller who is the user probes in place. It then opens
/// and closes the databases in question, which releases any POSIX lock that the same process holds on them.
pub fn doctor(request: &DoctorRequest) -> Report {
    let options = &request.options;
    if let Err(error) = location::reject_box_operands(&options.paths) {
        return Report::failed("doctor", error);
    }
    if fleet::is_wanted(options) {
        return fleet::run("doctor", options, &BoxTask::Doctor(fleet::scope(options)));
    }
    Session::run("doctor", options, ContractPurpose::Check, examine_here)
}

fn examine_here(session: &Session<'_>) -> CommandOutcome {
    let contract = &session.loaded.contract;
    let diagnosis = session.check(contract, CheckDepth::Full)?;
    let profiles = contract.profiles.clone();
    let summary = Summary::Doctor {
        profiles,
        checked: diagnosis.checked,
        scanned: diagnosis.scanned,
        ignored: diagnosis.ignored,
    };
    Ok((diagnosis.faults, summary))
}

/// Gives the user each entry of the contract's trees that is someone else's, and changes nothing more than that needs.
///
/// It is safe to run as root while the user's processes change the trees.
pub fn fix(request: &FixRequest) -> Report {
    let FixRequest { options, dry_run, from_owners, keep_others } = request.clone();
    if let Err(error) = location::reject_box_operands(&options.paths) {
        return Report::failed("fix", error);
    }
    if fleet::is_wanted(&options) {
        return fleet::run(
            "fix",
            &options,
            &BoxTask::Fix { scope: fleet::scope(&options), dry_run, from_owners, keep_others },
        );
    }
    if !cfg!(target_os = "linux") {
        return Report::failed("fix", ErrorCode::Refused.error("`fix` repairs only Linux; name a box with --box"));
    }
    Session::run("fix", &options, ContractPurpose::Repair, |session| repair_here(session, request))
}

fn repair_here(session: &Session<'_>, request: &FixRequest) -> CommandOutcome {
    let examine = |contract: &Contract, depth| {
        // A root that may chown but not become the user has still done the repair, and the model can judge it.
        let diagnosis = session
            .check(contract, depth)
            .or_else(|_| examination::check_with_model(&session.check_request(contract, depth)))?;
        Ok(diagnosis.faults)
    };
    repair::repair(&session.view, &session.accounts, &session.loaded.contract, request, &examine)
}
