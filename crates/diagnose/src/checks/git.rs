//! Checks git repositories: that a worktree's git directory exists, and that git accepts its owner.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::operation::Operation;
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::{AbsPath, Advice, Code, Cure, Kind, Severity, View, quote};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::{Case, Checker, Demand, git_config};

const MOST_POINTER_BYTES: u64 = 8192;

impl<V: View> Checker<'_, V> {
    /// Checks the repository at `worktree`, which is in `tree`. Returns the git directories that must also be writable.
    pub(super) fn check_repository(&self, worktree: &AbsPath, tree: &Demand) -> Vec<Demand> {
        let severity = if tree.need.role == Role::Home { Severity::Warning } else { tree.severity };
        let top = self.resolve(worktree);
        let dot_git = top.join(self.view, ".git");
        let pointer = self.pointer(&dot_git, &top, "gitdir: ");
        let git_folder = pointer.as_ref().map_or_else(|| dot_git.clone(), |path| self.resolve(path));
        if let Some(target) = pointer.as_ref().filter(|_| git_folder.is_missing()) {
            // Packages sometimes ship the `.git` file of a submodule, which nothing ever follows.
            if !worktree.strip_prefix(&tree.need.path).is_ok_and(|rest| rest.iter().any(|name| name == "node_modules"))
            {
                let severity = if *worktree == tree.need.path { severity } else { Severity::Warning };
                self.report_dangling(&Case { demand: tree, path: worktree, trail: &dot_git, severity }, &top, target);
            }
            return Vec::new();
        }
        // Codex's sandbox puts an empty `.git` in every writable root.
        if git_folder.join(self.view, "HEAD").is_missing() || !git_folder.names_an_entry() || git_folder.is(Kind::File)
        {
            return Vec::new();
        }
        self.check_ownership(
            &Case { demand: tree, path: worktree, trail: &top, severity },
            [&top, &dot_git, &git_folder],
        );

        // Agents' sandboxes make the git directory read-only on purpose, and a read-only mount may be deliberate too.
        let is_sandboxed = self.confinement.agent().is_some();
        let (folders, severity) = match pointer {
            Some(own) => {
                let common = self
                    .pointer(&git_folder.join(self.view, "commondir"), &git_folder, "")
                    .map(|path| self.resolve(&path).physical());
                (common.into_iter().chain([own]).collect(), if is_sandboxed { Severity::Warning } else { severity })
            }
            None if dot_git.last().mount.read_only && !is_sandboxed => (vec![worktree.join(".git")], Severity::Warning),
            None => (Vec::new(), severity),
        };
        let origin = Origin::Project(format!("the git folder of {worktree}"));
        folders.into_iter().map(|path| self.demand(Need::new(path, Role::Folder, origin.clone()), severity)).collect()
    }

    /// Reads the path that follows `prefix` in a one-line file such as `.git` or `commondir`.
    fn pointer(&self, file: &Reached<V::Node>, folder: &Trail, prefix: &str) -> Option<AbsPath> {
        let text = file.is(Kind::File).then(|| self.view.read(&file.node, MOST_POINTER_BYTES).ok())??;
        Some(folder.physical().join(OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii_end())))
    }

    fn report_dangling(&self, case: &Case<'_>, top: &Trail, target: &AbsPath) {
        let what = format!("git cannot use {}", case.path);
        let why = format!("it is a linked worktree or a submodule, and its git folder, {target}, is not there");
        let advice = Advice::for_user(format!(
            "mount the main repository at that same path; or, if it has moved, run `git worktree repair {}` in it",
            quote(case.path.as_os_str())
        ));
        let mut fault = self.fault(case, Code::GitDanglingWorktree, case.trail.at, what, why, advice);
        fault.physical = top.physical();
        self.report(fault);
    }

    /// Reports git's "dubious ownership" error. `parts` are the worktree, its `.git` and its git directory.
    fn check_ownership(&self, case: &Case<'_>, parts: [&Trail; 3]) {
        let user = &self.contract.user;
        let Some(foreign) = parts.into_iter().find(|part| part.is_found() && part.last().inode.uid != user.ids.uid)
        else {
            return;
        };
        let (inode, worktree) = (&foreign.last().inode, case.trail.physical());
        // If the entry is not writable either, that is reported instead.
        let is_writable =
            self.user.check(foreign, if inode.is_folder() { Operation::Create } else { Operation::Write }).is_ok();
        if !is_writable || git_config::trusts(self.view, &self.contract.git, user.home.as_ref(), &worktree) {
            return;
        }
        let what = format!("git refuses the repository {} for its \"dubious ownership\"", case.path);
        let why = format!("{user} can write it, but {} belongs to {}", foreign.physical(), self.owner(inode));
        let advice = Advice::for_user(format!(
            "best, run the box with the uid that owns it. Or have {user} trust this one path, if its hooks and \
             config can be trusted: `git config --global --add safe.directory {}`",
            quote(worktree.as_os_str())
        ));
        // git saves its settings by rename.
        let can_save = |file: &AbsPath| {
            let file = self.resolve(file);
            self.user.check(&file, if file.is_found() { Operation::Replace } else { Operation::Create }).is_ok()
        };
        let cure =
            self.contract.git.files.last().is_some_and(can_save).then(|| Cure::TrustRepository(worktree.clone()));
        let case = &Case { trail: foreign, ..*case };
        let mut fault = self.fault(case, Code::GitOwnership, foreign.at, what, why, Advice { cure, ..advice });
        fault.physical = worktree;
        self.report(fault);
    }
}
