//! Merging the host's settings into the box's, key by key. Nothing here touches the disk.
//!
//! | The box's value | Result |
//! | --- | --- |
//! | is of a key that the host never sent | it stays |
//! | is what the host last sent | it follows the host, also where that has removed the key |
//! | was there before the host first sent that key | the host's replaces it, and the old file is kept |
//! | was edited or removed since | it stays |

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use boxhome_diagnose::contract::profile::Profile;
use serde::{Deserialize, Serialize};

use super::document::{ConfigValue, Edit, KeyPath, KeyStep, is_below_any};

/// What the host last sent for a key. Only hashes are stored, since a key can be a secret just as a value can.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyRecord {
    hash: String,
    /// Whether the box had this value before the host sent it. If so, the host may not remove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_there: bool,
    /// The records of a table's keys or a list's elements, by their hashes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<String, KeyRecord>,
}

pub struct MergeRules<'a> {
    pub profile: &'a Profile,
    /// The box's keys that hold secrets. Only a seed with credentials may change them.
    pub protected: &'a [KeyPath],
    /// For a credentials file, whether the box's copy is newer than the host's. `None` for any other file.
    pub is_newer_login: Option<bool>,
}

/// Why the box keeps its value although the host has a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeepReason {
    Edited,
    Secret,
    NewerLogin,
}

#[derive(Debug, Default)]
pub struct KeyMerge {
    /// The edits to make to the box's document, with the host's document as their source.
    pub edits: Vec<Edit>,
    /// The keys whose old values the host cannot restore. If there are any, the box's file is backed up.
    pub replaced: Vec<KeyPath>,
    pub kept: Vec<(KeepReason, KeyPath)>,
    pub sent: KeyRecord,
}

/// Merges the host's settings into the box's `current` ones. `last` is the record of the previous seed, if any.
pub fn merge(host: &ConfigValue, current: &ConfigValue, last: Option<&KeyRecord>, rules: &MergeRules<'_>) -> KeyMerge {
    let mut merger = KeyMerger { rules, path: Vec::new(), merged: KeyMerge::default() };
    let sent = merger.merge(Some(host), Some(current), last).unwrap_or_default();
    KeyMerge { sent, ..merger.merged }
}

struct KeyMerger<'a> {
    rules: &'a MergeRules<'a>,
    path: KeyPath,
    merged: KeyMerge,
}

fn hash(value: &impl Serialize) -> String {
    let hasher = postcard::to_io(value, blake3::Hasher::new()).expect("a hasher takes every byte");
    hasher.finalize().to_hex()[..32].into()
}

fn elements(value: &ConfigValue) -> Option<&[ConfigValue]> {
    match value {
        ConfigValue::Array(elements) | ConfigValue::Repeated(elements) => Some(elements),
        _ => None,
    }
}

/// Returns the record of a value that is now the same in the box as on the host.
fn record(value: &ConfigValue, was_there: bool) -> KeyRecord {
    let parts = match value {
        ConfigValue::Table(table) => table.iter().map(|(key, value)| (hash(key), record(value, was_there))).collect(),
        ConfigValue::Array(elements) | ConfigValue::Repeated(elements) => {
            elements.iter().map(|element| (hash(element), KeyRecord { was_there, ..KeyRecord::default() })).collect()
        }
        ConfigValue::Text(_) | ConfigValue::Literal(_) => BTreeMap::new(),
    };
    KeyRecord { hash: hash(value), was_there, parts }
}

/// Returns the record of a file that the box did not have.
pub fn record_new(host: &ConfigValue) -> KeyRecord {
    record(host, false)
}

/// Returns when a login was made or expires, in a form that sorts: a number, or a date in UTC.
fn login_date<'a>(value: &'a ConfigValue, profile: &Profile) -> Option<(u64, &'a str)> {
    let ConfigValue::Table(table) = value else { return None };
    profile.login_dates.iter().find_map(|key| match table.get(key)? {
        ConfigValue::Literal(number) => Some((number.split('.').next()?.parse().ok()?, "")),
        ConfigValue::Text(date) => Some((0, date.trim_end_matches('Z').trim_end_matches("+00:00"))),
        _ => None,
    })
}

