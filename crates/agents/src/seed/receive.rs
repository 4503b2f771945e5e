//! The box's side of a seed, which runs as the agent: plan every file, record the intent, write, record the result.

use std::io;

use boxhome_copy::{CopyResult, Endpoint, EntryKind, Problem, ProblemLog};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::access::resolve;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, Stamp, view};
use boxhome_protocol::Channel;
use serde_bytes::ByteBuf;

use super::baseline::{self, PendingSeedWrite, SeedBaseline};
use super::destination::{self, SeedDestination};
use super::findings;
use super::manifest::{self, SeedContent, SeedItem};
use super::plan::{self, ExistingEntry, SeedContext, SeedWrite};
use super::request::SeedPath;
use crate::profile_path::profile_path;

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
    let changes = receiver.plan(&items, settings, has_credentials)?;
    let needs_content =
        |change: &SeedChange<'_>| matches!(change.item.content, SeedContent::File { .. }) && !endpoint.dry_run;
    channel.queue_message(
        &changes.iter().filter(|change| needs_content(change)).map(|change| change.position).collect::<Vec<_>>(),
    )?;
    receiver.save_baseline();

    for change in &changes {
        let pieces: Vec<ByteBuf> = if needs_content(change) { channel.receive_list()? } else { Vec::new() };
        receiver.apply(
            change,
            pieces.into_iter().fold(Vec::new(), |mut bytes, piece| {
                bytes.extend_from_slice(&piece);
                bytes
            }),
        );
    }
    let receipt = receiver.finish(&changes);
    channel.queue_message(&receipt)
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
    /// The destination of each `SeedPath`, or `None` where nothing may be written.
    destinations: Vec<Option<SeedDestination<'a>>>,
    baseline: SeedBaseline,
    baseline_path: AbsPath,
    /// The baseline as it is on disk, or `None` once its file has proved unwritable.
    saved: Option<SeedBaseline>,
    notes: ProblemLog,
    log: CopyResult,
}

impl<'a> SeedReceiver<'a> {
    fn new(endpoint: &'a Endpoint<'a>, settings: &[SeedPath]) -> Result<Self, Error> {
        let mut log = CopyResult::default();
        let mut destinations = Vec::new();
        for setting in settings {
            let path = profile_path(endpoint, &setting.profile, &setting.template)?;
            destinations
                .push(SeedDestination::new(endpoint, path, setting.shape).map_err(|refusal| log.add(refusal)).ok());
        }
        let baseline_path = endpoint.state_dir()?.join(baseline::FILE_NAME);
        let stored = resolve::read_file(endpoint.view, &baseline_path, MAX_BASELINE_BYTES);
        let baseline =
            stored.as_deref().map_or(Some(SeedBaseline::default()), SeedBaseline::parse).unwrap_or_else(|| {
                log.faults.push(findings::no_baseline(&baseline_path, "is damaged, or is that of a later version"));
                SeedBaseline::default()
            });
        let saved = Some(baseline.clone());
        Ok(Self { endpoint, destinations, baseline, baseline_path, saved, notes: ProblemLog::default(), log })
    }

