//! Removes what must stay on the host from a settings file: the keys that identify the machine, and other projects.

use std::fs;
use std::path::Path;

use boxhome_diagnose::contract::key_rule::{KeyMeaning, KeyRule, TrustInheritance};
use boxhome_fs::AbsPath;

use super::document::{ConfigDocument, ConfigValue, Edit, KeyPath, KeyStep};
use super::places::normalized;
use super::rules::{self, RuleSet};

/// Gemini CLI's value for a directory whose parent is trusted, and its value for a trusted directory.
const TRUSTS_PARENT: (&str, &str) = ("TRUST_PARENT", "TRUST_FOLDER");

/// The project on the host.
pub struct HostProject {
    pub dir: AbsPath,
    /// The main working tree of its repository, under which the agents also record a linked worktree's trust.
    pub repository: Option<AbsPath>,
    /// Whether the box has a directory for it. If not, its entries stay on the host as those of any other project do.
    pub is_sent: bool,
}

impl HostProject {
    pub fn new(dir: &AbsPath, is_sent: bool) -> Self {
        let top = std::iter::successors(Some(dir.clone()), AbsPath::parent).find(|dir| dir.join(".git").exists());
        let main_tree = |top: &AbsPath| {
            let git_dir = normalized(top, fs::read_to_string(top.join(".git")).ok()?.strip_prefix("gitdir:")?.trim());
            git_dir.parent().filter(|dir| dir.ends_with(".git/worktrees"))?.parent()?.parent()
        };
        Self { dir: dir.clone(), repository: top.map(|top| main_tree(&top).unwrap_or(top)), is_sent }
    }
}

/// A file without what stays on the host.
pub struct SelectedSettings {
    pub document: ConfigDocument,
    /// Whether the file has an entry for the project that is left out because the box has no directory for it.
    pub lacks_project: bool,
}

/// Returns a value with only the keys that match `patterns`, or `None` if there is none.
pub fn only(value: &ConfigValue, patterns: &[String], key: &mut KeyPath) -> Option<ConfigValue> {
    if rules::matches_any(patterns, key) {
        return Some(value.clone());
    }
    let kept = |(name, value): (&String, _)| {
        key.push(KeyStep::Key(name.clone()));
        let kept = only(value, patterns, key);
        key.pop();
        Some((name.clone(), kept?))
    };
    let table: std::collections::BTreeMap<_, _> = value.table()?.iter().filter_map(kept).collect();
    (!table.is_empty()).then_some(ConfigValue::Table(table))
}

/// Removes the entries of all projects but this one. Returns `None` if the result would not be a valid file.
pub fn without_other_projects(
    document: &ConfigDocument,
    rules: &RuleSet,
    project: Option<&HostProject>,
) -> Option<SelectedSettings> {
    let mut filter = ProjectFilter { project, edits: Vec::new(), has_project: false };
    rules::visit(&document.value, &mut |key, value| match rules.whole_value_rule(&document.value, key) {
        Some(rule) if rule.is == KeyMeaning::Projects => {
            filter.filter_list(rule, key, value);
            false
        }
        Some(rule) if rule.is == KeyMeaning::Project => {
            if !filter.keeps(Path::new(value.text().unwrap_or_default())) {
                filter.edits.extend(rules::entries(rule, &document.value, key).into_iter().map(Edit::Remove));
            }
            false
        }
        _ => true,
    });
    let lacks_project = filter.has_project && project.is_some_and(|project| !project.is_sent);
    Some(SelectedSettings { document: document.edited(&filter.edits, document)?, lacks_project })
}

struct ProjectFilter<'a> {
    project: Option<&'a HostProject>,
    edits: Vec<Edit>,
    /// Whether an entry applies to the project.
    has_project: bool,
}

/// One project's entry in a table or a list.
struct ProjectEntry<'a> {
    key: KeyPath,
    dir: &'a Path,
    value: &'a ConfigValue,
}

