//! The system's own directories, which are never repaired as a tree.

use boxhome_fs::AbsPath;

/// Directories that are refused themselves. A path below one may be a project or a tool's home.
pub const PARENTS: &[&str] = &[
    "/",
    "/home",
    "/media",
    "/mnt",
    "/nix",
    "/opt",
    "/root",
    "/run",
    "/run/lock",
    "/run/user",
    "/snap",
    "/srv",
    "/usr",
    "/usr/local",
    "/usr/local/etc",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/share",
    "/usr/local/src",
    "/usr/share",
    "/usr/src",
    "/var",
    "/var/cache",
    "/var/empty",
    "/var/home",
    "/var/lib",
    "/var/local",
    "/var/log",
    "/var/mail",
    "/var/opt",
    "/var/spool",
];

/// Directories that are refused with everything below them.
pub const TREES: &[&str] = &[
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix/store",
    "/proc",
    "/sbin",
    "/sys",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/bin",
    "/usr/local/sbin",
    "/usr/sbin",
    "/var/spool/cron",
];

/// Directories that every user shares, so that no entry in them is known to be meant for the contract's user.
pub const TEMPORARY: &[&str] = &["/tmp", "/var/tmp", "/dev/shm"];

pub fn paths(list: &[&str]) -> impl Iterator<Item = AbsPath> {
    list.iter().filter_map(AbsPath::new)
}

/// Whether a physical path is a system directory, such as `/opt` or `/tmp`, that holds the files of many owners.
pub fn is_system_dir(path: &AbsPath) -> bool {
    [PARENTS, TREES, TEMPORARY].into_iter().flat_map(paths).any(|known| known == *path)
}
