//! The box's side of a seed, which runs as the agent: plan every file, record the intent, write, record the result.

use std::io;

use boxhome_copy::{CopyResult, Endpoint, EntryKind, Problem, ProblemLog};
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, Stamp, now_nanos};
use boxhome_protocol::Channel;
use serde_bytes::ByteBuf;

use super::baseline::{self, PendingSeedWrite, SeedBaseline};
use super::destination::{SeedDestination, file_kind, write_private};
use super::findings;
use super::manifest::{self, SeedContent, SeedItem};
use super::plan::{self, ExistingEntry, ItemPlanner, SeedWrite};
use super::request::SeedPath;
use crate::profile_path::{named_profile, profile_path};

const MAX_BASELINE_BYTES: u64 = 256 << 20;

/// Receives a seed from the host. A path that cannot be written does not stop the others from being written.
pub fn receive(endpoint: &Endpoint<'_>, settings: &[SeedPath], channel: &mut Channel) {
    if let Err(error) = exchange(endpoint, settings, channel) {
        // If this fails too, the host has gone and cannot be told.
        let _ = channel.send_error(&error);
    }
}

fn exchange(endpoint: &Endpoint<'_>, settings: &[SeedPath], channel: &mut Channel) -> Result<(), Error> {
    let has_credentials = channel.receive_message()?;
    let items: Vec<SeedItem> = channel.receive_list()?;
    let mut receiver = SeedReceiver::new(endpoint, settings)?;
    let changes = receiver.plan(&items, has_credentials)?;
    let needs_content = |item: &SeedItem| matches!(item.content, SeedContent::File { .. }) && !endpoint.dry_run;
    let wanted = changes.iter().filter(|change| needs_content(change.item));
    channel.queue_message(&wanted.map(|change| change.position).collect::<Vec<_>>())?;
    receiver.save_baseline();

    for change in &changes {
        let chunks: Vec<ByteBuf> = if needs_content(change.item) { channel.receive_list()? } else { Vec::new() };
        receiver.apply(change, &chunks.into_iter().map(ByteBuf::into_vec).collect::<Vec<_>>().concat());
    }
    channel.queue_message(&receiver.finish(&changes))
}

/// An item that the plan has decided to write.
struct SeedChange<'a> {
    position: usize,
    item: &'a SeedItem,
    path: AbsPath,
    write: SeedWrite,
    /// The hash of the box's file when the write was planned.
    before: Option<String>,
}

struct SeedReceiver<'a> {
    endpoint: &'a Endpoint<'a>,
    settings: &'a [SeedPath],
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
    fn new(endpoint: &'a Endpoint<'a>, settings: &'a [SeedPath]) -> Result<Self, Error> {
        let mut result = CopyResult::default();
        let mut destinations = Vec::new();
        for setting in settings {
            let path = profile_path(endpoint, &setting.profile, &setting.template)?;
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
        Ok(Self { endpoint, settings, destinations, baseline, baseline_path, saved, problems, result })
    }

    /// Decides what to do with each item, and records each intended write in the baseline as pending.
    fn plan<'i>(&mut self, items: &'i [SeedItem], has_credentials: bool) -> Result<Vec<SeedChange<'i>>, Error> {
        let mut changes = Vec::new();
        // A directory's entries follow it in the list, and are skipped if the directory is.
        let mut skipped: Option<&SeedItem> = None;
        for (position, item) in items.iter().enumerate() {
            let Some(Some(destination)) = self.destinations.get(item.setting) else { continue };
            if skipped.is_some_and(|dir| dir.setting == item.setting && item.path.starts_with(&dir.path)) {
                continue;
            }
            let (setting, path) = (&self.settings[item.setting], destination.path.join(&item.path));
            let profile = named_profile(&setting.profile)?;
            let current = destination.read(&item.path);
            let Ok(current) = current.map_err(|why| self.problems.add(Problem::ReadFailed(why), path.clone())) else {
                skipped = Some(item);
                continue;
            };
            let (key, before) = (path.to_string(), current.hash());
            self.baseline.resolve_pending(&key, before.as_deref());
            let (last, format) = (self.baseline.files.get(&key), profile.format(&setting.template));
            let is_credential = setting.is_credential;
            let decision = ItemPlanner { item, last, profile, format, is_credential, has_credentials }.decide(&current);
            let Ok(decision) = decision.map_err(|why| self.result.faults.push(findings::refused(&path, &why))) else {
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
            changes.push(SeedChange { position, item, path, write, before });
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
            SeedContent::File { digest, .. } if !dry_run && *digest != manifest::digest(received) => return,
            SeedContent::File { .. } => (file_kind(received), received),
            SeedContent::Settings(host) => {
                let bytes = write.bytes.as_deref().unwrap_or(host);
                if bytes != &host[..] {
                    stamp.mtime = now_nanos();
                }
                (file_kind(bytes), bytes)
            }
        };
        let may_write = matches!(kind, EntryKind::Dir) || self.back_up(change);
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
        let backup = destination.write_backup(&item.path, &suffix, &bytes);
        let Ok(backup) = backup.map_err(|failure| self.result.add(failure)) else { return false };
        self.result.faults.push(findings::replaced(path, &write.replaced, &backup));
        true
    }

    fn finish(mut self, changes: &[SeedChange<'_>]) -> CopyResult {
        for destination in self.destinations.iter_mut().flatten() {
            self.result.add(destination.finish());
        }
        for SeedChange { item, path, write, .. } in changes {
            let size = match &item.content {
                SeedContent::Directory => continue,
                SeedContent::Symlink(_) => 0,
                SeedContent::File { size, .. } => *size,
                SeedContent::Settings(host) => write.bytes.as_ref().map_or(host.len(), Vec::len) as u64,
            };
            let found = self.read(item).ok().and_then(|current| current.hash());
            if self.baseline.resolve_pending(&path.to_string(), found.as_deref()) || self.endpoint.dry_run {
                self.result.count(|| path.clone(), Some(size));
            }
        }
        self.save_baseline();
        self.result.faults.extend(self.problems.faults());
        self.result
    }
}
