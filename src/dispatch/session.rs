//! What every command does before and after its own work.

use std::cmp::Reverse;

use rustix::process::{Resource, getrlimit};

use super::remedy::Addressee;
use super::{program, worker};
use crate::access::trail;
use crate::account::{self, Accounts};
use crate::contract::environment::Environment;
use crate::contract::{Loaded, Purpose, Setting};
use crate::doctor;
use crate::model::contract::Contract;
use crate::model::error::{Error, ErrorCode};
use crate::model::fault::Fault;
use crate::model::id::Credentials;
use crate::model::report::{Report, Summary, User};
use crate::model::request::Options;
use crate::model::trial::Confinement;
use crate::probe::confinement;
use crate::process::identity;
use crate::sys::startup;
use crate::tree::live::Live;
use crate::wire::{Depth, Diagnosis, Examination};

/// With fewer, failures of its own would pass for faults of the box.
const LEAST_DESCRIPTORS: u64 = 16;

pub struct Session<'a> {
    pub options: &'a Options,
    pub view: Live,
    pub accounts: Accounts,
    pub caller: Credentials,
    pub confinement: Confinement,
    pub loaded: Loaded,
}

impl<'a> Session<'a> {
    pub fn run(
        command: &'static str,
        options: &'a Options,
        purpose: Purpose,
        work: impl FnOnce(&Self) -> Result<(Vec<Fault>, Summary), Error>,
    ) -> Report {
        let mut report = Report::new(command);
        if let Err(error) = Self::open(options, purpose).and_then(|session| session.fill(&mut report, work)) {
            report.fail(error);
        }
        report
    }

    fn open(options: &'a Options, purpose: Purpose) -> Result<Self, Error> {
        if startup::gained_privileges() {
            return Err(ErrorCode::Refused.because(
                "boxhome does not run setuid, setgid or with file capabilities, since it obeys its caller; remove \
                 them, and use sudo",
            ));
        }
        if let Some(limit) = getrlimit(Resource::Nofile).current.filter(|&limit| limit < LEAST_DESCRIPTORS) {
            return Err(ErrorCode::Io.because(format!(
                "only {limit} files may be open at once, and boxhome needs {LEAST_DESCRIPTORS}; raise the limit \
                 with `ulimit -n`"
            )));
        }
        let (view, caller) = (Live::new(), identity::current());
        let accounts = Accounts::load(|path| trail::read(&view, path, account::MOST_BYTES));
        let environment = Environment::of_this_process();
        let environment = if purpose == Purpose::Repair { environment.physical() } else { environment };
        let loaded =
            Setting { view: &view, accounts: &accounts, caller: &caller, purpose }.load(options, environment)?;
        Ok(Self { options, view, accounts, caller, confinement: confinement::detect(), loaded })
    }

    fn fill(
        &self,
        report: &mut Report,
        work: impl FnOnce(&Self) -> Result<(Vec<Fault>, Summary), Error>,
    ) -> Result<(), Error> {
        let contract = &self.loaded.contract;
        report.sandbox = self.confinement.sandbox.clone();
        report.user = Some(User {
            name: contract.user.name.clone(),
            uid: contract.user.ids.uid.0,
            gid: contract.user.ids.gid.0,
            home: contract.user.home.as_ref().map(|home| home.to_path_buf()),
            chosen_because: self.loaded.chosen_because,
        });
        let outcome = work(self);
        let (faults, summary) = outcome.as_ref().map_or((&[][..], None), |(faults, summary)| (faults, Some(summary)));
        let (hidden, mut shown): (Vec<_>, Vec<_>) = self
            .loaded
            .notes
            .iter()
            .chain(faults)
            .partition(|fault| contract.ignores.iter().any(|rule| rule.hides(fault)));
        shown.sort_by_key(|fault| Reverse(fault.severity));
        let addressee = Addressee::new(self);
        report.findings = shown.into_iter().map(|fault| addressee.finding(fault)).collect();
        report.ok = report.findings.iter().all(|finding| finding.severity < self.options.fail_on);
        report.summary = summary.cloned().unwrap_or(Summary::Nothing {});
        if let Summary::Doctor { ignored, .. } = &mut report.summary {
            *ignored += hidden.len() as u64;
        }
        outcome.map(drop)
    }

    pub fn job(&self, contract: &Contract, depth: Depth) -> Examination {
        Examination { contract: contract.clone(), confinement: self.confinement.clone(), depth }
    }

    /// Checks a contract as its user: here if this process is that user, and else in a worker.
    pub fn examine(&self, contract: &Contract, depth: Depth) -> Result<Diagnosis, Error> {
        let job = self.job(contract, depth);
        match self.caller.uid == contract.user.ids.uid {
            true => doctor::examine(&job),
            false => worker::examine(&program::for_worker(self)?, &job),
        }
    }
}
