//! `teleport`: moves one conversation between the agent on the host and the agent in a box.
//!
//! A conversation is a few append-only files, called its parts. `ConversationStore` hides how each agent keeps them.
//! The exchange itself is the same for every agent and in both directions.

pub mod agent;
mod claude;
mod codex;
mod exchange;
mod export;
mod jsonl;
mod opencode;
mod permissions;
mod receiver;
pub mod request;
mod store;
#[cfg(test)]
mod tests;
mod worktree;

use std::collections::HashSet;
use std::path::Path;

use boxhome_copy::{Connect, CopyResult, Endpoint, SourceKind, into_error};
use boxhome_fs::{AbsPath, Error, ErrorCode, escape, now_nanos, sanitize, text};
use boxhome_protocol::Channel;

use self::agent::Agent;
use self::exchange::{ConversationSender, side_name};
use self::permissions::AgentPermissions;
use self::receiver::ConversationReceiver;
use self::request::{ConversationOffer, TeleportMessage};
use self::store::{ConversationStore, ListedConversation};
use crate::profile_path::profile_path;

const MAX_SUGGESTIONS: usize = 5;

/// The conversations of one agent on this side.
struct Conversations<'a> {
    endpoint: &'a Endpoint<'a>,
    agent: Agent,
    store: Box<dyn ConversationStore + 'a>,
}

impl<'a> Conversations<'a> {
    /// Opens the agent's store. `dir` must have every symlink resolved, because that is how the agents see it.
    fn open(endpoint: &'a Endpoint<'a>, agent: Agent, dir: &AbsPath) -> Result<Self, Error> {
        let store: Box<dyn ConversationStore> = match agent {
            Agent::Codex => Box::new(codex::CodexStore::open(endpoint)?),
            Agent::Claude => Box::new(claude::ClaudeStore::open(endpoint, dir)?),
            Agent::OpenCode => Box::new(opencode::OpenCodeStore::open(endpoint, dir)),
        };
        Ok(Self { endpoint, agent, store })
    }

    /// Finds the conversation whose id is or starts with `id`. Without an id, takes the newest conversation of the
    /// first of `dirs` that has any.
    fn select(&self, id: Option<&str>, dirs: &[&AbsPath]) -> Result<ConversationSender, Error> {
        let store = &self.store;
        let open = |id: &str| if is_valid_id(id) { ConversationSender::new(id, store.parts(id)?) } else { Ok(None) };
        if let Some(sender) = id.map(open).transpose()?.flatten() {
            return Ok(sender);
        }
        let mut all = store.list()?;
        all.retain(|listed| is_valid_id(&listed.id));
        all.sort_by(|one, other| (other.modified, &other.id).cmp(&(one.modified, &one.id)));
        let newest = || dirs.iter().find_map(|dir| all.iter().find(|listed| store.belongs_to(listed, dir)));
        let typed = id.map(str::to_lowercase);
        let matching: Vec<_> = match typed.as_deref() {
            Some("") => Vec::new(),
            Some(typed) => all.iter().filter(|listed| listed.id.to_lowercase().starts_with(typed)).collect(),
            None => newest().into_iter().collect(),
        };
        if let Some(first) = matching.first().filter(|first| matching.iter().all(|other| other.id == first.id))
            && let Some(sender) = open(&first.id)?
        {
            return Ok(sender);
        }
        let (title, side) = (self.agent.title(), side_name(self.endpoint));
        let (is_empty, has_many) = (all.is_empty(), matching.len() > 1);
        let nearest = self.suggestions(all, typed.as_deref(), dirs[0]).join(", ");
        Err(ErrorCode::Usage.error(match id.map(escape) {
            _ if is_empty => format!("{title} has no conversations {side}; start one, or check the user and the agent"),
            Some(id) if has_many => format!("several of {title}'s conversations {side} begin with `{id}`: {nearest}"),
            Some(id) => format!("{title} has no conversation `{id}` {side}; the nearest are {nearest}"),
            None => format!("{title} has no conversation of {} {side}; name one, such as {nearest}", dirs[0]),
        }))
    }

    /// Describes the few conversations whose ids are most like the `typed` one, or else the first few.
    fn suggestions(&self, mut all: Vec<ListedConversation>, typed: Option<&str>, dir: &AbsPath) -> Vec<String> {
        let mut seen = HashSet::new();
        all.retain(|listed| seen.insert(listed.id.clone()));
        let similarity = |id: &str| typed.map_or(0.0, |typed| strsim::jaro_winkler(typed, &id.to_lowercase()));
        all.sort_by(|one, other| similarity(&other.id).total_cmp(&similarity(&one.id)));
        let describe = |listed: &ListedConversation| {
            let whose = if self.store.belongs_to(listed, dir) { "this directory's" } else { "another directory's" };
            format!("{} ({whose}, {} ago)", listed.id, age(listed.modified))
        };
        all.iter().take(MAX_SUGGESTIONS).map(describe).collect()
    }
}

