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
#[cfg(test)]
mod tests;

use std::sync::atomic::Ordering::Relaxed;

use boxhome_copy::{CHUNK_BYTES, Connect, CopyResult, Endpoint, Problem, ProblemLog};
use boxhome_fs::{Error, ErrorCode, Fault};
use boxhome_protocol::Channel;
use serde_bytes::Bytes;

use self::gather::SeedFiles;
use self::manifest::SeedContent;
pub use self::receive::receive;
use self::request::{SeedMessage, SeedOptions};
use crate::profile_path::named_profile;

/// Runs the host's side of a seed, and adds the outcome to `result`. Returns how many entries the box repaired.
pub fn seed(
    endpoint: &Endpoint<'_>,
    options: &SeedOptions<'_>,
    connect: Connect<'_, SeedMessage>,
    result: &mut CopyResult,
) -> Result<u64, Error> {
    let mut profiles = options.profiles.iter().map(|name| named_profile(name)).collect::<Result<Vec<_>, _>>()?;
    profiles.sort_by_key(|profile| profile.name);
    profiles.dedup_by_key(|profile| profile.name);
    if profiles.is_empty() {
        return Err(ErrorCode::Usage.error("there is nothing to seed; name a profile, such as codex"));
    }
    let mut files = gather::gather(endpoint, options, &profiles)?;
    result.faults.append(&mut files.faults);

    let profiles = profiles.iter().map(|profile| profile.name.into()).collect();
    let mut client = connect(SeedMessage { profiles, settings: files.settings.clone() })?;
    let channel = &mut client.channel;
    channel.queue_message(&options.credentials)?;
    channel.queue_list(&files.items)?;
    result.faults.extend(send_contents(endpoint, &files, channel)?);
    result.add(channel.receive_message::<CopyResult>()?.sanitized());

    let (repaired, checked): (u64, CopyResult) = channel.receive_message()?;
    result.add(checked.sanitized());
    Ok(repaired)
}

/// Sends the content of the files that the box requests. The box can only request files that the host listed.
fn send_contents(endpoint: &Endpoint<'_>, files: &SeedFiles, channel: &mut Channel) -> Result<Vec<Fault>, Error> {
    let wanted: Vec<usize> = channel.receive_message()?;
    let size = |&position: &usize| match files.items.get(position)?.content {
        SeedContent::File { size, .. } => Some(size),
        _ => None,
    };
    let total = wanted.is_sorted_by(|one, next| one < next).then(|| wanted.iter().map(size).sum::<Option<u64>>());
    let total = total.flatten().ok_or_else(|| channel.protocol_error("it asked for what was not offered"))?;
    endpoint.progress.total_bytes.store(total, Relaxed);

    let mut problems = ProblemLog::default();
    for position in wanted {
        let source = &files.sources[position];
        let bytes = source.bytes(&files.items[position]).unwrap_or_else(|error| {
            problems.add(Problem::ReadFailed(error), source.display_path.clone());
            Vec::new()
        });
        channel.queue_list(bytes.chunks(CHUNK_BYTES).map(Bytes::new))?;
        endpoint.progress.done_bytes.fetch_add(bytes.len() as u64, Relaxed);
    }
    Ok(problems.faults())
}
