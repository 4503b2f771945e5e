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

use super::document::{Edit, KeyPath, Step, Value, is_below_any};

/// What the host last sent for a key. Only hashes are stored, since a key can be a secret just as a value can.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sent {
    hash: String,
    /// Whether the box had this value before the host sent it. If so, the host may not remove it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    was_there: bool,
    /// The records of a table's keys or a list's elements, by their hashes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    parts: BTreeMap<String, Sent>,
}

pub struct Rules<'a> {
    pub profile: &'a Profile,
    /// The box's keys that hold secrets. Only a seed with credentials may change them.
    pub protected: &'a [KeyPath],
    /// For a credentials file, whether the box's copy is newer than the host's. `None` for any other file.
    pub is_newer_login: Option<bool>,
}

/// Why the box keeps its value although the host has a different one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Edited,
    Secret,
    NewerLogin,
}

#[derive(Debug, Default)]
pub struct Merged {
    /// The edits to make to the box's document, with the host's document as their source.
    pub edits: Vec<Edit>,
    /// The keys whose old values the host cannot restore. If there are any, the box's file is backed up.
    pub replaced: Vec<KeyPath>,
    pub kept: Vec<(Reason, KeyPath)>,
    pub sent: Sent,
}

/// Merges the host's settings into the box's `current` ones. `last` is the record of the previous seed, if any.
pub fn merge(host: &Value, own: &Value, last: Option<&Sent>, rules: &Rules<'_>) -> Merged {
    let mut merger = Merger { rules, path: Vec::new(), merged: Merged::default() };
    let sent = merger.merge(Some(host), Some(own), last).unwrap_or_default();
    Merged { sent, ..merger.merged }
}

struct Merger<'a> {
    rules: &'a Rules<'a>,
    path: KeyPath,
    merged: Merged,
}

fn hash(value: &impl Serialize) -> String {
    let hasher = postcard::to_io(value, blake3::Hasher::new()).expect("a hasher takes every byte");
    hasher.finalize().to_hex()[..32].into()
}

fn elements(value: &Value) -> Option<&[Value]> {
    match value {
        Value::Array(elements) | Value::Repeated(elements) => Some(elements),
        _ => None,
    }
}

/// Returns the record of a value that is now the same in the box as on the host.
fn record(value: &Value, was_there: bool) -> Sent {
    let parts = match value {
        Value::Table(table) => table.iter().map(|(key, value)| (hash(key), record(value, was_there))).collect(),
        Value::Array(elements) | Value::Repeated(elements) => {
            elements.iter().map(|element| (hash(element), Sent { was_there, ..Sent::default() })).collect()
        }
        Value::Text(_) | Value::Literal(_) => BTreeMap::new(),
    };
    Sent { hash: hash(value), was_there, parts }
}

/// Returns the record of a file that the box did not have.
pub fn record_new(host: &Value) -> Sent {
    record(host, false)
}

/// Returns when a login was made or expires, in a form that sorts: a number, or a date in UTC.
fn login_date<'a>(value: &'a Value, profile: &Profile) -> Option<(u64, &'a str)> {
    let Value::Table(table) = value else { return None };
    profile.login_dates.iter().find_map(|key| match table.get(key)? {
        Value::Literal(number) => Some((number.split('.').next()?.parse().ok()?, "")),
        Value::Text(date) => Some((0, date.trim_end_matches('Z').trim_end_matches("+00:00"))),
        _ => None,
    })
}

