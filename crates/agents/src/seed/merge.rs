//! Merges the host's settings into the box's, key by key. Nothing here touches the disk.
//!
//! | The box's value | Result |
//! | --- | --- |
//! | has a key that the host never sent | it stays |
//! | is what the host last sent | it follows the host, even if the host has removed the key |
//! | was there before the host first sent that key | the host's replaces it, and the old file is backed up |
//! | was edited or removed since | it stays |

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use boxhome_diagnose::contract::profile::Profile;
use serde::Serialize;

use super::document::{ConfigTable, ConfigValue, Edit, KeyPath, KeyStep, is_below_any};
use crate::seed_baseline::{KeyRecord, KeyRecords};

pub struct MergeRules<'a> {
    pub profile: &'a Profile,
    /// The box's keys that hold secrets. Only a seed with credentials may change them.
    pub protected: &'a [KeyPath],
    /// For a credentials file, whether the box's copy is newer than the host's. `None` for any other file.
    pub is_newer_login: Option<bool>,
}

/// Why the box keeps its value although the host has a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Returns the record of a value that is now the same in the box as on the host.
pub fn record(value: &ConfigValue, was_there: bool) -> KeyRecord {
    let keys = value.table().into_iter().flatten().map(|(key, value)| (hash(key), record(value, was_there)));
    let elements = value.elements().unwrap_or_default().iter();
    let elements = elements.map(|element| (hash(element), KeyRecord { was_there, ..KeyRecord::default() }));
    KeyRecord { hash: hash(value), was_there, parts: keys.chain(elements).collect() }
}

/// Returns when a login was made or expires, in a form that sorts: a number, or a date in UTC.
fn login_date<'a>(value: &'a ConfigValue, profile: &Profile) -> Option<(u64, &'a str)> {
    profile.login_dates.iter().find_map(|key| match value.get(key)? {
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
        let parts = match (host.table().zip(current.table()), host.elements().zip(current.elements())) {
            (Some(tables), _) if !self.is_indivisible(host, current) => self.merge_tables(tables.0, tables.1, last),
            (_, Some((host, current))) if self.is_list() => self.merge_lists(host, current, last),
            _ => return self.choose(host, current, last),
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
        let alternative = |value: &ConfigValue| profile.alternatives.iter().position(|key| value.get(key).is_some());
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

    fn merge_tables(&mut self, host: &ConfigTable, current: &ConfigTable, last: Option<&KeyRecord>) -> KeyRecords {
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
    fn merge_lists(&mut self, host: &[ConfigValue], current: &[ConfigValue], last: Option<&KeyRecord>) -> KeyRecords {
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
    fn choose(&mut self, host: &ConfigValue, current: &ConfigValue, last: Option<&KeyRecord>) -> Option<KeyRecord> {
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
        let is_list = self.is_list();
        let parts = match (current.table(), current.elements()) {
            (Some(table), _) if last.was_there || is_list => self.merge_tables(&BTreeMap::new(), table, Some(last)),
            (_, Some(current)) if is_list => self.merge_lists(&[], current, Some(last)),
            _ => last.parts.clone(),
        };
        Some(KeyRecord { parts, ..last.clone() })
    }
}
