//! Builds the Containerfile lines for paths that the user cannot write or run. An image is repaired by rebuilding it,
//! never by `fix`.

use std::ffi::OsStr;

use boxhome_diagnose::contract::image::XDG_VARIABLES;
use boxhome_fs::access::rights::SEARCH;
use boxhome_fs::text::rwx;
use boxhome_fs::{AbsPath, Code, Cure as FaultCure, Fault, Fix, Target};
use boxhome_privileged::contract::{Need, Role};

use super::lines::{Cure, Lines};
use super::scene::{Scene, is_given};
use super::sealing::SYSTEM_BIN;
use super::tools::{INSTALLERS, Installer};

impl Scene<'_> {
    /// Returns the remedy for a fault. If no Containerfile line can help, it is `doctor`'s advice with no lines.
    pub(super) fn cure(&self, fault: &Fault) -> Cure {
        let Some((mut text, lines)) = self.lines_for(fault) else {
            return (fault.advice.text.clone(), Lines::default());
        };
        let is_near = |volume: &AbsPath| volume.starts_with(&fault.blocker) || fault.physical.starts_with(volume);
        if lines.has_commands() && self.image.config.volumes.iter().any(is_near) {
            text += ". Do it before `VOLUME`, since some builders discard what is changed in a volume afterwards";
        }
        (text, lines)
    }

    fn lines_for(&self, fault: &Fault) -> Option<Cure> {
        let (user, blocker, lines) = (&self.contract.user, &fault.blocker, Lines::default());
        let words = |lines| Some((fault.advice.text.clone(), lines));
        match (fault.code, &fault.advice.cure) {
            (_, Some(FaultCure::Create(path))) => words(self.create(path)),
            (_, Some(FaultCure::ShareTemporary(path))) => {
                words(lines.run("mkdir -p", [path]).run("chmod 1777", [path]))
            }
            (_, Some(FaultCure::RaiseMask(path, bits))) => {
                words(lines.run(&format!("chmod g+{}", rwx(*bits).replace('-', "")), [path]))
            }
            (Code::TooOpen, _) => Some(("take that access away".into(), lines.run("chmod go-rwx", [blocker]))),
            (Code::ModeDenies, _) => Some((
                "add the owner's rights".into(),
                lines.run("chmod -R u+rwX", [self.operand(fault).unwrap_or(blocker)]),
            )),
            (Code::WrongOwner | Code::AclDenies | Code::StickyDirectory, _) => self.for_shut_out(fault),
            (Code::DanglingSymlink, _) if self.is_for_user(blocker) => {
                Some(("remove the link, unless its target is mounted at run time".into(), lines.run("rm", [blocker])))
            }
            // The remedies below give the path to the user, which is unsafe if root runs something from it.
            (Code::GitOwnership | Code::MissingFolder | Code::DanglingSymlink, _)
                if self.territory.run_by_root.forbids_directory(&fault.physical) =>
            {
                None
            }
            (Code::GitOwnership, _) => Some(self.hand_over(&fault.physical)),
            (Code::MissingFolder, _) => Some((format!("make it for {user}"), self.create(&fault.physical))),
            (Code::DanglingSymlink, _) => words(self.create(&fault.physical)),
            (Code::SymlinkLoop, _) => words(lines.run("rm", [blocker])),
            (Code::WrongType, _) => {
                let aside = AbsPath::from([blocker.as_os_str().as_encoded_bytes(), b".old"].concat());
                Some(("move it aside".into(), lines.run("mv", [blocker, &aside])))
            }
            (Code::NoAccount, _) if user.name.is_none() => {
                let text = "give it an account with a home. For a uid that is not known when the image is built, set \
                            HOME to a folder that group 0 can write";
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
    pub(super) fn is_for_user(&self, physical: &AbsPath) -> bool {
        self.written.iter().any(|(_, top)| physical.starts_with(top))
    }

    fn operand<'f>(&self, fault: &'f Fault) -> Option<&'f AbsPath> {
        match &fault.advice.cure {
            Some(FaultCure::Fix(Fix { target: Target::Path(path) | Target::Databases(path), .. })) => Some(path),
            _ => None,
        }
    }

    /// Returns lines that create a directory for the user, along with its missing parents inside the user's trees.
    fn create(&self, path: &AbsPath) -> Lines {
        let ids = &self.contract.user.ids;
        let above = std::iter::successors(path.parent(), AbsPath::parent);
        let mut all: Vec<_> =
            above.take_while(|above| self.is_for_user(above) && self.resolve(above).is_missing()).collect();
        all.reverse();
        let owner = format!("chown {}:{}", ids.uid, ids.gid);
        Lines::default().run("mkdir -p", [path]).run(&owner, all.iter().chain([path]))
    }

    fn for_shut_out(&self, fault: &Fault) -> Option<Cure> {
        let (user, blocker) = (&self.contract.user, &fault.blocker);
        if let Some(top) = self.operand(fault) {
            return Some(self.hand_over(top));
        }
        let holding = self.written.iter().filter(|(need, _)| fault.path.starts_with(&need.path));
        let (need, top) = holding.max_by_key(|(need, _)| (&need.path, need.role == Role::Temporary))?;
        let (trail, at_blocker) = (self.resolve(&fault.path), self.resolve(blocker));
        let is_free = self.territory.step_off_limits(&at_blocker, at_blocker.at).is_none()
            && self.territory.run_by_root.through_entry(&at_blocker, at_blocker.at).is_none()
            && self.territory.special_file(&at_blocker, at_blocker.at).is_none();
        let is_inside = blocker.starts_with(top);
        // Whoever owns a directory can replace the programs in it.
        let holds_tools =
            self.contract.search_path.iter().any(|folder| self.resolve(folder).physical().starts_with(top));
        if need.role == Role::PrivateTemporary && blocker == top {
            let text = format!("remove it, so that the tool makes its own for {user}");
            return Some((text, Lines::default().run("rm -rf", [blocker])));
        }
        if need.role == Role::Temporary && blocker == top {
            let text = "make it a sticky folder that every user can write".into();
            return Some((text, Lines::default().run("chmod 1777", [blocker])));
        }
        if is_inside && is_free && (!holds_tools || self.territory.is_in_home(blocker)) {
            return Some(self.hand_over(if fault.physical.starts_with(blocker) { blocker } else { &fault.physical }));
        }
        if let Some(moved) = self.moved_home(need) {
            return Some(moved);
        }
        match self.user.reach(&trail) {
            Err(_) if !is_inside && !self.accounts.is_in_roots_home(blocker) => {
                Some((format!("let {user} pass through it"), Lines::default().run("chmod a+x", [blocker])))
            }
            Ok(()) if trail.is_missing() && !is_inside => {
                let folder = if need.role == Role::File { top.parent()? } else { top.clone() };
                let may_create = folder != *blocker && !self.territory.run_by_root.forbids_directory(&folder);
                may_create.then(|| (format!("make the folder for {user}"), self.create(&folder)))
            }
            _ => None,
        }
    }

    /// Points the variable that moved a tool's directory at a new directory in the home.
    fn moved_home(&self, need: &Need) -> Option<Cure> {
        let (user, name) = (&self.contract.user, need.variable.as_ref()?);
        let folder = self.home()?.join(".local/share").join(name.to_lowercase());
        let text = format!("point {name} at a folder of {user}'s own, and leave this one, with its programs, to root");
        (!is_given(self.request, name)).then(|| (text, self.create(&folder).set(name, folder.as_os_str())))
    }

    /// Gives a tree to the user, except for protected paths. Programs in it are first copied out of the user's reach.
    fn hand_over(&self, top: &AbsPath) -> Cure {
        // Volumes that only the runtime creates do not exist during the build, so create them first.
        let is_absent = |volume: &&AbsPath| {
            let trail = self.resolve(volume);
            trail.physical().starts_with(top) && self.image.maker(trail.node).is_none()
        };
        let user = &self.contract.user;
        let mut lines = Lines::default().run("mkdir -p", self.image.config.volumes.iter().filter(is_absent));
        let mut text = format!("give it to {user}");
        let home = self.home().map(|home| self.resolve(home).physical());
        let is_its = |installer: &&Installer| home.as_ref().is_some_and(|home| home.join(installer.folder) == *top);
        if let Some(installer) = INSTALLERS.iter().find(is_its) {
            lines = self.copy_programs(lines, &top.join("bin"));
            text = format!(
                "give the cache to {user}, and keep the programs root's, in {SYSTEM_BIN}. Next time, run `{}` as root, \
                 with root's own HOME",
                installer.as_root
            );
        }
        let owner = format!("{}:{}", user.ids.uid, user.ids.gid);
        let protected =
            self.contract.protected.iter().flat_map(|protected| protected.candidates(&self.contract.search_path));
        let spared: Vec<_> = protected
            .map(|path| self.resolve(&path))
            .filter(|trail| trail.is_found())
            .map(|trail| trail.physical())
            .filter(|path| path.starts_with(top))
            .collect();
        lines = if spared.is_empty() {
            lines.run(&format!("chown -hR {owner}"), [top])
        } else {
            let word = OsStr::new;
            let pruned =
                spared.iter().flat_map(|path| [word("-samefile"), path.as_os_str(), word("-prune"), word("-o")]);
            let action = ["-exec", "chown", "-h", &owner, "{}", "+"].map(word);
            lines.run_argv([word("find"), top.as_os_str()].into_iter().chain(pruned).chain(action).collect())
        };
        let trail = self.resolve(top);
        let lacks_rights = trail.last().inode.is_folder() && trail.last().inode.mode & 0o700 != 0o700;
        (text, if lacks_rights { lines.run("chmod u+rwx", [top]) } else { lines })
    }

    fn for_mismatch(&self, fault: &Fault) -> Option<Cure> {
        let name = XDG_VARIABLES.into_iter().find(|name| fault.what.starts_with(name)).unwrap_or("HOME");
        let value = if name == "HOME" { self.contract.user.home.as_ref()?.as_os_str() } else { OsStr::new("") };
        (!is_given(self.request, name)).then(|| (fault.advice.text.clone(), Lines::default().set(name, value)))
    }

    fn for_unreachable(&self, fault: &Fault) -> Option<Cure> {
        let (user, trail, folder) = (&self.contract.user, self.resolve(&fault.path), fault.path.parent()?);
        self.bars(&trail).filter(|_| trail.is_found())?;
        let as_root = Installer::of(&folder).map(|installer| format!(", as `{}` does", installer.as_root));
        let text = format!("install it where {user} can reach it, such as {SYSTEM_BIN}{}", as_root.unwrap_or_default());
        if self.user.reach(&self.resolve(&folder)).is_err() {
            return Some((text, self.copy_programs(Lines::default(), &folder)));
        }
        let is_shut = |&step: &usize| {
            let entry = &trail.steps[step];
            (entry.is_searched || step == trail.at)
                && self.user.permission(&entry.inode, || entry.acl.clone(), SEARCH).is_err()
        };
        let shut: Vec<_> = (0..trail.steps.len()).filter(is_shut).map(|step| trail.path_of(step)).collect();
        let (file, folders): (Vec<_>, Vec<_>) = shut.iter().partition(|&path| *path == fault.physical);
        let text = if folders.is_empty() {
            "let everyone run it".into()
        } else {
            format!("{text}; or let {user} pass through")
        };
        Some((text, Lines::default().run("chmod a+x", folders).run("chmod a+rx", file)))
    }
}
