//! User and group ids, credentials, and the id map of a user namespace.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AbsPath, escape, quote};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Uid(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gid(pub u32);

/// What the kernel shows for an id that the user namespace does not map.
pub const OVERFLOW_ID: u32 = 65534;

impl Uid {
    pub const ROOT: Self = Self(0);

    pub fn is_root(self) -> bool {
        self == Self::ROOT
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The attributes of a process that the kernel uses to check access.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
    /// Whether the process has `CAP_DAC_OVERRIDE`.
    pub overrides_modes: bool,
    /// Whether the process has `CAP_FOWNER`.
    pub overrides_owners: bool,
}

impl Credentials {
    pub fn is_in(&self, group: Gid) -> bool {
        self.gid == group || self.groups.contains(&group)
    }
}

/// The user that a command acts for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    /// The user name, or `None` for a uid that passwd does not list.
    pub name: Option<String>,
    pub home: Option<AbsPath>,
    pub ids: Credentials,
}

impl Account {
    /// Returns the `--user` value that selects this account.
    pub fn spec(&self) -> String {
        self.name.clone().unwrap_or_else(|| format!("{}:{}", self.ids.uid, self.ids.gid))
    }

    /// Returns the `boxhome fix` command that gives `path` to this account, for advice that a person must judge first.
    pub fn fix_command(&self, path: &AbsPath) -> String {
        format!("`boxhome fix --user {} {}`", quote(self.spec()), quote(path.as_os_str()))
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => f.write_str(&escape(name)),
            None => write!(f, "uid {}", self.ids.uid),
        }
    }
}

/// One line of `/proc/self/uid_map`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdRange {
    pub inside: u32,
    pub outside: u32,
    pub count: u32,
}

/// How a user namespace maps uids. Empty if the ids are the host's own.
#[derive(Clone, Debug, Default)]
pub struct IdMap(pub Vec<IdRange>);

impl IdMap {
    pub fn is_remapped(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether `id` stands for an owner or group that has no mapping in this namespace.
    pub fn is_unmapped(&self, id: u32) -> bool {
        self.is_remapped() && id == OVERFLOW_ID
    }
}

impl fmt::Display for IdMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.0.iter().map(|range| match range.count {
            1 => format!("uid {} here is {} outside", range.inside, range.outside),
            count => format!("{count} uids from {} here start at {} outside", range.inside, range.outside),
        });
        f.write_str(&ranges.collect::<Vec<_>>().join(", "))
    }
}