/// Whether `id` is safe to use as a conversation id: it cannot be mistaken for an option, a path or a pattern.
fn is_valid_id(id: &str) -> bool {
    let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    is_plain && id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric())
}

fn age(modified: i64) -> String {
    match now_nanos().saturating_sub(modified).max(0) as u64 / 60_000_000_000 {
        minutes @ ..120 => text::count(minutes, "minute", "minutes"),
        minutes @ ..2880 => text::count(minutes / 60, "hour", "hours"),
        minutes => text::count(minutes / 1440, "day", "days"),
    }
}

fn dir_as_text(dir: &AbsPath) -> Result<String, Error> {
    let not_utf8 = || format!("an agent cannot record {dir}, which is not UTF-8; name another directory");
    dir.to_str().map(String::from).ok_or_else(|| ErrorCode::Usage.error(not_utf8()))
}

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
    let (id, dir, permissions) = if options.from_box {
        let dir = dir_as_text(&here.display_path)?;
        let permissions = AgentPermissions::of_fresh_start(endpoint, agent, &host_dir)?;
        let message = TeleportMessage::Send { agent, dir: box_dir.into(), id: id.map(Into::into), host_dir };
        let mut client = connect(message)?;
        let offer: ConversationOffer = client.channel.receive_message()?;
        if !is_valid_id(&offer.id) || id.is_some_and(|id| !offer.id.to_lowercase().starts_with(&id.to_lowercase())) {
            return Err(client.channel.protocol_error("it offered another conversation than was asked for"));
        }
        ConversationReceiver::new(endpoint, &*local.store, &offer)?.receive(&mut client.channel, result)?;
        (offer.id, dir, permissions)
    } else {
        let sender = local.select(id, &[&host_dir])?;
        let mut client = connect(TeleportMessage::Receive { agent, dir: box_dir.into(), offer: sender.offer.clone() })?;
        let (reported, permissions): (AbsPath, AgentPermissions) = client.channel.receive_message()?;
        let mut dir = dir_as_text(&AbsPath::new(box_dir).unwrap_or(reported))?;
        sanitize(&mut dir);
        sender.send(endpoint, &mut client.channel)?;
        result.add(client.channel.receive_message::<CopyResult>()?.sanitized());
        (sender.offer.id, dir, permissions)
    };
    let resume = result.is_success().then(|| [agent.resume_command(&id, &dir), permissions.flags()].concat());
    Ok(Teleported { id, resume })
}

/// Returns the directories that a conversation is about to be written to, so that root can prepare them for the user.
pub fn target_dirs(endpoint: &Endpoint<'_>, message: &TeleportMessage) -> Result<Vec<AbsPath>, Error> {
    let &TeleportMessage::Receive { agent, ref dir, ref offer } = message else { return Ok(Vec::new()) };
    let plan = endpoint.plan(dir.as_ref(), SourceKind::Archive)?;
    let mut dirs: Vec<_> = if agent == Agent::OpenCode {
        let templates = ["{data}", "{state}", "{config}", "{cache}"];
        templates.iter().flat_map(|template| profile_path(endpoint, "opencode", template)).collect()
    } else {
        let store = Conversations::open(endpoint, agent, &plan.physical)?.store;
        offer.parts.iter().filter_map(|part| store.target(&offer.id, &part.name)?.parent()).collect()
    };
    dirs.push(plan.placement.base);
    dirs.dedup();
    Ok(dirs)
}

/// Runs the box's side of a teleport into the box.
fn receive_in_box(
    endpoint: &Endpoint<'_>,
    agent: Agent,
    dir: &Path,
    offer: &ConversationOffer,
    channel: &mut Channel,
) -> Result<(), Error> {
    let (plan, mut result) = (endpoint.plan(dir, SourceKind::Archive)?, CopyResult::default());
    // Create the working directory, since no agent can resume without it.
    endpoint.open(&plan).map_err(into_error)?;
    let local = Conversations::open(endpoint, agent, &plan.physical)?;
    let receiver = ConversationReceiver::new(endpoint, &*local.store, offer)?;
    let permissions = AgentPermissions::of_fresh_start(endpoint, agent, &plan.physical)?;
    channel.queue_message(&(&plan.placement.base, permissions))?;
    receiver.receive(channel, &mut result)?;
    channel.queue_message(&result)
}

/// Runs the box's side of a teleport, in either direction.
pub fn serve(endpoint: &Endpoint<'_>, message: &TeleportMessage, channel: &mut Channel) -> Result<(), Error> {
    match message {
        TeleportMessage::Receive { agent, dir, offer } => {
            receive_in_box(endpoint, *agent, dir.as_ref(), offer, channel)
        }
        TeleportMessage::Send { agent, dir, id, host_dir } => {
            let dir = endpoint.resolve_source(&Path::new(dir).join("."))?.physical;
            // Until a conversation has been resumed in the box, it still belongs to the host's directory.
            let sender = Conversations::open(endpoint, *agent, &dir)?.select(id.as_deref(), &[&dir, host_dir])?;
            channel.queue_message(&sender.offer)?;
            sender.send(endpoint, channel)
        }
    }
}