impl ProjectFilter<'_> {
    /// Whether an entry for `dir` is sent, because that is the project or lies in it.
    fn keeps(&mut self, dir: &Path) -> bool {
        let project = self.project.filter(|project| dir.starts_with(&project.dir));
        self.has_project |= project.is_some();
        project.is_some_and(|project| project.is_sent)
    }

    fn filter_list(&mut self, rule: &KeyRule, key: &[KeyStep], list: &ConfigValue) {
        let names = list.table().into_iter().flat_map(|table| table.keys().map(String::as_str));
        let names = names.chain(list.elements().unwrap_or_default().iter().map(|name| name.text().unwrap_or_default()));
        let entry = |((step, value), name)| ProjectEntry { key: [key, &[step]].concat(), dir: Path::new(name), value };
        let entries: Vec<_> = list.children().zip(names).map(entry).filter(|entry| entry.dir.is_absolute()).collect();
        let adopted = self.project.and_then(|project| self.adopt(project, rule, &entries));
        for (index, entry) in entries.iter().enumerate() {
            if !self.keeps(entry.dir) && adopted != Some(index) {
                self.edits.push(Edit::Remove(entry.key.clone()));
            }
        }
    }

    /// Gives the project what its tool would take from the entry of another directory: its repository, or a trusted
    /// directory above it. Returns the index of that entry, if it has become the project's.
    fn adopt(&mut self, project: &HostProject, rule: &KeyRule, entries: &[ProjectEntry<'_>]) -> Option<usize> {
        let index_of = |dir: &AbsPath| entries.iter().position(|entry| entry.dir == &**dir);
        let is_trusted = |entry: &ProjectEntry<'_>| {
            rule.trust.as_ref().is_none_or(|trust| entry.value.get(trust).and_then(ConfigValue::text) == Some("true"))
        };
        let trusts_parent = |entry: &ProjectEntry<'_>| entry.value.text() == Some(TRUSTS_PARENT.0);
        let covers = |entry: &ProjectEntry<'_>| {
            let dir = entry.dir.parent().filter(|_| trusts_parent(entry)).unwrap_or(entry.dir);
            project.dir.starts_with(dir) && is_trusted(entry)
        };
        let inherits = match rule.inherits {
            Some(TrustInheritance::OutsideRepositories) => project.repository.is_none(),
            other => other.is_some(),
        };
        let nearest = (0..entries.len()).filter(|&index| inherits && covers(&entries[index]));
        let nearest = nearest.max_by_key(|&index| entries[index].dir.as_os_str().len());
        let own = index_of(&project.dir);
        let repository = project.repository.as_ref().filter(|_| rule.inherits != Some(TrustInheritance::Always));
        let repository = repository.and_then(index_of);
        let source = &entries[own.or(repository).or(nearest)?];
        self.has_project = true;
        if !project.is_sent {
            return None;
        }
        let dir = project.dir.to_string_lossy().into_owned();
        if trusts_parent(source) {
            self.edits.push(Edit::SetText(source.key.clone(), TRUSTS_PARENT.1.into()));
        }
        if let (Some(trust), Some(_)) = (&rule.trust, nearest) {
            let trust_key = [&source.key[..], &[KeyStep::Key(trust.clone())]].concat();
            self.edits.push(Edit::SetTrue(trust_key.clone()));
            // A directory above is another project, so only its trust is taken.
            let others = source.value.children().map(|(step, _)| [&source.key[..], &[step]].concat());
            self.edits.extend(others.filter(|key| own.is_none() && *key != trust_key).map(Edit::Remove));
        }
        match source.key.last()? {
            _ if own.is_some() => {}
            KeyStep::Key(_) => self.edits.push(Edit::Rename(source.key.clone(), dir)),
            KeyStep::Index(_) => self.edits.push(Edit::SetText(source.key.clone(), dir)),
        }
        own.or(repository).or(nearest)
    }
}
