//! `seed`: copies the settings that each profile lists from the host to their places in a box.
//!
//! The host reads the files and redacts their secrets (`gather`, `secrets`). The box compares each file with its record
//! of earlier seeds (`plan`, `merge`, `baseline`) and writes the result (`receive`). Both sides treat a settings file
//! as a tree of keys (`document`), and a change to such a file as a list of edits.

mod baseline;
mod destination;
mod document;
mod findings;
mod gather;
mod manifest;
mod merge;
mod plan;
mod receive;
pub mod request;
mod secrets;

use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{Cause, Dial, Notes, PIECE_BYTES, Receipt, Site};
use boxhome_diagnose::contract::profile::Profile;
use boxhome_fs::{Error, ErrorCode};
use boxhome_protocol::Channel;
use serde_bytes::Bytes;

use self::gather::Gathered;
use self::manifest::Content;
pub use self::receive::receive;
use self::request::{SeedMessage, SeedOptions};

/// The host's side. Returns how many entries the box repaired.
pub fn seed(
    site: &Site<'_>,
    request: &SeedOptions<'_>,
    dial: Dial<'_, SeedMessage>,
    log: &mut Receipt,
) -> Result<u64, Error> {
    let named = request.profiles.iter().map(|name| Profile::named(name).map_err(|why| ErrorCode::Usage.because(why)));
    let mut profiles: Vec<_> = named.collect::<Result<_, _>>()?;
    profiles.sort_by_key(|profile| profile.name);
    profiles.dedup_by_key(|profile| profile.name);
    if profiles.is_empty() {
        return Err(ErrorCode::Usage.because("there is nothing to seed; name a profile, such as codex"));
    }
    let mut gathered = gather::gather(site, request, &profiles)?;
    log.faults.append(&mut gathered.faults);

    let profiles = profiles.iter().map(|profile| profile.name.into()).collect();
    let mut client = dial(SeedMessage { profiles, settings: gathered.settings.clone() })?;
    let channel = &mut client.channel;
    channel.say(&request.credentials)?;
    channel.say_list(&gathered.items)?;
    send_contents(site, &gathered, channel, log)?;
    log.add(channel.hear::<Receipt>()?.defused());

    let (repaired, checked): (u64, Receipt) = channel.hear()?;
    log.add(checked.defused());
    Ok(repaired)
}

/// Sends the content of the files that the box requests. The box can only request files that the host listed.
fn send_contents(site: &Site<'_>, gathered: &Gathered, channel: &mut Channel, log: &mut Receipt) -> Result<(), Error> {
    let wanted: Vec<usize> = channel.hear()?;
    let size = |&position: &usize| match gathered.items.get(position)?.content {
        Content::File { size, .. } => Some(size),
        _ => None,
    };
    let total = wanted.is_sorted_by(|one, next| one < next).then(|| wanted.iter().map(size).sum::<Option<u64>>());
    let total = total.flatten().ok_or_else(|| channel.untrue("it asked for what was not offered"))?;
    site.progress.found.store(total, Relaxed);

    let mut notes = Notes::default();
    for position in wanted {
        let source = &gathered.sources[position];
        let bytes = source.bytes(&gathered.items[position]).unwrap_or_else(|error| {
            notes.add(Cause::Unread(error), source.shown.clone());
            Vec::new()
        });
        channel.say_list(bytes.chunks(PIECE_BYTES).map(Bytes::new))?;
        site.progress.settled.fetch_add(bytes.len() as u64, Relaxed);
    }
    log.faults.extend(notes.faults());
    Ok(())
}
