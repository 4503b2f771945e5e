//! Sends the host's request in a pull, and receives the files and objects.

use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::channel_stream::serve_sink;
use boxhome_copy::{CopyResult, Endpoint, ProgressSink};
use boxhome_fs::{AbsPath, RelPath};
use boxhome_protocol::Channel;

use crate::apply::{ExpectedEntries, ReceivedEntries, Staging, StagingSink};
use crate::git::{Repo, is_expected};
use crate::messages::{ObjectRequest, PathState};
use crate::{Log, Result};

pub struct Fetch<'f, 'a> {
    pub endpoint: &'f Endpoint<'a>,
    pub workspace: &'f AbsPath,
    /// The files and directories, sorted by path, as the box listed them.
    pub entries: &'f [(&'f RelPath, &'f PathState)],
    pub objects: &'f [(&'f Repo<'a>, ObjectRequest)],
}

impl Fetch<'_, '_> {
    /// Receives the entries into staging and the objects into their repositories. Returns `None` if the stream was
    /// incomplete, in which case the log says why.
    pub fn run(&self, channel: &mut Channel, staging: &mut Staging, log: &mut Log) -> Result<Option<ReceivedEntries>> {
        let Self { endpoint, workspace, entries, objects } = *self;
        let total = entries.iter().map(|(_, state)| state.size()).fold(0, u64::saturating_add);
        endpoint.progress.total_bytes.store(total, Relaxed);
        channel.queue_message(&objects.iter().map(|(_, request)| request).collect::<Vec<_>>())?;
        channel.queue_list(entries.iter().map(|(path, _)| path))?;
        channel.receive_message::<()>()?;
        let expected =
            ExpectedEntries { endpoint, workspace, entries, git_sources: objects.len(), is_git_file: is_expected };
        let mut sink = StagingSink::new(expected, staging);
        let mut result = serve_sink(channel, &mut ProgressSink::new(&mut sink, None, endpoint.progress));
        if result.error.is_none() {
            let theirs = channel.receive_faults().map(|faults| CopyResult { faults, ..CopyResult::default() });
            result = result.merge(theirs.unwrap_or_else(CopyResult::from));
        }
        // Closing the channel lets the box exit while the host continues.
        let _ = channel.close_output();
        let is_whole = sink.is_whole && result.error.is_none();
        log.result.add(result);
        if !is_whole {
            return Ok(None);
        }
        let received = sink.received;
        for ((repo, request), files) in objects.iter().zip(&received.git_files) {
            repo.receive_objects(request, files.iter().map(|(name, slot)| (name, staging.open_slot(*slot))))?;
        }
        Ok(Some(received))
    }
}
