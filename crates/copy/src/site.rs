//! This machine as one end of `seed`, `teleport`, `push` or `pull`: the paths, programs and writers that those commands
//! use. The process runs as the user.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use boxhome_fs::access::trail::Reached;
use boxhome_fs::staged::Staged;
use boxhome_fs::{AbsPath, Environment, Error, ErrorCode, Handle, Kind, Live, RelPath, lookup, text};
use boxhome_privileged::OwnRights;
use boxhome_privileged::contract::Contract;
use boxhome_protocol::Client;

use crate::entry::{Shape, Top};
use crate::gate::Progress;
use crate::landing::{Destination, Plan};
use crate::placement::Rules;
use crate::reader::Root;
use crate::receiver::{Explainer, Receiver};
use crate::source;
use crate::stream::Receipt;

/// Starts the helper in the box with the given request.
pub type Dial<'a, R> = &'a mut dyn FnMut(R) -> Result<Box<Client>, Error>;

/// The host or the box, as seen by the process that runs there.
pub struct Site<'a> {
    pub view: &'a Live,
    pub contract: &'a Contract,
    pub explain: Explainer,
    pub environment: &'a Environment,
    pub progress: &'a Progress,
    pub home: Option<AbsPath>,
    pub is_host: bool,
    pub dry_run: bool,
}

/// Returns the error for a failed operation on a file that belongs to boxhome or to a tool.
pub fn cannot(verb: &str, path: &AbsPath, error: &io::Error) -> Error {
    let why = text::reason(error);
    ErrorCode::Io
        .because(format!("cannot {verb} {path}: {why}; `boxhome doctor` on that path tells what is in the way"))
}

/// Turns the result for a destination that could not be opened into an error, for callers that cannot continue.
pub fn as_error(refusal: Receipt) -> Error {
    let told = refusal.faults.iter().map(|fault| format!("{}: {}; {}", fault.what, fault.why, fault.advice.text));
    let message = told.collect::<Vec<_>>().join("; ");
    refusal.error.unwrap_or_else(|| ErrorCode::Io.because(message))
}

impl Site<'_> {
    /// Plans the destination for one file, or for the contents of one directory.
    pub fn plan(&self, path: &Path, shape: Shape) -> Result<Plan, Error> {
        let tops = vec![Top { name: RelPath::default(), shape }];
        Destination::new(self.environment, path, false)?.plan(self.view, self.contract, tops, &self.rules())
    }

    /// Whether the process has the user's uid. It does not while root is still preparing the destination.
    pub fn is_user(&self) -> bool {
        rustix::process::geteuid().as_raw() == self.contract.user.ids.uid.0
    }

    /// Fails while root prepares the destination for another user.
    pub fn rights(&self) -> Result<OwnRights, Error> {
        OwnRights::of(self.contract.user.ids.uid)
    }

    pub fn rules(&self) -> Rules {
        Rules { dry_run: self.dry_run, ..Rules::default() }
    }

    /// Opens the writer for a plan, creating any missing part of its base directory.
    pub fn open(&self, plan: &Plan) -> Result<Receiver, Receipt> {
        Receiver::open(self.contract, plan.landing.clone(), self.rules(), self.explain.clone())
    }

    /// Resolves a path as the source of a copy, following the symlinks that are safe to follow.
    pub fn find(&self, path: &Path) -> Result<Root, Error> {
        Ok(source::resolve(self.view, self.environment, self.contract.user.ids.uid, &[path.into()], true)?.remove(0))
    }

    pub fn state_folder(&self) -> Result<AbsPath, Error> {
        let usual = || self.home.as_ref().map(|home| home.join(".local/state"));
        Ok(self.environment.path("XDG_STATE_HOME").or_else(usual).ok_or_else(|| self.homeless())?.join("boxhome"))
    }

    pub fn homeless(&self) -> Error {
        ErrorCode::Usage.because(format!("{} has no home; set HOME, or add an account", self.contract.user))
    }

    /// Creates an empty, unlinked file in the temporary directory.
    pub fn temporary_file(&self) -> Result<File, Error> {
        let create = || {
            let folder = Handle::at(&AbsPath::root().join(std::fs::canonicalize(&self.contract.temporary)?))?;
            Staged::create(&folder, 0o600)?.file.try_clone()
        };
        create().map_err(|error| cannot("make a file in", &self.contract.temporary, &error))
    }

    /// Returns a command that runs one of the user's programs with the user's environment.
    pub fn command(&self, program: &str) -> Option<Command> {
        Some(self.command_for(&self.find_program(program, None)?))
    }

    /// Looks up a program on the user's `PATH`. Relative entries are skipped, and so is anything that resolves through
    /// `excluded`.
    pub fn find_program(&self, program: &str, shunned: Option<&AbsPath>) -> Option<Program> {
        // A command in a box has no login shell, which would have added these directories.
        let in_home =
            self.home.iter().flat_map(|home| [".local/bin", &format!(".{program}/bin")].map(|to| home.join(to)));
        let usual = in_home.map(|folder| folder.to_path_buf()).chain(["/usr/local/bin", "/usr/bin"].map(PathBuf::from));
        let named = self.environment.get("PATH").into_iter().flat_map(env::split_paths);
        let is_allowed = |path: &PathBuf| shunned.is_none_or(|shunned| !self.leads_through(path, shunned));
        let directories: Vec<_> = named
            .filter(|directory| directory.is_absolute())
            .chain(usual.filter(|_| !self.is_host))
            .filter(is_allowed)
            .collect();
        let mut candidates = directories.iter().map(|directory| directory.join(program));
        let path = candidates.find(|path| lookup::is_executable(path) && is_allowed(path))?;
        Some(Program { path, search_path: env::join_paths(directories).ok()? })
    }

    pub fn command_for(&self, program: &Program) -> Command {
        let mut command = Command::new(&program.path);
        command.env_clear().envs(self.environment.variables()).env("PATH", &program.search_path);
        command.envs(self.home.iter().map(|home| ("HOME", home.as_os_str())));
        command
    }

    /// Returns each symlink that resolving `path` passes through, followed by the path that it resolves to.
    pub fn resolve(&self, path: &AbsPath) -> Vec<AbsPath> {
        let Ok(trail) = Reached::resolve(self.view, path) else { return vec![path.clone()] };
        let symlinks = (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link);
        symlinks.map(|step| trail.path_of(step)).chain([trail.physical()]).collect()
    }

    fn leads_through(&self, path: &Path, directory: &AbsPath) -> bool {
        self.resolve(&AbsPath::root().join(path)).iter().any(|step| step.starts_with(directory))
    }
}

/// A program that has been found on the user's `PATH`.
pub struct Program {
    pub path: PathBuf,
    /// The `PATH` to run the program with.
    search_path: OsString,
}
