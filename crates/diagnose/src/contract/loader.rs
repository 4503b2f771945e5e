//! Resolves flags, the contract file, profiles and the environment into one [`Contract`].

use std::path::{Path, PathBuf};

use boxhome_fs::access::{Adversary, Resolved};
use boxhome_fs::{AbsPath, Account, Accounts, Credentials, Environment, Error, Fault, FileKind, Globs, View};
use boxhome_privileged::contract::{Contract, IgnoreRule, Need, Origin, Role};

use super::file::{ContractFile, SpannedString};
use super::home::HomeResolver;
use super::host_context::HostContext;
use super::profile::{Profile, TemplateContext};
use super::profile_set::{self, ProfileSet};
use super::reader::{ContractReader, SYSTEM_FILE};
use super::selection::{Selection, SentProfile};
use super::user::{self, UserChoice};

/// What a contract is loaded for, which decides the inputs that are trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ContractPurpose {
    /// To check what tools will run into. `./boxhome.toml`, `HOME` and the tools' settings are used.
    Check,
    /// To change files. `./boxhome.toml`, `HOME` and the tools' settings are ignored.
    Repair,
}

/// Loads contracts for one caller from one file tree.
pub struct ContractLoader<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub caller: &'a Credentials,
    pub purpose: ContractPurpose,
}

/// A resolved contract, with what was learned while resolving it.
pub struct LoadedContract {
    pub contract: Contract,
    /// Why this user was chosen, such as "named by --user".
    pub user_reason: &'static str,
    /// The contract file, if it is not the system's and root would accept it through `--config`.
    pub file_for_root: Option<AbsPath>,
    /// The profiles that were considered. The contract names those that apply.
    pub profiles: ProfileSet,
    /// Problems with the contract file or the environment.
    pub faults: Vec<Fault>,
    /// The environment in which operands are resolved.
    pub environment: Environment,
}

/// The files that a contract is built from.
pub(super) struct ContractSources {
    pub file: ContractFile,
    pub profiles: ProfileSet,
}

impl LoadedContract {
    /// Returns the contract with its profiles' paths in `home`, where the user's tools look. Root repairs only the
    /// account's own home, so the result is for checks alone.
    pub fn contract_at_home(&self, view: &impl View, home: Option<AbsPath>) -> Contract {
        let mut contract = self.contract.clone();
        if home != contract.user.home {
            let temporary = &Need::new(contract.temporary.clone(), Role::Temporary, Origin::Account);
            let (environment, uid) = (&self.environment, contract.user.ids.uid);
            let context = TemplateContext { environment, home: home.as_ref(), temporary, uid, reads_settings: true };
            let profiles = self
                .profiles
                .candidates()
                .filter(|profile| self.contract.profiles.iter().any(|name| name == profile.label()));
            contract.needs.retain(|need| need.tool().is_none());
            contract.needs.extend(profiles.flat_map(|profile| profile.needs(view, &context)));
        }
        contract
    }
}