    fn plan<'i>(
        &mut self,
        items: &'i [SeedItem],
        settings: &[SeedPath],
        has_credentials: bool,
    ) -> Result<Vec<SeedChange<'i>>, Error> {
        let mut changes = Vec::new();
        // A directory's entries follow it in the list, and are skipped if the directory is.
        let mut left_out: Option<(usize, &RelPath)> = None;
        for (position, item) in items.iter().enumerate() {
            let Some(Some(destination)) = self.destinations.get(item.setting) else { continue };
            if left_out.is_some_and(|(setting, directory)| setting == item.setting && item.path.starts_with(directory))
            {
                continue;
            }
            let (setting, path) = (&settings[item.setting], destination.path.join(&item.path));
            let profile = Profile::named(&setting.profile).map_err(|why| ErrorCode::Usage.error(why))?;
            let format = profile.format(&setting.template);
            let context = SeedContext { profile, format, is_credential: setting.is_credential, has_credentials };
            let current =
                destination.read(&item.path).map_err(|error| self.notes.add(Problem::ReadFailed(error), path.clone()));
            let planned = current
                .ok()
                .and_then(|current| Some((self.plan_item(item, &path, &current, &context)?, current.hash())));
            match planned {
                Some((Some(write), before)) => changes.push(SeedChange { position, item, path, write, before }),
                Some((None, _)) => self.log.unchanged += u64::from(!matches!(item.content, SeedContent::Directory)),
                None => left_out = Some((item.setting, &item.path)),
            }
        }
        Ok(changes)
    }

    /// Plans one item. Returns `None` if it is refused, and `Some(None)` if it needs no write.
    fn plan_item(
        &mut self,
        item: &SeedItem,
        path: &AbsPath,
        current: &ExistingEntry,
        context: &SeedContext<'_>,
    ) -> Option<Option<SeedWrite>> {
        let key = path.to_string();
        self.baseline.resolve_pending(&key, current.hash().as_deref());
        let decision = plan::decide(item, current, self.baseline.files.get(&key), context);
        let decision = decision.map_err(|refusal| self.log.faults.push(findings::refused(path, &refusal))).ok()?;
        self.log.faults.extend(findings::kept(path, &decision.kept));
        match (decision.record, &decision.write) {
            (Some(record), Some(write)) => {
                let written = write.bytes.as_deref().map_or_else(|| record.hash.clone(), plan::hash);
                self.baseline.pending.insert(key, PendingSeedWrite { written, record });
            }
            (Some(record), None) => drop(self.baseline.files.insert(key, record)),
            (None, _) => {}
        }
        Some(decision.write)
    }

    fn save_baseline(&mut self) {
        if self.endpoint.dry_run || self.saved.as_ref().is_none_or(|saved| *saved == self.baseline) {
            return;
        }
        let is_saved =
            destination::write_private(self.endpoint, &self.baseline_path, &self.baseline.to_bytes()).is_ok();
        self.saved = is_saved.then(|| self.baseline.clone());
        if !is_saved {
            self.log.faults.push(findings::no_baseline(&self.baseline_path, "cannot be written"));
        }
    }

    /// Writes one change. `received` is the file's content, if the box requested it.
    fn apply(&mut self, change: &SeedChange<'_>, received: Vec<u8>) {
        let SeedChange { item, write, .. } = change;
        let mut stamp = Stamp { mode: write.mode, ..item.stamp };
        let (body, bytes) = match &item.content {
            SeedContent::Directory => (EntryKind::Dir, &[][..]),
            SeedContent::Symlink(target) => (EntryKind::Symlink(target.to_vec()), &[][..]),
            // The host could not read the file again, and reports that itself.
            SeedContent::File { digest, .. } if !self.endpoint.dry_run && *digest != manifest::digest(&received) => {
                return;
            }
            SeedContent::File { .. } => (destination::file_body(&received), &received[..]),
            SeedContent::Settings(host) => {
                let bytes = write.bytes.as_deref().unwrap_or(host);
                if bytes != &host[..] {
                    stamp.mtime = view::now_nanos();
                }
                (destination::file_body(bytes), bytes)
            }
        };
        let may_write = matches!(body, EntryKind::Dir) || self.back_up(change);
        if let Some(destination) = self.destinations[item.setting].as_mut().filter(|_| may_write) {
            destination.write(&item.path, body, stamp, bytes);
        }
    }

    fn read(&self, item: &SeedItem) -> io::Result<ExistingEntry> {
        self.destinations[item.setting].as_ref().map_or(Ok(ExistingEntry::Nothing), |place| place.read(&item.path))
    }

    /// Backs up the box's file if the change would lose some of it. Returns whether the file may be replaced.
    fn back_up(&mut self, change: &SeedChange<'_>) -> bool {
        let SeedChange { item, path, write, before, .. } = change;
        let Some(current) = self.read(item).ok().filter(|current| current.hash() == *before) else {
            self.notes.add(Problem::WriteFailed(io::Error::other("it changed during the seed")), path.clone());
            return false;
        };
        let ExistingEntry::File { bytes, .. } = current else { return true };
        if write.replaced.is_empty() {
            return true;
        }
        // The backup is named after its content, so that it never overwrites a different backup.
        let suffix = format!(".boxhome-{}.bak", &plan::hash(&bytes)[..8]);
        let Some(destination) = &self.destinations[item.setting] else { return false };
        match destination.write_backup(&item.path, &suffix, &bytes) {
            Ok(backup) => {
                self.log.faults.push(findings::replaced(path, &write.replaced, &backup));
                true
            }
            Err(failure) => {
                self.log.add(failure);
                false
            }
        }
    }

    fn finish(mut self, changes: &[SeedChange<'_>]) -> CopyResult {
        for destination in self.destinations.iter_mut().flatten() {
            self.log.add(destination.finish());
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
                self.log.count(|| path.clone(), Some(size));
            }
        }
        self.save_baseline();
        self.log.faults.extend(self.notes.faults());
        self.log
    }
}
