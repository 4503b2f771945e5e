//! Checks git repositories: that a worktree's git directory exists, and that git accepts its owner.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::access::{Operation, Resolution, Resolved};
use boxhome_fs::{AbsPath, Advice, Code, Fault, FileKind, RemedyAction, Severity, View, quote};
use boxhome_privileged::contract::{Need, Origin, Role};

use super::{CheckCase, Checker, ResolvedNeed, git_config};

const MAX_PATH_FILE_BYTES: u64 = 8192;

impl<V: View> Checker<'_, V> {
    /// Checks the repository at `worktree`, which is in `tree`. Returns the git directories that must also be writable.
    pub(super) fn check_repository(&self, worktree: &AbsPath, tree: &ResolvedNeed) -> Vec<ResolvedNeed> {
        let severity = if tree.role == Role::Home { Severity::Warning } else { tree.severity };
        let top = self.resolve(worktree);
        let dot_git = top.join(self.view, ".git");
        let gitdir = self.read_path_file(&dot_git, &top, "gitdir: ");
        let git_dir = gitdir.as_ref().map_or_else(|| dot_git.clone(), |path| self.resolve(path));
        if let Some(target) = gitdir.as_ref().filter(|_| git_dir.is_missing()) {
            // Packages sometimes ship the `.git` file of a submodule, which nothing ever follows.
            let below = worktree.strip_prefix(&tree.path);
            if !below.is_ok_and(|below| below.iter().any(|name| name == "node_modules")) {
                let severity = if *worktree == tree.path { severity } else { Severity::Warning };
                self.report_dangling(&tree.case(worktree, &dot_git, severity), &top, target);
            }
            return Vec::new();
        }
        // Codex's sandbox puts an empty `.git` in every writable root.
        if git_dir.join(self.view, "HEAD").is_missing() || !git_dir.names_an_entry() || git_dir.is(FileKind::File) {
            return Vec::new();
        }
        self.check_ownership(&tree.case(worktree, &top, severity), [&top, &dot_git, &git_dir]);

        // Agents' sandboxes make the git directory read-only on purpose, and a read-only mount may be deliberate too.
        let is_sandboxed = self.confinement.agent().is_some();
        let (dirs, severity) = match gitdir {
            Some(own) => {
                let common = self.read_path_file(&git_dir.join(self.view, "commondir"), &git_dir, "");
                let common = common.map(|path| self.resolve(&path).physical_path());
                (common.into_iter().chain([own]).collect(), if is_sandboxed { Severity::Warning } else { severity })
            }
            None if dot_git.last().mount.read_only && !is_sandboxed => (vec![worktree.join(".git")], Severity::Warning),
            None => (Vec::new(), severity),
        };
        let origin = Origin::Project(format!("the git directory of {worktree}"));
        dirs.into_iter().map(|path| self.resolve_need(Need::new(path, Role::Dir, origin.clone()), severity)).collect()
    }

    /// Reads the path that follows `prefix` in a one-line file such as `.git` or `commondir`.
    fn read_path_file(&self, file: &Resolved<V::Node>, dir: &Resolution, prefix: &str) -> Option<AbsPath> {
        let text = file.is(FileKind::File).then(|| self.view.read(&file.node, MAX_PATH_FILE_BYTES).ok())??;
        Some(dir.physical_path().join(OsStr::from_bytes(text.strip_prefix(prefix.as_bytes())?.trim_ascii_end())))
    }

    fn report_dangling(&self, case: &CheckCase<'_>, top: &Resolution, target: &AbsPath) {
        let what = format!("git cannot use {}", case.path);
        let why = format!("it is a linked worktree or a submodule, and its git directory, {target}, is not there");
        let advice = Advice::for_user(format!(
            "mount the main repository at that same path; or, if it has moved, run `git worktree repair {}` in it",
            quote(case.path.as_os_str())
        ));
        let fault = self.fault(case, Code::GitDanglingWorktree, case.resolved.last_index, what, why, advice);
        self.report(Fault { physical_path: top.physical_path(), ..fault });
    }

    /// Reports git's "dubious ownership" error. `parts` are the worktree, its `.git` and its git directory.
    fn check_ownership(&self, case: &CheckCase<'_>, parts: [&Resolution; 3]) {
        let user = &self.contract.user;
        let is_foreign = |part: &&Resolution| part.is_found() && part.last().inode.uid != user.ids.uid;
        let Some(foreign) = parts.into_iter().find(is_foreign) else { return };
        let (inode, worktree) = (&foreign.last().inode, case.resolved.physical_path());
        // If the entry is not writable either, that is reported instead.
        let is_writable =
            self.user.check(foreign, if inode.is_dir() { Operation::Create } else { Operation::Write }).is_ok();
        if !is_writable || git_config::is_safe_directory(self.view, &self.contract.git, user.home.as_ref(), &worktree) {
            return;
        }
        let what = format!("git refuses the repository {} for its \"dubious ownership\"", case.path);
        let why =
            format!("{user} can write it, but {} belongs to {}", foreign.physical_path(), self.describe_owner(inode));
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
        let can_trust = self.contract.git.files.last().is_some_and(can_save);
        let action = can_trust.then(|| RemedyAction::TrustRepository(worktree.clone()));
        let case = &CheckCase { resolved: foreign, ..*case };
        let fault = self.fault(case, Code::GitOwnership, foreign.last_index, what, why, Advice { action, ..advice });
        self.report(Fault { physical_path: worktree, ..fault });
    }
}
