//! Matches the keys of a settings file against the rules of a profile. Nothing here touches the disk.

use boxhome_diagnose::contract::key_rule::{KeyRule, matches_pattern};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::AbsPath;

use super::document::{ConfigValue, KeyPath, KeyStep};
use super::path_map::PathMap;
use crate::pattern::{Regex, pattern};

/// The rules of a profile that apply to one file.
pub struct RuleSet {
    whole: Vec<&'static KeyRule>,
    /// The rules that are about a part of a value, each with its compiled pattern.
    partial: Vec<(&'static KeyRule, Regex)>,
}

impl RuleSet {
    pub fn for_file(profile: &'static Profile, path: &AbsPath) -> Self {
        let rules = profile.keys.iter().filter(|rule| rule.file.as_ref().is_none_or(|name| path.ends_with(name)));
        let partial = rules.clone().filter_map(|rule| Some((rule, pattern(rule.pattern.as_ref()?)))).collect();
        Self { whole: rules.filter(|rule| rule.pattern.is_none()).collect(), partial }
    }

    pub fn whole_value_rule(&self, document: &ConfigValue, key: &[KeyStep]) -> Option<&'static KeyRule> {
        let (name, table) = (joined(key), key.split_last().and_then(|(_, table)| document.at(table)));
        let applies =
            |rule: &&KeyRule| rule.when.as_ref().is_none_or(|when| table.is_some_and(|table| has_setting(table, when)));
        self.whole
            .iter()
            .copied()
            .filter(applies)
            .find(|rule| rule.names.iter().any(|pattern| is_match(pattern, &name)))
    }

    /// Returns the parts of a value that the first rule with a fitting pattern is about.
    pub fn parts(&self, key: &[KeyStep], value: &str) -> Vec<(&'static KeyRule, String)> {
        let rules = self.partial.iter().filter(|(rule, _)| matches_any(&rule.names, key));
        let mut parts = rules.map(|(rule, regex)| {
            let groups = regex.captures_iter(value.as_bytes()).filter_map(|found| found.get(1));
            groups.map(|group| (*rule, String::from_utf8_lossy(group.as_bytes()).into_owned())).collect::<Vec<_>>()
        });
        parts.find(|parts| !parts.is_empty()).unwrap_or_default()
    }
}

/// Whether a table has a setting that is given as `KEY=VALUE`, with a dotted key.
pub fn has_setting(table: &ConfigValue, setting: &str) -> bool {
    let (key, wanted) = setting.split_once('=').unwrap_or((setting, "true"));
    key.split('.').try_fold(table, ConfigValue::get).and_then(ConfigValue::text) == Some(wanted)
}

fn joined(key: &[KeyStep]) -> String {
    let names = key.iter().filter_map(|step| if let KeyStep::Key(name) = step { Some(&name[..]) } else { None });
    names.collect::<Vec<_>>().join("\0")
}

fn is_match(pattern: &str, joined: &str) -> bool {
    matches_pattern(pattern.as_bytes(), joined.as_bytes(), 0)
}

pub fn matches_any(patterns: &[String], key: &[KeyStep]) -> bool {
    let name = joined(key);
    patterns.iter().any(|pattern| is_match(pattern, &name))
}

/// Calls `each` for a value and then, if it returns true, for the values in it.
pub fn visit(value: &ConfigValue, each: &mut impl FnMut(&[KeyStep], &ConfigValue) -> bool) {
    fn visit_at(key: &mut KeyPath, value: &ConfigValue, each: &mut dyn FnMut(&[KeyStep], &ConfigValue) -> bool) {
        if each(key, value) {
            for (step, child) in value.children() {
                key.push(step);
                visit_at(key, child, each);
                key.pop();
            }
        }
    }
    visit_at(&mut Vec::new(), value, each);
}

/// Returns the keys to remove when the value at `key` cannot work: the rule's entry, or else that value alone.
pub fn entries(rule: &KeyRule, document: &ConfigValue, key: &[KeyStep]) -> Vec<KeyPath> {
    let Some(entry) = &rule.entry else { return vec![key.into()] };
    // In a format such as git's a section is no table, so its keys are found by their common start.
    if let Some(KeyStep::Key(name)) = key.first()
        && matches!(document.get(name), Some(ConfigValue::Repeated(_)))
    {
        let section = |name: &str| name.rsplit_once('.').map(|(section, _)| section.to_owned());
        let names = document.table().into_iter().flat_map(|table| table.keys());
        return names
            .filter(|other| section(other) == section(name))
            .map(|name| vec![KeyStep::Key(name.clone())])
            .collect();
    }
    // An entry that ends in `[]` is the whole list, and any other is the one element that holds the value.
    let mut lengths = (1..=key.len()).filter(|&length| is_match(entry.trim_end_matches("[]"), &joined(&key[..length])));
    let length = if entry.ends_with("[]") { lengths.next() } else { lengths.next_back() };
    vec![key[..length.unwrap_or(key.len())].into()]
}

/// Whether a text holds this path, or one below it.
pub fn mentions(text: &str, path: &AbsPath) -> bool {
    let mut map = PathMap::default();
    map.add(path, path);
    map.is_mentioned_in(text.as_bytes())
}
