//! Estimates how relevant a denial is from the call alone, before the program reacts to it.

use std::ffi::OsStr;

use boxhome_fs::access::rights::{Blocked, Denial, READ};
use boxhome_fs::access::trail::Reached;
use boxhome_fs::account::Accounts;
use boxhome_fs::{AbsPath, Kind, Live};
use boxhome_privileged::contract::{Contract, Role};
use boxhome_privileged::handover::territory::{Barrier, Territory};

use crate::checks::observed::Observation;
use crate::checks::observed::action::Action;
use crate::checks::observed::cause::Cause;

/// How likely a denial is to matter, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// Healthy programs get this denial, and never fail because of it.
    Harmless,
    /// The program only looked up a path. That matters only if it prints the path.
    Lookup,
    /// Programs often try this and carry on. It matters if the program prints an error or fails soon after.
    Doubtful,
    /// The program lost a read or a write, in a directory of the system or of another user.
    Stray,
    /// The program lost a read or a write.
    Real,
    /// The contract needs the access that was denied.
    Needed,
}

/// Returns the relevance if the path alone decides it.
pub fn by_name(path: &AbsPath) -> Option<Standing> {
    let is_kernels = path.starts_with("/proc") || path.starts_with("/sys");
    // Python tries to cache each module that it imports.
    if is_kernels || path.iter().any(|name| name == "__pycache__") {
        return Some(Standing::Harmless);
    }
    // `git status` refreshes the index if it can, and a lookup of a user tries the shadow files.
    let is_tried = ["index.lock", "etc/shadow", "etc/gshadow"].iter().any(|end| path.ends_with(end));
    (is_tried || path.iter().any(|name| name == OsStr::new("lost+found"))).then_some(Standing::Doubtful)
}

/// One user's contract, with its paths resolved once.
pub struct Ground<'a> {
    pub contract: &'a Contract,
    territory: Territory<'a, Live>,
    /// Each need's role, its physical path, and the deepest directory of that path that exists.
    needs: Vec<(Role, AbsPath, AbsPath)>,
}

impl<'a> Ground<'a> {
    pub fn survey(view: &'a Live, contract: &'a Contract, accounts: &Accounts) -> Self {
        let needs = contract.needs.iter().filter_map(|need| {
            let trail = Reached::resolve(view, &need.path).ok()?;
            Some((need.role, trail.physical(), trail.path_of(trail.at)))
        });
        Self { contract, territory: Territory::survey(view, contract, accounts), needs: needs.collect() }
    }

    pub fn is_in_home(&self, seen: &Observation) -> bool {
        self.territory.is_in_home(&seen.trail.physical())
    }

    pub fn standing(&self, seen: &Observation) -> Standing {
        let (trail, action) = (&seen.trail, seen.action);
        let step = seen.cause.step(trail, seen.errno);
        let is_on_the_way = step != trail.at || !trail.is_found();
        let is_search = matches!(action, Action::Look | Action::Ask(_) | Action::Execute)
            && is_on_the_way
            && matches!(seen.cause, Cause::Denied(Blocked { denial: Denial::Owner | Denial::Mode, .. }))
            && seen.path.parent().is_some_and(|folder| self.contract.search_path.contains(&folder));
        if is_search || trail.steps.iter().any(|step| matches!(&*step.mount.filesystem, "proc" | "sysfs")) {
            return Standing::Harmless;
        }
        if let Some(standing) = by_name(&seen.path) {
            return standing;
        }
        let is_foreign =
            matches!(self.territory.step_off_limits(trail, step), Some(Barrier::System | Barrier::OtherHome(_)));
        let is_lost = match action {
            _ if trail.last().mount.is_virtual() || trail.is(Kind::Device) => false,
            _ if seen.cause == Cause::Misshapen => false,
            Action::Store | Action::Load | Action::Trust => return Standing::Real,
            // Programs look for their settings in every directory up to the root.
            Action::Read => !is_foreign || (!is_on_the_way && trail.is(Kind::File)),
            Action::Execute => !is_on_the_way || !is_foreign,
            Action::Chmod => !is_foreign && seen.cause != Cause::Surroundings,
            Action::Write { .. } | Action::MakeFolder | Action::Rename | Action::Remove | Action::Connect => true,
            Action::MakeEntry => matches!(seen.cause, Cause::Denied(_)),
            _ => false,
        };
        match action {
            _ if self.needs(seen) => Standing::Needed,
            // A mount or a policy denies access wherever the path is, so the path itself must be foreign too.
            _ if is_lost && is_foreign && self.territory.step_off_limits(trail, trail.at).is_some() => Standing::Stray,
            _ if is_lost => Standing::Real,
            Action::Look | Action::Ask(0) => Standing::Lookup,
            _ => Standing::Doubtful,
        }
    }

    /// Returns whether the contract needs the denied access, so that `doctor` would report it too.
    fn needs(&self, seen: &Observation) -> bool {
        let (action, physical) = (seen.action, seen.trail.physical());
        let is_fault = match seen.cause {
            // `rm` calls `access` before it removes the user's own read-only file, and sandboxes make the home
            // read-only on purpose.
            Cause::Denied(Blocked { denial: Denial::Mode | Denial::ReadOnly, .. }) => {
                !matches!(action, Action::Ask(_) | Action::RemoveFolder)
            }
            Cause::Denied(blocked) => blocked.denial != Denial::MountPoint,
            // A file in the place of a directory may be a lock.
            Cause::Misshapen => seen.errno != libc::EEXIST || !seen.trail.is_found(),
            _ => false,
        };
        let reads = matches!(action, Action::Look | Action::Read | Action::Enter | Action::Ask(0 | READ));
        let holding = self.needs.iter().filter(|(role, path, _)| {
            physical.starts_with(path) && !matches!(role, Role::Executable | Role::RenamedInto | Role::Expected)
        });
        let is_inside = holding.max_by_key(|(_, path, _)| path).is_some_and(|(role, path, _)| match role {
            // `rmdir -p` and its like go upwards until they are refused.
            _ if action == Action::RemoveFolder && physical == *path => false,
            Role::Home | Role::Temporary => action.writes() && action != Action::Chmod && physical == *path,
            Role::ReadOnly | Role::Credential | Role::Private(_) => reads,
            _ => reads || action.writes(),
        });
        // pip calls `access` on the nearest directory that exists, and then runs without its cache.
        let is_on_the_way = matches!(action, Action::Ask(_))
            && action.writes()
            && self.needs.iter().any(|(role, path, deepest)| role.is_tree() && *deepest == physical && path != deepest);
        is_fault && action != Action::Link && (is_inside || is_on_the_way)
    }
}
