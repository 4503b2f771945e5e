//! Sends the host's request in a pull, and receives the files and objects.

use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{Gate, Receipt, Site, channel_stream as stream};
use boxhome_fs::{AbsPath, Error, RelPath};
use boxhome_protocol::Channel;

use crate::apply::receive::{Expected, Received, Receiving};
use crate::apply::staging::Staging;
use crate::git::{Repo, transfer};
use crate::log::Log;
use crate::messages::{ObjectRequest, State};

pub struct Fetch<'f, 'a> {
    pub site: &'f Site<'a>,
    pub workspace: &'f AbsPath,
    /// The files and directories, sorted by path, as the box listed them.
    pub entries: &'f [(&'f RelPath, &'f State)],
    pub objects: &'f [(&'f Repo<'a>, ObjectRequest)],
}

impl Fetch<'_, '_> {
    /// Receives the entries into staging and the objects into their repositories. Returns `None` if the stream was
    /// incomplete, in which case the log says why.
    pub fn run(&self, channel: &mut Channel, staging: &mut Staging, log: &mut Log) -> Result<Option<Received>, Error> {
        let Self { site, workspace, entries, objects } = *self;
        site.progress.found.store(entries.iter().map(|(_, state)| state.size()).fold(0, u64::saturating_add), Relaxed);
        channel.say(&objects.iter().map(|(_, request)| request).collect::<Vec<_>>())?;
        channel.say_list(entries.iter().map(|(path, _)| path))?;
        channel.hear::<()>()?;
        let (git_sources, is_git_file) = (objects.len(), transfer::is_expected);
        let mut receiving = Receiving::new(Expected { site, workspace, entries, git_sources, is_git_file }, staging);
        let mut receipt = stream::relay(channel, &mut Gate::new(&mut receiving, None, site.progress));
        if receipt.error.is_none() {
            let theirs =
                channel.hear_faults().map_or_else(Receipt::from, |faults| Receipt { faults, ..Receipt::default() });
            receipt = receipt.and(theirs);
        }
        // Closing the channel lets the box exit while the host continues.
        let _ = channel.close_output();
        let is_whole = receiving.is_whole && receipt.error.is_none();
        log.receipt.add(receipt);
        if !is_whole {
            return Ok(None);
        }
        let received = receiving.received;
        for ((repo, request), files) in objects.iter().zip(&received.git_files) {
            repo.receive(request, files.iter().map(|(name, slot)| (name, staging.open_slot(*slot))))?;
        }
        Ok(Some(received))
    }
}
