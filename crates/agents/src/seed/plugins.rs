//! Tells which plugins are in use, so that only those are sent from a marketplace, and only their hooks are checked.

use std::collections::BTreeMap;

use boxhome_fs::AbsPath;
use boxhome_fs::View;
use boxhome_fs::access::resolve;
use serde_json::Value;

use super::dependencies::{Dependency, SentAs};
use super::document::ConfigValue;
use super::manifest::MAX_SETTINGS_BYTES;
use super::places::normalized;

/// Where a marketplace may keep the list of its plugins.
const MANIFESTS: [&str; 3] = [".claude-plugin/marketplace.json", ".github/plugin/marketplace.json", "marketplace.json"];

/// For each plugin that an agent's settings name as `PLUGIN@MARKETPLACE`, whether it is switched on.
#[derive(Default)]
pub struct PluginStates(BTreeMap<String, bool>);

impl PluginStates {
    /// Adds the plugins of one settings file. One that is only installed may be switched on by the project.
    pub fn add(&mut self, settings: &ConfigValue) {
        let table = |name: &str| settings.get(name).and_then(ConfigValue::table).into_iter().flatten();
        for (name, value) in table("enabledPlugins").chain(table("plugins")) {
            match value.get("enabled").unwrap_or(value).text() {
                Some(switch) => drop(self.0.insert(name.clone(), switch != "false")),
                None if value.elements().is_some_and(<[_]>::is_empty) => {}
                None => drop(self.0.entry(name.clone()).or_insert(true)),
            }
        }
    }

    /// Whether a file belongs to a plugin that is switched off. An installed plugin is in `MARKETPLACE/PLUGIN/`.
    pub fn is_in_disabled(&self, file: &AbsPath) -> bool {
        let dirs = self.0.iter().filter(|(_, is_on)| !**is_on).filter_map(|(name, _)| name.split_once('@'));
        dirs.into_iter()
            .any(|(plugin, marketplace)| file.to_string_lossy().contains(&format!("/{marketplace}/{plugin}/")))
    }

    /// Returns what is sent of the marketplace in `dir`: its list, and the plugins in use that lie in it. The rest of
    /// the directory may be a whole project.
    pub fn marketplace(&self, view: &impl View, dir: &AbsPath) -> Vec<Dependency> {
        let mut manifests = MANIFESTS.iter().map(|name| dir.join(name));
        let manifest = manifests.find(|path| path.exists()).unwrap_or_else(|| dir.join(MANIFESTS[0]));
        let bytes = resolve::read_file(view, &manifest, MAX_SETTINGS_BYTES).unwrap_or_default();
        let listed: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let top = normalized(dir, listed["metadata"]["pluginRoot"].as_str().unwrap_or_default());
        let source = |plugin: &Value| {
            let name = format!("{}@{}", plugin["name"].as_str()?, listed["name"].as_str()?);
            let source = plugin["source"].as_str().filter(|_| self.0.contains_key(&name))?;
            [&top, dir]
                .map(|base| normalized(base, source))
                .into_iter()
                .find(|path| path.starts_with(dir) && path.exists())
        };
        let sources = listed["plugins"].as_array().into_iter().flatten().filter_map(source);
        let sent = sources.chain([manifest]).map(|path| Dependency::Sent(path, SentAs::Data));
        sent.chain([Dependency::Parent(dir.clone())]).collect()
    }
}
