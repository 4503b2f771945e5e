//! What root does for a copy: it chowns the directories of the home that lead to the destination, and creates a named
//! destination where the user cannot. The user writes everything else.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::access::adversary::Adversary;
use boxhome_fs::access::permission::{SEARCH, Subject};
use boxhome_fs::access::resolve::{Resolution, Resolved};
use boxhome_fs::account::Accounts;
use boxhome_fs::staged::Adopt;
use boxhome_fs::{AbsPath, Credentials, Error, FileKind, Handle, Inode, LiveView, View};

use super::scope::{Exclusion, RepairScope};
use super::{mkdir, system_dirs};
use crate::contract::Contract;

/// Prepares the destination of a copy with root's rights, within the limits of a [`RepairScope`].
pub struct DestinationSetup<'a> {
    view: &'a LiveView,
    contract: &'a Contract,
    scope: RepairScope<'a, LiveView>,
    subordinate_uids: Vec<Range<u32>>,
}

/// Whether a physical path is a system directory, such as `/opt` or `/tmp`, that holds the files of many owners.
pub fn is_system_dir(path: &AbsPath) -> bool {
    [system_dirs::PARENTS, system_dirs::TREES, system_dirs::TEMPORARY]
        .into_iter()
        .flat_map(system_dirs::paths)
        .any(|known| known == *path)
}

impl<'a> DestinationSetup<'a> {
    pub fn new(view: &'a LiveView, contract: &'a Contract, accounts: &Accounts) -> Self {
        let (scope, subordinate_uids) =
            (RepairScope::new(view, contract, accounts), accounts.subordinate_uids(&contract.user));
        Self { view, contract, scope, subordinate_uids }
    }

