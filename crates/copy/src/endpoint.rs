//! This machine as one end of `seed`, `teleport`, `push` or `pull`: the paths, programs and writers that those commands
//! use. The process runs as the user.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use boxhome_fs::access::Resolved;
use boxhome_fs::{AbsPath, Environment, Error, ErrorCode, LiveView, RelPath, lookup, text};
use boxhome_privileged::OwnRights;
use boxhome_privileged::contract::Contract;
use boxhome_protocol::Client;

use crate::destination::{CopyDestination, DestinationPlan};
use crate::reader::ResolvedSource;
use crate::receiver::{CopyReceiver, Explainer};
use crate::symlink_check::symlinks_and_target;
use crate::{CopyProgress, CopyResult, CopyRules, SourceInfo, SourceKind, file_io, source};

/// Starts the helper in the box with the given request.
pub type Connect<'a, R> = &'a mut dyn FnMut(R) -> Result<Box<Client>, Error>;

/// The host or the box, as seen by the process that runs there.
pub struct Endpoint<'a> {
    pub view: &'a LiveView,
    pub contract: &'a Contract,
    pub explain: Explainer,
    pub environment: &'a Environment,
    pub progress: &'a CopyProgress,
    pub home: Option<AbsPath>,
    pub is_host: bool,
    pub dry_run: bool,
}

/// Returns the error for a failed operation on a file that belongs to boxhome or to a tool.
pub fn io_error(verb: &str, path: &AbsPath, error: &io::Error) -> Error {
    let why = text::error_reason(error);
    ErrorCode::Io.error(format!("cannot {verb} {path}: {why}; `boxhome doctor` on that path tells what is in the way"))
}

/// Turns the result for a destination that could not be opened into an error, for callers that cannot continue.
pub fn into_error(result: CopyResult) -> Error {
    let parts = result.faults.iter().map(|fault| format!("{}: {}; {}", fault.what, fault.why, fault.advice.text));
    let message = parts.collect::<Vec<_>>().join("; ");
    result.error.unwrap_or_else(|| ErrorCode::Io.error(message))
}

impl Endpoint<'_> {
    /// Plans the destination for one file, or for the contents of one directory.
    pub fn plan(&self, path: &Path, kind: SourceKind) -> Result<DestinationPlan, Error> {
        let sources = vec![SourceInfo { name: RelPath::default(), kind }];
        CopyDestination::new(self.environment, path, false)?.plan(self.view, self.contract, sources, &self.rules())
    }

    /// Whether the process has the user's uid. It does not while root is still preparing the destination.
    pub fn is_user(&self) -> bool {
        rustix::process::geteuid().as_raw() == self.contract.user.ids.uid.0
    }

    /// Fails while root prepares the destination for another user.
    pub fn rights(&self) -> Result<OwnRights, Error> {
        OwnRights::of(self.contract.user.ids.uid)
    }

    pub fn rules(&self) -> CopyRules {
        CopyRules { dry_run: self.dry_run, ..CopyRules::default() }
    }

    /// Opens the writer for a plan, creating any missing part of its base directory.
    pub fn open(&self, plan: &DestinationPlan) -> Result<CopyReceiver, CopyResult> {
        CopyReceiver::open(self.contract, plan.placement.clone(), self.rules(), self.explain.clone())
    }

    /// Resolves a path as the source of a copy, following the symlinks that are safe to follow.
    pub fn resolve_source(&self, path: &Path) -> Result<ResolvedSource, Error> {
        Ok(source::resolve(self.view, self.environment, self.contract.user.ids.uid, &[path.into()], true)?.remove(0))
    }

    /// The home in which the user's tools look for their files. A box may set `HOME` to another than the account's.
    pub fn tool_home(&self) -> Option<AbsPath> {
        self.environment
            .path("HOME")
            .filter(|home| self.is_host || home.parent().is_some())
            .or_else(|| self.home.clone())
    }

    pub fn state_dir(&self) -> Result<AbsPath, Error> {
        let usual = || self.home.as_ref().map(|home| home.join(".local/state"));
        Ok(self.environment.path("XDG_STATE_HOME").or_else(usual).ok_or_else(|| self.no_home_error())?.join("boxhome"))
    }

    pub fn no_home_error(&self) -> Error {
        ErrorCode::Usage.error(format!("{} has no home; set HOME, or add an account", self.contract.user))
    }

    /// Creates an empty, unlinked file in the temporary directory.
    pub fn temporary_file(&self) -> Result<File, Error> {
        let dir = &self.contract.temporary;
        file_io::temporary_file(dir).map_err(|error| io_error("make a file in", dir, &error))
    }

    /// Returns a command that runs one of the user's programs with the user's environment.
    pub fn command(&self, program: &str) -> Option<Command> {
        Some(self.command_for(&self.find_program(program, None)?))
    }

    /// Looks up a program on the user's `PATH`. Relative entries are skipped, and so is anything that resolves through
    /// `excluded`.
    pub fn find_program(&self, program: &str, excluded: Option<&AbsPath>) -> Option<ResolvedProgram> {
        // A command in a box has no login shell, which would have added these directories.
        let in_home = [".local/bin".into(), format!(".{program}/bin")];
        let homes = [self.tool_home(), self.home.clone()];
        let in_home = homes.iter().flatten().flat_map(|home| in_home.iter().map(|dir| home.join(dir).to_path_buf()));
        let usual = in_home.chain(["/usr/local/bin", "/usr/bin"].map(PathBuf::from)).filter(|_| !self.is_host);
        let named = self.environment.get("PATH").into_iter().flat_map(env::split_paths).filter(|dir| dir.is_absolute());
        let steps = |path: &PathBuf| self.resolve(&AbsPath::root().join(path));
        let is_allowed = |path: &PathBuf| excluded.is_none_or(|dir| !steps(path).iter().any(|at| at.starts_with(dir)));
        let directories: Vec<_> = named.chain(usual).filter(is_allowed).collect();
        let mut candidates = directories.iter().map(|directory| directory.join(program));
        let path = candidates.find(|path| lookup::is_executable(path) && is_allowed(path))?;
        Some(ResolvedProgram { path, search_path: env::join_paths(directories).ok()? })
    }

    pub fn command_for(&self, program: &ResolvedProgram) -> Command {
        let mut command = Command::new(&program.path);
        command.env_clear().envs(self.environment.variables()).env("PATH", &program.search_path);
        command.envs(self.tool_home().iter().map(|home| ("HOME", home.as_os_str())));
        command
    }

    /// Returns each symlink that resolving `path` passes through, followed by the path that it resolves to.
    pub fn resolve(&self, path: &AbsPath) -> Vec<AbsPath> {
        Resolved::resolve(self.view, path).map_or_else(|_| vec![path.clone()], |found| symlinks_and_target(&found))
    }
}

/// A program that has been found on the user's `PATH`.
pub struct ResolvedProgram {
    pub path: PathBuf,
    /// The `PATH` to run the program with.
    search_path: OsString,
}