impl KeyMerger<'_> {
    /// Merges the value at the current path, and returns its new record.
    fn merge(
        &mut self,
        host: Option<&ConfigValue>,
        current: Option<&ConfigValue>,
        last: Option<&KeyRecord>,
    ) -> Option<KeyRecord> {
        let (host, current) = match (host, current) {
            (None, None) => return None,
            (None, Some(current)) => return self.retract(current, last?),
            // The box has removed a key that is unchanged on the host, so the key stays removed.
            (Some(host), None) if last.is_some_and(|last| last.hash == hash(host)) => return last.cloned(),
            (Some(host), None) => return Some(self.copy(host)),
            (Some(host), Some(current)) => (host, current),
        };
        let parts = match (host, current, elements(host).zip(elements(current))) {
            (ConfigValue::Table(host_table), ConfigValue::Table(current_table), _)
                if !self.is_indivisible(host, current) =>
            {
                self.merge_tables(host_table, current_table, last)
            }
            (_, _, Some((host, current))) if self.is_list() => self.merge_lists(host, current, last),
            _ => return self.merge_whole(host, current, last),
        };
        Some(KeyRecord { hash: hash(host), was_there: last.is_none_or(|last| last.was_there), parts })
    }

    fn is_list(&self) -> bool {
        is_below_any(&self.path, &self.rules.profile.lists)
    }

    fn is_protected(&self) -> bool {
        self.rules.protected.iter().any(|secret| secret.starts_with(&self.path) || self.path.starts_with(secret))
    }

    /// Whether mixing two tables would break them: they are logins, or servers that are reached in different ways.
    fn is_indivisible(&self, host: &ConfigValue, current: &ConfigValue) -> bool {
        let profile = self.rules.profile;
        let alternative = |value: &ConfigValue| match value {
            ConfigValue::Table(table) => profile.alternatives.iter().position(|key| table.contains_key(key)),
            _ => None,
        };
        let is_login =
            self.rules.is_newer_login.is_some() && login_date(host, profile).or(login_date(current, profile)).is_some();
        is_login || alternative(host).zip(alternative(current)).is_some_and(|(host, current)| host != current)
    }

    fn copy(&mut self, host: &ConfigValue) -> KeyRecord {
        self.merged.edits.push(Edit::Copy(self.path.clone()));
        record(host, false)
    }

    fn remove(&mut self) {
        self.merged.edits.push(Edit::Remove(self.path.clone()));
        self.merged.replaced.push(self.path.clone());
    }

    fn merge_tables(
        &mut self,
        host: &BTreeMap<String, ConfigValue>,
        current: &BTreeMap<String, ConfigValue>,
        last: Option<&KeyRecord>,
    ) -> BTreeMap<String, KeyRecord> {
        let keys: BTreeSet<_> = host.keys().chain(current.keys()).collect();
        let mut parts = BTreeMap::new();
        for key in keys {
            self.path.push(KeyStep::Key(key.clone()));
            let sent = self.merge(host.get(key), current.get(key), last.and_then(|last| last.parts.get(&hash(key))));
            parts.extend(sent.map(|sent| (hash(key), sent)));
            self.path.pop();
        }
        parts
    }

    /// Merges two lists. The elements of both sides are kept, with the box's first.
    fn merge_lists(
        &mut self,
        host: &[ConfigValue],
        current: &[ConfigValue],
        last: Option<&KeyRecord>,
    ) -> BTreeMap<String, KeyRecord> {
        let last = |hash: &String| last.and_then(|last| last.parts.get(hash));
        let current: Vec<_> = current.iter().map(hash).collect();
        let present: BTreeSet<_> = current.iter().collect();
        let mut parts = BTreeMap::new();
        for (index, hash) in host.iter().map(hash).enumerate() {
            let was_there = present.contains(&hash);
            if !was_there && last(&hash).is_none() && !parts.contains_key(&hash) {
                self.merged.edits.push(Edit::Append([&self.path[..], &[KeyStep::Index(index)]].concat()));
            }
            let sent = last(&hash).cloned().unwrap_or(KeyRecord { was_there, ..KeyRecord::default() });
            parts.insert(hash, sent);
        }
        for (index, hash) in current.iter().enumerate() {
            let Some(sent) = last(hash).filter(|sent| !sent.was_there && !parts.contains_key(hash)) else { continue };
            self.path.push(KeyStep::Index(index));
            if self.is_protected() {
                parts.insert(hash.clone(), sent.clone());
            } else {
                self.remove();
            }
            self.path.pop();
        }
        parts
    }

    /// Chooses one of two values that cannot be mixed.
    fn merge_whole(
        &mut self,
        host: &ConfigValue,
        current: &ConfigValue,
        last: Option<&KeyRecord>,
    ) -> Option<KeyRecord> {
        if host == current {
            return Some(record(host, last.is_none_or(|last| last.was_there)));
        }
        let is_unedited = last.is_some_and(|last| last.hash == hash(current));
        let dates = login_date(current, self.rules.profile).zip(login_date(host, self.rules.profile));
        let age = dates.filter(|_| self.rules.is_newer_login.is_some()).map(|(current, host)| current.cmp(&host));
        let reason = match age {
            Some(Ordering::Greater) => Some(KeepReason::NewerLogin),
            Some(Ordering::Less) => None,
            _ if self.is_protected() => Some(KeepReason::Secret),
            _ if is_unedited => None,
            _ if last.is_some() => Some(KeepReason::Edited),
            _ => (self.rules.is_newer_login == Some(true)).then_some(KeepReason::NewerLogin),
        };
        let Some(reason) = reason else {
            if !is_unedited || last.is_some_and(|last| last.was_there) {
                self.merged.replaced.push(self.path.clone());
            }
            return Some(self.copy(host));
        };
        // An edit in the box is reported only if it hides a change on the host.
        if last.is_none_or(|last| last.hash != hash(host)) {
            self.merged.kept.push((reason, self.path.clone()));
        }
        last.cloned()
    }

    /// Removes a value that the host once sent and no longer has. A table that the box has edited is kept whole, since
    /// a part of it may not be valid alone.
    fn retract(&mut self, current: &ConfigValue, last: &KeyRecord) -> Option<KeyRecord> {
        if !last.was_there && last.hash == hash(current) && !self.is_protected() {
            self.remove();
            return None;
        }
        let parts = match (current, elements(current)) {
            (ConfigValue::Table(current), _) if last.was_there || self.is_list() => {
                self.merge_tables(&BTreeMap::new(), current, Some(last))
            }
            (_, Some(current)) if self.is_list() => self.merge_lists(&[], current, Some(last)),
            _ => last.parts.clone(),
        };
        Some(KeyRecord { parts, ..last.clone() })
    }
}