impl<V: View> ContractLoader<'_, V> {
    pub fn load(&self, options: &Selection, environment: Environment) -> Result<LoadedContract, Error> {
        self.load_for(None, options, environment)
    }

    /// Like [`Self::load`]. `host` is given when this is a box and the request came from a host.
    pub fn load_for(
        &self,
        host: Option<&HostContext>,
        options: &Selection,
        mut environment: Environment,
    ) -> Result<LoadedContract, Error> {
        let mut faults = Vec::new();
        validate_options(options)?;
        let flag = options.user.as_deref().map(|user| self.accounts.find(user)).transpose()?;
        let file = match host.and_then(|host| host.contract.as_ref()) {
            Some((path, text)) => ContractFile::parse_without_dir(path, text)?,
            None => self.read_file(options, flag.as_ref(), &environment, host.is_none(), &mut faults)?,
        };
        let profiles = ProfileSet::read(&self.reader(flag.as_ref()), options, &file, &environment, &mut faults)?;
        let login = host.map(|host| &host.login);
        let choice = user::choose(flag, &file, self.caller, login, &environment, self.accounts);
        let choice = choice.map_err(|mut error| {
            // A contract that was skipped as untrusted may have named the user, so mention it.
            error.message.extend(faults.iter().map(|fault| format!(" ({}: {})", fault.what, fault.why)));
            error
        })?;
        let user = &choice.account;

        let resolver = HomeResolver { view: self.view, accounts: self.accounts, user };
        let mut home_faults = Vec::new();
        let is_users_environment = login.map_or(self.caller.uid, |login| login.ids.uid) == user.ids.uid;
        if host.is_some() {
            let by_variable = environment.path("HOME").filter(|home| is_users_environment && home.parent().is_some());
            environment = environment.relative_to_home(user.home.clone().or(by_variable));
        }
        let home = match self.purpose == ContractPurpose::Check && is_users_environment {
            true => resolver.effective_home(&mut environment, &mut home_faults),
            false => user.home.clone(),
        };
        if is_whole(options) {
            faults.extend(home_faults.into_iter().chain(resolver.missing_account(home.as_ref())));
        }
        if !is_users_environment {
            let login_home = login.and_then(|login| login.home.as_ref());
            let login_home = login_home.filter(|home| home.parent().is_some() && user.home.as_ref() != Some(home));
            let is_in_login_home = |path: &AbsPath| login_home.is_some_and(|home| path.starts_with(home));
            environment.unset_paths(|path| resolver.is_in_root_home(path) || is_in_login_home(path));
        }
        if host.is_some() && resolver.is_left_over_home(&environment, is_users_environment) {
            environment.unset("HOME");
        }
        self.build(options, ContractSources { file, profiles }, choice, home, environment, faults)
    }

    /// Reads and checks the host's `--config`, to be sent to a box.
    pub fn export(&self, path: &Path, environment: &Environment) -> Result<(AbsPath, Vec<u8>), Error> {
        let path = environment.absolute(path)?;
        let text = self.reader(None).read_named_bytes(&path)?;
        ContractFile::parse(&path, &text).map(|_| (path, text))
    }

    /// Reads and checks the files among the host's `--profile` values, to be sent to a box.
    pub fn export_profiles(&self, words: &[String], environment: &Environment) -> Result<Vec<SentProfile>, Error> {
        profile_set::export(&self.reader(None), words, environment)
    }

    /// Builds the contract, once the user and the effective home are known.
    pub(super) fn build(
        &self,
        options: &Selection,
        ContractSources { file, profiles: mut set }: ContractSources,
        choice: UserChoice,
        home: Option<AbsPath>,
        environment: Environment,
        faults: Vec<Fault>,
    ) -> Result<LoadedContract, Error> {
        let (user, is_whole) = (choice.account, is_whole(options));
        let variable = environment.path("TMPDIR").map(|_| "TMPDIR".into());
        let temporary = Need { variable, ..Need::new(environment.temp_dir(), Role::Temporary, Origin::Account) };
        let (home, uid) = (home.as_ref(), user.ids.uid);
        let reads_settings = self.purpose == ContractPurpose::Check;
        let context = TemplateContext { environment: &environment, home, temporary: &temporary, uid, reads_settings };
        let search_path = environment.search_path();
        let mut profiles: Vec<_> = set
            .candidates()
            .map(|profile| (profile, profile.needs(self.view, &context)))
            .filter(|(profile, needs)| set.is_chosen() || self.is_in_use(profile, needs, &search_path))
            .collect();

        let resolve = |path: &SpannedString| file.resolve(path, home);
        let mut needs = Vec::from_iter(home.map(|home| Need::new(home.clone(), Role::Home, Origin::Account)));
        needs.push(temporary.clone());
        needs.extend(profiles.iter().flat_map(|(_, needs)| needs.iter().cloned()));
        for (paths, role) in [(&file.writable, Role::Writable), (&file.sqlite, Role::Databases)] {
            for path in paths {
                needs.push(Need::new(resolve(path)?, role, Origin::Contract));
            }
        }
        if !is_whole {
            needs = narrow_to_operands(self.view, needs, options, &environment)?;
            profiles
                .retain(|(profile, _)| needs.iter().filter_map(Need::tool).any(|tool| tool.profile == profile.label()));
        }
        let ignore = |(code, path): &(_, Option<SpannedString>)| {
            Ok(IgnoreRule { code: *code, path: path.as_ref().map(resolve).transpose()? })
        };
        let daemons = listed_profiles(file.daemons.as_deref()).filter(|profile| profile.daemon);
        let sandboxed = profiles.iter().find(|(profile, _)| profile.user_namespaces);
        let contract = Contract {
            is_whole,
            profiles: profiles.iter().map(|(profile, _)| profile.label().into()).collect(),
            needs,
            protected: file.protected(home)?,
            daemons: daemons.map(|profile| profile.name.into()).collect(),
            search_path,
            temporary: temporary.path.clone(),
            sandboxed_tool: sandboxed.map(|(profile, _)| profile.title.clone()),
            git: environment.git_settings(home),
            ignores: file.ignores.iter().map(ignore).collect::<Result<_, Error>>()?,
            excludes: options.exclude.clone(),
            user,
        };
        let is_for_root = |path: &AbsPath| {
            let adversary = self.adversary(Some(&contract.user)).0;
            path.as_os_str() != SYSTEM_FILE
                && Resolved::resolve(self.view, path).is_ok_and(|resolved| adversary.control(&resolved).is_none())
        };
        let file_for_root = file.path.clone().filter(is_for_root);
        set.named_files.iter_mut().for_each(|named| named.is_for_root = is_for_root(&named.path));
        Ok(LoadedContract { contract, user_reason: choice.reason, file_for_root, profiles: set, faults, environment })
    }

    /// Who must be unable to change a contract that root acts on, and a description for messages.
    fn adversary<'a>(&'a self, user: Option<&'a Account>) -> (Adversary<'a>, String) {
        let map = self.view.id_map();
        match user.filter(|user| !user.ids.uid.is_root()) {
            Some(user) => {
                (Adversary::InAnyGroup(user, self.accounts), format!("{user}, or a group that it may be given,"))
            }
            None => (Adversary::AnyoneButRoot(map), "someone other than root".into()),
        }
    }

    fn reader<'a>(&'a self, user: Option<&'a Account>) -> ContractReader<'a, V> {
        ContractReader { view: self.view, adversary: self.caller.uid.is_root().then(|| self.adversary(user)) }
    }

    fn read_file(
        &self,
        options: &Selection,
        flag: Option<&Account>,
        environment: &Environment,
        has_project: bool,
        faults: &mut Vec<Fault>,
    ) -> Result<ContractFile, Error> {
        if let Some(path) = &options.config {
            return self.reader(flag).read_named(&environment.absolute(path)?);
        }
        let uses_local = has_project && self.purpose == ContractPurpose::Check;
        let local = environment.absolute(Path::new("boxhome.toml")).ok().filter(|_| uses_local);
        let mut paths: Vec<_> = local.into_iter().chain(AbsPath::new(SYSTEM_FILE)).collect();
        paths.dedup();
        self.reader(flag).read_first(&paths, faults)
    }

    /// Whether the profile's tool is present: one of its paths exists, or its program is on `PATH`.
    fn is_in_use(&self, profile: &Profile, needs: &[Need], search_path: &[AbsPath]) -> bool {
        let resolve = |path: &AbsPath| Resolved::resolve(self.view, path).ok();
        let exists = |need: &Need| resolve(&need.path).is_some_and(|resolved| resolved.names_an_entry());
        let is_program = |path: AbsPath| resolve(&path).is_some_and(|resolved| resolved.is(FileKind::File));
        // A directory to execute in is shared with other tools, so it is no sign of this one.
        needs.iter().filter(|need| need.role != Role::Executable).any(exists)
            || search_path.iter().any(|dir| profile.programs.iter().any(|name| is_program(dir.join(name))))
    }
}

