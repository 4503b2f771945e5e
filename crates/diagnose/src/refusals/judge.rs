//! Asks the access model about each printed refusal, and has `checks::observed` explain those that hold.

use std::path::Path;
use std::{iter, slice};

use boxhome_fs::access::{Denial, Operation, Resolution, Resolved, Subject};
use boxhome_fs::sqlite::has_sqlite_name;
use boxhome_fs::{AbsPath, Accounts, Code, Fault, FileKind, LiveView, Severity, View};
use boxhome_privileged::contract::{Contract, Need, Origin, Role};
use libc::{EACCES, EPERM, EROFS};

use super::call::{CallSandbox, CallStatus, ToolCall};
use super::message::{self, Attempt, PrintedRefusal, is_among};
use super::shell_line::{ShellLine, is_from_shell, speaker};
use super::suspects::{CREATE, MAX_PATHS, Suspect, children, expand, suspects};
use crate::checks::git_config::is_safe_directory;
use crate::checks::observed::{self, DenialCause, DenialContext, DenialGroup, FileAction, Observation, find_cause};
use crate::checks::request::{CheckDepth, CheckRequest};
use crate::live_check;
use crate::probe::AccessProber;
use crate::prober::{Confinement, Prober};
use crate::sandbox::Sandbox;

/// How many refusals of one call are looked at.
const MAX_REFUSALS: usize = 50;
/// How many of the directories that a command changes to are tried for a relative path.
const MAX_DIRS: usize = 4;
/// These walk whole trees, and are refused some directories on every healthy system.
const SEARCHERS: &str = "find du grep rg ls fd";

/// The box and the user that a call is judged for. The process must run as that user.
pub struct CallJudge<'a> {
    pub view: &'a LiveView,
    pub accounts: &'a Accounts,
    pub contract: &'a Contract,
    /// What confines this process, and so the agent as a whole.
    pub confinement: &'a Confinement,
    pub call: &'a ToolCall,
}

pub struct CallDiagnosis {
    /// One fault for each cause.
    pub faults: Vec<Fault>,
    /// Whether the output named no path, so that the faults are only likely causes.
    pub is_inferred: bool,
}

