//! Plans and writes the items of a seed in the box, and keeps the record of them.

use std::io;

use boxhome_copy::{CopyResult, Endpoint, EntryKind, Problem, ProblemLog};
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, Stamp, now_nanos};

use super::destination::{SeedDestination, file_kind, write_private};
use super::document::ConfigDocument;
use super::findings;
use super::manifest::{self, SeedContent, SeedItem};
use super::places::{PROJECT, SeedSide};
use super::plan::{self, ExistingEntry, ItemPlanner, SeedWrite};
use super::request::SeedPath;
use crate::profile_path::named_profile;
use crate::seed_baseline::{self, PendingSeedWrite, SeedBaseline};

const MAX_BASELINE_BYTES: u64 = 256 << 20;

/// An item that the plan has decided to write.
pub struct SeedChange<'a> {
    pub position: usize,
    pub item: &'a SeedItem,
    path: AbsPath,
    write: SeedWrite,
    /// The hash of the box's file when the write was planned.
    before: Option<String>,
    /// Whether the item goes into a directory that this seed creates, where nothing can be in its way.
    is_in_new_dir: bool,
}

pub struct SeedReceiver<'a> {
    pub endpoint: &'a Endpoint<'a>,
    pub settings: &'a [SeedPath],
    has_credentials: bool,
    /// The destination of each `SeedPath`, or `None` where nothing may be written.
    pub destinations: Vec<Option<SeedDestination<'a>>>,
    pub baseline: SeedBaseline,
    baseline_path: AbsPath,
    /// The baseline as it is on disk, or `None` once its file has proved unwritable.
    saved: Option<SeedBaseline>,
    problems: ProblemLog,
    pub result: CopyResult,
}

impl<'a> SeedReceiver<'a> {
    pub fn new(side: SeedSide<'a>, settings: &'a [SeedPath], has_credentials: bool) -> Result<Self, Error> {
        let (endpoint, mut result) = (side.endpoint, CopyResult::default());
        let mut destinations = Vec::new();
        for setting in settings {
            let path = side.resolve(&setting.place.profile, &setting.place.template)?;
            let destination = SeedDestination::new(endpoint, path, setting.shape);
            destinations.push(destination.map_err(|refusal| result.add(refusal)).ok());
        }
        let baseline_path = endpoint.state_dir()?.join(seed_baseline::FILE_NAME);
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
    pub fn preview(&self, item: &SeedItem) -> Option<(AbsPath, ConfigDocument)> {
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

    /// Decides what to do with each item, and records each intended write in the baseline as pending.
    pub fn plan<'i>(&mut self, items: &'i [SeedItem]) -> Result<Vec<SeedChange<'i>>, Error> {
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

    pub fn save_baseline(&mut self) {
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
    pub fn apply(&mut self, change: &SeedChange<'_>, received: &[u8]) {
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

    pub fn read(&self, item: &SeedItem) -> io::Result<ExistingEntry> {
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
    pub fn record(&mut self, changes: &[SeedChange<'_>]) {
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
}
