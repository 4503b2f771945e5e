//! Inspects a denied path while the calling thread is still stopped. Later the path or the sandbox may be gone.

use std::ffi::OsStr;
use std::io;
use std::mem::{Discriminant, discriminant};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use boxhome_fs::access::{Denial, PathStep, ResolveEnd, Subject, resolve};
use boxhome_fs::{AbsPath, Accounts, Environment, LiveView, Uid, View};
use boxhome_privileged::identity;

use super::TraceJob;
use super::call_path::CallPath;
use super::process_context::{ContextCache, ProcessContext};
use super::relevance::{Relevance, UserContract};
use super::syscalls::FileCall;
use super::tracee::Tracee;
use crate::checks::observed::{CallOperand, DenialCause, FileAction, Observation, find_cause};
use crate::contract::{ContractLoader, ContractPurpose, Selection};

/// The number of users that get their own contract and remedies, when a command run by root switches users.
const MAX_USERS: usize = 8;

/// Everything that is needed to explain one denial after its process has gone.
pub struct Evidence<'a> {
    pub context: Rc<ProcessContext>,
    pub contract: Rc<UserContract<'a>>,
    pub operation: &'static str,
    pub observed: Observation,
    pub relevance: Relevance,
    pub key: CauseKey,
}

/// Identifies a cause. Denials with equal keys are reported together.
#[derive(PartialEq, Eq)]
pub struct CauseKey {
    kind: (Uid, Discriminant<DenialCause>, Option<Discriminant<Denial>>, i32),
    blocker: AbsPath,
}

impl CauseKey {
    pub fn new(user: Uid, Observation { cause, errno, resolution, .. }: &Observation) -> Self {
        let denial = if let DenialCause::Denied(blocked) = cause { Some(discriminant(&blocked.denial)) } else { None };
        let kind = (user, discriminant(cause), denial, if *cause == DenialCause::External { *errno } else { 0 });
        Self { kind, blocker: resolution.path_of(cause.step(resolution, *errno)) }
    }

    /// Returns whether two causes are of one kind, and their blockers are in one directory.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.kind == other.kind && (*self.blocker).parent() == (*other.blocker).parent()
    }
}

impl Evidence<'_> {
    pub fn is_in_home(&self) -> bool {
        self.contract.scope.is_in_home(&self.observed.resolution.physical_path())
    }

    /// Returns an upper bound on the memory that this evidence keeps alive, including the text made from it.
    pub fn max_bytes(&self) -> usize {
        let (Observation { resolution, pair, path, .. }, mounts) = (&self.observed, self.context.view.mounts().len());
        let step = |step: &PathStep| {
            let acl = step.acl.as_ref().map_or(0, |acl| acl.users.len() + acl.groups.len());
            let target = step.symlink_target.as_ref().map_or(0, |text| text.as_os_str().len());
            // Each name is copied into several paths, and escaped in several messages.
            256 + 32 * step.name.len() + 8 * acl + 8 * target
        };
        let paths = pair.iter().flat_map(|(source, target)| [source, target]).chain([path]);
        let paths: usize = paths.map(|path| 32 * path.as_os_str().len()).sum();
        resolution.steps.iter().map(step).sum::<usize>() + 64 * resolution.unresolved.len() + paths + 128 * mounts
    }
}

pub struct EvidenceCollector<'a> {
    pub job: &'a TraceJob,
    pub accounts: &'a Accounts,
    pub contexts: ContextCache,
    pub view: &'a LiveView,
    contracts: Vec<(Uid, Rc<UserContract<'a>>)>,
}

impl<'a> EvidenceCollector<'a> {
    pub fn new(job: &'a TraceJob, view: &'a LiveView, accounts: &'a Accounts) -> Self {
        let own = (job.contract.user.ids.uid, Rc::new(UserContract::new(view, &job.contract, accounts)));
        Self { job, accounts, contexts: ContextCache::new(job.landlock), view, contracts: vec![own] }
    }

