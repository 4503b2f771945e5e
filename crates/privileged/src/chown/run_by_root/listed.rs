//! The list of paths that root runs or obeys on any system, whether or not they exist yet.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use boxhome_fs::AbsPath;

use crate::chown::system_dirs;

/// Root's programs and services read everything in these trees, and in those of [`system_dirs::TREES`].
const TREES: &[&str] = &[
    "/.profile",
    "/docker-entrypoint-initdb.d",
    "/docker-entrypoint.d",
    "/nix/var",
    "/opt/cni",
    "/opt/containerd",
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
    "/usr/etc",
    "/usr/games",
    "/usr/local/etc",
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

/// Everything in this directory counts, except a new name that the system does not read, such as `/etc/myapp`.
const SETTINGS: &str = "/etc";
/// These directories mostly hold data, so only the names that the system reads count, with all below them.
const SHARED_DATA: &[&str] = &["/usr/local/share", "/usr/share"];

/// The names that the system reads in [`SETTINGS`] and [`SHARED_DATA`]. A `*` stands for any beginning or end.
const READ_BY_THE_SYSTEM: &str = "\
    *.allow *.d *.deny *.equiv *bashrc *crontab *profile *shrc NetworkManager X11 acpi aliases alternatives apk \
    apparmor* apt bash* binfmt* boxhome* ca-certificates* cloud containerd containers cron* crypttab csh* curlrc \
    dbus-1 debconf default dhcp* dnf doas* docker dpkg environment exports fish fstab git* group* gshadow* \
    host.conf hosts inetd* init* inputrc kernel keyrings krb5* ld-musl* ld.so* locale* login* logrotate* modules* \
    nanorc netplan network nodejs npmrc nsswitch* pacman* pam* passwd* periodic perl* pip* pki polkit-1 python* \
    rc.* resolv* rpm rsyslog* runit runlevels s6* screenrc securetty security selinux service shadow* shells skel \
    ssh ssl subgid* subuid* sudo* supervisor* sv sysconfig sysctl* systemd tmux* udev vim* wgetrc xdg xinetd* yum* \
    zlog* zsh*";

/// Root runs or obeys each entry of these directories, and so also the target of each symlink in them.
pub const DROP_IN_DIRECTORIES: &[&str] = &[
    "/etc/cron.d",
    "/etc/cron.daily",
    "/etc/cron.hourly",
    "/etc/cron.monthly",
    "/etc/cron.weekly",
    "/etc/init.d",
    LIBRARY_SETTINGS,
    "/etc/profile.d",
    "/etc/sudoers.d",
    "/etc/systemd/system",
];

/// Each file here lists directories that every program loads libraries from.
pub const LIBRARY_SETTINGS: &str = "/etc/ld.so.conf.d";

/// A directory with one of these endings holds a project's own tools.
const PROJECT_TOOLS: &[&str] = &[
    ".bundle/bin",
    ".pixi/envs/default/bin",
    ".venv/bin",
    "env/bin",
    "node_modules/.bin",
    "target/debug",
    "target/release",
    "vendor/bin",
    "venv/bin",
];
/// A git checkout in one of these directories is installed software, as pyenv is, and no project.
pub const INSTALL_PREFIXES: &[&str] = &["/opt", "/usr"];

/// The listed paths. They are matched by name alone, so they also work where the files cannot be examined.
#[derive(Clone)]
pub struct ListedPaths {
    roots_home: Option<AbsPath>,
}

impl ListedPaths {
    /// Root's home does not count where it is also the user's.
    pub fn new(roots_home: Option<&AbsPath>, users_home: Option<&AbsPath>) -> Self {
        Self { roots_home: roots_home.filter(|&home| users_home != Some(home)).cloned() }
    }

    pub(super) fn roots_home(&self) -> Option<&AbsPath> {
        self.roots_home.as_ref()
    }

    /// Returns the top directory of each listed tree.
    pub(super) fn tops(&self) -> impl Iterator<Item = AbsPath> {
        [system_dirs::TREES, TREES, SHARED_DATA].into_iter().flat_map(system_dirs::paths).chain(self.roots_home.clone())
    }

    /// Whether the owner of a new entry at `path` could change what root runs or obeys.
    pub fn overlaps(&self, path: &AbsPath) -> bool {
        self.contains(path) || self.tops().any(|top| top.starts_with(path))
    }

    /// Whether a new entry at `path` is itself something that root runs or obeys.
    pub fn contains(&self, path: &AbsPath) -> bool {
        let name_in = |directory: &AbsPath| path.strip_prefix(directory).ok()?.iter().next();
        if is_directly_in_settings(path) {
            return path.file_name().is_some_and(is_read_by_the_system);
        }
        self.roots_home().and_then(name_in).is_some_and(is_settings_name)
            || system_dirs::paths(SHARED_DATA).any(|shared| name_in(&shared).is_some_and(is_read_by_the_system))
            || is_in(path, TREES)
            || (is_in(path, system_dirs::TREES) && !is_in(path, system_dirs::TEMPORARY))
    }
}

pub fn is_in(path: &AbsPath, trees: &[&str]) -> bool {
    trees.iter().any(|tree| path.starts_with(tree))
}

pub fn is_directly_in_settings(path: &AbsPath) -> bool {
    path.parent() == AbsPath::new(SETTINGS)
}

/// Whether many programs share a directory, as they do `/opt`. Such a directory is never a project.
pub fn is_shared(directory: &AbsPath) -> bool {
    system_dirs::paths(system_dirs::PARENTS).any(|shared| shared == *directory)
}

/// Whether a directory holds the tools of a project, as `/app/.venv/bin` does. `/opt/venv/bin` has no project.
pub fn is_project_tools(directory: &AbsPath) -> bool {
    let project_for = |ending: &&str| {
        let project = std::iter::successors(directory.parent(), AbsPath::parent).nth(ending.matches('/').count());
        project.filter(|_| directory.ends_with(ending))
    };
    PROJECT_TOOLS.iter().filter_map(project_for).any(|project| !is_shared(&project))
}

/// Whether an entry of root's home holds settings or programs, and is not just a project that was left there.
pub fn is_settings_name(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".") || name == "bin"
}

