//! The steps of `init` before the repair: choosing the command's user, and editing the account files to match.

mod account_edits;
mod account_files;
mod create_home;
mod home;
mod ids;
mod request;
mod stdio;
#[cfg(test)]
mod tests;

use std::path::Path;

use boxhome_fs::{
    AbsPath, Account, Accounts, Advice, Code, Credentials, Error, ErrorCode, Fault, Gid, LiveView, Uid, View, text,
};
use rustix::thread::CapabilitySet;

use self::account_edits::AccountEdits;
pub use self::account_edits::missing_proc_remedy;
pub use self::home::{HomeChooser, variables_into_roots_home};
pub use self::ids::WantedIds;
pub use self::request::InitRequest;
use crate::identity;

/// The state of the box when `init` starts.
pub struct InitContext<'a> {
    pub view: &'a LiveView,
    pub accounts: &'a Accounts,
    pub caller: &'a Credentials,
    pub wanted: &'a WantedIds,
}

/// The user that `init` runs the command as.
pub struct InitUser {
    /// The account, with the ids, the groups and the home that the command gets.
    pub user: Account,
    /// The account files as they are now, or would be had they been writable. `None` if they needed no change.
    pub accounts: Option<Accounts>,
}

impl InitContext<'_> {
    /// Runs root's steps before the repair. An error means that nothing was changed.
    pub fn as_root(&self, chosen: &Account, is_named: bool, warnings: &mut Vec<Fault>) -> Result<InitUser, Error> {
        let mut user = self.account_for(chosen, is_named)?;
        let listed = self.accounts.entry_of(&user);
        let is_in_one_group = user.ids != self.accounts.account(user.ids.uid, listed).ids;
        user.ids.uid = self.wanted.uid.unwrap_or(user.ids.uid);
        user.ids.gid = self.wanted.gid.unwrap_or(user.ids.gid);
        ids::check_mapped(&user)?;
        if let Some(missing) = identity::missing_capabilities(CapabilitySet::SETUID | CapabilitySet::SETGID) {
            return Err(ErrorCode::Refused.error(format!(
                "cannot become {user}: root lacks {missing}; start the box with --cap-add SETUID --cap-add SETGID, or \
                 with --user {}:{}. Nothing was changed",
                user.ids.uid, user.ids.gid
            )));
        }

        let edits = match listed {
            Some(listed) => AccountEdits::remapping(self.accounts, listed, self.wanted),
            None => {
                let name = account_edits::free_name(self.accounts, user.ids.uid);
                (user.home, user.name) = (Some(HomeChooser(self.accounts).for_new_account(&name)), Some(name));
                AccountEdits::adding(self.accounts, &user, None)
            }
        };
        let accounts = edits.apply(self.view, &user, warnings)?;
        let now = accounts.as_ref().unwrap_or(self.accounts);
        let login = now.account(user.ids.uid, now.entry_of(&user)).ids.groups;
        let own = if is_in_one_group { vec![user.ids.gid] } else { login };
        user.ids.groups = ids::mapped_groups(own.into_iter().chain(self.runtime_groups()));

        self.prepare_home_and_stdio(&user, warnings);
        Ok(InitUser { user, accounts })
    }

    /// Runs the steps that a caller other than root can. `intended` is the account that root would have chosen.
    pub fn unprivileged(&self, own: &Account, intended: Option<&Account>, warnings: &mut Vec<Fault>) -> InitUser {
        warnings.extend(self.wanted.mismatch_warning(own));
        let mut user = own.clone();
        let name = own.name.clone().unwrap_or_else(|| account_edits::free_name(self.accounts, own.ids.uid));
        let homes = HomeChooser(self.accounts);
        user.home = homes.for_unprivileged(own, intended).or_else(|| home::temporary_home(own, warnings));
        user.name = Some(name);
        if own.name.is_some() {
            return InitUser { user, accounts: None };
        }
        let template = intended.and_then(|intended| self.accounts.entry_of(intended));
        let accounts =
            AccountEdits::adding(self.accounts, &user, template).apply(self.view, &user, warnings).unwrap_or_default();
        InitUser { user, accounts }
    }

    /// Returns the account that is to get the wanted ids. If the chosen uid has no account, that is the one that an
    /// earlier boot gave the wanted uid to.
    fn account_for(&self, chosen: &Account, is_named: bool) -> Result<Account, Error> {
        let is_missing = !is_named && chosen.ids.uid.is_root() && self.accounts.regular_users().is_empty();
        match self.wanted.uid {
            Some(uid) if is_missing || (chosen.name.is_none() && !chosen.ids.uid.is_root()) => {
                let mut account = self.accounts.account(uid, self.accounts.by_uid(uid));
                if !is_missing && chosen.ids.gid.0 != chosen.ids.uid.0 {
                    (account.ids.gid, account.ids.groups) = (chosen.ids.gid, vec![chosen.ids.gid]);
                }
                Ok(account)
            }
            _ if chosen.ids.uid.is_root() => Err(ErrorCode::Refused.error(match is_missing {
                true => {
                    "this box has no regular account to run the command as; add one, or give a uid for a new one \
                     with --uid or PUID"
                }
                false => "init runs the command as an ordinary user, never as root; name one with --user",
            })),
            _ if chosen.name.is_none() => ids::check_unlisted(chosen.ids.uid).map(|()| chosen.clone()),
            _ => Ok(chosen.clone()),
        }
    }

    /// Returns the groups from `--group-add` or a pod's `fsGroup`, without those that root has from the group file.
    fn runtime_groups(&self) -> impl Iterator<Item = Gid> {
        let roots = self.accounts.account(Uid::ROOT, self.accounts.by_uid(Uid::ROOT)).ids;
        let map = self.view.id_map();
        let groups = self.caller.groups.iter().copied();
        groups.filter(move |&gid| gid.0 != 0 && !roots.is_in(gid) && !map.is_unmapped(gid.0))
    }

    fn prepare_home_and_stdio(&self, user: &Account, warnings: &mut Vec<Fault>) {
        let mut warn = |path: &AbsPath, what, error, remedy| {
            let missing = identity::missing_capabilities(CapabilitySet::CHOWN);
            let advice = Advice::for_root(missing.map_or(remedy, |missing| format!("start the box with {missing}")));
            warnings.push(Fault::warning(Code::ChangeFailed, path, what, text::error_reason(&error), advice));
        };
        if let Some(home) = user.home.as_ref().filter(|home| home::is_real(home) && !Path::exists(home))
            && let Err(error) = create_home::create_if_missing(self.view, self.accounts, home, &user.ids)
        {
            warn(home, format!("cannot make {home} for {user}"), error, "make it in the image, or mount it".into());
        }
        if let Err(error) = stdio::share_with(user.ids.uid) {
            let what = format!("{user} may be unable to open /dev/stdout");
            let remedy = "write to the open descriptor, as `>&1` does".into();
            warn(&AbsPath::root().join("dev/stdout"), what, error, remedy);
        }
    }
}
