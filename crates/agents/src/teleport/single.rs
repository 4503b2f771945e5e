//! Moves one conversation, in either direction.

use std::path::Path;

use boxhome_copy::{Connect, CopyResult, Endpoint, SourceKind, into_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, sanitize};
use boxhome_protocol::Channel;

use super::agent::Agent;
use super::comparison::OfferReason;
use super::exchanged;
use super::permissions::AgentPermissions;
use super::receiver::ConversationReceiver;
use super::request::{ConversationOffer, TeleportMessage};
use super::select::{Conversations, begins_with};
use super::store::is_valid_id;

/// What to teleport. The fields mean the same as those of the library's `TeleportRequest`.
pub struct TeleportOptions<'a> {
    pub agent: Agent,
    pub id: Option<&'a str>,
    pub dir: Option<&'a Path>,
    pub from_box: bool,
}

/// A conversation that was sent or received.
pub struct Teleported {
    pub id: String,
    /// The argv that resumes it, if all of it arrived.
    pub resume: Option<Vec<String>>,
}

pub fn dir_as_text(dir: &AbsPath) -> Result<String, Error> {
    let not_utf8 = || format!("an agent cannot record {dir}, which is not UTF-8; name another directory");
    dir.to_str().map(String::from).ok_or_else(|| ErrorCode::Usage.error(not_utf8()))
}

/// Runs the host's side of a teleport, in either direction, and adds the outcome to `result`.
pub fn teleport(
    endpoint: &Endpoint<'_>,
    options: &TeleportOptions<'_>,
    box_dir: &Path,
    connect: Connect<'_, TeleportMessage>,
    result: &mut CopyResult,
) -> Result<Teleported, Error> {
    let (agent, id) = (options.agent, options.id.map(str::trim));
    let here = endpoint.resolve_source(&options.dir.unwrap_or("".as_ref()).join("."))?;
    let host_dir = here.physical;
    let local = Conversations::open(endpoint, agent, &host_dir)?;
    let (id, dir, permissions, moved) = if options.from_box {
        let dir = dir_as_text(&here.display_path)?;
        let permissions = AgentPermissions::of_fresh_start(endpoint, agent, &host_dir)?;
        let message = TeleportMessage::Send { agent, dir: box_dir.into(), id: id.map(Into::into), host_dir };
        let mut client = connect(message)?;
        let offer: ConversationOffer = client.channel.receive_message()?;
        if !is_valid_id(&offer.id) || id.is_some_and(|id| !begins_with(&offer.id, id)) {
            return Err(client.channel.protocol_error("it offered another conversation than was asked for"));
        }
        let reason = if id.is_some() { OfferReason::Named } else { OfferReason::Newest };
        let receiver = ConversationReceiver::new(&local.context, &*local.store, &offer, reason)?;
        let received = receiver.receive(&mut client.channel)?;
        (offer.id, dir, permissions, received)
    } else {
        let sender = local.select(id, &[&host_dir])?;
        let mut client = connect(TeleportMessage::Receive { agent, dir: box_dir.into(), offer: sender.offer.clone() })?;
        let (reported, permissions): (AbsPath, AgentPermissions) = client.channel.receive_message()?;
        let mut dir = dir_as_text(&AbsPath::new(box_dir).unwrap_or(reported))?;
        sanitize(&mut dir);
        sender.owner_ids.iter().for_each(|id| exchanged::record(&local.context, id));
        sender.send(endpoint, &mut client.channel)?.map_or(Ok(()), Err)?;
        (sender.offer.id, dir, permissions, client.channel.receive_message::<CopyResult>()?.sanitized())
    };
    let resume = moved.is_success().then(|| [agent.resume_command(&id, &dir), permissions.flags()].concat());
    result.add(moved);
    Ok(Teleported { id, resume })
}

/// Returns the directories that a conversation is about to be written to, so that root can prepare them for the user.
pub fn target_dirs(endpoint: &Endpoint<'_>, message: &TeleportMessage) -> Result<Vec<AbsPath>, Error> {
    let &TeleportMessage::Receive { agent, ref dir, ref offer } = message else { return Ok(Vec::new()) };
    let plan = endpoint.plan(dir.as_ref(), SourceKind::Archive)?;
    let mut dirs = Conversations::open(endpoint, agent, &plan.physical)?.store.dirs_to_prepare(offer);
    dirs.push(plan.placement.base);
    dirs.dedup();
    Ok(dirs)
}

/// Runs the box's side of a teleport into the box.
pub fn receive_in_box(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    dir: &Path,
    offer: &ConversationOffer,
    channel: &mut Channel,
) -> Result<(), Error> {
    let plan = endpoint.plan(dir, SourceKind::Archive)?;
    // Create the working directory, since no agent can resume without it.
    endpoint.open(&plan).map_err(into_error)?;
    let local = Conversations::open(endpoint, agent, &plan.physical)?;
    let receiver = ConversationReceiver::new(&local.context, &*local.store, offer, OfferReason::Named)?;
    let permissions = AgentPermissions::of_fresh_start(endpoint, agent, &plan.physical)?;
    channel.queue_message(&(&plan.placement.base, permissions))?;
    let result = receiver.receive(channel)?;
    channel.queue_message(&result)
}

/// Runs the box's side of a teleport from the box.
pub fn send_from_box(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    dir: &Path,
    id: Option<&str>,
    host_dir: &AbsPath,
    channel: &mut Channel,
) -> Result<(), Error> {
    let dir = endpoint.resolve_source(&dir.join("."))?.physical;
    // A conversation with no record of its move still belongs to the host's directory.
    let sender = Conversations::open(endpoint, agent, &dir)?.select(id, &[&dir, host_dir])?;
    channel.queue_message(&sender.offer)?;
    sender.send(endpoint, channel)?.map_or(Ok(()), Err)
}
