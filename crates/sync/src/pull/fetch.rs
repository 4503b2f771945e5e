//! Sends the host's request in a pull, and receives the files and objects.

use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{CopyResult, Endpoint, ProgressSink, channel_stream as stream};
use boxhome_fs::{AbsPath, Error, RelPath};
use boxhome_protocol::Channel;

use crate::apply::receive::{ExpectedEntries, ReceivedEntries, StagingSink};
use crate::apply::staging::Staging;
use crate::git::{Repo, transfer};
use crate::log::Log;
use crate::messages::{ObjectRequest, PathState};

pub struct Fetch<'f, 'a> {
    pub site: &'f Endpoint<'a>,
    pub workspace: &'f AbsPath,
    /// The files and directories, sorted by path, as the box listed them.
    pub entries: &'f [(&'f RelPath, &'f PathState)],
    pub objects: &'f [(&'f Repo<'a>, ObjectRequest)],
}

impl Fetch<'_, '_> {
    /// Receives the entries into staging and the objects into their repositories. Returns `None` if the stream was
    /// incomplete, in which case the log says why.
    pub fn run(
        &self,
        channel: &mut Channel,
        staging: &mut Staging,
        log: &mut Log,
    ) -> Result<Option<ReceivedEntries>, Error> {
        let Self { site, workspace, entries, objects } = *self;
        site.progress
            .total_bytes
            .store(entries.iter().map(|(_, state)| state.size()).fold(0, u64::saturating_add), Relaxed);
        channel.queue_message(&objects.iter().map(|(_, request)| request).collect::<Vec<_>>())?;
        channel.queue_list(entries.iter().map(|(path, _)| path))?;
        channel.receive_message::<()>()?;
        let (git_sources, is_git_file) = (objects.len(), transfer::is_expected);
        let mut staging_sink =
            StagingSink::new(ExpectedEntries { site, workspace, entries, git_sources, is_git_file }, staging);
        let mut receipt = stream::serve_sink(channel, &mut ProgressSink::new(&mut staging_sink, None, site.progress));
        if receipt.error.is_none() {
            let theirs = channel
                .receive_faults()
                .map_or_else(CopyResult::from, |faults| CopyResult { faults, ..CopyResult::default() });
            receipt = receipt.merge(theirs);
        }
        // Closing the channel lets the box exit while the host continues.
        let _ = channel.close_output();
        let is_whole = staging_sink.is_whole && receipt.error.is_none();
        log.receipt.add(receipt);
        if !is_whole {
            return Ok(None);
        }
        let received = staging_sink.received;
        for ((repo, request), files) in objects.iter().zip(&received.git_files) {
            repo.receive_objects(request, files.iter().map(|(name, slot)| (name, staging.open_slot(*slot))))?;
        }
        Ok(Some(received))
    }
}
