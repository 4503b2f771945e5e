//! What root does for a copy: it chowns the directories of the home that lead to the destination, and creates a named
//! destination where the user cannot. The user writes everything else.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use boxhome_fs::access::control::Adversary;
use boxhome_fs::access::rights::{SEARCH, Subject};
use boxhome_fs::access::trail::{Reached, Trail};
use boxhome_fs::account::Accounts;
use boxhome_fs::staged::Adopt;
use boxhome_fs::{AbsPath, Credentials, Error, Handle, Inode, Kind, Live, View};

use super::territory::{Barrier, Territory};
use super::{folder, system};
use crate::contract::Contract;

/// Prepares the destination of a copy with root's rights, within the limits of a [`RepairScope`].
pub struct Usher<'a> {
    view: &'a Live,
    contract: &'a Contract,
    territory: Territory<'a, Live>,
    subordinates: Vec<Range<u32>>,
}

/// Whether a physical path is a system directory, such as `/opt` or `/tmp`, that holds the files of many owners.
pub fn is_shared_by_the_system(path: &AbsPath) -> bool {
    [system::SHELVES, system::TREES, system::TEMPORARY].into_iter().flat_map(system::paths).any(|known| known == *path)
}

impl<'a> Usher<'a> {
    pub fn new(view: &'a Live, contract: &'a Contract, accounts: &Accounts) -> Self {
        let (territory, subordinates) =
            (Territory::survey(view, contract, accounts), accounts.subordinate_uids(&contract.user));
        Self { view, contract, territory, subordinates }
    }

    fn user(&self) -> Subject<'a> {
        Subject { ids: &self.contract.user.ids, map: self.view.id_map() }
    }

    pub fn is_in_home(&self, physical: &AbsPath) -> bool {
        self.territory.is_in_home(physical)
    }

    /// Resolves a path. Returns `None` if the user could have redirected it with a symlink, or if the scope is
    /// incomplete.
    pub fn resolve(&self, path: &AbsPath) -> Option<Reached<Arc<Handle>>> {
        Reached::resolve(self.view, path).ok().filter(|trail| self.is_straight(trail) && self.territory.gap.is_none())
    }

    pub fn is_straight(&self, trail: &Trail) -> bool {
        self.territory.planted_link(trail).is_none()
    }

    /// Chowns the directories of the home that a resolution passed through, up to the first symlink that the user could
    /// have made. The destination itself keeps its owner if the user can write it.
    pub fn clear_the_way(&self, trail: &Trail) {
        for step in 0..self.territory.planted_link(trail).unwrap_or(trail.steps.len()) {
            let is_usable_end = trail.is_found() && step == trail.at && self.can_write(trail);
            if trail.steps[step].inode.uid != self.contract.user.ids.uid && !is_usable_end {
                self.take_folder(&trail.path_of(step));
            }
        }
    }

    /// Chowns one directory to the user, if it is in the home and `fix` would chown it too.
    pub fn take_folder(&self, path: &AbsPath) {
        let Some(trail) = self.is_in_home(path).then(|| self.resolve(path)).flatten() else { return };
        let (inode, user, territory) = (&trail.last().inode, &self.contract.user.ids, &self.territory);
        let point = trail.mount_point(trail.at);
        let is_in_reach = !self.is_in_home(&trail.path_of(point)) || {
            let is_named = self.contract.needs.iter().any(|need| need.path == trail.path_of(point));
            let is_fresh = point == trail.at && territory.is_empty(&trail);
            inode.uid.is_root() && (is_fresh || (is_named && !territory.is_movable_mount(&trail, point)))
        };
        let may_take = trail.is(Kind::Folder)
            && inode.uid != user.uid
            && self.is_in_home(&trail.physical())
            && is_in_reach
            && territory.step_off_limits(&trail, trail.at).is_none()
            && !territory.guards.contains(&inode.id)
            && !territory.is_rootless_host_folder(&trail, trail.at)
            && (inode.uid.is_root() || !self.subordinates.iter().any(|range| range.contains(&inode.uid.0)));
        if may_take {
            // If the chown fails and that matters, the user's writer reports its own failure.
            let _ = give(&trail.node, user);
        }
    }

    fn can_write(&self, trail: &Trail) -> bool {
        Adversary::User(self.user()).has_write_access(&trail.last().inode, || trail.last().acl.clone())
    }

    /// Whether only root can add a name to the directory where a resolution ended, and the user could then use that
    /// name.
    pub fn needs_root(&self, trail: &Trail) -> bool {
        let (user, folder) = (self.user(), trail.last());
        folder.inode.is_folder()
            && !self.can_write(trail)
            && !folder.mount.read_only
            && !folder.mount.is_virtual()
            && user.reach(trail).is_ok()
            && user.permission(&folder.inode, || folder.acl.clone(), SEARCH).is_ok()
            && self.territory.step_off_limits(trail, trail.at) != Some(Barrier::Protected)
    }

    /// Whether root would later run or obey an entry of the user's at `path`, which is physical and lies below `base`.
    /// `named` is the resolution of the destination as it was typed, and `old` is the entry that would be replaced.
    pub fn would_obey(&self, named: &Trail, base: &Trail, path: &AbsPath, old: Option<&Inode>) -> Result<bool, Error> {
        let rule = &self.territory.run_by_root;
        if rule.follows_roots_symlink(named) || rule.forbids_copy(base, path, old) {
            return Ok(true);
        }
        self.territory.check_survey().map(|()| false)
    }

    /// Counts the missing directories at the end of a resolution that must be root's, because they lead to a path that
    /// root obeys, as `/var/spool` does. The last missing directory is never counted.
    pub fn missing_of_the_system(&self, trail: &Trail) -> usize {
        let path_of = |count: usize| trail.path_of(trail.at).join(trail.rest[..count].iter().collect::<PathBuf>());
        (1..trail.rest.len())
            .take_while(|&count| self.territory.run_by_root.forbids_copy(trail, &path_of(count), None))
            .count()
    }

    /// Creates a directory for the user, in one for which [`Self::needs_root`] holds. The directories `parents` are
    /// created on the way, and stay root's.
    pub fn make_folder(&self, above: &Handle, parents: &[OsString], name: &OsStr) -> io::Result<()> {
        let make_parent = |above: Handle, name: &OsString| folder::make(&above, name, |_| Ok(()));
        let above = parents.iter().try_fold(above.child(c".")?, make_parent)?;
        folder::make(&above, name, |made| give(made, &self.contract.user.ids)).map(drop)
    }

    /// Gives the user a file or link that root's writer has just made.
    pub fn adopter(&self) -> Adopt {
        let user = self.contract.user.ids.clone();
        Box::new(move |made| match made.inode().links {
            1 => give(made, &user),
            _ => Err(io::Error::other("it was linked as soon as it was made")),
        })
    }
}

/// Sets the owner to the user. The group changes only if the user is not a member of it.
fn give(entry: &Handle, user: &Credentials) -> io::Result<()> {
    entry.chown(user.uid, (!user.is_in(entry.inode().gid)).then_some(user.gid))
}