    fn user(&self) -> Subject<'a> {
        Subject { ids: &self.contract.user.ids, map: self.view.id_map() }
    }

    pub fn is_in_home(&self, physical: &AbsPath) -> bool {
        self.scope.is_in_home(physical)
    }

    /// Resolves a path. Returns `None` if the user could have redirected it with a symlink, or if the scope is
    /// incomplete.
    pub fn resolve(&self, path: &AbsPath) -> Option<Resolved<Arc<Handle>>> {
        Resolved::resolve(self.view, path)
            .ok()
            .filter(|resolved| self.has_only_trusted_symlinks(resolved) && self.scope.unreadable.is_none())
    }

    pub fn has_only_trusted_symlinks(&self, resolved: &Resolution) -> bool {
        self.scope.untrusted_symlink(resolved).is_none()
    }

    /// Chowns the directories of the home that a resolution passed through, up to the first symlink that the user could
    /// have made. The destination itself keeps its owner if the user can write it.
    pub fn chown_ancestors(&self, resolved: &Resolution) {
        for step in 0..self.scope.untrusted_symlink(resolved).unwrap_or(resolved.steps.len()) {
            let is_usable_end = resolved.is_found() && step == resolved.last_index && self.can_write(resolved);
            if resolved.steps[step].inode.uid != self.contract.user.ids.uid && !is_usable_end {
                self.chown_dir(&resolved.path_of(step));
            }
        }
    }

    /// Chowns one directory to the user, if it is in the home and `fix` would chown it too.
    pub fn chown_dir(&self, path: &AbsPath) {
        let Some(resolved) = self.is_in_home(path).then(|| self.resolve(path)).flatten() else { return };
        let (inode, user, scope) = (&resolved.last().inode, &self.contract.user.ids, &self.scope);
        let point = resolved.mount_point(resolved.last_index);
        let is_mount_allowed = !self.is_in_home(&resolved.path_of(point)) || {
            let is_named = self.contract.needs.iter().any(|need| need.path == resolved.path_of(point));
            let is_empty_mount = point == resolved.last_index && scope.is_empty(&resolved);
            inode.uid.is_root() && (is_empty_mount || (is_named && !scope.is_movable_mount(&resolved, point)))
        };
        let may_chown = resolved.is(FileKind::Dir)
            && inode.uid != user.uid
            && self.is_in_home(&resolved.physical_path())
            && is_mount_allowed
            && scope.exclusion_at(&resolved, resolved.last_index).is_none()
            && !scope.protected_ancestors.contains(&inode.id)
            && !scope.is_rootless_host_dir(&resolved, resolved.last_index)
            && (inode.uid.is_root() || !self.subordinate_uids.iter().any(|range| range.contains(&inode.uid.0)));
        if may_chown {
            // If the chown fails and that matters, the user's writer reports its own failure.
            let _ = chown_to_user(&resolved.node, user);
        }
    }

    fn can_write(&self, resolved: &Resolution) -> bool {
        Adversary::User(self.user()).has_write_access(&resolved.last().inode, || resolved.last().acl.clone())
    }

    /// Whether only root can add a name to the directory where a resolution ended, and the user could then use that
    /// name.
    pub fn needs_root(&self, resolved: &Resolution) -> bool {
        let (user, dir) = (self.user(), resolved.last());
        dir.inode.is_dir()
            && !self.can_write(resolved)
            && !dir.mount.read_only
            && !dir.mount.is_virtual()
            && user.check_search(resolved).is_ok()
            && user.check_mode(&dir.inode, || dir.acl.clone(), SEARCH).is_ok()
            && self.scope.exclusion_at(resolved, resolved.last_index) != Some(Exclusion::Protected)
    }

    /// Whether root would later run or obey an entry of the user's at `path`, which is physical and lies below `base`.
    /// `named` is the resolution of the destination as it was typed, and `old` is the entry that would be replaced.
    pub fn is_run_by_root(
        &self,
        named: &Resolution,
        base: &Resolution,
        path: &AbsPath,
        old: Option<&Inode>,
    ) -> Result<bool, Error> {
        let rule = &self.scope.run_by_root;
        if rule.follows_roots_symlink(named) || rule.forbids_copy(base, path, old) {
            return Ok(true);
        }
        self.scope.check_complete().map(|()| false)
    }

    /// Counts the missing directories at the end of a resolution that must be root's, because they lead to a path that
    /// root obeys, as `/var/spool` does. The last missing directory is never counted.
    pub fn missing_system_dirs(&self, resolved: &Resolution) -> usize {
        let path_of = |count: usize| {
            resolved.path_of(resolved.last_index).join(resolved.unresolved[..count].iter().collect::<PathBuf>())
        };
        (1..resolved.unresolved.len())
            .take_while(|&count| self.scope.run_by_root.forbids_copy(resolved, &path_of(count), None))
            .count()
    }

    /// Creates a directory for the user, in one for which [`Self::needs_root`] holds. The directories `parents` are
    /// created on the way, and stay root's.
    pub fn make_dir(&self, parent: &Handle, parents: &[OsString], name: &OsStr) -> io::Result<()> {
        let make_parent = |parent: Handle, name: &OsString| mkdir::create(&parent, name, |_| Ok(()));
        let parent = parents.iter().try_fold(parent.child(c".")?, make_parent)?;
        mkdir::create(&parent, name, |created| chown_to_user(created, &self.contract.user.ids)).map(drop)
    }

    /// Gives the user a file or link that root's writer has just made.
    pub fn adopter(&self) -> Adopt {
        let user = self.contract.user.ids.clone();
        Box::new(move |created| match created.inode().nlink {
            1 => chown_to_user(created, &user),
            _ => Err(io::Error::other("it was linked as soon as it was made")),
        })
    }
}

/// Sets the owner to the user. The group changes only if the user is not a member of it.
fn chown_to_user(entry: &Handle, user: &Credentials) -> io::Result<()> {
    entry.chown(user.uid, (!user.is_in(entry.inode().gid)).then_some(user.gid))
}
