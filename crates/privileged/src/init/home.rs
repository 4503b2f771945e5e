//! Chooses `HOME` where passwd does not settle it, and finds the variables that still point into root's home.

use std::env;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};

use boxhome_fs::account::PasswdEntry;
use boxhome_fs::{AbsPath, Account, Accounts, Advice, Code, Fault, Uid};
use rustix::fs::Access;

/// Variables that only say where the shell is or was, or that `init` sets itself.
const IGNORED_VARIABLES: [&str; 6] = ["HOME", "PATH", "PWD", "OLDPWD", "SUDO_HOME", "_"];

pub struct HomeChooser<'a>(pub &'a Accounts);

/// Whether a path is a real home, and not a placeholder that a runtime or a distribution writes for "none".
pub fn is_real(home: &AbsPath) -> bool {
    home.parent().is_some() && home.as_os_str() != "/nonexistent"
}

fn is_writable(home: &AbsPath) -> bool {
    rustix::fs::access(home.as_os_str(), Access::WRITE_OK).is_ok()
}

impl HomeChooser<'_> {
    /// Returns the home for an account that root adds: `HOME`, if the image set one that is no other account's.
    pub fn for_new_account(&self, name: &str) -> AbsPath {
        let is_taken = |home: &AbsPath| {
            let mut others = self.0.users().iter().filter(|user| user.is_regular()).flat_map(|user| &user.home);
            others.any(|other| is_real(other) && home.starts_with(other))
        };
        self.home_variable().filter(|home| !is_taken(home)).unwrap_or_else(|| AbsPath::root().join("home").join(name))
    }

    /// Returns the home for a caller that is not root. `intended` is the account that the image was built for.
    ///
    /// A runtime that is given an unknown uid sets `HOME` to `/`, or adds an account whose home is the working
    /// directory.
    pub fn for_unprivileged(&self, own: &Account, intended: Option<&Account>) -> Option<AbsPath> {
        let home_of = |account: &Account| account.home.clone().filter(|home| self.is_usable(home));
        let (set, listed, intended) = (self.home_variable(), home_of(own), intended.and_then(home_of));
        let chosen = set.iter().filter(|&set| Some(set) != listed.as_ref());
        chosen.chain(&intended).find(|home| is_writable(home)).cloned().or(listed).or(set).or(intended)
    }

    /// Returns the account that a caller without a home of its own replaces: the only other account, or the only one
    /// whose home the caller can write.
    pub fn intended_account(&self, caller: Uid) -> Option<Account> {
        let is_own = |home: &AbsPath| fs::metadata(home).is_ok_and(|found| found.uid() == caller.0);
        let is_at_home = |own: &PasswdEntry| own.name != caller.to_string() && own.home.as_ref().is_some_and(is_own);
        let mut others = self.0.regular_users();
        others.retain(|user| user.uid != caller);
        if others.len() > 1 {
            others.retain(|user| user.home.as_ref().is_some_and(is_writable));
        }
        match others[..] {
            [only] if !self.0.by_uid(caller).is_some_and(is_at_home) => Some(self.0.account(only.uid, Some(only))),
            _ => None,
        }
    }

    fn home_variable(&self) -> Option<AbsPath> {
        env::var_os("HOME").and_then(AbsPath::new).filter(|home| self.is_usable(home))
    }

    /// Whether a path can be the home. It may go into passwd, where a colon or a newline would start another field.
    fn is_usable(&self, home: &AbsPath) -> bool {
        let is_one_field = !home.as_os_str().as_bytes().iter().any(|&byte| byte == b':' || byte.is_ascii_control());
        is_real(home) && is_one_field && !self.0.is_in_roots_home(home)
    }
}

/// Creates a home in `/tmp` for a caller that has no other, and warns about it.
pub fn temporary_home(user: &Account, warnings: &mut Vec<Fault>) -> Option<AbsPath> {
    let home = AbsPath::root().join(format!("tmp/home-{}", user.ids.uid));
    // The directory may exist already. Only its owner matters, which is checked next.
    #[expect(clippy::disallowed_methods, reason = "only a caller that is not root gets here")]
    let _ = DirBuilder::new().mode(0o700).create(&home);
    let is_own = fs::symlink_metadata(&home).is_ok_and(|found| found.is_dir() && found.uid() == user.ids.uid.0);
    let why = match is_own {
        true => format!("HOME is {home}, which will not outlast the box"),
        false => "tools have nowhere to keep their state".into(),
    };
    let advice = Advice::for_user("set HOME to a directory that it can write, or name the image's account with --user");
    warnings.push(Fault::warning(Code::ImplicitHome, &home, format!("{user} has no home"), why, advice));
    is_own.then_some(home)
}

/// Returns the environment variables whose paths are in root's home and not in the user's.
pub fn variables_into_roots_home(accounts: &Accounts, user: &Account) -> Vec<(OsString, AbsPath)> {
    let is_own = |path: &AbsPath| user.home.as_ref().is_some_and(|home| is_real(home) && path.starts_with(home));
    env::vars_os()
        .filter(|(name, _)| !IGNORED_VARIABLES.iter().any(|ignored| name == ignored))
        .filter_map(|(name, value)| Some((name, AbsPath::new(value)?)))
        .filter(|(_, path)| accounts.is_in_roots_home(path) && !is_own(path))
        .collect()
}
