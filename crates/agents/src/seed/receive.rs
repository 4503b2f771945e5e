//! The box's side of a seed, which runs as the agent: plan every file, record the intent, write, check, record the result.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use boxhome_copy::{CopyResult, Endpoint, EntryKind, Problem, ProblemLog};
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, Stamp, now_nanos};
use boxhome_protocol::Channel;
use serde_bytes::ByteBuf;

use super::baseline::{self, PendingSeedWrite, SeedBaseline};
use super::check::{self, ToolCheck};
use super::codex_hooks::{self, HookApproval};
use super::destination::{SeedDestination, file_kind, write_private};
use super::document::ConfigDocument;
use super::manifest::{self, SeedContent, SeedItem};
use super::places::{PROJECT, SeedSide};
use super::plan::{self, ExistingEntry, ItemPlanner, SeedWrite};
use super::request::{SeedMessage, SeedPath};
use super::{answers, findings, rules};
use crate::profile_path::named_profile;

const MAX_BASELINE_BYTES: u64 = 256 << 20;

/// Receives a seed from the host. A path that cannot be written does not stop the others from being written.
pub fn receive(endpoint: &Endpoint<'_>, message: &SeedMessage, channel: &mut Channel) {
    if let Err(error) = exchange(endpoint, message, channel) {
        // If this fails too, the host has gone and cannot be told.
        let _ = channel.send_error(&error);
    }
}

fn exchange(endpoint: &Endpoint<'_>, message: &SeedMessage, channel: &mut Channel) -> Result<(), Error> {
    let project = message.project.as_ref().map(|dir| endpoint.environment.absolute(Path::new(OsStr::from_bytes(dir))));
    // The agents know a project by its resolved path.
    let project = project.transpose()?.and_then(|dir| endpoint.resolve(&dir).pop());
    let side = SeedSide { endpoint, project: project.as_ref() };
    channel.queue_message(&answers::answer(side, message))?;

    let (has_credentials, approvals): (bool, Vec<HookApproval>) = channel.receive_message()?;
    let mut items: Vec<SeedItem> = channel.receive_list()?;
    let mut receiver = SeedReceiver::new(side, &message.settings, has_credentials)?;
    receiver.add_approvals(&mut items, &approvals);
    let changes = receiver.plan(&items)?;
    let needs_content = |item: &SeedItem| matches!(item.content, SeedContent::File { .. }) && !endpoint.dry_run;
    let wanted = changes.iter().filter(|change| needs_content(change.item));
    channel.queue_message(&wanted.map(|change| change.position).collect::<Vec<_>>())?;
    receiver.save_baseline();

    for change in &changes {
        let chunks: Vec<ByteBuf> = if needs_content(change.item) { channel.receive_list()? } else { Vec::new() };
        receiver.apply(change, &chunks.into_iter().map(ByteBuf::into_vec).collect::<Vec<_>>().concat());
    }
    receiver.record(&changes);
    receiver.check_hooks_are_on(&items)?;
    let checks = receiver.check_tools(&message.profiles, &items)?;
    receiver.save_baseline();
    channel.queue_message(&(receiver.result, checks))
}

/// An item that the plan has decided to write.
struct SeedChange<'a> {
    position: usize,
    item: &'a SeedItem,
    path: AbsPath,
    write: SeedWrite,
    /// The hash of the box's file when the write was planned.
    before: Option<String>,
    /// Whether the item goes into a directory that this seed creates, where nothing can be in its way.
    is_in_new_dir: bool,
}

struct SeedReceiver<'a> {
    endpoint: &'a Endpoint<'a>,
    settings: &'a [SeedPath],
    has_credentials: bool,
    /// The destination of each `SeedPath`, or `None` where nothing may be written.
    destinations: Vec<Option<SeedDestination<'a>>>,
    baseline: SeedBaseline,
    baseline_path: AbsPath,
    /// The baseline as it is on disk, or `None` once its file has proved unwritable.
    saved: Option<SeedBaseline>,
    problems: ProblemLog,
    result: CopyResult,
}

