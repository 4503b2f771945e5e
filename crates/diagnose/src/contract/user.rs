//! Chooses the user that a command acts for.

use boxhome_fs::{Account, Accounts, Credentials, Environment, Error, ErrorCode, escape};

use super::file::ContractFile;

pub struct UserChoice {
    pub account: Account,
    /// Why this account was chosen. It completes "agent (uid 1002, …)".
    pub reason: &'static str,
}

/// Chooses the user. `flag` is the account that `--user` named, and `login` is the box's default account.
pub fn choose(
    flag: Option<Account>,
    file: &ContractFile,
    caller: &Credentials,
    login: Option<&Account>,
    environment: &Environment,
    accounts: &Accounts,
) -> Result<UserChoice, Error> {
    let listed = |user| accounts.account(user, accounts.by_uid(user));
    let sudo_user = environment.get("SUDO_USER").and_then(|name| accounts.by_name(name.to_str()?));
    let (mut account, reason) = if let Some(account) = flag {
        (account, "named by --user")
    } else if let Some(name) = &file.user {
        (accounts.find(&name.text).map_err(|error| name.error(error))?, "named by the contract")
    } else if !caller.uid.is_root() {
        (listed(caller.uid), if login.is_some() { "the box's own user" } else { "the caller" })
    } else if let Some(login) = login.filter(|login| !login.ids.uid.is_root()) {
        (login.clone(), "the box's own user")
    } else if let Some(user) = sudo_user.filter(|user| !user.uid.is_root()) {
        (accounts.account(user.uid, Some(user)), "from SUDO_USER")
    } else {
        match accounts.regular_users()[..] {
            [] => (listed(caller.uid), "as there is no regular account"),
            [user] => (accounts.account(user.uid, Some(user)), "the only regular account"),
            ref several => {
                let mut names: Vec<_> =
                    several.iter().take(20).map(|user| format!("{} (uid {})", escape(&user.name), user.uid)).collect();
                names.extend((several.len() > names.len()).then(|| "and more".into()));
                return Err(ErrorCode::AmbiguousUser.error(format!(
                    "several accounts could be the agent's: {}; name one with --user, or with `user` in \
                     /etc/boxhome.toml",
                    names.join(", ")
                )));
            }
        }
    };
    let same_login = login.filter(|login| (login.ids.uid, login.ids.gid) == (account.ids.uid, account.ids.gid));
    if account.ids.uid == caller.uid {
        // The kernel checks the groups of the process, and a runtime may have added to the account's.
        account.ids = caller.clone();
    } else if !caller.uid.is_root() {
        let (who, name) = (accounts.describe_uid(caller.uid), accounts.owner_name(caller.uid));
        let advice = match login {
            Some(_) => format!("the box was reached as {who}; reach it as root or as {account}"),
            None => format!("this is {who}; run it with sudo"),
        };
        let message = format!("only root can act for {account} ({reason}), and {advice}, or pass --user {name}");
        return Err(ErrorCode::Refused.error(message));
    } else if let Some(login) = same_login {
        account.ids = login.ids.clone();
    }
    Ok(UserChoice { account, reason })
}
