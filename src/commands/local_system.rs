//! What `init`, `exec` and `daemon` need to know of this machine and of their caller.

use std::ffi::OsString;

use boxhome_agents::daemon;
use boxhome_diagnose::contract::{ContractLoader, ContractPurpose, LoadedContract};
use boxhome_fs::{AbsPath, Account, Accounts, Credentials, Environment, Error, ErrorCode, LiveView, Uid};
use boxhome_privileged::identity;
use boxhome_privileged::init::HomeChooser;
use boxhome_sys::startup;

use crate::options::Options;

/// This box's accounts and the caller's credentials, without the costlier parts of a [`Session`].
pub struct LocalSystem {
    pub view: LiveView,
    pub accounts: Accounts,
    pub caller: Credentials,
}

impl LocalSystem {
    pub fn inspect() -> Result<Self, Error> {
        if startup::gained_privileges() {
            return Err(ErrorCode::Refused.error(
                "boxhome does not run setuid, setgid or with file capabilities, since it obeys its caller; remove them",
            ));
        }
        Ok(Self { view: LiveView::new(), accounts: Accounts::from_system()?, caller: identity::current() })
    }

    /// Loads the contract's user, daemons and rules. Detecting which tools are in use takes thousands of system calls,
    /// and is left to the repair.
    pub fn load(&self, caller: &Credentials, options: &Options) -> Result<LoadedContract, Error> {
        let mut options = options.clone();
        options.profiles.push(daemon::NAME.into());
        ContractLoader { view: &self.view, accounts: &self.accounts, caller, purpose: ContractPurpose::Repair }
            .load(&options.selection(), Environment::from_process().with_physical_cwd())
    }

    /// Returns `options` for a caller that is not root, which can only act for itself whichever user is named.
    pub fn for_caller(&self, options: &Options) -> Options {
        Options { user: Some(self.caller.uid.to_string()), ..options.clone() }
    }

    /// Returns the account that root would have chosen.
    pub fn intended_user(&self, options: &Options) -> Result<Option<Account>, Error> {
        if let Some(user) = &options.user {
            return self.accounts.find(user).map(Some);
        }
        let root = self.accounts.account(Uid::ROOT, None).ids;
        let chosen = self.load(&root, options).ok().map(|loaded| loaded.contract.user);
        Ok(chosen
            .filter(|user| !user.ids.uid.is_root())
            .or_else(|| HomeChooser(&self.accounts).intended_account(self.caller.uid)))
    }

    /// Returns the home that `init` gives a caller that is not root.
    pub fn own_home(&self, own: &Account, options: &Options) -> Result<Option<AbsPath>, Error> {
        Ok(HomeChooser(&self.accounts).for_unprivileged(own, self.intended_user(options)?.as_ref()))
    }
}

/// Returns the environment variables that name the user.
pub fn user_variables(user: &Account) -> Vec<(&'static str, OsString)> {
    let home = user.home.as_ref().map_or_else(|| "/".into(), |home| home.as_os_str().to_owned());
    let name = OsString::from(user.name.clone().unwrap_or_else(|| user.ids.uid.to_string()));
    vec![("HOME", home), ("USER", name.clone()), ("LOGNAME", name)]
}