impl<'a> SeedReceiver<'a> {
    fn new(side: SeedSide<'a>, settings: &'a [SeedPath], has_credentials: bool) -> Result<Self, Error> {
        let (endpoint, mut result) = (side.endpoint, CopyResult::default());
        let mut destinations = Vec::new();
        for setting in settings {
            let path = side.resolve(&setting.place.profile, &setting.place.template)?;
            let destination = SeedDestination::new(endpoint, path, setting.shape);
            destinations.push(destination.map_err(|refusal| result.add(refusal)).ok());
        }
        let baseline_path = endpoint.state_dir()?.join(baseline::FILE_NAME);
        let stored = resolve::read_file(endpoint.view, &baseline_path, MAX_BASELINE_BYTES);
        let parsed = stored.as_deref().and_then(SeedBaseline::parse);
        if stored.is_some() && parsed.is_none() {
            result.faults.push(findings::no_baseline(&baseline_path, "is damaged, or is that of a later version"));
        }
        let baseline = parsed.unwrap_or_default();
        let (saved, problems) = (Some(baseline.clone()), ProblemLog::default());
        Ok(Self { endpoint, settings, has_credentials, destinations, baseline, baseline_path, saved, problems, result })
    }

    fn planner<'p>(&'p self, item: &'p SeedItem, path: &AbsPath) -> Result<ItemPlanner<'p>, Error> {
        let SeedPath { place, is_credential, .. } = &self.settings[item.setting];
        let (last, profile) = (self.baseline.files.get(&path.to_string()), named_profile(&place.profile)?);
        let has_credentials = self.has_credentials || *is_credential;
        Ok(ItemPlanner { item, last, profile, is_credential: *is_credential, has_credentials })
    }

    /// Returns the path of a settings file, and the content that this seed is going to leave there.
    fn preview(&self, item: &SeedItem) -> Option<(AbsPath, ConfigDocument)> {
        let SeedContent::Settings(format, host) = &item.content else { return None };
        let (path, current) =
            (self.destinations.get(item.setting)?.as_ref()?.path.join(&item.path), self.read(item).ok()?);
        let bytes = match (self.planner(item, &path).ok()?.decide(&current).ok()?.write, current) {
            (Some(write), _) => write.bytes.unwrap_or_else(|| host.to_vec()),
            (None, ExistingEntry::File { bytes, .. }) => bytes,
            (None, _) => return None,
        };
        Some((path, ConfigDocument::parse(*format, &bytes).ok()?))
    }

    /// Adds the approvals of Codex's hooks to the host's `config.toml`, under the keys that the hooks get in this box.
    fn add_approvals(&mut self, items: &mut [SeedItem], approvals: &[HookApproval]) {
        let mut tables = String::new();
        for item in items.iter().filter(|item| item.path.is_empty()) {
            let own: Vec<_> = approvals.iter().filter(|approval| approval.setting == item.setting).collect();
            let Some((path, merged)) = (!own.is_empty()).then(|| self.preview(item)).flatten() else { continue };
            // Codex resolves the symlinks in CODEX_HOME, but not those in the path of the home.
            let dir = path.parent().filter(|_| self.endpoint.environment.get("CODEX_HOME").is_some());
            let resolved = dir.and_then(|dir| Some(self.endpoint.resolve(&dir).pop()?.join(path.file_name()?)));
            tables += &codex_hooks::state_tables(&own, &resolved.unwrap_or(path), &merged.value);
        }
        let is_config = |item: &&mut SeedItem| self.settings.get(item.setting).is_some_and(codex_hooks::is_config);
        let config = items.iter_mut().find(is_config).filter(|_| !tables.is_empty());
        if let Some(SeedItem { setting, content: SeedContent::Settings(format, bytes), .. }) = config
            && let Ok(mut document) = ConfigDocument::parse(*format, bytes)
        {
            if !document.append(&tables) {
                let path = self.destinations[*setting].as_ref().map(|destination| &destination.path);
                self.result.faults.extend(path.map(findings::approvals_not_stored));
            }
            *bytes = document.bytes.into();
        }
    }

