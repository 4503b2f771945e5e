//! Decides what root does at the destination of a copy, and creates and chowns the directories.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::access::{Adversary, Resolution, Resolved, SEARCH};
use boxhome_fs::{
    AbsPath, Account, Accounts, DirCursor, Error, ErrorCode, FileKind, Handle, Inode, LiveView, RelPath, text,
};

use super::entry_writer::EntryWriter;
use crate::chown::chown_to_user;
use crate::chown::scope::{Exclusion, RepairScope};
use crate::contract::Contract;
use crate::mkdir;

/// Where a copy goes.
pub struct CopyTarget<'a> {
    /// The resolution of the destination as it was typed.
    pub resolution: &'a Resolution,
    /// The physical path of the directory that the sources go into. It may be missing.
    pub base: &'a AbsPath,
    pub names: Vec<TargetName<'a>>,
    /// The physical paths that the contract protects.
    pub protected: &'a [AbsPath],
    pub dry_run: bool,
}

/// The name that one source gets in the base. It is empty if only the source's contents are copied.
pub struct TargetName<'a> {
    pub name: &'a RelPath,
    pub is_tree: bool,
}

/// What root has left to do while the entries arrive.
#[derive(Default)]
pub struct RemainingWork<'a> {
    pub home_dirs: Option<HomeDirs<'a>>,
    pub writer: Option<EntryWriter>,
}

/// Prepares the destination of a copy with root's rights, within the limits of a [`RepairScope`].
pub struct DestinationSetup<'a> {
    view: &'a LiveView,
    contract: &'a Contract,
    scope: RepairScope<'a, LiveView>,
}

impl<'a> DestinationSetup<'a> {
    pub fn new(view: &'a LiveView, contract: &'a Contract, accounts: &Accounts) -> Self {
        Self { view, contract, scope: RepairScope::new(view, contract, accounts) }
    }