    /// Finds the cause of a failed call. Returns `None` if the call would have failed even with every permission.
    pub fn collect(
        &mut self,
        tracee: &Tracee,
        call: &FileCall,
        errno: i32,
        target: &CallPath,
        source: Option<&CallPath>,
    ) -> io::Result<Option<Evidence<'a>>> {
        let (context, FileCall { action, operation, .. }) = (self.contexts.get(tracee)?, *call);
        let (view, user) = (&context.view, Subject { ids: &context.ids, map: context.view.id_map() });
        let resolve = |path: &CallPath, follows| {
            let resolution = path.resolve(view, follows)?;
            match &resolution.end {
                ResolveEnd::Unreadable(error) if error.raw_os_error().is_none() => Err(io::Error::from(error.kind())),
                _ => Ok((path.path.clone(), resolution)),
            }
        };
        let (mut onto, from) = (resolve(target, call.follows)?, source.map(|path| resolve(path, false)).transpose()?);
        if call.is_exclusive && onto.1.is_found() {
            return Ok(None);
        }
        let mut found = find_cause(user, action, errno, &onto.1, from.as_ref().map(|(_, resolution)| resolution));
        if action == FileAction::Execute
            && matches!(found, Some((DenialCause::External, _)))
            && let Some(interpreter) = interpreter(view, &target.path)
        {
            let other = resolve(&CallPath::new(AbsPath::root(), interpreter.to_path_buf()), true)?;
            let blame = find_cause(user, action, errno, &other.1, None);
            if blame.is_some_and(|(cause, _)| cause != DenialCause::External) {
                (onto, found) = (other, blame);
            }
        }
        let Some((cause, side)) = found else { return Ok(None) };
        let pair = source.map(|source| (source.path.clone(), target.path.clone()));
        let (path, resolution) = from.filter(|_| side == CallOperand::Source).unwrap_or(onto);
        let contract = self.contract_of(context.ids.uid);
        let observed = Observation { program: tracee.program(), action, errno, cause, path, resolution, pair };
        let key = CauseKey::new(contract.contract.user.ids.uid, &observed);
        Ok(Some(Evidence { relevance: contract.relevance(&observed), context, contract, operation, observed, key }))
    }

    /// Returns the contract for `uid`, or the command's own if that fails. Only a tracer that runs as root can load the
    /// contract of another user.
    fn contract_of(&mut self, uid: Uid) -> Rc<UserContract<'a>> {
        let own = Rc::clone(&self.contracts[0].1);
        if let Some((_, cached)) = self.contracts.iter().find(|(known, _)| *known == uid) {
            return Rc::clone(cached);
        }
        if self.contracts.len() == MAX_USERS {
            return own;
        }
        let (config, profiles) = (self.job.config.clone().map(Into::into), self.job.profiles.clone());
        let selection = Selection { user: Some(uid.to_string()), config, profiles, ..Selection::default() };
        let (view, accounts, caller) = (self.view, self.accounts, &identity::current());
        let loader = ContractLoader { view, accounts, caller, purpose: ContractPurpose::Check };
        // Leaking is fine: there are few contracts, and they are needed until the tracer exits.
        let contract = loader.load(&selection, Environment::from_process()).map(|it| Box::leak(Box::new(it.contract)));
        let resolved = contract.map_or(own, |contract| Rc::new(UserContract::new(view, contract, accounts)));
        self.contracts.push((uid, Rc::clone(&resolved)));
        resolved
    }
}

/// Returns the interpreter that a script names in its `#!` line.
fn interpreter(view: &LiveView, script: &AbsPath) -> Option<AbsPath> {
    let start = resolve::read_file(view, script, 256)?;
    let name = start.strip_prefix(b"#!")?.trim_ascii_start().split(u8::is_ascii_whitespace).next()?;
    AbsPath::new(OsStr::from_bytes(name))
}
