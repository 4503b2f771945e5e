//! Contracts for requests from a host: what the host sends to the box, and what it resolves if no helper can run.

use boxhome_fs::{AbsPath, Account, Accounts, Credentials, Environment, Error, Gid};
use boxhome_privileged::contract::Protected;

use super::file::ContractFile;
use super::reader::SYSTEM_FILE;
use super::user;

/// What a host adds to a request so that the box can resolve its contract.
pub struct HostContext {
    /// The box's default account. The helper's environment belongs to this account.
    pub login: Account,
    /// The path on the host and the content of the file that `--config` named.
    pub contract: Option<(AbsPath, Vec<u8>)>,
}

/// The part of a contract that can be resolved from its text and the box's account files alone.
pub struct PartialContract {
    pub user: Account,
    pub reason: &'static str,
    pub protected: Vec<AbsPath>,
}

/// A container's user, as Docker and Podman resolve it.
pub fn container_login(accounts: &Accounts, user: &str, added_groups: &[String]) -> Result<Account, Error> {
    let mut login = accounts.find(if user.is_empty() { "0" } else { user })?;
    if login.name.is_none() && !user.contains(':') {
        (login.ids.gid, login.ids.groups) = (Gid(0), vec![Gid(0)]);
    }
    // Podman's `keep-groups` is not the name of a group.
    let added = added_groups.iter().filter_map(|group| accounts.find(&format!("0:{group}")).ok());
    login.ids.groups.extend(added.map(|member| member.ids.gid));
    login.ids.groups.dedup();
    Ok(login)
}

impl HostContext {
    /// Resolves the user and the protected paths on the host. `own_contract` is the box's `/etc/boxhome.toml`.
    pub fn partial_contract(
        &self,
        accounts: &Accounts,
        caller: &Credentials,
        flag: Option<&str>,
        own_contract: &[u8],
    ) -> Result<PartialContract, Error> {
        let file = match &self.contract {
            Some((path, text)) => ContractFile::parse_without_dir(path, text)?,
            None => ContractFile::parse_without_dir(&AbsPath::root().join(SYSTEM_FILE), own_contract)?,
        };
        let flag = flag.map(|user| accounts.find(user)).transpose()?;
        let choice = user::choose(flag, &file, caller, Some(&self.login), &Environment::default(), accounts)?;
        let paths = file.protected(choice.account.home.as_ref())?.into_iter().filter_map(|protected| match protected {
            Protected::Path(path) if !choice.account.ids.uid.is_root() => Some(path),
            _ => None,
        });
        Ok(PartialContract { protected: paths.collect(), user: choice.account, reason: choice.reason })
    }
}
