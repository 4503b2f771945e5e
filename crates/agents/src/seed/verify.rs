//! Verifies, once a seed is written, that its guards are on and that the tools accept their settings.

use boxhome_fs::{AbsPath, Error};

use super::check::{self, ToolCheck};
use super::document::ConfigDocument;
use super::manifest::{SeedContent, SeedItem};
use super::receiver::SeedReceiver;
use super::request::SeedPath;
use super::{findings, plan, rules};
use crate::profile_path::named_profile;

impl SeedReceiver<'_> {
    /// Reports a setting of the box's own that switches the host's hooks off.
    pub fn check_hooks_are_on(&mut self, items: &[SeedItem]) -> Result<(), Error> {
        let profile_of = |item: &SeedItem| self.settings.get(item.setting).map(|setting| &setting.place.profile);
        for item in items.iter().filter(|item| item.path.is_empty()) {
            let (SeedContent::Settings(format, host), Some(profile)) = (&item.content, profile_of(item)) else {
                continue;
            };
            let has_guards = items.iter().any(|other| other.is_guard && profile_of(other) == Some(profile));
            let Some((path, merged)) = has_guards.then(|| self.preview(item)).flatten() else { continue };
            let is_hosts = |setting| {
                ConfigDocument::parse(*format, host).is_ok_and(|host| rules::has_setting(&host.value, setting))
            };
            let off = named_profile(profile)?
                .hooks_off
                .iter()
                .find(|one| rules::has_setting(&merged.value, one) && !is_hosts(one));
            self.result.faults.extend(off.map(|setting| findings::hooks_off(&path, setting)));
        }
        Ok(())
    }

    /// Returns a hash of all that a tool's check depends on: the tool, what the host sent, and the box's settings
    /// files. A file that also holds the tool's state changes with each start, so only the host's part of it counts.
    fn fingerprint(&self, profile: &str, program_version: &str, items: &[SeedItem]) -> Result<String, Error> {
        let (mut parts, states) = (vec![program_version.to_owned()], &named_profile(profile)?.only);
        for item in items {
            let Some(SeedPath { place, .. }) =
                self.settings.get(item.setting).filter(|one| one.place.profile == profile)
            else {
                continue;
            };
            let is_settings =
                matches!(item.content, SeedContent::Settings(..)) && !states.contains_key(&place.template);
            parts.extend(item.content.hash());
            parts.extend(is_settings.then(|| self.read(item).ok()?.hash()).flatten());
        }
        Ok(plan::hash(parts.concat().as_bytes()))
    }

    /// Has each tool load its settings, unless it has accepted the same ones before.
    pub fn check_tools(&mut self, profiles: &[String], items: &[SeedItem]) -> Result<Vec<ToolCheck>, Error> {
        let (mut outcomes, mut pending, mut started) = (Vec::new(), Vec::new(), Vec::new());
        for (index, profile) in profiles.iter().enumerate() {
            let prepared = check::prepare(self.endpoint, named_profile(profile)?);
            outcomes.push(prepared.as_ref().map_or_else(|outcome| *outcome, |_| ToolCheck::Passed));
            let Ok(prepared) = prepared else { continue };
            let fingerprint = self.fingerprint(profile, &prepared.program_version, items)?;
            if self.baseline.checked.get(profile) != Some(&fingerprint) {
                pending.push(prepared);
                started.push((index, fingerprint));
            }
        }
        let home = self.endpoint.tool_home().unwrap_or_else(AbsPath::root);
        for ((index, fingerprint), fault) in started.into_iter().zip(check::run_all(pending, &home)) {
            match fault {
                None => drop(self.baseline.checked.insert(profiles[index].clone(), fingerprint)),
                Some(fault) => {
                    outcomes[index] = ToolCheck::Failed;
                    self.result.faults.push(fault);
                }
            }
        }
        Ok(outcomes)
    }
}
