//! The contract of an image, resolved as a runtime would start it. The caller plays no part.

use crate::contract::Selection;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Account, Environment, Error, Uid, View};

use super::file::File;
use super::home::Homes;
pub use super::home::XDG_VARIABLES;
use super::source::{Reader, SYSTEM_FILE};
use super::visit::container_login;
use super::{Loaded, Purpose, Setting, user};

/// A contract on this machine. Nothing is changed on its word, so it does not matter who could have written it.
pub struct LocalContract(File);

impl LocalContract {
    /// `--config`, or else `./boxhome.toml` if there is one.
    pub fn read(view: &impl View, options: &Selection, environment: &Environment) -> Result<Option<Self>, Error> {
        let reader = Reader { view, adversary: None };
        let file = match &options.config {
            Some(path) => reader.named(&environment.absolute(path)?)?,
            None => reader.first(environment.absolute("boxhome.toml".as_ref()).ok().as_slice(), &mut Vec::new())?,
        };
        Ok(file.path.is_some().then_some(Self(file)))
    }
}

/// How the image is started.
pub struct Launch {
    /// Who it runs as, and the words for that choice. An error counts only where `--user` names no one.
    pub login: Result<(Account, &'static str), Error>,
    pub environment: Environment,
    pub folder: AbsPath,
    /// Whether root starts it and then becomes the user, which sets `HOME` anew.
    pub resets_home: bool,
}

/// Also gives the contract file that applied: a local one, or the image's own.
pub fn load(
    view: &impl View,
    accounts: &Accounts,
    options: &Selection,
    local: Option<LocalContract>,
    launch: Launch,
) -> Result<(Loaded, Option<AbsPath>), Error> {
    let (file, source) = match local {
        // It is the project's, so its relative paths start at the working folder.
        Some(LocalContract(file)) => {
            let source = file.path.clone();
            (File { path: Some(launch.folder.join("boxhome.toml")), ..file }, source)
        }
        None => {
            let reader = Reader { view, adversary: None };
            let file = reader.first(&[AbsPath::root().join(SYSTEM_FILE)], &mut Vec::new());
            let file = file.map_err(|error| error.code.because(format!("in the image, {error}")))?;
            let source = file.path.clone();
            (file, source)
        }
    };
    let root = accounts.account(Uid::ROOT, accounts.by_uid(Uid::ROOT));
    let named = |spec: &str| accounts.find(spec).and_then(|_| container_login(accounts, spec, &[]));
    let flag = options.user.as_deref().map(named).transpose()?;
    let login = if flag.is_some() { None } else { Some(launch.login?) };
    let account = login.as_ref().map(|(account, _)| account);
    let mut choice = user::choose(flag, &file, &root.ids, account, &Environment::default(), accounts)?;
    if let Some((_, because)) = login.filter(|(login, _)| file.user.is_none() && login.ids == choice.account.ids) {
        choice.because = because;
    }

    let (user, mut environment) = (&choice.account, launch.environment.in_folder(launch.folder));
    let is_reset = launch.resets_home && !user.ids.uid.is_root() && user.home.is_some();
    if is_reset || environment.get("HOME").is_none() {
        environment.unset("HOME");
        environment.set_if_unset("HOME", user.home.clone().unwrap_or_else(AbsPath::root).as_os_str());
    }
    let (homes, mut notes) = (Homes { view, accounts, user }, Vec::new());
    let home = homes.in_use(&mut environment, &mut notes);
    notes.extend(homes.missing_account(home.as_ref()));
    let setting = Setting { view, accounts, caller: &root.ids, purpose: Purpose::Check };
    Ok((setting.settle(options, &file, choice, home, environment, notes)?, source))
}
