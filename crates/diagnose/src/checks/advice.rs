//! Decides whether `boxhome fix` is the remedy for a fault, and on which path.
//!
//! `fix` re-owns everything under an operand, and people run remedies without reading them. So a command is offered
//! only for what `fix` would repair without being told to. Otherwise a symlink or a variable could trick root into
//! giving the user another tree.

use std::cmp::Reverse;

use boxhome_fs::access::Resolution;
use boxhome_fs::{AbsPath, Advice, FixAction, FixTarget, Inode, RemedyAction, View, is_printable, quote};
use boxhome_privileged::chown::scope::{Exclusion, Extent};
use boxhome_privileged::contract::{Origin, Role};

use super::{CheckCase, Checker, ResolvedNeed};

/// A longer operand is replaced by one of its ancestors, so that the command can be pasted.
const MAX_OPERAND_BYTES: usize = 1024;

impl<V: View> Checker<'_, V> {
    /// The advice for the entry at `step`, with a `fix` command if that is safe. `action` says what `fix` would do.
    pub(super) fn repair_advice(&self, case: &CheckCase<'_>, step: usize, action: &str) -> Advice {
        let entry = &case.resolved.steps[step];
        let is_own = entry.inode.uid == self.user.ids.uid;
        let tool = case.need.tool().filter(|_| matches!(case.need.role, Role::Private(_)));
        match self.fix_target(case, step) {
            Ok((target, extent)) => {
                let glob_base = Some(self.glob_base(&case.resolved.path_of(step)).clone());
                let profile = tool.map(|tool| tool.profile.clone());
                let fix = FixAction { target, profile, keeps_others: extent == Extent::RootOwned, glob_base };
                Advice { text: action.into(), action: Some(RemedyAction::Fix(fix)), needs_root: !is_own }
            }
            Err(_) if is_own && !entry.mount.read_only && self.group_advice(case, step).is_none() => {
                Advice::for_user(format!("{action}, with chmod"))
            }
            Err(advice) => advice,
        }
    }

    /// The advice for a socket or a device, which is never re-owned: the user should join its group.
    pub(super) fn group_advice(&self, case: &CheckCase<'_>, step: usize) -> Option<Advice> {
        let special = self.scope.special_file(case.resolved, step)?;
        let (user, gid) = (&self.contract.user, case.resolved.steps[step].inode.gid);
        Some(Advice::for_root(match self.user.map.is_unmapped(gid.0) {
            true => format!(
                "its group is hidden by this user namespace. If {user} is meant to use it, start the box from an \
                 account in that group, with Podman's `--group-add keep-groups`"
            ),
            false => special.advice(user, self.accounts),
        }))
    }

    /// The advice for an entry that root runs or obeys, or that holds one.
    pub(super) fn run_by_root_advice(&self, case: &CheckCase<'_>, step: usize) -> Option<Advice> {
        let (user, run) = (&self.contract.user, self.scope.run_by_root.reached_through(case.resolved, step)?);
        let instead = match &case.need.variable {
            Some(name) => format!("point {name} at a place that {user} can write"),
            None => format!("use a path that is meant for {user}, such as one in its home"),
        };
        Some(Advice::for_root(format!("root runs or obeys {run}, so {user} must not be able to change it; {instead}")))
    }

    /// The advice for an entry that `fix` would skip even if it were an operand. `None` for any other entry.
    fn never_repaired_advice(&self, case: &CheckCase<'_>, step: usize) -> Option<Advice> {
        if let Some(advice) = self.group_advice(case, step) {
            return Some(advice);
        }
        let (entry, blocker) = (&case.resolved.steps[step], case.resolved.path_of(step));
        let (inode, exclusion) = (&entry.inode, self.scope.exclusion_at(case.resolved, step));
        let is_foreign = inode.uid != self.user.ids.uid;
        let is_named = self.scope.top_of(&blocker).is_some() || self.needs.iter().any(|need| need.physical == blocker);
        let holds_protected = is_named && is_foreign && self.scope.protected_ancestors.contains(&inode.id);
        let text = if entry.mount.read_only {
            "change it where the mount comes from, since it is read-only here".into()
        } else if exclusion == Some(Exclusion::Protected) || holds_protected {
            format!(
                "the contract protects {blocker} or something in it, so `fix` leaves it; \
                 keep what is protected apart from what must be writable"
            )
        } else if self.is_excluded(&blocker, inode.is_dir()) {
            format!("--exclude leaves {blocker} as it is; drop that glob, or keep what is needed elsewhere")
        } else if exclusion.is_some() || case.need.role == Role::PrivateTemporary {
            return Some(self.advice_outside(case, step, exclusion));
        } else if is_named && let Some(advice) = self.run_by_root_advice(case, step) {
            return Some(advice);
        } else if !is_foreign || inode.is_dir() {
            return None;
        } else if inode.is_setuid_or_setgid() {
            "`fix` leaves setuid and setgid files alone; remove it, or move it elsewhere".into()
        } else if inode.nlink > 1 {
            format!(
                "it has {} hard links, and `boxhome fix` takes it only where all of them are in the tree; \
                 otherwise replace it with a copy",
                inode.nlink
            )
        } else {
            return None;
        };
        Some(Advice::for_root(text))
    }

    /// Of the needs that cover `blocker`, returns the one under which `fix` may re-own the most.
    fn covering_need<'d>(
        &'d self,
        case: &CheckCase<'d>,
        blocker: &AbsPath,
        inode: &Inode,
    ) -> Option<(Extent, &'d ResolvedNeed)> {
        let covers = |need: &&ResolvedNeed| match need.role {
            _ if need.resolved.last().inode.mount != inode.mount => false,
            Role::Databases if *blocker == need.physical => true,
            Role::Databases => blocker.parent().as_ref() == Some(&need.physical) && !inode.is_dir(),
            Role::Executable | Role::RenamedInto | Role::Expected => false,
            role => !role.is_temporary() && blocker.starts_with(&need.physical),
        };
        let covering = self.needs.iter().chain([case.need]).filter(covers);
        // Asking to check a directory of the host, or a path in one, is not asking to re-own its files.
        let is_host_dir = |resolved: &Resolution| {
            let owner = resolved.steps[resolved.mount_point(resolved.last_index)].inode.uid;
            let is_another_users = !owner.is_root() && owner != self.user.ids.uid;
            match resolved.is_mount_point(resolved.last_index) {
                true => resolved.last().mount.is_host_bind(),
                false => is_another_users && self.scope.is_in_host_mount(resolved, resolved.last_index),
            }
        };
        let limit = |need: &ResolvedNeed| if is_host_dir(&need.resolved) { Extent::RootOwned } else { Extent::Whole };
        let extents = covering.filter_map(|need| Some((limit(need).min(*need.repairable.as_ref().ok()?), need)));
        extents.max_by_key(|(extent, need)| (*extent, need.role.is_tree(), Reverse(&need.physical)))
    }

    /// The operand of the `fix` that repairs the entry at `step`, or the advice to give if there is none.
    fn fix_target(&self, case: &CheckCase<'_>, step: usize) -> Result<(FixTarget, Extent), Advice> {
        if let Some(advice) = self.never_repaired_advice(case, step) {
            return Err(advice);
        }
        let (resolved, user) = (case.resolved, &self.contract.user);
        let (inode, blocker) = (&resolved.steps[step].inode, resolved.path_of(step));
        let manual = |text: String| Err(Advice::for_root(text));
        // An owner that a sandbox hides may be root. If it is not, `fix --keep-others` is still safe.
        let can_chown = inode.uid.is_root() || inode.uid == user.ids.uid || self.user.map.is_unmapped(inode.uid.0);
        let point = resolved.path_of(resolved.mount_point(step));
        let operand = |top: &AbsPath| FixTarget::Path(printable_ancestor(&blocker, top.max(&point)));
        match (self.covering_need(case, &blocker, inode), self.scope.top_of(&blocker)) {
            (Some((Extent::RootOwned, _)), _) if !can_chown => manual(format!(
                "{point} is a mount, and this may be a file of the host's user. Run the box with uid {0} for {user}, \
                 so that the ids match; or, if the files are meant to be taken, name it: {1}. With `--keep-others \
                 --from-owner {0}` that skips any other owner's",
                inode.uid,
                user.fix_command(&point)
            )),
            (Some((extent, need)), _) if need.role == Role::Databases && inode.is_dir() => {
                Ok((FixTarget::Databases(blocker), extent))
            }
            (Some((extent, need)), _) => Ok((operand(&need.physical), extent)),
            (None, Some(top)) if !point.starts_with(top) => Ok((operand(top), Extent::Whole)),
            (None, Some(top)) => {
                let is_fresh = point == blocker && self.scope.is_empty(&self.resolve(&point));
                // The mount is the home itself, or lies inside a tree that was declared to be the user's.
                let is_meant = point == *top || (case.need.role == Role::Writable && case.need.repairable.is_ok());
                let is_trusted = is_fresh || (is_meant && !self.scope.is_movable_mount(resolved, step));
                if can_chown && is_trusted && !self.scope.is_rootless_host_dir(resolved, step) {
                    return Ok((operand(&point), Extent::RootOwned));
                }
                manual(format!(
                    "{point} is a mount, which `fix` does not enter unasked, since its files may be the host's. Run \
                     the box with the uid that owns them; or, if they are meant for {user}, name it: {}",
                    user.fix_command(&point)
                ))
            }
            (None, None) => Err(self.advice_outside(case, step, None)),
        }
    }

    /// Whether the path of `step` is safe in a command for root: the user did not choose it and cannot redirect it.
    pub(super) fn has_stable_path(&self, case: &CheckCase<'_>, step: usize) -> bool {
        let is_chosen = matches!(case.need.origin, Origin::Project(_))
            || case.need.setting().is_some()
            || self.scope.untrusted_symlink(case.resolved).is_some();
        !is_chosen && self.scope.others().first_replaceable(case.resolved, step).is_none()
    }

    /// The advice for a blocker that the user must not be given.
    fn advice_outside(&self, case: &CheckCase<'_>, step: usize, exclusion: Option<Exclusion>) -> Advice {
        let (resolved, need, user) = (case.resolved, case.need, &self.contract.user);
        let (physical, blocker) = (resolved.physical_path(), resolved.path_of(step));
        let is_last = step == resolved.last_index;
        let is_ancestor = !resolved.is_found() || !is_last;
        let may_be_named = exclusion.is_none()
            && blocker.starts_with(&case.need.physical)
            && self.scope.run_by_root.reached_through(resolved, step).is_none();
        let or_name_it = match may_be_named {
            true => format!("; or, if you trust that it is meant for {user}, name it: {}", user.fix_command(&blocker)),
            false => String::new(),
        };
        let has_stable_path = self.has_stable_path(case, resolved.steps.len() - 1);
        if need.role == Role::Temporary && physical.as_os_str() == "/tmp" && has_stable_path && is_last {
            return Advice::for_root("make it the sticky directory that every user can write")
                .with_action(RemedyAction::MakeSharedTemp(physical));
        }
        if need.role == Role::Temporary {
            return Advice::for_user(format!("point TMPDIR at a directory that {user} can write"));
        }
        if need.tool().is_none() && exclusion == Some(Exclusion::SharedTemporary) {
            return Advice::for_user(format!(
                "`fix` never chowns what another user has in the temporary directory; use a directory there that \
                 {user} made, or one outside it"
            ));
        }
        if need.role == Role::PrivateTemporary || exclusion == Some(Exclusion::SharedTemporary) {
            return Advice::for_user(format!(
                "give {user} a private temporary directory: set TMPDIR to one in its home, or mount a fresh /tmp. Or \
                 have the owner remove {blocker}. `fix` never chowns what another user has in the temporary \
                 directory"
            ));
        }
        if let Some(symlink) = self.scope.untrusted_symlink(resolved) {
            return Advice::for_root(format!(
                "{} is a symlink that {user} could have made, so root does not follow it. Point it at a place that \
                 {user} can write{or_name_it}",
                resolved.path_of(symlink)
            ));
        }
        if let Some(setting) = need.setting() {
            return Advice::for_user(format!(
                "point {setting} at a place that {user} can write. {user} could have set it, so `fix` does not go \
                 by it{or_name_it}"
            ));
        }
        if matches!(need.origin, Origin::Project(_)) {
            return Advice::for_root(format!(
                "a file that {user} could have written points here, so `fix` does not go by it. Run the box with \
                 the uid that owns it{or_name_it}"
            ));
        }
        // Anyone who can write the parent directory could put a symlink at the name first.
        let is_root_only = !self.scope.others().has_write_access(&resolved.last().inode, || None);
        let is_missing_dir = resolved.is_missing() && is_last && need.role != Role::File;
        if is_missing_dir && self.scope.may_hold_a_tree(resolved, step) && has_stable_path && is_root_only {
            // Create the root of the missing tree, so that the user can create the rest.
            let top = self.scope.top_of(&physical).unwrap_or(&physical).clone();
            if !resolved.unresolved.iter().any(|name| name == "..") && !self.scope.run_by_root.forbids_dir(&top) {
                return Advice::for_root(format!("make the directory for {user}"))
                    .with_action(RemedyAction::CreateDir(top));
            }
        }
        match &need.variable {
            Some(name) => Advice::for_root(format!("point {name} at a place that {user} can write{or_name_it}")),
            None if is_ancestor && !resolved.is_missing() => Advice::for_root(format!(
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
pub(super) fn printable_ancestor(path: &AbsPath, top: &AbsPath) -> AbsPath {
    let mut kept = top.clone();
    for name in path.strip_prefix(top).into_iter().flatten() {
        if !is_printable(name) || kept.as_os_str().len() + name.len() > MAX_OPERAND_BYTES {
            break;
        }
        kept = kept.join(name);
    }
    kept
}
