//! The host's request in a pull, and taking in the answer.

use std::sync::atomic::Ordering::Relaxed;

use crate::model::entry::RelPath;
use crate::model::error::Error;
use crate::model::name::AbsPath;
use crate::model::stream::Receipt;
use crate::model::travel::Log;
use crate::transfer::gate::Gate;
use crate::transfer::site::Site;
use crate::wire::channel::Channel;
use crate::wire::stream;
use crate::wire::workspace::{ObjectRequest, State};
use crate::workspace::apply::receive::{Expected, Received, Receiving};
use crate::workspace::apply::staging::Staging;
use crate::workspace::git::{Repo, transfer};

pub struct Fetch<'f, 'a> {
    pub site: &'f Site<'a>,
    pub workspace: &'f AbsPath,
    /// The files and directories, sorted by path, as the box listed them.
    pub entries: &'f [(&'f RelPath, &'f State)],
    pub objects: &'f [(&'f Repo<'a>, ObjectRequest)],
}

impl Fetch<'_, '_> {
    /// Brings the entries into staging and the objects into their repositories. Returns `None` unless all of the stream
    /// came, and the log then says why.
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
        // The box ends while the rest is done here.
        let _ = channel.close_output();
        let is_whole = receiving.is_whole && receipt.error.is_none();
        log.add(receipt);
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
