//! Decides which lines of the account files `init` changes.
//!
//! `passwd` changes last and every edit is idempotent, so the next boot completes a boot that was killed.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxhome_fs::access::resolve::is_resource_error;
use boxhome_fs::account::{FORMER_IDS_FILE, PasswdEntry};
use boxhome_fs::{AbsPath, Account, Accounts, Advice, Code, Error, Fault, Gid, LiveView, Uid, text};
use rustix::fs::Access;
use rustix::thread::CapabilitySet;

use super::account_files::{self, etc_path};
use super::ids::WantedIds;
use crate::{account_text, identity};

const DEFAULT_NAME: &str = "agent";

type TextEdit = Box<dyn Fn(&[u8]) -> Vec<u8>>;

/// Edits to the account files, in the order in which they are applied.
#[derive(Default)]
pub struct AccountEdits(Vec<(AbsPath, TextEdit)>);

/// Returns a name for a new account that no account has yet.
pub fn free_name(accounts: &Accounts, uid: Uid) -> String {
    let mut name = DEFAULT_NAME.to_owned();
    while accounts.by_name(&name).is_some() {
        name = format!("{}{uid}", if name == DEFAULT_NAME { "user" } else { &name });
    }
    name
}

impl AccountEdits {
    /// Returns the edits that give an existing account the wanted ids.
    pub fn remapping(accounts: &Accounts, user: &PasswdEntry, wanted: &WantedIds) -> Self {
        let mut edits = Self::default();
        let (name, uid, gid) = (user.name.clone(), wanted.uid.unwrap_or(user.uid), wanted.gid.unwrap_or(user.gid));
        let changes = (uid, gid) != (user.uid, user.gid);
        if changes {
            let line = format!("{name}:{}:{}", user.uid, user.gid);
            edits.push(FORMER_IDS_FILE, move |file| account_text::with_line(file, line.as_bytes()));
        }
        if wanted.gid.is_some() && !accounts.has_group(gid) {
            let is_shared = |own: Gid| accounts.users().iter().any(|other| other.gid == own && other.name != name);
            if accounts.gid_by_name(&name).is_some_and(|own| !is_shared(own)) {
                let name = name.clone();
                edits.push("group", move |file| account_text::with_group_id(file, &name, gid));
            } else {
                edits.add_group(accounts, &name, gid);
            }
        }
        let is_hidden = wanted.uid.is_some() && accounts.by_uid(uid).is_some_and(|first| first.name != name);
        if changes || is_hidden {
            edits.push("passwd", move |file| account_text::with_user_ids(file, &name, uid, gid));
        }
        edits
    }

    /// Returns the edits that add an account. Its password field is `*` and not the locked `!`, so that sshd and PAM
    /// accept it.
    pub fn adding(accounts: &Accounts, user: &Account, template: Option<&PasswdEntry>) -> Self {
        let mut edits = Self::default();
        let (name, ids) = (user.name.clone().unwrap_or_default(), &user.ids);
        // PAM refuses an `x` in passwd that has no entry in shadow.
        let password = if edits.add_if_writable("shadow", &name, "*:::::::") { "x" } else { "*" };
        if !accounts.has_group(ids.gid) {
            edits.add_group(accounts, &name, ids.gid);
        }
        let home = user.home.as_ref().map_or(&b"/"[..], |home| home.as_os_str().as_bytes());
        let shell = template.map_or(&b"/bin/sh"[..], |template| template.shell.as_bytes());
        let line = [format!("{name}:{password}:{}:{}:", ids.uid, ids.gid).as_bytes(), home, shell].join(&b':');
        edits.push("passwd", move |file| account_text::with_line(file, &line));
        edits
    }

    fn push(&mut self, file: &str, change: impl Fn(&[u8]) -> Vec<u8> + 'static) {
        self.0.push((etc_path(file), Box::new(change)));
    }

    fn add_group(&mut self, accounts: &Accounts, name: &str, gid: Gid) {
        let name = if accounts.gid_by_name(name).is_none() { name.to_owned() } else { format!("group{gid}") };
        self.add_if_writable("gshadow", &name, "!::");
        let line = format!("{name}:x:{gid}:");
        self.push("group", move |file| account_text::with_line(file, line.as_bytes()));
    }

    fn add_if_writable(&mut self, file: &str, name: &str, rest: &'static str) -> bool {
        let is_writable = rustix::fs::access(&*etc_path(file), Access::READ_OK | Access::WRITE_OK).is_ok();
        if is_writable {
            let name = name.to_owned();
            self.push(file, move |file| account_text::with_entry(file, &name, rest));
        }
        is_writable
    }

    /// Applies the edits, and returns the accounts as they are with all edits made, or `None` if there were no edits. A
    /// failed edit adds one warning. An error means that no edit was tried.
    pub fn apply(self, view: &LiveView, user: &Account, warnings: &mut Vec<Fault>) -> Result<Option<Accounts>, Error> {
        let Some((last, _)) = self.0.last() else { return Ok(None) };
        let edited = Accounts::from_system_with_edits(|path, text| self.edited(path, text))?;
        let failure = account_files::lock().map_or_else(|error| Some((last, error)), |_lock| self.write_files(view));
        warnings.extend(failure.map(|(file, error)| warning(file, &error, user)));
        Ok(Some(edited))
    }

    /// Returns the text of one account file after all of its edits.
    pub fn edited(&self, path: &AbsPath, text: Vec<u8>) -> Vec<u8> {
        self.0.iter().filter(|(file, _)| file == path).fold(text, |text, (_, change)| change(&text))
    }

    /// Writes each file, and returns the last failure that matters.
    fn write_files(&self, view: &LiveView) -> Option<(&AbsPath, io::Error)> {
        let mut failure = None;
        for (file, change) in &self.0 {
            let Err(error) = account_files::edit(view, file, change) else { continue };
            // Stop before passwd changes. After that no boot would retry the other files, and a new account would
            // inherit any password that is still listed under its name.
            if is_resource_error(&error) || file.ends_with("shadow") {
                return Some((file, error));
            }
            // The record of former ids is optional: no tool breaks without it.
            if !file.ends_with(FORMER_IDS_FILE) {
                failure = Some((file, error));
            }
        }
        failure
    }
}

/// Returns the remedy for any failure of root's steps if the box lacks `/proc`, which changes through handles need.
pub fn missing_proc_remedy() -> Option<&'static str> {
    (!Path::new("/proc/self").exists()).then_some("mount /proc, which boxhome needs for this")
}

fn warning(file: &AbsPath, error: &io::Error, user: &Account) -> Fault {
    let (uid, gid) = (user.ids.uid, user.ids.gid);
    let (id, effect) = match file.ends_with("passwd") || file.ends_with("shadow") {
        true => (format!("uid {uid}"), "ssh, sudo, git and Node.js may fail when they look it up"),
        false => (format!("gid {gid}"), "`id` and `ls` will show a number for it"),
    };
    let missing = identity::missing_capabilities(CapabilitySet::DAC_OVERRIDE)
        .filter(|_| error.kind() == io::ErrorKind::PermissionDenied);
    let remedy = match missing.filter(|_| identity::current().uid.is_root()) {
        Some(missing) => format!("start the box with {missing}"),
        None => {
            format!("give the image an account with the ids {uid}:{gid}, or start the box as root with /etc writable")
        }
    };
    let remedy = missing_proc_remedy().map_or(remedy, String::from);
    let what = format!("{id} could not be entered in {file} ({})", text::error_reason(error));
    Fault::warning(Code::NoAccount, file, what, effect.into(), Advice::for_root(remedy))
}