    /// Decides what to do with each item, and records each intended write in the baseline as pending.
    fn plan<'i>(&mut self, items: &'i [SeedItem]) -> Result<Vec<SeedChange<'i>>, Error> {
        let mut changes = Vec::new();
        // A directory's entries follow it in the list. They are skipped if it is, and are missing if it is.
        let (mut skipped, mut new_dir): (Option<&SeedItem>, Option<&SeedItem>) = (None, None);
        for (position, item) in items.iter().enumerate() {
            let Some(Some(destination)) = self.destinations.get(item.setting) else { continue };
            let holds_item = |dir: &SeedItem| dir.setting == item.setting && item.path.starts_with(&dir.path);
            if skipped.is_some_and(holds_item) {
                continue;
            }
            let (path, is_in_new_dir) = (destination.path.join(&item.path), new_dir.is_some_and(holds_item));
            let current = if is_in_new_dir { Ok(ExistingEntry::Nothing) } else { destination.read(&item.path) };
            let Ok(current) = current.map_err(|why| self.problems.add(Problem::ReadFailed(why), path.clone())) else {
                skipped = Some(item);
                continue;
            };
            if !is_in_new_dir && matches!(current, ExistingEntry::Nothing | ExistingEntry::Symlink(_)) {
                new_dir = Some(item);
            }
            let (key, before) = (path.to_string(), current.hash());
            self.baseline.resolve_pending(&key, before.as_deref());
            let decision = self.planner(item, &path)?.decide(&current);
            let Ok(decision) = decision.map_err(|why| self.result.faults.push(findings::refused(&path, &why))) else {
                let mut held = items[position..]
                    .iter()
                    .take_while(|later| later.setting == item.setting && later.path.starts_with(&item.path));
                self.result.faults.extend(held.any(|held| held.is_guard).then(|| findings::guard_not_taken(&path)));
                skipped = Some(item);
                continue;
            };
            self.result.faults.extend(findings::kept(&path, &decision.kept));
            let Some(write) = decision.write else {
                self.baseline.files.extend(decision.record.map(|record| (key, record)));
                self.result.unchanged += u64::from(!matches!(item.content, SeedContent::Directory));
                continue;
            };
            if let Some(record) = decision.record {
                let written = write.bytes.as_deref().map_or_else(|| record.hash.clone(), plan::hash);
                self.baseline.pending.insert(key, PendingSeedWrite { written, record });
            }
            changes.push(SeedChange { position, item, path, write, before, is_in_new_dir });
        }
        Ok(changes)
    }

    fn save_baseline(&mut self) {
        if self.endpoint.dry_run || self.saved.as_ref().is_none_or(|saved| *saved == self.baseline) {
            return;
        }
        let is_saved = write_private(self.endpoint, &self.baseline_path, &self.baseline.to_bytes()).is_ok();
        self.saved = is_saved.then(|| self.baseline.clone());
        if !is_saved {
            self.result.faults.push(findings::no_baseline(&self.baseline_path, "cannot be written"));
        }
    }

    /// Writes one change. `received` is the file's content, if the box requested it.
    fn apply(&mut self, change: &SeedChange<'_>, received: &[u8]) {
        let SeedChange { item, write, .. } = change;
        let (mut stamp, dry_run) = (Stamp { mode: write.mode, ..item.stamp }, self.endpoint.dry_run);
        let (kind, bytes) = match &item.content {
            SeedContent::Directory => (EntryKind::Dir, &[][..]),
            SeedContent::Symlink(target) => (EntryKind::Symlink(target.to_vec()), &[][..]),
            // The host could not read the file again, and reports that itself.
            SeedContent::File { digest, .. } if !dry_run && *digest != manifest::digest(received) => {
                self.baseline.pending.remove(&change.path.to_string());
                return;
            }
            SeedContent::File { .. } => (file_kind(received), received),
            SeedContent::Settings(_, host) => {
                let bytes = write.bytes.as_deref().unwrap_or(host);
                if bytes != &host[..] {
                    stamp.mtime = now_nanos();
                }
                (file_kind(bytes), bytes)
            }
        };
        let may_write = matches!(kind, EntryKind::Dir) || change.is_in_new_dir || self.back_up(change);
        if let Some(destination) = self.destinations[item.setting].as_mut().filter(|_| may_write) {
            destination.write(&item.path, kind, stamp, bytes);
        }
    }

    fn read(&self, item: &SeedItem) -> io::Result<ExistingEntry> {
        self.destinations[item.setting].as_ref().map_or(Ok(ExistingEntry::Nothing), |to| to.read(&item.path))
    }

    /// Backs up the box's file if the change would lose some of it. Returns whether the file may be replaced.
    fn back_up(&mut self, change: &SeedChange<'_>) -> bool {
        let SeedChange { item, path, write, before, .. } = change;
        let Some(current) = self.read(item).ok().filter(|current| current.hash() == *before) else {
            self.problems.add(Problem::WriteFailed(io::Error::other("it changed during the seed")), path.clone());
            return false;
        };
        let ExistingEntry::File { bytes, .. } = current else { return true };
        if write.replaced.is_empty() {
            return true;
        }
        // The backup is named after its content, so that it never overwrites a different backup.
        let suffix = format!(".boxhome-{}.bak", &plan::hash(&bytes)[..8]);
        let Some(destination) = &self.destinations[item.setting] else { return false };
        // In the project, git would offer the backup for the next commit.
        let is_in_project = self.settings[item.setting].place.template.starts_with(PROJECT);
        let backup = match self.baseline_path.parent().zip(path.file_name()).filter(|_| is_in_project) {
            Some((state, name)) => {
                let backup = state.join("backups").join(format!("{}{suffix}", name.display()));
                write_private(self.endpoint, &backup, &bytes).map(|()| backup)
            }
            None => destination.write_backup(&item.path, &suffix, &bytes),
        };
        let Ok(backup) = backup.map_err(|failure| self.result.add(failure)) else { return false };
        self.result.faults.push(findings::replaced(path, &write.replaced, &backup));
        true
    }

    /// Waits for the writes, and moves those that took place from the pending ones to the baseline.
    fn record(&mut self, changes: &[SeedChange<'_>]) {
        let mut has_faults = false;
        for destination in self.destinations.iter_mut().flatten() {
            let finished = destination.finish();
            has_faults |= !finished.faults.is_empty() || finished.error.is_some();
            self.result.add(finished);
        }
        for SeedChange { item, path, write, is_in_new_dir, .. } in changes {
            let size = match &item.content {
                SeedContent::Directory => continue,
                SeedContent::Symlink(_) => 0,
                SeedContent::File { size, .. } => *size,
                SeedContent::Settings(_, host) => write.bytes.as_ref().map_or(host.len(), Vec::len) as u64,
            };
            // A new file need not be read back if the writer has reported nothing.
            let found = match *is_in_new_dir && !has_faults {
                true => item.content.hash(),
                false => self.read(item).ok().and_then(|current| current.hash()),
            };
            if self.baseline.resolve_pending(&path.to_string(), found.as_deref()) || self.endpoint.dry_run {
                self.result.count(|| path.clone(), Some(size));
            }
        }
        self.result.faults.extend(std::mem::take(&mut self.problems).faults());
    }

    /// Reports a setting of the box's own that switches the host's hooks off.
    fn check_hooks_are_on(&mut self, items: &[SeedItem]) -> Result<(), Error> {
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

    /// Returns a hash of all that a tool's check depends on: the tool, what the host sent, and the box's settings files.
    /// A file that also holds the tool's state changes with each start, so only the host's part of it counts.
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
    fn check_tools(&mut self, profiles: &[String], items: &[SeedItem]) -> Result<Vec<ToolCheck>, Error> {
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
