//! Makes the host's files fit the box: rewrites their paths, and leaves out the keys that cannot work there.

use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{AbsPath, Fault};

use super::codex_hooks::{self, HookApproval, HookFile};
use super::content::{FileContent, FileOpener};
use super::dependencies::{Dependency, SentAs};
use super::document::{ConfigDocument, ConfigValue, Edit, KeyPath, KeyStep};
use super::findings;
use super::gathered::{GatheredEntry, SeedFiles};
use super::path_map::{PathMap, TextSyntax};
use super::places::{MEMORY, normalized};
use super::questions::BoxFacts;
use super::rules;

struct SettingsAdapter<'a> {
    files: &'a SeedFiles,
    facts: &'a BoxFacts<'a>,
    approvals: Vec<HookApproval>,
    faults: Vec<Fault>,
}

/// Adapts each file, and adds the findings to `files`. Returns the user's approvals of Codex's hooks.
pub fn adapt(files: &mut SeedFiles, facts: &BoxFacts<'_>) -> Vec<HookApproval> {
    let mut adapter = SettingsAdapter { files, facts, approvals: Vec::new(), faults: Vec::new() };
    let adapted: Vec<_> = files.entries.iter().map(|entry| adapter.adapt(entry)).collect();
    let SettingsAdapter { approvals, faults, .. } = adapter;
    for (entry, adapted) in files.entries.iter_mut().zip(adapted) {
        match adapted {
            Adapted::Unchanged => {}
            Adapted::Changed(bytes) => entry.scanned.content = Some(FileContent::Edited(bytes)),
            Adapted::LeftOut => entry.scanned.content = None,
        }
    }
    files.faults.extend(faults);
    approvals
}

enum Adapted {
    Unchanged,
    Changed(Vec<u8>),
    LeftOut,
}