impl CallJudge<'_> {
    pub fn diagnose(&self) -> CallDiagnosis {
        let shell = &ShellLine::new(&self.call.command);
        let (dirs, runs_elsewhere) = (&self.working_dirs(shell), shell.runs_elsewhere());
        let printed = message::refusals(&self.call.output)
            .filter(|refusal| !runs_elsewhere || refusal.attempt == Attempt::Connect)
            .filter(|refusal| !self.is_routine(refusal, shell) && !shell.only_shows(refusal.line));
        let (pathless, named): (Vec<_>, Vec<_>) =
            printed.take(MAX_REFUSALS).partition(|refusal| refusal.paths.is_empty());

        let explain = |refusal| {
            let suspects = suspects(refusal, shell, dirs);
            self.first_denied(&suspects, refusal.errno).or_else(|| self.blame_sandbox(refusal, &suspects, shell))
        };
        let mut faults: Vec<_> = named.iter().filter_map(explain).collect();
        let unexplained = pathless.first().filter(|_| named.is_empty());
        faults.extend(unexplained.into_iter().flat_map(|refusal| self.likely_causes(refusal, shell, dirs)));

        let mut distinct: Vec<Fault> = Vec::new();
        for fault in faults {
            let is_known = distinct.iter().any(|known| known.code == fault.code && known.blocker == fault.blocker);
            if !is_known && !self.contract.ignores.iter().any(|rule| rule.hides(&fault)) {
                distinct.push(fault);
            }
        }
        CallDiagnosis { faults: distinct, is_inferred: unexplained.is_some() }
    }

    fn user(&self) -> Subject<'_> {
        Subject { ids: &self.contract.user.ids, map: self.view.id_map() }
    }

    fn resolve(&self, path: &AbsPath) -> Option<Resolution> {
        Resolved::resolve(self.view, path).ok().map(|resolved| resolved.resolution)
    }

    /// Joins a word of the command to a directory, and expands `~` as the shell did.
    fn join(&self, dir: &AbsPath, word: &str) -> AbsPath {
        match (Path::new(word).strip_prefix("~"), &self.contract.user.home) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => dir.join(word),
        }
    }

    /// Returns the directories that a relative path may start at, the likeliest first.
    fn working_dirs(&self, shell: &ShellLine<'_>) -> Vec<AbsPath> {
        let mut dirs = vec![self.call.working_dir.clone()];
        for word in shell.directories().into_iter().take(MAX_DIRS) {
            let dir = self.join(&dirs[0], word);
            if dir.join("..").is_dir() {
                dirs.insert(0, dir);
            }
        }
        dirs
    }

    /// Whether a path is in the working directory or the home, where the user expects to have access.
    fn is_own_place(&self, path: &AbsPath) -> bool {
        let tops = iter::once(&self.call.working_dir).chain(&self.contract.user.home);
        tops.filter(|top| top.parent().is_some()).any(|top| path.starts_with(top))
    }

    /// Whether a search came across a path that was never meant for the user.
    fn is_routine(&self, refusal: &PrintedRefusal<'_>, shell: &ShellLine<'_>) -> bool {
        let is_wanted = |path: &&str| {
            self.is_own_place(&self.call.working_dir.join(path)) || shell.arguments().any(|word| word == *path)
        };
        is_among(speaker(refusal.line), SEARCHERS) && !refusal.paths.iter().any(is_wanted)
    }

    /// Explains the first suspect that the access model denies.
    fn first_denied(&self, suspects: &[Suspect], errno: i32) -> Option<Fault> {
        let mut observations = suspects.iter().take(MAX_PATHS).filter_map(|suspect| self.observe(suspect, errno));
        self.explain(&observations.find(|observed| self.is_confirmed(observed))?, self.confinement)
    }

    fn observe(&self, Suspect { path, action }: &Suspect, errno: i32) -> Option<Observation> {
        let resolution = self.resolve(path)?;
        let (cause, _) = find_cause(self.user(), *action, errno, &resolution, None)?;
        // The message's own name for its program is the output's text, so the user stands in its place.
        let program = self.contract.user.to_string();
        Some(Observation { program, action: *action, errno, cause, path: path.clone(), resolution, pair: None })
    }

    /// Whether the box, as it is, gives this error for this action.
    fn is_confirmed(&self, observed: &Observation) -> bool {
        let (resolved, user) = (&observed.resolution, &self.contract.user);
        if observed.action == FileAction::GitTrust {
            let path = resolved.physical_path();
            let worktree = path.parent().filter(|_| path.ends_with(".git")).unwrap_or(path);
            return resolved.is_found()
                && resolved.last().inode.uid != user.ids.uid
                && !is_safe_directory(self.view, &self.contract.git, user.home.as_ref(), &worktree);
        }
        match observed.cause {
            // A mode gives EACCES, never EPERM.
            DenialCause::Denied(blocked) if observed.errno == EPERM => {
                !matches!(blocked.denial, Denial::OtherOwner | Denial::Mode | Denial::Acl { .. })
            }
            // A file server or a security module may refuse what the model allows. `access` shows that, and writes nothing.
            DenialCause::External if observed.action.writes() => {
                let failures = AccessProber.probe(Operation::Write, &resolved.path_of(resolved.last_index));
                failures.into_iter().flatten().any(|failure| failure.errno == Some(observed.errno))
                    || (self.confinement.landlock
                        && observed.errno == EACCES
                        && self.call.status != CallStatus::Succeeded)
            }
            DenialCause::External => false,
            _ => true,
        }
    }

    /// Explains a write that works here, and that the call was refused all the same, by the agent's sandbox.
    fn blame_sandbox(&self, refusal: &PrintedRefusal<'_>, suspects: &[Suspect], shell: &ShellLine) -> Option<Fault> {
        let suspect = suspects.iter().find(|suspect| suspect.action.writes())?;
        let sandbox = match &self.call.sandbox {
            // Sandboxes mount the box read-only, and nothing else gives EROFS on a writable mount.
            CallSandbox::Possible(sandbox) | CallSandbox::On(sandbox) if refusal.errno == EROFS => sandbox,
            // Landlock gives EACCES. So does much else, so the sandbox has to be known to close the path.
            CallSandbox::On(sandbox) if refusal.errno == EACCES && self.is_closed_by(sandbox, &suspect.path) => sandbox,
            _ => return None,
        };
        let is_first_hand = shell.runs(speaker(refusal.line)) || is_from_shell(refusal.line);
        if self.call.status == CallStatus::Succeeded && !is_first_hand {
            return None;
        }
        // With EROFS, the explanation would describe the mounts of this process, which are not the sandbox's.
        let observed = self.observe(suspect, EACCES).filter(|observed| observed.cause == DenialCause::External)?;
        let fault =
            self.explain(&observed, &Confinement { sandbox: Some(sandbox.clone()), ..Confinement::default() })?;
        let why = "its owner, mode and mount allow that outside the agent's sandbox, so the sandbox refused it".into();
        (fault.code == Code::SandboxDenies).then_some(Fault { why, ..fault })
    }

    fn is_closed_by(&self, sandbox: &Sandbox, path: &AbsPath) -> bool {
        let is_open = path.starts_with(&self.call.working_dir) || path.starts_with(&self.contract.temporary);
        sandbox.mode.as_deref() == Some("read-only") || !is_open
    }

    fn explain(&self, observed: &Observation, confinement: &Confinement) -> Option<Fault> {
        let physical = observed.resolution.physical_path();
        let is_dir = observed.action == FileAction::MakeDir || observed.resolution.is(FileKind::Dir);
        let dir = physical.parent().filter(|_| !is_dir).unwrap_or(physical);
        let context = DenialContext {
            view: self.view,
            accounts: self.accounts,
            contract: self.contract,
            ids: &self.contract.user.ids,
            confinement,
            // The model wrote the command, so a path is not trusted for being in it.
            command: &[],
            working_dir: Some(&self.call.working_dir),
        };
        let group = DenialGroup { example: observed, severity: Severity::Error, dirs: slice::from_ref(&dir) };
        observed::explain(&context, &[group]).ok()?.pop()
    }

    /// Looks for the cause of a refusal that names no path: in the command's own paths, and then in the contract's.
    fn likely_causes(&self, refusal: &PrintedRefusal<'_>, shell: &ShellLine<'_>, dirs: &[AbsPath]) -> Vec<Fault> {
        // A path may stand inside an option, or inside a script that is given as one word.
        let words = shell.arguments().flat_map(|word| word.split(['=', '\'', '"', ' ', ',']));
        let paths = words.filter(|word| word.contains(['/', '.'])).map(|word| self.join(&dirs[0], word));
        let suspects: Vec<_> = if refusal.attempt == Attempt::WriteDatabase {
            let is_database = |path: &AbsPath| path.file_name().is_some_and(has_sqlite_name);
            let mut databases: Vec<_> = paths.take(MAX_PATHS).filter(is_database).collect();
            if databases.is_empty() {
                databases = children(&dirs[0]).filter(is_database).collect();
            }
            databases.into_iter().flat_map(|path| expand(path, refusal.attempt, &[CREATE])).collect()
        } else {
            let could_be_meant =
                |path: &AbsPath| self.is_own_place(path) && path.parent().is_some_and(|dir| dir.exists());
            let paths = paths.take(MAX_PATHS).filter(could_be_meant);
            paths.flat_map(|path| expand(path, refusal.attempt, &[FileAction::Read, CREATE])).collect()
        };
        if let Some(fault) = self.first_denied(&suspects, refusal.errno) {
            return vec![fault];
        }
        if refusal.errno == EPERM {
            return Vec::new();
        }
        let mut contract = Contract { is_whole: false, ..self.contract.clone() };
        let project = Some(&dirs[0]).filter(|dir| self.is_own_place(dir));
        contract.needs.extend(project.map(|dir| Need::new(dir.clone(), Role::Writable, Origin::Operand)));
        let request = CheckRequest {
            contract,
            confinement: self.confinement.clone(),
            depth: CheckDepth::Paths,
            extras: Default::default(),
        };
        let faults = live_check::check_with_model(&request).map(|diagnosis| diagnosis.faults).unwrap_or_default();
        faults.into_iter().filter(Fault::is_error).collect()
    }
}
