//! Widens a remedy to the tree that a tool treats as one, so that the next run does not fail on the entry beside it.

use boxhome_fs::access::Resolution;
use boxhome_fs::{AbsPath, Code, Fault, FixTarget, RemedyAction, View};

use crate::checks::{Checker, ResolvedNeed};

/// The directories that a package manager fills as a whole, and that are often volumes.
const DEPENDENCY_DIRS: [&str; 2] = ["node_modules", ".venv"];

fn is_dependency_dir(resolved: &Resolution, step: usize) -> bool {
    DEPENDENCY_DIRS.iter().any(|&name| resolved.steps[step].name == name)
}

impl<V: View> Checker<'_, V> {
    /// Returns the mount that holds `step`, if it is a volume of root's or the user's for a project's dependencies.
    pub(super) fn dependency_volume(&self, resolved: &Resolution, step: usize, project: &AbsPath) -> Option<AbsPath> {
        let top = resolved.mount_point(step);
        let (point, owner) = (resolved.path_of(top), resolved.steps[top].inode.uid);
        let is_meant = is_dependency_dir(resolved, top) && (owner.is_root() || owner == self.user.ids.uid);
        (is_meant && point.starts_with(project) && !self.scope.is_rootless_host_dir(resolved, step)).then_some(point)
    }

    /// Makes the remedy for an entry of root's cover all that is root's in the dependency or git directory around it.
    pub(super) fn widen_remedy(&self, fault: &mut Fault, need: &ResolvedNeed) {
        let Some(RemedyAction::Fix(fix)) = &mut fault.advice.action else { return };
        let FixTarget::Path(operand) = &fix.target else { return };
        let resolved = self.resolve(operand);
        let entry = &resolved.last().inode;
        if fault.code != Code::WrongOwner || !resolved.is_found() || !entry.uid.is_root() || need.repairable.is_err() {
            return;
        }
        let is_one_tree = |&step: &usize| {
            let path = resolved.path_of(step);
            is_dependency_dir(&resolved, step)
                || path.ends_with(".git/objects")
                || (path.ends_with(".git") && self.owns_settings_of(&path))
        };
        let may_be_named = |&step: &usize| {
            resolved.steps[step].inode.mount == entry.mount
                && resolved.path_of(step).starts_with(&need.physical)
                && self.scope.exclusion_at(&resolved, step).is_none()
                && self.scope.run_by_root.reached_through(&resolved, step).is_none()
        };
        let above = resolved.ancestors(resolved.last_index).skip(1);
        if let Some(top) = above.filter(is_one_tree).filter(may_be_named).last() {
            let top = resolved.path_of(top);
            fault.advice.text = format!("chown all that is root's in {top} to {}", self.contract.user);
            (fix.target, fix.keeps_others) = (FixTarget::Path(top), true);
        }
    }

    /// Whether a git directory's settings and hooks are the user's. Root may have kept them on purpose.
    fn owns_settings_of(&self, git_dir: &AbsPath) -> bool {
        let hooks = self.resolve(&git_dir.join("hooks"));
        let names = if hooks.is_found() { self.view.names(&hooks.node, |_| true) } else { Vec::new() };
        let each_hook = names.iter().map(|name| git_dir.join("hooks").join(name));
        [git_dir.join("config"), git_dir.join("hooks")].into_iter().chain(each_hook).all(|path| {
            let resolved = self.resolve(&path);
            resolved.is_missing() || (resolved.is_found() && resolved.last().inode.uid == self.user.ids.uid)
        })
    }
}
