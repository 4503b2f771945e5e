//! What every command does before and after its own work.

use std::path::Path;

use boxhome_diagnose::checks::request::{Depth, Diagnosis, Examination};
use boxhome_diagnose::contract::{Loaded, Purpose, Setting};
use boxhome_diagnose::live_check as doctor;
use boxhome_diagnose::probe::confinement;
use boxhome_diagnose::trial::Confinement;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Account, Credentials, Environment, Error, ErrorCode, Fault, Live, text};
use boxhome_privileged::contract::Contract;
use boxhome_privileged::identity;
use boxhome_sys::startup;
use rustix::process::{Resource, getrlimit};

use super::remedy::Addressee;
use super::{program, worker};
use crate::model::report::{Report, Summary};
use crate::model::request::Options;
use crate::wire::errand::{Chosen, Verdict};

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

/// What a command's own work gives.
pub type Outcome = Result<(Vec<Fault>, Summary), Error>;

impl<'a> Session<'a> {
    pub fn run(
        command: &'static str,
        options: &'a Options,
        purpose: Purpose,
        work: impl FnOnce(&Self) -> Outcome,
    ) -> Report {
        match Self::open(options, purpose) {
            Ok(session) => Addressee::new(&session, None).report(command, session.verdict(work(&session))),
            Err(error) => Report::failed(command, error),
        }
    }

    fn open(options: &'a Options, purpose: Purpose) -> Result<Self, Error> {
        Self::open_with(options, purpose, |setting| setting.load(&options.selection(), environment_for(purpose)))
    }

    /// For a copy on this machine that has a user or a contract. The contract does not choose who writes.
    pub fn open_for_copy(options: &'a Options) -> Result<Self, Error> {
        Self::open_with(options, Purpose::Repair, |setting| {
            let user = options.user.clone().or_else(|| Some(setting.caller.uid.to_string()));
            setting.load(&Options { user, ..options.clone() }.selection(), environment_for(Purpose::Repair))
        })
    }

    /// For a command that reads no contract here, and does its part as the caller.
    pub fn plain(options: &'a Options) -> Result<Self, Error> {
        Self::open_with(options, Purpose::Repair, |Setting { accounts, caller, .. }| {
            let environment = environment_for(Purpose::Repair);
            let user = Account { ids: (*caller).clone(), ..accounts.account(caller.uid, accounts.by_uid(caller.uid)) };
            let contract = Contract::bare(user, environment.search_path(), environment.temporary());
            Ok(Loaded { contract, chosen_because: "the caller", file_for_root: None, notes: Vec::new(), environment })
        })
    }

    pub fn open_with(
        options: &'a Options,
        purpose: Purpose,
        load: impl FnOnce(&Setting<'_, Live>) -> Result<Loaded, Error>,
    ) -> Result<Self, Error> {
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
        if cfg!(target_os = "linux") && !Path::new("/proc/self/fd").exists() {
            return Err(ErrorCode::Io.because(
                "/proc is not mounted, and boxhome opens files through it; mount it with `mount -t proc proc /proc`",
            ));
        }
        let (view, caller) = (Live::new(), identity::current());
        #[cfg(target_os = "linux")]
        let accounts = Accounts::here()?;
        #[cfg(not(target_os = "linux"))]
        let accounts = Accounts::load(|path| path.ends_with("passwd").then(boxhome_sys::directory::own_passwd_line)?);
        let loaded = load(&Setting { view: &view, accounts: &accounts, caller: &caller, purpose })?;
        Ok(Self { options, view, accounts, caller, confinement: confinement::detect(), loaded })
    }

    pub fn chosen(&self) -> Chosen {
        Chosen {
            user: self.loaded.contract.user.clone(),
            because: self.loaded.chosen_because.into(),
            sandbox: self.confinement.sandbox.clone(),
            has_root: self.caller.uid.is_root(),
        }
    }

    /// Adds what was wrong with the contract, and leaves out what the contract ignores.
    pub fn verdict(&self, outcome: Outcome) -> Verdict {
        let ((faults, mut summary), error) = match outcome {
            Ok(done) => (done, None),
            Err(error) => ((Vec::new(), Summary::Nothing {}), Some(error)),
        };
        let is_hidden = |fault: &Fault| self.loaded.contract.ignores.iter().any(|rule| rule.hides(fault));
        let (hidden, faults): (Vec<_>, _) = self.loaded.notes.iter().cloned().chain(faults).partition(is_hidden);
        if let Summary::Doctor { ignored, .. } = &mut summary {
            *ignored += hidden.len() as u64;
        }
        Verdict { chosen: Some(self.chosen()), faults, summary, error }
    }

    /// The text of a contract on this machine, for a box.
    pub fn export_contract(&self, path: &Path) -> Result<(AbsPath, Vec<u8>), Error> {
        let setting =
            Setting { view: &self.view, accounts: &self.accounts, caller: &self.caller, purpose: Purpose::Repair };
        setting.export(path, &self.loaded.environment)
    }

    /// Makes this process the user, for good. It is for a helper, and only before that has started a thread.
    pub fn become_user(&self) -> Result<(), Error> {
        let user = &self.loaded.contract.user;
        if self.caller.uid == user.ids.uid {
            return Ok(());
        }
        let failed = |error| ErrorCode::WorkerFailed.because(format!("cannot act as {user}: {}", text::reason(&error)));
        identity::drop_to(user.ids.uid, user.ids.gid, &user.ids.groups).map_err(failed)
    }

    pub fn job(&self, contract: &Contract, depth: Depth) -> Examination {
        Examination { contract: contract.clone(), confinement: self.confinement.clone(), depth }
    }

    /// Checks a contract as its user: here if this process is that user, and else in a worker.
    pub fn examine(&self, contract: &Contract, depth: Depth) -> Result<Diagnosis, Error> {
        let job = self.job(contract, depth);
        match self.caller.uid == contract.user.ids.uid {
            true => doctor::examine(&job),
            false => worker::examine(&program::for_worker(self)?, job),
        }
    }
}

fn environment_for(purpose: Purpose) -> Environment {
    let environment = Environment::of_this_process();
    if purpose == Purpose::Repair { environment.physical() } else { environment }
}
