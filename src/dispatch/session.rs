//! What every command does before and after its own work.

use std::path::Path;

use boxhome_diagnose::checks::request::{CheckDepth, CheckRequest, Diagnosis};
use boxhome_diagnose::contract::{ContractLoader, ContractPurpose, LoadedContract};
use boxhome_diagnose::live_check as doctor;
use boxhome_diagnose::probe::confinement;
use boxhome_diagnose::prober::Confinement;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Account, Credentials, Environment, Error, ErrorCode, Fault, LiveView, text};
use boxhome_privileged::contract::Contract;
use boxhome_privileged::identity;
use boxhome_sys::startup;
use rustix::process::{Resource, getrlimit};

use super::remedy::ReportBuilder;
use super::{program, worker};
use crate::model::report::{Report, Summary};
use crate::model::request::Options;
use crate::wire::errand::{ChosenUser, CommandResult};

/// With fewer, failures of its own would pass for faults of the box.
const MIN_DESCRIPTORS: u64 = 16;

pub struct Session<'a> {
    pub options: &'a Options,
    pub view: LiveView,
    pub accounts: Accounts,
    pub caller: Credentials,
    pub confinement: Confinement,
    pub loaded: LoadedContract,
}

/// What a command's own work gives.
pub type CommandOutcome = Result<(Vec<Fault>, Summary), Error>;

impl<'a> Session<'a> {
    pub fn run(
        command: &'static str,
        options: &'a Options,
        purpose: ContractPurpose,
        work: impl FnOnce(&Self) -> CommandOutcome,
    ) -> Report {
        match Self::open(options, purpose) {
            Ok(session) => ReportBuilder::new(&session, None).report(command, session.result(work(&session))),
            Err(error) => Report::failed(command, error),
        }
    }

    fn open(options: &'a Options, purpose: ContractPurpose) -> Result<Self, Error> {
        Self::open_with(options, purpose, |setting| setting.load(&options.selection(), environment_for(purpose)))
    }

    /// For a copy on this machine that has a user or a contract. The contract does not choose who writes.
    pub fn open_for_copy(options: &'a Options) -> Result<Self, Error> {
        Self::open_with(options, ContractPurpose::Repair, |setting| {
            let user = options.user.clone().or_else(|| Some(setting.caller.uid.to_string()));
            setting.load(&Options { user, ..options.clone() }.selection(), environment_for(ContractPurpose::Repair))
        })
    }

    /// For a command that reads no contract here, and does its part as the caller.
    pub fn without_contract(options: &'a Options) -> Result<Self, Error> {
        Self::open_with(options, ContractPurpose::Repair, |ContractLoader { accounts, caller, .. }| {
            let environment = environment_for(ContractPurpose::Repair);
            let user = Account { ids: (*caller).clone(), ..accounts.account(caller.uid, accounts.by_uid(caller.uid)) };
            let contract = Contract::empty(user, environment.search_path(), environment.temp_dir());
            Ok(LoadedContract {
                contract,
                user_reason: "the caller",
                file_for_root: None,
                faults: Vec::new(),
                environment,
            })
        })
    }

    pub fn open_with(
        options: &'a Options,
        purpose: ContractPurpose,
        load: impl FnOnce(&ContractLoader<'_, LiveView>) -> Result<LoadedContract, Error>,
    ) -> Result<Self, Error> {
        if startup::gained_privileges() {
            return Err(ErrorCode::Refused.error(
                "boxhome does not run setuid, setgid or with file capabilities, since it obeys its caller; remove \
                 them, and use sudo",
            ));
        }
        if let Some(limit) = getrlimit(Resource::Nofile).current.filter(|&limit| limit < MIN_DESCRIPTORS) {
            return Err(ErrorCode::Io.error(format!(
                "only {limit} files may be open at once, and boxhome needs {MIN_DESCRIPTORS}; raise the limit \
                 with `ulimit -n`"
            )));
        }
        if cfg!(target_os = "linux") && !Path::new("/proc/self/fd").exists() {
            return Err(ErrorCode::Io.error(
                "/proc is not mounted, and boxhome opens files through it; mount it with `mount -t proc proc /proc`",
            ));
        }
        let (view, caller) = (LiveView::new(), identity::current());
        #[cfg(target_os = "linux")]
        let accounts = Accounts::from_system()?;
        #[cfg(not(target_os = "linux"))]
        let accounts =
            Accounts::load(|path| path.ends_with("passwd").then(boxhome_sys::macos_account::own_passwd_line)?);
        let loaded = load(&ContractLoader { view: &view, accounts: &accounts, caller: &caller, purpose })?;
        Ok(Self { options, view, accounts, caller, confinement: confinement::detect(), loaded })
    }

    pub fn chosen_user(&self) -> ChosenUser {
        ChosenUser {
            user: self.loaded.contract.user.clone(),
            because: self.loaded.user_reason.into(),
            sandbox: self.confinement.sandbox.clone(),
            has_root: self.caller.uid.is_root(),
        }
    }

    /// Adds what was wrong with the contract, and leaves out what the contract ignores.
    pub fn result(&self, outcome: CommandOutcome) -> CommandResult {
        let ((faults, mut summary), error) = match outcome {
            Ok(done) => (done, None),
            Err(error) => ((Vec::new(), Summary::Nothing {}), Some(error)),
        };
        let is_hidden = |fault: &Fault| self.loaded.contract.ignores.iter().any(|rule| rule.hides(fault));
        let (hidden, faults): (Vec<_>, _) = self.loaded.faults.iter().cloned().chain(faults).partition(is_hidden);
        if let Summary::Doctor { ignored, .. } = &mut summary {
            *ignored += hidden.len() as u64;
        }
        CommandResult { chosen: Some(self.chosen_user()), faults, summary, error }
    }

    /// The text of a contract on this machine, for a box.
    pub fn export_contract(&self, path: &Path) -> Result<(AbsPath, Vec<u8>), Error> {
        let setting = ContractLoader {
            view: &self.view,
            accounts: &self.accounts,
            caller: &self.caller,
            purpose: ContractPurpose::Repair,
        };
        setting.export(path, &self.loaded.environment)
    }

    /// Makes this process the user, for good. It is for a helper, and only before that has started a thread.
    pub fn become_user(&self) -> Result<(), Error> {
        let user = &self.loaded.contract.user;
        if self.caller.uid == user.ids.uid {
            return Ok(());
        }
        let failed =
            |error| ErrorCode::WorkerFailed.error(format!("cannot act as {user}: {}", text::error_reason(&error)));
        identity::drop_to(user.ids.uid, user.ids.gid, &user.ids.groups).map_err(failed)
    }

    pub fn check_request(&self, contract: &Contract, depth: CheckDepth) -> CheckRequest {
        CheckRequest { contract: contract.clone(), confinement: self.confinement.clone(), depth }
    }

    /// Checks a contract as its user: here if this process is that user, and else in a worker.
    pub fn check(&self, contract: &Contract, depth: CheckDepth) -> Result<Diagnosis, Error> {
        let check_request = self.check_request(contract, depth);
        match self.caller.uid == contract.user.ids.uid {
            true => doctor::check_with_probes(&check_request),
            false => worker::check(&program::for_worker(self)?, check_request),
        }
    }
}

fn environment_for(purpose: ContractPurpose) -> Environment {
    let environment = Environment::from_process();
    if purpose == ContractPurpose::Repair { environment.with_physical_cwd() } else { environment }
}
