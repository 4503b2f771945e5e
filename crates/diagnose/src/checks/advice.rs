//! Decides whether `boxhome fix` is the remedy for a fault, and on which path.
//!
//! `fix` re-owns everything under an operand, and people run remedies without reading them. So a command is offered
//! only for what `fix` would repair without being told to. Otherwise a symlink or a variable could trick root into
//! giving the user another tree.

use std::cmp::Reverse;

use boxhome_fs::access::trail::Trail;
use boxhome_fs::{AbsPath, Advice, Cure, Fix, Inode, Target, View, is_printable, quote};
use boxhome_privileged::contract::{Origin, Role};
use boxhome_privileged::handover::territory::{Barrier, Reach};

use super::{Case, Checker, Demand};

/// A longer operand is replaced by one of its ancestors, so that the command can be pasted.
const LONGEST_OPERAND: usize = 1024;

impl<V: View> Checker<'_, V> {
    /// The advice for the entry at `step`, with a `fix` command if that is safe. `action` says what `fix` would do.
    pub(super) fn repair_advice(&self, case: &Case<'_>, step: usize, action: &str) -> Advice {
        let is_own = case.trail.steps[step].inode.uid == self.user.ids.uid;
        let profile = case.demand.need.tool().filter(|_| matches!(case.demand.need.role, Role::Private(_)));
        match self.target(case, step) {
            Ok((target, reach)) => {
                let glob_base = Some(self.glob_base(&case.trail.path_of(step)).clone());
                let fix = Fix {
                    target,
                    profile: profile.map(|tool| tool.profile.clone()),
                    keeps_others: reach == Reach::Roots,
                    glob_base,
                };
                Advice { text: action.into(), cure: Some(Cure::Fix(fix)), needs_root: !is_own }
            }
            Err(_) if is_own && !case.trail.steps[step].mount.read_only && self.group_advice(case, step).is_none() => {
                Advice::for_user(format!("{action}, with chmod"))
            }
            Err(advice) => advice,
        }
    }

    /// The advice for a socket or a device, which is never re-owned: the user should join its group.
    pub(super) fn group_advice(&self, case: &Case<'_>, step: usize) -> Option<Advice> {
        let special = self.territory.special_file(case.trail, step)?;
        let (user, gid) = (&self.contract.user, case.trail.steps[step].inode.gid);
        Some(Advice::for_root(match self.user.map.hides(gid.0) {
            true => format!(
                "its group is hidden by this user namespace. If {user} is meant to use it, start the box from an \
                 account in that group, with Podman's `--group-add keep-groups`"
            ),
            false => special.advice(user, self.accounts),
        }))
    }

    /// The advice for an entry that root runs or obeys, or that holds one.
    pub(super) fn run_by_root_advice(&self, case: &Case<'_>, step: usize) -> Option<Advice> {
        let (user, run) = (&self.contract.user, self.territory.run_by_root.through_entry(case.trail, step)?);
        let instead = match &case.demand.need.variable {
            Some(name) => format!("point {name} at a place that {user} can write"),
            None => format!("use a path that is meant for {user}, such as one in its home"),
        };
        Some(Advice::for_root(format!("root runs or obeys {run}, so {user} must not be able to change it; {instead}")))
    }

    /// The advice for an entry that `fix` would skip even if it were an operand. `None` for any other entry.
    fn objection(&self, case: &Case<'_>, step: usize) -> Option<Advice> {
        if let Some(advice) = self.group_advice(case, step) {
            return Some(advice);
        }
        let (entry, blocker) = (&case.trail.steps[step], case.trail.path_of(step));
        let (inode, off_limits) = (&entry.inode, self.territory.step_off_limits(case.trail, step));
        let is_foreign = inode.uid != self.user.ids.uid;
        let is_named =
            self.territory.top_of(&blocker).is_some() || self.demands.iter().any(|demand| demand.physical == blocker);
        let is_guard = is_named && is_foreign && self.territory.guards.contains(&inode.id);
        let text = if entry.mount.read_only {
            "change it where the mount comes from, since it is read-only here".into()
        } else if off_limits == Some(Barrier::Protected) || is_guard {
            format!(
                "the contract protects {blocker} or something in it, so `fix` leaves it; \
                 keep what is protected apart from what must be writable"
            )
        } else if self.is_excluded(&blocker, inode.is_folder()) {
            format!("--exclude leaves {blocker} as it is; drop that glob, or keep what is needed elsewhere")
        } else if off_limits.is_some() || case.demand.need.role == Role::PrivateTemporary {
            return Some(self.advice_outside(case, step, off_limits));
        } else if is_named && let Some(advice) = self.run_by_root_advice(case, step) {
            return Some(advice);
        } else if !is_foreign || inode.is_folder() {
            return None;
        } else if inode.is_setuid_or_setgid() {
            "`fix` leaves setuid and setgid files alone; remove it, or move it elsewhere".into()
        } else if inode.links > 1 {
            format!(
                "it has {} hard links, and `boxhome fix` takes it only where all of them are in the tree; \
                 otherwise replace it with a copy",
                inode.links
            )
        } else {
            return None;
        };
        Some(Advice::for_root(text))
    }

    /// Of the needs that cover `blocker`, returns the one under which `fix` may re-own the most.
    fn claim<'d>(&'d self, case: &Case<'d>, blocker: &AbsPath, inode: &Inode) -> Option<(Reach, &'d Demand)> {
        let covers = |demand: &&Demand| {
            let is_inside = match demand.need.role {
                Role::Databases => {
                    *blocker == demand.physical
                        || (blocker.parent().as_ref() == Some(&demand.physical) && !inode.is_folder())
                }
                role if role.is_temporary()
                    || matches!(role, Role::Executable | Role::RenamedInto | Role::Expected) =>
                {
                    false
                }
                _ => blocker.starts_with(&demand.physical),
            };
            is_inside && demand.trail.last().inode.mount == inode.mount
        };
        let covering = self.demands.iter().chain([case.demand]).filter(covers);
        // Asking to check a directory of the host, or a path in one, is not asking to re-own its files.
        let is_hosts = |trail: &Trail| {
            let owner = trail.steps[trail.mount_point(trail.at)].inode.uid;
            let is_another_users = !owner.is_root() && owner != self.user.ids.uid;
            match trail.is_mount_point(trail.at) {
                true => trail.last().mount.is_host_folder(),
                false => is_another_users && self.territory.is_in_host_mount(trail, trail.at),
            }
        };
        let most = |demand: &Demand| if is_hosts(&demand.trail) { Reach::Roots } else { Reach::Whole };
        let claims = covering.filter_map(|demand| Some((most(demand).min(*demand.admission.as_ref().ok()?), demand)));
        claims.max_by_key(|(reach, demand)| (*reach, demand.need.role.is_tree(), Reverse(&demand.physical)))
    }

    /// The operand of the `fix` that repairs the entry at `step`, or the advice to give if there is none.
    fn target(&self, case: &Case<'_>, step: usize) -> Result<(Target, Reach), Advice> {
        if let Some(advice) = self.objection(case, step) {
            return Err(advice);
        }
        let (trail, user) = (case.trail, &self.contract.user);
        let (inode, blocker) = (&trail.steps[step].inode, trail.path_of(step));
        let by_hand = |text: String| Err(Advice::for_root(text));
        // An owner that a sandbox hides may be root. If it is not, `fix --keep-others` is still safe.
        let is_takeable = inode.uid.is_root() || inode.uid == user.ids.uid || self.user.map.hides(inode.uid.0);
        let point = trail.path_of(trail.mount_point(step));
        let operand = |top: &AbsPath| Target::Path(pasteable(&blocker, top.max(&point)));
        match (self.claim(case, &blocker, inode), self.territory.top_of(&blocker)) {
            (Some((Reach::Roots, _)), _) if !is_takeable => by_hand(format!(
                "{point} is a mount, and this may be a file of the host's user. Run the box with uid {0} for {user}, \
                 so that the ids match; or, if the files are meant to be taken, name it: {1}. With `--keep-others \
                 --from-owner {0}` that spares any other owner's",
                inode.uid,
                user.fix_line(&point)
            )),
            (Some((reach, demand)), _) if demand.need.role == Role::Databases && inode.is_folder() => {
                Ok((Target::Databases(blocker), reach))
            }
            (Some((reach, demand)), _) => Ok((operand(&demand.physical), reach)),
            (None, Some(top)) if !point.starts_with(top) => Ok((operand(top), Reach::Whole)),
            (None, Some(top)) => {
                let is_fresh = point == blocker && self.territory.is_empty(&self.resolve(&point));
                // The mount is the home itself, or lies inside a tree that was declared to be the user's.
                let is_meant =
                    point == *top || (case.demand.need.role == Role::Writable && case.demand.admission.is_ok());
                let is_vouched = is_fresh || (is_meant && !self.territory.is_movable_mount(trail, step));
                if is_takeable && is_vouched && !self.territory.is_rootless_host_folder(trail, step) {
                    return Ok((operand(&point), Reach::Roots));
                }
                by_hand(format!(
                    "{point} is a mount, which `fix` does not enter unasked, since its files may be the host's. Run \
                     the box with the uid that owns them; or, if they are meant for {user}, name it: {}",
                    user.fix_line(&point)
                ))
            }
            (None, None) => Err(self.advice_outside(case, step, None)),
        }
    }

    /// Whether the path of `step` is safe in a command for root: the user did not choose it and cannot redirect it.
    pub(super) fn is_fixed_in_place(&self, case: &Case<'_>, step: usize) -> bool {
        let is_chosen =
            matches!(case.demand.need.origin, Origin::Project(_)) || self.territory.planted_link(case.trail).is_some();
        !is_chosen && self.territory.others().first_replaceable(case.trail, step).is_none()
    }

    /// The advice for a blocker that the user must not be given.
    fn advice_outside(&self, case: &Case<'_>, step: usize, off_limits: Option<Barrier>) -> Advice {
        let (trail, need, user) = (case.trail, &case.demand.need, &self.contract.user);
        let (physical, blocker) = (trail.physical(), trail.path_of(step));
        let is_on_the_way = !trail.is_found() || step != trail.at;
        let may_be_named = off_limits.is_none()
            && blocker.starts_with(&case.demand.physical)
            && self.territory.run_by_root.through_entry(trail, step).is_none();
        let or_name_it = match may_be_named {
            true => format!("; or, if you trust that it is meant for {user}, name it: {}", user.fix_line(&blocker)),
            false => String::new(),
        };
        let is_fixed_in_place = self.is_fixed_in_place(case, trail.steps.len() - 1);
        if need.role == Role::Temporary && physical.as_os_str() == "/tmp" && is_fixed_in_place && step == trail.at {
            return Advice::for_root("make it the sticky folder that every user can write")
                .with(Cure::ShareTemporary(physical));
        }
        if need.role == Role::Temporary {
            return Advice::for_user(format!("point TMPDIR at a folder that {user} can write"));
        }
        if need.tool().is_none() && off_limits == Some(Barrier::SharedTemporary) {
            return Advice::for_user(format!(
                "`fix` never takes over what another user has in the temporary folder; use a folder there that \
                 {user} made, or one outside it"
            ));
        }
        if need.role == Role::PrivateTemporary || off_limits == Some(Barrier::SharedTemporary) {
            return Advice::for_user(format!(
                "give {user} a private temporary folder: set TMPDIR to one in its home, or mount a fresh /tmp. Or \
                 have the owner remove {blocker}. `fix` never takes over what another user has in the temporary \
                 folder"
            ));
        }
        if let Some(link) = self.territory.planted_link(trail) {
            return Advice::for_root(format!(
                "{} is a link that {user} could have made, so root does not follow it. Point it at a place that \
                 {user} can write{or_name_it}",
                trail.path_of(link)
            ));
        }
        if matches!(need.origin, Origin::Project(_)) {
            return Advice::for_root(format!(
                "a file that {user} could have written points here, so `fix` does not go by it. Run the box with \
                 the uid that owns it{or_name_it}"
            ));
        }
        // Anyone who can write the parent directory could put a symlink at the name first.
        let is_roots_alone = !self.territory.others().has_write_access(&trail.last().inode, || None);
        let can_be_made = trail.is_missing()
            && step == trail.at
            && need.role != Role::File
            && self.territory.may_hold_a_tree(trail, step);
        if can_be_made && is_fixed_in_place && is_roots_alone {
            // Create the root of the missing tree, so that the user can create the rest.
            let top = self.territory.top_of(&physical).unwrap_or(&physical).clone();
            if !trail.rest.iter().any(|name| name == "..") && !self.territory.run_by_root.forbids_directory(&top) {
                return Advice::for_root(format!("make the folder for {user}")).with(Cure::Create(top));
            }
        }
        match &need.variable {
            Some(name) => Advice::for_root(format!("point {name} at a place that {user} can write{or_name_it}")),
            None if is_on_the_way && !trail.is_missing() => Advice::for_root(format!(
                "{blocker} only lies on the way. Let {user} pass through, as with `setfacl -m u:{}:x {}`, or keep \
                 the files elsewhere",
                user.ids.uid,
                quote(blocker.as_os_str())
            )),
            None => Advice::for_root(format!(
                "{blocker} is not for {user} to own; use a path that is, such as one in its home{or_name_it}"
            )),
        }
    }
}

/// Returns `path`, or its nearest ancestor up to `top` that is printable and short enough to paste.
pub(super) fn pasteable(path: &AbsPath, top: &AbsPath) -> AbsPath {
    let mut kept = top.clone();
    for name in path.strip_prefix(top).into_iter().flatten() {
        if !is_printable(name) || kept.as_os_str().len() + name.len() > LONGEST_OPERAND {
            break;
        }
        kept = kept.join(name);
    }
    kept
}
