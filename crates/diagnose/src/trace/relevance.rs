//! Estimates how relevant a denial is from the call alone, before the program reacts to it.

use boxhome_fs::access::{Blocked, Denial, READ, Resolved};
use boxhome_fs::{AbsPath, Accounts, FileKind, LiveView};
use boxhome_privileged::chown::scope::{Exclusion, RepairScope};
use boxhome_privileged::contract::{Contract, Role};

use crate::checks::observed::FileAction::*;
use crate::checks::observed::{DenialCause, Observation};

/// How likely a denial is to matter, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Relevance {
    /// Healthy programs get this denial, and never fail because of it.
    Harmless,
    /// The program only looked up a path. That matters only if it prints the path.
    Lookup,
    /// Programs often try this and carry on. It matters if the program prints an error or fails soon after.
    Doubtful,
    /// The program lost a read or a write, in a directory of the system or of another user.
    ForeignLoss,
    /// The program lost a read or a write.
    Loss,
    /// The contract needs the access that was denied.
    Needed,
}

/// Returns the relevance if the path alone decides it.
pub fn of_path(path: &AbsPath) -> Option<Relevance> {
    let is_virtual = path.starts_with("/proc") || path.starts_with("/sys");
    // Python tries to cache each module that it imports.
    if is_virtual || path.iter().any(|name| name == "__pycache__") {
        return Some(Relevance::Harmless);
    }
    // `git status` refreshes the index if it can, and a lookup of a user tries the shadow files.
    let is_tried = ["index.lock", "etc/shadow", "etc/gshadow"].iter().any(|end| path.ends_with(end));
    (is_tried || path.iter().any(|name| name == "lost+found")).then_some(Relevance::Doubtful)
}

/// One user's contract, with its paths resolved once.
pub struct UserContract<'a> {
    pub contract: &'a Contract,
    pub scope: RepairScope<'a, LiveView>,
    /// Each need's role, its physical path, and the deepest directory of that path that exists.
    needs: Vec<(Role, AbsPath, AbsPath)>,
}

impl<'a> UserContract<'a> {
    pub fn new(view: &'a LiveView, contract: &'a Contract, accounts: &Accounts) -> Self {
        let needs = contract.needs.iter().filter_map(|need| {
            let resolved = Resolved::resolve(view, &need.path).ok()?;
            Some((need.role, resolved.physical_path(), resolved.path_of(resolved.last_index)))
        });
        Self { contract, scope: RepairScope::new(view, contract, accounts), needs: needs.collect() }
    }

    pub fn relevance(&self, observed: &Observation) -> Relevance {
        let (resolved, action) = (&observed.resolution, observed.action);
        let step = observed.cause.step(resolved, observed.errno);
        let is_on_the_way = step != resolved.last_index || !resolved.is_found();
        let is_search = action.may_be_search()
            && is_on_the_way
            && matches!(observed.cause, DenialCause::Denied(Blocked { denial: Denial::OtherOwner | Denial::Mode, .. }))
            && observed.path.parent().is_some_and(|dir| self.contract.search_path.contains(&dir));
        if is_search || resolved.steps.iter().any(|step| matches!(&*step.mount.filesystem, "proc" | "sysfs")) {
            return Relevance::Harmless;
        }
        if let Some(relevance) = of_path(&observed.path) {
            return relevance;
        }
        let exclusion = |step| self.scope.exclusion_at(resolved, step);
        let is_foreign = matches!(exclusion(step), Some(Exclusion::System | Exclusion::OtherHome(_)));
        let is_lost = match action {
            _ if resolved.last().mount.is_virtual() || resolved.is(FileKind::Device) => false,
            _ if observed.cause == DenialCause::BadPath => false,
            WriteData | MapExec | GitTrust => return Relevance::Loss,
            // Programs look for their settings in every directory up to the root.
            Read => !is_foreign || (!is_on_the_way && resolved.is(FileKind::File)),
            Execute => !is_on_the_way || !is_foreign,
            Chmod => !is_foreign && observed.cause != DenialCause::External,
            Write { .. } | MakeDir | Rename | Remove | Connect => true,
            MakeNode => matches!(observed.cause, DenialCause::Denied(_)),
            _ => false,
        };
        match action {
            _ if self.is_needed(observed) => Relevance::Needed,
            // A mount or a policy denies access wherever the path is, so the path itself must be foreign too.
            _ if is_lost && is_foreign && exclusion(resolved.last_index).is_some() => Relevance::ForeignLoss,
            _ if is_lost => Relevance::Loss,
            Stat | Access(0) => Relevance::Lookup,
            _ => Relevance::Doubtful,
        }
    }

    /// Returns whether the contract needs the denied access, so that `doctor` would report it too.
    fn is_needed(&self, observed: &Observation) -> bool {
        let (action, physical) = (observed.action, observed.resolution.physical_path());
        let is_fault = match observed.cause {
            // `rm` checks the user's own read-only file with `access`, and sandboxes protect the home on purpose.
            DenialCause::Denied(Blocked { denial: Denial::Mode | Denial::ReadOnly, .. }) => {
                !matches!(action, Access(_) | RemoveDir)
            }
            DenialCause::Denied(blocked) => blocked.denial != Denial::MountPoint,
            // A file in the place of a directory may be a lock.
            DenialCause::BadPath => observed.errno != libc::EEXIST || !observed.resolution.is_found(),
            _ => false,
        };
        let reads = matches!(action, Stat | Read | Chdir | Access(0 | READ));
        let holding = self.needs.iter().filter(|(role, path, _)| {
            physical.starts_with(path) && !matches!(role, Role::Executable | Role::RenamedInto | Role::Expected)
        });
        let is_inside = holding.max_by_key(|(_, path, _)| path).is_some_and(|(role, path, _)| match role {
            // `rmdir -p` and its like go upwards until they are refused.
            _ if action == RemoveDir && physical == *path => false,
            Role::Home | Role::Temporary => action.writes() && action != Chmod && physical == *path,
            Role::ReadOnly | Role::Credential | Role::Private(_) => reads,
            _ => reads || action.writes(),
        });
        // pip calls `access` on the nearest directory that exists, and then runs without its cache.
        let is_on_the_way = matches!(action, Access(_))
            && action.writes()
            && self.needs.iter().any(|(role, path, deepest)| role.is_tree() && *deepest == physical && path != deepest);
        is_fault && action != HardLink && (is_inside || is_on_the_way)
    }
}
