//! The box's side of a seed, which runs as the agent: plan every file, record the intent, write, record the result.

use std::io;

use boxhome_copy::{Body, Cause, Notes, Receipt, Site};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::access::trail;
use boxhome_fs::{AbsPath, Error, ErrorCode, RelPath, Stamp, view};
use boxhome_protocol::Channel;
use serde_bytes::ByteBuf;

use super::baseline::{self, Baseline, Pending};
use super::destination::{self, Destination};
use super::findings;
use super::manifest::{self, Content, Item};
use super::plan::{self, Context, Existing, Write};
use super::request::Setting;
use crate::profile_path::profile_path;

const MAX_BASELINE_BYTES: u64 = 256 << 20;

/// Receives a seed from the host. A path that cannot be written does not stop the others from being written.
pub fn receive(site: &Site<'_>, settings: &[Setting], channel: &mut Channel) {
    if let Err(error) = exchange(site, settings, channel) {
        // If this fails too, the host has gone and cannot be told.
        let _ = channel.give_up(&error);
    }
}

fn exchange(site: &Site<'_>, settings: &[Setting], channel: &mut Channel) -> Result<(), Error> {
    let has_credentials = channel.hear()?;
    let items: Vec<Item> = channel.hear_list()?;
    let mut run = Run::new(site, settings)?;
    let changes = run.plan(&items, settings, has_credentials)?;
    let needs_content = |change: &Change<'_>| matches!(change.item.content, Content::File { .. }) && !site.dry_run;
    channel.say(
        &changes.iter().filter(|change| needs_content(change)).map(|change| change.position).collect::<Vec<_>>(),
    )?;
    run.save_baseline();

    for change in &changes {
        let pieces: Vec<ByteBuf> = if needs_content(change) { channel.hear_list()? } else { Vec::new() };
        run.apply(
            change,
            pieces.into_iter().fold(Vec::new(), |mut bytes, piece| {
                bytes.extend_from_slice(&piece);
                bytes
            }),
        );
    }
    let receipt = run.finish(&changes);
    channel.say(&receipt)
}

/// An item that the plan has decided to write.
struct Change<'a> {
    position: usize,
    item: &'a Item,
    path: AbsPath,
    write: Write,
    /// The hash of the box's file when the write was planned.
    before: Option<String>,
}

struct Run<'a> {
    site: &'a Site<'a>,
    /// The destination of each `SeedPath`, or `None` where nothing may be written.
    destinations: Vec<Option<Destination<'a>>>,
    baseline: Baseline,
    baseline_path: AbsPath,
    /// The baseline as it is on disk, or `None` once its file has proved unwritable.
    saved: Option<Baseline>,
    notes: Notes,
    log: Receipt,
}

impl<'a> Run<'a> {
    fn new(site: &'a Site<'a>, settings: &[Setting]) -> Result<Self, Error> {
        let mut log = Receipt::default();
        let mut destinations = Vec::new();
        for setting in settings {
            let path = profile_path(site, &setting.profile, &setting.template)?;
            destinations.push(Destination::new(site, path, setting.shape).map_err(|refusal| log.add(refusal)).ok());
        }
        let baseline_path = site.state_folder()?.join(baseline::FILE_NAME);
        let stored = trail::read(site.view, &baseline_path, MAX_BASELINE_BYTES);
        let baseline = stored.as_deref().map_or(Some(Baseline::default()), Baseline::parse).unwrap_or_else(|| {
            log.faults.push(findings::no_baseline(&baseline_path, "is damaged, or is that of a later version"));
            Baseline::default()
        });
        let saved = Some(baseline.clone());
        Ok(Self { site, destinations, baseline, baseline_path, saved, notes: Notes::default(), log })
    }

