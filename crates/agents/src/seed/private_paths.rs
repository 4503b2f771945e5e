//! Decides which of the host's files a symlink or a setting may not pull into a seed.

use std::ffi::OsStr;

use boxhome_copy::Endpoint;
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::AbsPath;

use crate::profile_path::profile_path;

/// Directories of keys, in anyone's home.
const KEY_DIRS: [&str; 6] = [".ssh", ".gnupg", ".aws", ".azure", ".kube", ".password-store"];
/// Other places in the home that hold keys, logins or history. The profiles name those of their own tools.
#[rustfmt::skip]
const IN_HOME: [&str; 29] = [
    ".docker", ".pki", ".mozilla", ".thunderbird", ".netrc", ".pgpass", ".my.cnf", ".vault-token", ".terraform.d",
    ".bash_history", ".zsh_history", ".python_history", ".config/gcloud", ".config/gh", ".config/github-copilot",
    ".config/op", ".config/sops", ".config/rclone", ".config/google-chrome", ".config/chromium",
    ".local/share/keyrings", ".local/share/fish", ".local/state/boxhome", "Library/Keychains",
    "Library/Cookies", "Library/Mail", "Library/Messages", "Library/Application Support/Google",
    "Library/Application Support/Firefox",
];
#[rustfmt::skip]
const IN_SYSTEM: [&str; 10] = [
    "/proc", "/sys", "/dev", "/run/secrets", "/run/user", "/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private",
    "/etc/machine-id",
];

pub struct PrivatePaths {
    /// The private paths and the home, with their symlinks resolved.
    paths: Vec<AbsPath>,
    home: Option<AbsPath>,
}

impl PrivatePaths {
    pub fn of(endpoint: &Endpoint<'_>) -> Self {
        let physical = |path: AbsPath| path.canonicalize().ok().and_then(AbsPath::new);
        let home = endpoint.tool_home().and_then(physical);
        let in_home = home.iter().flat_map(|home| KEY_DIRS.iter().chain(&IN_HOME).map(|name| home.join(name)));
        let of_tools = Profile::all().iter().flat_map(|profile| {
            profile.private_templates().filter_map(|template| profile_path(endpoint, profile.name, template).ok())
        });
        let paths = in_home.chain(of_tools).chain(IN_SYSTEM.into_iter().filter_map(AbsPath::new));
        Self { paths: paths.filter_map(physical).collect(), home }
    }

    /// Whether a resolved path is private, or is a directory that holds the home or something private.
    pub fn covers(&self, path: &AbsPath) -> bool {
        path.iter().any(|name| KEY_DIRS.map(OsStr::new).contains(&name))
            || self.home.as_ref().is_some_and(|home| home.starts_with(path))
            || self.paths.iter().any(|private| path.starts_with(private) || private.starts_with(path))
    }

    /// Whether a resolved path is where programs keep their own data: below a hidden name in the home, in a Mac's
    /// `Library`, or in `/etc`. No list of private places is complete, so a symlink from a stranger is not followed
    /// there.
    pub fn is_program_data(&self, path: &AbsPath) -> bool {
        let Some(rest) = self.home.as_ref().and_then(|home| path.strip_prefix(home).ok()) else {
            return ["/etc", "/private/etc", "/run", "/var/lib"].iter().any(|dir| path.starts_with(dir));
        };
        let first = rest.iter().next().unwrap_or_default().to_string_lossy();
        (first.starts_with('.') && !first.contains("dotfiles")) || first == "Library"
    }
}
