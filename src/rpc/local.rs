//! Running a command on this machine.

use boxhome_diagnose::contract::ContractPurpose;

use super::report_builder::ReportBuilder;
use super::session::{CommandOutcome, Session};
use crate::options::Options;
use crate::report::Report;

/// Loads the contract, does `work`, and returns the report.
pub fn run(
    command: &'static str,
    options: &Options,
    purpose: ContractPurpose,
    work: impl FnOnce(&Session<'_>) -> CommandOutcome,
) -> Report {
    match Session::open(options, purpose) {
        Ok(session) => ReportBuilder::new(&session, None).report(command, session.result(work(&session))),
        Err(error) => Report::failed(command, error),
    }
}