/// Fails if an `--exclude` glob is invalid.
pub fn validate_options(options: &Selection) -> Result<(), Error> {
    Globs::new(&options.exclude).map(drop)
}

/// The profiles in `list`, in their built-in order. Without a list, all profiles.
fn listed_profiles(list: Option<&[&Profile]>) -> impl Iterator<Item = &'static Profile> {
    Profile::all().iter().filter(move |profile| list.is_none_or(|list| list.iter().any(|one| one.name == profile.name)))
}

/// Whether the command covers the whole contract, because it has no operands.
fn is_whole(options: &Selection) -> bool {
    options.paths.is_empty() && options.sqlite.is_empty()
}

/// Returns a need for each operand, and the profiles' needs that lie inside the operands.
fn narrow_to_operands(
    view: &impl View,
    mut known: Vec<Need>,
    options: &Selection,
    environment: &Environment,
) -> Result<Vec<Need>, Error> {
    let operands = |paths: &[PathBuf], role| -> Result<Vec<_>, Error> {
        paths.iter().map(|path| Ok(Need::new(environment.absolute(path)?, role, Origin::Operand))).collect()
    };
    let (trees, databases) = (operands(&options.paths, Role::Writable)?, operands(&options.sqlite, Role::Databases)?);
    let physical = |path: &AbsPath| Resolved::resolve(view, path).map_or(path.clone(), |found| found.physical_path());
    let roots: Vec<_> = trees.iter().map(|tree| physical(&tree.path)).collect();
    let is_inside = |path: &AbsPath| {
        trees.iter().any(|tree| path.starts_with(&tree.path)) || roots.iter().any(|top| physical(path).starts_with(top))
    };
    known.retain(|need| need.tool().is_some() && need.role != Role::RenamedInto && is_inside(&need.path));
    Ok([trees, databases, known].concat())
}
