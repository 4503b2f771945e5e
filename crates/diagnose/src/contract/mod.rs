//! Resolves flags, the contract file, profiles and the environment into one [`Contract`].

pub mod file;
mod home;
pub mod image;
pub mod profile;
mod selection;
mod source;
mod user;
pub mod visit;

use std::path::{Path, PathBuf};

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::trail::Reached;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Account, Credentials, Environment, Error, ErrorCode, Fault, Globs, Kind, View};
use boxhome_privileged::contract::{Contract, Ignore, Need, Origin, Role};

use self::file::{File, Placed};
use self::home::Homes;
use self::profile::{Places, Profile};
pub use self::selection::Selection;
use self::source::{Reader, SYSTEM_FILE};
use self::user::Choice;
use self::visit::Visit;

/// What a contract is loaded for, which decides the inputs that are trusted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To check what tools will run into. `./boxhome.toml` and `HOME` are used.
    Check,
    /// To change files. `./boxhome.toml` and `HOME` are ignored.
    Repair,
}

/// Loads contracts for one caller from one file tree.
pub struct Setting<'a, V> {
    pub view: &'a V,
    pub accounts: &'a Accounts,
    pub caller: &'a Credentials,
    pub purpose: Purpose,
}

/// A resolved contract, with what was learned while resolving it.
pub struct Loaded {
    pub contract: Contract,
    /// Why this user was chosen, such as "named by --user".
    pub chosen_because: &'static str,
    /// The contract file, if it is not the system's and root would accept it through `--config`.
    pub file_for_root: Option<AbsPath>,
    /// Problems with the contract file or the environment.
    pub notes: Vec<Fault>,
    /// The environment in which operands are resolved.
    pub environment: Environment,
}

impl<V: View> Setting<'_, V> {
    pub fn load(&self, options: &Selection, environment: Environment) -> Result<Loaded, Error> {
        self.load_for(None, options, environment)
    }

    /// Like [`Self::load`]. `host_context` is given when this is a box and the request came from a host.
    pub fn load_for(
        &self,
        visit: Option<&Visit>,
        options: &Selection,
        mut environment: Environment,
    ) -> Result<Loaded, Error> {
        let mut notes = Vec::new();
        check(options)?;
        let flag = options.user.as_deref().map(|user| self.accounts.find(user)).transpose()?;
        let file = match visit.and_then(|visit| visit.contract.as_ref()) {
            Some((path, text)) => File::parse_foreign(path, text)?,
            None => self.file(options, flag.as_ref(), &environment, visit.is_none(), &mut notes)?,
        };
        let login = visit.map(|visit| &visit.login);
        let choice =
            user::choose(flag, &file, self.caller, login, &environment, self.accounts).map_err(|mut error| {
                // A contract that was skipped as untrusted may have named the user, so mention it.
                error.message.extend(notes.iter().map(|note| format!(" ({}: {})", note.what, note.why)));
                error
            })?;
        let user = &choice.account;

        let homes = Homes { view: self.view, accounts: self.accounts, user };
        let mut about_home = Vec::new();
        let is_users_environment = login.map_or(self.caller.uid, |login| login.ids.uid) == user.ids.uid;
        if visit.is_some() {
            let by_variable = environment.path("HOME").filter(|home| is_users_environment && home.parent().is_some());
            environment = environment.at_home(user.home.clone().or(by_variable));
        }
        let home = match self.purpose == Purpose::Check && is_users_environment {
            true => homes.in_use(&mut environment, &mut about_home),
            false => user.home.clone(),
        };
        if is_whole(options) {
            notes.extend(about_home.into_iter().chain(homes.missing_account(home.as_ref())));
        }
        if !is_users_environment {
            let logins_home = login
                .and_then(|login| login.home.as_ref())
                .filter(|home| home.parent().is_some() && user.home.as_ref() != Some(home));
            environment
                .unset_paths(|path| homes.is_roots(path) || logins_home.is_some_and(|home| path.starts_with(home)));
        }
        self.settle(options, &file, choice, home, environment, notes)
    }

    /// Builds the contract, once the user and the effective home are known.
    fn settle(
        &self,
        options: &Selection,
        file: &File,
        choice: Choice,
        home: Option<AbsPath>,
        environment: Environment,
        notes: Vec<Fault>,
    ) -> Result<Loaded, Error> {
        let (user, named, is_whole) = (choice.account, named_profiles(options)?, is_whole(options));
        let variable = environment.path("TMPDIR").map(|_| "TMPDIR".into());
        let temporary = Need { variable, ..Need::new(environment.temporary(), Role::Temporary, Origin::Account) };
        let places =
            Places { environment: &environment, home: home.as_ref(), temporary: &temporary, uid: user.ids.uid };
        let search_path = environment.search_path();
        let chosen = Some(named).filter(|named| !named.is_empty()).or_else(|| file.profiles.clone());
        let mut profiles: Vec<_> = Profile::all()
            .iter()
            .filter(|profile| chosen.as_ref().is_none_or(|all| all.iter().any(|one| one.name == profile.name)))
            .map(|profile| (profile, profile.needs(self.view, &places)))
            .filter(|(profile, needs)| chosen.is_some() || self.is_in_use(profile, needs, &search_path))
            .collect();

        let resolve = |path: &Placed| file.resolve(path, home.as_ref());
        let mut needs: Vec<_> = home.iter().map(|home| Need::new(home.clone(), Role::Home, Origin::Account)).collect();
        needs.push(temporary.clone());
        needs.extend(profiles.iter().flat_map(|(_, needs)| needs.iter().cloned()));
        for (paths, role) in [(&file.writable, Role::Writable), (&file.sqlite, Role::Databases)] {
            for path in paths {
                needs.push(Need::new(resolve(path)?, role, Origin::Contract));
            }
        }
        if !is_whole {
            needs = narrow(self.view, needs, options, &environment)?;
            profiles
                .retain(|(profile, _)| needs.iter().filter_map(Need::tool).any(|tool| tool.profile == profile.name));
        }
        let ignore = |(code, path): &(_, Option<Placed>)| {
            Ok(Ignore { code: *code, path: path.as_ref().map(resolve).transpose()? })
        };
        let contract = Contract {
            is_whole,
            profiles: profiles.iter().map(|(profile, _)| profile.name.into()).collect(),
            needs,
            protected: file.protected(home.as_ref())?,
            daemons: Profile::all()
                .iter()
                .filter(|profile| profile.daemon)
                .filter(|profile| {
                    file.daemons.as_ref().is_none_or(|all| all.iter().any(|one| one.name == profile.name))
                })
                .map(|profile| profile.name.into())
                .collect(),
            search_path,
            temporary: temporary.path.clone(),
            sandboxed_tool: profiles
                .iter()
                .find(|(profile, _)| profile.user_namespaces)
                .map(|(profile, _)| profile.title.clone()),
            git: environment.git_settings(home.as_ref()),
            ignores: file.ignores.iter().map(ignore).collect::<Result<_, Error>>()?,
            excludes: options.exclude.clone(),
            user,
        };
        let is_for_root = |path: &AbsPath| {
            let adversary = self.adversary(Some(&contract.user)).0;
            path.as_os_str() != SYSTEM_FILE
                && Reached::resolve(self.view, path).is_ok_and(|trail| adversary.control(&trail).is_none())
        };
        Ok(Loaded {
            file_for_root: file.path.clone().filter(is_for_root),
            contract,
            chosen_because: choice.because,
            notes,
            environment,
        })
    }

    /// Who must be unable to change a contract that root acts on, and a description for messages.
    fn adversary<'a>(&'a self, user: Option<&'a Account>) -> (Adversary<'a>, String) {
        let map = self.view.id_map();
        match user.filter(|user| !user.ids.uid.is_root()) {
            Some(user) => (Adversary::InAnyGroup(user.ids.uid), format!("{user}, or a group that it may be given,")),
            None => (Adversary::AnyoneButRoot(map), "someone other than root".into()),
        }
    }

    fn file(
        &self,
        options: &Selection,
        flag: Option<&Account>,
        environment: &Environment,
        has_project: bool,
        notes: &mut Vec<Fault>,
    ) -> Result<File, Error> {
        let reader = Reader { view: self.view, adversary: self.caller.uid.is_root().then(|| self.adversary(flag)) };
        if let Some(path) = &options.config {
            return reader.named(&environment.absolute(path)?);
        }
        let local = environment
            .absolute(Path::new("boxhome.toml"))
            .ok()
            .filter(|_| has_project && self.purpose == Purpose::Check);
        let mut paths: Vec<_> = local.into_iter().chain(AbsPath::new(SYSTEM_FILE)).collect();
        paths.dedup();
        reader.first(&paths, notes)
    }

    /// Whether the profile's tool is present: one of its paths exists, or its program is on `PATH`.
    fn is_in_use(&self, profile: &Profile, needs: &[Need], search_path: &[AbsPath]) -> bool {
        let resolve = |path: &AbsPath| Reached::resolve(self.view, path).ok();
        let is_there = |need: &Need| resolve(&need.path).is_some_and(|trail| trail.names_an_entry());
        let is_program = |path: AbsPath| resolve(&path).is_some_and(|trail| trail.is(Kind::File));
        // A directory to execute in is shared with other tools, so it is no sign of this one.
        needs.iter().filter(|need| need.role != Role::Executable).any(is_there)
            || search_path.iter().any(|folder| profile.programs.iter().any(|name| is_program(folder.join(name))))
    }
}

