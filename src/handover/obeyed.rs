//! The places whose files root later runs or obeys. Whoever owns an entry in one of them can become root, so root
//! makes nothing there for the user.

use std::os::unix::ffi::OsStrExt;

use super::system;
use crate::access::trail::{Reached, Trail};
use crate::account::Accounts;
use crate::model::contract::{Contract, Origin, Role};
use crate::model::id::Uid;
use crate::model::name::AbsPath;
use crate::model::view::Kind;
use crate::tree::live::Live;

/// Programs, libraries, jobs and root's own files, besides [`system::TREES`]. Everything below these counts.
const TREES: &[&str] = &[
    "/.profile",
    "/docker-entrypoint-initdb.d",
    "/docker-entrypoint.d",
    "/nix/var",
    "/opt/cni",
    "/opt/containerd",
    "/root",
    "/run/cloud-init",
    "/run/modprobe.d",
    "/run/s6",
    "/run/service",
    "/run/sudo",
    "/run/sysctl.d",
    "/run/systemd",
    "/run/tmpfiles.d",
    "/run/udev",
    "/service",
    "/snap",
    "/usr/games",
    "/usr/local/games",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/libexec",
    "/var/cache/apt",
    "/var/cache/boxhome-0",
    "/var/cron",
    "/var/lib/apt",
    "/var/lib/cloud",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/dpkg",
    "/var/lib/kubelet",
    "/var/lib/polkit-1",
    "/var/lib/rpm",
    "/var/lib/snapd",
    "/var/lib/sudo",
    "/var/lib/systemd",
    "/var/service",
    "/var/spool/anacron",
    "/var/spool/at",
];

/// Directories of settings. All that is in them counts, and so does a new name that the system would read. Any other
/// new name, such as `/etc/myapp`, is read by nobody yet.
const SETTINGS: &[&str] = &["/etc", "/usr/etc", "/usr/local/etc", "/usr/local/share", "/usr/share"];

/// The names in a directory of settings that the system reads if they exist. A `*` stands for any beginning or end.
const READ_BY_THE_SYSTEM: &str = "*.d *.allow *.deny *.equiv *crontab *profile *bashrc *shrc \
    NetworkManager X11 acpi aliases alternatives apk apparmor* apt bash* binfmt* boxhome* ca-certificates* cloud \
    containerd containers cron* crypttab csh* curlrc dbus-1 default dhcp* dnf doas* docker dpkg environment exports \
    fish fstab git* group* gshadow* host.conf hosts inetd* init* inputrc kernel krb5* ld-musl* ld.so* locale* login* \
    logrotate* modules* nanorc netplan network npmrc nsswitch* pacman* pam* passwd* periodic perl* pip* pki polkit-1 \
    python* rc.* resolv* rpm rsyslog* runit runlevels s6* screenrc securetty security selinux service shadow* shells \
    skel ssh ssl subgid* subuid* sudo* supervisor* sv sysconfig sysctl* systemd tmux* udev vim* wgetrc xdg xinetd* \
    yum* zlog* zsh*";

/// The places of this system.
pub struct Obeyed {
    trees: Vec<AbsPath>,
    /// The directories on root's PATH.
    search_path: Vec<AbsPath>,
}

impl Obeyed {
    /// The places that every system has.
    pub fn anywhere() -> Self {
        let trees = system::paths(system::TREES).chain(system::paths(TREES));
        Self { trees: trees.filter(|tree| !is_settings(tree)).collect(), search_path: Vec::new() }
    }