fn is_read_by_the_system(name: &OsStr) -> bool {
    let name = name.as_bytes();
    READ_BY_THE_SYSTEM.split_whitespace().any(|pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end.as_bytes()),
        (_, Some(start)) => name.starts_with(start.as_bytes()),
        _ => name == pattern.as_bytes(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(path: &str) -> AbsPath {
        AbsPath::new(path).unwrap()
    }

    #[test]
    fn only_a_new_name_that_nothing_reads_is_free() {
        let listed = ListedPaths::new(Some(&path("/root")), None);
        for held in ["/etc", "/etc/cron.daily", "/etc/apt/x", "/etc/myapp/x", "/etc/zprofile", "/usr/lib/x"] {
            assert!(listed.contains(&path(held)), "{held}");
        }
        for held in ["/root/.x", "/root/bin/x", "/usr/share/perl5/x"] {
            assert!(listed.contains(&path(held)), "{held}");
        }
        for free in ["/etc/myapp", "/etc/src", "/opt/x", "/usr/src/app", "/usr/share/myapp", "/var/lib/x", "/rootfs"] {
            assert!(!listed.overlaps(&path(free)), "{free}");
        }
        for free in ["/root/project", "/usr/share/nginx/html", "/dev/shm/x"] {
            assert!(!listed.overlaps(&path(free)), "{free}");
        }
        for above in ["/var/spool", "/usr/local", "/root"] {
            assert!(listed.overlaps(&path(above)) && !listed.contains(&path(above)), "{above}");
        }
    }

    #[test]
    fn tools_are_a_projects_only_where_a_project_holds_them() {
        for tools in ["/workspace/node_modules/.bin", "/usr/src/app/vendor/bin", "/opt/app/.venv/bin"] {
            assert!(is_project_tools(&path(tools)), "{tools}");
        }
        for installed in ["/opt/venv/bin", "/venv/bin", "/opt/tool/bin", "/opt/pyenv/bin"] {
            assert!(!is_project_tools(&path(installed)), "{installed}");
        }
    }
}