/// Fails if an `--exclude` glob or a profile name is invalid.
pub fn check(options: &Selection) -> Result<(), Error> {
    Globs::new(&options.exclude)?;
    named_profiles(options).map(drop)
}

fn named_profiles(options: &Selection) -> Result<Vec<&'static Profile>, Error> {
    options.profiles.iter().map(|name| Profile::named(name).map_err(|why| ErrorCode::Usage.because(why))).collect()
}

/// Whether the command covers the whole contract, because it has no operands.
fn is_whole(options: &Selection) -> bool {
    options.paths.is_empty() && options.sqlite.is_empty()
}

/// Returns a need for each operand, and the profiles' needs that lie inside the operands.
fn narrow(
    view: &impl View,
    mut known: Vec<Need>,
    options: &Selection,
    environment: &Environment,
) -> Result<Vec<Need>, Error> {
    let operands = |paths: &[PathBuf], role| -> Result<Vec<_>, Error> {
        paths.iter().map(|path| Ok(Need::new(environment.absolute(path)?, role, Origin::Operand))).collect()
    };
    let (trees, databases) = (operands(&options.paths, Role::Writable)?, operands(&options.sqlite, Role::Databases)?);
    let physical =
        |need: &Need| Reached::resolve(view, &need.path).map_or_else(|_| need.path.clone(), |trail| trail.physical());
    let tops: Vec<_> = trees.iter().map(physical).collect();
    known.retain(|need| {
        let is_inside = || {
            trees.iter().any(|tree| need.path.starts_with(&tree.path))
                || tops.iter().any(|top| physical(need).starts_with(top))
        };
        need.tool().is_some() && need.role != Role::RenamedInto && is_inside()
    });
    Ok([trees, databases, known].concat())
}