    /// Adds root's home and PATH. A directory on PATH that is the user's by the contract or the account stays so.
    pub fn here(contract: &Contract, accounts: &Accounts) -> Self {
        let named = contract.needs.iter().filter(|need| need.origin == Origin::Contract && need.role == Role::Writable);
        let own = named.map(|need| &need.path).chain(&contract.user.home).filter(|own| own.parent().is_some());
        let is_foreign = |directory: &&AbsPath| !own.clone().any(|own| directory.starts_with(own));
        let search_path: Vec<_> = contract.search_path.iter().filter(is_foreign).cloned().collect();

        let mut trees = Self::anywhere().trees;
        let home = accounts.by_uid(Uid::ROOT).and_then(|root| root.home.clone());
        trees.extend(home.filter(|home| home.parent().is_some()));
        // The programs of a prefix, such as a virtual environment, load what is in its `lib`.
        let prefixes = search_path.iter().filter(|directory| directory.ends_with("bin")).filter_map(AbsPath::parent);
        trees.extend(prefixes.map(|prefix| prefix.join("lib")));
        Self { trees, search_path }
    }

    /// Whether root would run or obey a new entry at `path`, or all that its owner puts in it.
    pub fn holds(&self, path: &AbsPath) -> bool {
        let is_read = |settings: AbsPath| match path.strip_prefix(settings).map(|rest| Vec::from_iter(rest.iter())) {
            Ok(names) => names.len() != 1 || is_read_by_the_system(names[0].as_bytes()),
            Err(_) => false,
        };
        self.trees.iter().any(|tree| path.starts_with(tree))
            || self.search_path.iter().any(|directory| directory == path || Some(directory) == path.parent().as_ref())
            || system::paths(SETTINGS).any(is_read)
    }

    /// Whether the owner of `path` could create or replace one of the places, which lies below it.
    pub fn lies_below(&self, path: &AbsPath) -> bool {
        self.places().any(|place| place != *path && place.starts_with(path))
    }

    fn places(&self) -> impl Iterator<Item = AbsPath> {
        self.trees.iter().chain(&self.search_path).cloned().chain(system::paths(SETTINGS))
    }

    /// Every name by which the system may know the end of `trail`. A symlink or a bind mount may put one of the places
    /// elsewhere, so those are known by identity too.
    pub fn names_of(&self, view: &Live, trail: &Trail) -> Vec<AbsPath> {
        let physical = trail.physical();
        let mut names = vec![physical.clone()];
        for place in self.places() {
            let Ok(found) = Reached::resolve(view, &place) else { continue };
            let is_same = |&step: &usize| found.is_found() && trail.steps[step].inode.id == found.last().inode.id;
            let top =
                trail.upwards(trail.at).find(is_same).map_or_else(|| found.physical(), |step| trail.path_of(step));
            names.extend(physical.strip_prefix(top).map(|rest| place.join(rest)));
        }
        names
    }

    /// Whether a trail follows a symlink that lies in one of the places, so that root reads what it leads to.
    pub fn leads_along(&self, trail: &Trail) -> bool {
        let mut symlinks = (0..trail.steps.len()).filter(|&step| trail.steps[step].inode.kind == Kind::Link);
        symlinks.any(|step| self.holds(&trail.path_of(step)))
    }
}

/// Whether a path is one of the directories of settings.
pub fn is_settings(path: &AbsPath) -> bool {
    system::paths(SETTINGS).any(|settings| settings == *path)
}

fn is_read_by_the_system(name: &[u8]) -> bool {
    READ_BY_THE_SYSTEM.split_whitespace().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end.as_bytes()),
        (_, Some(start)) => name.starts_with(start.as_bytes()),
        _ => name == pattern.as_bytes(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_new_name_that_nothing_reads_is_free() {
        let (obeyed, path) = (Obeyed::anywhere(), |path| AbsPath::new(path).unwrap());
        for held in ["/etc", "/etc/cron.daily", "/etc/apt/x", "/etc/myapp/x", "/etc/zprofile", "/usr/lib/x", "/root/x"]
        {
            assert!(obeyed.holds(&path(held)), "{held}");
        }
        for free in ["/etc/myapp", "/etc/src", "/opt/x", "/usr/src/app", "/usr/share/myapp", "/var/lib/x", "/rootfs"] {
            assert!(!obeyed.holds(&path(free)) && !obeyed.lies_below(&path(free)), "{free}");
        }
        assert!(obeyed.lies_below(&path("/var/spool")) && obeyed.lies_below(&path("/usr/local")));
    }
}