impl Merger<'_> {
    /// Merges the value at the current path, and returns its new record.
    fn merge(&mut self, host: Option<&Value>, own: Option<&Value>, last: Option<&Sent>) -> Option<Sent> {
        let (host, own) = match (host, own) {
            (None, None) => return None,
            (None, Some(own)) => return self.withdraw(own, last?),
            // The box has removed a key that is unchanged on the host, so the key stays removed.
            (Some(host), None) if last.is_some_and(|last| last.hash == hash(host)) => return last.cloned(),
            (Some(host), None) => return Some(self.copy(host)),
            (Some(host), Some(own)) => (host, own),
        };
        let parts = match (host, own, elements(host).zip(elements(own))) {
            (Value::Table(host_table), Value::Table(own_table), _) if !self.is_indivisible(host, own) => {
                self.merge_tables(host_table, own_table, last)
            }
            (_, _, Some((host, own))) if self.is_list() => self.merge_lists(host, own, last),
            _ => return self.merge_whole(host, own, last),
        };
        Some(Sent { hash: hash(host), was_there: last.is_none_or(|last| last.was_there), parts })
    }

    fn is_list(&self) -> bool {
        is_below_any(&self.path, &self.rules.profile.lists)
    }

    fn is_protected(&self) -> bool {
        self.rules.protected.iter().any(|secret| secret.starts_with(&self.path) || self.path.starts_with(secret))
    }

    /// Whether mixing two tables would break them: they are logins, or servers that are reached in different ways.
    fn is_indivisible(&self, host: &Value, own: &Value) -> bool {
        let profile = self.rules.profile;
        let alternative = |value: &Value| match value {
            Value::Table(table) => profile.alternatives.iter().position(|key| table.contains_key(key)),
            _ => None,
        };
        let is_login =
            self.rules.is_newer_login.is_some() && login_date(host, profile).or(login_date(own, profile)).is_some();
        is_login || alternative(host).zip(alternative(own)).is_some_and(|(host, own)| host != own)
    }

    fn copy(&mut self, host: &Value) -> Sent {
        self.merged.edits.push(Edit::Copy(self.path.clone()));
        record(host, false)
    }

    fn remove(&mut self) {
        self.merged.edits.push(Edit::Remove(self.path.clone()));
        self.merged.replaced.push(self.path.clone());
    }

    fn merge_tables(
        &mut self,
        host: &BTreeMap<String, Value>,
        own: &BTreeMap<String, Value>,
        last: Option<&Sent>,
    ) -> BTreeMap<String, Sent> {
        let keys: BTreeSet<_> = host.keys().chain(own.keys()).collect();
        let mut parts = BTreeMap::new();
        for key in keys {
            self.path.push(Step::Key(key.clone()));
            let sent = self.merge(host.get(key), own.get(key), last.and_then(|last| last.parts.get(&hash(key))));
            parts.extend(sent.map(|sent| (hash(key), sent)));
            self.path.pop();
        }
        parts
    }

    /// Merges two lists. The elements of both sides are kept, with the box's first.
    fn merge_lists(&mut self, host: &[Value], own: &[Value], last: Option<&Sent>) -> BTreeMap<String, Sent> {
        let last = |hash: &String| last.and_then(|last| last.parts.get(hash));
        let own: Vec<_> = own.iter().map(hash).collect();
        let present: BTreeSet<_> = own.iter().collect();
        let mut parts = BTreeMap::new();
        for (index, hash) in host.iter().map(hash).enumerate() {
            let was_there = present.contains(&hash);
            if !was_there && last(&hash).is_none() && !parts.contains_key(&hash) {
                self.merged.edits.push(Edit::Append([&self.path[..], &[Step::Index(index)]].concat()));
            }
            let sent = last(&hash).cloned().unwrap_or(Sent { was_there, ..Sent::default() });
            parts.insert(hash, sent);
        }
        for (index, hash) in own.iter().enumerate() {
            let Some(sent) = last(hash).filter(|sent| !sent.was_there && !parts.contains_key(hash)) else { continue };
            self.path.push(Step::Index(index));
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
    fn merge_whole(&mut self, host: &Value, own: &Value, last: Option<&Sent>) -> Option<Sent> {
        if host == own {
            return Some(record(host, last.is_none_or(|last| last.was_there)));
        }
        let is_unedited = last.is_some_and(|last| last.hash == hash(own));
        let dates = login_date(own, self.rules.profile).zip(login_date(host, self.rules.profile));
        let age = dates.filter(|_| self.rules.is_newer_login.is_some()).map(|(own, host)| own.cmp(&host));
        let reason = match age {
            Some(Ordering::Greater) => Some(Reason::NewerLogin),
            Some(Ordering::Less) => None,
            _ if self.is_protected() => Some(Reason::Secret),
            _ if is_unedited => None,
            _ if last.is_some() => Some(Reason::Edited),
            _ => (self.rules.is_newer_login == Some(true)).then_some(Reason::NewerLogin),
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
    fn withdraw(&mut self, own: &Value, last: &Sent) -> Option<Sent> {
        if !last.was_there && last.hash == hash(own) && !self.is_protected() {
            self.remove();
            return None;
        }
        let parts = match (own, elements(own)) {
            (Value::Table(own), _) if last.was_there || self.is_list() => {
                self.merge_tables(&BTreeMap::new(), own, Some(last))
            }
            (_, Some(own)) if self.is_list() => self.merge_lists(&[], own, Some(last)),
            _ => last.parts.clone(),
        };
        Some(Sent { parts, ..last.clone() })
    }
}
