//! Builds the Containerfile lines for paths that the user cannot write or run. An image is repaired by rebuilding it,
//! never by `fix`.

use std::ffi::OsStr;

use boxhome_diagnose::checks::reach::{BrokenTool, ObstacleKind};
use boxhome_diagnose::contract::image::XDG_VARIABLES;
use boxhome_fs::RemedyAction::{CreateDir, Fix, MakeSharedTemp, WidenAclMask};
use boxhome_fs::text::rwx;
use boxhome_fs::{AbsPath, Code, Fault, FileKind, FixTarget};
use boxhome_privileged::contract::{Need, Role};

use super::auditor::{Auditor, is_set_by_flag};
use super::hardening::SYSTEM_BIN;
use super::remedy_lines::{ImageRemedy, RemedyLines};
use super::tools::{INSTALLERS, Installer};

impl Auditor<'_> {
    /// Returns the remedy for a fault. If no Containerfile line can help, it is `doctor`'s advice with no lines.
    pub(super) fn remedy(&self, fault: &Fault) -> ImageRemedy {
        let advice_alone = || (fault.advice.text.clone(), RemedyLines::default());
        let (mut text, lines) = self.lines_for(fault).unwrap_or_else(advice_alone);
        let is_near = |volume: &AbsPath| volume.starts_with(&fault.blocker) || fault.physical_path.starts_with(volume);
        if lines.has_commands() && self.image.config.volumes.iter().any(is_near) {
            text += ". Do it before `VOLUME`, since some builders discard what is changed in a volume afterwards";
        }
        (text, lines)
    }

    fn lines_for(&self, fault: &Fault) -> Option<ImageRemedy> {
        let (user, blocker, lines) = (&self.contract.user, &fault.blocker, RemedyLines::default());
        let run_by_root = || self.scope.run_by_root.forbids_dir(&fault.physical_path);
        let with_advice = |lines| Some((fault.advice.text.clone(), lines));
        if let Some(tool) = self.broken_tool(fault) {
            return self.for_broken_tool(tool);
        }
        match (fault.code, &fault.advice.action) {
            (_, Some(CreateDir(path))) => with_advice(self.create_dir(path)),
            (_, Some(MakeSharedTemp(path))) => with_advice(lines.run("mkdir -p", [path]).run("chmod 1777", [path])),
            (_, Some(WidenAclMask(path, bits))) => {
                with_advice(lines.run(&format!("chmod g+{}", rwx(*bits).replace('-', "")), [path]))
            }
            (Code::TooOpen, _) => Some(("take that access away".into(), lines.run("chmod go-rwx", [blocker]))),
            (Code::ModeDenies, _) => {
                let top = fix_target(fault).unwrap_or(blocker);
                Some(("add the owner's rights".into(), lines.run("chmod -R u+rwX", [top])))
            }
            (Code::WrongOwner | Code::AclDenies | Code::StickyDirectory, _) => self.for_denied(fault),
            (Code::DanglingSymlink, _) if self.is_in_user_tree(blocker) => Some((
                "remove the symlink, unless its target is mounted at run time".into(),
                lines.run("rm", [blocker]),
            )),
            // The remedies below give the path to the user, which is unsafe if root runs something from it.
            (Code::GitOwnership | Code::MissingFolder | Code::DanglingSymlink, _) if run_by_root() => None,
            (Code::GitOwnership, _) => Some(self.chown_tree(&fault.physical_path)),
            (Code::MissingFolder, _) => Some((format!("create it for {user}"), self.create_dir(&fault.physical_path))),
            (Code::DanglingSymlink, _) => with_advice(self.create_dir(&fault.physical_path)),
            (Code::SymlinkLoop, _) => with_advice(lines.run("rm", [blocker])),
            (Code::WrongType, _) => {
                let aside = AbsPath::from([blocker.as_os_str().as_encoded_bytes(), b".old"].concat());
                Some(("move it aside".into(), lines.run("mv", [blocker, &aside])))
            }
            (Code::NoAccount, _) if user.name.is_none() => {
                let text = "give it an account with a home. For a uid that is not known when the image is built, set \
                            HOME to a directory that group 0 can write";
                let has = |name| self.resolve(&AbsPath::root().join("usr/sbin").join(name)).is_found();
                let adding = if has("adduser") && !has("useradd") { "adduser -D" } else { "useradd --create-home" };
                let line = format!("{adding} -u {0} user{0}", user.ids.uid);
                Some((text.into(), lines.run_argv(line.split(' ').map(OsStr::new).collect())))
            }
            (Code::HomeMismatch, _) => self.for_mismatch(fault),
            (Code::UnreachableTool, _) => self.for_unreachable(fault),
            _ => None,
        }
    }

    /// Returns whether a physical path lies in a tree that the user must be able to write.
    pub(super) fn is_in_user_tree(&self, physical: &AbsPath) -> bool {
        self.written.iter().any(|(_, top)| physical.starts_with(top))
    }

    /// Returns lines that create a directory for the user, along with its missing parents inside the user's trees.
    fn create_dir(&self, path: &AbsPath) -> RemedyLines {
        let ids = &self.contract.user.ids;
        let above = std::iter::successors(path.parent(), AbsPath::parent);
        let mut all: Vec<_> =
            above.take_while(|above| self.is_in_user_tree(above) && self.resolve(above).is_missing()).collect();
        all.reverse();
        let owner = format!("chown {}:{}", ids.uid, ids.gid);
        RemedyLines::default().run("mkdir -p", [path]).run(&owner, all.iter().chain([path]))
    }

    fn for_denied(&self, fault: &Fault) -> Option<ImageRemedy> {
        let (user, blocker) = (&self.contract.user, &fault.blocker);
        if let Some(top) = fix_target(fault) {
            return Some(self.chown_tree(top));
        }
        let holding = self.written.iter().filter(|(need, _)| fault.path.starts_with(&need.path));
        let (need, top) = holding.max_by_key(|(need, _)| (&need.path, need.role == Role::Temporary))?;
        let (resolved, at_blocker) = (self.resolve(&fault.path), self.resolve(blocker));
        let is_free = self.scope.exclusion_at(&at_blocker, at_blocker.last_index).is_none()
            && self.scope.run_by_root.reached_through(&at_blocker, at_blocker.last_index).is_none()
            && self.scope.special_file(&at_blocker, at_blocker.last_index).is_none();
        let is_inside = blocker.starts_with(top);
        // Whoever owns a directory can replace the programs in it.
        let holds_tools = self.contract.search_path.iter().any(|dir| self.physical(dir).starts_with(top));
        if need.role == Role::PrivateTemporary && blocker == top {
            let text = format!("remove it, so that the tool makes its own for {user}");
            return Some((text, RemedyLines::default().run("rm -rf", [blocker])));
        }
        if need.role == Role::Temporary && blocker == top {
            let text = "make it a sticky directory that every user can write".into();
            return Some((text, RemedyLines::default().run("chmod 1777", [blocker])));
        }
        if is_inside && is_free && (!holds_tools || self.scope.is_in_home(blocker)) {
            let top = if fault.physical_path.starts_with(blocker) { blocker } else { &fault.physical_path };
            return Some(self.chown_tree(top));
        }
        if let Some(moved) = self.relocate_to_home(need) {
            return Some(moved);
        }
        match self.user.check_search(&resolved) {
            Err(_) if !is_inside && !self.accounts.is_in_roots_home(blocker) => {
                Some((format!("let {user} pass through it"), RemedyLines::default().run("chmod a+x", [blocker])))
            }
            Ok(()) if resolved.is_missing() && !is_inside => {
                let dir = if need.role == Role::File { top.parent()? } else { top.clone() };
                let may_create = dir != *blocker && !self.scope.run_by_root.forbids_dir(&dir);
                may_create.then(|| (format!("make the directory for {user}"), self.create_dir(&dir)))
            }
            _ => None,
        }
    }

    /// Points the variable that moved a tool's directory at a new directory in the home.
    fn relocate_to_home(&self, need: &Need) -> Option<ImageRemedy> {
        let (user, name) = (&self.contract.user, need.variable.as_ref()?);
        let dir = self.home()?.join(".local/share").join(name.to_lowercase());
        let text =
            format!("point {name} at a directory of {user}'s own, and leave this one, with its programs, to root");
        (!is_set_by_flag(self.request, name)).then(|| (text, self.create_dir(&dir).env(name, dir.as_os_str())))
    }

    /// Gives a tree to the user, except for protected paths. Programs in it are first copied out of the user's reach.
    fn chown_tree(&self, top: &AbsPath) -> ImageRemedy {
        // Volumes that only the runtime creates do not exist during the build, so create them first.
        let is_absent = |volume: &&AbsPath| {
            let resolved = self.resolve(volume);
            resolved.physical_path().starts_with(top) && self.image.layer_of(resolved.node).is_none()
        };
        let user = &self.contract.user;
        let mut lines = RemedyLines::default().run("mkdir -p", self.image.config.volumes.iter().filter(is_absent));
        let mut text = format!("chown it to {user}");
        let home = self.home().map(|home| self.physical(home));
        let is_its = |installer: &&Installer| home.as_ref().is_some_and(|home| home.join(installer.dir) == *top);
        if let Some(installer) = INSTALLERS.iter().find(is_its) {
            lines = self.copy_programs(lines, &top.join("bin"));
            text = format!(
                "chown the cache to {user}, and keep the programs root's, in {SYSTEM_BIN}. Next time, run `{}` as \
                 root, with root's own HOME",
                installer.as_root
            );
        }
        let owner = format!("{}:{}", user.ids.uid, user.ids.gid);
        let existing = self.protected_paths().map(|path| self.resolve(&path)).filter(|resolved| resolved.is_found());
        let excluded: Vec<_> = existing.map(|it| it.physical_path()).filter(|path| path.starts_with(top)).collect();
        lines = if excluded.is_empty() {
            lines.run(&format!("chown -hR {owner}"), [top])
        } else {
            let word = OsStr::new;
            let pruned =
                excluded.iter().flat_map(|path| [word("-samefile"), path.as_os_str(), word("-prune"), word("-o")]);
            let action = ["-exec", "chown", "-h", &owner, "{}", "+"].map(word);
            lines.run_argv([word("find"), top.as_os_str()].into_iter().chain(pruned).chain(action).collect())
        };
        let resolved = self.resolve(top);
        let lacks_rights = resolved.last().inode.is_dir() && resolved.last().inode.mode & 0o700 != 0o700;
        (text, if lacks_rights { lines.run("chmod u+rwx", [top]) } else { lines })
    }

    fn for_mismatch(&self, fault: &Fault) -> Option<ImageRemedy> {
        let name = XDG_VARIABLES.into_iter().find(|name| fault.what.starts_with(name)).unwrap_or("HOME");
        let value = if name == "HOME" { self.contract.user.home.as_ref()?.as_os_str() } else { OsStr::new("") };
        let remedy = (fault.advice.text.clone(), RemedyLines::default().env(name, value));
        (!is_set_by_flag(self.request, name)).then_some(remedy)
    }

    fn for_broken_tool(&self, tool: &BrokenTool) -> Option<ImageRemedy> {
        let (fault, lines) = (&tool.fault, RemedyLines::default());
        let is_file = self.resolve(&fault.blocker).is(FileKind::File);
        let holds_plain_programs = |dir: AbsPath| {
            self.contract.search_path.contains(&dir) && !self.resolve(&dir.join("../pyvenv.cfg")).is_found()
        };
        match tool.kind {
            ObstacleKind::NotExecutable | ObstacleKind::ClosedEntry if is_file => {
                Some(("let everyone run it".into(), lines.run("chmod a+rx", [&fault.blocker])))
            }
            ObstacleKind::ClosedEntry => {
                Some(("let everyone read it".into(), lines.run("chmod -R a+rX", [&fault.blocker])))
            }
            ObstacleKind::CarriageReturn => {
                Some((fault.advice.text.clone(), lines.run(r"sed -i s/\r$//", [&fault.blocker])))
            }
            ObstacleKind::ClosedDir if fault.path.parent().is_some_and(holds_plain_programs) => {
                self.for_unreachable(fault)
            }
            _ => None,
        }
    }

    fn for_unreachable(&self, fault: &Fault) -> Option<ImageRemedy> {
        let (user, resolved, dir) = (&self.contract.user, self.resolve(&fault.path), fault.path.parent()?);
        self.blocking_step(&resolved).filter(|_| resolved.is_found())?;
        let as_root = Installer::of(&dir).map(|installer| format!(", as `{}` does", installer.as_root));
        let text = format!("install it where {user} can reach it, such as {SYSTEM_BIN}{}", as_root.unwrap_or_default());
        if self.user.check_search(&self.resolve(&dir)).is_err() {
            return Some((text, self.copy_programs(RemedyLines::default(), &dir)));
        }
        let is_blocked = |&step: &usize| {
            let entry = &resolved.steps[step];
            (entry.is_searched || step == resolved.last_index) && !self.may_execute(entry)
        };
        let blocked: Vec<_> = (0..resolved.steps.len()).filter(is_blocked).map(|step| resolved.path_of(step)).collect();
        let (file, dirs): (Vec<_>, Vec<_>) = blocked.iter().partition(|&path| *path == fault.physical_path);
        let text =
            if dirs.is_empty() { "let everyone run it".into() } else { format!("{text}; or let {user} pass through") };
        Some((text, RemedyLines::default().run("chmod a+x", dirs).run("chmod a+rx", file)))
    }
}

/// Returns the path that `doctor` would tell `fix` to repair.
fn fix_target(fault: &Fault) -> Option<&AbsPath> {
    let Some(Fix(fix)) = &fault.advice.action else { return None };
    if let FixTarget::Path(path) | FixTarget::Databases(path) = &fix.target { Some(path) } else { None }
}
