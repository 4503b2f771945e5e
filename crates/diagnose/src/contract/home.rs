//! Works out which home the user's tools will use when `HOME` and /etc/passwd disagree or are missing.

use boxhome_fs::access::{Denial, Operation, Resolved, Subject};
use boxhome_fs::{AbsPath, Account, Accounts, Advice, Code, Environment, Fault, Severity, View, quote};

pub const XDG_VARIABLES: [&str; 4] = ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"];

/// Compares one user's environment with the account files.
pub struct HomeResolver<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub user: &'a Account,
}

impl<V: View> HomeResolver<'_, V> {
    /// Whether `path` is in root's home, although the user is not root and does not live there.
    pub fn is_in_root_home(&self, path: &AbsPath) -> bool {
        let is_own = self.user.home.as_ref().is_some_and(|home| home.parent().is_some() && path.starts_with(home));
        !self.user.ids.uid.is_root() && !is_own && self.accounts.is_in_roots_home(path)
    }

    /// Returns the home that tools will write to when the user runs them in `environment`.
    ///
    /// A variable that is clearly left over from root is added to `faults`. It is then treated as if it were correct,
    /// so that it causes no further findings.
    pub fn effective_home(&self, environment: &mut Environment, faults: &mut Vec<Fault>) -> Option<AbsPath> {
        let user = self.user;
        for name in XDG_VARIABLES {
            if let Some(path) = environment.path(name).filter(|path| self.is_in_root_home(path)) {
                let what = format!("{name} is {path}");
                let why = format!("that is in root's home, and this is {user}");
                let advice = Advice::for_user(format!("unset {name}, or point it into the home of {user}"));
                let fault = Fault::warning(Code::HomeMismatch, &path, what, why, advice);
                faults.push(fault.with_severity(self.severity(&path)));
                environment.unset(name);
            }
        }
        let set_home = |home: &AbsPath| {
            Advice::for_user(format!("set HOME={} wherever the agent is started", quote(home.as_os_str())))
        };
        match (environment.path("HOME"), &user.home) {
            (None, Some(listed)) => {
                let why = format!("some tools will find {listed} in /etc/passwd, and others, such as Go, will fail");
                let what = "HOME is not set".into();
                faults.push(Fault::warning(Code::ImplicitHome, listed, what, why, set_home(listed)));
                Some(listed.clone())
            }
            (Some(set), Some(listed)) if self.physical(&set) != self.physical(listed) => {
                let severity = self.severity(&set);
                let what = format!("HOME is {set}, but the home of {user} is {listed}");
                let why = match severity {
                    Severity::Error => format!("tools go by HOME, and {user} cannot write there"),
                    _ => "most tools go by HOME, but ssh and others go by /etc/passwd".into(),
                };
                let fault = Fault::warning(Code::HomeMismatch, &set, what, why, set_home(listed));
                faults.push(fault.with_severity(severity));
                Some(if severity == Severity::Error { listed.clone() } else { set })
            }
            (set, Some(_)) => set,
            // Container runtimes set HOME=/ for a uid that is not in /etc/passwd.
            (set, None) => set.filter(|set| set.parent().is_some() && !self.is_in_root_home(set)),
        }
    }

    /// Whether `HOME` belongs to the login through which a box was entered, and is not the one that the agent gets.
    pub fn is_left_over_home(&self, environment: &Environment, is_users_environment: bool) -> bool {
        let is_foreign = |home: &AbsPath| !is_users_environment && self.severity(home) == Severity::Error;
        self.user.home.is_some()
            && environment.path("HOME").is_some_and(|home| self.is_in_root_home(&home) || is_foreign(&home))
    }

    /// Returns a fault if the user has no passwd entry, or no home.
    pub fn missing_account(&self, home: Option<&AbsPath>) -> Option<Fault> {
        let (uid, passwd) = (self.user.ids.uid, AbsPath::root().join("etc/passwd"));
        let unlisted = format!("uid {uid} is not in /etc/passwd");
        let no_home = format!("{} has no home in /etc/passwd", self.user);
        let (what, why) = match (&self.user.name, home) {
            (Some(_), Some(_)) => return None,
            (Some(_), None) => (no_home, "tools have nowhere to keep their state"),
            (None, Some(_)) => (unlisted, "ssh, git and Node.js fail when they look it up"),
            (None, None) => (unlisted, "it has no name, and no home for tools to keep their state in"),
        };
        let severity = if home.is_none() { Severity::Error } else { Severity::Warning };
        let advice = Advice::for_root(format!(
            "give it an account with a home, as with `useradd --uid {uid} --create-home NAME`; or start the box as \
             a user that it has"
        ));
        Some(Fault::warning(Code::NoAccount, &passwd, what, why.into(), advice).with_severity(severity))
    }

    fn physical(&self, path: &AbsPath) -> Option<AbsPath> {
        Resolved::resolve(self.view, path).ok().map(|resolved| resolved.physical_path())
    }

    /// Returns `Error` if `path` belongs to someone else. Its other problems are left to the checks.
    fn severity(&self, path: &AbsPath) -> Severity {
        let subject = Subject { ids: &self.user.ids, map: self.view.id_map() };
        let Ok(resolved) = Resolved::resolve(self.view, path) else { return Severity::Warning };
        let is_foreign = match subject.check(&resolved, Operation::Create) {
            Err(blocked) if blocked.denial == Denial::ReadOnly => !subject.acts_as_owner(&resolved.last().inode),
            result => result.is_err_and(|blocked| blocked.denial == Denial::OtherOwner),
        };
        if is_foreign { Severity::Error } else { Severity::Warning }
    }
}
