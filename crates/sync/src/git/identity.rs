//! Gives a box's repository the name and the address that the user commits under, where `seed` would not bring them.
//!
//! Beside each value, the box's `config` notes that a push wrote it. An identity that differs from its note is someone
//! else's choice, and stays.

use std::fs;

use super::{GitConfigEntry, GitLock, Repo};
use crate::messages::GitIdentity;
use crate::{IoContext, Result};

/// The keys of the name and the address, and the keys of their notes.
const KEYS: [&str; 2] = ["user.name", "user.email"];
const NOTES: [&str; 2] = ["boxhome.pushedname", "boxhome.pushedemail"];

fn last<'s>(settings: &'s [GitConfigEntry], key: &str) -> Option<&'s GitConfigEntry> {
    settings.iter().rfind(|setting| setting.key == key)
}

impl GitIdentity {
    fn of(settings: &[GitConfigEntry], keys: [&str; 2]) -> Self {
        let [name, email] = keys.map(|key| Some(String::from_utf8_lossy(&last(settings, key)?.value).into()));
        Self { name, email }
    }

    /// Yields each key that a push writes, with its value.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let values = [self.name.as_deref(), self.email.as_deref()];
        KEYS.into_iter().zip(values).chain(NOTES.into_iter().zip(values))
    }
}

impl Repo<'_> {
    /// Returns the identity that git uses here, or an empty one if all of it is in the user's global files themselves.
    pub fn identity_for_box(&self) -> GitIdentity {
        let endpoint = self.endpoint();
        let mut global = endpoint.environment.git_settings(endpoint.home.as_ref()).files;
        // `seed` sends the user's files, and not the system's.
        global.retain(|file| !file.starts_with("/etc"));
        let is_global = |setting: &GitConfigEntry| setting.file.as_ref().is_some_and(|file| global.contains(file));
        match KEYS.iter().filter_map(|key| last(&self.settings, key)).all(is_global) {
            true => GitIdentity::default(),
            false => GitIdentity::of(&self.settings, KEYS),
        }
    }

    /// Whether the repository's own identity is missing or an earlier push's, and is not the `wanted` one.
    fn needs_identity(&self, settings: &[GitConfigEntry], wanted: &GitIdentity) -> bool {
        // git lists the system's and the user's settings before the repository's.
        let config = Some(self.common_dir.join("config"));
        let Some(start) = settings.iter().position(|setting| setting.file == config) else { return false };
        let own = &settings[start..];
        let own = &own[..own.iter().take_while(|setting| setting.file.is_some()).count()];
        let current = GitIdentity::of(own, KEYS);
        current == GitIdentity::of(own, NOTES) && current != *wanted
    }

    /// Brings the identity in a box's repository up to date. The caller holds the workspace lock.
    pub fn update_identity(&self, wanted: &GitIdentity) -> Result<()> {
        if !self.needs_identity(&self.settings, wanted) {
            return Ok(());
        }
        let (config, copy) = (self.common_dir.join("config"), self.common_dir.join("boxhome-config"));
        let lock =
            GitLock::take(&config)?.ok_or(std::io::ErrorKind::PermissionDenied.into()).context("write", &config)?;
        let settings = self.read_settings()?;
        if !self.needs_identity(&settings, wanted) {
            return Ok(());
        }
        // The values and their notes change at once, so that a kill cannot set them apart.
        fs::copy(&config, &copy).context("copy", &config)?;
        let edited = wanted.entries().try_for_each(|(key, value)| {
            let run = self.git(&["config", "--file"])?.args([copy.as_os_str()]);
            let is_set = settings.iter().any(|setting| setting.key == key && setting.file.as_ref() == Some(&config));
            match value {
                Some(value) => run.args(["--replace-all", "--", key, value]).output(b"").map(drop),
                None if is_set => run.args(["--unset-all", key]).output(b"").map(drop),
                None => Ok(()),
            }
        });
        edited.and_then(|()| lock.replace_with(&copy)).inspect_err(|_| drop(fs::remove_file(&copy)))
    }
}