    fn plan<'i>(
        &mut self,
        items: &'i [Item],
        settings: &[Setting],
        has_credentials: bool,
    ) -> Result<Vec<Change<'i>>, Error> {
        let mut changes = Vec::new();
        // A directory's entries follow it in the list, and are skipped if the directory is.
        let mut left_out: Option<(usize, &RelPath)> = None;
        for (position, item) in items.iter().enumerate() {
            let Some(Some(destination)) = self.destinations.get(item.setting) else { continue };
            if left_out.is_some_and(|(setting, directory)| setting == item.setting && item.path.is_in(directory)) {
                continue;
            }
            let (setting, path) = (&settings[item.setting], destination.path.join(&item.path));
            let profile = Profile::named(&setting.profile).map_err(|why| ErrorCode::Usage.because(why))?;
            let format = profile.format(&setting.template);
            let context = Context { profile, format, is_credential: setting.is_credential, has_credentials };
            let own = destination.read(&item.path).map_err(|error| self.notes.add(Cause::Unread(error), path.clone()));
            let planned = own.ok().and_then(|own| Some((self.plan_item(item, &path, &own, &context)?, own.hash())));
            match planned {
                Some((Some(write), before)) => changes.push(Change { position, item, path, write, before }),
                Some((None, _)) => self.log.unchanged += u64::from(!matches!(item.content, Content::Directory)),
                None => left_out = Some((item.setting, &item.path)),
            }
        }
        Ok(changes)
    }

    /// Plans one item. Returns `None` if it is refused, and `Some(None)` if it needs no write.
    fn plan_item(
        &mut self,
        item: &Item,
        path: &AbsPath,
        own: &Existing,
        context: &Context<'_>,
    ) -> Option<Option<Write>> {
        let key = path.to_string();
        self.baseline.settle(&key, own.hash().as_deref());
        let decision = plan::decide(item, own, self.baseline.files.get(&key), context);
        let decision = decision.map_err(|refusal| self.log.faults.push(findings::refused(path, &refusal))).ok()?;
        self.log.faults.extend(findings::kept(path, &decision.kept));
        match (decision.record, &decision.write) {
            (Some(record), Some(write)) => {
                let written = write.bytes.as_deref().map_or_else(|| record.hash.clone(), plan::hash);
                self.baseline.pending.insert(key, Pending { written, record });
            }
            (Some(record), None) => drop(self.baseline.files.insert(key, record)),
            (None, _) => {}
        }
        Some(decision.write)
    }

    fn save_baseline(&mut self) {
        if self.site.dry_run || self.saved.as_ref().is_none_or(|saved| *saved == self.baseline) {
            return;
        }
        let is_saved = destination::write_private(self.site, &self.baseline_path, &self.baseline.to_bytes()).is_ok();
        self.saved = is_saved.then(|| self.baseline.clone());
        if !is_saved {
            self.log.faults.push(findings::no_baseline(&self.baseline_path, "cannot be written"));
        }
    }

    /// Writes one change. `received` is the file's content, if the box requested it.
    fn apply(&mut self, change: &Change<'_>, received: Vec<u8>) {
        let Change { item, write, .. } = change;
        let mut stamp = Stamp { mode: write.mode, ..item.stamp };
        let (body, bytes) = match &item.content {
            Content::Directory => (Body::Folder, &[][..]),
            Content::Symlink(target) => (Body::Link(target.to_vec()), &[][..]),
            // The host could not read the file again, and reports that itself.
            Content::File { digest, .. } if !self.site.dry_run && *digest != manifest::digest(&received) => return,
            Content::File { .. } => (destination::file_body(&received), &received[..]),
            Content::Settings(host) => {
                let bytes = write.bytes.as_deref().unwrap_or(host);
                if bytes != &host[..] {
                    stamp.modified = view::now();
                }
                (destination::file_body(bytes), bytes)
            }
        };
        let is_clear = matches!(body, Body::Folder) || self.keep_old(change);
        if let Some(destination) = self.destinations[item.setting].as_mut().filter(|_| is_clear) {
            destination.write(&item.path, body, stamp, bytes);
        }
    }

    fn read(&self, item: &Item) -> io::Result<Existing> {
        self.destinations[item.setting].as_ref().map_or(Ok(Existing::Nothing), |place| place.read(&item.path))
    }

    /// Backs up the box's file if the change would lose some of it. Returns whether the file may be replaced.
    fn keep_old(&mut self, change: &Change<'_>) -> bool {
        let Change { item, path, write, before, .. } = change;
        let Some(own) = self.read(item).ok().filter(|own| own.hash() == *before) else {
            self.notes.add(Cause::Unwritten(io::Error::other("it changed during the seed")), path.clone());
            return false;
        };
        let Existing::File { bytes, .. } = own else { return true };
        if write.replaced.is_empty() {
            return true;
        }
        // The backup is named after its content, so that it never overwrites a different backup.
        let suffix = format!(".boxhome-{}.bak", &plan::hash(&bytes)[..8]);
        let Some(destination) = &self.destinations[item.setting] else { return false };
        match destination.write_beside(&item.path, &suffix, &bytes) {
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

    fn finish(mut self, changes: &[Change<'_>]) -> Receipt {
        for destination in self.destinations.iter_mut().flatten() {
            self.log.add(destination.finish());
        }
        for Change { item, path, write, .. } in changes {
            let size = match &item.content {
                Content::Directory => continue,
                Content::Symlink(_) => 0,
                Content::File { size, .. } => *size,
                Content::Settings(host) => write.bytes.as_ref().map_or(host.len(), Vec::len) as u64,
            };
            let found = self.read(item).ok().and_then(|own| own.hash());
            if self.baseline.settle(&path.to_string(), found.as_deref()) || self.site.dry_run {
                self.log.count(|| path.clone(), Some(size));
            }
        }
        self.save_baseline();
        self.log.faults.extend(self.notes.faults());
        self.log
    }
}