    /// Does all that root can before the first entry. A dry run changes nothing, and refuses what a real run would.
    pub fn prepare(self, target: &CopyTarget<'_>) -> Result<RemainingWork<'a>, Error> {
        if !target.dry_run {
            self.chown_ancestors(target.resolution);
        }
        let is_trusted = self.scope.untrusted_symlink(target.resolution).is_none();
        let Some(base) = is_trusted.then(|| self.resolve(target.base)).flatten() else {
            return Ok(RemainingWork::default());
        };
        let mut files = Vec::new();
        if !base.unresolved.is_empty() && base.is_missing() && self.needs_root(&base) {
            self.create_dir(target, &base, &base.unresolved[..=self.missing_system_dirs(&base)])?;
        } else if base.is_found() && self.needs_root(&base) {
            files = self.admit_names(target, &base)?;
        }

        let user = &self.contract.user;
        let reopen = |is_needed: bool| base.node.child(c".").ok().filter(|_| is_needed && !target.dry_run);
        let writer =
            reopen(!files.is_empty()).map(|dir| EntryWriter::new(dir, &user.ids, files, target.protected_names()));
        let meets_home = |tree: AbsPath| {
            self.scope.is_in_home(&tree) || user.home.as_ref().is_some_and(|home| home.starts_with(&tree))
        };
        let enters_home = target.names.iter().any(|top| top.is_tree && meets_home(target.base.join(top.name)));
        let cursor = reopen(enters_home && base.is_found()).map(DirCursor::new);
        let home_dirs =
            cursor.map(|cursor| HomeDirs { setup: self, base: target.base.clone(), cursor, last: RelPath::default() });
        Ok(RemainingWork { home_dirs, writer })
    }

    /// Checks each source's name in a base that only root can write, and creates the missing directories. Returns the
    /// names of the files and symlinks, which root must write itself.
    fn admit_names(&self, target: &CopyTarget<'_>, base: &Resolved<Arc<Handle>>) -> Result<Vec<OsString>, Error> {
        let (mut dirs, mut files) = (Vec::new(), Vec::new());
        for top in target.names.iter().filter(|top| !top.name.is_empty()) {
            let name = top.name.split().1.to_owned();
            let old = base.node.child(&name).ok().map(|old| *old.inode());
            // A mounted file cannot be renamed over, and root writes nothing in place.
            if old.is_some_and(|old| top.is_tree || old.mount != base.last().inode.mount) {
                continue;
            }
            self.admit(target, base, std::slice::from_ref(&name), old.as_ref())?;
            if top.is_tree { dirs.push(name) } else { files.push(name) }
        }
        // Every name is admitted before the first directory is created, so that a refusal changes nothing.
        dirs.into_iter().try_for_each(|name| self.create_dir(target, base, &[name]))?;
        Ok(files)
    }

    /// Checks that the user may own the entry at `names` below `base`. `old` is the entry that it would replace.
    fn admit(
        &self,
        target: &CopyTarget,
        base: &Resolution,
        names: &[OsString],
        old: Option<&Inode>,
    ) -> Result<(), Error> {
        let (first, path) = (path_below(base, &names[..1]), path_below(base, names));
        if let Some(protected) = target.protected.iter().find(|protected| protected.starts_with(&first)) {
            return Err(protected_error(&first, &format!("whoever has it can replace the protected {protected}")));
        }
        let run_by_root = &self.scope.run_by_root;
        if run_by_root.follows_roots_symlink(target.resolution) || run_by_root.forbids_copy(base, &path, old) {
            return Err(root_trusted_error(&path, &self.contract.user));
        }
        self.scope.check_complete()
    }

    /// Creates the directories `names`, each in the one before. The last is the user's, and the others stay root's.
    fn create_dir(&self, target: &CopyTarget, base: &Resolved<Arc<Handle>>, names: &[OsString]) -> Result<(), Error> {
        self.admit(target, base, names, None)?;
        if target.dry_run {
            return Ok(());
        }
        let user = &self.contract.user;
        mkdir::create_all(&base.node, names, |created| chown_to_user(created, &user.ids)).map_err(|error| {
            let (path, why) = (path_below(base, names), text::error_reason(&error));
            ErrorCode::Io
                .error(format!("cannot make {path} for {user}: {why}; copy to a directory that {user} can write"))
        })
    }

    /// Resolves a path, unless the user could have redirected it with a symlink or the scope is incomplete.
    fn resolve(&self, path: &AbsPath) -> Option<Resolved<Arc<Handle>>> {
        let resolved = Resolved::resolve(self.view, path).ok()?;
        (self.scope.untrusted_symlink(&resolved).is_none() && self.scope.unreadable.is_none()).then_some(resolved)
    }

    /// Chowns the directories of the home that a resolution passed through, up to the first symlink that the user could
    /// have made. The destination itself keeps its owner if the user can write it.
    fn chown_ancestors(&self, resolved: &Resolution) {
        for step in 0..self.scope.untrusted_symlink(resolved).unwrap_or(resolved.steps.len()) {
            let is_usable_end = resolved.is_found() && step == resolved.last_index && self.can_write(resolved);
            if resolved.steps[step].inode.uid != self.contract.user.ids.uid && !is_usable_end {
                self.chown_dir(&resolved.path_of(step));
            }
        }
    }

    /// Chowns one directory to the user, if it is in the home and `fix` would chown it too.
    fn chown_dir(&self, path: &AbsPath) {
        let Some(resolved) = self.scope.is_in_home(path).then(|| self.resolve(path)).flatten() else { return };
        let (inode, user, scope) = (&resolved.last().inode, &self.contract.user.ids, &self.scope);
        let point = resolved.mount_point(resolved.last_index);
        let is_mount_allowed = !scope.is_in_home(&resolved.path_of(point)) || {
            let is_named = self.contract.needs.iter().any(|need| need.path == resolved.path_of(point));
            let is_empty_mount = point == resolved.last_index && scope.is_empty(&resolved);
            inode.uid.is_root() && (is_empty_mount || (is_named && !scope.is_movable_mount(&resolved, point)))
        };
        let may_chown = resolved.is(FileKind::Dir)
            && inode.uid != user.uid
            && scope.is_in_home(&resolved.physical_path())
            && is_mount_allowed
            && scope.exclusion_at(&resolved, resolved.last_index).is_none()
            && !scope.protected_ancestors.contains(&inode.id)
            && !scope.is_rootless_host_dir(&resolved, resolved.last_index)
            && !scope.is_subordinate(inode.uid);
        if may_chown {
            // If the chown fails and that matters, the user's writer reports its own failure.
            let _ = chown_to_user(&resolved.node, user);
        }
    }

    fn can_write(&self, resolved: &Resolution) -> bool {
        Adversary::User(self.scope.user).has_write_access(&resolved.last().inode, || resolved.last().acl.clone())
    }

    /// Whether only root can add a name to the directory where a resolution ended, and the user could then use it.
    fn needs_root(&self, resolved: &Resolution) -> bool {
        let (user, dir) = (self.scope.user, resolved.last());
        dir.inode.is_dir()
            && !self.can_write(resolved)
            && !dir.mount.read_only
            && !dir.mount.is_virtual()
            && user.check_search(resolved).is_ok()
            && user.check_mode(&dir.inode, || dir.acl.clone(), SEARCH).is_ok()
            && self.scope.exclusion_at(resolved, resolved.last_index) != Some(Exclusion::Protected)
    }

    /// Counts the missing directories at the end of a resolution that must be root's, because they lead to a path that
    /// root obeys, as `/var/spool` does. The last missing directory is never counted.
    fn missing_system_dirs(&self, base: &Resolution) -> usize {
        let paths = (1..base.unresolved.len()).map(|count| path_below(base, &base.unresolved[..count]));
        paths.take_while(|path| self.scope.run_by_root.forbids_copy(base, path, None)).count()
    }
}

impl CopyTarget<'_> {
    /// Returns the names in the base that are protected, or that lead to a protected path.
    fn protected_names(&self) -> Vec<OsString> {
        let name_in_base = |path: &AbsPath| path.strip_prefix(self.base).ok()?.iter().next().map(OsStr::to_owned);
        self.protected.iter().filter_map(name_in_base).collect()
    }
}

