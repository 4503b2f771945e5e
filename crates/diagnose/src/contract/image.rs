//! Resolves the contract of an image as a runtime would start it, whoever the caller is.

use boxhome_fs::{AbsPath, Account, Accounts, Environment, Error, Uid, View};

use super::file::ContractFile;
use super::home::HomeResolver;
pub use super::home::XDG_VARIABLES;
use super::host_context::container_login;
use super::loader::ContractSources;
use super::profile_set::{self, ProfileSet};
use super::reader::{ContractReader, SYSTEM_FILE};
use super::{ContractLoader, ContractPurpose, LoadedContract, Selection, user};

/// A contract file on this machine. An audit changes nothing, so the file's owner and mode are not checked.
pub struct LocalContract(ContractFile);

impl LocalContract {
    /// Reads the file that `--config` names, or else `./boxhome.toml` if it exists.
    pub fn read(view: &impl View, options: &Selection, environment: &Environment) -> Result<Option<Self>, Error> {
        let reader = ContractReader { view, adversary: None };
        let default = environment.absolute("boxhome.toml".as_ref()).ok();
        let file = match &options.config {
            Some(path) => reader.read_named(&environment.absolute(path)?)?,
            None => reader.read_first(default.as_slice(), &mut Vec::new())?,
        };
        Ok(file.path.is_some().then_some(Self(file)))
    }
}

/// Returns `options` with the content of each profile that it names on this machine. Their owners are not checked.
pub fn with_local_profiles(
    view: &impl View,
    options: Selection,
    environment: &Environment,
) -> Result<Selection, Error> {
    let sent_profiles = profile_set::export(&ContractReader { view, adversary: None }, &options.profiles, environment)?;
    Ok(Selection { sent_profiles, ..options })
}

/// How a runtime starts the image.
pub struct ImageLaunch {
    /// The account that the image runs as, and the reason to report for it. An error is ignored if `--user` is given.
    pub login: Result<(Account, &'static str), Error>,
    pub environment: Environment,
    pub dir: AbsPath,
    /// Whether the image starts as root and then switches to the user, which resets `HOME`.
    pub resets_home: bool,
    /// The home that the runtime gives the user, whatever the image's passwd and variables say.
    pub home: Option<AbsPath>,
}

/// Resolves the image's contract. Also returns the path of the file that was used: `local`, or the image's own.
pub fn load(
    view: &impl View,
    accounts: &Accounts,
    options: &Selection,
    local: Option<LocalContract>,
    launch: ImageLaunch,
) -> Result<(LoadedContract, Option<AbsPath>), Error> {
    let is_local = local.is_some();
    let mut file = match local {
        Some(LocalContract(file)) => file,
        None => ContractReader { view, adversary: None }
            .read_first(&[AbsPath::root().join(SYSTEM_FILE)], &mut Vec::new())
            .map_err(|error| error.code.error(format!("in the image, {error}")))?,
    };
    let source = file.path.clone();
    if is_local {
        // A local contract belongs to the project, so its relative paths start at the image's working directory.
        file.path = Some(launch.dir.join("boxhome.toml"));
    }
    let reader = ContractReader { view, adversary: None };
    let profiles = ProfileSet::read(&reader, options, &file, &launch.environment, &mut Vec::new())
        .map_err(|error| error.code.error(format!("in the image, {error}")))?;
    let root = accounts.account(Uid::ROOT, accounts.by_uid(Uid::ROOT));
    let named = |spec: &str| accounts.find(spec).and_then(|_| container_login(accounts, spec, &[]));
    let flag = options.user.as_deref().map(named).transpose()?;
    let login = if flag.is_some() { None } else { Some(launch.login?) };
    let account = login.as_ref().map(|(account, _)| account);
    let mut choice = user::choose(flag, &file, &root.ids, account, &Environment::default(), accounts)?;
    if let Some((_, reason)) = login.filter(|(login, _)| file.user.is_none() && login.ids == choice.account.ids) {
        choice.reason = reason;
    }

    let has_own_home = launch.home.is_some();
    choice.account.home = launch.home.or(choice.account.home);

    let (user, mut environment) = (&choice.account, launch.environment.with_cwd(launch.dir));
    let is_reset = launch.resets_home && !user.ids.uid.is_root() && user.home.is_some();
    if is_reset || has_own_home || environment.get("HOME").is_none() {
        environment.unset("HOME");
        environment.set_if_unset("HOME", user.home.clone().unwrap_or_else(AbsPath::root).as_os_str());
    }
    let (resolver, mut faults) = (HomeResolver { view, accounts, user }, Vec::new());
    let home = resolver.effective_home(&mut environment, &mut faults);
    faults.extend(resolver.missing_account(home.as_ref()));
    let loader = ContractLoader { view, accounts, caller: &root.ids, purpose: ContractPurpose::Check };
    Ok((loader.build(options, ContractSources { file, profiles }, choice, home, environment, faults)?, source))
}