impl SettingsAdapter<'_> {
    fn adapt(&mut self, entry: &GatheredEntry) -> Adapted {
        let root = &self.files.roots[entry.root];
        let is_named_text = entry.read_as != SentAs::Data || !entry.references.is_empty();
        // The project's memory comes back with its conversations, so it has to stay as it is.
        let is_verbatim = root.setting.is_credential || root.setting.place.template == MEMORY;
        match &entry.scanned.content {
            Some(FileContent::Settings { document, original }) => {
                self.adapt_settings(entry, root.profile, document, original).map_or_else(
                    || {
                        self.faults.push(findings::cannot_edit(&entry.host.path));
                        Adapted::LeftOut
                    },
                    Adapted::Changed,
                )
            }
            Some(content) if !is_verbatim && (is_named_text || entry.scanned.has_paths) => {
                self.leave_out_unmet(entry, root.profile);
                // Prose may speak of any path of the host, so there only paths that lead to something in the box
                // change.
                let is_code = entry.read_as == SentAs::Script || entry.scanned.has_front_matter_hooks;
                let map = self
                    .with_relative_paths(entry, if is_code { &self.facts.all_paths } else { &self.facts.sent_paths });
                let syntax = if is_named_text { TextSyntax::Words } else { TextSyntax::Plain };
                // A file that cannot be read again is reported when it is sent.
                let bytes =
                    FileOpener::default().bytes(&entry.host.physical, content).ok().filter(|bytes| !bytes.contains(&0));
                bytes.and_then(|bytes| map.rewrite(&bytes, syntax)).map_or(Adapted::Unchanged, Adapted::Changed)
            }
            _ => Adapted::Unchanged,
        }
    }

    /// Adds to a map the relative paths of a file that would lead elsewhere in the box.
    fn with_relative_paths(&self, entry: &GatheredEntry, map: &PathMap) -> PathMap {
        let (mut map, in_box) = (map.clone(), |path| self.facts.all_paths.translate(path));
        for reference in &entry.references {
            let Some((spelled, path)) = &reference.relative else { continue };
            if normalized(&in_box(&entry.host.path).join(".."), spelled.replace("\\ ", " ")) != in_box(path) {
                match reference.key.is_empty() {
                    true => map.add_import(spelled, &in_box(path)),
                    false => map.add_spelling(spelled.as_bytes(), &in_box(path)),
                }
            }
        }
        map
    }

    /// Reports the references of a file that cannot work in the box, and returns the keys to remove for them. A guard
    /// is kept, so that it works as soon as the box has what it needs.
    fn leave_out_unmet(&mut self, entry: &GatheredEntry, profile: &Profile) -> Vec<KeyPath> {
        let (mut left_out, mut reasons, path) = (Vec::<KeyPath>::new(), Vec::new(), &entry.host.path);
        for reference in &entry.references {
            let mut obstacles =
                reference.dependencies.iter().filter_map(|one| self.facts.obstacle(profile, one, self.files));
            let Some(first) = obstacles.next() else { continue };
            if reference.is_guard {
                let all: Vec<_> = [first].into_iter().chain(obstacles).collect();
                self.faults.push(findings::broken_guard(
                    path,
                    &reference.key,
                    reference.shell_line.as_deref(),
                    &all.join("; "),
                ));
            } else if let [shown, ..] = &reference.entries[..] {
                let shown = if reference.entries.len() == 1 { shown } else { &reference.key };
                reasons
                    .extend((!left_out.iter().any(|known| shown.starts_with(known))).then(|| (shown.clone(), first)));
                left_out.extend(reference.entries.iter().cloned());
            } else if !reference.dependencies.iter().any(|one| matches!(one, Dependency::Sent(..))) {
                // A file that was not sent has a finding of its own.
                self.faults.push(findings::does_not_work(path, &reference.key, &first));
            }
        }
        self.faults.extend((!reasons.is_empty()).then(|| findings::keys_left_out(path, &reasons)));
        left_out
    }

    /// Returns `None` if the result would not be a valid file.
    fn adapt_settings(
        &mut self,
        entry: &GatheredEntry,
        profile: &Profile,
        document: &ConfigDocument,
        original: &ConfigValue,
    ) -> Option<Vec<u8>> {
        let map = self.with_relative_paths(entry, &self.facts.all_paths);
        let (mut values, mut keys) = (Vec::new(), Vec::new());
        rules::visit(&document.value, &mut |key, value| {
            if let ConfigValue::Text(text) = value {
                let is_shell =
                    entry.references.iter().any(|reference| reference.shell_line.is_some() && reference.key == key);
                let rewritten = map.rewrite_text(text, if is_shell { TextSyntax::Words } else { TextSyntax::Plain });
                values.extend(rewritten.map(|text| Edit::SetText(key.into(), text)));
            }
            if let Some(KeyStep::Key(name)) = key.last().filter(|_| document.has_named_keys()) {
                let renamed = self.facts.all_paths.rewrite_text(name, TextSyntax::Plain);
                keys.extend(renamed.map(|name| Edit::Rename(key.into(), name)));
            }
            true
        });
        let rewritten = document.edited(&values, document)?;
        if profile.name == codex_hooks::PROFILE && entry.host.below.is_empty() {
            self.add_approvals(entry, original, &rewritten.value);
        }
        let left_out = with_lone_resets(&document.value, self.leave_out_unmet(entry, profile));
        let edits: Vec<_> = keys.into_iter().chain(left_out.into_iter().map(Edit::Remove)).collect();
        Some(rewritten.edited(&edits, &rewritten)?.bytes)
    }

    fn add_approvals(&mut self, entry: &GatheredEntry, original: &ConfigValue, rewritten: &ConfigValue) {
        let is_config = |other: &&GatheredEntry| codex_hooks::is_config(&self.files.roots[other.root].setting);
        let config = self.files.entries.iter().find(is_config).and_then(|config| config.scanned.content.as_ref());
        let Some(FileContent::Settings { original: config, .. }) = config else { return };
        let path = &entry.host.path;
        let in_resolved_dir =
            path.parent().and_then(|dir| AbsPath::new(dir.canonicalize().ok()?.join(path.file_name()?)));
        let paths = [path.clone(), entry.host.physical.clone()].into_iter().chain(in_resolved_dir).collect();
        let (approvals, stale) =
            codex_hooks::approvals(config, &HookFile { setting: entry.root, paths, original, rewritten });
        self.approvals.extend(approvals);
        self.faults.extend(stale.iter().map(|key| findings::unapproved_hook(path, key)));
    }
}

/// In git's format an empty value clears the values before it, the box's own included. It is left out with the last of
/// the values that were to take their place.
fn with_lone_resets(document: &ConfigValue, left_out: Vec<KeyPath>) -> Vec<KeyPath> {
    let whole_key = |key: &KeyPath| {
        let list @ ConfigValue::Repeated(_) = document.at(key.get(..1)?)? else { return None };
        let mut values = list.children().filter(|(step, _)| !left_out.contains(&vec![key[0].clone(), step.clone()]));
        values.all(|(_, value)| value.text() == Some("")).then(|| key[..1].into())
    };
    left_out.iter().map(|key| whole_key(key).unwrap_or_else(|| key.clone())).collect()
}