/// Chowns the directories that a copy passes through in the home, any of which may have been left root's.
pub struct HomeDirs<'a> {
    setup: DestinationSetup<'a>,
    base: AbsPath,
    cursor: DirCursor<Handle>,
    last: RelPath,
}

impl HomeDirs<'_> {
    /// Chowns each existing directory from the base down to `dir`, except those that the last call has handled.
    pub fn chown_down_to(&mut self, dir: RelPath) {
        for step in dir.components().map(|(_, end)| dir.prefix(end)).filter(|step| !self.last.starts_with(step)) {
            match self.cursor.move_to(&step) {
                Ok(found) if found.inode().uid == self.setup.contract.user.ids.uid => {}
                Ok(_) => self.setup.chown_dir(&self.base.join(&step)),
                Err(_) => break,
            }
        }
        self.last = dir;
    }
}

fn path_below(base: &Resolution, names: &[OsString]) -> AbsPath {
    base.path_of(base.last_index).join(names.iter().collect::<PathBuf>())
}

/// Returns the error for a path that root must not give to the user, because root runs or obeys what is there.
pub fn root_trusted_error(path: &AbsPath, user: &Account) -> Error {
    let why = format!("root runs or obeys what is there, so if it were {user}'s, {user} could become root");
    protected_error(path, &why)
}

/// Returns the error for a copy that would give the user a path that must stay root's.
pub fn protected_error(path: &AbsPath, why: &str) -> Error {
    ErrorCode::Refused.error(format!(
        "refusing to copy onto {path}: {why}; with `--user root` the copy is root's, and the agent cannot change it"
    ))
}
